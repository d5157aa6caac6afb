"""One ECall serves a batch, with no allocation for each packet, from any number of threads."""

import re
import shutil
import time

import pytest

from enclavegw import Failure
from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from harness.esp import Sa, datagram, esp_bytes, sequence_of
from harness.graphs import PACKAGE, read_pcap

pytestmark = pytest.mark.quick

SA = Sa()
LOOP = f"{PACKAGE} esp :: EnclaveESP; {SA.sender()} {SA.receiver()}"


def source(arguments):
    return f"InfiniteSource(DATA \\<{datagram(100).hex()}>, {arguments})"


def loop(packets, burst):
    return f"""{LOOP} {source(f"LIMIT {packets}, BURST {burst}, STOP true")}
        -> encap :: EnclaveESPEncap(esp) -> decap :: EnclaveESPDecap(esp) -> Discard;"""


@pytest.mark.parametrize(("burst", "ecalls"), [(1, 1), (32, 1), (256, 1), (257, 2)])
def test_one_ecall_for_a_batch(click, burst, ecalls):
    handlers = ["decap.count", "encap.ecalls", "decap.ecalls", "esp.ecalls"]
    few, many = (click.read(loop(batches * burst, burst), handlers) for batches in (1, 11))
    more = {name: int(many[name]) - int(few[name]) for name in handlers}
    assert more == dict(zip(handlers, [10 * burst, 10 * ecalls, 10 * ecalls, 20 * ecalls], strict=True))


def test_allocations_do_not_grow_with_packets(click, installation):
    shutil.copy(installation.prefix / "meson/test/allocation_counter.so", click.folder)

    def allocations(packets):
        counter = {"LD_PRELOAD": "./allocation_counter.so"}  # it cannot take a path with spaces
        result = click.run("-h", "decap.count", stdin=loop(packets, 32), env=counter)
        assert int(result.stdout) == packets
        return int(re.search(r"allocations: (\d+)", result.stderr)[1])

    few = allocations(320)
    assert few > 0
    assert allocations(64_000) - few < 200  # a tenth of the batches: the driver's own loop may make some


def test_a_shared_packet_is_not_written_over(click):
    graph = f"""{LOOP} {source("LIMIT 3, BURST 3, STOP true")} -> copies :: Tee;
        copies[0] -> EnclaveESPEncap(esp) -> ToDump(sealed.pcap, ENCAP IP);
        copies[1] -> ToDump(plain.pcap, ENCAP IP);"""
    click.read(graph, [])
    assert [SA.decrypt(packet) for packet in read_pcap(click.folder / "sealed.pcap")] == [datagram(100)] * 3
    assert read_pcap(click.folder / "plain.pcap") == [datagram(100)] * 3


def test_transition_cycles_are_charged(soft_click):
    """Twenty charges of 10^8 cycles cannot pass in 0.2 s on any clock below 10 GHz."""
    began = time.monotonic()
    soft_click.read(loop(10, 1).replace("EnclaveESP;", "EnclaveESP(TRANSITION_CYCLES 100000000);"), [])
    assert time.monotonic() - began > 0.2


def on_threads(threads, arguments, path):
    """A source on each thread, and after each the path with its number for {n}."""
    return "".join(
        f"source{n} :: {source(arguments)} -> {path.format(n=n)}; StaticThreadSched(source{n} {n});"
        for n in range(threads)
    )


@pytest.mark.parametrize("suite", ["aes256gcm16", "aes128-sha256"])
def test_threads_sharing_an_sa_repeat_no_number_or_iv(fastclick, backend, start_router, tmp_path, suite):
    threads, each, sa = 4, 8000, Sa(suite=suite)
    paths = on_threads(
        threads,
        f"LIMIT {each}, BURST 16",
        f"EnclaveESPEncap(esp) -> ToDump({tmp_path}/{{n}}, ENCAP IP, UNBUFFERED true)"
        " -> done{n} :: Counter -> Discard",
    )
    control = start_router(
        fastclick, f"{PACKAGE} esp :: EnclaveESP; {sa.sender()} {paths}", backend=backend, options=["-j", "4"]
    ).control
    wait_until(lambda: all(control.read_json(f"done{n}.count") == each for n in range(threads)), "all threads")

    encrypted = [packet for n in range(threads) for packet in read_pcap(tmp_path / str(n))]
    assert sorted(map(sequence_of, encrypted)) == list(range(1, threads * each + 1))
    assert len({esp_bytes(packet)[8:16] for packet in encrypted}) == len(encrypted)
    assert all(sa.decrypt(packet) == datagram(100) for packet in encrypted[::100])


def rekey_under_traffic(control):
    for spi in range(0x2001, 0x2011):
        start = control.read_json("decap.count")
        control.write("esp.add_sa", Sa(spi).words("in", WINDOW=4096))
        control.write("esp.add_sa", Sa(spi).words("out"))
        if spi > 0x2001:
            control.write("esp.delete_sa", f"DIRECTION out, SPI {spi - 1}")
        wait_until(lambda start=start: control.read_json("decap.count") > start, "traffic")
    assert control.read_json("encap.drops") == 0
    # A thread that loses its core may fall behind the others by more than any window.
    assert set(control.read_json("decap.drop_reasons")) <= {"replay"}
    assert control.read_json("esp.sas")[-1]["packets"] > 0


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_sas_are_installed_and_deleted_under_traffic(driver, backend, start_router, threads):
    if threads > 1 and driver.name == "miniclick":
        pytest.skip("miniclick has one thread")
    sources = on_threads(threads, "BURST 32", "encap") if threads > 1 else f"{source('BURST 32')} -> encap;"
    graph = f"{LOOP} encap :: EnclaveESPEncap(esp) -> decap :: EnclaveESPDecap(esp) -> Discard; {sources}"
    options = ["-j", str(threads)] if threads > 1 else []
    rekey_under_traffic(start_router(driver, graph, backend=backend, options=options).control)


def test_too_many_threads_is_an_error_at_start_up(fastclick, backend, start_router):
    with pytest.raises(Failure, match="at most 16 threads, and the router has 17"):
        start_router(fastclick, LOOP, backend=backend, options=["-j", "17"])


def test_adding_and_deleting_by_handler(driver, backend, start_router):
    control = start_router(driver, f"{PACKAGE} esp :: EnclaveESP;", backend=backend).control
    elsewhere = Sa(destination="192.0.2.3", key=bytes(36))
    for words in (SA.words("in"), "esp, " + SA.words("out"), elsewhere.words("out")):
        control.write("esp.add_sa", words)
    for handler, words, complaint in [
        ("add_sa", SA.words("in"), "SPI: expected a new one"),
        ("add_sa", SA.words("in", WINDOW=1), "WINDOW: expected"),
        ("delete_sa", "SPI 0x1001", "several SAs"),
        ("delete_sa", "SPI 0x1001, DIRECTION out", "several SAs"),
        ("delete_sa", "SPI 0x1000", "no such SA"),
        ("delete_sa", "", "SPI: required"),
    ]:
        with pytest.raises(HandlerError, match=complaint):
            control.write(f"esp.{handler}", words)

    remaining = [("in", "192.0.2.1"), ("out", "192.0.2.2"), ("out", "192.0.2.3")]
    for words in ("SPI 0x1001, REMOTE 192.0.2.3", "DIRECTION out, SPI 0x1001", "4097"):
        assert [(sa["direction"], sa["remote"]) for sa in control.read_json("esp.sas")] == remaining
        control.write("esp.delete_sa", words)
        remaining.pop()
    assert control.read_json("esp.sas") == []
