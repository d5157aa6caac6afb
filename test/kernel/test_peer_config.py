"""libreswan passes traffic on the files that `peer-config --for libreswan` writes."""

from contextlib import contextmanager

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import reaches
from harness.testbed import OURS, kernel_site, site_text
from kernel.peers import Libreswan
from kernel.testbed import GuestLab, GuestTestbed

NO_SCRIPT = "conn %default\n\tleftupdown=%disabled\n"  # the guest lacks libreswan's scripts, and has its route
ROLES = pytest.mark.parametrize("start", ["always", "respond"])


@pytest.fixture
def connected(guest, installation):
    @contextmanager
    def opened(site, before=lambda testbed: None, after=lambda testbed: None):
        daemon = Libreswan(guest)
        daemon.connection = "enclavegw-t"
        with GuestLab(guest) as lab:
            testbed = GuestTestbed(lab, installation, installation.backend(), guest, daemon)
            folder = testbed.gateway.folder
            before(testbed)
            (folder / "site.toml").write_text(site)
            testbed.gateway.enclavegw("peer-config", "--for", "libreswan", "--out", "peer.conf")
            guest.run("/bin/ip route add default via 198.51.100.254")  # for left=%defaultroute
            lab.callback(guest.run, "/bin/ip route delete default")
            lab.callback(daemon.kill)
            daemon.start_on(NO_SCRIPT + (folder / "peer.conf").read_text(), (folder / "peer.secrets").read_text())
            assert "added IKEv2 connection" in daemon.log, daemon.log[-2000:]
            testbed.gateway.start()
            testbed.wait_up()
            after(testbed)
            testbed.wait(lambda: reaches(testbed.host, FAR_HOST), "an answer")
            yield testbed

    return opened


@ROLES
@pytest.mark.parametrize(
    "keys",
    [{}, {"ike": "aes128-sha384-dh20", "esp": "aes256-sha256", "local_id": "O=Zürich, CN=a", "remote_id": "far"}],
    ids=["defaults", "no-pfs"],
)
def test_rekeys_lose_no_ping(connected, start, keys):
    with connected(site_text({"t": keys | {"start": start}})) as testbed:
        with testbed.pinging() as lost:
            for who, sa in (("enclavegw", "child"), ("peer", "ike"), ("peer", "child"), ("enclavegw", "ike")):
                testbed.rekey(who, sa)
        assert not lost and testbed.status()["connections"] == 1, testbed.logs()


@ROLES
def test_each_pair_of_subnets_gets_a_child_sa(connected, start):
    subnets = {"local_subnets": "10.1.0.0/24, 10.3.0.0/24[tcp/80]", "remote_subnets": "10.4.0.0/16, 10.2.0.0/16"}
    with connected(site_text({"t": subnets | {"start": start}})) as testbed:
        testbed.wait(lambda: len(testbed.children()) == 4, "four Child SAs")


def test_a_route_based_tunnel_carries_what_is_routed_into_its_device(guest, connected):
    route = f"/bin/ip route replace 10.1.0.0/24 src {FAR_HOST}"

    def add_addresses(testbed):
        testbed.gateway_namespace.ip(
            f"address add {OURS}/24 dev eth0", "address add 10.1.0.1/24 dev eth1", "link set lo up"
        )

    def add_routes(testbed):
        testbed.gateway_namespace.ip("route add 10.2.0.0/16 dev vpn0")
        testbed.wait(lambda: len(guest.states()) == 2, "the kernel's SAs")
        guest.run(f"{route} dev ipsec1")
        testbed.lab.callback(guest.run, f"{route} via {OURS} && /bin/ip link delete ipsec1")

    site = kernel_site({"t": {"local_subnets": None, "remote_subnets": None, "device": "vpn0"}})
    with connected(site, add_addresses, add_routes):
        assert all(state.packets and "if_id 0x1" in state.text for state in guest.states())
