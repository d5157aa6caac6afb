"""hotconfig over ControlSocket: what crosses a swap, and what a refused graph leaves behind."""

import re
from pathlib import Path

import pytest

from enclavegw.control import HandlerError
from enclavegw.devices import dpdk_arguments
from enclavegw.processes import wait_until
from harness.esp import Sa, datagram
from harness.graphs import PACKAGE
from harness.tunnel import Stream

pytestmark = pytest.mark.quick

ONE, OTHER = Sa(), Sa(0x1002, destination_ts="10.3.0.0/16")


def footprint(router):
    """Resident kilobytes, and open descriptors."""
    process = Path(f"/proc/{router.process.pid}")
    resident = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])
    return resident, len(list((process / "fd").iterdir()))


def test_200_swaps_under_a_stream_lose_nothing_and_repeat_no_number(tunnel):
    near, far = tunnel.near.control, tunnel.far.control
    footprints = []
    with Stream(*tunnel.udp_pair()) as stream:
        for swap in range(200):
            near.hot_swap(tunnel.graph.replace("encap -> wire;", f"encap -> swap{swap} :: Counter -> wire;"))
            wait_until(lambda swap=swap: near.read_json(f"swap{swap}.count") > 0, "traffic through the new graph")
            footprints.append(footprint(tunnel.near))

    assert stream.received == list(range(stream.sent))
    total = stream.sent + 1
    assert [(sa["seq"], sa["packets"]) for sa in near.read_json("esp.sas") if sa["direction"] == "out"] == [
        (total, total)
    ]
    assert (near.read_json("encap.count"), far.read_json("decap.count"), far.read_json("decap.drops")) == (
        total,
        total,
        0,
    )
    (memory_then, descriptors_then), (memory, descriptors) = footprints[49], footprints[-1]
    assert descriptors == descriptors_then
    assert memory - memory_then < 512


def test_the_receiving_gateway_swaps_without_loss_too(tunnel, installation):
    graph = tunnel.right.with_keys((installation.configs / "gateway.click").read_text(), tunnel.left)
    with Stream(*tunnel.udp_pair()) as stream:
        for _ in range(30):
            so_far = len(stream.received)
            tunnel.far.control.hot_swap(graph)
            wait_until(lambda so_far=so_far: len(stream.received) > so_far + 5, "traffic")
    assert stream.received == list(range(stream.sent))


def test_a_swap_finishes_at_overload(driver, backend, start_router):
    """A null device always has more frames, and so has the source."""
    graph = f"""{PACKAGE} esp :: EnclaveESP; {ONE.sender()}
        encap :: EnclaveESPEncap(esp) -> ToDPDKPort(0);
        FromDPDKPort(0) -> encap;
        InfiniteSource(DATA \\<{datagram(1400).hex()}>, BURST 256) -> encap;"""
    control = start_router(driver, graph, backend=backend, options=dpdk_arguments(["net_null0"])).control
    for swap in range(5):
        control.hot_swap(f"{graph} swap{swap} :: Idle;")
        assert f"swap{swap}" in control.read("list")
    (sa,) = control.read_json("esp.sas")
    assert sa["seq"] == sa["packets"] > 0


def sending(*sas, enclave="esp :: EnclaveESP;"):
    """Each time this graph goes live, it sends three packets."""
    return f"""{PACKAGE} {enclave} {"".join(sas)}
        source :: InfiniteSource(DATA \\<{datagram(100).hex()}>, LIMIT 3) -> EnclaveESPEncap(esp) -> Discard;"""


def numbers(control):
    wait_until(lambda: control.read_json("source.count") == 3, "the packets")
    return {sa["spi"]: sa["seq"] for sa in control.read_json("esp.sas")}


def test_declared_sas_follow_the_graph_and_added_ones_stay(driver, backend, start_router):
    control = start_router(driver, sending(ONE.sender(), OTHER.sender()), backend=backend).control
    control.write("esp.add_sa", Sa(0x1003).words("in"))
    assert numbers(control) == {0x1001: 3, 0x1002: 0, 0x1003: 0}
    for graph, expected in [
        (sending(OTHER.sender(), ONE.sender()), {0x1001: 6, 0x1002: 0}),
        (sending(ONE.sender(MTU=1400)), {0x1001: 9}),  # changed
        (sending(), {}),  # gone
        (sending(ONE.sender()), {0x1001: 12}),  # back, and not from the start
        (sending(ONE.sender(KEY="ab" * 36)), {0x1001: 3}),  # rekeyed
    ]:
        control.hot_swap(graph)
        assert numbers(control) == expected | {0x1003: 0}


