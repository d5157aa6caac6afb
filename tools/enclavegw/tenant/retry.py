"""Repeating a request while a host says that it will soon be able to answer."""

import time
from collections.abc import Callable
from typing import TypeVar

from enclavegw import Code, Failure, say

WAITING_SECONDS = {Code.QUOTING: 120.0, Code.NOT_READY: 30.0}
RETRY_SECONDS = 0.5

Result = TypeVar("Result")


def retry_while(code: Code, title: object, work: Callable[[], Result]) -> Result:
    """`title` names the host in the one line that says why the command waits."""
    deadline, told = time.monotonic() + WAITING_SECONDS[code], False
    while True:
        try:
            return work()
        except Failure as failure:
            if failure.code != code or time.monotonic() > deadline:
                raise
            if not told:
                say(f"{title}: {failure}; waiting for up to {WAITING_SECONDS[code]:.0f} seconds")
            told = True
        time.sleep(RETRY_SECONDS)
