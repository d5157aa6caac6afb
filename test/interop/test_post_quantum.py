"""ML-KEM (RFC 9370) against strongSwan 6, the fallback for strongSwan 5, and PPKs (RFC 8784)."""

from contextlib import suppress

import pytest

from enclavegw import Failure
from harness.operating import run
from harness.testbed import connection

pytestmark = pytest.mark.usefixtures("strongswan")

HYBRID = "aes256gcm16-prfsha256-x25519-ke1_mlkem768"
BOTH_KEMS = "aes256-sha384-ecp384-ke1_mlkem1024-ke2_mlkem768"
# Our keys, strongSwan's IKE and ESP proposals, and the key exchanges that both must then show.
CASES = {
    "defaults": ({}, HYBRID, "aes256gcm16-x25519-ke1_mlkem768", "x25519+mlkem768"),
    "required": ({"post_quantum": True}, "aes256-sha256-x25519-ke1_mlkem1024", "default", "x25519+mlkem1024"),
    "two": (
        {"ike": BOTH_KEMS, "esp": "aes256gcm16-ecp384-ke1_mlkem1024-ke2_mlkem768"},
        BOTH_KEMS,
        "aes256gcm16-ecp384-ke1_mlkem1024-ke2_mlkem768",
        "ecp384+mlkem1024+mlkem768",
    ),
}
PPK = "Vn3xQ8sLw2Hb7Rk5Tz9Mc4Fy6Jd1Gp0AeUo8Xi2Ws5Kq"
ROLES = pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])


def start(testbed, initiator, **keys):
    testbed.start_gateway(start="always" if initiator == "enclavegw" else "respond", **keys)
    if initiator == "strongswan":
        with suppress(Failure):
            testbed.initiate()


def connect_and_rekey(testbed, initiator, **keys):
    start(testbed, initiator, **keys)
    testbed.wait_up()
    with testbed.echo().without_loss():
        testbed.rekey_every_way()
    assert (testbed.status()["last_error"], testbed.status()["connections"]) == (None, 1)


@ROLES
@pytest.mark.same_on_each_backend
@pytest.mark.parametrize("name", CASES)
def test_a_hybrid_exchange_connects_and_rekeys_without_loss(backend_testbed, strongswan6, name, initiator):
    testbed, (ours, ike, esp, agreed) = backend_testbed, CASES[name]
    testbed.start_charon(connection(child={"esp_proposals": esp}, proposals=ike), root=strongswan6)
    connect_and_rekey(testbed, initiator, **ours)
    assert f" {agreed} " in run(testbed, "status")
    log = testbed.charon.log
    assert f"KE1_ML_KEM_{agreed.split('+')[1].removeprefix('mlkem')}" in log
    assert "parsed IKE_INTERMEDIATE" in log
    assert "mlkem1024" not in agreed or "reassembled fragmented IKE message" in log
    followups = log.count("parsed IKE_FOLLOWUP_KE request") + log.count("generating IKE_FOLLOWUP_KE request")
    assert followups >= agreed.count("+") * (2 if esp == "default" else 4)


@ROLES
def test_the_defaults_fall_back_for_a_peer_without_ml_kem(default_testbed, initiator):
    default_testbed.start_charon()
    connect_and_rekey(default_testbed, initiator)
    assert "mlkem" not in run(default_testbed, "status")


@ROLES
def test_a_site_that_requires_ml_kem_refuses_a_peer_without_it(default_testbed, initiator):
    default_testbed.start_charon()
    start(default_testbed, initiator, post_quantum=True)
    assert "This tunnel requires ML-KEM" in default_testbed.error() and not default_testbed.children()


def with_ppk(testbed, secret=PPK, ppk_id="ppk.example", **options):
    testbed.gateway.write_secret("ppk", PPK.encode())
    secrets = {"ppk": {"id": ppk_id, "secret": f'"{secret}"'}}
    theirs = connection(ppk_id=ppk_id, ppk_required="yes", **options.pop("theirs", {}))
    testbed.start_charon(theirs, secrets=secrets, **options)
    return {"ppk_file": "ppk", "ppk_id": "ppk.example"}


@ROLES
def test_a_ppk_is_mixed_into_the_keys(default_testbed, initiator):
    connect_and_rekey(default_testbed, initiator, **with_ppk(default_testbed))
    assert "using PPK for PPK_ID 'ppk.example'" in default_testbed.charon.log
    assert "+ppk" in run(default_testbed, "status")
    default_testbed.gateway.write_secret("ppk", PPK[::-1].encode())
    assert "other credentials" in run(default_testbed, "apply", "--dry-run")


@ROLES
def test_a_ppk_goes_together_with_ml_kem(default_testbed, strongswan6, initiator):
    keys = with_ppk(default_testbed, theirs={"proposals": HYBRID}, root=strongswan6)
    connect_and_rekey(default_testbed, initiator, **keys)
    assert "x25519+mlkem768+ppk" in run(default_testbed, "status")


@ROLES
@pytest.mark.parametrize("fault", ["another", "none"])
def test_a_peer_with_another_ppk_or_none_is_refused(default_testbed, fault, initiator):
    if fault == "another":
        with_ppk(default_testbed, PPK[::-1])
    else:
        default_testbed.gateway.write_secret("ppk", PPK.encode())
        default_testbed.start_charon()
    start(default_testbed, initiator, ppk_file="ppk", ppk_id="ppk.example")
    assert ("PPK" if fault == "another" else "ppk_file requires one") in default_testbed.error()
    assert not default_testbed.children()
