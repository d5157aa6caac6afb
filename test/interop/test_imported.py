"""What `enclavegw import` writes, run against strongSwan."""

import pytest

from harness import aws, operating
from harness.kernel_mode import add_addresses
from harness.testbed import KEY, OURS, THEIRS, connection, swanctl_text

pytestmark = [pytest.mark.usefixtures("strongswan"), pytest.mark.same_on_each_backend]

# The gateway is `right`, which only its address tells.
ENDS = f"conn t\n left={THEIRS}\n leftsubnet=10.2.0.0/16\n right={OURS}\n rightsubnet=10.1.0.0/24\n authby=secret\n"
CHILD = {"local_ts": "10.1.0.0/24", "remote_ts": "10.2.0.0/16", "esp_proposals": "aes128gcm16-ecp256"}
FILES = {
    "swanctl": swanctl_text(
        {
            "connections": connection(local_addrs="", remote_addrs=THEIRS, child=CHILD | {"start_action": "start"}),
            "secrets": {"ike": {"id": THEIRS, "secret": KEY}},
        }
    ),
    "starter": f"{ENDS} ike=aes128-sha256-ecp256!\n esp=aes128gcm16-ecp256!\n auto=route\n",
    "libreswan": f"{ENDS} ikev2=insist\n ike=aes128-sha2;dh19\n phase2alg=aes_gcm128-null\n auto=start\n",
}


def import_and_start(testbed, text):
    (testbed.gateway.folder / "conf").write_text(text)
    testbed.gateway.write_secret("ipsec.secrets", f'{OURS} {THEIRS} : PSK "{KEY}"\n'.encode())
    testbed.gateway.enclavegw("import", "conf")
    testbed.gateway.start()


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_it_carries_traffic_and_rekeys_with_pfs(default_kernel_testbed, text):
    testbed = default_kernel_testbed
    testbed.start_charon(
        connection(proposals="aes128-sha256-ecp256", child={"esp_proposals": CHILD["esp_proposals"]})
    )
    import_and_start(testbed, text)
    testbed.echo().wait()
    operating.run(testbed, "rekey", "t")
    assert testbed.echo().works()


def test_both_of_awss_tunnels_come_up_and_the_second_takes_over(default_kernel_testbed):
    testbed, suite = default_kernel_testbed, "aes128-sha256-modp2048"
    add_addresses(testbed.peer, "eth0", f"{aws.SECOND_PEER}/24")
    ends = {"proposals": suite, "remote": {"auth": "psk", "id": aws.PUBLIC}}
    theirs = {}
    for number, (peer, _) in aws.TUNNELS.items():
        # Each tunnel has a subnet of its own, since one strongSwan plays both of AWS's ends.
        child = {"esp_proposals": suite, "local_ts": "10.2.0.0/16" if number == 2 else "10.2.0.0/17"}
        theirs |= connection(f"t{number}", child, local_addrs=peer, **ends)
    testbed.start_charon(theirs)
    testbed.peer.ip("route add 10.1.0.0/24 dev ipsec0")  # strongSwan's own route may go with the first tunnel
    import_and_start(testbed, aws.generic().replace(aws.TUNNELS[2][1], KEY))
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0")
    for name in ("aws-1", "aws-2"):
        testbed.wait_up(name)
    testbed.echo().wait()
    operating.run(testbed, "rekey", "aws-2")
    operating.run(testbed, "disconnect", "aws-1")
    testbed.echo().wait()
