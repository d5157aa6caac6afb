"""A function's state moves to another image. unit/hostile_function_test.cc plays the host in mid-move."""

import pytest
from scapy.all import IP, UDP

from enclavegw.control import HandlerError
from harness.functions import Connection
from harness.images import another_build

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("mode", ["batched", "exitless"])
def test_streams_and_alerts_move_to_a_build_that_the_rules_name(function, installation, backend, tmp_path, mode):
    folder, measurement = another_build(installation, backend, tmp_path / "new")
    text = 'drop tcp any any -> any any (http_client_body; content:"attack",nocase; sid:1;)'
    it = function("ids", arguments=f"MODE {mode}")
    it.measurements = [one for one in it.measurements if one != measurement]
    it.load(text)
    connections = [Connection() for _ in range(3)]
    for one in connections:
        assert all(it.passes(*one.opening(), *one.ask(b"PUT / HTTP/1.1\r\nContent-Length: 99\r\n\r\natt")))

    for place, cause in (
        (folder, "does not name an enclave's measurement"),
        (tmp_path, "function"),
        (tmp_path / "absent", "a folder of images"),
    ):
        with pytest.raises(HandlerError, match=cause):
            it.control.write("it.upgrade", str(place))
    assert it.passes(*connections[0].ask(b"ack")) == [False]

    it.measurements.append(measurement)
    it.load(text)
    it.control.write("it.upgrade", str(folder))
    assert it.passes(*connections[0].ask(b"."), *connections[1].ask(b"ack"), *connections[2].ask(b"ic")) == [
        False,
        False,
        True,
    ]
    assert it.sids() == [1, 1]
    with pytest.raises(HandlerError, match="newer version"):
        it.load(text, version=1)


def test_a_table_of_many_records_moves_whole(function):
    it = function("firewall", "allow from 10.2.0.2")
    there, back = (
        bytes(IP(src=one, dst=other) / UDP(chksum=0))
        for one, other in (("10.2.0.2", "10.1.0.1"), ("10.1.0.1", "10.2.0.2"))
    )
    it.send(there[:20] + port.to_bytes(2) + there[22:] for port in range(30000))
    it.control.write("it.upgrade")
    passed, rejected = it.send(back[:22] + port.to_bytes(2) + back[24:] for port in range(30010))
    assert (len(passed), len(rejected)) == (30000, 10)
