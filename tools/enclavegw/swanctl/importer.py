"""Converts a swanctl.conf's site-to-site connections to tunnels. No tunnel allows more traffic than its
connection."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from enclavegw import own_addresses, values
from enclavegw.site import credentials, identities, peer_names, proposals, schema
from enclavegw.site.identities import Identity
from enclavegw.site.overlaps import EqualPairs
from enclavegw.swanctl import syntax
from enclavegw.swanctl.credentials import CredentialFinder
from enclavegw.swanctl.syntax import Section
from enclavegw.values import IPAddress, IPNetwork

SAME_AS_OURS = {  # settings that ask for what we do anyway
    **dict.fromkeys(("aggressive", "mobike", "ipcomp", "mediation", "sha256_96"), ("no", "0")),
    **dict.fromkeys(("keyingtries", "reauth_time", "inactivity", "tfc_padding"), ("0", "0s")),
    "version": ("0", "2"),
    "mode": ("tunnel",),
    "fragmentation": ("yes",),
    "local_port": ("500",),
    "remote_port": ("500",),
    "dpd_action": ("restart", "start"),
    "close_action": ("restart", "start"),
}
REASONS = {
    "updown": "no script is run; write firewall rules for the TUN device instead",
    "reauth_time": "the IKE SA is rekeyed instead",
    "mobike": "there is no MOBIKE",
    "revocation": "certificates are not checked for revocation",
    "keyingtries": "it never stops trying",
}
UNSUPPORTED = {
    **dict.fromkeys(("vips", "pools"), "virtual addresses"),
    **dict.fromkeys(("groups", "cert_policy", "ca_id"), "a further condition on the peer"),
    "interface": "the kernel to choose its traffic by interface",
    "ah_proposals": "AH",
    "pubkeys": "raw public keys",
    "label": "security labels",
}

SIDES = ("local_subnets", "remote_subnets")
INTERFACE_IDS, MARKS = ("if_id_out", "if_id_in"), ("mark_out", "mark_in")
NEEDS_KERNEL_MODE = "which needs kernel mode"

Drops = list[tuple[str, IPNetwork, IPNetwork, bool]]  # with whether it may come before a narrower child


@dataclass
class Imported:
    ports: bool  # for port mode
    tunnels: dict[str, dict[str, object]] = field(default_factory=dict)
    shared_keys: dict[str, str] = field(default_factory=dict)  # by tunnel
    local_addresses: list[IPAddress | None] = field(default_factory=list)  # None is any
    devices: dict[str, str] = field(default_factory=dict)  # the first tunnel with each interface ID or mark
    notes: list[str] = field(default_factory=list)  # what could not be carried over
    pairs: EqualPairs = field(default_factory=EqualPairs)


@dataclass(frozen=True)
class _Ends:
    """What a child takes from its connection."""

    own: str | None
    peer: str | None
    route_selector: str
    ports: bool


def _normalised(value: str) -> str:
    return {"true": "yes", "enabled": "yes", "false": "no", "disabled": "no"}.get(value.lower(), value.lower())


def _is_yes(value: str) -> bool:
    return _normalised(value) in ("yes", "1")


class _Settings:
    """One section's settings. Each is removed as it is converted, and `finish` reports the rest."""

    def __init__(self, name: str, section: Section, notes: list[str]) -> None:
        self.name, self._values, self._notes = name, dict(section.values), notes
        for key in self._values.keys() & UNSUPPORTED.keys():
            if self._values[key] != "0":
                raise ValueError(f"it needs {UNSUPPORTED[key]} ({key})")

    def take(self, key: str, default: str = "") -> str:
        return self._values.pop(key, default)

    def listed(self, key: str, default: str = "") -> list[str]:
        return [word.strip() for word in self.take(key, default).split(",") if word.strip()]

    def note(self, key: str, text: str) -> None:
        self._notes.append(f"{self.name}.{key}: {text}")

    def carry(self, key: str, check: Callable[[str], object]) -> str | None:
        try:
            if value := self.take(key):
                check(value)
            return value or None
        except ValueError as error:
            self.note(key, f"the default is used: {error}")
            return None

    def lowest(self, keys: tuple[str, ...], parse: Callable[[str], float]) -> str | None:
        """Returns the lower of a rekey limit and a hard limit. 0 means no limit."""
        given = [key for key in keys if self._values.get(key, "0").rstrip("smhd") != "0"]
        found = list(filter(None, (self.carry(key, parse) for key in given)))
        return min(found, key=parse, default=None)

    def keep_supported(self, key: str, words: list[str], check: Callable[[str], object]) -> list[str]:
        kept, cause = [], ""
        for word in words:
            try:
                check(word)
                kept.append(word)
            except ValueError as error:
                self.note(key, cause := f"{word} is left out: {error}")
        if not kept:
            raise ValueError(f"{key}: {cause}")
        return kept

    def finish(self) -> None:
        for key, value in self._values.items():
            if _normalised(value) not in SAME_AS_OURS.get(key, ()):
                self.note(key, REASONS.get(key, "enclavegw has no equivalent"))


