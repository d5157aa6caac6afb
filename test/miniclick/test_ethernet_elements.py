"""The stock elements that work on frames, ARP among them."""

import pytest
from scapy.layers.l2 import ARP, Dot1Q

from enclavegw.processes import wait_until
from harness.graphs import ETHERNET, read_pcap, write_pcap
from miniclick.captures import CHECKED, OURS, THEIRS, ether, framed, ip, raw, through

BROADCAST = "ff:ff:ff:ff:ff:ff"


def test_counter_and_tee(soft_click):
    frames = [b"abc", b"", b"defgh"]
    result = through(soft_click, "c :: Counter -> e :: Tee(2)", frames, 2, ["c.count", "c.byte_count"])
    assert result == [frames, frames, "3", "8"]


def test_a_change_after_tee_is_not_seen_on_the_other_branch(soft_click):
    frame = bytes(ether() / b"data")
    extra = "t[1] -> ToDump(other.pcap)"
    (mirrored,) = through(soft_click, "t :: Tee -> e :: EtherMirror", [frame], extra=extra)
    assert mirrored == raw(ether(src=OURS, dst=THEIRS) / b"data")
    assert read_pcap(soft_click.folder / "other.pcap") == [frame]


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("e :: Strip(2)", b"cdef"),
        ("e :: Strip(0x10)", b""),
        ("Strip(04) -> e :: Unstrip(LENGTH 3)", b"bcdef"),
        (f"e :: EtherEncap(0x88b5, 2-0-0-0-0-9, {OURS})", bytes(ether(type=0x88B5)) + b"abcdef"),
    ],
)
def test_bytes_come_off_and_go_on_the_front(soft_click, chain, expected):
    assert through(soft_click, chain, [b"abcdef"]) == [[expected]]


def test_vlan_tags_come_off_and_go_on(soft_click):
    plain, seven, nine = raw(ether() / ip(), ether() / Dot1Q(vlan=7) / ip(), ether() / Dot1Q(vlan=4094) / ip())
    assert through(soft_click, "e :: VLANDecap", [plain, seven]) == [[plain, plain]]
    assert through(soft_click, "VLANDecap -> e :: VLANEncap(VLAN_ID 4094)", [plain, seven]) == [[nine, nine]]
    assert through(soft_click, "VLANDecap -> e :: VLANEncap(VLAN_ID 0)", [plain, seven]) == [[plain, plain]]


def test_check_length(soft_click):
    assert through(soft_click, "e :: CheckLength(3)", [b"abc", b"abcd", b""], 2) == [[b"abc", b""], [b"abcd"]]


def test_unstrip_past_the_headroom_makes_room(soft_click):
    ((packet,),) = through(soft_click, "e :: Unstrip(3000)", [b"abc"])
    assert packet[3000:] == b"abc"


@pytest.mark.parametrize(
    ("arguments", "passed"), [("", [0, 2, 3, 4]), (", true", [0, 2, 3]), (", DROP_OTHER false", [0, 1, 2, 3, 4])]
)
def test_host_ether_filter(soft_click, arguments, passed):
    frames = raw(ether(), ether(dst=THEIRS), ether(dst=BROADCAST), ether(dst="01:00:5e:00:00:01"), ether(src=OURS))
    kept = [frames[i] for i in passed]
    rejects = [frame for frame in frames if frame not in kept]
    assert through(soft_click, f"e :: HostEtherFilter({OURS}{arguments})", frames, 2) == [kept, rejects]


def test_drop_broadcasts_drops_what_the_filter_marked(soft_click):
    frames = raw(ether(dst=BROADCAST), ether(), ether(dst="01:00:5e:00:00:01"))
    chain = f"HostEtherFilter({OURS}) -> e :: DropBroadcasts"
    assert through(soft_click, chain, frames, 2, ["e.drops"]) == [[frames[1]], frames[::2], "2"]


def test_classifier_takes_the_first_match(soft_click):
    expected = [
        [b"\x01\x02\x03", b"\x01\x02\x03\xff"],
        [b"\x01\x02", b"\x01\x2f\x00"],
        [b"\x7a", b"\x0a\x00\x00\x01"],
        [b"\x0a\x00\x00\xff"],
    ]
    unmatched = [b"", b"\x02\x02\x03"]
    frames = [outputs[i] for i in range(2) for outputs in [unmatched, *reversed(expected)] if i < len(outputs)]
    chain = "e :: Classifier(0/0102 2/03, 0/0100%ff00, 0/?a ! 3/ff, 3/FF)"
    assert through(soft_click, chain, frames, 4) == expected


def request(target, **fields):
    return ether(dst=BROADCAST) / ARP(**{"hwsrc": THEIRS, "psrc": "192.0.2.9", "pdst": target} | fields)


def test_arp_responder_answers_for_the_longest_prefix(soft_click):
    def reply(address, mac):
        return ether(src=mac, dst=THEIRS) / ARP(op=2, hwsrc=mac, psrc=address, hwdst=THEIRS, pdst="192.0.2.9")

    proxy = "02:00:00:00:00:aa"
    others = raw(request("198.51.100.1"), request("192.0.2.1", op=2), request("192.0.2.1", hwtype=6, hwlen=6))
    frames = [bytes(request("192.0.2.1")) + bytes(18), request("192.0.2.77"), *others]
    chain = f"e :: ARPResponder(10/8 192.0.2.0/255.255.255.0 {proxy}, 192.0.2.1 {OURS})"
    assert through(soft_click, chain, frames, 2) == [
        raw(reply("192.0.2.1", OURS), reply("192.0.2.77", proxy)),
        others,
    ]


