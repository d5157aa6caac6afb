"""Each kind of peer runs on what `peer-config` writes for it."""

import re
import shutil
import socket

import pytest

from enclavegw.peer_files.common import clearing_rules
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway
from enclavegw_lab.traffic import reaches
from harness import operating
from harness.kernel_mode import BOTH, OURS6, THEIRS6
from harness.openssl import certify, printed_subject
from harness.pluto import Pluto, find_programs
from harness.testbed import KEY, OURS, THEIRS, family_of

OUR_CERTIFICATE = {"cert_file": "near.pem", "key_file": "near.key"}
ROLES = pytest.mark.parametrize("start", ["always", "respond"])


def make_certificates(folder, key="ec"):
    """Each end has a CA of its own. Returns the keys of a tunnel in which both ends sign."""
    for end in ("near", "far"):
        certify(folder, f"{end}-ca", f"/O=Zürich/CN={end} CA", key=key, mask="default")
        subject = f"/O=Müller, Söhne/unstructuredName={end}.example.org/CN={end}"
        certify(folder, end, subject, issuer=f"{end}-ca", key=key)
    return OUR_CERTIFICATE | {
        "ca_file": "far-ca.pem",
        "psk_file": None,
        "remote_id": printed_subject(folder / "far.pem"),
    }


def write_for(testbed, kind, path):
    testbed.gateway.enclavegw("peer-config", "--for", kind, "--out", str(path))


@ROLES
@pytest.mark.usefixtures("strongswan")
def test_strongswan_with_certificates(default_kernel_testbed, start):
    testbed, folder = default_kernel_testbed, default_kernel_testbed.gateway.folder
    testbed.write_site(start=start, **make_certificates(folder))
    charon = testbed.charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer))
    for name, source in {
        "x509/t.pem": "far.pem",
        "private/t.key": "far.key",
        "x509ca/ca.pem": "near-ca.pem",
    }.items():
        (charon.folder / name).parent.mkdir()
        shutil.copy(folder / source, charon.folder / name)
    write_for(testbed, "strongswan", charon.folder / "swanctl.conf")
    for one in (charon, testbed.gateway)[:: 1 if start == "always" else -1]:
        one.start()
    testbed.echo().wait()


@pytest.mark.usefixtures("strongswan")
def test_strongswan_5_loads_a_tunnel_with_optional_ml_kem_and_a_ppk(default_kernel_testbed):
    testbed, hybrid = default_kernel_testbed, "aes256gcm16-prfsha256-x25519-ke1_mlkem768-ke1_none"
    testbed.gateway.write_secret("ppk", KEY[::-1].encode())
    testbed.write_site(ike=hybrid, esp=hybrid, ppk_file="ppk", ppk_id="keyid:ppk-1")
    charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer))
    write_for(testbed, "strongswan", charon.folder / "swanctl.conf")
    charon.start()
    assert "ppk: ppk-1, required" in charon.swanctl("--list-conns")
    assert "loaded PPK shared key with id 'ppk-t' for: 'ppk-1'" in charon.log


def start_mirror(testbed, files=None):
    other = testbed.lab.enter_context(Gateway(testbed.installation, testbed.peer, testbed.driver, testbed.backend))
    write_for(testbed, "enclavegw", other.folder / "site.toml")
    for name, source in (files or {}).items():
        shutil.copy(testbed.gateway.folder / source, other.folder / name)
    other.start()


