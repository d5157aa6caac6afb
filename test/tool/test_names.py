"""Any name that a certificate can hold is an identity, however a tool prints it."""

import random
import re

import pytest
from cryptography import x509

from enclavegw import Failure
from enclavegw.site import distinguished_names, identities
from enclavegw.site.credentials import read_certificates
from harness.openssl import PRIVATE_OID, certify, openssl, printed_subject

pytestmark = pytest.mark.quick

FORMS = {
    "1.0": "compat",
    "1.1 and 3.0": "oneline",
    "3.2": "sep_comma_plus_space,sname,esc_ctrl,utf8,dump_unknown,dump_der",
    "RFC 4514": "RFC2253",
    "OIDs and DER": "RFC2253,oid,dump_all",
    "long names": "oneline,lname,-esc_msb",
    "semicolons": "oneline,sep_semi_plus_space",
}
SUBJECTS = {
    "unstructured": ("/unstructuredName=b.example.org/CN=b", "utf8only"),
    "multi-valued": ("/C=CH/serialNumber=FTX1+unstructuredName=r1.example.org+CN=r1/O=Example", "utf8only"),
    "signs": (r'/O=Smith, "Jones" \+ Co; <a\/b>/OU=x=y, z=1/OU=#1/CN=*.example.org', "utf8only"),
    "backslash": (r"/O=Example/CN=CORP\\gw", "utf8only"),
    "UTF8String": ("/L=Zürich/O=東京/CN=gw", "utf8only"),
    "TeletexString": ("/L=Zürich/CN=gw_1", "default"),
    "BMPString": ("/L=Zürich/O=Łódź/CN=gw_1", "pkix"),
    "private": ("/custom=7/CN=gw", "default"),
    "two kinds of uid": ("/UID=a/uid=b/SN=c/serialNumber=4", "utf8only"),
    "control": ("/O=a\nb\x1b/CN=gw", "utf8only"),
}
CERTIFICATE = {"cert_file": "own.pem", "key_file": "own.key"}


def subject_of(path):
    return identities.subject(read_certificates(path)[0])


def attributes(spelling):
    """As the cryptography library reads what the identity would send."""
    name = x509.Name.from_bytes(identities.parse(spelling).data)
    return [{one.oid.dotted_string: one.value for one in rdn} for rdn in name.rdns]


@pytest.mark.parametrize(("subject", "mask"), SUBJECTS.values(), ids=SUBJECTS)
def test_each_form_that_openssl_prints_names_the_certificate(folder, subject, mask):
    path = certify(folder.path, "own", subject, mask=mask)
    certified = subject_of(path)
    assert certified.data in read_certificates(path)[0].tbs_certificate_bytes and certified.spelling.isprintable()
    for spelling in (certified.spelling, *(printed_subject(path, form) for form in FORMS.values())):
        assert identities.parse(spelling) == certified, spelling
        assert folder.tunnel(local_id=spelling, **CERTIFICATE).local_id.data == certified.data


def test_every_attribute_that_openssl_names_is_known():
    arcs = r"2\.5\.4|0\.9\.2342\.19200300\.100\.1|1\.3\.6\.1\.5\.5\.7\.9|1\.3\.6\.1\.4\.1\.311\.60\.2\.1"
    listed = re.findall(rf"(?m)^(\S+) = (?:(\S+), )?((?:{arcs})\.\d+)$", openssl("list", "-objects"))
    assert len(listed) > 100
    for short, long, oid in listed:
        for name in (short, long or short):
            assert attributes(f"subject={name} = CH") == [{oid: "CH"}]


CN, ORG, STATE, SERIAL = "2.5.4.3", "2.5.4.10", "2.5.4.8", "2.5.4.5"
MAIL, HOST, ADDRESS = (f"1.2.840.113549.1.9.{number}" for number in (1, 2, 8))
OTHERS = {
    "OpenSSL 1.0": ("subject= /O=a/b+c/CN=gw", [{ORG: "a/b+c"}, {CN: "gw"}]),
    "OpenSSL 1.0's text": ("Subject: O=a, CN=gw/emailAddress=a@b", [{ORG: "a"}, {CN: "gw"}, {MAIL: "a@b"}]),
    "OpenSSL's wide letters": (r"CN=\U6771\W0001F642", [{CN: "東🙂"}]),
    "pki": ('subject:  "O=a, "b", 2b:06:01:04:01:81:fd:59:01=7"', [{ORG: 'a, "b"'}, {PRIVATE_OID: "7"}]),
    "charon's quotes": ("'UN=r1, UA=192.0.2.1, E=a@b'", [{HOST: "r1"}, {ADDRESS: "192.0.2.1"}, {MAIL: "a@b"}]),
    "charon's brackets": (
        "[T=a, G=b, EN=3]",
        [{"2.5.4.12": "a"}, {"2.5.4.42": "b"}, {"2.16.840.1.113730.3.1.3": "3"}],
    ),
    "swanctl.conf": ("asn1dn:#300d310b300906035504030c026777", [{CN: "gw"}]),
    "Windows": (f'O="a, ""b""", S=Bern, OID.{HOST}=r1', [{ORG: 'a, "b"'}, {STATE: "Bern"}, {HOST: "r1"}]),
    "Windows' backslash": (r"CN=CORP\db1 + SERIALNUMBER=1", [{CN: r"CORP\db1", SERIAL: "1"}]),
    "Cisco IOS": ("serialNumber=F1+hostname=r1,ipaddress=::1", [{SERIAL: "F1", HOST: "r1"}, {ADDRESS: "::1"}]),
    "Cisco ASA": ("Subject Name: ea=a@b,cn=gw,sp=Bern", [{MAIL: "a@b"}, {CN: "gw"}, {STATE: "Bern"}]),
    "FortiGate": ("Subject:     O = a, CN = FGT, emailAddress = a@b", [{ORG: "a"}, {CN: "FGT"}, {MAIL: "a@b"}]),
    "spaces": (r'O=\ a\  , CN=" b ",ST=""', [{ORG: " a "}, {CN: " b "}, {STATE: ""}]),
    "quoted separators": ('O="a, CN=b", CN="*"', [{ORG: "a, CN=b"}, {CN: "*"}]),
}


