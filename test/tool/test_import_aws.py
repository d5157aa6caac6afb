"""`enclavegw import`, with the files that AWS hands out."""

import pytest

from harness import aws
from harness.importing import run_import, subnets
from harness.saving import SAVED

pytestmark = pytest.mark.quick

STATIC = {"generic": aws.generic(), "strongswan": aws.strongswan(), "xml": aws.xml(), "json": aws.described()}
BGP = {"generic": aws.generic(bgp=True), "xml": aws.xml(bgp=True)}
SUBNETS = ("--local-subnets", "10.1.0.0/24", "--remote-subnets", "10.2.0.0/16")


@pytest.mark.parametrize("text", STATIC.values(), ids=STATIC)
def test_static_routing_is_one_device_with_a_backup_however_the_file_is_saved(tmp_path, text):
    for save in SAVED.values():
        found = run_import(tmp_path, {"download": save(text)})
        first, second = found.tunnels.values()
        assert (first.device, *map(str, first.device_address), second.backup_for) == (
            "vpn0",
            "169.254.1.2/30",
            "aws-1",
        )
        for tunnel, (peer, key) in zip((first, second), aws.TUNNELS.values(), strict=True):
            assert (str(tunnel.peer), tunnel.remote_id.spelling, tunnel.local_id.spelling) == (
                peer,
                peer,
                aws.PUBLIC,
            )
            assert tunnel.credentials.shared_key == key.encode() and key not in found.said
            assert (tunnel.ike_lifetime, tunnel.esp_lifetime, tunnel.liveness) == (27000, 3000, 15)
            assert tunnel.start == "always" and tunnel.any_subnets
        assert "only AWS's minimum" in found.said and "dev vpn0" in found.said


@pytest.mark.parametrize("text", BGP.values(), ids=BGP)
def test_bgp_is_two_devices_and_the_sessions_are_listed(tmp_path, text):
    found = run_import(tmp_path, {"download": text})
    assert [(one.device, *map(str, one.device_address), one.backup_for) for one in found.tunnels.values()] == [
        ("vpn0", "169.254.1.2/30", ""),
        ("vpn1", "169.254.2.2/30", ""),
    ]
    assert "on vpn1 as AS 65010, with the neighbour 169.254.2.1 in AS 64520" in found.said


def test_a_missing_inside_address_is_listed(tmp_path):
    found = run_import(tmp_path, {"download": aws.strongswan().replace("ip addr add", "")})
    assert found.tunnels and "inside address was not found" in found.said


@pytest.mark.parametrize("mode", [(), ("--outside", "wan=198.51.100.1/24")], ids=["kernel", "ports"])
def test_static_routing_with_subnets_needs_no_device(tmp_path, mode):
    first, second = run_import(tmp_path, {"download": aws.generic()}, *SUBNETS, *mode).tunnels.values()
    assert (subnets(first), first.device, second.backup_for) == (("10.1.0.0/24", "10.2.0.0/16"), "", "aws-1")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (aws.generic(bgp=True), SUBNETS, "BGP chooses"),
        (aws.generic(), ("--outside", "wan=198.51.100.1/24"), "give both --local-subnets and --remote-subnets"),
        (aws.generic(), (*SUBNETS[:3], "10.2.0.0/16,10.3.0.0/16"), "AWS allows one pair of SAs"),
        (aws.generic().replace("Pre-Shared", "Other"), (), "download:4: this tunnel lacks a pre-shared key"),
        (aws.xml().replace(aws.SECOND_PEER, "198.51.x.x"), (), "download:11: AWS's outside address: expected"),
        (aws.xml().replace("</ike>", "", 1), (), "download:10: expected XML: mismatched tag"),
        (aws.xml().replace("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>'), (), "no DOCTYPE"),
        (aws.described(count=2), (), "expected one VPN connection, not 2"),
        (aws.described()[:-1], (), "download:7: expected JSON"),
        (aws.generic() * 2, (), "the 2 tunnels of one VPN connection"),
        (aws.generic() + "\n" * (1 << 20), (), "at most 1 MB"),
        ("connections {}", SUBNETS, "are for AWS's files"),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 70 else "",
)
def test_a_bad_file_or_option_is_refused_with_the_cause(tmp_path, text, options, message):
    found = run_import(tmp_path, {"download": text}, *options)
    assert not found.tunnels and message in found.said
