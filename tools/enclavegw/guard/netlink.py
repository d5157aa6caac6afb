"""What the guard asks of netlink through libmnl, because nft and ip cannot do it, or not cheaply."""

import ctypes
import errno
import os
import socket
from collections.abc import Callable
from contextlib import closing
from functools import cache

NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP = 0x1, 0x4, 0x300
NETLINK_NETFILTER, NFNLGRP_NFTABLES, NFT_MSG_GETRULE, NFTA_RULE_TABLE, NFPROTO_INET = 12, 7, 10 << 8 | 7, 1, 1
RTM_NEWROUTE, RTM_DELROUTE, RTPROT_KERNEL = 24, 25, 2
RTM_DST_LEN, RTM_PROTOCOL = 1, 5  # where a route's payload has those
RTM_SETLINK, IFINFOMSG_BYTES, IFLA_IFNAME, IFLA_AF_SPEC, IFLA_INET_CONF = 19, 16, 3, 26, 1
IPV4_DEVCONF = {"forwarding": 1, "rp_filter": 8, "src_valid_mark": 24}  # from linux/ip.h
RTNLGRP_LINK = 1
RTNLGRP_IPV4 = (5, 7, 8, 24)  # addresses, routes, rules and settings
RTNLGRP_IPV6 = (9, 11, 19, 25)
MNL_CB_OK = 1
BUFFER_BYTES = 1 << 16
MAX_EVENTS = 1000  # that are read at a time

Visit = Callable[[int, bytes], object]  # takes a message's type and its payload


class _Header(ctypes.Structure):
    _fields_ = (("length", ctypes.c_uint32), ("type", ctypes.c_uint16), ("flags", ctypes.c_uint16))


_Message = ctypes.POINTER(_Header)
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, _Message, ctypes.c_void_p)


