"""Reads and checks the [tunnel.NAME] tables of a site file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from ipaddress import IPv4Address

from enclavegw.site import endpoints, functions, identities, overlaps, peer_names, proposals, values
from enclavegw.site.cautions import Cautions
from enclavegw.site.identities import Identity
from enclavegw.site.keyring import Keyring
from enclavegw.site.model import Credentials, Host, Tenant, Tunnel
from enclavegw.site.table import Table

TUNNEL_KEYS = (
    *("peer", "local_subnets", "remote_subnets", "psk_file", "cert_file", "key_file", "ca_file"),
    *("local_id", "remote_id", "ike", "esp", "start", "action", "ike_lifetime", "esp_lifetime"),
    *(
        "esp_bytes",
        "esp_packets",
        "liveness",
        "timeout",
        "keepalive",
        "endpoints",
        "peer_endpoints",
        "pfs",
        "chain",
        "backup_for",
    ),
)


def _peer(value: object) -> IPv4Address | str | None:
    return None if values.text(value).lower() in ("any", "%any") else values.host(value)


@dataclass(frozen=True)
class _Traffic:
    """What a tunnel shares with its backups."""

    local: tuple[values.Subnet, ...]
    remote: tuple[values.Subnet, ...]
    action: str
    endpoints: tuple[str, ...]
    chain: tuple[str, ...]


class TunnelReader:
    """It first reads the endpoints and functions, which tunnels name."""

    def __init__(self, root: Table, host: Host, tenant: Tenant | None, cautions: Cautions) -> None:
        self._host, self._warn = host, cautions.warn
        self._outside, self._inside = (tenant or host).outside, (tenant or host).inside
        self._first: dict[object, Tunnel] = {}
        self._pairs = overlaps.EqualPairs()
        self._parse_proposals = cache(proposals.parse)
        self.endpoints = endpoints.read_endpoints(root, self._inside)
        self.functions = functions.read_functions(root, self._warn) if tenant else {}
        self.keyring = Keyring(root.path.parent, {one.token for one in self.endpoints.values()}, cautions)
        self.hops = endpoints.Hops()

    def _proposals(self, table: Table, protocol: str, pfs: bool | None) -> proposals.Proposals:
        def parse(value: object) -> proposals.Proposals:
            return self._parse_proposals(", ".join(values.words(value)), protocol, pfs)

        return table.need(protocol, parse) if protocol in table else parse("default")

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
        if (
            tunnel.peer
            and not tunnel.peer_name
            and (fault := peer_names.fault_of(outside, self._host.outside, tunnel.peer))
        ):
            table.fail("peer", fault)
        local = {subnet.network for subnet in tunnel.local_subnets}
        for subnet in tunnel.remote_subnets:
            if subnet.network in local or subnet.network == inside.address.network:
                table.fail("remote_subnets", f"{subnet.network} is also on this side")
            for own in local if subnet.network.prefixlen else ():
                if own.prefixlen and own.overlaps(subnet.network):
                    self._warn(
                        own,
                        table,
                        "remote_subnets",
                        f"{subnet.network} overlaps the local {own}; the longer prefix wins",
                    )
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
        if not tunnel.backup_for and (
            found := self._pairs.add(tunnel.name, tunnel.local_subnets, tunnel.remote_subnets)
        ):
            other, local, remote = found
            table.fail(
                "remote_subnets",
                f"tunnel {other} has {local} to {remote} too, so either could get the other's replies; "
                f'change the subnets, or if both lead to one network add backup_for = "{other}"',
            )
        first = self._first.setdefault(tunnel.peer_name or tunnel.peer, tunnel)
        if first.ike.offers != tunnel.ike.offers:
            self._warn(
                first.ike,
                table,
                "ike",
                f"tunnel {first.name} has this peer too, and its proposals may be chosen for both",
            )

    def _read_traffic(self, table: Table) -> _Traffic:
        action, reached = endpoints.read_path(table, self.endpoints)
        local, remote = (table.need(key, values.subnets) for key in ("local_subnets", "remote_subnets"))
        return _Traffic(local, remote, action, reached, functions.read_chain(table, action, self.functions))

    def _backups_traffic(self, table: Table, first: Tunnel) -> _Traffic:
        """It may repeat what the tunnel that it backs up says, and say nothing else."""
        traffic = _Traffic(first.local_subnets, first.remote_subnets, first.action, first.endpoints, first.chain)
        parsers: dict[str, Callable[[object], object]] = {
            "local_subnets": lambda value: set(values.subnets(value)) == set(first.local_subnets),
            "remote_subnets": lambda value: set(values.subnets(value)) == set(first.remote_subnets),
            "action": lambda value: values.choice(value, endpoints.ACTIONS) == first.action,
            "endpoints": lambda value: {*map(str.lower, values.words(value))} == {*map(str.lower, first.endpoints)},
            "chain": lambda value: [*map(str.lower, values.words(value))] == [*map(str.lower, first.chain)],
        }
        for key, is_the_same in parsers.items():
            if not table.get(key, is_the_same, True):
                table.fail(key, f"a backup has that of tunnel {first.name}; leave it out")
        return traffic

    def read(self, name: str, table: Table, backed_up: Tunnel | None = None) -> Tunnel:
        traffic = self._backups_traffic(table, backed_up) if backed_up else self._read_traffic(table)
        peer = table.need("peer", _peer)
        own = self.keyring.read(table)
        if peer is None and "remote_id" not in table:
            table.fail("remote_id", "it is needed, since the peer has no fixed address")
        starts = ("always", "traffic", "respond")
        own_identity = peer_names.unknown_identity(peer) if isinstance(peer, str) else identities.parse(str(peer))
        tunnel = Tunnel(
            name=name,
            peer=peer_names.NO_ADDRESS if isinstance(peer, str) else peer,
            peer_name=peer if isinstance(peer, str) else "",
            id_follows_peer=isinstance(peer, str) and "remote_id" not in table,
            backup_for=backed_up.name if backed_up else "",
            local_subnets=traffic.local,
            remote_subnets=traffic.remote,
            local_id=self._local_id(table, own),
            remote_id=table.get("remote_id", identities.parse, own_identity),
            credentials=own,
            ike=self._proposals(table, "ike", None),
            esp=self._proposals(table, "esp", table.get("pfs", values.flag, None)),
            start=table.get("start", partial(values.choice, choices=starts), "always" if peer else "respond"),
            ike_lifetime=table.get("ike_lifetime", values.seconds, 4 * 3600),
            esp_lifetime=table.get("esp_lifetime", values.seconds, 3600),
            esp_bytes=table.get("esp_bytes", partial(values.amount, least=10_000), None),
            esp_packets=table.get("esp_packets", partial(values.amount, least=100), None),
            liveness=table.get("liveness", partial(values.seconds, least=0), 10),
            timeout=table.get("timeout", values.seconds, 30),
            keepalive=table.get("keepalive", values.seconds, 20),
            action=traffic.action,
            endpoints=traffic.endpoints,
            peer_endpoints=table.get("peer_endpoints", endpoints.peer_endpoints, ()),
            chain=traffic.chain,
        )
        if peer is None and tunnel.start != "respond":
            table.fail("start", "expected respond, since the peer has no address to call")
        self._check_routes(table, tunnel)
        self._compare(table, tunnel)
        if proposals.groups_of(tunnel.esp).isdisjoint({0, *proposals.groups_of(tunnel.ike)}):
            self._warn(
                tunnel.esp,
                table,
                "esp",
                "its PFS group is none of IKE's, which many peers insist on; that shows only at the first rekey, "
                "so try one with `enclavegw rekey`",
            )
        self.hops.add(table, tunnel)
        if tunnel.local_id == tunnel.remote_id:
            table.fail("remote_id", "expected another identity than local_id")
        return tunnel
