"""What `enclavegw doctor` checks for a gateway in kernel mode."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from enclavegw import Failure, devices, ipsec_ports, own_addresses
from enclavegw.guard import firewall, forwarding
from enclavegw.guard.clashes import CLASH_CURE, clashes
from enclavegw.guard.interfaces import Interfaces
from enclavegw.iproute import run_tool
from enclavegw.operating.finding import Finding, error, ok, warning
from enclavegw.site.model import Host, Site
from enclavegw.site.network import Kernel
from enclavegw.udp_ports import IKE_PORT, NAT_TRAVERSAL_PORT

ROUTERS = ("click", "miniclick")
RUNNING = ok("UDP ports", f"a running gateway has {IKE_PORT} and {NAT_TRAVERSAL_PORT}")
MAX_PEERS = 10  # that are named


def _tun() -> Finding:
    if os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return ok("TUN", "/dev/net/tun can be opened")
    return error("TUN", "/dev/net/tun cannot be opened", "modprobe tun; in a container, pass the device in")


def _ports(networks: list[Kernel]) -> Finding:
    both = f"{IKE_PORT} and {NAT_TRAVERSAL_PORT}"
    try:
        for network in networks:
            ipsec_ports.check_free(network.listen, (IKE_PORT, NAT_TRAVERSAL_PORT))
    except ipsec_ports.InUse as in_use:
        if in_use.holder in ROUTERS:
            return RUNNING
        text, _, cure = str(in_use).partition("; ")
        return error("UDP ports", text, cure)
    except Failure as failure:
        return warning("UDP ports", f"not checked, since {failure}")
    return ok("UDP ports", f"{both} are free")


def _addresses(networks: list[Kernel], shared: bool) -> Iterator[Finding]:
    own = {one.ip for _, one in Interfaces().all_addresses()}
    for network in networks:
        for address in (one for one in network.listen if one not in own and not shared):
            yield error("addresses", f"this machine lacks {address}", "behind a NAT, give it as public_address")
        if network.inside_interface and not devices.interface_index(network.inside_interface):
            yield error("interfaces", f"there is no {network.inside_interface}", "`ip link` lists them")


def _firewall(device: str) -> Iterator[Finding]:
    """Only a chain's policy is read, since its rules may well accept the gateway's traffic."""
    to_accept = {
        "input": f"UDP ports {IKE_PORT} and {NAT_TRAVERSAL_PORT}, and ESP (protocol 50)",
        "forward": f"what comes from {device} and what goes to it",
    }
    with suppress(Failure):
        listed = json.loads(run_tool("nft", "--json", "list", "chains"))["nftables"]
        for chain in (one["chain"] for one in listed if "chain" in one):
            if chain.get("policy") == "drop" and (wanted := to_accept.get(chain["hook"])):
                name = " ".join(chain[key] for key in ("family", "table", "name"))
                yield warning("firewall", f"the chain {name} drops by default", f"check that it accepts {wanted}")


def _devices(names: Iterable[str]) -> Iterator[Finding]:
    interfaces = Interfaces()
    for name in sorted(set(names) & set(interfaces.names())):
        if not interfaces.is_tunnel(name):
            yield error(
                "devices", f"{name} exists, and is not a gateway's TUN device", "give `device` another name"
            )


def _tunnels(site: Site) -> Iterator[Finding]:
    for text in clashes(one.subnets for one in site.tunnels):
        yield warning("subnets", text, CLASH_CURE)
    unreachable = {one.peer for one in site.tunnels if one.peer and not own_addresses.route_to(one.peer)}
    for peer in sorted(map(str, unreachable))[:MAX_PEERS]:
        yield error("routes", f"this machine has no route to the peer {peer}", "`ip route` lists its routes")


def _guard(running: bool) -> Iterator[Finding]:
    with suppress(Failure):
        if not running and firewall.loaded():
            text = "a guard is up with no gateway running, and drops its tunnels' traffic"
            yield warning("guard", text, "start the gateway, or lift the guard with `enclavegw release`")


def examine(host: Host, site: Site | None) -> Iterator[Finding]:
    """`site` is None for an operator's file, whose tunnels are the tenants'."""
    if not isinstance(host.network, Kernel):
        return
    every = [tenant.network for tenant in host.tenants] or [host.network]
    networks = [one for one in every if isinstance(one, Kernel)]
    yield _tun()
    yield (ports := _ports(networks))
    yield from _guard(running=ports is RUNNING)
    tunnels = site.tunnels if site else ()
    yield from _devices([*(one.device for one in networks), *(one.device for one in tunnels)])
    yield from _tunnels(site) if site else ()
    yield from _addresses(networks, shared=host.standby is not None)
    yield ok(
        "forwarding", "on" if forwarding.is_on(4) else "off for other traffic; `up` turns it on for the tunnels"
    )
    yield from _firewall(", ".join(one.device for one in networks))