def _proposals(settings: _Settings, key: str, protocol: str) -> list[str]:
    """Keeps the algorithms and proposals that we support, and notes the rest."""

    def supported_part(spelling: str) -> str:
        words = spelling.lower().split("-")
        known = ("default", *proposals.TRANSFORMS)
        kept = [word for word in words if proposals.SYNONYMS.get(word, word) in known]
        lost = [word for word in words if word not in kept]
        groups = [word for word in words if re.match(r"modp|ecp|x\d|curve|ntru|newhope|ke\d", word)]
        try:
            proposals.parse("-".join(kept), protocol)
        except ValueError:
            return spelling
        if groups and set(groups) <= set(lost):  # PFS would be lost with them
            return spelling
        if lost:
            settings.note(key, f"{', '.join(lost)} left out of {spelling}")
        return "-".join(kept)

    spellings = list(map(supported_part, settings.listed(key, "default")))
    return settings.keep_supported(key, spellings, lambda one: proposals.parse(one, protocol))


def _address(settings: _Settings, key: str, ports: bool) -> str | None:
    words = settings.listed(key, "%any")
    given = [word for word in words if word[0] != "%" and not re.fullmatch(r"(0\.0\.0\.0|::)(/0)?", word)]
    single = [word for word in given if not re.search(r"/|^[\d.]+-[\d.]+$|:.*-", word)]
    if given and not single:
        raise ValueError(f"{key} is a range")
    if ports and single and not (single := [word for word in single if ":" not in word]):
        raise ValueError(f"it runs over IPv6, {NEEDS_KERNEL_MODE}")
    if single and len(words) > 1:
        settings.note(key, f"only {single[0]} is used")
    return single[0] if single else None


def _route_selector(settings: _Settings, keys: tuple[str, ...]) -> str:
    """Returns the interface ID or the mark by which the kernel chooses the traffic, if there is one."""
    given = [(key, value) for key in keys if not re.fullmatch(r"(0x)?0*(/.*)?", value := settings.take(key))]
    return " = ".join(given[0]) if given else ""


