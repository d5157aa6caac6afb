"""Reads and checks the [tunnel.NAME] tables of a site file."""

from collections.abc import Callable
from functools import cache
from typing import Any

from enclavegw.site import endpoints, functions, identities, overlaps, peer_names, proposals
from enclavegw.site.credential_reader import CredentialReader
from enclavegw.site.identities import Identity
from enclavegw.site.model import Credentials, Host, Tenant, Tunnel
from enclavegw.site.table import Table

# The keys that a backup shares with its primary, each with the form in which their values are compared.
SHARED_KEYS: dict[str, Callable[[Any], object]] = {
    "local_subnets": set,
    "remote_subnets": set,
    "action": str,
    "endpoints": lambda names: {*map(str.lower, names)},
    "chain": lambda names: [*map(str.lower, names)],
}


class TunnelReader:
    """Reads the endpoints and functions first, since tunnels refer to them."""

    def __init__(self, root: Table, host: Host, tenant: Tenant | None) -> None:
        self._host = host
        self._outside, self._inside = (tenant or host).outside, (tenant or host).inside
        self._first: dict[object, Tunnel] = {}
        self._pairs = overlaps.EqualPairs()
        self._parse_proposals = cache(proposals.parse)
        self.endpoints = endpoints.read_endpoints(root, self._inside)
        self.functions = functions.read_functions(root) if tenant else {}
        self.credential_reader = CredentialReader(root.path.parent, {one.token for one in self.endpoints.values()})
        self.hops = endpoints.Hops()

    def _proposals(self, table: Table, protocol: str, pfs: bool | None) -> proposals.Proposals:
        try:
            return self._parse_proposals(table[protocol], protocol, pfs)
        except ValueError as error:
            table.fail(protocol, str(error))

    def _local_id(self, table: Table, own: Credentials) -> Identity:
        """With a certificate, the identity is encoded as the certificate has it, since a peer may compare bytes."""
        wanted: Identity = table.get("local_id", identities.parse(str(self._outside.address.ip)))
        if not own.chain:
            return wanted
        certified = identities.in_certificate(own.chain[0])
        if wanted not in certified and "local_id" in table:
            spellings = ", ".join(repr(one.spelling) for one in certified)
            table.fail("local_id", f"the certificate does not have it, only {spellings}")
        return certified[certified.index(wanted) if wanted in certified else 0]

    def _check_routes(self, table: Table, tunnel: Tunnel) -> None:
        outside, inside = self._outside, self._inside
        address = None if tunnel.peer_name else tunnel.peer
        if address and (error := peer_names.peer_address_error(outside, self._host.outside, address)):
            table.fail("peer", error)
        local = {subnet.network for subnet in tunnel.local_subnets}
        for subnet in tunnel.remote_subnets:
            if subnet.network in local or subnet.network == inside.address.network:
                table.fail("remote_subnets", f"{subnet.network} is also on this side")
            for own in local if subnet.network.prefixlen else ():
                if own.prefixlen and own.overlaps(subnet.network):
                    text = f"{subnet.network} overlaps the local {own}; the longer prefix wins"
                    table.warn("remote_subnets", text, own)
        if not any(
            0 in (one.protocol, other.protocol) or one.protocol == other.protocol
            for one in tunnel.local_subnets
            for other in tunnel.remote_subnets
        ):
            table.fail("remote_subnets", "expected a protocol that local_subnets has too")
        for network in local:
            if inside.gateway is None and not network.overlaps(inside.address.network):
                text = f"{network} is not on {inside.address.network}, and [inside] has no gateway to reach it by"
                table.warn("local_subnets", text, network)

    def _compare(self, table: Table, tunnel: Tunnel) -> None:
        """Checks a tunnel against the tunnels before it."""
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
            text = f"tunnel {first.name} has this peer too, and its proposals may be chosen for both"
            table.warn("ike", text, first.ike)

    def _read_shared_keys(self, table: Table, primary: Tunnel | None) -> dict[str, object]:
        """A backup may repeat its primary's values for these keys, but may not give different ones."""
        if primary:
            for key, form in SHARED_KEYS.items():
                if key in table and form(table[key]) != form(getattr(primary, key)):
                    table.fail(key, f"a backup has that of tunnel {primary.name}; leave it out")
            return {key: getattr(primary, key) for key in SHARED_KEYS}
        action, reached = endpoints.read_path(table, self.endpoints)
        subnets = {key: table[key] for key in ("local_subnets", "remote_subnets")}
        chain = functions.read_chain(table, action, self.functions)
        return subnets | {"action": action, "endpoints": reached, "chain": chain}

    def read(self, name: str, table: Table, backed_up: Tunnel | None = None) -> Tunnel:
        shared = self._read_shared_keys(table, backed_up)
        peer = table["peer"]
        own = self.credential_reader.read(table)
        if peer is None and "remote_id" not in table:
            table.fail("remote_id", "it is needed, since the peer has no fixed address")
        default_remote_id = (
            peer_names.unknown_identity(peer) if isinstance(peer, str) else identities.parse(str(peer))
        )
        tunnel = table.build(
            Tunnel,
            name=name,
            peer=peer_names.NO_ADDRESS if isinstance(peer, str) else peer,
            peer_name=peer if isinstance(peer, str) else "",
            id_follows_peer=isinstance(peer, str) and "remote_id" not in table,
            backup_for=backed_up.name if backed_up else "",
            local_id=self._local_id(table, own),
            remote_id=table.get("remote_id", default_remote_id),
            credentials=own,
            ike=self._proposals(table, "ike", None),
            esp=self._proposals(table, "esp", table["pfs"]),
            start=table["start"] if peer else table.get("start", "respond"),
            **shared,
        )
        if peer is None and tunnel.start != "respond":
            table.fail("start", "expected respond, since the peer has no address to call")
        self._check_routes(table, tunnel)
        self._compare(table, tunnel)
        if proposals.groups_of(tunnel.esp).isdisjoint({0, *proposals.groups_of(tunnel.ike)}):
            table.warn(
                "esp",
                "its PFS group is none of IKE's, which many peers insist on; that shows only at the first rekey, "
                "so try one with `enclavegw rekey`",
                tunnel.esp,
            )
        self.hops.add(table, tunnel)
        if tunnel.local_id == tunnel.remote_id:
            table.fail("remote_id", "expected another identity than local_id")
        return tunnel
