"""What the gateway does for, and to, a client that is not ours and keeps no rule."""

import copy
import os
import signal
import socket
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scapy.layers.inet import ICMP, IP, UDP

from enclavegw import Failure
from enclavegw.processes import wait_until
from enclavegw.tenant.channel import Role
from enclavegw_lab.client_network import OFFICE
from harness.client_testbed import application
from harness.scripted_client import MEASUREMENT, Refused, ScriptedClient
from harness.sockets import drain, open_tap

PATIENTLY = 10


def scripted(number, **more):
    return application(None, number, measurements=MEASUREMENT.hex(), **more)


def joined(campus, machine, name="one", **more):
    client = ScriptedClient(campus, machine, name, **more)
    assert client.connect().verdict == "ok"
    return client


def datagram(source, destination, payload, **fields):
    return IP(src=source, dst=destination, **fields) / UDP(sport=9, dport=9) / payload


@pytest.mark.parametrize("integrity_only", [False, True])
def test_a_client_is_held_to_its_address_and_to_what_it_reaches(open_campus, backend, integrity_only):
    campus = open_campus(backend=backend)
    campus.start(False, one=scripted(1, reaches=f"{OFFICE}/32", integrity_only=integrity_only))
    machine = campus.machine()
    client, other = joined(campus, machine), joined(campus, machine)
    assert client.address.startswith("10.8.1.") and client.address != other.address
    assert len({*client.keys, *other.keys}) == 4
    assert (b"in the clear" in client.seal(datagram(client.address, OFFICE, "in the clear"))) == integrity_only
    assert client.reaches(OFFICE, PATIENTLY)

    behind = open_tap(campus.firewall, "eth0")
    good = client.seal(datagram(client.address, OFFICE, "good"))
    for source, destination in ((other.address, OFFICE), ("10.8.2.1", OFFICE), (client.address, "10.3.0.1")):
        client.send(datagram(source, destination, "forbidden"))
    tampered = client.seal(datagram(client.address, OFFICE, "forbidden"))
    for esp in (tampered[:-1] + bytes([tampered[-1] ^ 1]), good, good):
        client.socket.send(esp)
    assert client.reaches(OFFICE, PATIENTLY)
    frames = drain(behind)
    assert [frame.count(b"good") for frame in frames if b"good" in frame or b"forbidden" in frame] == [1]


def test_only_the_tenants_certificate_for_this_program_token_and_gateway_earns_a_lease(open_campus, backend):
    campus = open_campus(backend=backend).start(False, one=scripted(1))
    machine = campus.machine()
    for lie, status in (
        ({"signer": Ed25519PrivateKey.generate()}, "bad_certificate"),
        ({"role": Role.ENDPOINT}, "wrong_role"),
        ({"gateway": "198.51.100.9"}, "wrong_gateway"),
    ):
        with pytest.raises(Refused, match=status):
            ScriptedClient(campus, machine, "one", **lie).connect()
    for name, lie in (("one", {"measurement": bytes(32)}), ("one", {"token": "b.token"}), ("two", {})):
        notice = ScriptedClient(campus, machine, name, **lie).connect()
        assert (notice.verdict, notice.spi, notice.application) == ("no_such_application", 0, "")
    thief = ScriptedClient(campus, machine, "one")
    thief.certificate = ScriptedClient(campus, machine, "one").certificate
    with pytest.raises(Refused, match="stale_proof"):
        thief.connect()
    assert campus.leases() == {} and campus.read("esp.sas") == []
    assert joined(campus, machine).reaches(OFFICE, PATIENTLY)


