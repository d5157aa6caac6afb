"""The handlers that are read in pages, and the channel that works in the background."""

import json

import pytest

from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from harness.esp import Sa
from harness.graphs import PACKAGE

pytestmark = pytest.mark.quick

GRAPH = f"{PACKAGE} esp :: EnclaveESP; Idle -> ike :: EnclaveIKEBridge(esp, AGENT ike.sock) -> Discard;"


@pytest.fixture
def control(start_router, driver):
    return start_router(driver, GRAPH, backend="soft").control


def add(control, number, spi, direction):
    """Returns what names the SA in a listing."""
    peer = f"198.18.{number // 250}.{1 + number % 250}"
    ends = {"source": peer} if direction == "in" else {"destination": peer}
    sa = Sa(spi=spi, key=(1 + number).to_bytes(36), **ends)
    control.write("esp.add_sa", sa.words(direction))
    return direction, spi, peer


def test_the_pages_have_each_lasting_sa_once_while_others_come_and_go(control):
    inbound = [add(control, number, 0x1000 + 2 * number, "in") for number in range(300)]
    sharing_an_spi = [add(control, number, 0x1000, "out") for number in range(300, 600)]
    lasting, listed, gone, pages = {*inbound, *sharing_an_spi}, [], set(), 0
    for pages, page in enumerate(control.pages("esp.sas"), 1):
        listed += [(sa["direction"], sa["spi"], sa["remote"]) for sa in page]
        everything = [*inbound, *sharing_an_spi]
        at = everything.index(listed[-1])
        for direction, spi, peer in set(everything[at - 1 : at + 2]) - gone:  # on both sides of the page's end
            remote = f", REMOTE {peer}" * (direction == "out")
            control.write("esp.delete_sa", f"SPI {spi}, DIRECTION {direction}{remote}")
            gone.add((direction, spi, peer))
        add(control, 1000 + pages, 0x100 + pages, "in")
    assert pages > 4 and len(listed) == len(set(listed))
    assert lasting - gone <= set(listed) <= lasting


def test_the_pages_make_the_same_text_as_one_read(control):
    assert control.read_whole("esp.sas") == "[]" and control.read_whole("ike.accounts") == "{}"
    for number in range(200):
        add(control, number, 0x1000 + number, "in")
        control.write("ike.accounts", f'{0x9000 + number} "tunnel" \\ {number}')
    for handler in ("esp.sas", "ike.accounts", "ike.children"):
        assert control.read_whole(handler) == control.read(handler)
    assert len(control.read_json("ike.accounts")) == 200 and len(list(control.pages("ike.accounts"))) > 1
    page = json.loads(control.read("ike.accounts", b'"tunnel" \\ 57'.hex()))["page"]
    assert next(iter(page)) == '"tunnel" \\ 57'


def test_a_wrong_position_and_a_lost_enclave_are_errors(control):
    assert control.read("esp.sas", "first").startswith("error: expected hex digits")
    assert control.read("esp.sas", "00").startswith("error: expected `start`")
    control.write("esp.destroy")
    with pytest.raises(ValueError, match=r"^error: "):
        list(control.pages("esp.sas"))
    assert control.read_whole("esp.sas").startswith("error: ")


def test_the_background_channel_refuses_what_the_channel_refuses(control):
    def outcome(*parts):
        for part in parts:
            control.write("ike.background_channel", part)
        wait_until(lambda: control.read("ike.background_channel") != "busy", "the enclave")
        return control.read("ike.background_channel")

    record = "04" + "00" * 30
    with pytest.raises(HandlerError) as refusal:
        control.write("ike.channel", record)
    assert outcome(record[:10] + "+", record[10:]) == outcome(record) == f"error: {refusal.value.reason}"
    assert "malformed" in outcome(record[10:]) and "expected hex digits" in outcome("xyz")
    with pytest.raises(HandlerError, match="at most 32 MB"):
        for _ in range(1100):
            control.write("ike.background_channel", "00" * 32_000 + "+")
    assert outcome(record) == f"error: {refusal.value.reason}"
