"""CRLs, certificates that end, and authenticating again, against strongSwan and a scripted peer."""

import time

import pytest

from enclavegw import Failure
from harness import ike, operating, pki
from harness.ike import Peer, Wire, authenticate_with_certificates, notifies
from harness.launching import with_patch
from harness.tenants import SUITE
from harness.testbed import OURS, THEIRS, connection, site_text

ROOT = pki.issue("root", ca=True)
INITIAL_CONTACT, AUTH_LIFETIME = 16384, 16403
SIGNED = {"ca_file": "ca", "cert_file": "cert", "key_file": "own", "psk_file": None}


def give_certificate(testbed):
    own = pki.issue("near", ROOT, names=[OURS])
    for name, content in {"ca": ROOT.pem, "cert": own.pem, "own": own.key_bytes()}.items():
        testbed.gateway.write_secret(name, content)
    return own


def connect(testbed, far, initiator="enclavegw", theirs=None, **keys):
    give_certificate(testbed)
    files = {"x509ca/root.pem": ROOT.pem, "x509/far.pem": far.pem, "private/far.pem": far.key_bytes()}
    ends = {"local": {"auth": "pubkey", "certs": "far.pem", "id": THEIRS}, "remote": {"auth": "pubkey"}}
    testbed.start_charon(connection(**ends | (theirs or {})), files=files, options="make_before_break = yes")
    testbed.start_gateway(start="always" if initiator == "enclavegw" else "respond", **SIGNED | keys)
    if initiator == "strongswan":
        testbed.initiate()
    testbed.wait_up()
    echo = testbed.echo()
    echo.wait()
    return echo


def sas_in_router(testbed):
    with testbed.gateway.router() as router:
        return router.read_json("esp.sas")


def test_a_new_crl_ends_the_revoked_peers_sas_at_apply_and_keeps_it_out(backend_testbed, strongswan):
    testbed, far = backend_testbed, pki.issue("far", ROOT, names=[THEIRS])
    echo, folder = connect(testbed, far), testbed.gateway.folder
    (folder / "crl").write_bytes(pki.revoke(ROOT, *range(1, 40_000), days=(-9, -1)))
    (folder / "site.toml").write_text(site_text({"t": SIGNED | {"crl_file": "crl"}}))
    with echo.without_loss():
        operating.run(testbed, "apply")
    assert testbed.status()["connections"] == 1 and "a CRL has been out of date" in operating.run(testbed, "status")

    (folder / "crl").write_bytes(pki.revoke(ROOT, far, days=(-9, -1)))
    operating.run(testbed, "apply")
    assert sas_in_router(testbed) == [] and not echo.back(0.2)
    testbed.wait(lambda: "certificate revoked" in (testbed.status()["last_error"] or ""), "the refusal")
    with pytest.raises(Failure, match="AUTH"):
        testbed.initiate()


def test_each_link_of_a_chain_is_checked(backend_testbed):
    testbed, wire = backend_testbed, Wire(backend_testbed)
    good, bad, named_bad = (pki.issue(name, ROOT, ca=True) for name in ("good", "bad", "named"))
    below = pki.issue("below", named_bad, ca=True)
    fine, revoked, *under_bad = (pki.issue("far", one, names=[THEIRS]) for one in (good, good, bad, below))
    lists = pki.revoke(ROOT, bad, named_bad, fine) + pki.revoke(good, revoked)  # a serial is its issuer's alone
    testbed.gateway.write_secret("ca", ROOT.pem + good.pem + named_bad.pem + below.pem + lists)
    testbed.start_gateway(ca_file="ca", **SUITE)
    for chain in ([revoked], [under_bad[0], bad], [under_bad[1]]):
        assert notifies(authenticate_with_certificates(wire, chain)) == {24: b""}
        assert "certificate revoked" in testbed.error()
    assert ike.SA in dict(authenticate_with_certificates(wire, [fine]))


def test_a_peers_sas_end_with_its_certificate_and_the_end_is_shown_before(default_testbed, strongswan):
    testbed, far = default_testbed, pki.issue("far", ROOT, names=[THEIRS], days=pki.in_seconds(15))
    testbed.gateway_namespace.run("ip link set lo up")
    end = far.certificate.not_valid_after_utc.timestamp()
    echo = connect(testbed, far, "strongswan")
    assert "warning: t: the peer's certificate expires on" in operating.run(testbed, "status")
    samples = operating.samples_of(operating.metrics_page(testbed))
    assert samples["enclavegw_tunnel_peer_certificate_expires_timestamp_seconds", "", "t"] == end
    assert samples["enclavegw_tunnel_expiry_warnings", "", "t"] == 1
    testbed.wait(lambda: not sas_in_router(testbed), "the SAs to end")
    assert time.time() >= end and testbed.error() == "the peer's certificate has expired" and not echo.back(0.2)
    testbed.wait(lambda: "ESTABLISHED" not in testbed.charon.swanctl("--list-sas"), "the peer to be told")


