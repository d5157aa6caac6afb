"""FromDPDKPort and ToDPDKPort on DPDK's virtual devices."""

import os
import re
import signal
import time
from itertools import islice
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.l2 import Ether

from enclavegw import Failure
from enclavegw.control import HandlerError
from enclavegw.devices import dpdk_arguments
from enclavegw.processes import wait_until
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap
from harness.sockets import open_tap

ECHO = "from :: FromDPDKPort(0) -> to :: ToDPDKPort(0);"


def frame(flow=0, size=100):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return bytes(ether / IP(src="10.0.0.1", dst="10.0.0.2") / UDP(sport=1000 + flow) / bytes(size - 42))


@pytest.fixture
def on_veth(lab, driver, start_router):
    """Starts a graph on one end of a veth pair, and gives a socket on the other."""

    def start(graph, device="net_af_packet0,iface=port", threads=1, mtu=1500):
        here, there = lab.namespace(), lab.namespace()
        lab.link(here, "port", there, "wire")
        here.run(f"ip link set port mtu {mtu}")
        there.run(f"ip link set wire mtu {mtu}")
        router = start_router(
            driver, PACKAGE + graph, options=dpdk_arguments([device], threads), wrapper=here.wrapper
        )
        return router, open_tap(there, "wire")

    return start


def echoes(tap, frames):
    for one in frames:
        tap.send(one)
    arrivals = (
        one for one in iter(lambda: tap.recv(65535), None) if one[12:14] != b"\x86\xdd"
    )  # the kernel's IPv6
    return sorted(islice(arrivals, len(frames))) == sorted(frames)


def cpu_seconds(router):
    fields = Path(f"/proc/{router.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def sleeps(router):
    status = Path(f"/proc/{router.process.pid}/status").read_text()
    return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])


def test_frames_pass_without_a_copy_unless_shared(on_veth):
    router, tap = on_veth(ECHO)
    assert echoes(tap, [frame(size=size) for size in (60, 61, 1514)])
    assert [router.control.read_json(name) for name in ("from.count", "to.count", "to.copies")] == [3, 3, 0]

    router.control.hot_swap(
        f"{PACKAGE} FromDPDKPort(net_af_packet0) -> t :: Tee; t[0], t[1] -> to :: ToDPDKPort(0);"
    )
    tap.send(frame())
    assert [tap.recv(2000), tap.recv(2000)] == [frame()] * 2
    assert router.control.read_json("to.count") == 5
    assert router.control.read_json("to.copies") >= 1


def test_jumbo_frames(on_veth):
    device = "net_af_packet0,iface=port,framesz=16384,blocksz=16384,framecnt=32"
    _, tap = on_veth("FromDPDKPort(0, MTU 9000, NDESC 64) -> ToDPDKPort(0);", device, mtu=9000)
    assert echoes(tap, [frame(size=9014)])


def test_a_frame_too_long_for_the_ring_is_counted_and_not_cut(on_veth):
    router, tap = on_veth(ECHO, mtu=9000)
    for size in (1982, 9014):
        tap.send(frame(size=size))
    assert echoes(tap, [frame(size=1981)])
    assert router.control.read_json("from.drop_reasons") == {"too_long": 2}


def test_an_mtu_too_large_for_the_ring_is_refused(on_veth):
    with pytest.raises(Failure, match="MTU: expected at most 1967"):
        on_veth("FromDPDKPort(0, MTU 9000) -> Discard;")


def test_any_burst_size_holds(driver, start_router, tmp_path):
    write_pcap(tmp_path / "in.pcap", [frame()] * 24, ETHERNET)
    graph = f"{PACKAGE} esp :: EnclaveESP; FromDPDKPort(0, BURST 3) -> it :: EnclaveESPDecap(esp) -> Discard;"
    control = start_router(driver, graph, options=dpdk_arguments([f"net_pcap0,rx_pcap={tmp_path}/in.pcap"])).control
    wait_until(lambda: control.read_json("it.drops") == 24, "the frames")
    assert control.read_json("it.ecalls") == 9  # three times 3, 3 and 2


