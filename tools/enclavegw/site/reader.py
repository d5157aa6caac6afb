"""Reads and checks a site file, and the credentials that it names."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509

from enclavegw.site import credentials, identities, proposals, values
from enclavegw.site.identities import Identity
from enclavegw.site.model import Credentials, Side, Site, Tunnel
from enclavegw.site.table import Table

FORMAT_VERSION = 1
MOST_TUNNELS = 10_000
MOST_WARNINGS = 20
TUNNEL_KEYS = (
    *(
        "peer",
        "local_subnets",
        "remote_subnets",
        "psk_file",
        "cert_file",
        "key_file",
        "ca_file",
        "local_id",
        "remote_id",
    ),
    *("ike", "esp", "start", "action", "ike_lifetime", "esp_lifetime", "esp_bytes", "esp_packets"),
    *("liveness", "timeout", "keepalive"),
)

Content = TypeVar("Content")


def _matching(pattern: str, expected: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, values.text(value), re.ASCII):
            raise ValueError(f"expected {expected}")
        return values.text(value)

    return parse


def _mtu(value: object) -> int:
    if not str(value).strip().isdecimal() or not 1280 <= int(str(value)) <= 9216:
        raise ValueError("expected 1280 to 9216")
    return int(str(value))


def _read_side(table: Table) -> Side:
    table.allow("interface", "address", "gateway", "mac", "mtu")
    device = (
        r"\w[\w.-]{0,14}|([\da-fA-F]{4}:)?[\da-fA-F]{2}:[\da-fA-F]{2}\.[0-7](,[\w=.:/,-]+)?|net_\w+(,[\w=.:/,-]+)?"
    )
    mac = table.get(
        "mac",
        _matching(r"[\da-fA-F]{2}([:-][\da-fA-F]{2}){5}", "an Ethernet address such as 02:00:00:00:00:01"),
        None,
    )
    side = Side(
        table.need("interface", _matching(device, "a name such as eth0, a PCI address, or a DPDK device string")),
        table.need("address", values.interface_address),
        table.get("gateway", values.address, None),
        mac and mac.lower().replace("-", ":"),
        table.get("mtu", _mtu, None),
    )
    network = side.address.network
    if network.prefixlen < 31 and side.address.ip in (network.network_address, network.broadcast_address):
        table.fail("address", f"expected the gateway's own address, such as {network[1]}/{network.prefixlen}")
    if mac and int(mac[:2], 16) % 2:
        table.fail("mac", "expected one station's address, not a multicast one")
    if side.gateway == side.address.ip:
        table.fail("gateway", "expected the next router's address, not this gateway's own")
    return side


def _peer(value: object) -> IPv4Address | None:
    return None if values.text(value).lower() in ("any", "%any") else values.address(value)


def _action(value: object) -> None:
    if values.choice(value, ("terminate", "forward", "relay")) != "terminate":
        raise ValueError("expected terminate; forward and relay are so far only for ManualSA")


def _expiry(certificate: x509.Certificate) -> datetime:
    return getattr(certificate, "not_valid_after_utc", None) or certificate.not_valid_after.replace(tzinfo=UTC)


class _Reader:
    def __init__(self, root: Table) -> None:
        self._folder = root.path.parent
        self._outside, self._inside = _read_side(root.table("outside")), _read_side(root.table("inside"))
        self._warnings: dict[object, str] = {}
        self._first: dict[object, Tunnel] = {}
        self._load: Callable[[Callable[[Path], Any], Path], Any] = cache(lambda read, path: read(path))
        self._defaults = {protocol: proposals.parse("default", protocol) for protocol in ("ike", "esp")}

    def site(self, root: Table) -> Site:
        if self._outside.interface == self._inside.interface:
            root.table("inside").fail("interface", "expected another than the outside's")
        tables = root.table("tunnel")
        if not 0 < len(list(tables)) <= MOST_TUNNELS:
            tables.fail(None, f"expected 1 to {MOST_TUNNELS} tunnels, each as [tunnel.NAME]")
        tunnels: dict[tuple[Identity, Identity], Tunnel] = {}
        for name in tables:
            if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or not tables.is_table(name):
                tables.fail(
                    name, "expected [tunnel.NAME], with a name of up to 64 letters, digits, dots and dashes"
                )
            tunnel = self._tunnel(name, tables.table(name))
            first = tunnels.setdefault((tunnel.local_id, tunnel.remote_id), tunnel)
            if first is not tunnel:
                tables.fail(name, f"it has the identities of tunnel {first.name}; list all subnets in one of them")
        return Site(self._outside, self._inside, tuple(tunnels.values()), tuple(self._warnings.values()))

    def _warn(self, about: object, table: Table, key: str, message: str) -> None:
        if about not in self._warnings and len(self._warnings) < MOST_WARNINGS:
            self._warnings[about] = f"{table.place(key)}: {message}"

    def _file(self, read: Callable[[Path], Content], name: object) -> Content:
        content: Content = self._load(read, self._path(name))
        return content

    def _path(self, name: object) -> Path:
        return self._folder / values.text(name)

    def _secret(self, table: Table, key: str, read: Callable[[Path], Content]) -> Content:
        content = table.need(key, partial(self._file, read))
        path = table.need(key, self._path)
        if path.stat().st_mode & 0o044:
            self._warn(path, table, key, "other users can read the file; chmod 600 mends that")
        return content

    def _certificates(self, value: object) -> tuple[x509.Certificate, ...]:
        return tuple(one for name in values.texts(value) for one in self._file(credentials.read_certificates, name))

    def _credentials(self, table: Table) -> Credentials:
        key, chain = None, tuple[x509.Certificate, ...]()
        if "cert_file" in table or "key_file" in table:
            key = signer = self._secret(table, "key_file", credentials.read_private_key)
            chain = table.need("cert_file", lambda value: credentials.chain_for(signer, self._certificates(value)))
            if _expiry(chain[0]) < datetime.now(UTC):
                self._warn(chain[0], table, "cert_file", f"the certificate expired on {_expiry(chain[0]):%Y-%m-%d}")
        authorities = table.get("ca_file", self._certificates, ())
        if key and authorities:
            if "psk_file" in table:
                table.fail("psk_file", "it would not be used, since both ends have certificates")
            return Credentials(b"", key, chain, authorities)
        if "psk_file" not in table:
            table.fail(None, "expected psk_file, or else cert_file, key_file and ca_file")
        shared_key = self._secret(table, "psk_file", credentials.read_shared_key)
        if credentials.guessable(shared_key):
            self._warn(
                shared_key,
                table,
                "psk_file",
                "the key could be guessed, offline too; `openssl rand -base64 32` makes a good one",
            )
        return Credentials(shared_key, key, chain, authorities)

    def _local_id(self, table: Table, own: Credentials) -> Identity:
        """A certificate's own spelling is sent, since a peer may compare bytes."""
        wanted = table.get("local_id", identities.parse, identities.parse(str(self._outside.address.ip)))
        if not own.chain:
            return wanted
        certified = identities.in_certificate(own.chain[0])
        if wanted not in certified and "local_id" in table:
            table.fail(
                "local_id",
                f"the certificate does not have it, only {', '.join(repr(one.spelling) for one in certified)}",
            )
        return certified[certified.index(wanted) if wanted in certified else 0]

    def _check_routes(self, table: Table, tunnel: Tunnel) -> None:
        outside, inside = self._outside, self._inside
        if tunnel.peer == outside.address.ip:
            table.fail("peer", "expected the other end's address, not this gateway's own")
        if tunnel.peer and tunnel.peer not in outside.address.network and outside.gateway is None:
            table.fail("peer", f"it is not on {outside.address.network}, so [outside] needs a gateway")
        local = {subnet.network for subnet in tunnel.local_subnets}
        for subnet in tunnel.remote_subnets:
            if subnet.network in local or subnet.network == inside.address.network:
                table.fail("remote_subnets", f"{subnet.network} is also on this side")
        if not any(
            0 in (one.protocol, other.protocol) or one.protocol == other.protocol
            for one in tunnel.local_subnets
            for other in tunnel.remote_subnets
        ):
            table.fail("remote_subnets", "expected a protocol that local_subnets has too")
        for network in local:
            if inside.gateway is None and not network.overlaps(inside.address.network):
                self._warn(
                    network,
                    table,
                    "local_subnets",
                    f"{network} is not on {inside.address.network}, and [inside] has no gateway to reach it by",
                )

    def _compare(self, table: Table, tunnel: Tunnel) -> None:
        """With the tunnels before it."""
        first = self._first.setdefault((tunnel.local_subnets, tunnel.remote_subnets), tunnel)
        if first is not tunnel:
            self._warn(
                first.name,
                table,
                "remote_subnets",
                f"tunnel {first.name} has the same subnets; the newest SA carries them",
            )
        first = self._first.setdefault(tunnel.peer, tunnel)
        if first.ike.offers != tunnel.ike.offers:
            self._warn(
                first.ike,
                table,
                "ike",
                f"tunnel {first.name} has this peer too, and its proposals may be chosen for both",
            )

    def _tunnel(self, name: str, table: Table) -> Tunnel:
        table.allow(*TUNNEL_KEYS)
        table.get("action", _action, None)
        peer = table.need("peer", _peer)
        own = self._credentials(table)
        if peer is None and "remote_id" not in table:
            table.fail("remote_id", "it is needed, since the peer has no fixed address")
        starts = ("always", "traffic", "respond")
        tunnel = Tunnel(
            name=name,
            peer=peer,
            local_subnets=table.need("local_subnets", values.subnets),
            remote_subnets=table.need("remote_subnets", values.subnets),
            local_id=self._local_id(table, own),
            remote_id=table.get("remote_id", identities.parse, identities.parse(str(peer))),
            credentials=own,
            ike=table.get("ike", partial(proposals.parse, protocol="ike"), self._defaults["ike"]),
            esp=table.get("esp", partial(proposals.parse, protocol="esp"), self._defaults["esp"]),
            start=table.get("start", partial(values.choice, choices=starts), "always" if peer else "respond"),
            ike_lifetime=table.get("ike_lifetime", values.seconds, 4 * 3600),
            esp_lifetime=table.get("esp_lifetime", values.seconds, 3600),
            esp_bytes=table.get("esp_bytes", partial(values.amount, least=10_000), None),
            esp_packets=table.get("esp_packets", partial(values.amount, least=100), None),
            liveness=table.get("liveness", partial(values.seconds, least=0), 10),
            timeout=table.get("timeout", values.seconds, 30),
            keepalive=table.get("keepalive", values.seconds, 20),
        )
        if peer is None and tunnel.start != "respond":
            table.fail("start", "expected respond, since the peer has no address to call")
        self._check_routes(table, tunnel)
        self._compare(table, tunnel)
        if tunnel.local_id == tunnel.remote_id:
            table.fail("remote_id", "expected another identity than local_id")
        return tunnel


def read_site(path: Path) -> Site:
    """Raises Failure, with the file, the line and the key."""
    root = Table.read(path)
    if root.get("version", lambda value: str(value).strip(), str(FORMAT_VERSION)) != str(FORMAT_VERSION):
        root.fail("version", f"expected {FORMAT_VERSION}; the file is for a later release")
    root.allow("version", "outside", "inside", "tunnel")
    return _Reader(root).site(root)
