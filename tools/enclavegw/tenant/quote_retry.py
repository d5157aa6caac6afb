"""Retrying a request while the host's quote library is still busy."""

import time
from collections.abc import Callable
from typing import TypeVar

from enclavegw import Code, Failure, say

QUOTING_SECONDS, RETRY_SECONDS = 120, 0.5

Result = TypeVar("Result")


def retry_while_quoting(work: Callable[[], Result]) -> Result:
    deadline, told = time.monotonic() + QUOTING_SECONDS, False
    while True:
        try:
            return work()
        except Failure as failure:
            if failure.code != Code.QUOTING or time.monotonic() > deadline:
                raise
            if not told:
                say(f"{failure}; waiting for it")
            told = True
        time.sleep(RETRY_SECONDS)
