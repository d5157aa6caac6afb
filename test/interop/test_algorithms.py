"""Each suite, group and kind of authentication, in each role, against strongSwan. Every case rekeys.

One gateway and one charon hold all the tunnels, each with a peer address and a subnet of its own.
"""

from dataclasses import dataclass, field

import pytest

from harness import pki
from harness.testbed import OURS, connection

pytestmark = [pytest.mark.usefixtures("strongswan"), pytest.mark.same_on_each_backend]

GROUPS = ["x25519", "ecp256", "ecp384", "ecp521", "modp2048", "modp3072", "modp4096"]
SUITES = {  # IKE's, and ESP's
    "aes128gcm16-prfsha256": "aes128gcm16",
    "aes256gcm16-prfsha384": "aes256gcm16",
    "chacha20poly1305-prfsha512": "chacha20poly1305",
    **{
        f"aes{bits}-sha{size}-prfsha{size}": f"aes{bits}-sha{size}"
        for bits in (128, 256)
        for size in (256, 384, 512)
    },
    "aes256-sha256-prfsha512": "null-sha256",
}

# The defaults in the two clouds' documentation, in strongSwan's words and in their order.
CLOUDS = {
    "aws": (
        "aes128-aes256-sha1-sha256-sha384-sha512-modp1024-modp2048-modp3072-modp4096-ecp256-ecp384-ecp521",
        "aes128-aes256-sha1-sha256-sha384-sha512-modp1024-modp1536-modp2048-modp3072-modp4096-ecp256-ecp384-ecp521",
    ),
    "google": ("aes128gcm16-aes256gcm16-prfsha1-prfsha256-prfsha512-modp2048", "aes128gcm16-aes256gcm16-modp2048"),
}


@dataclass
class Case:
    ours: dict = field(default_factory=dict)
    theirs: dict = field(default_factory=dict)
    their_esp: str = "default"
    key: str = ""  # the kind in the certificates, if there are any
    identity: str = "address"
    signers: tuple = ("ours", "theirs")


def exactly(ike, esp):
    return Case({"ike": ike, "esp": esp}, {"proposals": ike}, esp)


CASES = {
    "defaults": Case(),
    **{name: Case({}, {"proposals": ike}, esp) for name, (ike, esp) in CLOUDS.items()},
    **{group: exactly(f"aes256gcm16-prfsha256-{group}", f"aes256gcm16-{group}") for group in GROUPS},
    **{esp: exactly(f"{ike}-x25519", esp) for ike, esp in SUITES.items()},
    **{f"psk-{kind}": Case(identity=kind) for kind in ("fqdn", "email", "dn", "keyid")},
    **{key: Case(key=key, identity="dn") for key in ("rsa", "ecdsa256", "ecdsa384", "ecdsa521", "ed25519")},
    **{
        f"certificate-{kind}": Case(key="ecdsa256", identity=kind) for kind in ("address", "fqdn", "email", "keyid")
    },
    "rsa-pss": Case(key="rsa", identity="fqdn"),
    "only-we-sign": Case(key="ecdsa256", identity="fqdn", signers=("ours",)),
    "only-they-sign": Case(key="ecdsa256", identity="fqdn", signers=("theirs",)),
}
TUNNELS = {f"{initiator}-{name}": case for name, case in CASES.items() for initiator in ("enclavegw", "strongswan")}


def number_of(name):
    return list(TUNNELS).index(name) + 10


def party(name, address, case, issuer):
    """An identity, and a certificate that has it if the case wants one."""
    names = {"address": address, "fqdn": f"{name}.example", "email": f"{name}@example.org"}
    holder = pki.issue(name, issuer, case.key, names.values()) if case.key else None
    key_id = holder.key_id if holder else name.encode().hex()
    return {**names, "dn": f"C=CH, O=Example, CN={name}", "keyid": f"@#{key_id}"}[case.identity], holder


