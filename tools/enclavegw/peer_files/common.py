"""What every kind of peer must be told."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_interface
from typing import NamedTuple, NoReturn

from enclavegw import Failure, one_line, own_addresses
from enclavegw.site import identities, proposals
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel
from enclavegw.site.network import called_address
from enclavegw.values import IPAddress, IPInterface
from enclavegw.wire.algorithms import Transform, TransformType

Offer = tuple[Transform, ...]

IKE_PORT, NAT_T_PORT = 500, 4500
DPD_SECONDS = 30
NEED_LENGTH = 4 * identities.MAX_SPELLING


class Request(NamedTuple):
    site: Site
    tunnels: Sequence[Tunnel]
    with_secrets: bool
    stem: str  # with which the names of key files begin


@dataclass
class Output:
    text: str = ""
    key_files: dict[str, bytes] = field(default_factory=dict)  # by name; they go beside the text
    needs: list[str] = field(default_factory=list)  # what else the peer needs
    hint: str = ""  # for whoever runs the command

    def need(self, text: str) -> None:
        if (line := one_line(text, NEED_LENGTH)) not in self.needs:
            self.needs.append(line)

    def remarks(self, *first: str) -> list[str]:
        """The needs go into the file too, since the peer's administrator may get nothing else."""
        return [*first, *(f"This peer also needs {one}" for one in self.needs)]

    def comments(self, *first: str) -> str:
        return "".join(f"# {line}\n" for line in self.remarks(*first))


def refuse(tunnel: Tunnel, cause: str) -> NoReturn:
    raise Failure(f"tunnel {tunnel.name}: {cause}")


def given_address(site: Site, tunnel: Tunnel) -> IPAddress | None:
    """Unless the site file gives our address, DHCP or a NAT may change it, so the peer must take calls from any."""
    return called_address(site.network, tunnel.peer.version if tunnel.peer and not tunnel.peer_error else None)


def present_address(site: Site, tunnel: Tunnel) -> IPAddress | None:
    """Returns the address at which the peer can call us now, if that is known."""
    if given := given_address(site, tunnel):
        return given
    peer = None if tunnel.peer_error else tunnel.peer
    with suppress(ValueError):
        own = own_addresses.first_source(peer)
        if not (peer and own_addresses.is_private(own) and not own_addresses.is_private(peer)):
            return own
    return None


def peer_initiates(tunnel: Tunnel) -> bool:
    return tunnel.start == "respond"


def single_address(site: Site, tunnel: Tunnel) -> IPAddress | None:
    """For a peer that takes either one address of ours, or else any (None)."""
    if not peer_initiates(tunnel):
        return given_address(site, tunnel)
    return present_address(site, tunnel) or refuse(
        tunnel, "the peer must call this gateway, whose public address is unknown; give public_address"
    )


def is_protected(tunnel: Tunnel) -> bool:
    """Trust rule 8: the host sees the peer's outer headers too, so the peer must copy no inner field to them."""
    return tunnel.action != "terminate"


def clearing_rules(port: int) -> str:
    """For a Linux peer that cannot be told to copy nothing outward. It sends ESP bare, or from that UDP port."""
    table = "inet ipsec_outer_headers"
    commands = [
        f"add table {table}",
        f"add chain {table} clear",
        f"add rule {table} clear ip dscp set 0 ip ecn set 0",
        f"add rule {table} clear meta nfproto ipv6 @nh,4,28 set 0",  # the traffic class and the flow label
        f"add chain {table} out {{ type filter hook postrouting priority 0; }}",
        f"add rule {table} out meta l4proto esp jump clear",
        f"add rule {table} out udp sport {port} jump clear",
    ]
    return f"these rules at each boot, to hide each packet's DSCP and ECN: nft '{'; '.join(commands)}'"


def has_own_port(tunnel: Tunnel) -> bool:
    return tunnel.peer_port not in (IKE_PORT, NAT_T_PORT)


def needs_device(tunnel: Tunnel) -> bool:
    """Unless the peer is route-based too, it would send all of its traffic into such a tunnel."""
    return bool(tunnel.device) and any(one.network.prefixlen == 0 for one in tunnel.local_subnets)


def link_addresses(tunnel: Tunnel) -> list[IPInterface]:
    """Returns the peer's address on each of the device's links that has only two."""
    return [
        ip_interface(f"{other}/{own.network.prefixlen}")
        for own in tunnel.device_address
        if own.network.num_addresses <= 4 and len(hosts := [*own.network.hosts()]) == 2
        for other in hosts
        if other != own.ip
    ]


def our_authority(tunnel: Tunnel) -> str:
    return f"the certificate of our CA, {identities.issuer(tunnel.credentials.chain[-1]).spelling}"


def ppk_name(tunnel: Tunnel, identity: Identity) -> str:
    """A PPK's ID travels with no type. libreswan takes it as text, and strongSwan guesses a type from that text."""
    text = identity.data.decode("latin-1")
    try:
        ip_address(text)
    except ValueError:
        if re.fullmatch(r"\w([\w .@+-]*\w)?", text, re.ASCII):
            return text
    refuse(tunnel, "this peer takes only a plain name as ppk_id, such as ppk-1 or ppk@example.org")


def names(offer: Offer, kind: TransformType) -> list[str]:
    """Returns the offer's algorithms of one kind in strongSwan's words, without the ke1_ of a key exchange."""
    return [re.sub(r"^ke\d_", "", proposals.spell((one,))) for one in offer if one.type == kind]


def additional_exchanges(offer: Offer) -> dict[int, list[str]]:
    """Returns the choices for each additional key exchange (RFC 9370), by its number."""
    kinds = sorted({one.type for one in offer if one.type >= TransformType.ADDKE1})
    return {kind - TransformType.ADDKE1 + 1: names(offer, kind) for kind in kinds}


def classical(offers: Sequence[Offer]) -> list[Offer]:
    """Returns what is left for a peer that has neither RFC 9370 nor ML-KEM."""
    kept = (
        tuple(one for one in offer if one.type != TransformType.GROUP or one.id not in proposals.ML_KEM)
        for offer in offers
        if not additional_exchanges(offer) and not proposals.is_post_quantum(offer)
    )
    return list(dict.fromkeys(kept))


def needs_new_exchanges(tunnel: Tunnel) -> bool:
    return not (classical(tunnel.ike.offers) and classical(tunnel.esp.offers))
