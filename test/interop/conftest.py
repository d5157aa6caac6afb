from contextlib import contextmanager

import pytest

from enclavegw import Failure
from enclavegw.processes import stop
from enclavegw_lab.namespaces import Lab
from harness.cloud import CloudStage
from harness.testbed import Stage


@pytest.fixture(scope="session")
def open_stage(installation):
    """The gateway must still be running at the end, and then stop cleanly."""

    @contextmanager
    def opened(driver, backend):
        with Lab() as lab:
            try:
                lab.namespace()
            except Failure as failure:
                pytest.skip(str(failure))
            stage = Stage(lab, installation, driver, backend)
            yield stage
            if hasattr(stage.gateway, "process") and stage.gateway.process.returncode is None:
                stop(stage.gateway.process)
                assert stage.gateway.process.returncode == 0, stage.gateway.log
                assert "ended with" not in stage.gateway.log and "SIGSEGV" not in stage.gateway.log

    return opened


@pytest.fixture
def stage(open_stage, driver, backend):
    with open_stage(driver, backend) as opened:
        yield opened


@pytest.fixture
def backend_stage(open_stage, installation, backend):
    """For what the enclave decides, and so cannot depend on the driver."""
    with open_stage(installation.driver(), backend) as opened:
        yield opened


@pytest.fixture
def one_stage(open_stage, installation):
    """For what depends on neither."""
    with open_stage(installation.driver(), installation.backend()) as opened:
        yield opened


@pytest.fixture
def open_cloud(lab, installation):
    """On the default driver and backend, unless others are given."""
    opened = []

    def open_one(driver=None, backend=None, vms=0):
        opened.append(
            CloudStage(lab, installation, driver or installation.driver(), installation.backend(backend), vms)
        )
        return opened[-1]

    yield open_one
    for cloud in opened:
        cloud.stop_cleanly()