def querier(arguments=""):
    return f"e :: ARPQuerier(192.0.2.1/24, {OURS}{arguments})"


def resolve(click, frames, handlers, arguments=""):
    """All the IP packets reach the querier before any reply does."""
    chain = f"kind :: Classifier(12/0800, -) -> {CHECKED} -> {querier(arguments)}"
    return through(click, chain, frames, 2, handlers, extra="kind[1] -> [1] e")


def query(address, to=BROADCAST):
    return ether(src=OURS, dst=to) / ARP(hwsrc=OURS, psrc="192.0.2.1", hwdst="00:00:00:00:00:00", pdst=address)


def answer(address, mac=THEIRS):
    return ether() / ARP(op=2, hwsrc=mac, psrc=address, hwdst=OURS, pdst="192.0.2.1")


def test_arp_querier_holds_packets_until_the_reply(soft_click):
    first, other, second = ip(dst="192.0.2.9", id=1), ip(dst="192.0.2.8"), ip(dst="192.0.2.9", id=2)
    ignored = [answer("192.0.2.8", BROADCAST), request("192.0.2.1", psrc="192.0.2.8")]
    frames = [*framed([first, other, second]), *ignored, answer("192.0.2.9")]
    assert resolve(soft_click, frames, ["e.count", "e.length", "e.responses", "e.stats"]) == [
        raw(ether(src=OURS, dst=THEIRS) / first, ether(src=OURS, dst=THEIRS) / second),
        raw(query("192.0.2.9"), query("192.0.2.8")),
        "2",
        "1",
        "3",
        "0 packets killed\n2 ARP queries sent",
    ]


def test_arp_querier_needs_no_query_for_groups(soft_click):
    groups = {"192.0.2.255": BROADCAST, "255.255.255.255": BROADCAST, "239.129.2.3": "01:00:5e:01:02:03"}
    frames = framed(ip(dst=address) for address in [*groups, "0.0.0.0"])
    expected = [bytes(ether(src=OURS, dst=mac) / ip(dst=address)) for address, mac in groups.items()]
    assert resolve(soft_click, frames, ["e.drops"]) == [expected, [], "1"]


def test_arp_querier_keeps_only_the_newest_packets(mini):
    packets = [ip(dst="192.0.2.9", id=i) for i in range(10)]
    sent, _, drops = resolve(mini, [*framed(packets), answer("192.0.2.9")], ["e.drops"], ", CAPACITY 3")
    assert ([frame[14:] for frame in sent], drops) == (raw(*packets[7:]), "7")


def test_the_arp_table_is_bounded(mini):
    frames = [*framed(ip(dst=f"192.0.2.{i}") for i in range(2, 12)), *(answer(f"10.0.0.{i}") for i in range(3))]
    assert resolve(mini, frames, ["e.count", "e.length", "e.drops"], ", ENTRY_CAPACITY 4")[2:] == ["4", "1", "9"]


def start_querier(start_router, driver, tmp_path, arguments):
    data = bytes(ip(dst="192.0.2.9")).hex()
    return start_router(
        driver,
        f"s :: InfiniteSource(\\<{data}>, ACTIVE false) -> CheckIPHeader -> {querier(arguments)} -> Discard;"
        f'Idle -> [1] e [1] -> d :: ToDump("{tmp_path}/queries.pcap", UNBUFFERED true)',
    ).control


@pytest.mark.parametrize("known", [False, True])
def test_arp_querier_asks_again_and_polls_a_neighbour_in_use(driver, start_router, tmp_path, known):
    control = start_querier(start_router, driver, tmp_path, ", POLL_TIMEOUT 50ms")
    if known:
        control.write("e.insert", f"192.0.2.9 {THEIRS}")
    control.write("s.active", "true")
    wait_until(lambda: control.read_json("d.count") >= 3, "three queries")
    assert read_pcap(tmp_path / "queries.pcap")[:2] == raw(query("192.0.2.9", THEIRS if known else BROADCAST)) * 2


def test_arp_entries_age_out(miniclick, start_router, tmp_path):
    control = start_querier(start_router, miniclick, tmp_path, ", TIMEOUT 0.05")
    control.write("e.insert", f"192.0.2.9 {THEIRS}")
    wait_until(lambda: control.read("e.count") == "0", "the entry to go")


def test_the_arp_table_is_edited_by_handlers(driver, start_router, tmp_path):
    control = start_querier(start_router, driver, tmp_path, "")
    for host in (7, 8, 9):
        control.write("e.insert", f"192.0.2.{host} 2:0:0:0:0:a{host}")
    control.write("e.delete", "192.0.2.8")
    known = [line.split()[:3] for line in control.read("e.table").splitlines() if line.split()[1] == "1"]
    assert known == [["192.0.2.7", "1", "02-00-00-00-00-A7"], ["192.0.2.9", "1", "02-00-00-00-00-A9"]]
    control.write("e.clear")
    assert control.read("e.count") == "0"


def test_frames_cut_short_anywhere_are_not_answered_or_learned(mini):
    frames = [bytes(whole)[:size] for whole in (request("192.0.2.1"), answer("192.0.2.9")) for size in range(42)]
    write_pcap(mini.folder / "in.pcap", frames, ETHERNET)
    graph = f"""FromDump(in.pcap, STOP true) -> t :: Tee; Idle -> {querier()} -> d :: Discard; t[0] -> [1] e;
        t[1] -> HostEtherFilter({OURS}) -> EtherMirror -> ARPResponder(192.0.2.1 {OURS}) -> d"""
    assert mini.read(graph, ["d.count", "e.count"]) == {"d.count": "0", "e.count": "0"}