def test_an_enclavegw_responds_with_a_pre_shared_key(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.write_site(local_id='keyid:a"b\\', ike="aes128-sha384-dh20", pfs=True, esp_lifetime="20m", **BOTH)
    start_mirror(testbed)
    testbed.gateway.start()
    testbed.echo().wait()
    operating.run(testbed, "rekey", "t")
    assert testbed.echo6().works()


def test_an_enclavegw_initiates_a_route_based_tunnel_with_certificates(default_kernel_testbed):
    testbed = default_kernel_testbed
    routed = {"local_subnets": None, "remote_subnets": None, "device": "vpn0", "device_address": "169.254.9.2/30"}
    testbed.start_gateway(start="respond", **routed, **make_certificates(testbed.gateway.folder))
    start_mirror(testbed, {"site-t.pem": "far.pem", "site-t.key": "far.key", "site-t-ca.pem": "near-ca.pem"})
    testbed.wait(lambda: reaches(testbed.machine, "169.254.9.1"), "the link's other end")


LIBRESWAN = {  # the kind of key in the certificates, and what differs from a tunnel in which both ends sign
    "defaults": (None, {}),
    "names": (None, {"local_id": "O=Zürich, CN=a", "remote_id": "@#00ff", "ike": "aes128-sha384-dh20"}),
    "ecdsa": ("ec", {}),
    "rsa": ("rsa:2048", {}),
    "we-sign": ("ec", {"ca_file": None, "psk_file": "key", "remote_id": "far@example.org"}),
    "it-signs": ("rsa:2048", dict.fromkeys(OUR_CERTIFICATE) | {"psk_file": "key", "local_id": "near.example"}),
}


@ROLES
@pytest.mark.parametrize("case", LIBRESWAN)
def test_libreswan_authenticates_the_ike_sa(installation, request, case, start):
    """test/kernel has the rest, which needs a kernel with ESP."""
    programs, testbed = find_programs(installation), request.getfixturevalue("default_kernel_testbed")
    (key, keys), folder = LIBRESWAN[case], testbed.gateway.folder
    testbed.peer.ip("address del 198.51.100.254/24 dev eth0", f"route add default via {OURS}")
    pluto = testbed.charon = testbed.lab.enter_context(Pluto(programs, testbed.peer))
    if key:
        keys = make_certificates(folder, key) | keys
        pluto.trust(folder / "near-ca.pem")
        pluto.add_key("enclavegw-t", folder / "far.pem")
    testbed.write_site(start=start, **keys)
    write_for(testbed, "libreswan", pluto.folder / "peer.conf")
    for one in (pluto, testbed.gateway)[:: 1 if start == "always" else -1]:
        one.start()
    testbed.wait(lambda: "established IKE SA; authenticated" in pluto.log, "libreswan's IKE SA")
    testbed.wait(lambda: f"t: connected to {THEIRS}" in testbed.gateway.log, "our IKE SA")


@pytest.mark.parametrize(("ours", "theirs"), [(OURS, THEIRS), (OURS6, THEIRS6)], ids=["ipv4", "ipv6"])
def test_the_rules_for_a_protected_tunnels_peer_clear_dscp_and_ecn(default_kernel_testbed, ours, theirs):
    testbed, family = default_kernel_testbed, family_of(ours)
    option = (
        (socket.SOL_IP, socket.IP_TOS) if family == socket.AF_INET else (socket.IPPROTO_IPV6, socket.IPV6_TCLASS)
    )
    testbed.peer.run("nft -f -", re.search("nft '(.*)'", clearing_rules(4500))[1])
    seen = []
    for kind, protocol, port in (
        (socket.SOCK_RAW, 50, 0),
        (socket.SOCK_DGRAM, 0, 4500),
        (socket.SOCK_DGRAM, 0, 53),
    ):
        sender, receiver = (end.open_socket(family, kind, protocol) for end in (testbed.peer, testbed.machine))
        sender.bind((theirs, port))
        sender.setsockopt(*option, 0xBA)
        receiver.bind((ours, port))
        receiver.setsockopt(option[0], socket.IP_RECVTOS if family == socket.AF_INET else socket.IPV6_RECVTCLASS, 1)
        sender.sendto(b"payload!", (ours, port))
        ((_, _, field),) = receiver.recvmsg(100, 100)[1]
        seen.append(field[0])
    assert seen == [0, 0, 0xBA]