@pytest.mark.parametrize("agent_restarts", [False, True])
def test_the_tenants_time_ends_them_whatever_the_hosts_clock_says(open_cloud, installation, agent_restarts):
    cloud = open_cloud()
    cloud.tenant.write_secret("ca", ROOT.pem)
    cloud.start(ca_file="ca", **SUITE)
    cloud.provision()
    wire, far = Wire(cloud), pki.issue("far", ROOT, names=[THEIRS], days=(-1, 1))
    assert ike.SA in dict(authenticate_with_certificates(wire, [far])) and cloud.read("tenant_acme/esp.sas")
    if agent_restarts:
        cloud.gateway.agent.request("destroy")
        cloud.wait(lambda: not cloud.status()["provisioned"], "an empty enclave")
    with_patch(cloud.tenant, installation, "clock", 2 * 86400)
    cloud.provision()
    assert cloud.read("tenant_acme/esp.sas") == []


def settled(testbed):
    listing = testbed.charon.swanctl("--list-sas")
    return len(testbed.status()["ike_sas"]) == listing.count("IKEv2") == listing.count("INSTALLED") == 1


@pytest.mark.parametrize("role", ["initiator", "responder", "responder to any"])
def test_a_new_certificate_of_ours_is_shown_to_the_peer_without_loss(default_testbed, strongswan, role):
    testbed, keys = default_testbed, {"peer": "any", "remote_id": THEIRS} if role.endswith("any") else {}
    initiator = "enclavegw" if role == "initiator" else "strongswan"
    echo = connect(testbed, pki.issue("far", ROOT, names=[THEIRS]), initiator, **keys)
    renewed = give_certificate(testbed)
    with echo.without_loss():
        operating.run(testbed, "apply")
        testbed.wait(lambda: testbed.status()["connections"] == 2 and settled(testbed), "a new IKE SA alone", 60)
    serial = f"{renewed.certificate.serial_number:x}"[-16:]
    assert serial in testbed.charon.swanctl("--list-certs").replace(":", "")


def test_a_peer_that_has_renewed_its_certificate_loses_nothing_at_the_old_ones_end(default_testbed, strongswan):
    testbed, far = default_testbed, pki.issue("far", ROOT, names=[THEIRS], days=pki.in_seconds(20))
    end = far.certificate.not_valid_after_utc.timestamp()
    echo, renewed = connect(testbed, far, timeout="5s"), pki.issue("far", ROOT, names=[THEIRS])
    with echo.without_loss():
        (testbed.charon.folder / "x509/far.pem").write_bytes(renewed.pem)
        (testbed.charon.folder / "private/far.pem").write_bytes(renewed.key_bytes())
        testbed.charon.swanctl("--load-all")
        testbed.wait(lambda: time.time() > end + 3 and settled(testbed), "the old certificate's end", 40)
    assert testbed.status()["connections"] >= 2 and echo.works()


def test_a_peer_that_authenticates_again_by_itself_loses_nothing(default_testbed, strongswan):
    """`over_time` leaves room for one retransmission, which strongSwan sends after 4 seconds."""
    testbed, lifetime = default_testbed, {"reauth_time": "8s", "over_time": "6s", "rand_time": "0s"}
    echo = connect(testbed, pki.issue("far", ROOT, names=[THEIRS]), theirs=lifetime)
    with echo.without_loss():
        testbed.wait(lambda: testbed.status()["connections"] >= 3 and settled(testbed), "two new IKE SAs")
    assert not testbed.status()["last_error"]


def test_a_peers_auth_lifetime_brings_a_new_ike_sa_before_the_old_one_is_deleted(default_testbed):
    """strongSwan sends the notification only to peers that use EAP or virtual addresses."""
    testbed, wire = default_testbed, Wire(default_testbed)
    testbed.start_gateway(**SUITE | {"start": "always"})
    old, new = Peer(wire, initiator=False), Peer(wire, initiator=False)
    old.accept()
    testbed.wait_up()
    assert old.send_request(ike.INFORMATIONAL, [ike.notify(AUTH_LIFETIME, (4).to_bytes(4))]) == []
    new.child_spi = b"\xc2\0\0\1"
    assert INITIAL_CONTACT.to_bytes(2) not in new.accept().get(ike.NOTIFY, b"")[2:4] and sas_in_router(testbed)
    assert old.request()[0] == [(ike.DELETE, b"\1\0\0\0")] and testbed.status()["connections"] == 2
