"""Reads the operator's half of a site file, which holds no secret."""

import re
from dataclasses import replace
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import devices
from enclavegw.devices import Side
from enclavegw.site import schema
from enclavegw.site.model import Host, Listening, Tenant
from enclavegw.site.table import Table


def read_root(path: Path) -> Table:
    root = Table.read(path)
    root.check_version(schema.FORMAT_VERSION)
    root.allow("version", *schema.TABLES)
    return root


def _read_side(table: Table, shared: Side | None = None) -> Side:
    """For a tenant's inside, `shared` is [inside], which supplies the interface and the addresses by default."""
    table.declared(schema.TENANT_INSIDE if shared else schema.SIDE)
    inherited = {}
    if shared:
        keys = ("interface", *(() if "address" in table else ("address", "gateway")))
        inherited = {key: getattr(shared, key) for key in keys if key not in table}
    side = table.build(Side, **inherited)
    if side.interface.startswith("net_vdev_netvsc") and ",iface=" not in side.interface:
        table.fail("interface", "expected the interface that it is for, as in net_vdev_netvsc0,iface=eth1")
    network = side.address.network
    if network.prefixlen < 31 and side.address.ip in (network.network_address, network.broadcast_address):
        table.fail("address", f"expected the gateway's own address, such as {network[1]}/{network.prefixlen}")
    if side.mac and int(side.mac[:2], 16) % 2:
        table.fail("mac", "expected one station's address, not a multicast one")
    if side.gateway == side.address.ip:
        table.fail("gateway", "expected the next router's address, not this gateway's own")
    if shared and side.interface == shared.interface:
        for key in ("mac", "mtu"):
            if key in table:
                table.fail(
                    key, f"it belongs to the port, so give it in [inside] for all tenants on {shared.interface}"
                )
        return replace(side, mac=shared.mac, mtu=shared.mtu)
    if shared and not side.mac and not devices.is_kernel_interface(side):
        table.fail("mac", "it is needed for a tenant's own DPDK device")
    return side


def element_name(tenant: str) -> str:
    return "tenant_" + re.sub(r"\W", "_", tenant)


def _read_tenant(name: str, table: Table, outside: Side, inside: Side) -> Tenant:
    address = table.get("outside_address", outside.address.ip)
    if address == outside.gateway:
        table.fail("outside_address", "expected an address of this gateway's, not the next router's")
    own = _read_side(table.table("inside"), inside) if "inside" in table else inside
    if own.interface == outside.interface:
        table.table("inside").fail("interface", "expected another than the outside's")
    own_outside = replace(outside, address=IPv4Interface((address, outside.address.network.prefixlen)))
    return table.build(Tenant, name=name, outside=own_outside, inside=own)


def clash(old: Tenant, new: Tenant) -> tuple[str | None, str] | None:
    """Says why one gateway cannot have both tenants: the site-file key at fault, and what the older tenant has."""
    same_port = old.inside.interface == new.inside.interface
    if element_name(old.name).lower() == element_name(new.name).lower():
        return None, "a name too like it"
    if old.public_key == new.public_key:
        return "public_key", "this key too"
    if old.outside == new.outside:
        return "outside_address", "this address too; each needs its own"
    if same_port and old.inside.vlan == new.inside.vlan:
        return "inside", "this link too; each needs a vlan or an interface of its own"
    if same_port and (old.inside.mac, old.inside.mtu) != (new.inside.mac, new.inside.mtu):
        return "inside", "this interface with another mac or mtu"
    return None


def _read_tenants(root: Table, outside: Side, inside: Side) -> tuple[Tenant, ...]:
    tenants: list[Tenant] = []
    for name, table in root.named(schema.TENANT):
        new = _read_tenant(name, table, outside, inside)
        for old in tenants:
            if found := clash(old, new):
                table.fail(found[0], f"tenant {old.name} has {found[1]}")
        tenants.append(new)
    return tuple(tenants)


def _read_provisioning(table: Table, sides: list[Side]) -> Listening:
    address = table.declared(schema.PROVISIONING)["address"]
    if address.host in {str(side.address.ip) for side in sides}:
        table.fail(
            "address", "expected an address of the host's kernel; the router, which has this one, speaks no TCP"
        )
    return Listening(address, table.get("listen", address))


def read_host(root: Table) -> Host:
    outside, inside = _read_side(root.table("outside")), _read_side(root.table("inside"))
    if outside.interface == inside.interface:
        root.table("inside").fail("interface", "expected another than the outside's")
    if "tenant" in root and "provisioning" not in root:
        root.fail("tenant", "tenants need a [provisioning] table, with the address at which they reach this host")
    tenants = _read_tenants(root, outside, inside)
    sides = [outside, inside, *(side for tenant in tenants for side in (tenant.outside, tenant.inside))]
    provisioning = _read_provisioning(root.table("provisioning"), sides) if "provisioning" in root else None

    router = root.table("router", required=False).declared(schema.ROUTER)
    graph = router["graph"] and (root.path.parent / router["graph"]).absolute()
    for key in ("workers", "poll"):
        if graph and router[key]:
            router.fail(key, "it is for the generated graph; in your own, use MODE, WORKERS and POLL")
    return router.build(
        Host, outside=outside, inside=inside, provisioning=provisioning, tenants=tenants, graph=graph
    )