@cache
def _libmnl() -> ctypes.CDLL:
    """It is loaded late, since a tenant's machine need not have it."""
    library, pointer, size = ctypes.CDLL("libmnl.so.0", use_errno=True), ctypes.c_void_p, ctypes.c_size_t
    for name, result, *arguments in (
        ("socket_open2", pointer, ctypes.c_int, ctypes.c_int),
        ("socket_bind", ctypes.c_int, pointer, ctypes.c_uint, ctypes.c_int),
        ("socket_sendto", ctypes.c_ssize_t, pointer, pointer, size),
        ("socket_recvfrom", ctypes.c_ssize_t, pointer, pointer, size),
        ("socket_close", ctypes.c_int, pointer),
        ("cb_run", ctypes.c_int, pointer, size, ctypes.c_uint, ctypes.c_uint, _Callback, pointer),
        ("nlmsg_put_header", _Message, pointer),
        ("nlmsg_put_extra_header", ctypes.POINTER(ctypes.c_uint8), _Message, size),
        ("nlmsg_get_payload", pointer, _Message),
        ("nlmsg_get_payload_len", size, _Message),
        ("attr_put_strz", None, _Message, ctypes.c_uint16, ctypes.c_char_p),
        ("attr_put_u32", None, _Message, ctypes.c_uint16, ctypes.c_uint32),
        ("attr_nest_start", pointer, _Message, ctypes.c_uint16),
        ("attr_nest_end", None, _Message, pointer),
    ):
        function = getattr(library, f"mnl_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _checked(result: int | None) -> int:
    if result is None or result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


class _Socket:
    def __init__(self, family: int, groups: tuple[int, ...] = (), flags: int = 0) -> None:
        self._buffer = ctypes.create_string_buffer(BUFFER_BYTES)
        self.handle = _checked(_libmnl().mnl_socket_open2(family, socket.SOCK_CLOEXEC | flags))
        _checked(_libmnl().mnl_socket_bind(self.handle, sum(1 << group - 1 for group in groups), 0))

    def receive(self, visit: Visit) -> bool:
        """Visits the messages of one datagram. Returns False at the end of a dump."""
        mnl, messages = _libmnl(), []

        def keep(message: "ctypes._Pointer[_Header]", _: object) -> int:
            payload = ctypes.string_at(mnl.mnl_nlmsg_get_payload(message), mnl.mnl_nlmsg_get_payload_len(message))
            messages.append((message.contents.type, payload))
            return MNL_CB_OK

        size = _checked(mnl.mnl_socket_recvfrom(self.handle, self._buffer, BUFFER_BYTES))
        more = _checked(mnl.mnl_cb_run(self._buffer, size, 0, 0, _Callback(keep), None)) == MNL_CB_OK
        for message in messages:
            visit(*message)
        return more

    def close(self) -> None:
        _libmnl().mnl_socket_close(self.handle)


def firewall_rules(table: str) -> list[bytes]:
    """Returns the undecoded rules of an nftables table of the family inet, or none if there is no such table."""
    mnl, room, rules = _libmnl(), ctypes.create_string_buffer(512), list[bytes]()
    request = mnl.mnl_nlmsg_put_header(room)
    request.contents.type, request.contents.flags = NFT_MSG_GETRULE, NLM_F_REQUEST | NLM_F_DUMP
    mnl.mnl_nlmsg_put_extra_header(request, 4)[0] = NFPROTO_INET
    mnl.mnl_attr_put_strz(request, NFTA_RULE_TABLE, table.encode())
    with closing(_Socket(NETLINK_NETFILTER)) as kernel:
        _checked(mnl.mnl_socket_sendto(kernel.handle, room, request.contents.length))
        while kernel.receive(lambda _, payload: rules.append(payload)):
            pass
    return rules


def set_ipv4_setting(interface: str, name: str, value: int) -> None:
    """Sets what /proc/sys/net/ipv4/conf shows for one interface. It needs CAP_NET_ADMIN, and raises OSError."""
    mnl, room = _libmnl(), ctypes.create_string_buffer(512)
    request = mnl.mnl_nlmsg_put_header(room)
    request.contents.type, request.contents.flags = RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK
    mnl.mnl_nlmsg_put_extra_header(request, IFINFOMSG_BYTES)
    mnl.mnl_attr_put_strz(request, IFLA_IFNAME, os.fsencode(interface))
    nests = [mnl.mnl_attr_nest_start(request, kind) for kind in (IFLA_AF_SPEC, socket.AF_INET, IFLA_INET_CONF)]
    mnl.mnl_attr_put_u32(request, IPV4_DEVCONF[name], value)
    for nest in reversed(nests):
        mnl.mnl_attr_nest_end(request, nest)
    with closing(_Socket(socket.NETLINK_ROUTE)) as kernel:
        _checked(mnl.mnl_socket_sendto(kernel.handle, room, request.contents.length))
        kernel.receive(lambda *_: None)


class Events:
    """A subscription to the kernel's notifications of changes."""

    def __init__(self, family: int, groups: tuple[int, ...], is_relevant: Callable[[int, bytes], bool]) -> None:
        self._is_relevant = is_relevant
        self._socket = _Socket(family, groups, socket.SOCK_NONBLOCK)

    def happened(self) -> bool:
        """Whether there has been a relevant change since the last call."""
        relevant = []
        for _ in range(MAX_EVENTS):
            try:
                self._socket.receive(lambda kind, payload: relevant.append(self._is_relevant(kind, payload)))
            except BlockingIOError:
                return any(relevant)
            except OSError as error:
                if error.errno not in (errno.ENOBUFS, errno.ENOSPC, errno.EINTR):
                    raise
                relevant.append(True)  # some were lost
        return True

    def close(self) -> None:
        self._socket.close()


def firewall_events() -> Events:
    return Events(NETLINK_NETFILTER, (NFNLGRP_NFTABLES,), lambda *_: True)


def routing_events() -> Events:
    """Subscribes to changes of interfaces, their addresses and settings, rules, default routes, and routes of
    protocol kernel."""

    def is_relevant(kind: int, payload: bytes) -> bool:
        is_route = kind in (RTM_NEWROUTE, RTM_DELROUTE)
        return not is_route or payload[RTM_DST_LEN] == 0 or payload[RTM_PROTOCOL] == RTPROT_KERNEL

    return Events(socket.NETLINK_ROUTE, (RTNLGRP_LINK, *RTNLGRP_IPV4, *RTNLGRP_IPV6), is_relevant)