def test_a_batch_is_what_is_waiting_up_to_256(on_veth):
    router, tap = on_veth("esp :: EnclaveESP; FromDPDKPort(0) -> it :: EnclaveESPDecap(esp) -> Discard;")

    def ecalls_for(frames):
        before = [router.control.read_json(name) for name in ("it.drops", "it.ecalls")]
        router.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, router.process.pid, os.WSTOPPED)
        for one in [frame()] * frames:
            tap.send(one)
        router.process.send_signal(signal.SIGCONT)
        wait_until(lambda: router.control.read_json("it.drops") == before[0] + frames, "the frames")
        return router.control.read_json("it.ecalls") - before[1]

    assert [ecalls_for(frames) for frames in (1, 100, 256, 257, 1)] == [1, 1, 1, 2, 1]


@pytest.mark.parametrize("queues", [1, 2])
def test_fragments_arrive_as_they_were_sent(on_veth, queues):
    """Left to itself, the af_packet driver has them reassembled, and then cut short."""
    _, tap = on_veth(
        f"FromDPDKPort(0, N_QUEUES {queues}) -> ToDPDKPort(0);", f"net_af_packet0,iface=port,qpairs={queues}"
    )
    assert echoes(tap, [bytes(part) for part in fragment(Ether(frame(size=5000)), 1480)])


def test_one_element_reads_several_queues(on_veth):
    _, tap = on_veth("FromDPDKPort(0, N_QUEUES 2) -> ToDPDKPort(0);", "net_af_packet0,iface=port,qpairs=2")
    assert echoes(tap, [frame(flow) for flow in range(64)])


def test_each_queue_has_a_reader_and_on_fastclick_a_thread(on_veth, driver):
    threads = 2 if driver.name == "fastclick" else 1
    graph = "to :: ToDPDKPort(0); a :: FromDPDKPort(0, QUEUE 0) -> to; b :: FromDPDKPort(0, QUEUE 1) -> to;"
    graph += "StaticThreadSched(a 0, b 1);" if threads > 1 else ""
    router, tap = on_veth(graph, "net_af_packet0,iface=port,qpairs=2", threads)
    for _ in range(10):
        assert echoes(tap, [frame(flow) for flow in range(64)])
        router.control.hot_swap(PACKAGE + graph)
    counts = [router.control.read_json(f"{name}.count") for name in "ab"]
    assert sum(counts) == 640 and min(counts) > 0


def test_what_the_device_drops_is_counted(on_veth):
    router, tap = on_veth("from :: FromDPDKPort(0) -> Discard;", "net_af_packet0,iface=port,framecnt=64")
    router.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, router.process.pid, os.WSTOPPED)
    for _ in range(100):
        tap.send(frame())
    router.process.send_signal(signal.SIGCONT)
    wait_until(lambda: router.control.read_json("from.count") == 64, "the ring to be read")
    assert router.control.read_json("from.drop_reasons") == {"ring_full": 36}
    assert router.control.read_json("from.drops") == 36


def test_a_frame_that_cannot_be_sent_is_counted(on_veth):
    router, _ = on_veth("InfiniteSource(LENGTH 3000, LIMIT 2) -> to :: ToDPDKPort(0);")
    wait_until(lambda: router.control.read_json("to.drop_reasons") == {"too_long": 2}, "the drops")


def test_a_pcap_device(driver, start_router, tmp_path):
    frames = [frame(flow) for flow in range(100)]
    write_pcap(tmp_path / "in.pcap", frames, ETHERNET)
    device = f"net_pcap0,rx_pcap={tmp_path}/in.pcap,tx_pcap={tmp_path}/out.pcap"
    control = start_router(driver, PACKAGE + ECHO, options=dpdk_arguments([device])).control
    wait_until(lambda: control.read_json("to.count") == 100, "the frames")
    assert read_pcap(tmp_path / "out.pcap") == frames


def assert_idles(router):
    before, began = cpu_seconds(router), time.monotonic()
    time.sleep(2)
    assert (cpu_seconds(router) - before) / (time.monotonic() - began) < 0.05


