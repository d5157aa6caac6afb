"""`enclavegw import`, with a swanctl.conf. test/interop/test_imported.py runs the results against strongSwan."""

import pytest

from enclavegw import Failure
from enclavegw.importing import importer
from enclavegw.importing.settings import Options
from enclavegw.site.reader import read_site
from enclavegw.swanctl import syntax
from harness import pki
from harness.importing import run_import, subnets
from harness.saving import SAVED
from harness.testbed import KEY, OURS, THEIRS, connection, swanctl_text

pytestmark = pytest.mark.quick

CONF = r"""
base {
    local_addrs = 192.0.2.1   # a comment
    local { auth = psk
        id = here.example }
    remote { auth = psk }
    proposals = aes256-sha1-sha256-modp1024-modp2048, 3des-md5-modp1024
}
connections {
    hq : base {
        remote_addrs=192.0.2.9
        remote { id = "CN=a #1" }
        mobike = no
        reauth_time = 3h
        children {
            one { local_ts = 10.1.0.0/24
                  remote_ts = 10.2.0.0/16, fd00::/8
                  start_action = trap
                  rekey_time = 20m
                  updown = /bin/true }
            two : connections.hq.children.one { remote_ts = 10.3.0.0/16 }
            apart { local_ts = 10.5.0.0/24
                    remote_ts = 10.6.0.0/24 }
        }
    }
    old : connections.hq { version = 1 }
}
include conf.d/*.conf
"""
SECRETS = r"""secrets {
    ike-any { secret = 0x00112233 }
    ike-hq { id = "CN=a #1"
             secret = "t8Yq\"Vb3 #Zr6Lm}Kp1Wd9Xs" }
}"""


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_it_carries_over_what_it_can_and_lists_the_rest(enclavegw, tmp_path, save):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "swanctl.conf").write_bytes(save(CONF))
    (tmp_path / "conf.d/secrets.conf").write_bytes(save(SECRETS))
    result = enclavegw("import", "swanctl.conf")
    assert result.returncode == 0, result.stderr
    (tunnel,) = read_site(tmp_path / "site.toml").tunnels
    assert (str(tunnel.peer), tunnel.local_id.spelling, tunnel.remote_id.spelling) == (
        "192.0.2.9",
        "here.example",
        "CN=a #1",
    )
    assert list(map(str, tunnel.local_subnets + tunnel.remote_subnets)) == [
        "10.1.0.0/24",
        "10.2.0.0/16",
        "fd00::/8",
        "10.3.0.0/16",
    ]
    assert (tunnel.start, tunnel.esp_lifetime, tunnel.ike.spelling) == ("traffic", 1200, "aes256-sha256-modp2048")
    assert tunnel.credentials.shared_key == b't8Yq"Vb3 #Zr6Lm}Kp1Wd9Xs'
    for lost in (
        "sha1, modp1024 left out",
        "3des",
        "updown",
        "reauth_time",
        "apart is left out",
        "IKEv1",
        "ike-any",
    ):
        assert lost in result.stdout and lost in (tmp_path / "site.toml").read_text()
    assert (
        "follows a peer that moves" in result.stdout
        and "Zr6Lm" not in result.stdout + (tmp_path / "site.toml").read_text()
    )
    assert "is not overwritten" in enclavegw("import", "swanctl.conf").stderr


