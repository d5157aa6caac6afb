"""A host on a link, played by Scapy, whose MAC address a test can change."""

import select
import time
from collections.abc import Iterator

from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import ARP, Ether
from scapy.packet import Packet

from enclavegw_lab.namespaces import Namespace
from harness.sockets import open_tap

BROADCAST = "ff:ff:ff:ff:ff:ff"


class ScapyHost:
    def __init__(self, namespace: Namespace, interface: str, address: str, router: str) -> None:
        self._tap, self.address, self._router = open_tap(namespace, interface), address, router
        self.mac, self._router_mac = "02:00:00:00:aa:01", BROADCAST
        self.answers = True

    def send(self, packet: Packet) -> None:
        self._tap.send(bytes(Ether(src=self.mac, dst=self._router_mac) / packet))

    def broadcast_arp(self, operation: int, target: str) -> None:
        message = ARP(op=operation, hwsrc=self.mac, psrc=self.address, pdst=target)
        self._tap.send(bytes(Ether(src=self.mac, dst=BROADCAST) / message))

    def frames(self, seconds: float) -> Iterator[Ether]:
        """Yields the frames that a NIC with its MAC address would accept, and answers ARP meanwhile."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and select.select([self._tap], [], [], left)[0]:
            frame = Ether(self._tap.recv(65535))
            if frame.dst not in (self.mac, BROADCAST):
                continue
            if ARP in frame and frame.op == 1 and frame.pdst == self.address and self.answers:
                answer = ARP(op=2, hwsrc=self.mac, psrc=self.address, hwdst=frame.hwsrc, pdst=frame.psrc)
                self._tap.send(bytes(Ether(src=self.mac, dst=frame.src) / answer))
            yield frame

    def find_router(self) -> None:
        self.broadcast_arp(1, self._router)
        replies = (one for one in self.frames(10) if ARP in one and one.op == 2 and one.psrc == self._router)
        self._router_mac = next(replies).hwsrc

    def pings_router(self, seconds: float) -> bool:
        self.send(IP(src=self.address, dst=self._router) / ICMP())
        return any(ICMP in frame and frame[ICMP].type == 0 for frame in self.frames(seconds))
