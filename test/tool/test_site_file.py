"""A site file means the same however it was typed or saved, and a mistake is named with its line."""

import random
import socket
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from enclavegw import Failure, values
from enclavegw.site import identities
from enclavegw.site.overlaps import overlapping
from enclavegw.site.proposals import groups_of, is_post_quantum
from harness import pki
from harness.saving import SAVED
from harness.testbed import KEY, OURS, site_text

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_file_reads_the_same_however_it_was_saved(folder, save):
    root = pki.issue("root", ca=True)
    own = pki.issue("near", root, names=[OURS])
    files = {"key": f"{KEY}\n".encode(), "own.pem": own.pem + root.pem, "own.key": own.key_bytes()}
    text = "# Zürich\n" + site_text({"t": {"cert_file": "own.pem", "key_file": "own.key"}})
    for name, content in files.items():
        folder.write(name, save(content.decode()))
    read = folder.read(save(text)).tunnels[0].credentials
    assert (read.shared_key, read.chain) == (KEY.encode(), (own.certificate, root.certificate))
    assert folder.read(text.replace(" = ", "\xa0=\xa0").encode("cp1252")).tunnels[0].name == "t"


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        (
            "local_subnets",
            [["10.1.0.0/24"], "10.1.0.0/24", " 10.1.0.1/24 ", "10.1.0.0/255.255.255.0", ["10.1.0.0/24"] * 2],
        ),
        ("remote_subnets", [["10.2.0.0/16", "10.3.0.7/32[6/443]"], "10.2.0.0/16, 10.3.0.7[TCP/443],"]),
        ("esp_lifetime", [5400, "5400", "90m", "90 min", "1.5H", "90 minutes"]),
        (
            "remote_subnets",
            ["10.2.0.0/16", "10.2/16", "10.2.*.*", "10.2.0.0 255.255.0.0", "10.2.0.0 - 10.2.255.255"],
        ),
        (
            "remote_subnets",
            [
                ["10.2.0.0/24", "10.2.1.0/25"],
                "10.2.0.0/24 10.2.1.0/25",
                "10.2.0.0/24; 10.2.1.0/25",
                "10.2.0.0-10.2.1.127",
            ],
        ),
        ("esp_lifetime", [5400, "1h30m", "1 hour 30 mins", "1:30:00", "1.5 hrs"]),
        ("esp", ["aes256gcm16-modp2048", "AES256GCM16-DH14!", ["aes256gcm16-group14"]]),
        ("esp_bytes", [2_000_000, "2M", "2 MB", "2000k"]),
        ("start", ["respond", " Respond"]),
        ("remote_id", ["hq.example", "@HQ.example", "fqdn:hq.example"]),
        (
            "remote_id",
            [
                "C=CH, O=Example, CN=a, b",
                "c = CH,o=Example,cn=A, b",
                "/C=CH/O=Example/CN=a, b",
                'C=CH, O=Example, CN="a, b"',
            ],
        ),
        ("remote_id", ["keyid:ab", "@#6162", "keyid:#61:62"]),
    ],
)
def test_spellings_of_one_value(folder, key, spellings):
    first, *rest = (getattr(folder.tunnel(**{key: spelling}), key) for spelling in spellings)
    assert rest == [first] * len(rest)


@pytest.mark.parametrize(
    ("protocol", "spellings"),
    [
        ("ike", ["aes128-sha256-prfsha256-x25519", "AES-SHA2_256-Curve25519", ["x25519-sha256-aes128"]]),
        ("ike", ["aes256gcm16-prfsha384-ecp384", "aes256gcm128-sha384-ecp384"]),
        (
            "esp",
            [
                ["aes256gcm16-x25519-noesn", "aes256gcm16"],
                "aes256gcm-x25519-none",
                "aes256gcm16-x25519, aes256gcm16-sha256",
            ],
        ),
    ],
)
def test_spellings_of_one_proposal(folder, protocol, spellings):
    assert len({getattr(folder.tunnel(**{protocol: spelling}), protocol).offers for spelling in spellings}) == 1


