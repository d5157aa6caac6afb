"""`enclavegw import`, with the ipsec.conf of strongSwan and of libreswan."""

import time

import pytest

from harness import pki
from harness.importing import run_import, subnets
from harness.saving import SAVED
from harness.testbed import KEY, OURS, THEIRS

pytestmark = pytest.mark.quick

USUAL = {
    "left": OURS,
    "right": THEIRS,
    "leftsubnet": "10.1.0.0/24",
    "rightsubnet": "10.2.0.0/16",
    "authby": "secret",
    "auto": "start",
}
CONF = f"""config setup
\tcharondebug="ike 2, knl 1"  # a comment
conn %default
\tkeyexchange=ikev2
\tauthby=secret
\tkeylife=20m
\tcompress=yes
\tike = aes256-sha1-modp1024,aes256-sha256-ecp256!
conn ends
\tleft={OURS}
\tleftid=@here.example
\tright={THEIRS}
\trightid="CN=Zürich #1"
conn first
\talso=ends
\tleftsubnet=10.1.0.0/24
\trightsubnet=10.2.0.0/16
\tlifetime=30m
\tcompress=
\trightikeport=4501
\tleftfirewall=yes
\tauto=route
include ipsec.d/*.conf
"""
INCLUDED = "conn second\n\trightsubnet=10.3.0.0/16\n\talso=first\nconn idle\n\tright=203.0.113.3\n"
SECRETS = f""": PSK "for anyone else"
# a comment
@here.example "CN=Zürich #1" : PSK "0x{KEY} #:\\"  # a comment
carol : EAP "hers"
"""


def conn(name="t", **keys):
    given = (f"  {key.replace('__', '-')}={value}\n" for key, value in (USUAL | keys).items() if value is not None)
    return f"conn {name}\n{''.join(given)}"


def imported(folder, text, *options, secrets=f': PSK "{KEY}"', files=None):
    return run_import(folder, {"ipsec.conf": text, "ipsec.secrets": secrets} | (files or {}), *options)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_conns_inherit_and_those_between_two_identities_become_one_tunnel(tmp_path, save):
    found = imported(tmp_path, save(CONF), secrets=save(SECRETS), files={"ipsec.d/more.conf": save(INCLUDED)})
    (tunnel,) = found.tunnels.values()
    assert (str(tunnel.peer), tunnel.peer_port, tunnel.start, tunnel.esp_lifetime) == (
        THEIRS,
        4501,
        "traffic",
        1800,
    )
    assert (tunnel.local_id.canonical, tunnel.remote_id.spelling) == ("here.example", "CN=Zürich #1")
    assert subnets(tunnel) == ("10.1.0.0/24", "10.2.0.0/16 10.3.0.0/16")
    assert tunnel.ike.spelling == "aes256-sha256-ecp256"
    assert tunnel.credentials.shared_key == f"0x{KEY} #:\\".encode()
    for lost in ("charondebug", "first, leftfirewall", "modp1024 is too weak", "idle is left out", "secrets:4: no"):
        assert lost in found.said
    assert not any(word in found.said for word in ("compress", "conn ends", KEY, "hers\n"))


@pytest.mark.parametrize(
    ("keys", "options", "peer", "remark"),
    [
        ({}, (), THEIRS, "left is taken as ours"),
        ({}, ("--local", "right"), OURS, ""),
        ({}, ("--outside", f"wan={THEIRS}/24"), OURS, "right is taken"),
        ({"right": "%defaultroute", "rightid": "@here"}, (), OURS, "right is taken"),
        ({"rightid": "203.0.113.1"}, ("--public-address", "203.0.113.1"), OURS, "right is taken"),
        ({"left": "%any", "leftid": "@a"}, (), THEIRS, ""),
        ({"left": "%any", "leftid": "@a", "ikev2": "insist"}, (), "None", "right is taken"),
    ],
)
def test_which_end_is_local(tmp_path, keys, options, peer, remark):
    found = imported(tmp_path, conn(**keys), *options)
    assert str(found.tunnels["t"].peer) == peer
    assert subnets(found.tunnels["t"])[0] == ("10.1.0.0/24" if peer == THEIRS else "10.2.0.0/16")
    assert remark in found.said if remark else "is taken" not in found.said


