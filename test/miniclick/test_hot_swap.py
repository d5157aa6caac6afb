"""Replacing the live graph through the hotconfig handler."""

import re
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from enclavegw.control import HandlerError, RouterControl
from enclavegw.processes import TIED_TO_PARENT, stop, wait_until
from enclavegw_lab.router import Router
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap

pytestmark = pytest.mark.quick

BUSY = "InfiniteSource(BURST 32) -> c :: Counter -> Discard;"


def wait_for(control, handler, value):
    wait_until(lambda: control.read(handler) == value, f"{handler} to be {value}", timeout=10)


def is_listening(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def test_the_new_graph_runs_with_the_command_lines_variables(driver, start_router):
    router = start_router(driver, BUSY, defines={"N": 4})
    graph = "define($N 1); InfiniteSource(LIMIT $N) -> d :: Discard"
    with closing(RouterControl(router.socket_path)) as bystander:
        router.control.hot_swap(graph)
        wait_for(bystander, "d.count", "4")
    assert router.control.read("config") == graph
    with pytest.raises(HandlerError, match="No element named 'c'"):
        router.control.read("c.count")


@pytest.mark.parametrize("graph", ["Idle ->", "Counter", "Idle(1)", "FromDump(absent) -> Discard"])
def test_a_refused_graph_leaves_the_old_one_running(driver, start_router, graph):
    control = start_router(driver, BUSY).control
    before = control.read_json("c.count")
    with pytest.raises(HandlerError, match="config:1: "):
        control.hot_swap("InfiniteSource(LIMIT 0, STOP true) -> Discard;" + graph)
    wait_until(lambda: control.read_json("c.count") > before + 1000, "more packets")
    assert control.read("config") == BUSY


def test_a_refused_graph_leaves_a_capture_file_alone(miniclick, start_router, tmp_path):
    dump = f'ToDump("{tmp_path}/out.pcap", UNBUFFERED true)'
    control = start_router(miniclick, f"InfiniteSource(abc, 2) -> d :: {dump}").control
    wait_for(control, "d.count", "2")
    with pytest.raises(HandlerError):
        control.hot_swap(f"InfiniteSource -> {dump}; FromDump(absent) -> Discard")
    assert read_pcap(tmp_path / "out.pcap") == [b"abc"] * 2


def test_capture_files_keep_their_place(driver, tmp_path):
    write_pcap(tmp_path / "in.pcap", [b"old"] * 3, ETHERNET)
    graph = f'd :: ToDump("{tmp_path}/out.pcap"); f :: FromDump("{tmp_path}/in.pcap") -> d;'
    with Router(driver, graph) as router:
        wait_for(router.control, "f.count", "3")
        router.control.hot_swap(graph + "s :: InfiniteSource(new, 2) -> d")
        wait_for(router.control, "s.count", "2")
    assert read_pcap(tmp_path / "out.pcap") == [b"old"] * 3 + [b"new"] * 2


@pytest.mark.parametrize(
    ("name", "address", "entries"),
    [("arp", "192.0.2.1", "1"), ("arp", "192.0.2.2", "0"), ("other", "192.0.2.1", "0")],
)
def test_the_arp_table_passes_to_the_same_querier_only(driver, start_router, name, address, entries):
    graph = "Idle, Idle => {} :: ARPQuerier({}, 02:00:00:00:00:01) -> Discard"
    control = start_router(driver, graph.format("arp", "192.0.2.1")).control
    control.write("arp.insert", "192.0.2.9 02:00:00:00:00:09")
    control.hot_swap(graph.format(name, address))
    assert control.read(f"{name}.count") == entries


def test_a_packages_element_takes_its_predecessors_state(driver, start_router):
    graph = PACKAGE + "esp :: EnclaveESP; InfiniteSource(LIMIT 3) -> e :: EnclaveESPEncap(esp) -> Discard"
    control = start_router(driver, graph, backend="soft").control
    wait_for(control, "e.drops", "3")
    control.hot_swap(graph)
    wait_for(control, "e.drops", "6")


def test_memory_does_not_grow_over_swaps_at_overload(miniclick, start_router):
    graph = BUSY + "Idle -> Classifier(12/0800 !20/01) -> Discard;" * 100
    # AddressSanitizer would otherwise keep what is freed.
    router = start_router(miniclick, graph, wrapper=["env", "ASAN_OPTIONS=quarantine_size_mb=0"])

    def kibibytes_after(swaps):
        for _ in range(swaps):
            router.control.hot_swap(graph)
            with pytest.raises(HandlerError):
                router.control.hot_swap(graph + "FromDump(absent) -> Discard")
        return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{router.process.pid}/status").read_text())[1])

    settled = kibibytes_after(50)
    assert kibibytes_after(300) < settled + 512


def test_without_the_flag_a_client_can_stop_the_driver_but_not_swap(driver, tmp_path):
    command = [*TIED_TO_PARENT, driver.program, "-u", "control", "-e", BUSY]
    process = subprocess.Popen(command, cwd=tmp_path, text=True)
    try:
        wait_until(lambda: is_listening(tmp_path / "control"), "the socket")
        with closing(RouterControl(tmp_path / "control")) as control:
            with pytest.raises(HandlerError, match="No handler named 'hotconfig'"):
                control.hot_swap("Idle")
            control.write("stop")
        assert process.wait(30) == 0
    finally:
        stop(process)
