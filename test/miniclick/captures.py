"""Sending packets through a few stock elements, and seeing what comes out where."""

from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from harness.graphs import ETHERNET, read_pcap, write_pcap

OURS, THEIRS = "02:00:00:00:00:01", "02:00:00:00:00:09"
CHECKED = "Strip(14) -> CheckIPHeader"


def ip(**fields):
    return IP(**{"src": "192.0.2.9", "dst": "192.0.2.1", "id": 7} | fields)


def ether(**fields):
    return Ether(**{"src": THEIRS, "dst": OURS} | fields)


def framed(packets):
    return [bytes(ether(type=0x0800)) + bytes(packet) for packet in packets]


def raw(*packets):
    return [bytes(packet) for packet in packets]


def through(click, chain, frames, outputs=1, handlers=(), extra=""):
    """Runs `chain`, which ends in the element `e`. Returns each output's packets, then each handler's value."""
    write_pcap(click.folder / "in.pcap", frames, ETHERNET)
    sinks = "".join(f"e[{port}] -> ToDump(out{port}.pcap, SNAPLEN 0);" for port in range(outputs))
    values = click.read(f"FromDump(in.pcap, STOP true) -> {chain}; {sinks} {extra}", list(handlers))
    packets = [read_pcap(click.folder / f"out{port}.pcap") for port in range(outputs)]
    return [*packets, *(values[handler] for handler in handlers)]
