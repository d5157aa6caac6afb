"""IP addresses and traffic selectors.

C++: wire/address.hh, wire/sa.hh"""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

from enclavegw.wire.codec import U16, U64


class Address(NamedTuple):
    """The bits are left-aligned. Version 0 stands for no address."""

    high: U64 = 0
    low: U64 = 0
    version: U64 = 0

    @classmethod
    def ipv4(cls, address: IPv4Address | int | None) -> "Address":
        return cls() if address is None else cls(high=int(address) << 32, version=4)

    @classmethod
    def of(cls, address: IPv4Address | IPv6Address | None) -> "Address":
        return cls.ipv6(int(address)) if isinstance(address, IPv6Address) else cls.ipv4(address)

    @classmethod
    def ipv6(cls, address: int) -> "Address":
        return cls(*divmod(address, 1 << 64), version=6)


class Selector(NamedTuple):
    prefix: Address
    prefix_length: U16
    protocol: U16
    first_port: U16
    last_port: U16

    @property
    def network(self) -> IPv4Network | IPv6Network:
        if self.prefix.version == 4:
            return IPv4Network((self.prefix.high >> 32, self.prefix_length), strict=False)
        return IPv6Network((self.prefix.high << 64 | self.prefix.low, self.prefix_length), strict=False)