@pytest.mark.parametrize(("spelling", "expected"), OTHERS.values(), ids=OTHERS)
def test_the_forms_of_other_tools(spelling, expected):
    assert attributes(spelling) == expected


@pytest.mark.parametrize(
    "spellings",
    [
        ["gw.example", "DNS:gw.example", "DNS Name=GW.example", "fqdn:#" + b"gw.example".hex()],
        ["a@b", "email:a@b", "RFC822 Name=a@b", "userfqdn:a@b", "@@a@b"],
        ["192.0.2.1", "IP Address:192.0.2.1", "IP Address=192.0.2.1", "IP:192.0.2.1", "ipv4:192.0.2.1"],
        ["2001:db8::1", "IP Address:2001:DB8:0:0:0:0:0:1", "ipv6:2001:db8::1"],
    ],
)
def test_the_forms_of_an_alternative_name(spellings):
    assert len({*map(identities.parse, spellings)}) == 1


def test_different_names_stay_different():
    spellings = ["O=a, OU=b, CN=c", "OU=b, O=a, CN=c", "O=a, OU=b + CN=c", 'O=a, OU="b, CN=c"', "O=a, OU=b"]
    assert len({*map(identities.parse, spellings)}) == len(spellings)


def test_any_value_is_read_back_from_its_spelling():
    chance, pieces = random.Random(0), [*' ,;+/\\"#=*[]\n\0ü\u2028', "CN=", "email=", "41", "x41", "U0041", "0c00"]
    for _ in range(1000):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(2)]
        name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, text) for text in texts])
        assert (
            identities.parse(identities.parse(f"asn1dn:#{name.public_bytes().hex()}").spelling).data
            == name.public_bytes()
        ), texts


def test_a_value_that_is_no_string_keeps_its_bytes():
    spelling = "x500UniqueIdentifier=#030200ff, CN=gw"
    assert attributes(spelling)[0] == {"2.5.4.45": b"\0\xff"} and identities.parse(spelling).spelling == spelling


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("O=a, comonName=b", "'comonName' is not a known attribute of a name; did you mean CN"),
        ("/O=a/zzz=b", "write its OID"),
        ("O=a, CN=*", "no wildcard"),
        ("O=, CN=b", "expected a value for O"),
        ("subject=", "expected a name such as"),
        ("asn1dn:#3000", "1 to 512 bytes"),
        ("asn1dn:#310d300b300906035504030c026777", "in DER"),
        ("asn1dn:#300d310b", "in DER"),
        ("O=" + "a" * 600, "1 to 512 bytes"),
        ("IP:gw.example", "IPv4 or IPv6 address"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_name_is_refused(folder, spelling, message):
    with pytest.raises(Failure, match=message):
        folder.tunnel(remote_id=spelling)


def test_a_name_with_no_certificate_is_sent_in_the_order_in_which_it_is_written():
    name = distinguished_names.from_der(identities.parse("CN=gw,O=Example,C=CH").data)
    assert [one.text for (one,) in name] == ["gw", "Example", "CH"]


def test_a_certificate_with_no_subject_goes_by_its_alternative_name(folder):
    certify(folder.path, "own", "/", "-addext", "subjectAltName=DNS:gw.example")
    assert folder.tunnel(**CERTIFICATE).local_id.data == b"gw.example"


def test_a_certificate_whose_only_name_is_too_long_is_refused(folder):
    certify(folder.path, "root", "/CN=root")
    certify(folder.path, "own", f"/OU={'a' * 60}" * 9, issuer="root")
    with pytest.raises(Failure, match="no subject or subjectAltName that can be an identity"):
        folder.tunnel(**CERTIFICATE)
