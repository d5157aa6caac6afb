"""An ipsec.conf and an ipsec.secrets for libreswan."""

import re
from collections.abc import Iterable, Sequence
from itertools import product

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from enclavegw.peer_files import common
from enclavegw.peer_files.common import Offer, Output, Request, names
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel
from enclavegw.site.overlaps import compatible
from enclavegw.values import Subnet
from enclavegw.wire.algorithms import TransformType
from enclavegw.wire.policy import IdentityType

Settings = dict[str, object]

MAX_LIFETIME = 24 * 3600
MAX_REKEY_MARGIN = 9 * 60  # its default, which must be well under both lifetimes
WORDS = {
    **{f"aes{bits}gcm16": f"aes_gcm{bits}" for bits in (128, 256)},
    **{f"{prefix}sha{bits}": f"sha2_{bits}" for prefix in ("", "prf") for bits in (256, 384, 512)},
    **{f"mlkem{size}": f"ml_kem_{size}" for size in (768, 1024)},
    "chacha20poly1305": "chacha20_poly1305",
    "ecp256": "dh19",
    "ecp384": "dh20",
    "ecp521": "dh21",
    "x25519": "dh31",
}


def _words(some: Iterable[str]) -> list[str]:
    return [WORDS.get(name, name) for name in some]


def _proposal(offer: Offer, hashes: list[str]) -> str:
    ciphers, groups = (_words(names(offer, kind)) for kind in (TransformType.CIPHER, TransformType.GROUP))
    further = [
        f"addke{number}={'+'.join(_words(some))}" for number, some in common.additional_exchanges(offer).items()
    ]
    suite = "-".join(filter(None, map("+".join, (ciphers, hashes))))
    return ";".join(filter(None, (suite, "+".join(groups), *further)))


def _ike(tunnel: Tunnel, offers: Sequence[Offer]) -> Settings:
    """libreswan uses one hash both as the PRF and for integrity."""
    found = []
    for offer in offers:
        prfs, integrity = (_words(names(offer, kind)) for kind in (TransformType.PRF, TransformType.INTEGRITY))
        if hashes := [one for one in prfs if one in integrity or not integrity]:
            found.append(_proposal(offer, hashes))
    if not found:
        common.refuse(tunnel, "libreswan needs an `ike` proposal whose PRF has the hash of its integrity algorithm")
    return {
        "ike": ",".join(found),
        "intermediate": "yes" if any(map(common.additional_exchanges, offers)) else None,
    }


def _esp(offers: Sequence[Offer]) -> Settings:
    """libreswan has one choice of groups and of ESN for all proposals, so the first offer makes it."""

    def choices(offer: Offer) -> list[list[str]]:
        return [names(offer, TransformType.GROUP), names(offer, TransformType.ESN)]

    groups, esn = first = choices(offers[0])
    kept = (_proposal(one, _words(names(one, TransformType.INTEGRITY))) for one in offers if choices(one) == first)
    return {
        "esp": ",".join(kept),
        "pfs": "yes" if groups else "no",
        "esn": "either" if len(esn) > 1 else "yes" if esn == ["esn"] else "no",
    }


def _identity(tunnel: Tunnel, identity: Identity) -> str:
    """libreswan has no escapes, and no hex form for an FQDN or an e-mail address."""
    if identity.kind in (IdentityType.IPV4_ADDRESS, IdentityType.IPV6_ADDRESS):
        return identity.canonical
    if identity.kind in (IdentityType.KEY_ID, IdentityType.DISTINGUISHED_NAME):
        return f'"@{"#" if identity.kind == IdentityType.KEY_ID else "~"}{identity.data.hex()}"'
    text, is_email = identity.data.decode("latin-1"), identity.kind == IdentityType.EMAIL
    if not re.fullmatch(r"\w[\w .@+:-]*", text, re.ASCII) or (is_email and "@" not in text):
        common.refuse(tunnel, f"libreswan cannot write the identity {identity.spelling}; choose a plainer one")
    return f'"{"" if is_email else "@"}{text}"'


def _method(certificates: Sequence[x509.Certificate]) -> str:
    """libreswan must be told each end's kind of key. For its own, the best guess is that of its CA."""
    if not certificates:
        return "secret"
    return "ecdsa" if isinstance(certificates[0].public_key(), ec.EllipticCurvePublicKey) else "rsasig"


def _authentication(tunnel: Tunnel, name: str, output: Output) -> Settings:
    own = tunnel.credentials
    if isinstance(own.private_key, ed25519.Ed25519PrivateKey):
        common.refuse(tunnel, "libreswan 4 cannot check an Ed25519 signature; use an ECDSA or RSA key")
    settings: Settings = {
        "leftid": _identity(tunnel, tunnel.remote_id),
        "rightid": _identity(tunnel, tunnel.local_id),
    }
    if own.chain:
        output.need(f"{common.our_authority(tunnel)}, in its NSS database with the trust CT,,")
    if own.authorities:
        output.need(f"its key and certificate for {tunnel.remote_id.spelling}, in its NSS database as {name}")
        output.need("leftauth=ecdsa if its own key is ECDSA, or leftauth=rsasig if it is RSA")
        settings |= {"leftcert": name, "leftsendcert": "always", "sendca": "all"}
        if tunnel.remote_id.kind == IdentityType.DISTINGUISHED_NAME:
            settings["leftid"] = "%fromcert"
    if not (own.chain or own.authorities):
        return settings | {"authby": "secret"}
    return settings | {"leftauth": _method(own.authorities), "rightauth": _method(own.chain)}


