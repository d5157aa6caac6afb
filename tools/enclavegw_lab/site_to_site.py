"""Three namespaces: a host, its gateway, and an IKEv2 peer."""

from enclavegw_lab.namespaces import Lab, Namespace

FAR_HOST = "10.2.0.2"


def make_hosts(lab: Lab) -> tuple[Namespace, Namespace, Namespace]:
    """Returns the namespaces of the host, the gateway and the peer. The peer also has the address FAR_HOST."""
    host, gateway, peer = lab.namespace(), lab.namespace(), lab.namespace()
    lab.link(host, "eth0", gateway, "eth1")
    host.run("ip address add 10.1.0.2/24 dev eth0")
    host.run("ip route add default via 10.1.0.1")
    peer.run("ip link set lo up")
    peer.run(f"ip address add {FAR_HOST}/32 dev lo")
    return host, gateway, peer


def make_router(host: Namespace, gateway_namespace: Namespace, peer: Namespace) -> None:
    """The gateway's kernel becomes the host's router to the Internet, which the peer's namespace plays."""
    gateway_namespace.run("ip address add 10.1.0.254/24 dev eth1")
    gateway_namespace.run("ip address add 198.51.100.2/24 dev eth0")
    gateway_namespace.run("ip route add default via 198.51.100.254")
    gateway_namespace.run("sysctl --quiet net.ipv4.ip_forward=1")
    peer.run("ip address add 198.51.100.254/24 dev eth0")
    host.run("ip route replace default via 10.1.0.254")
