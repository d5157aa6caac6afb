"""A hot-swap whose graph is initialised on another thread. On miniclick it is an ordinary one."""

import pytest

from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from harness.esp import Sa
from harness.graphs import PACKAGE

pytestmark = pytest.mark.quick


def graph(name="esp", padding=0):
    return f"{PACKAGE} {name} :: EnclaveESP; {Sa().sender(name)}" + "// a comment\n" * padding


@pytest.mark.parametrize("padding", [0, 10_000], ids=["in a write", "in a file"])
def test_the_graph_is_live_or_refused_when_the_call_returns(start_router, driver, padding):
    control = start_router(driver, graph(), backend="soft").control
    control.write("esp.add_sa", Sa(spi=0x2000).words("in"))
    sas = control.read("esp.sas")
    for number in range(20):
        control.hot_swap(graph(padding=padding) + f"Idle -> c{number} :: Counter -> Discard;", in_background=True)
        assert f"c{number}" in control.classes() and control.read("esp.sas") == sas
    assert driver.name == "miniclick" or control.read("esp.background_hotconfig") == "accepted"

    with pytest.raises(HandlerError, match="CAPACITY: expected"):
        control.hot_swap(graph(padding=padding) + "other :: EnclaveESP(CAPACITY 0);", in_background=True)
    assert "c19" in control.classes() and control.read("esp.sas") == sas
    assert driver.name == "miniclick" or control.read("esp.background_hotconfig") == "refused"


def test_an_element_may_make_a_packet_as_it_is_set_up(start_router, driver):
    control = start_router(driver, graph(), backend="soft").control
    control.hot_swap(graph() + "InfiniteSource(LIMIT 3) -> sink :: Discard;", in_background=True)
    wait_until(lambda: control.read_json("sink.count") == 3, "the packets")


def test_an_enclave_whose_name_has_left_the_graph_never_comes_back(start_router, driver, backend):
    control = start_router(driver, graph(), backend=backend).control
    for _ in range(5):
        control.write("esp.add_sa", Sa(spi=0x2000).words("in"))
        control.hot_swap(graph("other"), in_background=True)
        assert "esp" not in control.classes()
        control.hot_swap(graph(), in_background=True)
        assert [sa["spi"] for sa in control.read_json("esp.sas")] == [Sa().spi]
