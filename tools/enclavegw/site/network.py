"""How a gateway, or one of its tenants, is on the network: in port mode or in kernel mode."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface

from enclavegw.devices import Side
from enclavegw.values import IPAddress, IPNetwork


@dataclass(frozen=True)
class Ports:
    """Port mode, in which the graph has two DPDK ports with addresses of their own."""

    outside: Side
    inside: Side
    public_address: IPAddress | None = None

    @property
    def listen(self) -> tuple[IPAddress, ...]:
        return (self.outside.address.ip,)

    @property
    def inside_address(self) -> IPv4Interface:
        return self.inside.address

    def reaches_inside(self, network: IPNetwork) -> bool:
        return self.inside.gateway is not None or network.overlaps(self.inside.address.network)

    def peer_error(self, peer: IPAddress) -> str | None:
        if not isinstance(peer, IPv4Address):
            return "expected IPv4; only kernel mode has IPv6"
        if peer not in self.outside.address.network and self.outside.gateway is None:
            return f"it is not on {self.outside.address.network}, so [outside] needs a gateway"
        return None


@dataclass(frozen=True)
class Kernel:
    """Kernel mode, in which the graph has the kernel's sockets and a TUN device. Only a tenant has an inside."""

    listen: tuple[IPAddress, ...]  # none for all
    device: str
    public_address: IPAddress | None
    mtu: int
    inside_interface: str = ""  # none if the tenant shares the machine's routes
    inside_address: IPv4Interface | None = None
    inside_gateways: tuple[IPAddress, ...] = ()

    def reaches_inside(self, network: IPNetwork) -> bool:
        """Only the kernel's routes can say otherwise."""
        return True

    def peer_error(self, peer: IPAddress) -> str | None:
        if self.listen and all(one.version != peer.version for one in self.listen):
            return f"it is IPv{peer.version}, and the gateway listens at no such address"
        return None


Network = Ports | Kernel


def called_address(network: Network, version: int | None = None) -> IPAddress | None:
    """Returns the address that peers call, if the site file gives one of that IP version."""
    given = (network.public_address, *network.listen)
    return next((one for one in given if one and version in (None, one.version)), None)


class OnNetwork:
    """A base of the classes that have a network."""

    network: Network

    @property
    def gateway_name(self) -> str:
        """The name by which a tenant's policy and its enclaves know the gateway."""
        return str(next(iter(self.network.listen), self.network.public_address or "this machine"))

    @property
    def outside(self) -> Side:
        assert isinstance(self.network, Ports)
        return self.network.outside

    @property
    def inside(self) -> Side:
        assert isinstance(self.network, Ports)
        return self.network.inside
