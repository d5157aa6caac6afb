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
from enclavegw.wire.channel import Role
from enclavegw_lab.client_network import INTRANET
from harness.client_testbed import application
from harness.launching import with_patch
from harness.scripted_client import MEASUREMENT, Refused, ScriptedClient
from harness.sockets import drain, open_tap

PATIENTLY = 10


def scripted(number, **more):
    return application(None, number, measurements=MEASUREMENT.hex(), **more)


def joined(testbed, machine, name="one", **more):
    client = ScriptedClient(testbed, machine, name, **more)
    assert client.connect().verdict == "ok"
    return client


def datagram(source, destination, payload, **fields):
    return IP(src=source, dst=destination, **fields) / UDP(sport=9, dport=9) / payload


@pytest.mark.parametrize("integrity_only", [False, True])
@pytest.mark.quick
def test_a_client_is_held_to_its_address_and_to_what_it_reaches(open_client_testbed, backend, integrity_only):
    testbed = open_client_testbed(backend=backend)
    testbed.start(False, one=scripted(1, reaches=f"{INTRANET}/32", integrity_only=integrity_only))
    machine = testbed.machine()
    client, other = joined(testbed, machine), joined(testbed, machine)
    assert client.address.startswith("10.8.1.") and client.address != other.address
    assert len({*client.keys, *other.keys}) == 4
    assert (b"in the clear" in client.encrypt(datagram(client.address, INTRANET, "in the clear"))) == integrity_only
    assert client.reaches(INTRANET, PATIENTLY)

    behind = open_tap(testbed.firewall, "eth0")
    good = client.encrypt(datagram(client.address, INTRANET, "good"))
    for source, destination in ((other.address, INTRANET), ("10.8.2.1", INTRANET), (client.address, "10.3.0.1")):
        client.send(datagram(source, destination, "forbidden"))
    tampered = client.encrypt(datagram(client.address, INTRANET, "forbidden"))
    for esp in (tampered[:-1] + bytes([tampered[-1] ^ 1]), good, good):
        client.socket.send(esp)
    assert client.reaches(INTRANET, PATIENTLY)
    frames = drain(behind)
    assert [frame.count(b"good") for frame in frames if b"good" in frame or b"forbidden" in frame] == [1]


def test_only_the_tenants_certificate_for_this_program_token_and_gateway_earns_a_lease(
    open_client_testbed, backend
):
    testbed = open_client_testbed(backend=backend).start(False, one=scripted(1))
    machine = testbed.machine()
    for lie, status in (
        ({"signer": Ed25519PrivateKey.generate()}, "bad_certificate"),
        ({"role": Role.ENDPOINT}, "wrong_role"),
        ({"gateway": "198.51.100.9"}, "wrong_gateway"),
    ):
        with pytest.raises(Refused, match=status):
            ScriptedClient(testbed, machine, "one", **lie).connect()
    for name, lie in (("one", {"measurement": bytes(32)}), ("one", {"token": "b.token"}), ("two", {})):
        lease_reply = ScriptedClient(testbed, machine, name, **lie).connect()
        assert (lease_reply.verdict, lease_reply.spi, lease_reply.application) == ("no_such_application", 0, "")
    thief = ScriptedClient(testbed, machine, "one")
    thief.certificate = ScriptedClient(testbed, machine, "one").certificate
    with pytest.raises(Refused, match="stale_proof"):
        thief.connect()
    assert testbed.leases() == {} and testbed.read("esp.sas") == []
    assert joined(testbed, machine).reaches(INTRANET, PATIENTLY)


def test_a_cookie_is_for_one_port_and_a_repeated_message_changes_nothing(open_client_testbed):
    testbed = open_client_testbed().start(False, one=scripted(1))
    client = ScriptedClient(testbed, testbed.machine(), "one")
    cookie = client.request_cookie()
    client.roam()
    with pytest.raises(Refused, match="cookie_needed"):
        client.send_hello(cookie)

    client.send_hello(client.request_cookie())
    client.send_proof()
    reply = client.reply
    client.send_message(client.proof)
    client.receive_lease_reply()
    assert client.reply == reply and len(testbed.read("esp.sas")) <= 2

    farewell = client.record(leaving=True)
    client.request_lease()
    for stale in (farewell, client.proof, client.hello, farewell[:-1] + b"\0", b"\4" * 20):
        client.send_message(stale)
    assert client.request_lease().spi and client.reaches(INTRANET, PATIENTLY)
    renewal = copy.copy(client)
    renewal.send_hello(renewal.request_cookie())
    assert renewal.send_proof().spi
    client.request_lease(leaving=True)
    wait_until(lambda: not testbed.leases() and not testbed.read("esp.sas"), "its lease and SAs to end")


