"""What `peer-config` writes for each kind of peer. test/interop runs the peers on it."""

import re
from dataclasses import replace

import pytest

from enclavegw import Failure
from enclavegw.commands.peer_config import WRITERS
from enclavegw.peer_files.common import Request
from enclavegw.site import identities
from enclavegw.site.reader import read_site
from enclavegw.swanctl import syntax
from harness.openssl import certify
from harness.testbed import KEY, OURS, THEIRS, kernel_site

PLAIN = "aes256gcm16-prfsha256-x25519"
OPTIONAL, REQUIRED = f"{PLAIN}-ke1_mlkem768-ke1_none", f"{PLAIN}-ke1_mlkem768"
PPK = "Jq4vX9mT2kLw7RzB5nYc8HdF3sGa6PeU1"
NEW_KEYS = {"ppk_file": "ppk", "ppk_id": "ppk-1", "peer_port": 4600, "sha1_signatures": True}
ROUTED = {"local_subnets": None, "remote_subnets": None, "device": "vpn0", "device_address": "169.254.9.2/30"}


@pytest.fixture
def write(folder):
    def output(kind, with_secrets=True, tunnels=None, action="terminate", **keys):
        folder.write("ppk", PPK)
        site = folder.read(kernel_site(tunnels or {"t": keys}, kernel={"public_address": OURS}))
        site = replace(site, tunnels=tuple(replace(one, action=action) for one in site.tunnels))
        return WRITERS[kind](Request(site, site.tunnels, with_secrets, "peer"))

    return output


def swanctl(folder, output):
    folder.write("peer.conf", output.text)
    return syntax.read(folder.path / "peer.conf", [])


def connection(folder, output):
    return swanctl(folder, output).sections["connections"].sections["t"]


def settings(output):
    return dict(re.findall(r"(?m)^\t([\w-]+)=(.*)$", output.text))


def rows(output):
    return [tuple(re.split("  +", line, maxsplit=1)) for line in output.text.splitlines()]


def mirror(folder, output):
    for name, content in ({"peer.toml": output.text} | output.key_files).items():
        folder.write(name, content)
    return read_site(folder.path / "peer.toml").tunnels


@pytest.mark.parametrize(
    ("kind", "keys", "expected", "needs_6"),
    [
        ("strongswan", {"ike": OPTIONAL}, PLAIN, False),
        ("strongswan", {"ike": f"{PLAIN}, aes256gcm16-prfsha256-mlkem768"}, PLAIN, False),
        ("strongswan6", {"ike": OPTIONAL}, f"{REQUIRED}, {PLAIN}", True),
        ("strongswan", {"ike": REQUIRED}, REQUIRED, True),
        ("strongswan", {"ike": OPTIONAL, "post_quantum": True}, REQUIRED, True),
        ("strongswan6", {"ike": OPTIONAL, "post_quantum": False}, PLAIN, False),
    ],
)
def test_ml_kem_for_strongswan(folder, write, kind, keys, expected, needs_6):
    output = write(kind, **keys)
    assert connection(folder, output).values["proposals"] == expected
    assert ("needs strongSwan 6.0 or later" in output.text) == needs_6
    assert ("--for strongswan6" in output.hint) == (kind == "strongswan" and not needs_6)


def test_ml_kem_for_libreswan(write):
    optional, required = write("libreswan", ike=OPTIONAL), write("libreswan", ike=REQUIRED)
    assert settings(optional)["ike"] == "aes_gcm256-sha2_256;dh31" and not optional.needs
    assert settings(required)["ike"] == "aes_gcm256-sha2_256;dh31;addke1=ml_kem_768"
    assert settings(required)["intermediate"] == "yes" and "needs libreswan 5.4 or later" in required.text