def test_the_kinds_of_identity():
    kinds = {"192.0.2.1": 1, "gw.example": 2, "gw@example.org": 3, "2001:db8::1": 5, "CN=gw": 9, "keyid:gw": 11}
    assert {spelling: identities.parse(spelling).kind for spelling in kinds} == kinds


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pear": "x"}, "unknown key; did you mean peer?"),
        ({"peer": "198.51.100"}, "expected an address such as"),
        ({"peer": "2001:db8::1"}, "only kernel mode has IPv6"),
        ({"peer": OURS}, "not this gateway's own"),
        ({"local_subnets": []}, "expected at least one"),
        ({"local_subnets": "10.1.0.0/33"}, "expected a subnet such as"),
        ({"local_subnets": [f"10.1.{n}.0/24" for n in range(33)]}, "at most 32 subnets"),
        ({"remote_subnets": "10.1.0.0/24"}, "is also on this side"),
        ({"psk_file": "absent"}, "No such file or directory"),
        ({"psk_file": "/dev/zero"}, "is not a file"),
        (
            {"ike": "aes256-sha1-modp2048"},
            "sha1 is too weak and is refused: choose sha256 or stronger, here and on the peer",
        ),
        ({"ike": "aes256-sha256-modp1024"}, "choose modp2048 (group 14) or stronger"),
        ({"ike": "aes256-sha256"}, "IKE needs a group"),
        ({"ike": "aes256gcm16-x25519"}, "expected a PRF"),
        ({"esp": "aes256gmc16"}, "did you mean aes256gcm16?"),
        ({"ike": "aes256-sha256-x25519-mlkem768"}, "for both, write x25519-ke1_mlkem768"),
        ({"ike": "aes256-sha256-x25519+mlkem768"}, "did you mean x25519-ke1_mlkem768?"),
        ({"ike": "aes256-sha256-x25519-ke1_kyber3"}, "did you mean ke1_mlkem768?"),
        ({"ike": "aes256-sha256-x25519-ke1_x25519"}, "x25519 is there twice"),
        ({"peer": "203.0.113.7:4500"}, "give the port as peer_port"),
        ({"ppk_file": "key", "ppk_id": "one"}, "another key than the pre-shared key"),
        ({"esp": "aes256"}, "needs an integrity algorithm"),
        ({"esp": "aes256-aes256gcm16-sha256"}, "needs a proposal of its own"),
        ({"esp_lifetime": "500ms"}, "expected a duration"),
        ({"esp_lifetime": True}, "expected a duration"),
        ({"esp_lifetime": "1h30"}, "expected a duration"),
        ({"remote_subnets": "10.2.0.0 0.0.255.255"}, "expected a subnet such as"),
        ({"remote_subnets": "10.2/24"}, "expected a subnet such as"),
        ({"remote_subnets": "10.*.2.*"}, "expected a subnet such as"),
        ({"remote_subnets": "10.2.0.9-10.2.0.1"}, "expected a subnet such as"),
        ({"remote_ts": "x"}, "did you mean remote_subnets?"),
        ({"esp_bytes": "lots"}, "expected a number"),
        ({"start": "sometimes"}, "expected always or traffic or respond"),
        ({"action": "relay"}, "relay needs an [endpoint.NAME] whose address is in local_subnets"),
        ({"remote_id": OURS}, "another identity than local_id"),
        ({"remote_id": "%any"}, "no wildcard"),
        ({"local_id": "one\ntwo"}, "no control characters"),
    ],
    ids=str,
)
def test_a_mistake_gets_file_line_key_and_cause(folder, keys, message):
    key, *_ = keys
    with pytest.raises(Failure) as caught:
        folder.read(**keys)
    lines = folder.file.read_text().splitlines()
    line = max(number for number, text in enumerate(lines, 1) if text.startswith(f"{key} ="))
    assert str(caught.value).startswith(f"{folder.file}:{line}: tunnel.t.{key}: ") and message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"eth0"', "eth0", ":2: Invalid value; text needs plain double quotes"),
        ('"eth0"', '"eth0) -> Discard; //"', ":2: outside.interface: expected a name such as eth0"),
        ('"eth1"', '"eth0"', "inside.interface: expected another"),
        ("10.1.0.1/24", "10.1.0.1", "with its prefix length, such as 10.1.0.1/24"),
        ("10.1.0.1/24", "10.1.0.0/24", "the gateway's own address, such as 10.1.0.1/24"),
        ("[inside]", '[inside]\nmac = "01:00:00:00:00:01"', "not a multicast one"),
        ("[inside]", "[inside]\nmtu = " + "9" * 5000, "site.toml: a number in it is too long"),
        ("[tunnel.t]", "[tunnel]", "expected [tunnel.NAME]"),
        ("[tunnel.t]", '[tunnel."a\\nb"]', "tunnel.'a\\nb': expected [tunnel.NAME]"),
        ("[tunnel.t]", "[tunnels.t]", "did you mean tunnel?"),
        ("[outside]", "version = 2\n[outside]", ":1: version: expected 1"),
        ("[outside]", "x = " + "[" * 100_000, "nested too deeply"),
        ('psk_file = "key"', "", ":10: tunnel.t: expected psk_file, or else cert_file"),
        ('"198.51.100.7"', '"any"', "remote_id: it is needed"),
    ],
    ids=range(14),
)
def test_a_mistake_in_the_shape_is_named(folder, old, new, message):
    with pytest.raises(Failure) as caught:
        folder.read(site_text({"t": {}}).replace(old, new))
    assert message in str(caught.value)


