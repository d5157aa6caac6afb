"""Other ways to start a machine's `enclavegw`, for what a test cannot do to it from outside."""

import shlex
import sys
from pathlib import Path


def launch_through(machine, script):
    """`script` is shell. It runs in the machine's folder, and ends with `exec`; $ENCLAVEGW is the usual command."""
    path = machine.folder / "launcher"
    path.write_text(f"#!/bin/sh\nset -e\nENCLAVEGW={shlex.quote(str(machine._program))}\n{script}\n")
    path.chmod(0o755)
    machine._program = path


def with_mounts(machine, mounts):
    """Runs the machine's long-running command in a mount namespace of its own, with these mounts."""
    inner = shlex.quote(f'{mounts} && exec "$@"')
    launch_through(
        machine,
        f'case "$*" in up*|*--watch*) exec unshare --mount sh -c {inner} sh "$ENCLAVEGW" "$@" ;; esac\n'
        'exec "$ENCLAVEGW" "$@"',
    )


def without_netbase(machine):
    """Hides the names of protocols and services, as on a minimal Debian."""
    hide = 'for f in /etc/protocols /etc/services; do [ ! -e $f ] || mount -B /dev/null $f || exit; done; exec "$@"'
    launch_through(machine, f'exec unshare --mount sh -c {shlex.quote(hide)} sh "$ENCLAVEGW" "$@"')


def with_own_hosts(machine):
    """Returns its /etc/hosts, which is all that it resolves names by."""
    (machine.folder / "nsswitch.conf").write_text("hosts: files\n")
    (machine.folder / "hosts").write_text("")
    with_mounts(machine, "mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf")
    return machine.folder / "hosts"


def with_patch(machine, installation, *patch):
    """Runs it under one of patched.py's changes."""
    words = shlex.join([sys.executable, "-B", "-P", str(Path(__file__).with_name("patched.py")), *map(str, patch)])
    launch_through(machine, f'PYTHONPATH={shlex.quote(str(installation.images / "python"))} exec {words} "$@"')
