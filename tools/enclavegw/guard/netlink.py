"""The few things that the guard asks of netlink itself, because nft and ip cannot do them, or not cheaply."""

import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator

HEADER = struct.Struct("IHHII")  # length, type, flags, sequence number, sender
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP, NLA_F_NESTED = 0x1, 0x4, 0x300, 0x8000
NETLINK_NETFILTER, NFNLGRP_NFTABLES, NFT_MSG_GETRULE, NFTA_RULE_TABLE = 12, 7, 10 << 8 | 7, 1
RTM_SETLINK, RTM_NEWROUTE, RTM_DELROUTE, RTPROT_KERNEL = 19, 24, 25, 2
RTM_PROTOCOL = HEADER.size + 5  # where a route's message has that
IFLA_AF_SPEC, IFLA_INET_CONF, IPV4_DEVCONF_SRC_VMARK = 26, 1, 24
RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV4_NETCONF = 1, 5, 7, 8, 24
MAX_EVENTS = 1000  # that are read at a time


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(family: int, kind: int, flags: int, body: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, family) as kernel:
        kernel.settimeout(10)
        kernel.send(HEADER.pack(HEADER.size + len(body), kind, NLM_F_REQUEST | flags, 1, 0) + body)
        while True:
            rest = kernel.recv(1 << 16)
            while rest:
                length, kind, *_ = HEADER.unpack_from(rest)
                message, rest = rest[HEADER.size : length], rest[length + -length % 4 :]
                if kind in (NLMSG_ERROR, NLMSG_DONE):
                    if code := -struct.unpack_from("i", message)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield message


def firewall_rules(table: str) -> list[bytes]:
    """Returns the undecoded rules of an nftables table of the family ip, or none if there is no such table."""
    body = struct.pack("BBH", socket.AF_INET, 0, 0) + _attribute(NFTA_RULE_TABLE, table.encode() + b"\0")
    return list(_request(NETLINK_NETFILTER, NFT_MSG_GETRULE, NLM_F_DUMP, body))


def set_src_valid_mark(interface: str) -> None:
    """This works where /proc/sys is read-only, as it is under the units."""
    setting = _attribute(IPV4_DEVCONF_SRC_VMARK, struct.pack("I", 1))
    for kind in (IFLA_INET_CONF, socket.AF_INET, IFLA_AF_SPEC):
        setting = _attribute(NLA_F_NESTED | kind, setting)
    body = struct.pack("BHiII", socket.AF_UNSPEC, 0, socket.if_nametoindex(interface), 0, 0) + setting
    list(_request(socket.NETLINK_ROUTE, RTM_SETLINK, NLM_F_ACK, body))


class Events:
    """A subscription to the kernel's notifications of changes."""

    def __init__(self, family: int, groups: tuple[int, ...], is_relevant: Callable[[bytes], bool]) -> None:
        self._is_relevant = is_relevant
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, family)
        self._socket.bind((0, sum(1 << group - 1 for group in groups)))

    def happened(self) -> bool:
        """Whether there has been a relevant change since the last call."""
        found = False
        for _ in range(MAX_EVENTS):
            try:
                found |= self._is_relevant(self._socket.recv(64))
            except BlockingIOError:
                return found
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                found = True  # some were lost
        return True

    def close(self) -> None:
        self._socket.close()


def firewall_events() -> Events:
    return Events(NETLINK_NETFILTER, (NFNLGRP_NFTABLES,), lambda _: True)


def routing_events() -> Events:
    """Subscribes to changes of interfaces, addresses, rules, rp_filter, and routes of protocol kernel."""

    def is_relevant(message: bytes) -> bool:
        is_route = HEADER.unpack_from(message)[1] in (RTM_NEWROUTE, RTM_DELROUTE)
        return not is_route or message[RTM_PROTOCOL] == RTPROT_KERNEL

    groups = (RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV4_NETCONF)
    return Events(socket.NETLINK_ROUTE, groups, is_relevant)