def test_two_tunnels_with_the_same_identities_are_refused(folder):
    with pytest.raises(Failure, match=r"tunnel.b: it has the identities of tunnel a"):
        folder.read(site_text({"a": {}, "b": {"remote_subnets": "10.3.0.0/16"}}))


@pytest.mark.parametrize("content", ["", "\n", "0xsecret", "0s!secret", "a secret\nand more", b"\x01secret\x81"])
def test_a_bad_key_file_is_refused_without_showing_it(folder, content):
    folder.write("key", content)
    with pytest.raises(Failure, match="psk_file") as caught:
        folder.read()
    assert "secret" not in str(caught.value).partition("psk_file")[2]


def test_a_guessable_or_readable_key_gets_a_warning(folder):
    assert folder.read().warnings == ()
    folder.write("key", "hunter2")
    (folder.path / "key").chmod(0o644)
    readable, guessable = folder.read().warnings
    assert "other users can read" in readable and "could be guessed" in guessable


def test_tunnels_that_would_get_in_each_others_way_get_a_warning(folder):
    other = {"remote_id": "b", "remote_subnets": "10.2.5.0/24", "ike": "aes128-sha256-x25519"}
    suites, subnets = folder.read(site_text({"a": {}, "b": other})).warnings
    assert "overlaps tunnel a" in subnets and "its proposals may be chosen for both" in suites


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("10.2.0.0/16", "10.2.0.0/16"),
        ("10.2.0.0/16, 10.3.0.0/16", "10.4.0.0/16, 10.3/16"),
        ("10.2.0.7[tcp/1-100]", "10.2.0.7[tcp/100-200]"),
    ],
)
def test_two_tunnels_that_match_a_packet_equally_are_refused(folder, ours, theirs):
    with pytest.raises(Failure, match=r'tunnel\.b\.remote_subnets: .* backup_for = "a"'):
        folder.read(site_text({"a": {"remote_subnets": ours}, "b": {"remote_id": "b", "remote_subnets": theirs}}))


def test_a_backup_has_the_subnets_of_the_tunnel_that_it_names(folder):
    backup = {"remote_id": "b", "backup_for": "A", "local_subnets": None, "remote_subnets": None}
    site = folder.read(site_text({"b": backup, "a": {}}))
    first, second = site.tunnels
    assert (second.backup_for, second.remote_subnets, site.warnings) == ("a", first.remote_subnets, ())
    for change, message in (
        ({"remote_subnets": "10.9.0.0/16"}, "a backup has that of tunnel a"),
        ({"backup_for": "b"}, "expected the name of another tunnel"),
        ({"backup_for": "c"}, "expected the name of another tunnel"),
    ):
        with pytest.raises(Failure, match=message):
            folder.read(site_text({"a": {}, "b": backup | change}))


