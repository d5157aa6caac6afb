"""Reads and checks the [tunnel.NAME] tables of a site file."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product, starmap
from typing import Any

from enclavegw import own_addresses, values
from enclavegw.site import endpoints, functions, identities, overlaps, peer_names, proposals, schema
from enclavegw.site.credential_reader import CredentialReader
from enclavegw.site.identities import Identity
from enclavegw.site.model import Credentials, Host, Tenant, Tunnel, interface_id
from enclavegw.site.network import Kernel, Ports, called_address
from enclavegw.site.table import Table

# The keys that a backup shares with its primary, each with the form in which their values are compared.
SHARED_KEYS: dict[str, Callable[[Any], object]] = {
    "local_subnets": set,
    "remote_subnets": set,
    "device": str,
    "device_address": set,
    "action": str,
    "endpoints": lambda names: {*map(str.lower, names)},
    "chain": lambda names: [*map(str.lower, names)],
}


EVERYTHING = values.subnets("0.0.0.0/0, ::/0")


def read_subnets(table: Table) -> dict[str, Any]:
    """Returns a tunnel's subnets and its device, by key. It reads no other key."""
    return {
        **{
            key: table.get(key, EVERYTHING) if "device" in table else table[key]
            for key in ("local_subnets", "remote_subnets")
        },
        **{key: table[key] for key in ("device", "device_address")},
    }


