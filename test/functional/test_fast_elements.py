"""The generated graph gives the same frames whether the fast elements or the stock ones do the work."""

import random

import pytest
from scapy.layers.inet import ICMP, IP, UDP, IPOption_NOP, fragment
from scapy.layers.l2 import Dot1Q, Ether

from enclavegw import generate
from enclavegw.devices import dpdk_arguments
from enclavegw.processes import wait_until
from enclavegw_lab.router import Router
from harness.esp import Sa, datagram, sequence_of
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, THEIRS, site_text

MAC = "02:00:00:00:00:01"
NEIGHBOURS = {"inside": ["10.1.0.2", "10.1.0.3", "10.1.0.254"], "outside": [THEIRS]}
OUT = Sa(0x1000, source=OURS, destination=THEIRS, source_ts="10.1.0.0/16", destination_ts="10.2.0.0/16")
IN = Sa(
    0x2000,
    source=THEIRS,
    destination=OURS,
    source_ts="10.2.0.0/16 fd02::/16",
    destination_ts="10.1.0.0/16 fd01::/16",
)
BURST = 8


def mac_of(address):
    return f"02:00:00:00:01:{int(address.split('.')[3]):02x}"


def on_link(packet, **fields):
    return Ether(**{"dst": MAC, "src": "02:00:00:00:00:02"} | fields) / packet


def plain(source, destination, size=60, **fields):
    return IP(src=source, dst=destination, **fields) / UDP(sport=1, dport=2) / bytes(size - 28)


def odd_packets(source, destination):
    return [
        *(plain(source, destination, ttl=ttl) for ttl in (0, 1, 2)),
        *(
            plain(source, destination, size, flags=flags)
            for size in (1400, 1401, 1446, 1447)
            for flags in (0, "DF")
        ),
        plain(source, destination, options=[IPOption_NOP()] * 4),
        plain(source, destination, chksum=1),
        plain(source, destination, len=19),
        plain(source, destination, len=61),
        plain(source, destination, len=40),
        plain(source, destination, version=5),
        IP(src=source, dst="10.1.0.1") / ICMP(),
        *(plain(source, other) for other in ("10.1.0.3", "10.1.7.7", "10.1.0.99", "192.0.2.1", "224.0.0.5")),
    ]


def link_oddities(packet):
    return [
        on_link(packet, dst="02:00:00:00:00:09"),
        on_link(packet, dst="ff:ff:ff:ff:ff:ff"),
        on_link(Dot1Q(vlan=5) / packet),
        on_link(packet, type=0x86DD),
        bytes(on_link(packet))[:30],
    ]


def among_the_usual(usual, odd):
    """Each odd frame is alone in its batch, and there is a batch with none after it."""
    chance = random.Random(1)
    for frame in odd:
        batch = [usual() for _ in range(2 * BURST)]
        batch[chance.randrange(BURST)] = frame() if callable(frame) else frame
        yield from batch


def from_the_inside():
    numbers = iter(range(1, 10_000))

    def usual():
        return on_link(plain("10.1.0.2", "10.2.0.9", id=next(numbers) * 7919 % 65536))

    odd = [*map(on_link, odd_packets("10.1.0.2", "10.2.0.9")), *link_oddities(usual()[IP])]
    return list(among_the_usual(usual, odd))


def from_the_outside():
    numbers = iter(range(1, 10_000))

    def encrypted(packet=None, **fields):
        number = next(numbers)
        inner = plain("10.2.0.9", f"10.1.0.{2 + number // 20 % 2}", id=number) if packet is None else packet
        return IP(bytes(IN.carry(IN.encrypt_raw(bytes(inner), number, *trailer_of(inner))[20:], **fields)))

    def trailer_of(inner):
        return 4 if bytes(inner)[0] >> 4 != 6 else 41, bytes(range(1, 1 + (-len(inner) - 2) % 4))

    odd = [
        *(on_link(encrypted(one)) for one in [*odd_packets("10.2.0.9", "10.1.0.2"), datagram(60, "fd01::2")]),
        *link_oddities(encrypted()),
        *map(on_link, fragment(encrypted(plain("10.2.0.9", "10.1.0.2", 900)), 512)),
        on_link(IP(src=THEIRS, dst=OURS) / ICMP()),
        on_link(plain(THEIRS, OURS)),
        on_link(plain(THEIRS, "198.51.100.2")),
    ]
    return list(among_the_usual(lambda: on_link(encrypted()), odd))