def test_a_cookie_is_for_one_port_and_a_repeated_message_changes_nothing(open_campus):
    campus = open_campus().start(False, one=scripted(1))
    client = ScriptedClient(campus, campus.machine(), "one")
    cookie = client.knock()
    client.roam()
    with pytest.raises(Refused, match="cookie_needed"):
        client.greet(cookie)

    client.greet(client.knock())
    client.prove()
    reply = client.reply
    client.post(client.proof)
    client.hear()
    assert client.reply == reply and len(campus.read("esp.sas")) <= 2

    farewell = client.record(leaving=True)
    client.plead()
    for stale in (farewell, client.proof, client.hello, farewell[:-1] + b"\0", b"\4" * 20):
        client.post(stale)
    assert client.plead().spi and client.reaches(OFFICE, PATIENTLY)
    renewal = copy.copy(client)
    renewal.greet(renewal.knock())
    assert renewal.prove().spi
    client.plead(leaving=True)
    wait_until(lambda: not campus.leases() and not campus.read("esp.sas"), "its lease and SAs to end")


def test_it_follows_a_client_to_another_port_and_a_renewal_keeps_the_address(open_campus):
    campus = open_campus().start(False, one=scripted(1))
    client = joined(campus, campus.machine())
    client.roam()
    wait_until(lambda: client.reaches(OFFICE), "ESP to move the SAs")
    client.roam()
    assert client.plead().spi
    wait_until(lambda: client.reaches(OFFICE), "a keepalive to move them")

    address, keys = client.address, client.keys
    on_its_way = client.seal(datagram(address, OFFICE, "late"))
    assert client.connect().address == address and not {*keys} & {*client.keys}
    listener = campus.office.open_socket()
    listener.bind((OFFICE, 9))
    client.socket.send(on_its_way)
    assert listener.recv(100) == b"late" and list(campus.leases()) == [address]


def test_leases_run_out_and_expire_and_the_operator_has_a_limit(open_campus):
    campus = open_campus(max_clients=3)
    campus.start(False, one=scripted(1, subnet="10.8.1.0/30", lease="2s"), two=scripted(2, token_file="b.token"))
    machine = campus.machine()
    waiting, staying, beyond = (
        ScriptedClient(campus, machine, *who) for who in (["one"], ["two", "b.token"], ["two", "b.token"])
    )
    first, second = (ScriptedClient(campus, machine, "one") for _ in range(2))
    first.connect()
    second.address = first.address
    second.connect()
    assert {first.address, second.address} == {"10.8.1.1", "10.8.1.2"}
    assert waiting.connect().verdict == "no_free_address" and staying.connect().spi
    with pytest.raises(Refused, match="too_many_clients"):
        beyond.connect()

    wait_until(lambda: list(campus.leases()) == [staying.address], "the short leases to expire")
    wait_until(lambda: len(campus.read("esp.sas")) == 2, "their SAs to end")
    assert not first.reaches(OFFICE) and waiting.connect().spi
    with pytest.raises(Refused, match="no_such_session"):
        second.plead()


def test_with_no_quota_there_are_no_clients(open_campus):
    campus = open_campus(max_clients=0)
    with pytest.raises(Failure, match="the operator allows no clients"):
        campus.start(False, one=scripted(1))


def test_an_update_ends_at_once_what_it_disallows_and_nothing_else(open_campus, backend):
    campus = open_campus(backend=backend)
    two = application(None, 2, measurements=bytes(32).hex())
    campus.start(False, one=scripted(1, token_file=["a.token", "b.token"]), two=two)
    machine = campus.machine()
    kept, revoked, withdrawn = (joined(campus, machine, token=f"{name}.token") for name in "aab")
    narrowed = joined(campus, machine, "two", measurement=bytes(32))

    campus.tables["clients"]["revoked"] = [revoked.id]
    campus.tables["application.one"]["token_file"] = "a.token"
    campus.tables["application.two"]["reaches"] = "10.3.0.1/32"
    campus.provision()
    assert {one["spi"] for one in campus.read("esp.sas")} == {kept.hear().spi}
    assert [one.hear().verdict for one in (revoked, withdrawn)] == ["revoked", "no_such_application"]
    assert [one.connect().verdict for one in (revoked, withdrawn)] == ["revoked", "no_such_application"]
    assert narrowed.hear().spi == 0 and narrowed.connect().reaches == [("10.3.0.1", 32)]
    assert kept.reaches(OFFICE, PATIENTLY) and narrowed.reaches("10.3.0.1", PATIENTLY)