def test_an_idle_port_sleeps_until_its_socket_wakes_it(on_veth):
    router, tap = on_veth(ECHO)
    assert router.control.read("from.wakeup") == "socket"
    assert_idles(router)
    before = sleeps(router)
    time.sleep(0.5)
    assert sleeps(router) - before < 50, "it is not napping"
    assert echoes(tap, [frame()])


def test_an_idle_port_sleeps_until_its_interrupt(lab, driver, start_router):
    if not os.access("/dev/net/tun", os.W_OK):
        pytest.skip("this user cannot open /dev/net/tun")
    here = lab.namespace()
    router = start_router(
        driver, PACKAGE + ECHO, options=dpdk_arguments(["net_tap0,iface=tap"]), wrapper=here.wrapper
    )
    assert router.control.read("from.wakeup") == "interrupt"
    assert_idles(router)
    assert echoes(open_tap(here, "tap"), [frame(flow) for flow in range(50)])


def test_an_idle_port_with_no_way_to_ring_naps(on_veth):
    router, tap = on_veth(ECHO, "net_pcap0,rx_iface_in=port,tx_iface=port")
    assert router.control.read("from.wakeup") == "timer"
    assert_idles(router)
    assert echoes(tap, [frame()])


def test_poll_never_sleeps(on_veth):
    router, tap = on_veth("from :: FromDPDKPort(0, POLL true) -> ToDPDKPort(0);")
    assert echoes(tap, [frame()])
    before, start = sleeps(router), cpu_seconds(router)
    wait_until(lambda: cpu_seconds(router) > start + 0.5, "it to use half a second", timeout=5)
    assert sleeps(router) - before < 3


def test_a_hot_swap_cannot_change_a_running_port(on_veth):
    router, tap = on_veth(ECHO)
    with pytest.raises(HandlerError, match="a hot-swap cannot change them"):
        router.control.hot_swap(PACKAGE + "FromDPDKPort(0, NDESC 64) -> Discard;")
    assert echoes(tap, [frame()])
    router.control.hot_swap("Idle;")
    router.control.hot_swap(PACKAGE + "FromDPDKPort(0, NDESC 64) -> ToDPDKPort(0);")
    assert echoes(tap, [frame()])


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("FromDPDKPort(1) -> Discard", "PORT: expected a DPDK port's number or name; DPDK has 0 (net_null0)"),
        ("FromDPDKPort(0, BURST 257) -> Discard", "BURST: expected a number from 1 to 256"),
        ("FromDPDKPort(0, QUEUE 1) -> Discard", "QUEUE: expected one reader for queue 0 of port 0, but it has 0"),
        ("FromDPDKPort(0) -> Discard; FromDPDKPort(0) -> Discard", "but it has 2"),
        ("FromDPDKPort(0, N_QUEUES 64, NDESC 32768) -> Discard", "give DPDK more with -m"),
    ],
    ids=range(5),
)
def test_mistakes(soft_click, graph, complaint):
    assert complaint in soft_click.refusal(PACKAGE + graph, *dpdk_arguments(["net_null0"]))


def test_link_follows_the_kernels_interface(lab, driver, start_router):
    here = lab.namespace()
    lab.link(here, "port", here, "wire")
    devices = ["net_af_packet0,iface=port", "net_tap0,iface=tap", "net_null0,no-rx=1"]
    graph = PACKAGE + "".join(f"p{number} :: FromDPDKPort({number}) -> Discard;" for number in range(3))
    router = start_router(driver, graph, options=dpdk_arguments(devices), wrapper=here.wrapper)
    for command, links in (
        ("set lo up", [True, True, True]),
        ("set wire down", [False, True, True]),
        ("set wire up", [True, True, True]),
        ("set port down", [False, True, True]),
        ("set port up", [True, True, True]),
        ("set tap down", [True, False, True]),
        ("set tap up", [True, True, True]),
        ("delete port", [False, True, True]),
        ("delete tap", [False, False, True]),
    ):
        here.run(f"ip link {command}")
        wait_until(
            lambda links=links: [router.control.read_json(f"p{number}.link") for number in range(3)] == links,
            f"the links after `{command}`",
            timeout=3,
        )
