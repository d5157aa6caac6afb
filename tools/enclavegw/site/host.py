"""Reads the operator's half of a site file, which holds no secret."""

import re
from pathlib import Path

from enclavegw.site import kernel_tables, port_tables, schema, standby
from enclavegw.site.model import Host, Listening, Standby, Tenant
from enclavegw.site.network import Kernel, Network, Ports
from enclavegw.site.table import Table
from enclavegw.values import Port


def read_file(path: Path) -> Table:
    root = Table.read(path)
    root.check_version(schema.FORMAT_VERSION)
    root.allow("version", *schema.TABLES)
    return root


def read_root(path: Path) -> Table:
    """Reads the file of one gateway."""
    root = read_file(path)
    if "gateway" in root:
        root.fail(
            "gateway", "only a tenant's commands read [gateway.NAME]; a gateway runs from its operator's file"
        )
    return root


def element_name(tenant: str) -> str:
    return "tenant_" + re.sub(r"\W", "_", tenant)


def clash(old: Tenant, new: Tenant) -> tuple[str | None, str] | None:
    """Says why one gateway cannot have both tenants: the site-file key at fault, and what the older tenant has."""
    if element_name(old.name).lower() == element_name(new.name).lower():
        return None, "a name too like it"
    if old.public_key == new.public_key:
        return "public_key", "this key too"
    if isinstance(old.network, Ports) and isinstance(new.network, Ports):
        return port_tables.clash(old.network, new.network)
    assert isinstance(old.network, Kernel) and isinstance(new.network, Kernel)
    return kernel_tables.clash(old.network, new.network)


def _read_tenants(root: Table, shared: Network) -> tuple[Tenant, ...]:
    tenants: list[Tenant] = []
    for name, table in root.named(schema.TENANT):
        own = (
            port_tables.read_tenant(table, shared)
            if isinstance(shared, Ports)
            else kernel_tables.read_tenant(name, table, shared)
        )
        new = table.build(Tenant, name=name, network=own)
        for old in tenants:
            if found := clash(old, new):
                table.fail(found[0], f"tenant {old.name} has {found[1]}")
        tenants.append(new)
    return tuple(tenants)


def _read_provisioning(table: Table, networks: list[Network], pair: Standby | None) -> tuple[Listening, ...]:
    addresses, listen = table.declared(schema.PROVISIONING)["address"], table.get("listen", None)
    for key, given in (("address", addresses), ("listen", listen or addresses)):
        if len(given) != (2 if pair else 1):
            table.fail(key, "expected a list of two, one for each of standby.machines" if pair else "expected one")
    if len(set(addresses)) < len(addresses):
        table.fail("address", "expected each machine's own; the tenant provisions both")
    sides = (side for one in networks if isinstance(one, Ports) for side in (one.outside, one.inside))
    if {one.host for one in addresses} & {str(side.address.ip) for side in sides}:
        table.fail(
            "address", "expected an address of the host's kernel; the router, which has this one, speaks no TCP"
        )
    if pair and {one.host for one in addresses} & set(map(str, standby.shared_addresses(pair, networks))):
        table.fail("address", "expected each machine's own; this one moves between them")
    public = {str(one.public_address) for one in networks if isinstance(one, Kernel)}
    usual = [Port("0.0.0.0", one.number) if one.host in public else one for one in addresses]
    return tuple(map(Listening, addresses, listen or usual))


def read_host(root: Table) -> Host:
    router = root.table("router", required=False).declared(schema.ROUTER)
    if router["workers"] and router["threads"] > 1:
        router.fail("threads", "expected threads or workers, and not both")
    network = (
        port_tables.read(root, router["threads"])
        if "outside" in root or "inside" in root
        else kernel_tables.read(root)
    )
    if "tenant" in root and "provisioning" not in root:
        root.fail("tenant", "tenants need a [provisioning] table, with the address at which they reach this host")
    tenants = _read_tenants(root, network)
    networks = [network, *(tenant.network for tenant in tenants)]
    pair = standby.read(root, networks) if "standby" in root else None
    ports = _read_provisioning(root.table("provisioning"), networks, pair) if "provisioning" in root else ()

    graph = router["graph"] and (root.path.parent / router["graph"]).absolute()
    for key in ("workers", "poll"):
        if graph and router[key]:
            router.fail(key, "it is for the generated graph; in your own, use MODE, WORKERS and POLL")
    return router.build(Host, network=network, provisioning_ports=ports, tenants=tenants, graph=graph, standby=pair)
