import pytest

from enclavegw_lab.site_to_site import make_router
from harness.testbed import SiteTestbed


@pytest.fixture
def router(lab, installation):
    """A testbed whose gateway's kernel forwards. Its peer also stands in for the Internet, with 203.0.113.9."""
    testbed = SiteTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.join()
    make_router(testbed.host, testbed.gateway_namespace, testbed.peer)
    testbed.gateway_namespace.run("ip link set lo up")
    testbed.peer.run("ip address add 203.0.113.9/32 dev lo")
    testbed.peer.run("ip route add default via 198.51.100.2")
    return testbed
