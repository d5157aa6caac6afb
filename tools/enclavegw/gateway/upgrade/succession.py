"""What the old build's `up` tells the new one's. Later releases must go on reading it."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from enclavegw import Failure
from enclavegw.site import effective
from enclavegw.site.model import Host

VARIABLE, VERSION = "ENCLAVEGW_SUCCESSION", 1
OFFER_FILE = "succession.json"  # in the new build's folder; VARIABLE has its path
PLACE = {
    "kernel": ("listen", "device"),
    "outside": ("interface",),
    "inside": ("interface",),
    "standby": ("machines", "virtual_router_id"),
}


def place_of(host: Host) -> dict[str, str]:
    """Returns the site file's keys by which two builds share the network, and keepalived finds them."""
    tables = effective.tables_of(replace(host, tenants=()))
    return {
        f"{table}.{key}": tables.get(table, {}).get(key, "none") for table, keys in PLACE.items() for key in keys
    }


@dataclass(frozen=True)
class Succession:
    """The new build answers on `link` with lines of JSON, each with `line`, `error` or `done`. The old one closes
    the link when it has left."""

    run_folder: str  # that the commands are given
    run_folder_lock: int
    old_folder: str
    new_folder: str
    link: int
    main_process: int  # the first `up`, which stays for its own parent's sake
    handover: list[tuple[int, int, str]]  # for the router: each descriptor, its link and its name
    place: dict[str, str]  # from `place_of`
    active: bool
    provisioned: list[str]  # tenants
    timeout: float  # for those to be provisioned again
    graph: str | None  # the operator's own, as it runs now
    graph_name: str

    def store(self) -> dict[str, str]:
        """Returns what the new build needs in its environment."""
        path = Path(self.new_folder, OFFER_FILE)
        path.write_text(json.dumps(asdict(self) | {"version": VERSION}))
        return {VARIABLE: str(path)}

    @classmethod
    def received(cls) -> "Succession | None":
        if not (path := os.environ.pop(VARIABLE, None)):
            return None
        content = json.loads(Path(path).read_text())
        if content.pop("version") != VERSION:
            raise Failure("this build is older than the running one, and cannot take over from it")
        return cls(**content)