def test_keys_and_certificates_come_in_any_usual_form(folder):
    root = pki.issue("root", ca=True)
    own = pki.issue("near", root, "rsa", names=["near.example"])
    keys = {"cert_file": "cert", "key_file": "own", "ca_file": "ca", "psk_file": None}
    folder.write("ca", root.der)
    for cert, key in (
        (own.der, own.key_bytes(Encoding.DER)),
        (b"Bag Attributes\n" + root.pem + own.pem, own.key_bytes(form=PrivateFormat.TraditionalOpenSSL)),
        (own.key_bytes() + own.pem,) * 2,
    ):
        folder.write("cert", cert)
        folder.write("own", key)
        tunnel = folder.tunnel(**keys)
        assert (tunnel.credentials.chain[0], tunnel.local_id.spelling) == (
            own.certificate,
            "C=CH, O=Example, CN=near",
        )

    with pytest.raises(Failure, match=r"local_id: the certificate does not have it, only .*near.example"):
        folder.read(**keys, local_id="other.example")
    for key, message in (
        (root.key_bytes(), "not for the key in key_file"),
        (own.key_bytes(password=b"word"), "has a passphrase"),
        (pki.issue("weak", kind="rsa1024").key_bytes(), "2048 bits or more"),
        (own.pem, "expected a private key"),
    ):
        folder.write("own", key)
        with pytest.raises(Failure, match=message):
            folder.read(**keys)


def test_a_host_name_reads_as_its_address_and_is_looked_up_anew(folder, monkeypatch):
    known = {"hq.example": ["198.51.100.9", "198.51.100.7"]}

    def look_up(name, *_):
        if name not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (address, 0)) for address in known[name]]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    named = folder.tunnel(peer=" HQ.example")
    assert replace(named, peer_name="", id_follows_peer=False) == folder.tunnel()
    known["hq.example"].pop()
    assert str(folder.tunnel(peer="hq.example").peer) == "198.51.100.9"
    assert "tunnel.t.peer: qh.example has no address" in folder.read(peer="qh.example").warnings[0]


def test_ml_kem_is_offered_first_and_can_be_required_or_left_out(folder):
    def offered(**keys):
        return [is_post_quantum(one) for one in folder.tunnel(**keys).ike.offers]

    assert offered() == [True, True, False, False]
    assert offered(post_quantum=True) == [True, True] and offered(post_quantum=False) == [False, False]
    assert offered(ike="aes256-sha256-x25519-KE1_MLKEM768-ke1_none") == [True, False]
    others = "aes256-sha256-x25519-ke1_mlkem768-ke1_none-ke2_ecp384-ke2_none"
    assert all(
        "ke2_ecp384-ke2_none" in folder.tunnel(ike=others, post_quantum=on).ike.spelling for on in (True, False)
    )
    with pytest.raises(Failure, match="post_quantum = true needs ML-KEM"):
        folder.read(post_quantum=True, ike="aes256-sha256-x25519")
    with pytest.raises(Failure, match="ke1_mlkem768 is required here"):
        folder.read(post_quantum=False, ike="aes256-sha256-x25519-ke1_mlkem768")
    with pytest.raises(Failure, match="follows another key exchange"):
        folder.read(esp="aes256gcm16-ke1_mlkem768")


def test_a_pfs_setting_that_cannot_work_is_caught(folder):
    assert groups_of(folder.tunnel(pfs=False).esp) == {0} and 0 not in groups_of(folder.tunnel(pfs="Yes").esp)
    with pytest.raises(Failure, match="pfs = true needs a group"):
        folder.read(pfs=True, esp="aes256gcm16")
    with pytest.raises(Failure, match="x25519 asks for PFS, but pfs = false"):
        folder.read(pfs=False, esp="aes256gcm16-x25519")
    assert (
        "only at the first rekey" in folder.read(ike="aes256-sha256-x25519", esp="aes256gcm16-ecp384").warnings[0]
    )


def test_overlaps_are_those_that_comparing_every_pair_finds(folder):
    choose, sample = random.Random(5), folder.tunnel()

    def subnets(site):
        return values.subnets([f"10.{site}.{choose.randrange(16)}.0/{choose.randint(21, 24)}" for _ in range(2)])

    def meet(some, others):
        return any(one.network.overlaps(other.network) for one in some for other in others)

    outcomes = set()
    for _ in range(300):
        tunnels = [replace(sample, name=name, local_subnets=subnets(1), remote_subnets=subnets(2)) for name in "ab"]
        expected = all(
            meet(*(getattr(one, side) for one in tunnels)) for side in ("local_subnets", "remote_subnets")
        )
        assert bool(list(overlapping(tunnels))) == expected
        outcomes.add(expected)
    assert outcomes == {True, False}
    nested = site_text({"a": {}, "b": {"peer": "198.51.100.8", "remote_subnets": "10.2.7.0/24"}})
    assert "tunnel.b.remote_subnets: 10.2.7.0/24 overlaps tunnel a" in folder.read(nested).warnings[0]