def generated(folder):
    (folder / "key").touch(0o600)
    (folder / "key").write_text(KEY)
    outside = OUTSIDE | {"interface": "net_pcap_outside", "mac": MAC}
    inside = INSIDE | {"interface": "net_pcap_inside", "mac": MAC, "gateway": "10.1.0.254", "mtu": 1400}
    (folder / "site.toml").write_text(site_text({"t": {"local_subnets": "10.1.0.0/16"}}, outside, inside))
    graph = generate.graph(generate.read_plan(folder / "site.toml")) + OUT.sender() + IN.receiver()
    graph = graph.replace("FromDPDKPort($port,", f"FromDPDKPort($port, BURST {BURST},")
    return graph.replace("fast_in[1] ->", "fast_in[1] -> rest :: Counter ->")


def as_it_counts(frame):
    """Leaves out what differs from run to run: IVs, and the identifications of the gateway's own packets."""
    packet = Ether(frame)[IP]
    if packet.proto == 50:
        return frame[:14], OUT.decrypt(bytes(packet), sequence_of(bytes(packet)))
    return (frame[:18], frame[20:24], frame[26:]) if packet.proto == 1 else (frame,)


def results_of(driver, backend, folder, graph, side, frames):
    """The neighbours are known before the graph is swapped in, and starts to read."""
    folder.mkdir()
    for name in NEIGHBOURS:
        write_pcap(folder / f"{name}.pcap", frames if name == side else [], ETHERNET)
    devices = [f"net_pcap_{name},rx_pcap={folder}/{name}.pcap,tx_pcap={folder}/{name}.out" for name in NEIGHBOURS]
    resolver = f"{{ Idle -> arp :: ARPResolver({OURS}, {MAC}) -> Discard; Idle -> [1] arp }};"
    first = PACKAGE + "".join(f"{name} :: {resolver}" for name in NEIGHBOURS)
    with Router(driver, first, backend=backend, options=dpdk_arguments(devices)) as router:
        for name, addresses in NEIGHBOURS.items():
            for address in addresses:
                router.control.write(f"{name}/arp.insert", f"{address} {mac_of(address)}")
        router.control.hot_swap(graph)
        wait_until(lambda: router.control.read_json(f"{side}/from.count") == len(frames), "the frames")
        rest = router.control.read_json(f"{side}/rest.count")
    sent = (one for name in NEIGHBOURS for one in read_pcap(folder / f"{name}.out"))
    return sorted(as_it_counts(one) for one in sent if one[12:14] == b"\x08\x00"), rest


@pytest.mark.parametrize("side", NEIGHBOURS)
def test_the_fast_elements_do_what_the_stock_ones_do(driver, backend, tmp_path, side):
    frames = from_the_inside() if side == "inside" else from_the_outside()
    fast = generated(tmp_path)
    stock = fast.replace("-> fast_in ::", "-> Counter -> fast_in ::").replace("FastIPLookup", "StaticIPLookup")
    (ours, few), (theirs, every) = (
        results_of(driver, backend, tmp_path / name, graph, side, frames)
        for name, graph in (("fast", fast), ("stock", stock))
    )
    assert ours == theirs and len(ours) > 0.9 * len(frames)
    assert few <= 12 * BURST and every == len(frames)


@pytest.mark.parametrize("edge", ["inside -> arrivals", "clear[1] -> encap", "encap -> wire"])
def test_an_element_that_is_put_in_between_sees_every_packet(driver, tmp_path, edge):
    frames = [on_link(plain("10.1.0.2", "10.2.0.9", id=number)) for number in range(4 * BURST)]
    graph = generated(tmp_path)
    assert edge in graph
    passing, dropping = (
        results_of(
            driver,
            "soft",
            tmp_path / name,
            graph.replace(edge, edge.replace("->", mine)),
            "inside",
            frames,
        )[0]
        for name, mine in (("passing", "-> Counter ->"), ("dropping", "-> Discard; Idle ->"))
    )
    assert (len(passing), dropping) == (len(frames), [])


@pytest.mark.parametrize(
    ("route", "complaint"),
    [
        ("10.0.0.0/8", "route 2: expected PREFIX [GATEWAY] OUTPUT"),
        ("10.0.0.0/33 0", "route 2: expected"),
        ("fd00::/8 0", "route 2: expected an IPv4 address"),
        ("10.0.0.0/8 1", "route 2: expected an output that is connected"),
    ],
)
def test_a_bad_route_is_named(soft_click, route, complaint):
    assert complaint in soft_click.refusal(f"{PACKAGE} Idle -> FastIPLookup(0.0.0.0/0 0, {route}) -> Discard")