def test_it_follows_a_client_to_another_port_and_a_renewal_keeps_the_address(open_client_testbed):
    testbed = open_client_testbed().start(False, one=scripted(1))
    client = joined(testbed, testbed.machine())
    client.roam()
    wait_until(lambda: client.reaches(INTRANET), "ESP to move the SAs")
    client.roam()
    assert client.request_lease().spi
    wait_until(lambda: client.reaches(INTRANET), "a keepalive to move them")

    address, keys = client.address, client.keys
    on_its_way = client.encrypt(datagram(address, INTRANET, "late"))
    assert client.connect().address == address and not {*keys} & {*client.keys}
    listener = testbed.intranet.open_socket()
    listener.bind((INTRANET, 9))
    client.socket.send(on_its_way)
    assert listener.recv(100) == b"late" and list(testbed.leases()) == [address]


def test_leases_run_out_and_expire_and_the_operator_has_a_limit(open_client_testbed):
    testbed = open_client_testbed(max_clients=3)
    testbed.start(False, one=scripted(1, subnet="10.8.1.0/30", lease="2s"), two=scripted(2, token_file="b.token"))
    machine = testbed.machine()
    waiting, staying, beyond = (
        ScriptedClient(testbed, machine, *who) for who in (["one"], ["two", "b.token"], ["two", "b.token"])
    )
    first, second = (ScriptedClient(testbed, machine, "one") for _ in range(2))
    first.connect()
    second.address = first.address
    second.connect()
    assert {first.address, second.address} == {"10.8.1.1", "10.8.1.2"}
    assert waiting.connect().verdict == "no_free_address" and staying.connect().spi
    with pytest.raises(Refused, match="too_many_clients"):
        beyond.connect()

    wait_until(lambda: list(testbed.leases()) == [staying.address], "the short leases to expire")
    wait_until(lambda: len(testbed.read("esp.sas")) == 2, "their SAs to end")
    assert not first.reaches(INTRANET) and waiting.connect().spi
    with pytest.raises(Refused, match="no_such_session"):
        second.request_lease()


def test_with_no_quota_there_are_no_clients(open_client_testbed):
    testbed = open_client_testbed(max_clients=0)
    with pytest.raises(Failure, match="the operator allows no clients"):
        testbed.start(False, one=scripted(1))


def test_an_update_ends_at_once_what_it_disallows_and_nothing_else(open_client_testbed, backend):
    testbed = open_client_testbed(backend=backend)
    two = application(None, 2, measurements=bytes(32).hex())
    testbed.start(False, one=scripted(1, token_file=["a.token", "b.token"]), two=two)
    machine = testbed.machine()
    kept, revoked, withdrawn = (joined(testbed, machine, token=f"{name}.token") for name in "aab")
    narrowed = joined(testbed, machine, "two", measurement=bytes(32))

    testbed.tables["clients"]["revoked"] = [revoked.id]
    testbed.tables["application.one"]["token_file"] = "a.token"
    testbed.tables["application.two"]["reaches"] = "10.3.0.1/32"
    testbed.provision()
    assert {one["spi"] for one in testbed.read("esp.sas")} == {kept.receive_lease_reply().spi}
    assert [one.receive_lease_reply().verdict for one in (revoked, withdrawn)] == ["revoked", "no_such_application"]
    assert [one.connect().verdict for one in (revoked, withdrawn)] == ["revoked", "no_such_application"]
    assert narrowed.receive_lease_reply().spi == 0 and narrowed.connect().reaches == [("10.3.0.1", 32)]
    assert kept.reaches(INTRANET, PATIENTLY) and narrowed.reaches("10.3.0.1", PATIENTLY)


def test_a_new_epoch_withdraws_every_clients_certificate(open_client_testbed):
    testbed = open_client_testbed().start(False, one=scripted(1))
    machine = testbed.machine()
    client = joined(testbed, machine)
    testbed.tables["policy"] = {"epoch": 1}
    testbed.provision()
    assert testbed.read("esp.sas") == [] and client.receive_lease_reply().verdict == "withdrawn"
    assert client.connect().verdict == "withdrawn"
    assert joined(testbed, machine, epoch=1).reaches(INTRANET, PATIENTLY)