def _child(settings: _Settings, ends: _Ends) -> dict[str, object]:
    """Its `device` is what `_route_selector` returns."""
    if (mode := settings.take("mode", "tunnel")) != "tunnel":
        raise ValueError(f"its mode is {mode}")
    selector, peer = _route_selector(settings, INTERFACE_IDS + MARKS) or ends.route_selector, ends.peer
    if selector and ends.ports:
        raise ValueError(f"it is route-based ({selector}), {NEEDS_KERNEL_MODE}")
    tunnel: dict[str, object] = {}
    for key, ours, address in (("local_ts", "local_subnets", ends.own), ("remote_ts", "remote_subnets", peer)):
        words = [re.sub(r"^dynamic", address or "dynamic", word) for word in settings.listed(key, "dynamic")]
        tunnel[ours] = settings.keep_supported(key, words, values.ipv4_subnets if ends.ports else values.subnets)
    local, remote = ({one.network for one in values.subnets(side)} for side in tunnel.values())
    if not selector and local & remote:
        raise ValueError(f"{min(local & remote, key=str)} is on both sides")
    if {one.version for one in local}.isdisjoint(one.version for one in remote):
        raise ValueError("its two sides have no IP version in common")
    start = settings.take("start_action", "none").lower()
    return tunnel | {
        "device": selector or None,
        "esp": _proposals(settings, "esp_proposals", "esp"),
        "start": "respond" if peer is None or start == "none" else "always" if "start" in start else "traffic",
        **{
            key.name: settings.lowest(key.swanctl_limits, key.type.parse)
            for key in schema.TUNNEL
            if key.swanctl_limits
        },
    }


def _drops(connections: Section) -> Drops:
    """Returns the local and remote networks of each child whose mode is drop. It skips those that it cannot
    parse."""

    def networks(child: Section, key: str) -> Iterator[IPNetwork]:
        for word in child.values.get(key, "dynamic").split(","):
            with suppress(ValueError):
                found = values.subnets(word.partition("[")[0].replace("dynamic", "0.0.0.0/0, ::/0"))
                yield from (one.network for one in found)

    return [
        (title, local, remote, "[" in "".join(child.values.values()) or "priority" in child.values)
        for connection in connections.sections.values()
        for title, child in connection.sections.get("children", Section()).sections.items()
        if child.values.get("mode", "").lower() == "drop"
        for local in networks(child, "local_ts")
        for remote in networks(child, "remote_ts")
    ]


def _check_drops(child: dict[str, object], drops: Drops) -> None:
    """Refuses a child whose traffic a drop policy covers. A wider drop policy only gets what the child does not
    match."""
    sides = ([one.network for one in values.subnets(child[key])] for key in SIDES)
    for own, peers in product(*sides) if drops else ():
        for title, local, remote, comes_first in drops:
            lengths = (own.prefixlen - local.prefixlen, peers.prefixlen - remote.prefixlen)
            wider = min(lengths) >= 0 and any(lengths)
            if own.overlaps(local) and peers.overlaps(remote) and (comes_first or not wider):
                raise ValueError(f"child {title} drops some of its traffic, and a tunnel cannot have exceptions")


def _children(name: str, section: Section, ends: _Ends, notes: list[str], drops: Drops) -> dict[str, object]:
    """A tunnel joins each of its local subnets to each remote one, so only children that share a side merge."""
    tunnel: dict[str, object] = {}
    cause = "it has no children"
    for title, content in section.sections.get("children", Section()).sections.items():
        place, its_notes = f"{name}.children.{title}", list[str]()
        try:
            child = _child(settings := _Settings(place, content, its_notes), ends)
            settings.finish()
            sides = [key for key in SIDES if tunnel and tunnel[key] != child[key]]
            if len(sides) == 2:
                raise ValueError("in one tunnel with the others, it would join subnets that are now apart")
            if tunnel and tunnel["esp"] != child["esp"]:
                raise ValueError("its esp_proposals are not the first child's, and a tunnel has one list")
            if tunnel and tunnel["device"] != child["device"]:
                raise ValueError("its interface ID or mark is not the first child's, and a tunnel has one device")
            _check_drops(child, drops)
        except ValueError as error:
            notes.append(f"{place} is left out: {(cause := str(error))}")
            continue
        for key in sides:
            tunnel[key] = list(dict.fromkeys(values.texts(tunnel[key]) + values.texts(child[key])))
        if tunnel and any(tunnel[key] != child[key] for key in child if not key.endswith("_subnets")):
            its_notes.append(f"{place}: it gets the lifetimes and start of the first child")
        tunnel = tunnel or child
        notes += its_notes
    if not tunnel:
        raise ValueError(cause)
    return tunnel


