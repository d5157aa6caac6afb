"""Reads the tables of port mode: [outside], [inside], and what a [tenant.NAME] changes of them."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv4Interface

from enclavegw import devices
from enclavegw.devices import Side
from enclavegw.site import schema
from enclavegw.site.network import Ports
from enclavegw.site.table import Table


def _read_side(table: Table, threads: int, shared: Side | None = None) -> Side:
    """For a tenant's inside, `shared` is [inside], which supplies the interface and the addresses by default."""
    inherited = {}
    if shared:
        keys = ("interface", *(() if "address" in table else ("address", "gateway")))
        inherited = {key: getattr(shared, key) for key in keys if key not in table}
    side = table.build(Side, threads=threads, **inherited)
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


def read(root: Table, threads: int) -> Ports:
    if "kernel" in root:
        root.fail("kernel", "expected this table, or [outside] and [inside], and not both")
    table = root.table("outside").declared(schema.OUTSIDE)
    outside, inside = _read_side(table, threads), _read_side(root.table("inside").declared(schema.SIDE), threads)
    if outside.interface == inside.interface:
        root.table("inside").fail(
            "interface",
            "expected another than the outside's; with one interface, leave out both tables, for kernel mode",
        )
    return Ports(outside, inside, table["public_address"])


def read_tenant(table: Table, shared: Ports) -> Ports:
    outside, inside = shared.outside, shared.inside
    address, *others = table.get("outside_address", shared.listen)
    if others or not isinstance(address, IPv4Address):
        table.fail("outside_address", "expected one IPv4 address; only kernel mode has more")
    if address == outside.gateway:
        table.fail("outside_address", "expected an address of this gateway's, not the next router's")
    if "device" in table:
        table.fail("device", "it needs kernel mode, which has no [outside] and [inside]")
    own = (
        _read_side(table.table("inside").declared(schema.TENANT_INSIDE), inside.threads, inside)
        if "inside" in table
        else inside
    )
    if own.interface == outside.interface:
        table.table("inside").fail("interface", "expected another than the outside's")
    public = table.get("public_address", shared.public_address if address == outside.address.ip else None)
    return Ports(replace(outside, address=IPv4Interface((address, outside.address.network.prefixlen))), own, public)


def clash(old: Ports, new: Ports) -> tuple[str, str] | None:
    same_port = old.inside.interface == new.inside.interface
    if old.outside == new.outside:
        return "outside_address", "this address too; each needs its own"
    if same_port and old.inside.vlan == new.inside.vlan:
        return "inside", "this link too; each needs a vlan or an interface of its own"
    if same_port and (old.inside.mac, old.inside.mtu) != (new.inside.mac, new.inside.mtu):
        return "inside", "this interface with another mac or mtu"
    return None
