"""Reads the operator's half of a site file, which holds no secret."""

import re
from dataclasses import replace
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import devices
from enclavegw.devices import Side
from enclavegw.site import stages, values
from enclavegw.site.model import Host, Listening, Tenant
from enclavegw.site.table import Table

FORMAT_VERSION = 1
MOST_TENANTS, MOST_WORKERS, MOST_CLIENTS = 100, 16, 10_000
USUAL_TUNNELS, MOST_TUNNELS = 1000, 10_000
USUAL_METRICS = values.Port("127.0.0.1", 9750)
SIDE_KEYS = ("interface", "address", "gateway", "mac", "mtu")

# A failsafe device's parts are named by dev() alone, since its exec() would run a command.
_interface = values.matching(
    rf"\w[\w.-]{{0,14}}|({devices.PCI_ADDRESS}|{devices.VMBUS_ID}|net_\w+)(,[\w=.:/,-]+)?"
    r"|net_failsafe\w*(,dev\([\w=.:/,-]+\)|,\w+=[\w:]+)+",
    "a name such as eth0, a PCI address, a VMBus UUID, or a DPDK device string",
)
_mac = values.matching(r"[\da-fA-F]{2}([:-][\da-fA-F]{2}){5}", "an Ethernet address such as 02:00:00:00:00:01")


def read_root(path: Path) -> Table:
    root = Table.read(path)
    if root.get("version", lambda value: str(value).strip(), str(FORMAT_VERSION)) != str(FORMAT_VERSION):
        root.fail("version", f"expected {FORMAT_VERSION}; the file is for a later release")
    root.allow(
        "version",
        "router",
        "outside",
        "inside",
        "provisioning",
        "tenant",
        "tunnel",
        "endpoint",
        "function",
        "application",
        "clients",
        "policy",
    )
    return root


def _read_side(table: Table, usual: Side | None = None) -> Side:
    """A tenant's inside is on the usual one's interface unless it names another."""
    table.allow(*SIDE_KEYS, *(["vlan"] if usual else []))
    mac = table.get("mac", _mac, None)
    side = Side(
        table.get("interface", _interface, usual.interface) if usual else table.need("interface", _interface),
        table.get("address", values.interface_address, usual.address)
        if usual
        else table.need("address", values.interface_address),
        table.get("gateway", values.address, usual.gateway if usual and "address" not in table else None),
        mac and mac.lower().replace("-", ":"),
        table.get("mtu", values.whole_number(1280, 9216), None),
        table.get("vlan", values.whole_number(1, 4094), None),
    )
    if side.interface.startswith("net_vdev_netvsc") and ",iface=" not in side.interface:
        table.fail("interface", "expected the interface that it is for, as in net_vdev_netvsc0,iface=eth1")
    network = side.address.network
    if network.prefixlen < 31 and side.address.ip in (network.network_address, network.broadcast_address):
        table.fail("address", f"expected the gateway's own address, such as {network[1]}/{network.prefixlen}")
    if mac and int(mac[:2], 16) % 2:
        table.fail("mac", "expected one station's address, not a multicast one")
    if side.gateway == side.address.ip:
        table.fail("gateway", "expected the next router's address, not this gateway's own")
    if usual and side.interface == usual.interface:
        for key in ("mac", "mtu"):
            if key in table:
                table.fail(
                    key, f"it belongs to the port, so give it in [inside] for all tenants on {usual.interface}"
                )
        return replace(side, mac=usual.mac, mtu=usual.mtu)
    if usual and not mac and not devices.is_kernel_interface(side):
        table.fail("mac", "it is needed for a tenant's own DPDK device")
    return side


def read_listening(table: Table, key: str, usual: values.Port | None = None) -> Listening:
    address = table.get(key, values.port, usual) if usual else table.need(key, values.port)
    return Listening(address, table.get("listen", values.port, address))


def element_name(tenant: str) -> str:
    return "tenant_" + re.sub(r"\W", "_", tenant)


def _read_tenant(name: str, table: Table, outside: Side, inside: Side) -> Tenant:
    table.allow("public_key", "outside_address", "inside", "max_tunnels", "max_functions", "max_clients")
    address = table.get(
        "outside_address", lambda value: values.address(values.text(value).partition("/")[0]), outside.address.ip
    )
    if address == outside.gateway:
        table.fail("outside_address", "expected an address of this gateway's, not the next router's")
    own = _read_side(table.table("inside"), inside) if "inside" in table else inside
    if own.interface == outside.interface:
        table.table("inside").fail("interface", "expected another than the outside's")
    return Tenant(
        name,
        table.need("public_key", values.public_key),
        replace(outside, address=IPv4Interface((address, outside.address.network.prefixlen))),
        own,
        table.get("max_tunnels", values.whole_number(1, MOST_TUNNELS), USUAL_TUNNELS),
        table.get("max_functions", values.whole_number(0, stages.MOST_FUNCTIONS), 0),
        table.get("max_clients", values.whole_number(0, MOST_CLIENTS), 0),
    )


def clash(old: Tenant, new: Tenant) -> tuple[str | None, str] | None:
    """Why one gateway cannot have both: the key at fault, and what the first has."""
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
    for name, table in root.named("tenant", MOST_TENANTS):
        new = _read_tenant(name, table, outside, inside)
        for old in tenants:
            if found := clash(old, new):
                table.fail(found[0], f"tenant {old.name} has {found[1]}")
        tenants.append(new)
    return tuple(tenants)


def _metrics(value: object) -> values.Port | None:
    if str(value).strip().lower() in ("off", "false", "no"):
        return None
    spelling = str(value).strip().removeprefix(":")
    return values.port(f"{USUAL_METRICS.host}:{spelling}" if spelling.isdigit() else value, USUAL_METRICS.number)


def _read_router(root: Table) -> tuple[Path | None, values.Port | None, int, bool]:
    if "router" not in root:
        return None, USUAL_METRICS, 0, False
    table = root.table("router")
    table.allow("graph", "metrics", "workers", "poll")
    graph = table.get("graph", lambda value: (root.path.parent / values.text(value)).absolute(), None)
    workers, poll = (
        table.get("workers", values.whole_number(0, MOST_WORKERS), 0),
        table.get("poll", values.flag, False),
    )
    if graph and (workers or poll):
        table.fail(
            "workers" if workers else "poll",
            "it is for the generated graph; in your own, use MODE, WORKERS and POLL",
        )
    return graph, table.get("metrics", _metrics, USUAL_METRICS), workers, poll


def read_host(root: Table) -> Host:
    outside, inside = _read_side(root.table("outside")), _read_side(root.table("inside"))
    if outside.interface == inside.interface:
        root.table("inside").fail("interface", "expected another than the outside's")
    if "provisioning" not in root:
        if "tenant" in root:
            root.fail(
                "tenant", "tenants need a [provisioning] table, with the address at which they reach this host"
            )
        return Host(outside, inside, None, (), *_read_router(root))
    table = root.table("provisioning")
    table.allow("address", "listen")
    host = Host(
        outside, inside, read_listening(table, "address"), _read_tenants(root, outside, inside), *_read_router(root)
    )
    routers = {str(side.address.ip) for tenant in host.tenants for side in (tenant.outside, tenant.inside)}
    if table.need("address", values.port).host in routers | {str(outside.address.ip), str(inside.address.ip)}:
        table.fail(
            "address", "expected an address of the host's kernel; the router, which has this one, speaks no TCP"
        )
    return host
