"""Reads and checks the tenant's half of a site file as a whole."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from enclavegw import Failure, files, garbage, values
from enclavegw.site import applications, gateways, overlaps, peer_names, schema
from enclavegw.site.host import read_file, read_host
from enclavegw.site.identities import Identity
from enclavegw.site.model import Clients, Host, Site, Tenant, Tunnel
from enclavegw.site.network import Network
from enclavegw.site.table import MAX_WARNINGS, Table
from enclavegw.site.tunnels import TunnelReader
from enclavegw.wire import limits


class GatewayPart(NamedTuple):
    """One gateway's part of a tenant's file. Only the operator's half has been read, and so no credential."""

    label: str  # as a Site's
    root: Table
    host: Host
    tenant: Tenant


def _read_tunnels(root: Table, reader: TunnelReader) -> Iterator[tuple[Table, Tunnel]]:
    """Backups come last, since the policy and the agent recognise a backup by its place after its primary."""
    backups, first = [], dict[str, Tunnel]()
    for name, table in root.named(schema.TUNNEL):
        if "backup_for" in table:
            backups.append((name, table))
        else:
            first[name] = reader.read(name, table)
            yield table, first[name]
    spelled = {name.lower(): tunnel for name, tunnel in first.items()}
    for name, table in backups:
        wanted = table["backup_for"]
        if not (backed_up := first.get(wanted) or spelled.get(wanted.lower())):
            table.fail("backup_for", "expected the name of another tunnel, which is no backup itself")
        yield table, reader.read(name, table, backed_up)


def _check_applications(root: Table, network: Network, clients: Clients, tunnels: list[Tunnel]) -> None:
    for one in clients.applications:
        table = root.table("application").table(one.name)
        for tunnel in tunnels:
            if any(one.subnet.overlaps(subnet.network) for subnet in tunnel.remote_subnets):
                table.fail("subnet", f"the peer of tunnel {tunnel.name} could send from it, and pose as a client")
        if one.tokens is None and not one.admit_anyone:
            table.warn("token_file", "with none, `admit` runs only in simulation", (one.name, "open"))
        for reached in (subnet.network for subnet in one.reaches):
            if not network.reaches_inside(reached) and not any(
                reached.overlaps(it.subnet) for it in clients.applications
            ):
                table.warn("reaches", f"[inside] has no gateway to reach {reached} by", reached)
        own = any(one.subnet.overlaps(subnet.network) for subnet in one.reaches)
        if one.inspect_once and not (one.chain and own):
            table.warn("inspect_once", "it needs a chain, and its own subnet in reaches", (one.name, "once"))


@garbage.collected_afterwards()
def _read(root: Table, host: Host, tenant: Tenant | None, lookup_timeout: float, label: str = "") -> Site:
    network = (tenant or host).network
    for section in () if label else (schema.TUNNEL, schema.ENDPOINT):
        for table in (table for _, table in root.named(section) if "gateway" in table):
            table.fail("gateway", "the file has no [gateway.NAME] for it to name")
    reader = TunnelReader(root, host, tenant)
    for key in ("endpoint", "function", "application", "clients", "policy"):
        if key in root and tenant is None:
            root.fail(key, "it needs a tenant with a key of its own: add [provisioning] and [tenant.NAME]")
    clients = applications.read_clients(root, network)
    if tenant and "tunnel" not in root and not clients.applications:
        root.fail("tunnel", "it is missing; this may be the operator's half, and not the tenant's file")
    most = tenant.max_tunnels if tenant else limits.TUNNELS
    given = len(list(root.table("tunnel"))) if "tunnel" in root or not clients.applications else 0
    if given > most and tenant:
        root.fail("tunnel", f"expected at most {most}, which is max_tunnels of tenant {tenant.name}")
    if given > most or not (given or clients.applications or label):  # an empty policy withdraws the last tunnel
        root.fail("tunnel", f"expected 1 to {most} tunnels, each as [tunnel.NAME]")
    tunnels: dict[tuple[Identity, Identity], Tunnel] = {}
    for table, tunnel in _read_tunnels(root, reader):
        first = tunnels.setdefault((tunnel.local_id, tunnel.remote_id), tunnel)
        if first is not tunnel:
            table.fail(None, f"it has the identities of tunnel {first.name}; list all subnets in one of them")
    chains = [tunnel.chain for tunnel in tunnels.values() if tunnel.chain and not tunnel.backup_for]
    if len(chains) > limits.CHAINED_TUNNELS:
        root.fail("tunnel", f"expected at most {limits.CHAINED_TUNNELS} with a chain")
    ends = sum(reader.functions[chain[end]].stage.instances for chain in chains for end in (0, -1))
    if tenant and (count := len(tunnels) + reader.hops.count + ends) > most:
        root.fail(
            "tunnel",
            f"with one more for each endpoint of each tunnel{' and each end of a chain' * bool(ends)}, "
            f"they count as {count}; "
            f"max_tunnels of tenant {tenant.name} is {most}",
        )
    for tunnel, other, remote in overlaps.overlapping(
        [one for one in tunnels.values() if not (one.backup_for or one.device)]
    ):
        if len(root.warnings) == MAX_WARNINGS:
            break
        text = f"{remote} overlaps tunnel {other.name}; the longest prefix gets the packets, even while down"
        root.table("tunnel").table(tunnel.name).warn("remote_subnets", text, frozenset((tunnel.name, other.name)))
    used = {name for tunnel in tunnels.values() for name in tunnel.endpoints}
    for name in sorted(reader.endpoints.keys() - used):
        root.table("endpoint").warn(name, "no tunnel forwards or relays to it", name)
    chained = {name for chain in chains for name in chain}
    on_clients = {name for one in clients.applications for name in one.chain}
    for name in sorted(reader.functions.keys() - chained - on_clients):
        root.table("function").warn(name, "no tunnel has it in its chain, so it does not run", (name, "idle"))
    _check_applications(root, network, clients, list(tunnels.values()))
    policy = root.table("policy", required=False).declared(schema.POLICY)
    site = policy.build(
        Site,
        host=host,
        tenant=tenant,
        network=network,
        tunnels=tuple(tunnels.values()),
        endpoints=tuple(reader.endpoints.values()),
        functions=tuple(one for name, one in reader.functions.items() if name in chained),
        clients=clients,
        client_functions={name: reader.functions[name] for name in on_clients},
        policy_version=policy["version"],
        guessable_keys=tuple(reader.credential_reader.guessable.values()),
        warnings=(),
        label=label,
    )
    site = peer_names.look_up(site, lookup_timeout)
    for tunnel in (one for one in site.tunnels if one.peer_error):
        table = root.table("tunnel").table(tunnel.name)
        table.warn("peer", f"{tunnel.peer_error}; the tunnel stays down until it has one", tunnel.peer_name)
    return replace(site, warnings=tuple(root.warnings.values()))


