import pytest

from enclavegw_lab.manual_sites import two_sites
from harness.tunnel import Tunnel


@pytest.fixture
def tunnel(lab, installation, driver, backend):
    """Both gateways run configs/gateway.click."""
    graph = (installation.configs / "gateway.click").read_text()
    left, right = two_sites(lab)
    with left.start(driver, backend, graph, right) as near, right.start(driver, backend, graph, left) as far:
        yield Tunnel(lab, left, right, near, far, left.with_keys(graph, right))
    assert (near.process.returncode, far.process.returncode) == (0, 0)