class TunnelReader:
    """Reads the endpoints and functions first, since tunnels refer to them."""

    def __init__(self, root: Table, host: Host, tenant: Tenant | None) -> None:
        self._network, self._tenant = (tenant or host).network, tenant
        self._devices: dict[int, Tunnel] = {}  # by interface ID
        self._first: dict[object, Tunnel] = {}
        self._pairs = overlaps.EqualPairs()
        self._parse_proposals = cache(proposals.parse)
        self._first_source = cache(own_addresses.first_source)
        self.endpoints = endpoints.read_endpoints(root, self._network)
        self.functions = functions.read_functions(root) if tenant else {}
        self.credential_reader = CredentialReader(root.path.parent, {one.token for one in self.endpoints.values()})
        self.hops = endpoints.Hops()

    def _proposals(self, table: Table, protocol: str, pfs: bool | None) -> proposals.Proposals:
        try:
            return self._parse_proposals(table[protocol], protocol, pfs, table["post_quantum"])
        except ValueError as error:
            table.fail(protocol, str(error))

    def _own_address(self, peer: values.IPAddress | None) -> values.IPAddress:
        """Raises ValueError if it is not known. A tenant's file always gives one."""
        given = called_address(self._network, peer.version if peer else None)
        if not given and self._tenant:
            given = called_address(self._network)
        return given or self._first_source(peer)

    def _local_id(self, table: Table, own: Credentials, peer: values.IPAddress | None) -> Identity:
        """With a certificate, the identity is encoded as the certificate has it, since a peer may compare bytes."""
        certified = identities.in_certificate(own.chain[0]) if own.chain else []
        if own.chain and not certified:
            table.fail("cert_file", "the certificate has no subject or subjectAltName that can be an identity")
        try:
            wanted: Identity = table["local_id"] or identities.parse(str(self._own_address(peer)))
        except ValueError as error:
            if not own.chain:
                table.fail("local_id", f"it is needed, or public_address under [kernel], since {error}")
            return certified[0]
        if not own.chain:
            return wanted
        if wanted not in certified and "local_id" in table:
            spellings = ", ".join(f"'{one.spelling}'" for one in certified)
            table.fail("local_id", f"the certificate does not have it, only {spellings}")
        return certified[certified.index(wanted) if wanted in certified else 0]

    def _check_versions(self, table: Table, tunnel: Tunnel) -> None:
        keys = ("local_subnets", "remote_subnets")
        local, remote = ({one.network.version for one in getattr(tunnel, key)} for key in keys)
        for key, versions, others in zip(keys, (local, remote), (remote, local), strict=True):
            if 6 in versions and isinstance(self._network, Ports):
                table.fail(key, "expected IPv4; only kernel mode has IPv6")
            if key in table and (unmatched := versions - others):
                report = (
                    table.fail if versions.isdisjoint(others) else partial(table.warn, about=(tunnel.name, key))
                )
                report(
                    key,
                    f"the other side has no IPv{min(unmatched)} subnet, so the tunnel carries none",
                )
        if not any(starmap(overlaps.compatible, product(tunnel.local_subnets, tunnel.remote_subnets))):
            table.fail("remote_subnets", "expected a protocol that local_subnets has too")

    def _check_routes(self, table: Table, tunnel: Tunnel) -> None:
        local, inside = tunnel.subnets.local, self._network.inside_address
        for remote in (subnet.network for subnet in tunnel.remote_subnets):
            if remote in local or (inside and remote == inside.network):
                route_based = "; a route-based tunnel needs a device" if remote.prefixlen == 0 else ""
                table.fail("remote_subnets", f"{remote} is also on this side{route_based}")
            for own in local if remote.prefixlen else ():
                if own.prefixlen and own.overlaps(remote):
                    table.warn("remote_subnets", f"{remote} overlaps the local {own}; the longer prefix wins", own)
        for network in local:
            if inside and not self._network.reaches_inside(network):
                text = f"{network} is not on {inside.network}, and [inside] has no gateway to reach it by"
                table.warn("local_subnets", text, network)

    def _check_device(self, table: Table, tunnel: Tunnel) -> None:
        if not isinstance(self._network, Kernel):
            table.fail("device", "it needs kernel mode, which has no [outside] and [inside]")
        if self._tenant:
            table.fail(
                "device", "a tenant cannot make devices on the operator's machine, so its tunnels need subnets"
            )
        if tunnel.device == self._network.device:
            table.fail("device", "expected a device of its own, and not the one under [kernel]")
        first = self._devices.setdefault(interface_id(tunnel.device), tunnel)
        if first is not tunnel and not tunnel.backup_for:
            table.fail("device", f"tunnel {first.name} has {first.device}; each needs a device of its own")
        if len(self._devices) > schema.MAX_DEVICES:
            table.fail("device", f"expected at most {schema.MAX_DEVICES} route-based tunnels")

    def _encap(self, table: Table) -> str:
        """Many peers cannot put ESP in UDP over IPv6."""
        if "encap" in table:
            return "always" if table["encap"] else "never"
        return "ipv4" if isinstance(self._network, Kernel) else "never"

    def _compare(self, table: Table, tunnel: Tunnel) -> None:
        """Checks a tunnel against the tunnels before it."""
        if not (tunnel.backup_for or tunnel.device) and (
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
            return {key: getattr(primary, key) for key in (*SHARED_KEYS, "any_subnets")}
        action, reached = endpoints.read_path(table, self.endpoints)
        if "device_address" in table and "device" not in table:
            table.fail("device_address", 'it needs a device, such as device = "vpn0"')
        subnets = read_subnets(table) | {
            "any_subnets": "local_subnets" not in table or "remote_subnets" not in table
        }
        chain = functions.read_chain(table, action, self.functions)
        return subnets | {"action": action, "endpoints": reached, "chain": chain}

    def read(self, name: str, table: Table, backed_up: Tunnel | None = None) -> Tunnel:
        shared = self._read_shared_keys(table, backed_up)
        peer = table["peer"]
        address = None if isinstance(peer, str) else peer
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
            local_id=self._local_id(table, own, address),
            encap=self._encap(table),
            remote_id=table.get("remote_id", default_remote_id),
            credentials=own,
            ike=self._proposals(table, "ike", None),
            esp=self._proposals(table, "esp", table["pfs"]),
            start=table["start"] if peer else table.get("start", "respond"),
            **shared,
        )
        if peer is None and tunnel.start != "respond":
            table.fail("start", "expected respond, since the peer has no address to call")
        self._check_versions(table, tunnel)
        if address and (error := peer_names.peer_address_error(self._network, tunnel.action, address)):
            table.fail("peer", error)
        if tunnel.device:
            self._check_device(table, tunnel)
        else:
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
