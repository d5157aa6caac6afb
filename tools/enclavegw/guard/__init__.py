"""The guard keeps the kernel from carrying a tunnel's traffic in the clear, also after its process has ended.

A `record` says what is guarded. `gateway_rules` and `endpoint_rules` turn a record into an nftables table, which
`firewall` loads, and into policy routing, which `routing` installs. A running process holds its guards through a
`manager`. `offline` installs and removes them for `enclavegw guard` and `enclavegw release`."""

from enclavegw.guard.endpoint import EndpointGuard
from enclavegw.guard.gateway import GatewayGuard

__all__ = ["EndpointGuard", "GatewayGuard"]
