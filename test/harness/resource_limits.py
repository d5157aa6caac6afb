"""Caps on a process's memory and on its time on the CPU, for tests of what happens past a limit."""

import re
import resource
from contextlib import contextmanager
from pathlib import Path

CPU_SECONDS = 30
LIMIT_COMMAND = ("prlimit", f"--as={1 << 30}", f"--cpu={CPU_SECONDS}")  # before a command


@contextmanager
def limited(pid, megabytes):
    """One that is running may grow by so much. It must not end up against that, since it might hide the failure."""

    def data():
        return int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10

    before = data()
    resource.prlimit(pid, resource.RLIMIT_DATA, (before + (megabytes << 20), resource.RLIM_INFINITY))
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, resource.RLIM_INFINITY))
    yield
    assert (data() - before) / 2**20 < megabytes * 0.9
