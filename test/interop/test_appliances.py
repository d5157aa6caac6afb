"""What appliances do and strongSwan can imitate: older signatures, other ports, odd identities and MOBIKE."""

import re
from contextlib import suppress

import pytest

from enclavegw import Failure
from harness import pki
from harness.operating import run
from harness.testbed import OURS, THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan")
ROLES = pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])
MOVED = "198.51.100.77"


def sign_without_rfc_7427(testbed, kind, initiator, **keys):
    root = pki.issue("root", ca=True)
    we, they = (pki.issue(name, root, kind, [f"{name}.example"]) for name in ("near", "far"))
    files = {"x509ca/root.pem": root.pem, "x509/far.pem": they.pem, "private/far.pem": they.key_bytes()}
    local, remote = {"auth": "pubkey", "id": "far.example"}, {"auth": "pubkey", "id": "near.example"}
    testbed.start_charon(
        connection(local=local, remote=remote), files=files, options="signature_authentication = no"
    )
    for name, content in {"root.pem": root.pem, "near.pem": we.pem, "near.key": we.key_bytes()}.items():
        testbed.gateway.write_secret(name, content)
    keys |= {"cert_file": "near.pem", "key_file": "near.key", "ca_file": "root.pem", "psk_file": None}
    start = "always" if initiator == "enclavegw" else "respond"
    testbed.start_gateway(local_id="near.example", remote_id="far.example", start=start, **keys)
    if initiator == "strongswan":
        with suppress(Failure):
            testbed.initiate()


@ROLES
@pytest.mark.parametrize("kind", ["ecdsa256", "ecdsa384", "ecdsa521", "rsa"])
def test_signatures_without_rfc_7427(default_testbed, kind, initiator):
    sign_without_rfc_7427(default_testbed, kind, initiator, sha1_signatures=kind == "rsa" or None)
    default_testbed.echo().wait(20)
    method = "RSA" if kind == "rsa" else f"ECDSA-{kind[5:]}"
    assert f"'near.example' with {method} signature successful" in default_testbed.charon.log


@ROLES
def test_rsa_with_sha1_is_refused_unless_the_tunnel_names_it(default_testbed, initiator):
    sign_without_rfc_7427(default_testbed, "rsa", initiator)
    assert "write sha1_signatures = true" in default_testbed.error() and not default_testbed.children()


def test_a_peer_on_another_port(kernel_testbed):
    kernel_testbed.start_charon(options="port = 1500\nport_nat_t = 14500")
    kernel_testbed.start_gateway(peer_port=14500)
    kernel_testbed.echo().wait(20)
    kernel_testbed.rekey_every_way()
    assert kernel_testbed.echo().works()


@ROLES
def test_an_address_sent_as_an_fqdn_is_explained_with_a_line_that_works(default_testbed, initiator):
    testbed = default_testbed
    testbed.start_charon(connection(local={"auth": "psk", "id": f"fqdn:{THEIRS}"}))
    testbed.start_gateway(start="always" if initiator == "enclavegw" else "respond")
    if initiator == "strongswan":
        with suppress(Failure):
            testbed.initiate()
    testbed.wait(lambda: "write remote_id" in (testbed.status()["last_error"] or ""), "the advice")
    error = testbed.error()
    assert "FQDN" in error and "IPv4 address" in error
    with (testbed.gateway.folder / "site.toml").open("a") as site:
        print(re.search('remote_id = ".*"', error)[0], file=site)
    run(testbed, "apply")
    if initiator == "strongswan":
        testbed.initiate()
    testbed.echo().wait(20)


def test_a_peer_that_moves_with_mobike_keeps_its_ike_sa(kernel_testbed):
    testbed = kernel_testbed
    testbed.peer.run("sysctl --quiet net.ipv4.conf.eth0.promote_secondaries=1")
    testbed.peer.ip("address del 198.51.100.254/24 dev eth0")
    testbed.start_charon(connection(local_addrs="%any", local={"auth": "psk", "id": "far.example"}))
    testbed.start_gateway(peer="any", remote_id="far.example", local_id=OURS, start="respond")
    testbed.initiate()
    echo = testbed.echo()
    echo.wait()
    testbed.peer.ip(f"address add {MOVED}/24 dev eth0", f"address del {THEIRS}/24 dev eth0")
    testbed.gateway.await_log(f"the peer has moved to {MOVED}", "the move")
    echo.wait(20)
    assert "N(UPD_SA_ADDR)" in testbed.charon.log and testbed.status()["connections"] == 1
