"""A testbed whose gateway is in kernel mode, on a dual-stack router with two interfaces."""

import os
import socket
import threading

from harness.testbed import OURS, Echo, SiteTestbed, family_of, kernel_site

OURS6, THEIRS6, HOST6, FAR_HOST6 = "2001:db8::1", "2001:db8::7", "fd01::2", "fd02::2"
INTERNET, INTERNET6 = "203.0.113.9", "2001:db8:9::9"  # the peer's namespace has these too
BOTH = {"local_subnets": ["10.1.0.0/24", "fd01::/64"], "remote_subnets": ["10.2.0.0/16", "fd02::/64"]}
BOTH_AT_PEER = {"local_ts": "10.2.0.0/16, fd02::/64", "remote_ts": "10.1.0.0/24, fd01::/64"}


def add_addresses(namespace, interface, *addresses):
    namespace.ip(*(f"address add {one} dev {interface}{' nodad' * (':' in one)}" for one in addresses))


def transfer(sender, source, receiver, destination, size=2 << 20):
    """Sends random bytes over TCP, in writes that the kernel merges, and checks that they arrive."""
    family, payload = family_of(destination), os.urandom(size)
    with (
        sender.open_socket(family, socket.SOCK_STREAM) as client,
        receiver.open_socket(family, socket.SOCK_STREAM) as server,
    ):
        server.bind((destination, 0))
        server.listen()
        client.bind((source, 0))
        client.settimeout(30)
        client.connect(server.getsockname())
        writer = threading.Thread(target=client.sendall, args=[payload])
        writer.start()
        with server.accept()[0] as accepted, accepted.makefile("rb") as stream:
            accepted.settimeout(30)
            assert stream.read(size) == payload
        writer.join()


def transfer_both_ways(near, far):
    """Each end is a namespace and an address."""
    transfer(*near, *far)
    transfer(*far, *near)


class KernelTestbed(SiteTestbed):
    """The peer's namespace is also the default router, and the Internet. The gateway's kernel does not forward."""

    def __init__(self, lab, installation, driver, backend):
        super().__init__(lab, installation, driver, backend)
        self.machine = self.gateway_namespace
        self.join()
        self.machine.run("sysctl --quiet net.ipv4.ip_forward=0")
        add_addresses(self.host, "eth0", f"{HOST6}/64", "fe80::2/64")
        add_addresses(self.machine, "eth1", "10.1.0.1/24", "fd01::1/64", "fe80::1/64")
        add_addresses(self.machine, "eth0", f"{OURS}/24", f"{OURS6}/64", "fe80::1/64")
        add_addresses(self.peer, "eth0", "198.51.100.254/24", f"{THEIRS6}/64", "fe80::7/64")
        add_addresses(self.peer, "lo", FAR_HOST6, INTERNET, INTERNET6)
        self.host.ip("link set lo up", "route add default via fd01::1")
        self.machine.ip(
            "link set lo up", "route add default via 198.51.100.254", "route add default via fe80::7 dev eth0"
        )

    def forward_everything(self):
        """Makes the machine an ordinary router, with the Internet's routes leading back to it."""
        self.machine.run("sysctl --quiet net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
        self.peer.ip(f"route add default via {OURS}", f"route add default via {OURS6}")

    def write_site(self, tunnels=None, tables=None, **keys):
        (self.gateway.folder / "site.toml").write_text(kernel_site(tunnels or {"t": keys}, **(tables or {})))

    def start_gateway(self, tunnels=None, tables=None, **keys):
        self.write_site(tunnels, tables, **keys)
        self.gateway.start()

    def echo6(self):
        return Echo(self, (self.host, HOST6), (self.peer, FAR_HOST6))


def over_ipv6(**child):
    """Returns the keys that move `connection` to IPv6."""
    return {"local_addrs": THEIRS6, "remote_addrs": OURS6, "child": child}
