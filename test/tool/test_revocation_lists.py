"""How CRLs and the ends of certificates are read from a site file. interop/test_revocation.py has their effect."""

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from enclavegw import Failure
from harness import pki
from harness.saving import SAVED

pytestmark = pytest.mark.quick

ROOT = pki.issue("root", ca=True)
MIDDLE = pki.issue("middle", ROOT, ca=True)


def serials(tunnel):
    return sorted(entry.serial_number for one in tunnel.credentials.revocation_lists for entry in one.parsed)


def test_a_crl_is_read_in_any_form_and_place(folder):
    first, second = pki.revoke(ROOT, 1), pki.revoke(MIDDLE, 2)
    files = {"cas": ROOT.pem + MIDDLE.pem, "bundle": first + ROOT.pem + MIDDLE.pem + second, "first": first}
    files |= {"both": first + second, "second.der": pki.revoke(MIDDLE, 2, encoding=Encoding.DER)}
    for name, content in files.items():
        folder.write(name, content)
    for keys in (
        {"ca_file": "bundle"},
        {"ca_file": "cas", "crl_file": "both"},
        {"ca_file": "cas", "crl_file": ["first", "second.der"]},
        {"ca_file": ["second.der", "cas", "first"]},
        {"ca_file": "bundle", "crl_file": "both"},
    ):
        assert serials(folder.tunnel(**keys)) == [1, 2], keys


@pytest.mark.parametrize("saved", SAVED)
def test_a_pem_crl_is_the_same_however_it_was_saved(folder, saved):
    folder.write("ca", SAVED[saved]((ROOT.pem + pki.revoke(ROOT, 1)).decode()))
    folder.write("crl", SAVED[saved](pki.revoke(ROOT, 2).decode()))
    assert serials(folder.tunnel(ca_file="ca", crl_file="crl")) == [1, 2]


@pytest.mark.parametrize("key", ["ca_file", "crl_file"])
def test_a_crl_that_cannot_be_relied_on_is_an_error(folder, key):
    signs_no_crl = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    limited = pki.issue("limited", ca=True, extensions=[signs_no_crl])
    good = pki.revoke(ROOT, 1)
    folder.write("ca", ROOT.pem + limited.pem)
    for content, cause in (
        (pki.revoke(ROOT, 1, signer=MIDDLE), "is forged or damaged"),
        (pki.revoke(MIDDLE, 1), "CN=middle', which is not in ca_file"),
        (pki.revoke(limited, 1), "does not allow it to sign a CRL"),
        (pki.revoke(ROOT, 1, extensions=[x509.DeltaCRLIndicator(1)]), "delta CRL"),
        (good[:60] + good[70:], "expected X.509 CRLs"),
        (good + pki.revoke(ROOT, 2, encoding=Encoding.DER), "binary data beside its PEM"),
        (good + good[:-40], "is cut short"),
        (ROOT.pem + good[:-40], "is cut short"),
    ):
        folder.write("crl", content)
        with pytest.raises(Failure, match=f"{key}: .*{cause}"):
            folder.read(**{"ca_file": "ca"} | {key: ["ca", "crl"] if key == "ca_file" else "crl"})
    with pytest.raises(Failure, match="it needs ca_file"):
        folder.read(crl_file="crl")


def test_a_ca_that_is_trusted_without_its_issuer_is_pointed_out(folder):
    lowest = pki.issue("lowest", MIDDLE, ca=True)
    for between in (b"", MIDDLE.pem):
        folder.write("ca", ROOT.pem + between + lowest.pem + pki.revoke(ROOT, MIDDLE))
        assert ("it lacks the issuer of" in str(folder.read(ca_file="ca").warnings)) == (not between)


def test_check_shows_each_end_and_warns_a_month_ahead(folder, enclavegw):
    for days, warned in ((31, False), (29, True)):
        ca = pki.issue("root", ca=True, days=(-1, days))
        own = pki.issue("near", ca, names=["198.51.100.1"], days=(-1, days))
        files = {
            "ca": ca.pem + pki.revoke(ca, days=(-9, -1 if warned else 1)),
            "cert": own.pem,
            "own": own.key_bytes(),
        }
        for name, content in files.items():
            folder.write(name, content)
        folder.read(ca_file="ca", cert_file="cert", key_file="own", psk_file=None)
        result = enclavegw("check")
        assert result.returncode == 0 and f"{own.certificate.not_valid_after_utc:%Y-%m-%d %H:%M}" in result.stdout
        for text in ("our certificate expires on", "a certificate in ca_file expires on", "out of date since"):
            assert (text in result.stderr) == warned


def test_a_certificate_of_ours_that_is_not_valid_yet_is_pointed_out(folder):
    own = pki.issue("near", ROOT, names=["198.51.100.1"], days=(2, 99))
    folder.write("cert", own.pem)
    folder.write("own", own.key_bytes())
    assert "is not valid until" in str(folder.read(cert_file="cert", key_file="own").warnings)