@pytest.mark.parametrize(
    ("keys", "ike", "esp"),
    [
        ({"ike": "aes128-sha256-x25519!", "esp": "aes128gcm16!"}, "aes128-sha256-x25519", "aes128gcm16"),
        ({"ike": "aes256-sha2;dh19", "phase2alg": "aes_gcm256-null"}, "aes256-sha256-ecp256", "aes256gcm16-ecp256"),
        (
            {"ike": "aes_gcm128-sha2_512;dh20+dh14", "esp": "aes_cbc256-sha2_384;modp2048", "pfs": "no"},
            "aes128gcm16-sha512-ecp384-modp2048",
            "aes256-sha384",
        ),
        (
            {"ike": "aes-sha2-dh31", "esp": "chacha20_poly1305;dh21", "esn": "yes"},
            "aes256-aes128-sha256-x25519",
            "chacha20poly1305-ecp521-esn",
        ),
    ],
)
def test_each_dialects_proposals(tmp_path, keys, ike, esp):
    tunnel = imported(tmp_path, conn(**keys)).tunnels["t"]
    assert (tunnel.ike.spelling, tunnel.esp.spelling) == (ike, esp)


def test_only_strongswan_falls_back_to_its_defaults_and_only_libreswan_needs_pfs(tmp_path):
    found = imported(tmp_path, conn(ike="aes256-sha1-modp1024"))
    assert "only the default proposals remain" in found.said and "-none" in found.tunnels["t"].esp.spelling
    assert not imported(tmp_path, conn(ike="aes256-sha1;modp1024")).tunnels
    assert "-none" not in imported(tmp_path, conn(ikev2="insist")).tunnels["t"].esp.spelling


def test_marks_and_interfaces_become_devices_with_their_addresses(tmp_path):
    routed = {"leftsubnet": "0.0.0.0/0", "rightsubnet": "0.0.0.0/0"}
    found = imported(
        tmp_path,
        conn("a", **routed, mark="5/0xffffffff", vti__interface="vti1", leftvti="169.254.1.2/30")
        + conn("b", **routed, right="203.0.113.2", ipsec__interface=7, leftinterface__ip="169.254.2.2/30")
        + conn("c", **routed, right="203.0.113.3", mark=6, leftupdown='"/aws-updown.sh -ln c -ll 169.254.3.2/30"'),
    )
    assert [(one.device, *map(str, one.device_address)) for one in found.tunnels.values()] == [
        (f"vpn{number}", f"169.254.{number + 1}.2/30") for number in range(3)
    ]


def test_protocols_ports_lists_and_a_ppk_of_libreswans(tmp_path):
    text = conn(
        leftsubnets="{10.1.0.0/24 10.1.1.0/24}", leftprotoport="tcp/%any", rightprotoport="6/443", ppk="insist"
    )
    secrets = f'{OURS} {THEIRS}: PSK "{KEY}"\n{OURS} {THEIRS} :\n  PPKS "ours" "{KEY[::-1]}"'
    tunnel = imported(tmp_path, text, secrets=secrets).tunnels["t"]
    assert subnets(tunnel) == ("10.1.0.0/24[6] 10.1.1.0/24[6]", "10.2.0.0/16[6/443-443]")
    assert (tunnel.ppk_id.spelling, tunnel.credentials.ppk) == ("ours", KEY[::-1].encode())


