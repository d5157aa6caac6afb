"""A fake EnclaveIKE that links a chain's stages. It works only on soft, whose reports anyone can make."""

import hashlib
import hmac
import os
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw.tenant.keys import raw
from enclavegw.tenant.rule_set import derive
from harness.by_hand import CHANNEL_VERSION, Share, counted, integer, listed, sign_manifest

BRIDGE = "esp :: EnclaveESP; Idle -> ike :: EnclaveIKEBridge(esp, AGENT ike.sock) -> Discard;"
IKE_MEASUREMENT, GATEWAY = b"i" * 32, b"gateway"


@dataclass(frozen=True)
class HopSa:
    """The SA between two neighbours in a chain. The keys' directions are those of the stage."""

    spi: int
    inbound: bytes = field(default_factory=lambda: os.urandom(36))
    outbound: bytes = field(default_factory=lambda: os.urandom(36))

    def other_end(self):
        return HopSa(self.spi, self.outbound, self.inbound)


def _split(first, instances):
    return IPv4Address(first).packed.ljust(16, b"\0") + integer(4, 8) + integer(instances, 4) + integer(7, 8)


def _report(data, addressee):
    body = bytes(64) + IKE_MEASUREMENT + bytes(224) + data.ljust(64, b"\0")
    return body + hashlib.sha256(addressee + body).digest() + bytes(16)


def link(control, element, key, measurements, title, sides, version=1, capacity=65536, digest=bytes(32)):
    """Each of the two `sides` is a neighbour's first address, and a HopSa for each of its instances."""

    def send(message):
        control.write("ike.stage", f"{element} {message.hex()}")
        return bytes.fromhex(control.read("ike.stage"))

    share = Share()
    manifest = sign_manifest(key, version, GATEWAY.decode(), ([IKE_MEASUREMENT], [], measurements), bytes(32))
    claims = b"\1" + raw(key.public_key()) + counted(GATEWAY) + share.value
    hello = b"\1" + CHANNEL_VERSION + claims + manifest + b"\1" + _report(b"", b"")
    answer = send(hello)
    said, report = answer[1:-432], answer[-432:]
    transcript = hashlib.sha256(hello + said).digest()
    secret = share.complete(said)
    send(b"\3" + counted(_report(transcript + b"\3", report[64:96])))

    rules = counted(b"name") + counted(title.encode()) + integer(capacity, 4) + _split("127.0.1.0", 1) + digest
    sa_update = rules + counted(derive(key, "secret", title)) + integer(0, 4) + counted(b"tunnel")
    for first, hop_sas in sides:
        sa_update += _split(first, len(hop_sas))
        sa_update += listed([integer(one.spi, 4) + counted(one.inbound) + counted(one.outbound) for one in hop_sas])
    number = integer(1, 8)
    sa_update = AESGCM(hmac.digest(secret, transcript, "sha256")).encrypt(bytes(12), sa_update, None)
    record = (
        b"\4"
        + number
        + AESGCM(hmac.digest(transcript, secret, "sha256")).encrypt(bytes(4) + number, sa_update, None)
    )
    send(record)
    return lambda: send(record)
