"""A table of parameters, in the words of an appliance's form."""

import re
from collections.abc import Iterator, Sequence

from enclavegw import terminal
from enclavegw.peer_files import common
from enclavegw.peer_files.common import Offer, Output, Request, names
from enclavegw.site import identities
from enclavegw.site.identities import Identity
from enclavegw.site.model import Tunnel
from enclavegw.wire.algorithms import ALGORITHMS, TransformType
from enclavegw.wire.policy import IdentityType

Rows = Iterator[tuple[str, str]]

WORDS = {
    **{f"aes{bits}": f"AES-{bits}-CBC" for bits in (128, 256)},
    **{f"aes{bits}gcm16": f"AES-{bits}-GCM (16-byte ICV)" for bits in (128, 256)},
    **{f"{prefix}sha{bits}": f"SHA-{bits}" for prefix in ("", "prf") for bits in (256, 384, 512)},
    **{name: f"{one.id} ({name})" for name, one in ALGORITHMS.items() if one.type == TransformType.GROUP},
    **{f"mlkem{size}": f"{ALGORITHMS[f'mlkem{size}'].id} (ML-KEM-{size})" for size in (768, 1024)},
    "chacha20poly1305": "ChaCha20-Poly1305",
    "esn": "on",
    "noesn": "off",
}
KINDS = {
    IdentityType.IPV4_ADDRESS: "IPv4 address",
    IdentityType.IPV6_ADDRESS: "IPv6 address",
    IdentityType.FQDN: "FQDN",
    IdentityType.EMAIL: "e-mail address",
    IdentityType.DISTINGUISHED_NAME: "distinguished name",
    IdentityType.KEY_ID: "key ID",
}
HEADER = """Enter these values on the peer. "Local" is the peer, and "remote" is the enclavegw.
One proposal for each phase is enough, with one value from each of its rows. The first is preferred.
"""


def _text_or_hex(data: bytes) -> str:
    plain = re.fullmatch(rb"[!-~]+( [!-~]+)*", data)
    return data.decode() if plain else f"{data.hex()} (these are the bytes in hex)"


def _identity(label: str, identity: Identity) -> Rows:
    yield f"{label} type", KINDS[identity.kind]
    if identity.kind in (IdentityType.IPV4_ADDRESS, IdentityType.IPV6_ADDRESS):
        yield label, identity.canonical
    else:
        yield (
            label,
            identity.spelling if identity.kind == IdentityType.DISTINGUISHED_NAME else _text_or_hex(identity.data),
        )


def _proposals(phase: int, offers: Sequence[Offer]) -> Rows:
    for number, offer in enumerate(offers, 1):
        rows = {
            "Encryption": names(offer, TransformType.CIPHER),
            "Integrity": names(offer, TransformType.INTEGRITY) or ["none"],
            "PRF": names(offer, TransformType.PRF),
            "DH group" if phase == 1 else "PFS group": names(offer, TransformType.GROUP) or ["none"],
            **{f"Additional key exchange {one}": some for one, some in common.additional_exchanges(offer).items()},
            "Extended sequence numbers": names(offer, TransformType.ESN),
        }
        yield f"Phase {phase}, proposal {number}", ""
        yield from (
            (f"- {label}", ", ".join(WORDS.get(one, one) for one in some)) for label, some in rows.items() if some
        )


def _authentication(tunnel: Tunnel, with_secrets: bool) -> Rows:
    def secret(key: bytes) -> str:
        return _text_or_hex(key) if with_secrets else "(sent separately)"

    own = tunnel.credentials
    issuers = " or ".join(identities.subject(one).spelling for one in own.authorities)
    yield "Local authentication", f"certificate from {issuers}" if issuers else "pre-shared key"
    yield (
        "Remote authentication",
        f"certificate; trust {common.our_authority(tunnel)}" if own.chain else "pre-shared key",
    )
    if own.chain or own.authorities:
        legacy = ", or RSA with SHA-1" * tunnel.sha1_signatures
        yield "Signatures", f"RFC 7427 digital signatures with SHA-2, or ECDSA by RFC 4754{legacy}"
    if own.shared_key:
        yield "Pre-shared key", secret(own.shared_key)
    if tunnel.ppk_id:
        yield "PPK (RFC 8784)", "required"
        yield "PPK ID", _text_or_hex(tunnel.ppk_id.data)
        yield "PPK", secret(own.ppk)


def _rows(request: Request, tunnel: Tunnel) -> Rows:
    yield "IKE version", "IKEv2"
    yield "Remote gateway", str(common.single_address(request.site, tunnel) or "any address (dynamic)")
    yield "Role", "initiator" if common.peer_initiates(tunnel) else "responder"
    yield (
        "Local IKE port",
        f"UDP {tunnel.peer_port}" + ", which works as port 4500 does" * common.has_own_port(tunnel),
    )
    yield "NAT traversal", "on"
    yield from _identity("Local ID", tunnel.remote_id)
    yield from _identity("Remote ID", tunnel.local_id)
    yield from _authentication(tunnel, request.with_secrets)
    yield "Local subnets", ", ".join(map(str, tunnel.remote_subnets))
    yield "Remote subnets", ", ".join(map(str, tunnel.local_subnets))
    yield "Mode", f"ESP tunnel, {'route' if tunnel.device else 'policy'}-based"
    if addresses := common.link_addresses(tunnel):
        yield "Local tunnel address", ", ".join(map(str, addresses))
    if tunnel.device_address:
        yield "Remote tunnel address", ", ".join(map(str, tunnel.device_address))
    if common.is_protected(tunnel):
        yield "Copy DF, ECN and DSCP outward", "off"
    yield "Dead peer detection", f"on, every {common.DPD_SECONDS} seconds"
    if common.needs_new_exchanges(tunnel):
        yield "Key exchanges", "the peer needs each one that the proposals show (ML-KEM, RFC 9370)"
    for phase, lifetime, chosen in ((1, tunnel.ike_lifetime, tunnel.ike), (2, tunnel.esp_lifetime, tunnel.esp)):
        yield f"Phase {phase} lifetime", f"{lifetime:.0f} seconds"
        yield from _proposals(phase, chosen.offers)


def write(request: Request) -> Output:
    tables = (terminal.table(["Tunnel", tunnel.name], [*_rows(request, tunnel)]) for tunnel in request.tunnels)
    return Output(HEADER + "".join(f"\n{one}\n" for one in tables))