def test_certificates_come_from_ipsec_d_and_only_the_named_ca_is_trusted(tmp_path):
    root, other = pki.issue("root", ca=True), pki.issue("other", ca=True)
    own = pki.issue("near", root)
    files = {
        "ipsec.d/certs/own.pem": own.pem,
        "ipsec.d/cacerts/other.pem": other.pem,
        "elsewhere/root.pem": root.pem,
        "elsewhere/key.pem": own.key_bytes(),
    }

    def result(setup="", **keys):
        text = f"config setup\n {setup}\nca a\n cacert={tmp_path}/elsewhere/root.pem\n auto=add\n"
        text += conn(authby=None, leftcert="own.pem", rightid="@far", **keys)
        return imported(tmp_path, text, secrets=f": ECDSA {tmp_path}/elsewhere/key.pem", files=files)

    assert result().tunnels["t"].credentials.authorities == (other.certificate, root.certificate)
    assert result(rightca='"C=CH, O=Example, CN=other"').tunnels["t"].credentials.authorities == (
        other.certificate,
    )
    assert result(ikev2="insist").tunnels["t"].credentials.authorities == (root.certificate,)
    tunnel = result(rightca="%same").tunnels["t"]
    assert (tunnel.credentials.authorities, tunnel.local_id.spelling) == (
        (root.certificate,),
        "C=CH, O=Example, CN=near",
    )
    assert "strictcrlpolicy = yes: no CRL goes with root.pem" in result("strictcrlpolicy=yes", rightca="%same").said
    files["ipsec.d/crls/root.crl"] = pki.revoke(root)
    assert result("strictcrlpolicy=yes", rightca="%same").tunnels["t"].credentials.revocation_lists


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"keyexchange": "ikev1"}, "ipsec.conf:8: keyexchange = ikev1: it is IKEv1"),
        ({"ikev2": "never"}, "ikev2 = never: it is IKEv1"),
        ({"type": "transport"}, "type = transport"),
        ({"auto": None}, "write auto=add"),
        ({"rightsourceip": "10.9.0.0/24"}, "rightsourceip = 10.9.0.0/24: virtual addresses"),
        ({"rightaddresspool": "10.9.0.1-10.9.0.9"}, "virtual addresses"),
        ({"rightauth": "eap-mschapv2", "leftauth": "psk"}, "rightauth = eap-mschapv2"),
        ({"leftauth": "psk"}, "the peer's CA is not in"),
        ({"authby": "xauthpsk"}, "authby = xauthpsk"),
        ({"authby": "null"}, "authby = null"),
        ({"rightauth2": "xauth"}, "one round"),
        ({"rightgroups": "staff"}, "rightgroups = staff"),
        ({"authby": "rsasig", "leftrsasigkey": "0sAQN"}, "no raw public keys"),
        ({"ikev2": "insist", "authby": None, "leftcert": "nickname"}, "NSS database"),
        ({"phase2": "ah"}, "there is no AH"),
        ({"esp": "aes256-sha256-modp1536!"}, "esp = aes256-sha256-modp1536!: modp1536 is too weak"),
        ({"ike": "aes256-sha2;dh2"}, "ike = aes256-sha2;dh2: modp1024 is too weak"),
        ({"right": "%any"}, "give that peer's rightid"),
        ({"right": "%any", "rightsubnet": None}, "put the subnets in rightsubnet, or the address in right"),
        ({"rightsubnet": "<VPC>"}, "ipsec.conf:5: rightsubnet = <VPC>"),
        ({"leftsubnet": "0.0.0.0/0", "rightsubnet": "0.0.0.0/0"}, "add mark to make it route-based"),
        ({"right": "%opportunisticgroup"}, "no opportunistic"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_refusal_is_in_the_files_own_words(tmp_path, keys, reason):
    found = imported(tmp_path, conn(**keys))
    assert not found.tunnels and "conn t is left out" in found.said and reason in found.said
    assert not any(word in found.said for word in ("dynamic", "_ts", "_addrs", "_proposals", "children"))


def test_a_passthrough_conn_is_never_swallowed_by_a_tunnel(tmp_path):
    def tunnels(exempt):
        shunt = conn("exempt", type="passthrough", auto="route", authby="never", right=None, rightsubnet=exempt)
        return list(imported(tmp_path, conn(rightsubnet="10.0.0.0/8") + shunt).tunnels)

    assert (tunnels("10.2.5.0/24"), tunnels("10.1.0.0/24")) == ([], ["t"])


def test_the_secrets_may_be_elsewhere(tmp_path):
    assert "ipsec.secrets, or give --secrets" in run_import(tmp_path, {"conf": conn()}).said
    found = run_import(tmp_path, {"conf": conn(), "keys": ": PSK 0sAAEC"}, "--secrets", str(tmp_path / "keys"))
    assert found.tunnels["t"].credentials.shared_key == b"\0\1\2"


BROKEN = {
    "no equals": (conn() + " left\n", "", "ipsec.conf:8: expected `conn NAME`"),
    "open quote": (conn(rightid='"CN=a'), "", "ipsec.conf:8: expected"),
    "missing also": (conn(also="x"), "", "ipsec.conf:8: there is no conn x"),
    "circle": (conn(also="t"), "", "ipsec.conf:8: `also` leads in a circle"),
    "itself": ("include ipsec.conf\n" * 9, "", "ipsec.conf:1: expected at most 20000 included files, nested 16"),
    "long line": (conn(rightid=" " * 10**6 + "a"), "", "ipsec.conf:8: expected at most 8192 characters"),
    "many lines": (conn() + "\n" * 500_000, "", "at most 500000 lines"),
    "many conns": ("".join(f"conn c{number}\n" for number in range(20_001)), "", "at most 20000 conns"),
    "long value": (conn(right=":" * 8000), "", "expected at most 4096 characters"),
    "no kind": (conn(), f'\n{OURS} "{KEY}"\n{THEIRS} : PSK "{KEY}"', "ipsec.secrets:2: expected a line such as"),
    "open key": (conn(), f': PSK "{KEY}', "ipsec.secrets:1: expected one key"),
    "two keys": (conn(), f": PSK {KEY} {KEY}", "ipsec.secrets:1: expected one key"),
    "endless entry": (conn(), "a\n" * 400_000, "ipsec.secrets:1: expected a line such as"),
}


@pytest.mark.parametrize(("text", "secrets", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_refused_quickly_and_shows_no_secret(tmp_path, text, secrets, message):
    start = time.process_time()
    found = imported(tmp_path, text, secrets=secrets)
    assert time.process_time() - start < 5
    assert not found.tunnels and message in found.said and KEY not in found.said
