"""One line of `enclavegw doctor`'s report."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Finding:
    level: str  # ok, warning or error
    subject: str
    text: str
    cure: str = ""


ok, warning, error = partial(Finding, "ok"), partial(Finding, "warning"), partial(Finding, "error")
