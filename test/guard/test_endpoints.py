"""The guard on a tenant's VM, and on a TUN client's machine."""

import json
import re
import signal

import pytest

from enclavegw.processes import stop, wait_until
from enclavegw_lab.capture import Capture
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import reaches
from harness.client_testbed import ClientTestbed, application
from harness.cloud import CloudTestbed
from harness.launching import without_netbase
from harness.leaks import Datagrams, Login, arriving, await_table, delete_rules, kernel_state, listen, nft
from harness.testbed import connection

VM, SWITCH, INTERNET = "10.1.0.11", "10.1.0.200", "203.0.113.9"


@pytest.fixture
def cloud(lab, installation):
    """Its switch is the VM's default router, and has addresses that are not on the VM's link."""
    cloud = CloudTestbed(lab, installation, installation.driver(), installation.backend(), vms=1)
    cloud.tunnel["action"] = "relay"
    cloud.vm, cloud.machine = cloud.vms["vm1"].namespace, cloud.vms["vm1"]
    cloud.vm.run(f"ip route add default via {SWITCH}")
    cloud.switch.run("ip link set lo up")
    for address in ("10.2.0.9", INTERNET):
        cloud.switch.run(f"ip address add {address}/32 dev lo")
    return cloud


def both_ways(cloud, far="10.2.0.9"):
    return Datagrams(cloud.vm, VM, cloud.switch, far), Datagrams(cloud.switch, far, cloud.vm, VM)


@pytest.mark.quick
def test_an_endpoint_takes_and_sends_no_plaintext_until_release(cloud):
    without_netbase(cloud.machine)
    cloud.vm.run(f"ip route add 10.2.0.0/24 via {SWITCH}")  # as DHCP may add
    before, traffic = kernel_state(cloud.vm), (*both_ways(cloud), *both_ways(cloud, INTERNET))
    assert arriving(*traffic) == [True] * 4
    cloud.start_endpoint("vm1")
    assert arriving(*traffic) == [False, False, True, True]
    assert not Login(cloud.switch, "10.2.0.9", listen(cloud.vm, 22), VM).works()

    cloud.machine.process.send_signal(signal.SIGSTOP)
    try:
        nft(cloud.vm, "flush ruleset")
        assert not traffic[0].arrive()
    finally:
        cloud.machine.process.send_signal(signal.SIGCONT)
    await_table(cloud.vm)
    stop(cloud.machine.process)
    assert "`enclavegw release" in cloud.machine.log.splitlines()[-1]
    assert arriving(*traffic) == [False, False, True, True]
    delete_rules(cloud.vm)
    assert arriving(*traffic) == [False, False, True, True]
    cloud.machine.enclavegw("release")
    assert arriving(*traffic) == [True] * 4 and kernel_state(cloud.vm) == before


@pytest.mark.usefixtures("strongswan")
@pytest.mark.parametrize("strictness", [0, 1])
def test_with_everything_remote_each_login_is_answered_the_way_that_it_came(cloud, strictness):
    listener, traffic = listen(cloud.vm, 22), both_ways(cloud, INTERNET)
    earlier = Login(cloud.switch, INTERNET, listener, VM)
    cloud.switch.run(f"ip route add {VM} dev switch src {INTERNET}")  # the tenant provisions from there
    assert arriving(*traffic) == [True, True]
    cloud.start_peer(connection(child={"local_ts": "0.0.0.0/0"}))
    cloud.start(remote_subnets="0.0.0.0/0")
    cloud.vm.run(f"sysctl --quiet net.ipv4.conf.all.rp_filter={strictness}")
    assert earlier.works()
    wait_until(lambda: Login(cloud.switch, INTERNET, listener, VM).works(), "a login", timeout=5)
    cloud.provision()
    cloud.wait_up()
    cloud.echo("vm1").wait()
    later = Login(cloud.switch, INTERNET, listener, VM)
    assert arriving(*traffic) == [False, False] and arriving(*both_ways(cloud, SWITCH)) == [True, True]
    assert not Login(cloud.switch, INTERNET, listen(cloud.vm, 80), VM).works()

    with Capture(cloud.links(), bytes([10, 2, 0, 2])) as capture:
        tunnelled = Login(cloud.peer, FAR_HOST, listener, VM, timeout=10)
        assert tunnelled.works() and later.works()
        stop(cloud.machine.process)
        tunnelled.send_to_caller(b"more")
        assert earlier.works() and later.works() and Login(cloud.switch, INTERNET, listener, VM).works()
        cloud.start_endpoint("vm1")
        cloud.provision()
        tunnelled.send_to_caller(b"more")
        cloud.echo("vm1").wait()
    assert capture.frames > 0 and capture.matches == 0

    stop(cloud.machine.process)
    nft(cloud.vm, "flush ruleset")
    assert earlier.works() and later.works() and not traffic[0].arrive()