def test_strongswan_gets_the_ppk_and_the_port(folder, write):
    output = write("strongswan", **NEW_KEYS)
    assert connection(folder, output).values.items() >= {"ppk_id": "ppk-1", "ppk_required": "yes"}.items()
    secret = swanctl(folder, output).sections["secrets"].sections["ppk-t"].values
    assert secret == {"id": "ppk-1", "secret": f"0x{PPK.encode().hex()}"}
    assert "charon.port_nat_t = 4600" in output.text


def test_strongswan_uses_mobike_only_if_its_address_may_change(folder, write):
    assert connection(folder, write("strongswan")).values["mobike"] == "no"
    assert connection(folder, write("strongswan", peer="any", remote_id="far")).values["mobike"] == "yes"


def test_libreswan_gets_the_ppk_and_the_port(write):
    output = write("libreswan", **NEW_KEYS)
    assert settings(output).items() >= {"ppk": "insist", "leftikeport": "4600", "rightikeport": "4500"}.items()
    assert output.key_files["peer.secrets"].decode().splitlines() == [
        f"{THEIRS} {OURS} : PSK 0x{KEY.encode().hex()}",
        f'{THEIRS} {OURS} : PPKS "ppk-1" 0x{PPK.encode().hex()}',
    ]


def test_libreswan_gets_a_connection_for_each_pair_of_subnets(write):
    output = write(
        "libreswan", local_subnets="10.1.0.0/24[tcp/80], fd01::/64", remote_subnets="10.2.0.0/16, fd02::/64"
    )
    _, first, second = (one.split() for one in output.text.split("\nconn ")[1:])
    assert {"also=enclavegw-t", "rightsubnet=10.1.0.0/24", "rightprotoport=6/80"} < {*first}
    assert {"also=enclavegw-t", "leftsubnet=fd02::/64", "rightsubnet=fd01::/64"} < {*second}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"local_subnets": "10.1.0.0/24[tcp/80-90]"}, "one port or all"),
        ({"ike": "aes256-sha256-prfsha512-x25519"}, "PRF has the hash"),
        ({"local_id": 'fqdn:a" leftupdown="/bin/sh'}, "cannot write the identity"),
        ({"local_id": "fqdn:CN=a"}, "cannot write the identity"),
        ({"ppk_file": "ppk", "ppk_id": 'keyid:a" "b'}, "only a plain name as ppk_id"),
        ({"cert_file": "own.pem", "key_file": "own.key"}, "Ed25519"),
    ],
)
def test_what_libreswan_cannot_do_is_refused(folder, write, keys, message):
    certify(folder.path, "own", "/CN=own", key="ed25519")
    with pytest.raises(Failure, match=f"tunnel t: .*{message}"):
        write("libreswan", **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        NEW_KEYS | {"ike": OPTIONAL, "post_quantum": True, "pfs": True, "ike_lifetime": "8h", "esp_lifetime": 90},
        {"local_subnets": "10.1.0.0/24[udp/53], fd01::/64", "remote_subnets": "10.2.0.0/16, fd02::/64"},
        {"start": "respond", "encap": False, "post_quantum": False, "local_id": 'O="a\\0A\\"", CN=Zürich'},
        ROUTED,
    ],
)
def test_an_enclavegw_gets_the_mirror_image(folder, write, keys):
    (theirs,), (ours,) = mirror(folder, write("enclavegw", **keys)), read_site(folder.file).tunnels
    for name in (
        "credentials",
        "ppk_id",
        "sha1_signatures",
        "ike_lifetime",
        "esp_lifetime",
        "any_subnets",
        "encap",
    ):
        assert getattr(theirs, name) == getattr(ours, name), name
    for one, other in ((ours, theirs), (theirs, ours)):
        assert (one.local_subnets, one.local_id.data) == (other.remote_subnets, other.remote_id.data)
    assert (theirs.ike.offers, theirs.esp.offers) == (ours.ike.offers, ours.esp.offers)
    assert str(theirs.peer) == OURS and {ours.start, theirs.start} == {"always", "respond"}