def test_an_old_version_lasts_for_the_grace_which_no_later_one_lengthens(open_campus, backend):
    campus = open_campus(backend=backend)
    campus.firewall_rules("allow icmp\n")
    campus.start(False, one=scripted(1, chain="edge"))
    machine = campus.machine()
    prompt, late = (ScriptedClient(campus, machine, "one") for _ in range(2))
    notice = prompt.connect()
    assert (notice.verdict, notice.spi, notice.grace) == ("old_configuration", 0, 0)
    prompt.version = late.version = first = notice.newest
    assert prompt.connect().grace is None and late.connect().spi

    campus.publish("--force", "--grace", "4s")
    began, announced = time.monotonic(), prompt.hear_until(lambda it: it.newest > first)
    assert announced.spi and 0 < announced.grace <= 5
    prompt.version = announced.newest
    assert prompt.plead().grace is None
    campus.publish("--force", "--grace", "1h")
    assert late.hear_until(lambda it: it.verdict != "ok").verdict == "old_configuration"
    assert time.monotonic() - began > 2 and not late.reaches(OFFICE) and not late.connect().spi
    assert prompt.plead().grace > 3000 and prompt.reaches(OFFICE, PATIENTLY)
    status = campus.gateway.enclavegw("status", "--run-dir", "run")
    assert f"{first} (old)" in status and f"{announced.newest} (old, " in status


def test_the_mark_passes_only_within_an_application_and_the_host_cannot_pose_as_a_client(open_campus, backend):
    campus = open_campus(backend=backend)
    everywhere = ["10.3.0.0/24", "10.8.0.0/16"]
    campus.start(
        False,
        one=scripted(1, reaches=everywhere),
        two=scripted(2, reaches=everywhere, token_file="b.token"),
        apart=application(None, 3, measurements=bytes(32).hex()),
    )
    machine = campus.machine()
    sender, fellow = joined(campus, machine), joined(campus, machine)
    stranger = joined(campus, machine, "two", token="b.token")
    apart = joined(campus, machine, "apart", measurement=bytes(32))
    assert sender.reaches(OFFICE, PATIENTLY)
    behind = open_tap(campus.firewall, "eth0")

    for receiver, marked in ((fellow, True), (stranger, False)):
        sender.send(datagram(sender.address, receiver.address, "private", flags="evil"))
        arrived = receiver.receive()
        assert (bool(arrived.flags.evil), arrived.ttl, bytes(arrived)[-7:]) == (marked, 63, b"private")
    for nobody in (apart.address, "10.8.1.0"):
        sender.send(datagram(sender.address, nobody, "private"))
    sender.send(datagram(sender.address, OFFICE, "public", flags="evil"))
    assert sender.reaches(OFFICE, PATIENTLY)
    seen = [IP(frame[14:]) for frame in drain(behind) if frame.endswith((b"private", b"public"))]
    assert [(one.dst, int(one.flags)) for one in seen] == [(OFFICE, 0)]

    raw = campus.firewall.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_RAW)
    for source in (sender.address, OFFICE):
        raw.sendto(bytes(IP(src=source, dst=fellow.address, flags="evil") / ICMP(type=0)), (fellow.address, 0))
    arrived = fellow.receive()
    assert (arrived.src, int(arrived.flags)) == (OFFICE, 0)
    assert apart.reaches(OFFICE, PATIENTLY)


def test_a_lease_ends_while_the_agent_is_down_or_empty(open_campus):
    campus = open_campus().start(False, one=scripted(1, lease=4))
    client = joined(campus, campus.machine())
    os.kill(campus.gateway.pid("agent"), signal.SIGKILL)
    assert client.reaches(OFFICE, PATIENTLY)
    wait_until(lambda: campus.read("esp.sas") == [], "the lease to end", timeout=PATIENTLY)
    assert not client.reaches(OFFICE, 0.5)
