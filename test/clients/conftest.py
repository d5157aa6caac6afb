import pytest

from enclavegw_lab.cloud import has_programs
from harness.client_testbed import ClientTestbed


@pytest.fixture(scope="session")
def programs(installation):
    if not has_programs(installation):
        pytest.skip("programs: this build is without lwIP")


@pytest.fixture
def open_client_testbed(lab, installation):
    """On the default driver and backend, unless others are given."""
    opened = []

    def open_one(driver=None, backend=None, **tenant):
        driver, backend = driver or installation.driver(), installation.backend(backend)
        opened.append(ClientTestbed(lab, installation, driver, backend, **tenant))
        return opened[-1]

    yield open_one
    for testbed in opened:
        testbed.stop_cleanly()
