"""Two sites in a lab, each a host behind a gateway that runs a graph from configs/."""

import secrets
from dataclasses import dataclass

from enclavegw.devices import dpdk_arguments
from enclavegw.installation import Driver
from enclavegw_lab.namespaces import Lab, Namespace
from enclavegw_lab.router import Router


@dataclass
class Site:
    """Site n is 10.n.0.0/16, and its gateway's outer address is 192.0.2.n."""

    number: int
    host: Namespace
    gateway: Namespace
    key: str  # what it sends with

    @classmethod
    def make(cls, lab: Lab, number: int) -> "Site":
        site = cls(number, lab.namespace(), lab.namespace(), secrets.token_hex(36))
        lab.link(site.host, "eth0", site.gateway, "inside")
        site.host.run(f"ip address add {site.host_address}/16 dev eth0")
        site.host.run(f"ip route add default via 10.{number}.0.1")
        return site

    @property
    def host_address(self) -> str:
        return f"10.{self.number}.0.2"

    def with_keys(self, graph: str, peer: "Site") -> str:
        """The keys go in the graph, since a command line is public."""
        return f"define($KEY_OUT {self.key}, $KEY_IN {peer.key});\n{graph}"

    def defines(self, peer: "Site") -> dict[str, object]:
        return {
            "OUTSIDE_MAC": f"02:00:00:00:00:{self.number:02x}",
            "OUTSIDE_IP": f"192.0.2.{self.number}",
            "INSIDE_MAC": f"02:00:00:00:01:{self.number:02x}",
            "INSIDE_IP": f"10.{self.number}.0.1",
            "INSIDE_NET": f"10.{self.number}.0.0/16",
            "PEER": f"192.0.2.{peer.number}",
            "REMOTE_NET": f"10.{peer.number}.0.0/16",
            "SPI_IN": 0x1000 + self.number,
            "SPI_OUT": 0x1000 + peer.number,
        }

    def start(self, driver: Driver, backend: str | None, graph: str, peer: "Site") -> Router:
        devices = [f"net_af_packet{i},iface={name},framecnt=1024" for i, name in enumerate(("outside", "inside"))]
        return Router(
            driver,
            self.with_keys(graph, peer),
            backend=backend,
            options=dpdk_arguments(devices),
            defines=self.defines(peer),
            wrapper=self.gateway.wrapper,
        )


def two_sites(lab: Lab) -> tuple[Site, Site]:
    left, right = Site.make(lab, 1), Site.make(lab, 2)
    lab.link(left.gateway, "outside", right.gateway, "outside")
    return left, right
