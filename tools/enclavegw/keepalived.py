"""Writes keepalived's configuration for one machine of a standby pair.

keepalived and `up` meet at a TUN device that carries no packets. `up` keeps the device up while the gateway is
healthy, and the device goes when `up` ends. keepalived tracks the device, and gives it an address while this
machine is the VRRP master. Both sides read the kernel's present state, so neither can miss a message."""

from collections.abc import Iterable
from ipaddress import IPv4Address, ip_interface

from enclavegw import Failure
from enclavegw.guard.interfaces import Interfaces, checked_name
from enclavegw.site.model import Host, Standby
from enclavegw.site.network import Kernel
from enclavegw.site.standby import shared_addresses
from enclavegw.values import IPAddress, IPInterface

MASTER_ADDRESS = IPv4Address("192.0.0.8")  # the dummy address of RFC 7600

TEMPLATE = """\
# Written by `enclavegw keepalived` for the machine {own}. Run that again after the site file's addresses change.
global_defs {{
    vrrp_version 3
    dynamic_interfaces    # {device} exists only while `enclavegw up` runs
}}

vrrp_instance enclavegw_{pair.virtual_router_id} {{
    interface {interface}
    virtual_router_id {pair.virtual_router_id}
    advert_int {seconds:g}
    unicast_src_ip {own}
    unicast_peer {{
        {other}
    }}

    # Each change of machine sets all tunnels up anew, so one that comes back stays the standby.
    state BACKUP
    nopreempt

    # After both have been master, the one that remains tells the neighbours where the addresses are.
    higher_prio_send_advert true
    garp_master_refresh 2

    # The device is up while the gateway is healthy. This address on it makes the gateway the active one.
    virtual_ipaddress {{
        {marker}/32 dev {device} scope host
    }}
{shared}}}
"""


def device_name(pair: Standby) -> str:
    return f"egwvrrp{pair.virtual_router_id}"


def own_index(pair: Standby) -> int:
    """Returns which of the two machines this one is."""
    own = {one.ip for _, one in Interfaces().all_addresses()}
    found = [index for index, machine in enumerate(pair.machines) if machine in own]
    if len(found) != 1:
        has = "both" if found else "neither"
        raise Failure(f"standby.machines: this machine has {has} of {' and '.join(map(str, pair.machines))}")
    return found[0]


def _interface_for(address: IPAddress, own: Iterable[tuple[str, IPInterface]]) -> str | None:
    on_link = [(one.network.prefixlen, name) for name, one in own if address in one.network and name != "lo"]
    return max(on_link)[1] if on_link else None


def _shared(host: Host, own: list[tuple[str, IPInterface]], usual: str) -> Iterable[str]:
    """A tenant's own link may have no other address. Its failure is no reason to move every tenant."""
    networks = [host.network, *(tenant.network for tenant in host.tenants)]
    of_tenants = [one for one in networks if isinstance(one, Kernel) and one.inside_interface]
    for network in (one for one in of_tenants if one.inside_address):
        yield f"{network.inside_address} dev {checked_name(network.inside_interface)} no_track"
    for address, interface in moving_addresses(host).items():
        if not interface:
            yield f"{ip_interface(address)} dev {checked_name(_interface_for(address, own) or usual)}"


def missing_addresses(host: Host) -> list[IPAddress]:
    """Returns those that keepalived should have given this machine, if it is the active one."""
    if not host.standby or not isinstance(host.network, Kernel):
        return []
    own = {one.ip for _, one in Interfaces().all_addresses()}
    return [one for one in moving_addresses(host) if one not in own]


def moving_addresses(host: Host) -> dict[IPAddress, str]:
    return (
        shared_addresses(host.standby, [host.network, *(one.network for one in host.tenants)])
        if host.standby
        else {}
    )


def configuration(host: Host) -> str:
    if (pair := host.standby) is None:
        raise Failure("the site file has no [standby] table")
    index = own_index(pair)
    moving = moving_addresses(host)
    own = [(name, one) for name, one in Interfaces().all_addresses() if one.ip not in moving]
    interface = checked_name(next(name for name, one in own if one.ip == pair.machines[index]))
    lines = list(_shared(host, own, interface)) if isinstance(host.network, Kernel) else []
    shared = "".join(f"        {line}\n" for line in lines)
    return TEMPLATE.format(
        pair=pair,
        own=pair.machines[index],
        other=pair.machines[1 - index],
        interface=interface,
        device=device_name(pair),
        marker=MASTER_ADDRESS,
        seconds=pair.advertisement_ms / 1000,
        shared=shared
        and f"\n    # VRRP does not advertise these, so the machines' lists may differ during a change.\n"
        f"    virtual_ipaddress_excluded {{\n{shared}    }}\n",
    )
