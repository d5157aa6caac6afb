"""Recognises a file's format, and makes tunnels of its connections that can stand in one site file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from enclavegw import Failure, values
from enclavegw.importing import authentication, aws, children, connections, credentials, ipsec_conf
from enclavegw.importing.authentication import Credentials
from enclavegw.importing.children import SIDES, Keys
from enclavegw.importing.connections import Connection
from enclavegw.importing.secrets import Secrets
from enclavegw.importing.settings import NO_EQUIVALENT, Options
from enclavegw.site import identities, schema
from enclavegw.site.overlaps import EqualPairs
from enclavegw.site.tunnels import EVERYTHING
from enclavegw.swanctl import syntax
from enclavegw.swanctl.syntax import Section
from enclavegw.values import IPAddress, IPNetwork
from enclavegw.wire import limits

MAX_CONNECTIONS = limits.TUNNELS
FIRST_KEYS = ("peer", "peer_port", "backup_for", *SIDES)
TIMERS = ("ike_lifetime", "liveness")
KERNEL_MODE = Options()


@dataclass
class Imported:
    tunnels: dict[str, Keys] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # by file name
    local_addresses: dict[IPAddress | None, None] = field(default_factory=dict)  # in order; None is any
    notes: list[str] = field(default_factory=list)  # what could not be carried over
    advice: list[str] = field(default_factory=list)  # what was assumed, and what is left to do


class _Site:
    """Adds tunnels, and refuses those that would clash with earlier ones."""

    def __init__(self, result: Imported, options: Options) -> None:
        self._result, self._options = result, options
        self._pairs, self._titles = EqualPairs(), set[str]()
        self._routed: dict[str, str] = {}  # the first tunnel with each interface ID or mark
        self._devices = 0

    def _check_addresses(self, connection: Connection) -> None:
        addresses, peer = self._result.local_addresses, str(connection.keys["peer"])
        first = next(filter(None, addresses), None)
        if self._options.ports and first and connection.local_address not in (None, first):
            raise ValueError(
                f"its local address is not {first}, and port mode has one; {children.NEEDS_KERNEL_MODE}"
            )
        if peer != "any" and values.host(peer) in addresses:
            raise ValueError(f"its peer, {peer}, is this gateway in another connection; import it on the other end")

    def _place(self, title: str, tunnel: Keys) -> str:
        """Makes the tunnel a backup, or names its device. Returns a note, if it has done either."""
        subnets, selector = [values.subnets(tunnel[key]) for key in SIDES], str(tunnel["device"] or "")
        found = None if selector else self._pairs.add(title, *subnets)
        other = found[0] if found else self._routed.get(selector)
        primary = self._result.tunnels[other] if other else {}
        if other and list(map(set, subnets)) == [set(values.subnets(primary[key])) for key in SIDES]:
            lost = f"; its address {tunnel['device_address']} is not used" if tunnel["device_address"] else ""
            tunnel |= {"backup_for": other, "device": None, "device_address": None}
            return f"it has the subnets of {other}, and so sends only while that is down{lost}"
        if found:
            raise ValueError(f"{other} has {found[1]} to {found[2]} too; give the two the same subnets, or others")
        if not selector:
            return ""
        if self._devices == schema.MAX_DEVICES:
            raise ValueError(f"a gateway has at most {schema.MAX_DEVICES} route-based tunnels; use another for it")
        if not re.search(r"%unique|= -1|= no$", selector):
            self._routed.setdefault(selector, title)
        tunnel["device"], self._devices = f"vpn{self._devices}", self._devices + 1
        address = "" if tunnel["device_address"] else ", and give any address as device_address"
        return f"{selector} becomes the device {tunnel['device']}; route its traffic there{address}"

    def add(self, connection: Connection) -> None:
        self._check_addresses(connection)
        notes = connection.notes
        keys = children.merge(connection.children, notes) | connection.keys
        tunnel = {key: keys.get(key) for key in FIRST_KEYS} | keys
        if tunnel["start"] == "respond" and tunnel["peer"] != "any":
            notes.append(f"{connection.title}: as before, it waits for the peer, or for `enclavegw connect`")
        title = re.sub(r"[^\w-]|^-", "_", connection.name, flags=re.ASCII)[:56] or "_"
        while title.lower() in self._titles:
            title = f"{title[:50]}-{len(self._titles)}" + "_" * title.endswith(f"-{len(self._titles)}")
        if note := self._place(title, tunnel):
            notes.append(f"{connection.title}: {note}")
        self._titles.add(title.lower())
        self._result.tunnels[title] = tunnel | {f"{kind}_file": f"{title}.{kind}" for kind in connection.secrets}
        self._result.secrets |= {f"{title}.{kind}": f"{key}\n" for kind, key in connection.secrets.items()}
        self._result.local_addresses[connection.local_address] = None
        self._result.notes += notes


def _join(first: Connection, other: Connection) -> None:
    """One tunnel serves a pair of identities, so a further connection between them only adds children."""
    keys = [key for key in first.keys | other.keys if first.keys.get(key) != other.keys.get(key)]
    differing = [key for key in keys if key not in ("local_id", "remote_id", *TIMERS)]
    differing += ["secret"] * (first.secrets != other.secrets)
    differing += ["local address"] * (first.local_address != other.local_address)
    if set(keys) & set(TIMERS):
        other.notes.append(f"{other.title}: it gets the IKE lifetime and the DPD of {first.title}")
    if differing:
        raise ValueError(
            f"it has the identities of {first.title}, but another {differing[0]}; "
            "make the two alike, or give it other identities"
        )
    first.children += other.children
    first.notes += other.notes


def _connections(
    root: Section, folders: credentials.Folders, options: Options, notes: list[str]
) -> list[Connection]:
    section, secrets = (root.sections.get(name, Section()) for name in ("connections", "secrets"))
    known = Credentials(
        credentials.CredentialFinder(folders, root),
        Secrets(secrets, "ike", notes, authentication.named_identities(section)),
        Secrets(secrets, "ppk", notes),
    )
    shunts, found = children.shunts(section), dict[tuple[object, ...], Connection]()
    for name, content in section.sections.items():
        try:
            one = connections.read(name, content, options, known, shunts)
            pair = one.keys["local_id"], one.keys["remote_id"] or one.keys["peer"]
            if (first := found.setdefault(tuple(it and identities.parse(it) for it in pair), one)) is not one:
                _join(first, one)
        except ValueError as error:
            notes.append(f"{content.title or f'connections.{name}'} is left out: {error}")
    for name, content in secrets.sections.items():
        title = content.title or f"secrets.{name}"
        if not (
            name.startswith(credentials.KEY_SECRETS) or title in known.shared_keys.used or title in known.ppks.used
        ):
            notes.append(f"{title}: no tunnel uses it")
    for name, content in root.sections.get("authorities", Section()).sections.items():
        for key in sorted(content.values.keys() - {"cacert", "file"}):
            title = content.title or f"authorities.{name}"
            notes.append(f"{title}, {key}: no CRL is fetched and OCSP is not used; give CRLs as crl_file")
    notes += [f"pools: {NO_EQUIVALENT}"] if "pools" in root.sections else []
    return list(found.values())


def _translated(path: Path, options: Options, result: Imported) -> tuple[Section, credentials.Folders]:
    text, _ = syntax.read_text(path)
    is_aws = aws.recognises(text)
    is_ipsec_conf = not is_aws and ipsec_conf.recognises(path, text)
    if not is_aws and (options.local_subnets or options.remote_subnets):
        raise Failure(f"--local-subnets and --remote-subnets are for AWS's files, and {path} is not one")
    if not is_ipsec_conf and (options.local_side or options.secrets):
        raise Failure(f"--local and --secrets are for an ipsec.conf, and {path} is not one")
    if is_ipsec_conf:
        return ipsec_conf.read(path, options, result.notes, result.advice), credentials.of_ipsec_conf(path)
    root = aws.read(path, text, options, result.advice) if is_aws else syntax.read(path, result.notes)
    return root, credentials.of_swanctl(path)


def read(path: Path, options: Options = KERNEL_MODE) -> Imported:
    result = Imported()
    root, folders = _translated(path, options, result)
    if len(root.sections.get("connections", Section()).sections) > MAX_CONNECTIONS:
        raise Failure(f"{path}: expected at most {MAX_CONNECTIONS} connections")
    site, remarks = _Site(result, options), list[str]()
    for connection in _connections(root, folders, options, remarks):
        try:
            site.add(connection)
        except ValueError as error:
            result.notes.append(f"{connection.title} is left out: {error}")
    for tunnel in result.tunnels.values():  # left at their default, a peer may narrow them
        if all(values.subnets(tunnel[key]) == EVERYTHING for key in SIDES):
            tunnel |= dict.fromkeys(SIDES)
    result.notes = list(dict.fromkeys(result.notes + remarks))
    return result


def first_local_network(imported: Imported) -> IPNetwork:
    return values.subnets(next(iter(imported.tunnels.values()))["local_subnets"])[0].network
