"""The guard keeps the kernel from carrying a tunnel's traffic in the clear, also after its process has ended.

A `record` says what is guarded. The modules named `*_rules` turn a record into an nftables table, which `firewall`
loads, and into policy routing, which `routing` installs. A running process holds its guards through a `manager`:
`port_mode`, `kernel_mode` or `endpoint`. The last two also route the tunnels' traffic into a `tun_device`.
`offline` installs and removes guards for `enclavegw guard` and `enclavegw release`."""

from pathlib import Path

from enclavegw.guard.endpoint import EndpointGuard
from enclavegw.guard.kernel_mode import KernelGuard
from enclavegw.guard.manager import GatewayGuard
from enclavegw.guard.port_mode import PortGuard
from enclavegw.site.model import Host
from enclavegw.site.network import Kernel

__all__ = ["EndpointGuard", "GatewayGuard", "KernelGuard", "gateway_guard"]


def gateway_guard(host: Host, state_folder: Path) -> GatewayGuard:
    return (
        KernelGuard(host, host.network, state_folder)
        if isinstance(host.network, Kernel)
        else PortGuard(host, state_folder)
    )
