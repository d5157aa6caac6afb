"""What stays outside the tunnels on a machine with a TUN device, although a remote subnet has its address: IKE and
ESP, logins, provisioning and DHCP."""

from collections.abc import Iterable, Set
from ipaddress import ip_network

from enclavegw.guard.firewall import IP, Table
from enclavegw.guard.record import Flow
from enclavegw.guard.routing import IPPROTO, Rule
from enclavegw.iproute import BYPASS
from enclavegw.udp_ports import ENDPOINT_PORT, IKE_PORT, NAT_TRAVERSAL_PORT
from enclavegw.values import IPNetwork

NEVER_ROUTED = frozenset(
    ip_network(one)
    for of_version in (
        ("0.0.0.0/32", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32"),
        ("::/127", "fe80::/10", "ff00::/8"),
    )
    for one in of_version
)
DHCP_SERVER, DHCP_CLIENT = 67, 68
SYN, NOT_SYN = "tcp flags & (syn | ack) == syn", "tcp flags & (syn | ack) != syn"
MARK_CONNECTION, MARK_PACKET = f"ct mark set ct mark | {BYPASS}", f"meta mark set meta mark | {BYPASS}"
MARKED_CONNECTION = f"ct mark & {BYPASS} == {BYPASS}"

# What the router's sockets send, and what they are to receive. ESP is protocol 50.
IPSEC_SENT = f"meta mark & {BYPASS} == {BYPASS} meta l4proto {{ 17, 50 }}"
IPSEC_RECEIVED = (
    f"udp dport {{ {IKE_PORT}, {NAT_TRAVERSAL_PORT}, {ENDPOINT_PORT} }}",
    "meta l4proto 50",
    "icmp type destination-unreachable icmp code frag-needed",
    "icmpv6 type packet-too-big",
)
# For rp_filter.
MARK_IPSEC_RECEIVED = tuple(f"{match} fib daddr type local {MARK_PACKET}" for match in IPSEC_RECEIVED)


def _match(flow: Flow, peer: str, own: str) -> str:
    """Returns an nftables match. One of `peer` and `own` is `s` for source, and the other is `d` for
    destination."""
    own_port = f" {flow.protocol} {own}port {flow.own_port}" if flow.own_port else ""
    return f"{IP[flow.peer.version]} {peer}addr {flow.peer} {flow.protocol} {peer}port {flow.peer_port}{own_port}"


def accepting(flows: Iterable[Flow]) -> tuple[list[str], list[str]]:
    """Returns rules for the input hook and for the output hook. They do not depend on the connection tracker, which
    may have forgotten a flow, or never seen its start."""
    received, sent = [f"{match} accept" for match in IPSEC_RECEIVED], [f"{IPSEC_SENT} accept"]
    for flow in flows:
        received.append(f"{_match(flow, 's', 'd')}{f' {NOT_SYN}' if flow.protocol == 'tcp' else ''} accept")
        sent.append(f"{_match(flow, 'd', 's')} accept")
    return received, sent


def marking(
    table: Table, remote: Set[IPNetwork], ssh_ports: Set[int], open_ports: Set[int], flows: Iterable[Flow]
) -> tuple[list[str], list[str]]:
    """Returns rules for packets that arrive outside the tunnels, and for those that leave. They mark a connection
    that may stay outside, and its packets with it, before they are routed. Anyone may connect to the `open_ports`.
    The table needs the sets of its local subnets."""
    table.subnet_sets("remote", remote)
    table.subnet_sets("narrow", (one for one in remote if one.prefixlen))
    table.set("ssh", "inet_service", ssh_ports)
    table.set("open", "inet_service", open_ports)
    called = [f"{ip} saddr != @narrow{version} tcp dport @ssh {MARK_CONNECTION}" for version, ip in IP.items()]
    table.chain("called", [f"tcp dport @open {MARK_CONNECTION}", *called])
    arriving = [
        f'iifname != "lo" {ip} saddr @remote{version} {ip} saddr != @local{version} {SYN} ct state new '
        "fib daddr type local jump called"
        for version, ip in IP.items()
    ]
    leaving = [f"{_match(flow, 'd', 's')} {MARK_CONNECTION}" for flow in flows]
    return [*arriving, f"{MARKED_CONNECTION} {MARK_PACKET}"], [*leaving, f"{MARKED_CONNECTION} {MARK_PACKET}"]


def dhcp(peer: str, own: str) -> str:
    return f"udp {peer}port {DHCP_SERVER} udp {own}port {DHCP_CLIENT}"


def flow_selector(flow: Flow) -> str:
    own_port = f" sport {flow.own_port}" if flow.own_port else ""
    return f"iif lo to {flow.peer} {IPPROTO[flow.protocol]} dport {flow.peer_port}{own_port}"


def answering(priority: int, ports: Iterable[int], action: str) -> list[Rule]:
    """The kernel routes an answer before nftables can mark it. With no TUN device that must not fail, so these
    ports skip the guard's routes, and nftables drops what it has not marked."""
    return [Rule(priority, f"iif lo {IPPROTO['tcp']} sport {port}", action) for port in sorted(ports)]


DHCP_SELECTOR = f"iif lo {IPPROTO['udp']} sport {DHCP_CLIENT} dport {DHCP_SERVER}"