def _auth_round(name: str, section: Section, side: str, notes: list[str]) -> tuple[_Settings, bool]:
    """Returns one side's only round of authentication, and whether that side signs."""
    rounds = {title: one for title, one in section.sections.items() if title.startswith(side)} or {side: Section()}
    if len(rounds) > 1:
        raise ValueError("it has several rounds of authentication")
    ((title, content),) = rounds.items()
    settings = _Settings(f"{name}.{title}", content, notes)
    method = settings.take("auth", "pubkey").lower()
    if content.sections or not re.match(r"psk$|(ike:)?(pubkey|rsa|ecdsa|ed25519)", method):
        raise ValueError(f"its {side} authentication is {'given in subsections' if content.sections else method}")
    if method not in ("psk", "pubkey"):
        settings.note("auth", f"any strong signature is accepted, not just {method}")
    return settings, method != "psk"


def _subject(certificate: Path) -> Identity:
    return identities.of_name(credentials.read_certificates(certificate)[0].subject)


def _authentication(
    local: tuple[_Settings, bool],
    remote: tuple[_Settings, bool],
    own: str | None,
    peer: str | None,
    finder: CredentialFinder,
) -> tuple[dict[str, object], str | None]:
    (ours, we_sign), (theirs, they_sign) = local, remote
    own_files, peer_files = (
        [finder.path("x509", name) for name in side.listed("certs")] for side in (ours, theirs)
    )
    own_id = ours.take("id") or (_subject(own_files[0]).spelling if we_sign and own_files else own)
    peer_id = theirs.take("id", "%any")
    if peer_id == "%any":
        peer_id = _subject(peer_files[0]).spelling if they_sign and peer_files else peer or ""
        if not peer_files and peer:
            theirs.note("id", "any is not allowed, so its address is expected; set remote_id if it says another")
    if not peer_id or not own_id:
        raise ValueError("it is for any peer" if own_id else "it has no local address or identity")
    pair = identities.parse(own_id), identities.parse(peer_id)
    tunnel: dict[str, object] = {"local_id": own_id, "remote_id": None if peer_id == peer else peer_id}
    if we_sign:
        certificate = own_files[0] if own_files else finder.certificate_for(pair[0])
        tunnel |= {"cert_file": str(certificate), "key_file": str(finder.key_for(certificate))}
    if they_sign:
        trusted = (
            peer_files or [finder.path("x509ca", name) for name in theirs.listed("cacerts")] or finder.authorities()
        )
        if not trusted:
            raise ValueError(f"there is no certificate in {finder.path('x509ca', '')}")
        tunnel["ca_file"] = list(map(str, trusted))
        tunnel["crl_file"] = list(map(str, finder.revocation_lists(trusted))) or None
    return tunnel, None if we_sign and they_sign else finder.shared_key(*pair)


def _local_address(own: str | None, result: Imported) -> IPAddress | None:
    address = peer_names.address_of(values.host(own)) if own else None
    first = next(filter(None, result.local_addresses), None)
    if result.ports and first and address not in (None, first):
        raise ValueError(f"its local address is not {first}, and port mode has one")
    return address or (first if result.ports else None)


def _source_towards(peer: str | None) -> str | None:
    """Returns the address that strongSwan has on this machine, where its file names none."""
    address = values.host(peer) if peer else None
    with suppress(ValueError):
        return str(own_addresses.first_source(None if isinstance(address, str) else address))
    return None


