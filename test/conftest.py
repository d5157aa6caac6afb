"""Runs each test on every driver and backend, and names those that this machine lacks."""

import gc
import logging
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import pytest

from enclavegw import Failure
from enclavegw.installation import BACKENDS, DRIVERS, Installation
from enclavegw_lab.charon import find_program, find_strongswan6
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.router import Router

logging.getLogger("scapy.runtime").setLevel(logging.ERROR)
pytest.register_assert_rewrite("harness")

from enclavegw_lab.processes import find_or_unpack  # noqa: E402
from harness import brief  # noqa: E402
from harness.functions import Function  # noqa: E402
from harness.graphs import Click  # noqa: E402

collect_ignore = ["upgrade"]  # `make upgrade-test` names it


def find_installation():
    prefix = os.environ.get("ENCLAVEGW_TEST_PREFIX")
    return Installation(Path(prefix)) if prefix else Installation.find()


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="each driver and each backend, but not each pair of them")


def pytest_collection_modifyitems(config, items):
    if config.getoption("brief") and not (found := find_installation()).why_not("sgx-sim"):
        has_fastclick = found.driver().name == "fastclick"
        items[:] = [item for item in items if not brief.leaves_out(item, has_fastclick)]


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks Scapy and the thousands of tests


@pytest.fixture(scope="session")
def installation():
    return find_installation()


@pytest.fixture(scope="session")
def fastclick(installation):
    try:
        return installation.driver("fastclick")
    except Failure:
        pytest.skip("driver fastclick: this build is without FastClick")


@pytest.fixture(scope="session")
def miniclick(installation):
    return installation.driver("miniclick")


@pytest.fixture(scope="session", params=DRIVERS)
def driver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request, installation):
    if reason := installation.why_not(request.param):
        pytest.skip(f"backend {request.param}: {reason}")
    return request.param


@pytest.fixture(scope="session")
def strongswan(installation):
    try:
        find_program(installation, "usr/lib/ipsec/charon", fetch=False)
    except Failure:
        pytest.skip("strongSwan is not installed")


@pytest.fixture(scope="session")
def strongswan6(installation, strongswan):
    return find_strongswan6(installation, fetch=False) or pytest.skip("strongSwan 6 is not unpacked")


@pytest.fixture
def click(driver, backend, tmp_path):
    return Click(driver, backend, tmp_path)


@pytest.fixture
def soft_click(driver, tmp_path):
    """For what cannot depend on the backend."""
    return Click(driver, "soft", tmp_path)


@pytest.fixture
def enclavegw(installation, tmp_path):
    def run(*arguments):
        command = [installation.prefix / "bin/enclavegw", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


@pytest.fixture
def start_router():
    """Starts routers as `Router` does. Each must still be running when the test ends, and then stop cleanly."""
    routers = []
    with ExitStack() as resources:

        def start(*arguments, **options):
            routers.append(resources.enter_context(Router(*arguments, **options)))
            return routers[-1]

        yield start
        for router in routers:
            assert router.process.poll() is None, router.log
    assert [router.process.returncode for router in routers] == [0] * len(routers)


@pytest.fixture
def function(start_router, installation, driver, backend, tmp_path):
    """Starts a network function, given its kind and its rules."""
    return lambda *arguments, **options: Function(
        start_router, installation, driver, backend, Path(mkdtemp(dir=tmp_path)), *arguments, **options
    )


@pytest.fixture
def lab():
    with Lab() as made:
        try:
            made.namespace()
        except Failure as failure:
            pytest.skip(str(failure))
        yield made


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, since a missing driver or backend skips hundreds of tests."""
    reasons = [report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])]
    for reason in sorted(set(reasons)):
        terminalreporter.write_line(f"skipped {reasons.count(reason)} tests: {reason}")


@pytest.fixture(scope="session")
def keepalived(installation):
    try:
        return find_or_unpack(installation, "keepalived", "/usr/sbin/keepalived")
    except Failure as failure:
        pytest.skip(str(failure))