def test_an_enclavegw_gets_a_backup_as_a_backup(folder, write):
    backup = {"backup_for": "a.1", "local_subnets": None, "remote_subnets": None, "remote_id": "second"}
    first, second = mirror(folder, write("enclavegw", tunnels={'"a.1"': {}, "b": backup}))
    assert second.backup_for == first.name == "a.1"


def test_the_table_is_from_the_peers_side(write):
    keys = NEW_KEYS | ROUTED | {"ike": REQUIRED, "esp": "aes128-sha384-dh14", "local_id": "fqdn:192.0.2.1"}
    assert {*rows(write("table", **keys))} > {
        ("Remote gateway", OURS),
        ("Local ID", THEIRS),
        ("Remote ID type", "FQDN"),
        ("Remote ID", "192.0.2.1"),
        ("Pre-shared key", KEY),
        ("PPK", PPK),
        ("PPK ID", "ppk-1"),
        ("Local IKE port", "UDP 4600, which works as port 4500 does"),
        ("Local tunnel address", "169.254.9.1/30"),
        ("- Additional key exchange 1", "36 (ML-KEM-768)"),
        ("- Encryption", "AES-128-CBC"),
        ("- PFS group", "14 (modp2048)"),
    }
    assert ("Local subnets", "10.2.0.0/16") in rows(write("table"))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("strongswan", ["copy_df = no", "copy_ecn = no", "copy_dscp = no"]),
        ("libreswan", ["nopmtudisc=yes", "dscp set 0"]),
        ("enclavegw", ["dscp set 0"]),
        ("table", ["Copy DF, ECN and DSCP outward"]),
    ],
)
def test_only_a_protected_tunnels_peer_is_told_to_copy_nothing_outward(write, kind, expected):
    protected, plain = write(kind, action="relay").text, write(kind).text
    assert all(one in protected and one not in plain for one in expected)


@pytest.mark.parametrize("kind", WRITERS)
def test_no_secret_leaves_every_key_out(write, kind):
    output = write(kind, with_secrets=False, **NEW_KEYS)
    assert not output.key_files
    assert not any(form in output.text for key in (KEY, PPK) for form in (key, key.encode().hex()))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_name_cannot_add_a_line(folder, write, kind):
    def lines(text):
        certify(folder.path, "ca", f"/CN=ca{text}")
        certify(folder.path, "own", f"/CN=own{text}", issuer="ca")
        files = {"cert_file": "own.pem", "key_file": "own.key", "ca_file": "ca.pem", "psk_file": None}
        output = write(kind, remote_id="keyid:#" + f"far{text}".encode().hex(), **files)
        assert all(line.replace("\t", "").isprintable() for line in output.text.split("\n"))
        return [re.split("[ =]", line.strip())[0] for line in output.text.split("\n")]

    assert lines('"\n}\nconn x\r\n\tauto=start\u2028[kernel]\x1b') == lines("")


def test_strongswan_gets_a_name_that_it_cannot_parse_as_der(folder, write):
    name = "O=a + GN=b, CN=c"
    written = connection(folder, write("strongswan", local_id=name)).sections["remote"].values["id"]
    assert written == f"asn1dn:#{identities.parse(name).data.hex()}"


def test_key_files_are_written_only_with_out_and_never_over_a_file(folder, enclavegw):
    folder.read()
    printed = enclavegw("peer-config", "--for", "libreswan")
    assert KEY.encode().hex() not in printed.stdout and "only --out writes" in printed.stderr

    folder.write("a.secrets", "mine")
    assert "a.secrets exists" in enclavegw("peer-config", "--for", "libreswan", "--out", "a.conf").stderr
    assert not (folder.path / "a.conf").exists() and (folder.path / "a.secrets").read_text() == "mine"

    assert "b.secrets" in enclavegw("peer-config", "--for", "libreswan", "--out", "b.conf").stderr
    assert [(folder.path / name).stat().st_mode & 0o777 for name in ("b.conf", "b.secrets")] == [0o600] * 2
