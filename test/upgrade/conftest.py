"""The packages and the machines for `make upgrade-test`."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from enclavegw.tenant.measurement import BUILD_ID_NOTE
from harness.containers import Container, bootstrap


def repack(tree, suffix, package):
    control, sums = tree / "DEBIAN/control", tree / "DEBIAN/md5sums"
    control.write_text(re.sub(r"(?m)^Version: .*", rf"\g<0>{suffix}", control.read_text()))
    paths = [line.split(maxsplit=1)[1] for line in sums.read_text().splitlines()]
    sums.write_text("".join(f"{hashlib.md5((tree / it).read_bytes()).hexdigest()}  {it}\n" for it in paths))
    subprocess.run(["dpkg-deb", "-Znone", "--build", tree, package], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def folder():
    if os.geteuid() != 0:
        pytest.exit("The containers need root.", 1)
    with tempfile.TemporaryDirectory(prefix="upgrade-") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def packages(installation, folder):
    """A folder with these, in the order of their versions:

    release.deb  release 72bf27f
    today.deb    this build
    broken.deb   a later build whose agent does not start
    later.deb    a later build that works, and has other measurements
    """
    (made := folder / "packages").mkdir()
    for name, place in {"release": "releases/72bf27f", "today": "."}.items():
        (package,) = (installation.prefix / place).glob("enclavegw_*.deb")
        shutil.copy(package, made / f"{name}.deb")
    subprocess.run(["dpkg-deb", "--raw-extract", made / "today.deb", tree := folder / "tree"], check=True)
    for path in tree.glob("usr/lib/enclavegw/*.soft.so"):
        image = bytearray(path.read_bytes())
        image[image.index(BUILD_ID_NOTE) + len(BUILD_ID_NOTE)] ^= 1
        path.write_bytes(image)
    agent = tree / "usr/bin/ikeagent"
    working = agent.read_bytes()
    agent.write_text("#!/bin/sh\nexit 1\n")
    repack(tree, "+1", made / "broken.deb")
    agent.write_bytes(working)
    repack(tree, "+2", made / "later.deb")
    shutil.rmtree(tree)
    return made


@pytest.fixture(scope="session")
def base(folder, packages):
    bootstrap(folder / "base", [packages / "release.deb", packages / "today.deb", "keepalived"])
    return folder / "base"


@pytest.fixture
def machine(lab, base, packages):
    """Boots a machine in a namespace, and installs a package there. Each machine's log is printed at the end."""
    machines = []

    def boot(namespace, package):
        container = lab.enter_context(Container(base, packages))
        container.boot(namespace)
        machines.append(container)
        container.install(package)
        return container

    yield boot
    for container in machines:
        print(container.attempt("journalctl --output short-precise --unit 'enclavegw*' --unit watch").stdout)
