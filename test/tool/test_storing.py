"""A full disk, or a kill in mid-write, loses no stored file."""

import os
import re
import signal
import subprocess
import sys

import pytest

KILLED_AT = """
import os, signal, sys
from pathlib import Path
from enclavegw.storing import store
left = int(sys.argv[2])
def count(frame, event, argument):
    global left
    if event == "c_call" and (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.setprofile(count)
store(Path(sys.argv[1]), b"new" * 100_000)
"""


def test_a_kill_before_any_step_leaves_the_old_file_or_the_new(tmp_path, pytestconfig):
    """One interpreter forks for each of the calls that `store` makes."""
    path, seen = tmp_path / "state", []
    script = (
        "import os, sys, enclavegw.storing\n"
        "for step in sys.stdin:\n"
        "    if os.fork() == 0:\n"
        f"        sys.argv[2:] = [step]; exec({KILLED_AT!r}, {{}}); os._exit(0)\n"
        "    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath / "tools")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, path], env=environment, **pipes) as writer:
        for step in range(1, 2000):
            path.write_bytes(b"old")
            print(step, file=writer.stdin, flush=True)
            if (status := int(writer.stdout.readline())) != -signal.SIGKILL:
                break
            seen.append(path.read_bytes())
    assert status == 0 and set(seen) == {b"old", b"new" * 100_000}


@pytest.mark.parametrize(
    "command",
    [
        "rules sign rules",
        "generate --out .",
        "keygen another.key",
        "init another.toml --outside eth0=198.51.100.1/24 --inside eth1=10.1.0.1/24 --peer 198.51.100.7 "
        "--remote-subnets 10.2.0.0/16",
    ],
    ids=lambda command: command.split()[0],
)
def test_on_a_full_disk_a_command_says_so_and_changes_nothing(lab, installation, folder, enclavegw, command):
    folder.tunnel()
    folder.write("rules", "allow icmp\n")
    for earlier in ("keygen tenant.key", "rules sign rules", "generate --out ."):
        assert enclavegw(*earlier.split()).returncode == 0
    folder.write("rules", "allow tcp\n")
    folder.tunnel(remote_subnets="10.3.0.0/16")
    disk = folder.path / "disk"
    disk.mkdir()
    script = f"""mount -t tmpfs -o size=256k tmpfs disk && cp -p *.* key rules disk && cd disk || exit
        cat /dev/zero >filler 2>/dev/null; before=$(ls -A; cat *.* key | cksum)
        "$0" {command}; echo "status $?"; test "$before" = "$(ls -A; cat *.* key | cksum)" && echo unchanged"""
    private = [
        *lab.namespace().wrapper,
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        installation.prefix / "bin/enclavegw",
    ]
    result = subprocess.run(private, cwd=folder.path, capture_output=True, text=True, timeout=60)
    assert result.stdout.endswith("status 1\nunchanged\n") and "No space left" in result.stderr, result


def test_whatever_lasts_is_written_in_that_one_way(pytestconfig):
    """The rest are in run folders, and are made anew at each start."""
    tools = pytestconfig.rootpath / "tools/enclavegw"
    others = {
        str(path.relative_to(tools))
        for path in tools.rglob("*.py")
        if re.search(
            r"""\.write_(text|bytes)\(|open\((?![^)]*devnull)[^)]*(?<!encoding=)"[wax]""", path.read_text()
        )
    }
    assert others == {
        "storing.py",
        "control.py",
        "client/updating.py",
        "gateway/request_socket.py",
        "gateway/upgrade/handing_over.py",
        "gateway/upgrade/main_process.py",
        "gateway/upgrade/succession.py",
        "guard/sysctl.py",
        "supervisor/preloaded_process.py",
        "supervisor/service.py",
    }