def _choose_tenant(root: Table, host: Host, public_key: bytes | None) -> Tenant:
    """Returns the tenant with that public key. Without a key, the file must have just one tenant."""
    found = [tenant for tenant in host.tenants if public_key in (None, tenant.public_key)]
    if len(found) == 1:
        return found[0]
    if public_key is None and found:
        root.fail("tenant", "expected just your own [tenant.NAME]")
    if public_key and host.tenants:
        root.fail(
            "tenant", f"none has your key, {values.spell_public_key(public_key)}; check --key, and then public_key"
        )
    wanted = f' with public_key = "{values.spell_public_key(public_key)}"' if public_key else ""
    raise Failure(f"{root.path}: expected [provisioning], and a [tenant.NAME]{wanted}, as the operator has them")


def _check_distinct(parts: list[GatewayPart]) -> None:
    """Certificates name a gateway by its address, so the enclaves of two gateways with one address could pose as
    each other."""
    names: dict[str, str] = {}
    ports: dict[values.Port, str] = {}
    for label, root, host, tenant in parts:
        if (first := names.setdefault(tenant.gateway_name, label)) != label:
            root.table("tenant").fail(
                tenant.name,
                f"gateway {first} has the outside address {tenant.gateway_name} too; each needs its own, since "
                "certificates name a gateway by it",
            )
        for port in host.provisioning_ports:
            if (first := ports.setdefault(port.address, label)) != label:
                root.table("provisioning").fail("address", f"gateway {first} has {port.address} too")


def _check_tokens(parts: list[GatewayPart], sites: list[Site]) -> None:
    owners: dict[bytes, str] = {}
    for part, site in zip(parts, sites, strict=True):
        for one in (one for one in site.endpoints if one.token):
            if (first := owners.setdefault(one.token, one.name)) != one.name:
                table = part.root.table("endpoint").table(one.name)
                table.fail("token_file", f"endpoint {first} has this token, and could pose as this one")


def _parts(root: Table, public_key: bytes | None) -> list[GatewayPart]:
    parts = []
    for label, its in gateways.divide(root).items():
        host = read_host(its)
        parts.append(GatewayPart(label, its, host, _choose_tenant(its, host, public_key)))
    _check_distinct(parts)
    for part in (one for one in parts if one.tenant.public_key != parts[0].tenant.public_key):
        table = part.root.table("tenant").table(part.tenant.name)
        table.fail("public_key", f"expected the same key as at gateway {parts[0].label}; a file has one tenant key")
    return parts


def read_parts(path: Path, public_key: bytes | None = None) -> list[GatewayPart]:
    return _parts(read_file(path), public_key)


def read_clients_part(path: Path, public_key: bytes | None = None) -> GatewayPart:
    """Returns the part of the gateway that serves the applications."""
    for part in read_parts(path, public_key):
        if any(part.root.named(schema.APPLICATION)):
            return part
    raise Failure(f"{path} has no [application.NAME]")


def read_whole_site(root: Table, lookup_timeout: float) -> Site:
    """For a file that has no tenants."""
    return _read(root, read_host(root), None, lookup_timeout)


def read_sites(
    path: Path, public_key: bytes | None = None, lookup_timeout: float = peer_names.LONG_TIMEOUT
) -> list[Site]:
    """Returns a Site for each gateway, all with one digest of the files. Raises Failure, with the file, the line
    and the key. `lookup_timeout` is for the peers' host names."""
    with files.recording() as digests:
        root = read_file(path)
        if public_key or "gateway" in root or "provisioning" in root:
            parts = _parts(root, public_key)
            sites = [_read(one.root, one.host, one.tenant, lookup_timeout, one.label) for one in parts]
            _check_tokens(parts, sites)
        else:
            sites = [read_whole_site(root, lookup_timeout)]
    digest = hashlib.sha256(b"".join(sorted(digests))).digest()
    return [replace(site, files_digest=digest) for site in sites]


def read_site(path: Path, public_key: bytes | None = None, lookup_timeout: float = peer_names.LONG_TIMEOUT) -> Site:
    """As `read_sites`, for a file with one gateway."""
    site, *others = read_sites(path, public_key, lookup_timeout)
    if others:
        raise Failure(f"{path}: expected the file of one gateway, and this has several")
    return site
