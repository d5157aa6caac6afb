"""Reads the tables of kernel mode: [kernel], and what a [tenant.NAME] changes of it."""

import hashlib
import re
from ipaddress import IPv4Address, IPv4Interface

from enclavegw.site import schema
from enclavegw.site.network import Kernel
from enclavegw.site.table import Table


def read(root: Table) -> Kernel:
    return root.table("kernel", required=False).declared(schema.KERNEL).build(Kernel)


def _device_of(tenant: str) -> str:
    plain = re.fullmatch(r"[\w-]{1,11}", tenant)
    return "egw-" + (tenant if plain else hashlib.sha256(tenant.encode()).hexdigest()[:11])


def read_tenant(name: str, table: Table, shared: Kernel) -> Kernel:
    inside = table.table("inside", required=False)
    if "vlan" in inside:
        inside.fail("vlan", "in kernel mode, name the kernel's VLAN device as the interface, such as eth1.20")
    interface, gateways = inside.declared(schema.KERNEL_INSIDE)["interface"], inside["gateway"]
    if gateways and not interface:
        inside.fail("gateway", "it needs an interface; without one, the machine's own routes apply")
    if len({one.version for one in gateways}) < len(gateways):
        inside.fail("gateway", "expected at most one for each IP version")
    listen = table.get("outside_address", shared.listen)
    public = table.get("public_address", shared.public_address if listen == shared.listen else None)
    if not listen and (interface or not public):
        instead = "" if interface else ", or public_address under [kernel]"
        table.fail(
            "outside_address",
            f"it is missing; expected an address of this machine's for the tenant's peers{instead}",
        )
    shares_address = (IPv4Interface(one) for one in listen if isinstance(one, IPv4Address) and not interface)
    return Kernel(
        listen,
        table.get("device", _device_of(name) if interface else shared.device),
        public,
        shared.mtu,
        interface,
        inside.get("address", next(shares_address, None)),
        gateways,
    )


def clash(old: Kernel, new: Kernel) -> tuple[str, str] | None:
    if not old.listen or not new.listen or set(old.listen) & set(new.listen):
        return "outside_address", "this address too; each needs its own"
    if old.inside_interface == new.inside_interface:
        return "inside", "this link too; each needs an interface of its own"
    if old.device == new.device:
        return "device", "this device too"
    for one, other in ((old, new), (new, old)):
        if one.inside_address and one.inside_address.ip in other.listen:
            return "inside", "this address too; an inside address cannot be another tenant's outside address"
    if (
        old.inside_address
        and new.inside_address
        and old.inside_address.ip == new.inside_address.ip
        and not (old.inside_interface and new.inside_interface)
    ):
        return "inside", "this address too, so both need an interface"
    return None