def test_certificates_and_their_keys_are_found_beside_the_file(enclavegw, tmp_path):
    root = pki.issue("root", ca=True)
    own, other = pki.issue("near", root), pki.issue("other", root)
    files = {
        "x509/own.pem": own.pem,
        "x509ca/root.der": root.der,
        "x509crl/root.crl": pki.revoke(root, other),
        "x509crl/foreign.crl": pki.revoke(pki.issue("foreign", ca=True)),
        "private/a.pem": other.key_bytes(),
        "ecdsa/b.pem": own.key_bytes(),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    conf = connection(local={"certs": "own.pem"}, remote={"id": "far.example"})
    (tmp_path / "swanctl.conf").write_text(swanctl_text({"connections": conf}))
    assert enclavegw("import", "swanctl.conf").returncode == 0
    found = read_site(tmp_path / "site.toml").tunnels[0].credentials
    assert (found.chain, found.authorities) == ((own.certificate,), (root.certificate,))
    assert [one.issuer.spelling for one in found.revocation_lists] == ["C=CH, O=Example, CN=root"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"child": {"esp_proposals": "aes256-sha256-modp1024"}}, "modp1024 is too weak"),
        ({"child": {"mode": "transport"}}, "its mode is transport"),
        ({"child": {"interface": "eth0"}}, "the kernel to choose"),
        ({"child": {"local_ts": "10.1.0.0/24"}}, "on both sides"),
        ({"ppk_required": "True"}, "post-quantum"),
        ({"pools": "p"}, "virtual addresses"),
        ({"remote": {"auth": "eap-tls"}}, "eap-tls"),
        ({"remote": {"auth": "psk", "id": "*.example"}}, "no wildcard"),
        ({"remote-2": {"auth": "psk"}}, "several rounds"),
        ({"child": {"local_ts": "fd02::/64"}}, "no IP version in common"),
        ({"remote_addrs": "192.0.2.0/24"}, "is a range"),
        ({"proposals": "aes256-sha256-x25519-ke1_kyber3"}, "enclavegw has no ke1_kyber3"),
        ({"remote": {"auth": "rsa-3072"}}, "would accept RSA-2048"),
        ({"remote": {"auth": "pubkey-sha384-sha512"}}, "would accept RSA-2048"),
        ({"remote": {"auth": "psk; id = b"}}, "give each setting its own"),
        ({"remote": {"auth": "psk", "id": THEIRS}}, "both ends are"),
        ({"remote_port": "ike"}, "remote_port = ike"),
        ({"child": {"start_action": "always"}}, "expected none, start or trap"),
        ({"local": {"auth": "psk", "id": "a"}, "remote": {"auth": "psk", "id": "b"}}, "no secret is for a and b"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_connection_that_would_allow_more_or_not_work_is_left_out(tmp_path, keys, reason):
    secrets = {"ike": {"secret": KEY, "id1": OURS, "id2": THEIRS}}
    (tmp_path / "conf").write_text(swanctl_text({"connections": connection(**keys), "secrets": secrets}))
    found = importer.read(tmp_path / "conf")
    assert found.tunnels == {} and any(
        note.startswith("connections.t is left out") and reason in note for note in found.notes
    )


def test_ipv6_interface_ids_and_marks_are_carried_over_in_kernel_mode_and_left_out_in_port_mode(
    enclavegw, tmp_path
):
    everything = dict.fromkeys(("local_ts", "remote_ts"), "0.0.0.0/0, ::/0")
    connections = (
        connection("plain", encap="yes")
        | connection(
            "six",
            {"local_ts": "fd02::/64", "remote_ts": "fd01::/64"},
            local_addrs="2001:db8::7",
            remote_addrs="2001:db8::1",
        )
        | connection("xfrm", everything, remote_addrs="192.0.2.1", if_id_in=42, if_id_out=42)
        | connection("spare", everything | {"if_id_in": 42, "if_id_out": 42}, remote_addrs="192.0.2.2")
        | connection("vti", everything | {"mark_in": "%unique", "mark_out": "%unique"}, remote_addrs="192.0.2.3")
    )
    (tmp_path / "conf").write_text(swanctl_text({"connections": connections, "secrets": {"ike": {"secret": KEY}}}))
    assert "if_id_out = 42 becomes the device vpn0" in enclavegw("import", "conf").stdout
    site = read_site(tmp_path / "site.toml")
    assert list(map(str, site.network.listen)) == [THEIRS, "2001:db8::7"]
    assert {one.name: (one.device, one.backup_for, one.encap) for one in site.tunnels} == {
        "plain": ("", "", "always"),
        "six": ("", "", "never"),
        "xfrm": ("vpn0", "", "never"),
        "spare": ("vpn0", "xfrm", "never"),
        "vti": ("vpn1", "", "never"),
    }
    found = importer.read(tmp_path / "conf", Options(ports=True))
    assert list(found.tunnels) == ["plain"] and sum(note.endswith("needs kernel mode") for note in found.notes) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a {\n secret = "open\n}', "conf:2: expected"),
        ("a " + "#" * 80 + "\nb = 1", "conf:1: expected"),
        ("a {\n", "is missing at the end"),
        ("include conf", "nested too deeply"),
        ("a { b : a { } }", "in a circle"),
        ("a : b { }", "no section 'b'"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "conf").write_text(text)
    with pytest.raises(Failure, match=message):
        syntax.read(tmp_path / "conf", [])


def test_no_child_gets_more_traffic_weaker_proposals_or_a_longer_life(tmp_path):
    def tunnel(**children):
        first = {"local_ts": "10.1.0.0/24", "remote_ts": "10.2.0.0/16", "rekey_time": 0, "life_time": "10m"}
        conf = connection(children={"first": first} | {name: first | keys for name, keys in children.items()})
        (tmp_path / "conf").write_text(swanctl_text({"connections": conf, "secrets": {"ike": {"secret": KEY}}}))
        return importer.read(tmp_path / "conf").tunnels.get("t")

    assert tunnel(hole={"mode": "drop", "remote_ts": "10.2.5.0/24"}) is None
    assert tunnel(hole={"mode": "drop", "remote_ts": "0.0.0.0/0[tcp/23]"}) is None
    assert tunnel(the_rest={"mode": "drop", "remote_ts": "0.0.0.0/0"})["esp_lifetime"] == "10m"
    stronger = {"remote_ts": "10.3.0.0/16", "esp_proposals": "aes256gcm16-ecp384"}
    assert tunnel(second=stronger)["remote_subnets"] == ["10.2.0.0/16"]


def test_a_connection_with_anothers_subnets_becomes_its_backup_and_one_with_some_is_left_out(tmp_path):
    conf = connection("a") | connection("b") | connection("c")
    for name, one in conf.items():
        own = {"local_ts": "10.1.0.0/24", "remote_ts": "10.2.0.0/16" + ",10.3.0.0/16" * (name == "c")}
        one |= {"children": {name: own}, "remote": {"auth": "psk", "id": name}}
    (tmp_path / "conf").write_text(swanctl_text({"connections": conf, "secrets": {"ike": {"secret": KEY}}}))
    found = importer.read(tmp_path / "conf")
    assert {name: one.get("backup_for") for name, one in found.tunnels.items()} == {"a": None, "b": "a"}
    assert any(note.startswith("connections.c is left out") for note in found.notes)


def imported(folder, connections, *options, secrets=None, files=None):
    text = swanctl_text({"connections": connections, "secrets": secrets or {"ike": {"secret": KEY}}})
    return run_import(folder, {"swanctl.conf": text} | (files or {}), *options)


def test_the_outside_address_stands_in_for_a_missing_local_address_identity_and_subnet(tmp_path):
    conf = connection(local_addrs="", child={"local_ts": ""})
    tunnel = imported(tmp_path, conf, "--outside", "wan=192.0.2.1/24", "--inside", "lan=10.2.0.1/16").tunnels["t"]
    assert (tunnel.local_id.spelling, subnets(tunnel)[0]) == ("192.0.2.1", "192.0.2.1/32")
    found = imported(tmp_path, connection(local_addrs="", remote_addrs="192.0.2.9"), "--gateway", "198.51.100.9")
    assert found.tunnels and "set local_id" in found.said


def test_a_missing_subnet_is_not_called_dynamic(tmp_path):
    said = imported(tmp_path, connection(remote_addrs="", child={"remote_ts": ""})).said
    assert "put the subnets in remote_ts, or the address in remote_addrs" in said and "dynamic" not in said


def test_a_peer_with_no_id_is_the_one_that_has_a_secret_and_no_other_connections(tmp_path):
    secrets = {"ike-a": {"id": "a.example", "secret": KEY}, "ike-b": {"id": "b.example", "secret": KEY[::-1]}}
    named = connection("u", {"remote_ts": "10.3.0.0/16"}, remote={"auth": "psk", "id": "b.example"})
    tunnel = imported(tmp_path, connection(remote_addrs="%any") | named, secrets=secrets).tunnels["t"]
    assert (tunnel.remote_id.spelling, tunnel.credentials.shared_key) == ("a.example", KEY.encode())
    assert "it is for any peer" in imported(tmp_path, connection(remote_addrs="%any"), secrets=secrets).said


def test_a_secret_for_a_dn_with_a_wildcard_goes_before_one_for_anybody(tmp_path):
    secrets = {"ike-any": {"secret": KEY[::-1]}, "ike-acme": {"id": '"C=CH, O=Acme, CN=*"', "secret": KEY}}
    conf = connection(remote={"auth": "psk", "id": '"C=CH, O=Acme, CN=b"'})
    assert imported(tmp_path, conf, secrets=secrets).tunnels["t"].credentials.shared_key == KEY.encode()


@pytest.mark.parametrize("required", ["yes", "no"])
def test_a_port_a_ppk_and_ml_kem_are_carried_over(tmp_path, required):
    suite = "aes256gcm16-prfsha384-x25519-ke1_mlkem768-ke1_none"
    conf = connection(remote_port=4501, ppk_id="two", ppk_required=required, proposals=f"{suite}-ke1_bike3")
    ppks = {f"ppk-{name}": {"id": name, "secret": name + KEY} for name in ("one", "two", "three")}
    found = imported(tmp_path, conf, secrets={"ike": {"secret": KEY}} | ppks)
    tunnel = found.tunnels["t"]
    assert (tunnel.peer_port, tunnel.ike.spelling, tunnel.ppk_id.spelling) == (4501, suite, "two")
    assert tunnel.credentials.ppk == f"two{KEY}".encode() and (tmp_path / "t.ppk").stat().st_mode & 0o77 == 0
    assert ("now mandatory" in found.said) == (required == "no") and "ppk-one: no tunnel uses it" in found.said


def test_children_for_every_pair_become_one_tunnel_and_a_missing_pair_is_never_added(tmp_path):
    def result(*pairs):
        children = {f"c{a}{b}": {"local_ts": f"10.1.{a}.0/24", "remote_ts": f"10.2.{b}.0/24"} for a, b in pairs}
        return subnets(imported(tmp_path, connection(children=children)).tunnels["t"])

    assert result("00", "11", "01", "10") == ("10.1.0.0/24 10.1.1.0/24", "10.2.0.0/24 10.2.1.0/24")
    assert result("00", "11", "01") == ("10.1.0.0/24", "10.2.0.0/24 10.2.1.0/24")


def test_a_second_connection_between_the_same_identities_must_be_alike(tmp_path):
    other = connection("u", {"remote_ts": "10.3.0.0/16"}, proposals="aes256-sha512-ecp521")
    found = imported(tmp_path, connection() | other)
    assert subnets(found.tunnels["t"])[1] == "10.1.0.0/24" and "u is left out: it has the identities" in found.said


def test_a_trusted_certificate_of_the_peers_is_refused_if_it_is_revoked(tmp_path):
    root = pki.issue("root", ca=True)
    far = pki.issue("far", root)
    conf = connection(remote={"auth": "pubkey-sha1", "certs": "far.pem"})
    found = imported(tmp_path, conf, files={"x509/far.pem": far.pem, "x509crl/crl": pki.revoke(root)})
    assert found.tunnels["t"].sha1_signatures and "crl is no longer checked" in found.said
    found = imported(tmp_path, conf, files={"x509crl/crl": pki.revoke(root, far)})
    assert not found.tunnels and "revokes it" in found.said
