from contextlib import contextmanager

import pytest

from enclavegw import Failure
from enclavegw.processes import stop
from enclavegw_lab.namespaces import Lab
from harness.cloud import CloudTestbed
from harness.kernel_mode import KernelTestbed
from harness.testbed import SiteTestbed


@pytest.fixture(scope="session")
def open_testbed(installation):
    """The gateway must still be running at the end, and then stop cleanly."""

    @contextmanager
    def opened(driver, backend, kind=SiteTestbed):
        with Lab() as lab:
            try:
                lab.namespace()
            except Failure as failure:
                pytest.skip(str(failure))
            testbed = kind(lab, installation, driver, backend)
            yield testbed
            if hasattr(testbed.gateway, "process") and testbed.gateway.process.returncode is None:
                stop(testbed.gateway.process)
                assert testbed.gateway.process.returncode == 0, testbed.gateway.log
                assert "ended with" not in testbed.gateway.log and "SIGSEGV" not in testbed.gateway.log

    return opened


@pytest.fixture
def testbed(open_testbed, driver, backend):
    with open_testbed(driver, backend) as opened:
        yield opened


@pytest.fixture
def backend_testbed(open_testbed, installation, backend):
    """Runs on each backend but one driver, for behaviour that the enclave decides."""
    with open_testbed(installation.driver(), backend) as opened:
        yield opened


@pytest.fixture
def default_testbed(open_testbed, installation):
    """Runs on the default driver and backend, for behaviour that depends on neither."""
    with open_testbed(installation.driver(), installation.backend()) as opened:
        yield opened


@pytest.fixture
def kernel_testbed(open_testbed, driver, backend):
    with open_testbed(driver, backend, KernelTestbed) as opened:
        yield opened


@pytest.fixture
def default_kernel_testbed(open_testbed, installation):
    with open_testbed(installation.driver(), installation.backend(), KernelTestbed) as opened:
        yield opened


@pytest.fixture
def open_cloud(lab, installation):
    """On the default driver and backend, unless others are given."""
    opened = []

    def open_one(driver=None, backend=None, vms=0, kind=CloudTestbed):
        opened.append(kind(lab, installation, driver or installation.driver(), installation.backend(backend), vms))
        return opened[-1]

    yield open_one
    for cloud in opened:
        cloud.stop_cleanly()
