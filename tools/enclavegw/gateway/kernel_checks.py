"""What a gateway in kernel mode checks of its machine before it changes anything."""

from collections.abc import Iterable

from enclavegw import Failure, devices, inheritance, ipsec_ports, warn
from enclavegw.guard.clashes import CLASH_CURE, clashes
from enclavegw.guard.interfaces import Interfaces
from enclavegw.site.model import Host, Tenant, TunnelSubnets
from enclavegw.site.network import Kernel
from enclavegw.udp_ports import IKE_PORT, NAT_TRAVERSAL_PORT


def _warn_of_missing_addresses(network: Kernel) -> None:
    own = {one.ip for _, one in Interfaces().all_addresses()}
    for address in (*network.listen, *([network.inside_address.ip] if network.inside_address else [])):
        if address not in own:
            warn(f"this machine does not have {address} now; an address behind a NAT goes in public_address")


def warn_of_clashes(tunnels: Iterable[TunnelSubnets]) -> None:
    warn(*(f"{text}; {CLASH_CURE}" for text in clashes(tunnels)))


def check_tenants(host: Host, tenants: Iterable[Tenant]) -> None:
    for tenant in tenants:
        if isinstance(network := tenant.network, Kernel):
            if network.inside_interface and not devices.interface_index(network.inside_interface):
                raise Failure(f"tenant.{tenant.name}.inside.interface: there is no {network.inside_interface}")
            if not host.standby:
                _warn_of_missing_addresses(network)


def check_at_start(host: Host) -> None:
    networks = [tenant.network for tenant in host.tenants] if host.provisioning else [host.network]
    for network in (one for one in networks if isinstance(one, Kernel)):
        if not inheritance.shared.is_set():  # or else the old build hands its sockets over
            ipsec_ports.check_free(network.listen, (IKE_PORT, NAT_TRAVERSAL_PORT))
        if network is host.network and network.listen and not host.standby:
            _warn_of_missing_addresses(network)
    check_tenants(host, host.tenants)