def test_an_old_version_lasts_for_the_grace_which_no_later_one_lengthens(open_client_testbed, backend):
    testbed = open_client_testbed(backend=backend)
    testbed.firewall_rules("allow icmp\n")
    testbed.start(False, one=scripted(1, chain="edge"))
    machine = testbed.machine()
    prompt, late = (ScriptedClient(testbed, machine, "one") for _ in range(2))
    lease_reply = prompt.connect()
    assert (lease_reply.verdict, lease_reply.spi, lease_reply.grace) == ("old_configuration", 0, 0)
    prompt.version = late.version = first = lease_reply.newest
    assert prompt.connect().grace is None and late.connect().spi

    testbed.publish("--force", "--grace", "4s")
    began, announced = time.monotonic(), prompt.wait_for_lease_reply(lambda it: it.newest > first)
    assert announced.spi and 0 < announced.grace <= 5
    prompt.version = announced.newest
    assert prompt.request_lease().grace is None
    testbed.publish("--force", "--grace", "1h")
    assert late.wait_for_lease_reply(lambda it: it.verdict != "ok").verdict == "old_configuration"
    assert time.monotonic() - began > 2 and not late.reaches(INTRANET) and not late.connect().spi
    assert prompt.request_lease().grace > 3000 and prompt.reaches(INTRANET, PATIENTLY)
    status = testbed.gateway.enclavegw("status", "--run-dir", "run")
    assert f"{first} (old)" in status and f"{announced.newest} (old, " in status


def test_the_tenants_time_ends_a_grace_period_whatever_the_hosts_clock_says(open_client_testbed, installation):
    testbed = open_client_testbed()
    testbed.firewall_rules("allow icmp\n")
    testbed.start(False, one=scripted(1, chain="edge"))
    client = ScriptedClient(testbed, testbed.machine(), "one")
    client.version = client.connect().newest
    assert client.connect().spi
    testbed.publish("--force", "--grace", "1h")
    assert testbed.read("esp.sas")
    with_patch(testbed.tenant, installation, "clock", 7200)
    testbed.provision()
    assert testbed.read("esp.sas") == []


def test_the_mark_passes_only_within_an_application_and_the_host_cannot_pose_as_a_client(
    open_client_testbed, backend
):
    testbed = open_client_testbed(backend=backend)
    everywhere = ["10.3.0.0/24", "10.8.0.0/16"]
    testbed.start(
        False,
        one=scripted(1, reaches=everywhere),
        two=scripted(2, reaches=everywhere, token_file="b.token"),
        apart=application(None, 3, measurements=bytes(32).hex()),
    )
    machine = testbed.machine()
    sender, fellow = joined(testbed, machine), joined(testbed, machine)
    stranger = joined(testbed, machine, "two", token="b.token")
    apart = joined(testbed, machine, "apart", measurement=bytes(32))
    assert sender.reaches(INTRANET, PATIENTLY)
    behind = open_tap(testbed.firewall, "eth0")

    for receiver, marked in ((fellow, True), (stranger, False)):
        sender.send(datagram(sender.address, receiver.address, "private", flags="evil"))
        arrived = receiver.receive()
        assert (bool(arrived.flags.evil), arrived.ttl, bytes(arrived)[-7:]) == (marked, 63, b"private")
    for nobody in (apart.address, "10.8.1.0"):
        sender.send(datagram(sender.address, nobody, "private"))
    sender.send(datagram(sender.address, INTRANET, "public", flags="evil"))
    assert sender.reaches(INTRANET, PATIENTLY)
    seen = [IP(frame[14:]) for frame in drain(behind) if frame.endswith((b"private", b"public"))]
    assert [(one.dst, int(one.flags)) for one in seen] == [(INTRANET, 0)]

    raw = testbed.firewall.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_RAW)
    for source in (sender.address, INTRANET):
        raw.sendto(bytes(IP(src=source, dst=fellow.address, flags="evil") / ICMP(type=0)), (fellow.address, 0))
    arrived = fellow.receive()
    assert (arrived.src, int(arrived.flags)) == (INTRANET, 0)
    assert apart.reaches(INTRANET, PATIENTLY)


def test_a_lease_ends_while_the_agent_is_down_or_empty(open_client_testbed):
    testbed = open_client_testbed().start(False, one=scripted(1, lease=4))
    client = joined(testbed, testbed.machine())
    os.kill(testbed.gateway.pid("agent"), signal.SIGKILL)
    assert client.reaches(INTRANET, PATIENTLY)
    wait_until(lambda: testbed.read("esp.sas") == [], "the lease to end", timeout=PATIENTLY)
    assert not client.reaches(INTRANET, 0.5)
