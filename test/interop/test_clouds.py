"""The manual's site file for each cloud, against a strongSwan that is set up as the cloud documents its gateway."""

import re
import socket
from pathlib import Path
from typing import NamedTuple

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from harness.testbed import KEY, OURS, connection

pytestmark = pytest.mark.usefixtures("strongswan")

PAGE = Path(__file__).parents[2] / "docs/interoperability.md"
AWS_GROUPS = (
    "modp2048-modp3072-modp4096-modp6144-modp8192-ecp256-ecp384-ecp521-modp1024s160-modp2048s224-modp2048s256"
)
AWS_CBC = "aes128-aes256-sha1-sha256-sha384-sha512"
GCM = "aes128gcm16-aes256gcm16"
PRFS = "prfsha1-prfsha256-prfsha384-prfsha512"
GOOGLE_GROUPS = "modp2048-modp2048s224-modp2048s256-modp1536-modp3072-modp4096-modp8192-modp1024"
MTU_DISCOVER, NEVER = 10, 0


class Cloud(NamedTuple):
    """strongSwan chooses from its own proposals in their order, so AWS's lowest match wins."""

    ike: str
    esp: str
    ike_seconds: int
    esp_seconds: int
    drops: tuple = ()  # nftables matches, for packets before they are reassembled


CLOUDS = {
    "AWS": Cloud(
        f"{AWS_CBC}-modp1024-{AWS_GROUPS}, {GCM}-{PRFS}-modp1024-{AWS_GROUPS}",
        f"{AWS_CBC}-modp1024-modp1536-{AWS_GROUPS}, {GCM}-modp1024-modp1536-{AWS_GROUPS}",
        28_800,
        3_600,
    ),
    "Azure": Cloud("aes256-sha256-ecp384", "aes256gcm16-ecp384", 28_800, 27_000),  # the manual's custom policy
    "Google": Cloud(
        f"{GCM}-{PRFS}-{GOOGLE_GROUPS}, {AWS_CBC}-{GOOGLE_GROUPS}",
        f"{GCM}-{GOOGLE_GROUPS}, {AWS_CBC}-{GOOGLE_GROUPS}",
        36_000,
        10_800,
        drops=("ip frag-off & 0x3fff != 0", "ip length > 1460"),
    ),
}
AZURE_DEFAULT = CLOUDS["Azure"]._replace(ike="aes256-aes128-3des-sha1-sha256-modp1024", esp="aes256gcm16")


def start(testbed, heading, cloud):
    """Returns the tunnel's name. The cloud takes any selectors, and routes into the tunnel."""
    name, (site,) = heading.lower(), re.findall(rf"(?s)### {heading}\n\n```toml\n(.*?)```", PAGE.read_text())
    child = {
        "local_ts": "0.0.0.0/0",
        "remote_ts": "0.0.0.0/0",
        "esp_proposals": cloud.esp,
        "life_time": cloud.esp_seconds,
    }
    child["rekey_time"] = cloud.esp_seconds - 540
    keys = {"proposals": cloud.ike, "rekey_time": cloud.ike_seconds, "dpd_delay": 10, "mobike": "no"}
    keys["remote"] = {"auth": "psk", "id": OURS}
    testbed.start_charon(connection(name, child, **keys), options="install_routes = no")
    testbed.peer.ip("route add 10.1.0.0/24 dev ipsec0")
    rules = "".join(f"iif eth0 {match} drop\n" for match in cloud.drops)
    chain = f"chain in {{\ntype filter hook prerouting priority -500\n{rules}}}"
    testbed.peer.run("nft -f -", f"table ip cloud {{\n{chain}\n}}\n")
    testbed.machine.run("ethtool --offload eth0 tx-udp-segmentation off")  # so that each packet has its true length
    testbed.gateway.write_secret(f"{name}.psk", KEY.encode())
    (testbed.gateway.folder / "site.toml").write_text(site)
    testbed.gateway.start()
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0")
    return name


def send_long_datagram(testbed):
    """It is as long as the inside network allows, and may be fragmented."""
    near, far = testbed.host.open_socket(), testbed.peer.open_socket()
    far.bind((FAR_HOST, 0))
    near.setsockopt(socket.SOL_IP, MTU_DISCOVER, NEVER)
    for size in (1472, 1400):
        near.sendto(bytes(size), far.getsockname())
        assert far.recv(2000) == bytes(size)


@pytest.mark.parametrize("heading", CLOUDS)
def test_the_manuals_site_file_keeps_one_sa_pair_through_rekeys(default_kernel_testbed, heading):
    testbed = default_kernel_testbed
    name, echo = start(testbed, heading, CLOUDS[heading]), testbed.echo()
    echo.wait()
    with echo.without_loss():
        testbed.rekey_every_way(name)
    send_long_datagram(testbed)
    status = testbed.status(name)
    assert (status["last_error"], status["connections"], len(testbed.children(name))) == (None, 1, 1)
    requests = re.findall(r"parsed CREATE_CHILD_SA request .*TSi.*", testbed.charon.log)
    assert requests and all("REKEY_SA" in one for one in requests)  # so none asked for a second pair


@pytest.mark.parametrize("heading", ["Azure", "Google"])
def test_the_cloud_may_initiate(default_kernel_testbed, heading):
    testbed = default_kernel_testbed
    name = start(testbed, heading, CLOUDS[heading])
    testbed.wait_up(name)
    testbed.charon.kill()
    testbed.charon.start()
    testbed.peer.ip("route add 10.1.0.0/24 dev ipsec0")
    testbed.initiate(name)
    testbed.echo().wait()
    assert [sa["initiator"] for sa in testbed.status(name)["ike_sas"]] == [False]


def test_azures_default_policy_is_refused(default_kernel_testbed):
    testbed = default_kernel_testbed
    assert "proposal" in testbed.error(start(testbed, "Azure", AZURE_DEFAULT))
