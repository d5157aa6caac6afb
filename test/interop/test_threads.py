"""`threads` under [router], in both modes: every thread works, nothing is lost, and order is kept."""

import os
import signal
import socket
from collections import defaultdict
from functools import partial

import pytest

from enclavegw.control import HandlerError
from enclavegw_lab.site_to_site import FAR_HOST
from harness.chains import connect_with_chain
from harness.cloud import CloudTestbed, KernelCloudTestbed
from harness.kernel_mode import KernelTestbed, transfer_both_ways
from harness.sockets import drain, open_tap
from harness.testbed import SiteTestbed, site_text

TWO = {"threads": 2}
FLOWS, EACH, SIZE = 8, 55, 1000  # together they fit in a TUN device's queue
ESP_SIZE = 8 + 8 + (28 + SIZE + 2 + 3) // 4 * 4 + 16
SO_RCVBUFFORCE = 33


@pytest.fixture(params=["port", "kernel"])
def threaded(request, open_testbed, fastclick, backend):
    with open_testbed(fastclick, backend, SiteTestbed if request.param == "port" else KernelTestbed) as testbed:
        in_port_mode = request.param == "port"
        testbed.start = lambda: testbed.start_gateway(
            **{"router": TWO} if in_port_mode else {"tables": {"router": TWO}}
        )
        testbed.readers = ("inside/from", "outside/from") if in_port_mode else ("tun", "wire")
        yield testbed


def roomy(receiver):
    receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE if os.geteuid() == 0 else socket.SO_RCVBUF, 8 << 20)
    return receiver


def sequence_numbers(tap):
    """The kernel may have merged several datagrams of ESP into one."""
    payloads = (frame[42:] for frame in drain(tap) if frame[23] == 17 and len(frame[42:]) % ESP_SIZE == 0)
    return [int.from_bytes(one[at + 4 : at + 8]) for one in payloads for at in range(0, len(one), ESP_SIZE)]


def pile_up(testbed, senders, receiver, meanwhile):
    """The router finds all the datagrams waiting at once. Returns the numbers that arrive in each flow."""
    router = testbed.gateway.pid("router")
    os.kill(router, signal.SIGSTOP)
    try:
        for number in range(EACH):
            for sender in senders:
                sender.sendto(number.to_bytes(SIZE), receiver.getsockname())
    finally:
        os.kill(router, signal.SIGCONT)
    meanwhile()
    arrived = defaultdict(list)
    for _ in range(EACH * len(senders)):
        payload, source = receiver.recvfrom(2000)
        arrived[source].append(int.from_bytes(payload))
    return list(arrived.values())


@pytest.mark.parametrize("way", ["out", "in"])
def test_both_threads_carry_one_tunnel_in_order_and_through_hot_swaps(threaded, way):
    threaded.start_other_gateway({"t": {}})
    threaded.start()
    threaded.wait_up()
    threaded.echo().wait()
    ends = [(threaded.host, "10.1.0.2"), (threaded.peer, FAR_HOST)]
    (near, source), (far, destination) = ends if way == "out" else reversed(ends)
    senders, receiver = [near.open_socket() for _ in range(FLOWS)], roomy(far.open_socket())
    for sender in senders:
        sender.bind((source, 0))
    receiver.bind((destination, 0))
    receiver.settimeout(10)
    tap = roomy(open_tap(threaded.peer, "eth0"))
    graph = (threaded.gateway.run_folder / "gateway.click").read_text()

    def passes(meanwhile=lambda: None):
        assert pile_up(threaded, senders, receiver, meanwhile) == [list(range(EACH))] * FLOWS
        numbers = sequence_numbers(tap)
        assert numbers == sorted(numbers) and len(numbers) == (EACH * FLOWS if way == "out" else 0)

    with threaded.gateway.router() as router:
        for _ in range(200):
            passes()
            if min(shares := router.read_json(f"{threaded.readers[way == 'in']}.by_thread")) >= EACH * FLOWS:
                break
        assert len(shares) == 2 and min(shares) >= EACH * FLOWS
        for in_background in (False, True) * 4:
            passes(partial(router.hot_swap, graph, in_background=in_background))
        assert router.read_json("decap.drops") == 0

        with pytest.raises(HandlerError, match="threads cannot share the StaticIPLookup `routes`"):
            router.hot_swap(graph + "Idle -> routes :: StaticIPLookup(0.0.0.0/0 0) -> Discard;")
        passes()


@pytest.mark.usefixtures("strongswan")
def test_strongswan_takes_what_two_threads_send(threaded):
    threaded.start_charon()
    threaded.start()
    threaded.wait_up()
    threaded.echo().wait()
    transfer_both_ways((threaded.host, "10.1.0.2"), (threaded.peer, FAR_HOST))
    with threaded.echo().without_loss():
        threaded.rekey_every_way()
    assert "sequence number verification failed" not in threaded.charon.log


@pytest.mark.usefixtures("strongswan")
@pytest.mark.parametrize("kind", [CloudTestbed, KernelCloudTestbed])
def test_two_threads_relay_through_a_chain(open_cloud, fastclick, backend, kind):
    cloud = open_cloud(fastclick, backend, vms=1, kind=kind)
    with (cloud.gateway.folder / "site.toml").open("a") as site:
        site.write("\n[router]\nthreads = 2\n")
    echo = connect_with_chain(cloud)
    assert "THREADS 2" in (cloud.gateway.run_folder / "gateway.click").read_text()
    transfer_both_ways((cloud.vms["vm1"].namespace, cloud.address("vm1")), (cloud.peer, FAR_HOST))
    with echo.without_loss():
        cloud.rekey("strongswan")
    assert "replay" not in cloud.read("tenant_acme/decap.drop_reasons")
    assert "sequence number verification failed" not in cloud.charon.log


def test_what_cannot_have_threads_is_refused(open_testbed, miniclick):
    with open_testbed(miniclick, "soft") as testbed:
        testbed.join()
        for router, complaint in (
            (TWO, "router.threads: more than one needs FastClick"),
            (TWO | {"workers": 1}, "expected threads or workers, and not both"),
        ):
            (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {}}, router=router))
            assert complaint in testbed.gateway.attempt("up", "site.toml", *testbed.gateway.run_options).stderr

        (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {}}, router={"threads": 16}))
        warned = "they need 16 cores" in testbed.gateway.attempt("doctor", "site.toml").stdout
        assert warned == (len(os.sched_getaffinity(0)) < 16)
