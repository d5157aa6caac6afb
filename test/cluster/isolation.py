"""Runs a command where it can change nothing on the host, and from where no process can outlive it."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from enclavegw import Failure
from enclavegw.processes import TIED_TO_PARENT, Command, wait_until

CGROUPS = Path("/sys/fs/cgroup")
WEIGHT_OF_A_PROCESS = {"cpu.shares": 1024, "cpu.weight": 100}
NAMESPACES = ("--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc")

# The host's files become read-only, but for the folder of logs. The cgroups are mounted anew, so that the cluster
# sees only its own. The shell stays as process 1, to reap containerd's shims.
ENTER = """
logs=$1 hierarchies=$2
shift 2
findmnt --list --noheadings --output TARGET --types ext2,ext3,ext4,xfs,btrfs,zfs,overlay |
    while read -r target; do mount -o remount,bind,ro "$target"; done
mount --bind "$logs" "$logs"
mount -o remount,bind,rw "$logs"
for folder in /run /dev/shm; do mount -t tmpfs tmpfs $folder; done
for folder in kernel vm fs; do mount --bind -o ro /proc/sys/$folder /proc/sys/$folder; done
mount -t sysfs -o ro sysfs /sys
if [ -z "$hierarchies" ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for options in $hierarchies; do
        mkdir /sys/fs/cgroup/${options#name=}
        mount -t cgroup -o $options cgroup /sys/fs/cgroup/${options#name=}
    done
fi
TMPDIR=/dev/shm HOME=/run "$@" || exit
"""


def _version1_hierarchies() -> dict[str, str]:
    """Returns this process's cgroup in each hierarchy, by that one's mount options. cgroup v2 has none."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {options: path for _, options, path in lines if options}


def _count_as(cgroup: Path, processes: int) -> None:
    """By default, a whole cgroup gets as much of a busy machine as one process does."""
    for name, weight in WEIGHT_OF_A_PROCESS.items():
        if (cgroup / name).exists():
            (cgroup / name).write_text(str(processes * weight))


def weigh_pods(count: int) -> None:
    """A kubelet with cgroupsPerQOS gives its pods most of a busy node. Here they share one cgroup of containerd's,
    which competes with each tenant's watch and each part of the cluster."""
    for cgroup in (CGROUPS / "k8s.io", *CGROUPS.glob("*/k8s.io")):
        _count_as(cgroup, count)


def _remove(cgroup: Path) -> bool:
    with suppress(OSError):  # its last process has not gone yet
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    return not cgroup.exists()


@contextmanager
def _own_cgroups(hierarchies: dict[str, str]) -> Iterator[list[Path]]:
    """With cgroup v1 they are below the caller's, whose limits still hold. v2 gives such a child no controller."""
    parents = [CGROUPS / options.removeprefix("name=") / path[1:] for options, path in hierarchies.items()]
    cgroups = [parent / f"enclavegw-cluster-{os.getpid()}" for parent in parents or [CGROUPS]]
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems") if hierarchies else ():
                if (cgroup / name).exists():  # a new cpuset has neither
                    (cgroup / name).write_text((cgroup.parent / name).read_text())
            _count_as(cgroup, 10)
        yield cgroups
    finally:
        wait_until(lambda: all(map(_remove, cgroups)), "the cluster's cgroups to be empty")


def run_isolated(command: Command, logs: Path) -> int:
    """Returns the command's exit status."""
    if os.geteuid() != 0:
        raise Failure("containerd and the kubelets need root")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    hierarchies = _version1_hierarchies()
    with _own_cgroups(hierarchies) as cgroups:

        def join() -> None:
            for cgroup in cgroups:
                (cgroup / "cgroup.procs").write_text("0")

        shell: Command = ["sh", "-ec", ENTER, "sh", logs, " ".join(hierarchies), *command]
        process = subprocess.Popen(
            [*TIED_TO_PARENT, "unshare", *NAMESPACES, *shell], preexec_fn=join, start_new_session=True
        )
        try:
            return process.wait()
        finally:
            process.kill()
            process.wait()
