"""TCP peers that lwIP, unguarded, would stall or cut short, or that would make it end the program."""

import socket
import time

import pytest
from scapy.layers.inet import IP, TCP

from enclavegw_lab.client_network import INTRANET
from harness.client_testbed import application

pytestmark = pytest.mark.usefixtures("programs")
WINDOW = 0xFFFF  # the program's, since this peer offers no scaling


class Peer:
    """One end of a connection, a segment at a time."""

    def __init__(self, raw, address, port):
        self.raw, self.address, self.port = raw, address, port
        self.next = self.expected = 0
        self.finished = False

    def open(self, window=0xFFFF, options=()):
        self.send(flags="S", window=window, options=[("MSS", 1300), *options])
        self.next, self.expected = 1, self.receive().seq + 1
        self.send(window=window)

    def send(self, data=b"", ahead=0, flags="A", window=0, **fields):
        segment = TCP(
            sport=self.port, seq=self.next + ahead, ack=self.expected, flags=flags, window=window, **fields
        )
        self.raw.sendto(bytes(IP(src=INTRANET, dst=self.address) / segment / data)[20:], (self.address, 0))
        self.next += 0 if ahead else len(data)

    def receive(self, wanted=lambda segment: True):
        while not ((segment := IP(self.raw.recv(65535))[TCP]).dport == self.port and wanted(segment)):
            pass
        return segment

    def await_ack(self):
        self.receive(lambda segment: segment.ack == self.next)

    def fill(self, size):
        for start in range(0, size, 1000):
            self.send(bytes(min(1000, size - start)))
            if start % 10_000 == 9000:
                self.await_ack()
        self.await_ack()

    def request(self, size, version=b"1.1", **fields):
        """In two parts, since only a later sequence number can narrow a window."""
        for part in (b"GET ", b"/bytes/%d HTTP/%s\r\n\r\n" % (size, version)):
            self.send(part, **fields)

    def take(self, window):
        segment = self.receive(lambda segment: segment.payload and segment.seq == self.expected)
        data, self.finished = segment.load, segment.flags.F
        self.expected = (self.expected + len(data)) % 2**32
        self.send(window=window)
        return data

    def read_to(self, ending, window=0xFFFF):
        data = b""
        while not data.endswith(ending):
            assert not self.finished
            data += self.take(window)
        return data


def overruns_the_window_out_of_order(peer):
    peer.open()
    peer.request(10**8)  # httpd reads no more until it has answered
    peer.await_ack()
    peer.send(bytes(100), ahead=WINDOW - 10)
    peer.fill(WINDOW - 10)


def fills_the_window_past_its_own_fin(peer):
    peer.open()
    peer.request(10**8)
    peer.await_ack()
    peer.send(ahead=WINDOW - 10, flags="AF")
    peer.fill(WINDOW)


def lowers_its_mss_with_data_queued(peer):
    peer.open()
    peer.request(1000)
    peer.await_ack()
    peer.request(1000, options=[("MSS", 100)])
    peer.await_ack()


def opens_with_no_window_and_then_a_small_one(peer):
    peer.open(window=0)
    peer.request(1000)
    peer.await_ack()
    peer.request(1000, window=100)
    peer.await_ack()


def takes_the_last_byte_as_a_probe(peer):
    peer.open()
    peer.request(3, window=0xFFFF)
    size = len(peer.read_to(b"xxx"))
    peer.request(3, window=size - 1)
    peer.read_to(b"xxx", window=0)
    time.sleep(0.5)  # lwIP's timer ticks in a tenth of a second


def reads_much_through_a_small_window(peer):
    peer.open(window=40)
    peer.request(10_000, window=40)
    peer.read_to(b"x" * 10_000, window=40)


def has_room_for_half_of_the_last_segment(peer):
    peer.open()
    peer.request(1000, b"1.0", window=600)
    peer.read_to(b"x" * 1000, window=600)
    peer.receive(lambda segment: segment.flags.F and segment.seq == peer.expected)


def shuts_its_window_on_a_loss_and_opens_it_to_65536(peer):
    peer.open(options=[("WScale", 2)])
    peer.request(100_000, window=0xFFFF)
    peer.receive(lambda segment: segment.payload and segment.seq != peer.expected)
    peer.send(b"G")
    for _ in range(4):
        peer.send()
    time.sleep(2)  # for the retransmission timeout
    peer.send(window=0x4000)
    time.sleep(1.5)  # and for the next probe


BEHAVIOURS = [
    overruns_the_window_out_of_order,
    fills_the_window_past_its_own_fin,
    lowers_its_mss_with_data_queued,
    opens_with_no_window_and_then_a_small_one,
    takes_the_last_byte_as_a_probe,
    reads_much_through_a_small_window,
    has_room_for_half_of_the_last_segment,
    shuts_its_window_on_a_loss_and_opens_it_to_65536,
]


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_httpd_serves_on_after_a_peer_that(open_client_testbed, backend, behaviour):
    testbed = open_client_testbed(backend=backend).start(web=application("httpd", 1))
    httpd = testbed.client(testbed.machine(), "a.token").start("httpd")
    rules = httpd.folder / "no-resets.nft"
    rules.write_text("table ip quiet { chain out { type filter hook output priority 0; tcp flags rst drop; }; }\n")
    testbed.intranet.run(f"nft --file {rules}")
    raw = testbed.intranet.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_TCP)
    raw.settimeout(30)
    bystander = Peer(raw, httpd.address, 5000)
    bystander.open()
    behaviour(Peer(raw, httpd.address, 5001))
    bystander.request(3, window=0xFFFF)
    assert bystander.read_to(b"xxx").startswith(b"HTTP/1.1 200")