def _place_among_others(title: str, tunnel: dict[str, object], result: Imported) -> str:
    """Makes the tunnel a backup, or names its device. Returns a note, if it has done either."""
    subnets, selector = [values.subnets(tunnel[key]) for key in SIDES], str(tunnel["device"] or "")
    found = None if selector else result.pairs.add(title, *subnets)
    other = found[0] if found else result.devices.get(selector)
    if other and list(map(set, subnets)) == [set(values.subnets(result.tunnels[other][key])) for key in SIDES]:
        tunnel |= {"backup_for": other, "device": None}
        return f"it has the subnets of {other}, and so sends only while that is down"
    if found:
        raise ValueError(f"{other} has {found[1]} to {found[2]} too")
    if not selector:
        return ""
    if "%unique" not in selector:
        result.devices.setdefault(selector, title)
    tunnel["device"] = device = f"vpn{sum(bool(one['device']) for one in result.tunnels.values())}"
    return (
        f"{selector} becomes the device {device}; route its traffic there, and give any address as device_address"
    )


def _connection(name: str, section: Section, finder: CredentialFinder, drops: Drops, result: Imported) -> None:
    place, notes = f"connections.{name}", list[str]()
    settings = _Settings(place, section, notes)
    if settings.take("version") == "1":
        raise ValueError("it is IKEv1")
    if _is_yes(settings.take("ppk_required")):
        raise ValueError("it requires a post-quantum pre-shared key")
    own, peer = (_address(settings, key, result.ports) for key in ("local_addrs", "remote_addrs"))
    local_address = _local_address(own, result)
    if peer:
        values.host(peer)
    if not own and local_address:
        own = str(local_address)
    elif not own and not result.ports:
        own = _source_towards(peer)
    rounds = _auth_round(place, section, "local", notes), _auth_round(place, section, "remote", notes)
    ends = _Ends(own, peer, _route_selector(settings, INTERFACE_IDS), result.ports)
    tunnel = {"peer": peer or "any"} | _children(place, section, ends, notes, drops)
    authentication, shared_key = _authentication(*rounds, own, peer, finder)
    tunnel |= authentication | {
        "ike": _proposals(settings, "proposals", "ike"),
        "ike_lifetime": settings.carry("rekey_time", schema.TUNNEL.keys["ike_lifetime"].type.parse),
        "liveness": settings.carry("dpd_delay", schema.TUNNEL.keys["liveness"].type.parse),
        # A firewall on the way may pass only what this tunnel has sent so far.
        "encap": _is_yes(settings.take("encap")) or (None if result.ports else False),
    }
    for one in (settings, rounds[0][0], rounds[1][0]):
        one.finish()
    if tunnel["start"] == "respond" and peer:
        notes.append(f"{place}: with no start_action it waits for the peer, or for `enclavegw connect`")

    title = re.sub(r"[^\w-]|^-", "_", name, flags=re.ASCII)[:56]
    while title in result.tunnels:
        title = f"{title[:56]}-{len(result.tunnels)}"
    if note := _place_among_others(title, tunnel, result):
        notes.append(f"{place}: {note}")
    result.tunnels[title] = tunnel
    result.local_addresses += [local_address] if local_address not in result.local_addresses else []
    result.notes += notes
    if shared_key:
        result.shared_keys[title] = shared_key


def read(path: Path, ports: bool = False) -> Imported:
    result = Imported(ports)
    root = syntax.read(path, result.notes)
    finder = CredentialFinder(path.absolute().parent, root.sections.get("secrets", Section()))
    connections = root.sections.get("connections", Section())
    drops = _drops(connections)
    for name, section in connections.sections.items():
        try:
            _connection(name, section, finder, drops, result)
        except ValueError as error:
            result.notes.append(f"connections.{name} is left out: {error}")
    result.notes += finder.warnings
    result.notes += [f"secrets.{name}: no tunnel uses it" for name in finder.unused]
    result.notes += [
        f"{name}: enclavegw has no equivalent" for name in ("authorities", "pools") if name in root.sections
    ]
    return result


def first_local_network(imported: Imported) -> IPNetwork:
    return values.subnets(next(iter(imported.tunnels.values()))["local_subnets"])[0].network
