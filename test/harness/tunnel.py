"""Two running gateways between two hosts."""

import select
import threading
import time
from dataclasses import dataclass

from enclavegw_lab.manual_sites import Site
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.router import Router


@dataclass
class Tunnel:
    lab: Lab
    left: Site
    right: Site
    near: Router  # the left gateway
    far: Router
    graph: str  # what the left gateway runs

    def udp_pair(self):
        """A socket on the left host, connected to one on the right host, with ARP done all the way."""
        sender, receiver = self.left.host.open_socket(), self.right.host.open_socket()
        receiver.bind((self.right.host_address, 5000))
        sender.connect(receiver.getsockname())
        sender.send(b"first")
        assert receiver.recv(100) == b"first"
        return sender, receiver


class Stream:
    """Numbered datagrams at about 5,000 a second, for as long as the `with` lasts but at most two minutes.

    It pauses while 100 are on their way, so that a busy machine overflows no buffer of the test's own.
    """

    def __init__(self, sender, receiver):
        self.sent, self.received = 0, []
        self._sender, self._receiver = sender, receiver
        self._sending = True
        self._thread = threading.Thread(target=self._run)

    def _run(self):
        end = time.monotonic() + 120
        while time.monotonic() < end and (self._sending or len(self.received) < self.sent):
            may_send = self._sending and self.sent - len(self.received) < 100
            if may_send:
                self._sender.send(self.sent.to_bytes(4) * 50)
                self.sent += 1
                time.sleep(0.0001)
            elif not select.select([self._receiver], [], [], 5)[0]:
                return  # they are lost
            while select.select([self._receiver], [], [], 0)[0]:
                self.received.append(int.from_bytes(self._receiver.recv(4)))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._sending = False
        self._thread.join()
