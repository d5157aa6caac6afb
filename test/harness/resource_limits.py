"""Limits on a process's memory and CPU time, for tests with oversized input."""

import re
import resource
from contextlib import contextmanager
from pathlib import Path

CPU_SECONDS = 30
LIMIT_COMMAND = ("prlimit", f"--as={1 << 30}", f"--cpu={CPU_SECONDS}")  # before a command


@contextmanager
def limited(pid, megabytes):
    """Lets a running process grow by that much. It must stay clear of the limit, since it might hide a failed
    allocation."""

    def data():
        return int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10

    before = data()
    resource.prlimit(pid, resource.RLIMIT_DATA, (before + (megabytes << 20), resource.RLIM_INFINITY))
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS, resource.RLIM_INFINITY))
    yield
    assert (data() - before) / 2**20 < megabytes * 0.9
