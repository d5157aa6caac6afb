"""Finds the machine's own networks that a tunnel would take over, such as a container bridge in a remote subnet."""

from collections.abc import Iterable

from enclavegw.guard import subnets
from enclavegw.guard.interfaces import Interfaces
from enclavegw.site.model import TunnelSubnets

CLASH_CURE = "correct the subnets, or add that network to local_subnets"


def clashes(tunnels: Iterable[TunnelSubnets]) -> list[str]:
    tunnels, interfaces = list(tunnels), Interfaces()
    local = {one for tunnel in tunnels for one in tunnel.local if one.prefixlen}
    remote = {one for tunnel in tunnels if not tunnel.device for one in tunnel.remote if one.prefixlen}
    is_remote = subnets.overlap_test(remote)
    return [
        f"{name} is on {one.network}, which overlaps a remote subnet, so the tunnel takes that network's traffic"
        for name, one in interfaces.all_addresses()
        if is_remote(one.network) and not interfaces.is_tunnel(name) and not subnets.within([one.network], local)
    ]
