"""EnclaveEndpoint by itself. test/interop/test_endpoints.py has it with a gateway."""

import json
import random

import pytest
from scapy.layers.inet import IP, UDP

from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap
from miniclick.captures import framed

pytestmark = pytest.mark.quick


def test_it_answers_only_its_gateway_with_no_more_than_it_was_sent_and_passes_the_rest(click):
    def udp(source, port, payload):
        return bytes(IP(src=source, dst="10.1.0.11") / UDP(sport=4510, dport=port) / payload)

    noise = [bytes([step]) + random.Random(step).randbytes(60) for step in range(12)]
    others = [udp("10.1.0.1", 4500, noise[0]), udp("10.1.0.1", 4510, b"")[:24]]
    packets = [*others, udp("10.1.0.9", 4510, noise[1]), udp("10.1.0.1", 4510, b"\4")]
    write_pcap(click.folder / "in.pcap", framed(packets + [udp("10.1.0.1", 4510, one) for one in noise]), ETHERNET)
    values = click.read(
        f"""{PACKAGE} esp :: EnclaveESP;
        FromDump(in.pcap, STOP true) -> Strip(14) -> e :: EnclaveEndpoint(esp, GATEWAY 10.1.0.1)
            -> ToDump(replies.pcap, ENCAP IP);
        e[1] -> ToDump(rest.pcap, ENCAP IP);""",
        ["e.count", "e.drop_reasons", "esp.sas"],
    )
    assert read_pcap(click.folder / "rest.pcap") == others
    replies = [IP(packet) for packet in read_pcap(click.folder / "replies.pcap")]
    assert [(one.dst, one.load[-16:]) for one in replies] == [("10.1.0.1", one[-16:]) for one in noise]
    assert all(len(one.load) <= len(noise[0]) for one in replies)
    assert json.loads(values["e.drop_reasons"]) == {"stranger": 2, "refused": 12}
    assert (values["e.count"], values["esp.sas"]) == ("0", "[]")
