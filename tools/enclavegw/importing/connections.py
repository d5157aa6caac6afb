"""Converts one connection to the keys of a tunnel."""

import re
from contextlib import suppress
from dataclasses import dataclass

from enclavegw import own_addresses, values
from enclavegw.importing import algorithms, authentication, children
from enclavegw.importing.authentication import Credentials
from enclavegw.importing.children import Child, Keys, Shunt
from enclavegw.importing.settings import Options, Settings, is_yes
from enclavegw.site import peer_names, schema
from enclavegw.swanctl.syntax import Section
from enclavegw.values import IPAddress


@dataclass
class Connection:
    name: str
    title: str  # for notes
    keys: Keys  # those of its IKE SA
    secrets: dict[str, str]  # the contents of its psk and ppk files
    local_address: IPAddress | None
    children: list[Child]
    notes: list[str]


def _address(settings: Settings, key: str, ports: bool) -> str | None:
    words = settings.listed(key, "%any")
    given = [word for word in words if word[0] != "%" and not re.fullmatch(r"(0\.0\.0\.0|::)(/0)?", word)]
    single = [word for word in given if not re.match(r"[^/]*+/|[\d.]++-[\d.]++$|[^:]*+:[^-]*+-", word)]
    if given and not single:
        settings.refuse(key, "it is a range; give one address, or %any")
    if ports and single and not (single := [word for word in single if ":" not in word]):
        settings.refuse(key, f"it runs over IPv6; {children.NEEDS_KERNEL_MODE}")
    if not single:
        return None
    with settings.blaming(key):
        values.host(single[0])
    if len(words) > 1:
        settings.note(key, f"only {single[0]} is used")
    return single[0]


def _source_towards(peer: str | None) -> str | None:
    """Returns the address that strongSwan has on this machine, where its file names none."""
    address = values.host(peer) if peer else None
    with suppress(ValueError):
        return str(own_addresses.first_source(None if isinstance(address, str) else address))
    return None


def _peer_port(settings: Settings) -> int | None:
    with settings.blaming("remote_port"):
        port: int = schema.TUNNEL.keys["peer_port"].type.parse(settings.take("remote_port", "500"))
    return None if port == 500 else port


def read(name: str, section: Section, options: Options, known: Credentials, shunts: list[Shunt]) -> Connection:
    """Raises ValueError, with the reason and what to do, if it cannot be a tunnel."""
    settings = Settings(f"connections.{name}", section, list(section.notes))
    if settings.take("version") == "1":
        settings.refuse("version", "it is IKEv1; change both ends to IKEv2")
    own, peer = (_address(settings, key, options.ports) for key in ("local_addrs", "remote_addrs"))
    with settings.blaming("local_addrs", "give this gateway's address"):
        local_address = peer_names.address_of(values.host(own)) if own else None
    if local_address or options.outside:
        own = str(local_address or options.outside)
    elif not options.ports:
        own = _source_towards(peer)
    if peer and peer in (own, options.public_address):
        settings.refuse("remote_addrs", "that is this gateway's own address; give the peer's")
    selector = children.route_selector(settings, children.INTERFACE_IDS)
    keys: Keys = {"peer": peer or "any", "peer_port": _peer_port(settings)}
    found = children.read(section, children.Ends(settings, own, peer, selector, options.ports), shunts)
    ike = algorithms.carry(settings, "proposals", "ike")
    credentials, secrets = authentication.read(settings, section, (own, peer), known)
    keys |= credentials | {
        "ike": ike,
        "ike_lifetime": settings.lowest(("rekey_time",), schema.TUNNEL.keys["ike_lifetime"].type.parse),
        "liveness": settings.carry("dpd_delay", schema.TUNNEL.keys["liveness"].type.parse),
        # A firewall on the way may pass only what this tunnel has sent so far.
        "encap": is_yes(settings.take("encap")) or (None if options.ports else False),
    }
    settings.finish("local", "remote", "children")
    return Connection(name, settings.name, keys, secrets, local_address, found, settings.notes)
