"""MODE exitless: workers that stay in the enclave."""

import dataclasses
import os
import re
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP

from enclavegw.control import HandlerError
from enclavegw.devices import dpdk_arguments
from enclavegw.processes import wait_until
from enclavegw_lab.manual_sites import two_sites
from harness.esp import Sa, datagram, decap, encap, sequence_of
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap
from harness.tunnel import Stream, Tunnel

SA = Sa()


def enclave(arguments=""):
    return f"{PACKAGE} esp :: EnclaveESP(MODE exitless, {arguments}); {SA.sender()} {SA.receiver(WINDOW=64)}"


def source(arguments):
    return f"InfiniteSource(DATA \\<{datagram(100).hex()}>, {arguments})"


def workers_of(router):
    """Their threads' folders in /proc."""
    threads = Path(f"/proc/{router.process.pid}/task").iterdir()
    return sorted(one for one in threads if read_or_gone(one / "comm").startswith("egw-worker"))


def read_or_gone(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def test_results_rejects_and_errors_agree_with_scapy(click):
    click = dataclasses.replace(click, esp_arguments="MODE exitless, WORKERS 2")
    good = [datagram(size) for size in range(20, 1400, 13)]
    stray, too_big = datagram(100, "10.9.0.9"), datagram(1500, dont_fragment=True)
    outcome = encap(click, SA.sender(), [*good[:50], stray, too_big, *good[50:]])
    assert [SA.decrypt(packet) for packet in outcome.results] == good
    assert (outcome.rejects, outcome.reasons, outcome.ecalls) == ([stray, too_big], {"no_sa": 1, "too_big": 1}, 0)
    assert [IP(error)[ICMP].nexthopmtu for error in outcome.errors] == [1446]

    encrypted = [SA.encrypt(packet, number) for number, packet in enumerate(good, 1)]
    outcome = decap(click, SA.receiver(), [*encrypted[:50], encrypted[49], *encrypted[50:]])
    assert (outcome.results, outcome.rejects, outcome.reasons) == (good, [encrypted[49]], {"replay": 1})


def test_a_worker_enters_once(click):
    def ecalls(packets):
        graph = f"""{enclave("POLL true")} {source(f"LIMIT {packets}, BURST 200, STOP true")}
            -> EnclaveESPEncap(esp) -> decap :: EnclaveESPDecap(esp) -> Discard;"""
        values = click.read(graph, ["decap.count", "esp.ecalls"])
        assert int(values["decap.count"]) == packets
        return int(values["esp.ecalls"])

    assert ecalls(200) == ecalls(10_000) < 10


@pytest.mark.parametrize("workers", [1, 3])
def test_packets_from_a_port_keep_their_order_and_that_of_their_numbers(
    driver, backend, start_router, tmp_path, workers
):
    """The port reads on while the workers are busy. The second pass has a window of only 64."""
    plain = [datagram(20 + number * 37 % 1400) for number in range(3000)]
    write_pcap(tmp_path / "in.pcap", plain, ETHERNET)
    graph = f"""{enclave(f"WORKERS {workers}")} FromDPDKPort(0) -> EnclaveESPEncap(esp) -> both :: Tee;
        both[0] -> ToDump({tmp_path}/sealed, ENCAP IP, UNBUFFERED true);
        both[1] -> EnclaveESPDecap(esp) -> ToDump({tmp_path}/opened, ENCAP IP, UNBUFFERED true)
            -> done :: Counter -> Discard;"""
    options = dpdk_arguments([f"net_pcap0,rx_pcap={tmp_path}/in.pcap"])
    control = start_router(driver, graph, backend=backend, options=options).control
    wait_until(lambda: control.read_json("done.count") == len(plain), "the packets", timeout=60)
    assert list(map(sequence_of, read_pcap(tmp_path / "sealed"))) == list(range(1, len(plain) + 1))
    assert read_pcap(tmp_path / "opened") == plain


def test_a_port_with_many_queues_holds_back_no_more_frames_than_it_has(driver, start_router, tmp_path):
    queues, each = 16, 2000
    write_pcap(tmp_path / "in.pcap", [datagram(1400)] * each, ETHERNET)
    graph = f"{enclave()} FromDPDKPort(0, N_QUEUES {queues}, NDESC 32) -> encap :: EnclaveESPEncap(esp) -> Discard;"
    options = dpdk_arguments(["net_pcap0" + f",rx_pcap={tmp_path}/in.pcap" * queues])
    control = start_router(driver, graph, options=options).control
    wait_until(lambda: control.read_json("encap.count") == queues * each, "the packets", timeout=60)


def test_polling_workers_are_inside_before_any_packet(driver, start_router):
    control = start_router(driver, enclave("WORKERS 2, POLL true")).control
    wait_until(lambda: control.read_json("esp.workers")["awake"] == 2, "both workers")


def test_a_result_may_come_back_to_the_same_element(click):
    outer = Sa(
        0x1002, source_ts="192.0.2.1", destination_ts="192.0.2.2", source="192.0.2.3", destination="192.0.2.4"
    )
    graph = f"""{enclave("WORKERS 2")} {outer.sender()} {source("LIMIT 300, BURST 300, STOP true")}
        -> encap :: EnclaveESPEncap(esp) -> layers :: Classifier(19/02, -);
        layers[0] -> encap;
        layers[1] -> ToDump(twice.pcap, ENCAP IP);"""
    click.read(graph, [])
    once = [outer.decrypt(packet) for packet in read_pcap(click.folder / "twice.pcap")]
    assert list(map(sequence_of, once)) == list(range(1, 301))
    assert {SA.decrypt(packet) for packet in once} == {datagram(100)}


def test_idle_workers_sleep_and_wake_for_the_next_packet(driver, backend, start_router):
    graph = f"{enclave('WORKERS 2')} {source('LIMIT 100')} -> encap :: EnclaveESPEncap(esp) -> Discard;"
    router = start_router(driver, graph, backend=backend)
    for sent in (100, 200):
        wait_until(lambda sent=sent: router.control.read_json("encap.count") == sent, "the packets")
        wait_until(lambda: router.control.read_json("esp.workers")["awake"] == 0, "the workers to leave")
        states = [one / "stat" for one in workers_of(router)]
        wait_until(
            lambda states=states: [one.read_text().split()[2] for one in states] == ["S", "S"], "them to sleep"
        )
        router.control.hot_swap(graph)


def test_workers_outlive_swaps_that_lose_nothing(lab, installation, driver, backend):
    graph = (installation.configs / "gateway.click").read_text()
    graph = graph.replace("esp :: EnclaveESP;", "esp :: EnclaveESP(MODE exitless, WORKERS 2);")
    left, right = two_sites(lab)
    with left.start(driver, backend, graph, right) as near, right.start(driver, backend, graph, left) as far:
        tunnel = Tunnel(lab, left, right, near, far, left.with_keys(graph, right))
        workers = workers_of(near)
        with Stream(*tunnel.udp_pair()) as stream:
            for swap in range(20):
                near.control.hot_swap(
                    tunnel.graph.replace("encap -> wire;", f"encap -> n{swap} :: Counter -> wire;")
                )
                wait_until(lambda swap=swap: near.control.read_json(f"n{swap}.count") > 0, "traffic")
        assert stream.received == list(range(stream.sent))
        assert workers_of(near) == workers and len(workers) == 2
    assert (near.process.returncode, far.process.returncode) == (0, 0)


def test_at_overload_workers_are_swapped_over_lost_ended_and_stopped(driver, backend, start_router):
    """A null device always has more frames. The fixture sees the router stop cleanly, with a worker inside."""
    graph = f"{enclave('POLL true')} FromDPDKPort(0) -> encap :: EnclaveESPEncap(esp) -> Discard;"
    router = start_router(driver, graph, backend=backend, options=dpdk_arguments(["net_null0"]))
    control = router.control
    control.hot_swap(graph)
    with pytest.raises(HandlerError, match="a hot-swap cannot change them"):
        control.hot_swap(graph.replace("MODE exitless, POLL true", ""))
    control.write("esp.destroy")
    wait_until(lambda: "enclave_failed" in control.read_json("encap.drop_reasons"), "the loss to show")
    control.hot_swap(f"{PACKAGE} FromDPDKPort(0) -> Discard;")
    wait_until(lambda: not workers_of(router), "the workers to end")
    control.hot_swap(graph)
    wait_until(lambda: control.read_json("encap.drops") > 0, "new workers")
    assert control.read_json("esp.workers")["awake"] == 1


def test_many_threads_share_the_workers(fastclick, backend, start_router):
    """More of them than may enter an enclave themselves."""
    threads, each = 17, 64
    paths = "".join(
        f"source{n} :: {source(f'LIMIT {each}, BURST 32')} -> encap; StaticThreadSched(source{n} {n});"
        for n in range(threads)
    )
    graph = f"{enclave('WORKERS 2')} encap :: EnclaveESPEncap(esp) -> Discard; {paths}"
    control = start_router(fastclick, graph, backend=backend, options=["-j", str(threads)]).control
    wait_until(lambda: control.read_json("encap.count") == threads * each, "all threads", timeout=60)
    assert control.read_json("esp.sas")[-1]["seq"] == threads * each


def test_workers_run_on_their_cpus_and_off_a_pinned_routers(driver, start_router):
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("this machine has one CPU")

    def cpus(arguments):
        router = start_router(driver, enclave(arguments), wrapper=["taskset", "--cpu-list", str(first)])
        by_name = {(one / "comm").read_text(): os.sched_getaffinity(int(one.name)) for one in workers_of(router)}
        return [by_name[name] for name in sorted(by_name)]

    assert cpus(f"WORKER_CPUS {others[0]},{first}-{first}") == [{others[0]}, {first}]
    (unasked,) = cpus("")
    assert first not in unasked and unasked >= set(others)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("MODE switchless", "MODE: expected batched or exitless"),
        ("WORKERS 2", "expected only with MODE exitless"),
        ("MODE batched, POLL true", "expected only with MODE exitless"),
        ("MODE exitless, WORKERS 17", "WORKERS: expected a number from 1 to 16"),
        ("MODE exitless, WORKERS 2, WORKER_CPUS 0", "WORKER_CPUS: expected 2, one for each worker, but got 1"),
        ("MODE exitless, WORKER_CPUS 0-99", "WORKER_CPUS: expected 16, one for each worker, but got 100"),
        ("MODE exitless, WORKER_CPUS 0 0", "WORKER_CPUS: expected a different CPU for each worker"),
        ("MODE exitless, WORKER_CPUS -1", "WORKER_CPUS: expected a CPU's number for each worker"),
        (
            "MODE exitless, WORKER_CPUS 1023",
            "WORKER_CPUS: expected CPUs that this process may use, which 1023 is not",
        ),
    ],
    ids=range(9),
)
def test_mistakes(soft_click, arguments, complaint):
    assert re.search(complaint, soft_click.refusal(f"{PACKAGE} EnclaveESP({arguments});"))