@pytest.fixture(scope="module")
def testbed(open_testbed, driver, backend):
    """Both chains have an intermediate CA, and with RSA they are long enough to go in fragments."""
    root = pki.issue("root", kind="rsa", ca=True)
    intermediate = pki.issue("intermediate", root, "rsa", ca=True)
    tunnels, connections, files = {}, {}, {"x509ca/root.pem": root.pem, "x509ca/intermediate.pem": intermediate.pem}
    with open_testbed(driver, backend) as testbed:
        testbed.join()
        (testbed.gateway.folder / "root.pem").write_bytes(root.pem)
        (testbed.gateway.folder / "intermediate.pem").write_bytes(intermediate.pem)
        commands = []
        for name, case in TUNNELS.items():
            number = number_of(name)
            address, subnet = f"198.51.100.{number}", f"10.2.{number}.0/24"
            commands += [f"address add {address}/24 dev eth0", f"address add 10.2.{number}.2/32 dev lo"]
            our_id, we = party(f"near{number}", OURS, case, intermediate)
            their_id, they = party(f"far{number}", address, case, intermediate)
            ours = {
                "peer": address,
                "remote_subnets": subnet,
                "liveness": 0,
                "local_id": our_id,
                "remote_id": their_id,
                **case.ours,
            }
            local, remote = {"auth": "psk", "id": f'"{their_id}"'}, {"auth": "psk", "id": f'"{our_id}"'}
            if we and "ours" in case.signers:
                testbed.gateway.write_secret(f"{number}.key", we.key_bytes())
                (testbed.gateway.folder / f"{number}.pem").write_bytes(we.pem + intermediate.pem)
                ours |= {"cert_file": f"{number}.pem", "key_file": f"{number}.key"}
                remote["auth"] = "pubkey"
            if they and "theirs" in case.signers:
                files |= {f"x509/{number}.pem": they.pem, f"private/{number}.pem": they.key_bytes()}
                # Under a key ID, strongSwan sends its own certificate without the chain.
                trusted = ["root.pem", "intermediate.pem"] if case.identity == "keyid" else "root.pem"
                ours |= {"ca_file": trusted, "psk_file": None if "ours" in case.signers else "key"}
                local |= {
                    "auth": "ike:rsa/pss-sha384" if name.endswith("pss") else "pubkey",
                    "certs": f"{number}.pem",
                }
            tunnels[name] = ours | {"start": "traffic" if name.startswith("enclavegw") else "respond"}
            child = {"local_ts": subnet, "esp_proposals": case.their_esp}
            connections |= connection(name, child, local_addrs=address, local=local, remote=remote, **case.theirs)
        (testbed.gateway.folder / "addresses").write_text("\n".join(commands))
        testbed.peer.run(f"ip -batch {testbed.gateway.folder}/addresses")
        testbed.start_charon(connections, files=files)
        testbed.start_gateway(tunnels)
        yield testbed


@pytest.mark.parametrize("name", TUNNELS)
def test_it_connects_and_rekeys_from_either_side_with_no_loss(testbed, name):
    case, echo, we_initiate = TUNNELS[name], testbed.echo(f"10.2.{number_of(name)}.2"), name.startswith("enclavegw")
    log_start = len(testbed.charon.log)
    if we_initiate:
        echo.forth(timeout=0.001)
    else:
        testbed.initiate(name)
    testbed.wait_up(name)
    with echo.without_loss():
        testbed.rekey_every_way(name)

    status = testbed.status(name)
    (sa,) = status["ike_sas"]
    assert (status["last_error"], status["connections"], sa["initiator"]) == (None, 1, we_initiate)
    if case.ours:
        assert set(sa["suite"].split("-")) == set(case.ours["ike"].split("-"))
        assert sa["children"][0]["suite"] == case.ours["esp"] + "-noesn"
    log = testbed.charon.log[log_start:]
    assert ("with pre-shared key successful" in log) == (not case.key or "ours" not in case.signers)
    assert ("RSA_EMSA_PSS" in log) == name.endswith("pss")
    if case.key == "rsa":
        assert "splitting IKE message" in log and "reassembled fragmented IKE message" in log
