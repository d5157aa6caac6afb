"""Keeps Python's cycle collector out of work on a large site, where it walks the same live objects many times."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_afterwards() -> Iterator[None]:
    if was_enabled := gc.isenabled():  # if not, another thread may be about to enable it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
