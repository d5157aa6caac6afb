"""Tunnels with strongSwan whose ends have unusual names, in certificates that openssl made."""

import pytest

from harness.openssl import certify, printed_subject
from harness.testbed import connection

pytestmark = pytest.mark.usefixtures("strongswan")

SIGNS = r'/C=CH/O=Müller, "Söhne" \+ Co/serialNumber=F1+unstructuredName={0}.example.org/CN={0}'
CASES = {  # the subject, its string types, and the forms in which local_id and remote_id are printed
    "unstructured": ("/unstructuredName={0}.example.org/CN={0}", "utf8only", "RFC2253", "compat"),
    "signs": (SIGNS + "/custom=7", "utf8only", "compat", "oneline"),
    "reversed": (SIGNS, "utf8only", "oneline", "RFC2253"),
    "TeletexString": ("/L=Zürich/CN={0}", "default", "oneline", "oneline"),
    "BMPString": ("/L=Zürich/custom=7/CN={0}", "pkix", "oneline", "oneline"),
}


@pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])
@pytest.mark.parametrize("case", CASES)
def test_the_subjects_that_openssl_prints_bring_a_tunnel_up(default_testbed, case, initiator):
    testbed, folder = default_testbed, default_testbed.gateway.folder
    subject, mask, our_form, their_form = CASES[case]
    root = certify(folder, "root", "/CN=root")
    near, far = (certify(folder, name, subject.format(name), issuer="root", mask=mask) for name in ("a", "b"))
    files = {"x509ca/root.pem": root, "x509/b.pem": far, "private/b.key": folder / "b.key"}
    testbed.start_charon(
        connection(local={"auth": "pubkey", "certs": "b.pem"}, remote={"auth": "pubkey", "certs": near}),
        files={name: path.read_bytes() for name, path in files.items()},
    )
    testbed.start_gateway(
        psk_file=None,
        cert_file="a.pem",
        key_file="a.key",
        ca_file="root.pem",
        local_id=printed_subject(near, our_form),
        remote_id=printed_subject(far, their_form),
        start="always" if initiator == "enclavegw" else "respond",
    )
    if initiator == "strongswan":
        testbed.initiate()
    testbed.wait_up()
    assert testbed.echo().works()
