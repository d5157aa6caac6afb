import pytest

from enclavegw_lab.site_to_site import make_router
from harness.testbed import Stage


@pytest.fixture
def router(lab, installation):
    """A stage whose gateway's kernel forwards. Its peer plays the Internet too, with 203.0.113.9."""
    stage = Stage(lab, installation, installation.driver(), installation.backend())
    stage.join()
    make_router(stage.host, stage.middle, stage.peer)
    stage.middle.run("ip link set lo up")
    stage.peer.run("ip address add 203.0.113.9/32 dev lo")
    stage.peer.run("ip route add default via 198.51.100.2")
    return stage