def _selectors(tunnel: Tunnel) -> list[Settings]:
    """libreswan 4 has one pair of subnets in a Child SA."""
    versions = {one.version for one in tunnel.device_address} or {4}
    pairs = [
        (left, right)
        for left, right in product(tunnel.remote_subnets, tunnel.local_subnets)
        if compatible(left, right)
    ]
    if tunnel.any_subnets:
        pairs = [pair for pair in pairs if pair[0].network.version in versions] or pairs

    def side(name: str, subnet: Subnet) -> Settings:
        if subnet.has_ports and subnet.first_port != subnet.last_port:
            common.refuse(tunnel, f"libreswan takes one port or all, and not the range of {subnet}")
        protocol, port = subnet.protocol, subnet.first_port if subnet.has_ports else 0
        return {f"{name}subnet": subnet.network, f"{name}protoport": f"{protocol}/{port}" if protocol else None}

    return [side("left", left) | side("right", right) for left, right in pairs]


def _connection(site: Site, tunnel: Tunnel, name: str, output: Output) -> Settings:
    ike, esp = (common.classical(one.offers) or one.offers for one in (tunnel.ike, tunnel.esp))
    lifetimes = [round(min(one, MAX_LIFETIME)) for one in (tunnel.ike_lifetime, tunnel.esp_lifetime)]
    address = common.single_address(site, tunnel)
    settings: Settings = {
        "ikev2": "insist",
        "hostaddrfamily": "ipv6" if (known := address or tunnel.peer) and known.version == 6 else None,
        "left": "%defaultroute",
        "right": address or "%any",
        **_authentication(tunnel, name, output),
        "ppk": tunnel.ppk_id and "insist",
        **_ike(tunnel, ike),
        **_esp(esp),
        "ikelifetime": f"{lifetimes[0]}s",
        "salifetime": f"{lifetimes[1]}s",
        "rekeymargin": f"{min(MAX_REKEY_MARGIN, min(lifetimes) // 10)}s",
        "dpddelay": f"{common.DPD_SECONDS}s",
    }
    if common.needs_new_exchanges(tunnel):
        output.need("libreswan 5.4 or later, for ML-KEM and additional key exchanges")
    if common.has_own_port(tunnel):
        settings |= {"leftikeport": tunnel.peer_port, "rightikeport": common.NAT_T_PORT}
    if common.needs_device(tunnel):
        number = site.tunnels.index(tunnel) + 1
        settings |= {"ipsec-interface": number, "leftupdown": "%disabled"}
        output.need(f"an address and routes on ipsec{number}, the device that it makes for this route-based tunnel")
    if common.is_protected(tunnel):
        settings["nopmtudisc"] = "yes"  # clears DF; libreswan 4 has no setting for DSCP or ECN
        output.need(common.clearing_rules(tunnel.peer_port if common.has_own_port(tunnel) else common.NAT_T_PORT))
    return settings


def _section(name: str, settings: Settings) -> str:
    return f"\nconn {name}\n" + "".join(
        f"\t{key}={value}\n" for key, value in settings.items() if value is not None
    )


def _secrets(tunnel: Tunnel, with_secrets: bool) -> list[str]:
    own, owners = (
        tunnel.credentials,
        " ".join(_identity(tunnel, one) for one in (tunnel.remote_id, tunnel.local_id)),
    )
    keys = {"PSK": own.shared_key} if own.shared_key else {}
    if tunnel.ppk_id:
        keys[f'PPKS "{common.ppk_name(tunnel, tunnel.ppk_id)}"'] = own.ppk
    return [f"{owners} : {kind} " + (f"0x{key.hex()}" if with_secrets else '"KEY"') for kind, key in keys.items()]


def write(request: Request) -> Output:
    output, sections, secrets = Output(), "", []
    for tunnel in request.tunnels:
        name = f"enclavegw-{tunnel.name}"  # libreswan refuses a number, and gives some names a meaning
        shared, selectors = _connection(request.site, tunnel, name, output), _selectors(tunnel)
        auto: Settings = {"auto": "start" if common.peer_initiates(tunnel) else "add"}
        if len(selectors) == 1:
            sections += _section(name, shared | selectors[0] | auto)
        else:
            sections += _section(name, shared)
            for number, pair in enumerate(selectors, 1):
                sections += _section(f"{name}/{number}", {"also": name} | pair | auto)
        secrets += _secrets(tunnel, request.with_secrets)
    if secrets and request.with_secrets:
        output.key_files[f"{request.stem}.secrets"] = "".join(f"{line}\n" for line in secrets).encode()
    else:
        for line in secrets:
            output.need(f"this line in /etc/ipsec.secrets, with the key in place of KEY: {line}")
    header = (
        "For the peer of an enclavegw. Save it in /etc/ipsec.d/ with any .secrets file, and run `ipsec restart`."
    )
    output.text = output.comments(header, "`left` is libreswan, and `right` is the enclavegw.") + sections
    return output