def test_the_replay_window_crosses_a_swap(driver, backend, start_router):
    def receiving(number):
        return f"""{PACKAGE} esp :: EnclaveESP; {ONE.receiver()}
            source :: InfiniteSource(DATA \\<{ONE.encrypt(datagram(100), number).hex()}>, LIMIT 3)
                -> decap :: EnclaveESPDecap(esp) -> Discard;"""

    control = start_router(driver, receiving(5), backend=backend).control
    for number in (5, 4):
        assert numbers(control) == {0x1001: 5}
        control.hot_swap(receiving(number))
    assert numbers(control) == {0x1001: 5}
    assert (control.read_json("decap.count"), control.read_json("decap.drop_reasons")) == (2, {"replay": 7})


def test_a_refused_graph_changes_nothing(driver, backend, start_router):
    router = start_router(driver, sending(ONE.sender()), backend=backend, options=dpdk_arguments(["net_null0"]))
    control = router.control
    numbers(control)
    before = control.read("config"), control.read("esp.sas"), footprint(router)[1]
    fails_last = "Idle -> ToDump(/no/such/folder/file);"
    other_backend = "sgx-sim" if backend == "soft" else "soft"
    for graph, complaint in [
        (sending(OTHER.sender()) + " -> ;", "syntax error"),
        (sending(OTHER.sender(WINDOW=1)), "WINDOW: expected"),
        (sending(OTHER.sender(), OTHER.sender(SPI=0x1005)), "KEY: expected a key of its own"),
        (sending(enclave=f"esp :: EnclaveESP(BACKEND {other_backend});"), "a hot-swap cannot change it"),
        (sending(OTHER.sender()) + "new :: EnclaveESP; FromDPDKPort(0, NDESC 64) -> Discard;" + fails_last, "such"),
    ]:
        with pytest.raises(HandlerError, match=complaint):
            control.hot_swap(graph)
        assert (control.read("config"), control.read("esp.sas"), footprint(router)[1]) == before

    control.hot_swap(sending(ONE.sender(), OTHER.sender(SPI=0x1005)) + "FromDPDKPort(0, NDESC 128) -> Discard;")
    assert numbers(control) == {0x1001: 6, 0x1005: 0}


def test_an_enclave_ends_with_the_last_graph_that_names_it(driver, backend, start_router):
    router = start_router(driver, sending(), backend=backend)
    router.control.write("esp.add_sa", ONE.words("in"))
    footprints = []
    for _ in range(6):
        router.control.hot_swap("Idle;")
        router.control.hot_swap(sending())
        assert numbers(router.control) == {}
        footprints.append(footprint(router))
    assert footprints[-1][1] == footprints[1][1]
    assert footprints[-1][0] - footprints[1][0] < 1024


def test_a_prepared_enclave_serves_the_next_graph_and_one_left_over_does_no_harm(start_router, driver, backend):
    graph = f"{PACKAGE} esp :: EnclaveESP;"
    router = start_router(driver, graph, backend=backend)
    for wrong, message in (("0", "expected"), ("1 " * 101, "at most 100")):
        with pytest.raises(HandlerError, match=message):
            router.control.write("esp.prepare", wrong)

    def mapped():
        return len(Path(f"/proc/{router.process.pid}/maps").read_text().splitlines())

    alone = mapped()
    router.control.write("esp.prepare", "10, 10")
    wait_until(lambda: router.control.read_json("esp.prepare") == 0, "the enclaves to load")
    assert mapped() > alone
    router.control.hot_swap(f"{graph} new :: EnclaveESP; {Sa().sender('new')}")
    assert len(router.control.read_json("new.sas")) == 1 and router.control.read_json("esp.sas") == []
    router.control.write("new.prepare", "10")  # it is still loading, perhaps, when the router stops