def test_a_login_from_a_remote_subnet_that_was_there_first_goes_on(cloud):
    login = Login(cloud.switch, "10.2.0.9", listen(cloud.vm, 22), VM)
    cloud.vm.run("sysctl --quiet net.ipv4.conf.all.rp_filter=1")
    for _ in range(2):
        cloud.start_endpoint("vm1")
        assert login.works()
        stop(cloud.machine.process)
        assert login.works() and arriving(*both_ways(cloud)) == [False, False]


def test_the_routes_of_an_earlier_release_are_taken_over_or_released(cloud):
    before, leaving = kernel_state(cloud.vm), Datagrams(cloud.vm, VM, cloud.switch, INTERNET)
    for started in (False, True):
        cloud.vm.run("ip route add unreachable 203.0.113.0/24 proto 173 metric 2")
        if started:
            cloud.start_endpoint("vm1")
            stop(cloud.machine.process)
            assert not cloud.vm.run("ip route show proto 173")
        assert not leaving.arrive()
        cloud.machine.enclavegw("release")
        assert leaving.arrive() and kernel_state(cloud.vm) == before


def test_a_client_leaks_nothing_when_it_has_stopped_and_can_start_again(lab, installation):
    testbed = ClientTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.start(one=application("tun", 1, reaches="0.0.0.0/0"))
    machine, switch = testbed.machine(), testbed.switch
    machine.run("ip address flush dev eth0")
    machine.run("ip address add 192.0.2.2/24 dev eth0")
    machine.run("ip route add default via 192.0.2.1")
    machine.run("sysctl --quiet net.ipv4.conf.all.rp_filter=1")
    switch.run("ip address add 192.0.2.1/24 dev switch")
    switch.run(f"ip address add {INTERNET}/32 dev switch")
    switch.run("sysctl --quiet net.ipv4.ip_forward=1")
    nft(
        switch, "table ip nat { chain out { type nat hook postrouting priority 100; udp dport 4500 masquerade; }; }"
    )
    traffic = (
        Datagrams(machine, "192.0.2.2", switch, INTERNET),
        Datagrams(switch, INTERNET, machine, "192.0.2.2"),
        Datagrams(machine, "192.0.2.2", switch, "198.51.100.200"),  # another port of the admission service's
    )
    listener = listen(machine, 22)
    assert arriving(*traffic) == [True] * 3

    client = testbed.client(machine, "a.token")
    without_netbase(client)
    for ending in (signal.SIGKILL, signal.SIGTERM):
        client.serve("client", *client.options)
        wait_until(lambda: reaches(machine, INTRANET), "the client's traffic")
        client.process.send_signal(ending)
        client.process.wait(30)
        wait_until(lambda: not re.search("egw0.*LOWER_UP", machine.run("ip link")), "the router to end")
        assert arriving(*traffic) == [False] * 3 and Login(switch, INTERNET, listener, "192.0.2.2").works()
        (record,) = client.folder.glob("state/*/*")  # as if it had been given a name, with its name server guarded
        record.write_text(json.dumps(json.loads(record.read_text()) | {"admission": "tenant.invalid"}))
        client.options[1] = "tenant.invalid"
    assert "`enclavegw release` lifts it" in client.log.splitlines()[-1]
    client.enclavegw("release")
    assert arriving(*traffic) == [True] * 3 and not list(client.folder.glob("state/*/*"))


def test_a_stopped_clients_guard_lets_another_tunnel_for_its_subnet_pass_but_no_wider_one(lab, installation):
    testbed = ClientTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.start(
        one=application("tun", 1),
        wide=application("tun", 2, reaches="10.0.0.0/13", token_file="b.token"),
    )
    machine = testbed.machine()
    first, wide, again = (testbed.client(machine, f"{token}.token") for token in "aba")
    stop(first.start().process)
    wide.start("--tun", "egw1")
    assert not reaches(machine, INTRANET)
    again.start("--tun", "egw2")
    wait_until(lambda: reaches(machine, INTRANET), "the client's traffic", timeout=10)
    stop(again.process)
    wide.enclavegw("release")
    wait_until(lambda: reaches(machine, INTRANET), "the wider tunnel's traffic", timeout=10)
