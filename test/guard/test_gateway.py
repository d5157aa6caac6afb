"""`enclavegw up` on a host that forwards."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from enclavegw.processes import stop, wait_until
from enclavegw_lab.capture import Capture
from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import CloudTestbed
from harness.launching import without_netbase
from harness.leaks import Datagrams, Login, arriving, await_table, delete_rules, kernel_state, listen, nft
from harness.testbed import INSIDE, OUTSIDE, site_text

HOST, INTERNET = "10.1.0.2", "203.0.113.9"


def both_ways(testbed, far=FAR_HOST):
    return Datagrams(testbed.host, HOST, testbed.peer, far), Datagrams(testbed.peer, far, testbed.host, HOST)


def test_nothing_passes_in_the_clear_until_release_and_other_forwarding_goes_on(router):
    without_netbase(router.gateway)
    before = kernel_state(router.gateway_namespace)
    traffic = (*both_ways(router), *both_ways(router, INTERNET))
    assert arriving(*traffic) == [True] * 4
    router.start_gateway(start="respond")
    assert arriving(*traffic) == [False, False, True, True]
    router.gateway.process.kill()
    router.gateway.process.wait()
    assert arriving(*traffic) == [False, False, True, True]
    router.start_gateway(start="respond")
    stop(router.gateway.process)
    assert arriving(*traffic) == [False, False, True, True]

    command = router.gateway.log.splitlines()[-1].split("`")[1].split()
    assert command[:2] == ["enclavegw", "release"]
    router.gateway.enclavegw(*command[1:])
    assert arriving(*traffic) == [True] * 4
    assert kernel_state(router.gateway_namespace) == before and not list(router.gateway.folder.glob("state/*"))


@pytest.mark.usefixtures("strongswan")
def test_the_kernel_does_not_forward_what_is_for_the_gateway_itself(router):
    def forwarded():
        names, counts = (
            line.split() for line in router.gateway_namespace.run("cat /proc/net/snmp").splitlines()[:2]
        )
        return counts[names.index("ForwDatagrams")]

    router.peer.run("ip route delete default")
    router.connect()
    before = forwarded()
    assert router.echo().works() and " 0% packet loss" in router.host.run("ping -c 1 10.1.0.1")
    assert forwarded() == before


@pytest.mark.usefixtures("strongswan")
@pytest.mark.parametrize("inside", ["eth1", "net_tap0,iface=gw0"])
@pytest.mark.quick
def test_a_tunnel_works_with_no_copy_outside_whatever_the_sysctls_become(router, inside):
    gateway_namespace = router.gateway_namespace
    router.peer.run("ip route delete default")
    gateway_namespace.run("sysctl --quiet net.ipv4.ip_forward=0")
    router.start_charon()
    tap = {"interface": inside, "address": "192.168.9.1/30", "gateway": "192.168.9.2", "mac": "02:00:00:00:00:09"}
    router.start_gateway(inside=INSIDE if inside == "eth1" else tap)
    router.wait_up()
    if inside != "eth1":
        gateway_namespace.run("ip address add 192.168.9.2/30 dev gw0")
        gateway_namespace.run("ip link set gw0 address 02:00:00:00:00:0a")
        gateway_namespace.run("ip route add 10.2.0.0/16 via 192.168.9.1")
    echo = router.echo()
    with Capture([(router.peer, "eth0")]) as capture:
        for strictness in (0, 1, 2):
            gateway_namespace.run(f"sysctl --quiet net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter={strictness}")
            echo.wait(10)
            assert Login(router.host, HOST, listen(router.peer, 80 + strictness), FAR_HOST, timeout=5).works()
        stop(router.gateway.process)
        assert not echo.forth(0.2)
    assert capture.matches == 0


def test_either_half_of_the_guard_holds_alone_and_a_running_gateway_puts_back_the_other(router):
    traffic = both_ways(router)
    assert arriving(*traffic) == [True, True]
    router.start_gateway(start="respond")
    process, rules = router.gateway.process, router.gateway_namespace.run("ip rule show").count("\n")
    for remove, await_repair in (
        (lambda: nft(router.gateway_namespace, "flush ruleset"), lambda: await_table(router.gateway_namespace)),
        (lambda: delete_rules(router.gateway_namespace), lambda: router.gateway.await_log("had gone", "the rules")),
    ):
        process.send_signal(signal.SIGSTOP)
        try:
            remove()
            assert arriving(*traffic) == [False, False]
        finally:
            process.send_signal(signal.SIGCONT)
        await_repair()
    assert router.gateway_namespace.run("ip rule show").count("\n") == rules

    def page_faults_of_children():
        return Path(f"/proc/{process.pid}/stat").read_text().split()[10]

    def runs_no_command_for_a_second():
        before = page_faults_of_children()
        time.sleep(1)
        return page_faults_of_children() == before

    wait_until(runs_no_command_for_a_second, "the gateway to be idle", 10)
    assert runs_no_command_for_a_second()
    assert "the guard" not in router.gateway.log.rpartition("had gone")[2]

    saved = router.gateway_namespace.run("nft list ruleset")  # as for /etc/nftables.conf
    stop(process)
    nft(router.gateway_namespace, f"flush ruleset\n{saved}")
    delete_rules(router.gateway_namespace)
    assert arriving(*traffic) == [False, False]


def test_with_everything_remote_the_host_keeps_its_logins_and_its_own_traffic(router):
    listener = listen(router.gateway_namespace, 22)
    login, traffic = Login(router.peer, INTERNET, listener, "10.1.0.254"), both_ways(router, INTERNET)
    others = (
        Datagrams(router.gateway_namespace, "198.51.100.2", router.peer, INTERNET),
        Datagrams(router.gateway_namespace, "10.1.0.254", router.peer, INTERNET),
        Datagrams(router.host, HOST, router.gateway_namespace, "198.51.100.2"),
        Datagrams(router.host, "10.1.0.200", router.peer, INTERNET),  # it is in no local subnet
    )
    assert arriving(*traffic) == [True, True]
    router.start_gateway(start="respond", local_subnets="10.1.0.0/25", remote_subnets="0.0.0.0/0")
    for _ in ("running", "stopped, and with no table"):
        assert arriving(*traffic) == [False, False] and arriving(*others) == [True] * 4
        assert login.works() and Login(router.peer, INTERNET, listener, "198.51.100.2").works()
        if router.gateway.process.returncode is None:
            stop(router.gateway.process)
        nft(router.gateway_namespace, "flush ruleset")


def test_the_hosts_own_inside_address_is_guarded_but_for_logins(router):
    own = "10.1.0.254"
    traffic = (
        Datagrams(router.gateway_namespace, own, router.peer, FAR_HOST),
        Datagrams(router.peer, FAR_HOST, router.gateway_namespace, own),
    )
    listener = listen(router.gateway_namespace, 22)
    login = Login(router.peer, FAR_HOST, listener, own)
    router.gateway_namespace.run("sysctl --quiet net.ipv4.conf.all.rp_filter=2")
    assert arriving(*traffic) == [True, True]
    router.start_gateway(start="respond")
    assert arriving(*traffic) == [False, False]
    assert login.works() and Login(router.peer, FAR_HOST, listener, own).works()
    assert Datagrams(router.gateway_namespace, "198.51.100.2", router.peer, FAR_HOST).arrive()


def test_a_subnet_that_leaves_the_file_stays_guarded_and_release_spares_what_is_needed(router):
    old, new = both_ways(router), both_ways(router, INTERNET)
    assert arriving(*old, *new) == [True] * 4
    router.start_gateway(start="respond")
    site = site_text({"t": {"start": "respond", "remote_subnets": "203.0.113.0/24[udp/53]"}})
    (router.gateway.folder / "site.toml").write_text(site)
    router.gateway.enclavegw("apply", "--run-dir", "run")
    assert arriving(*old, *new) == [False] * 4
    stop(router.gateway.process)
    router.gateway.start()
    assert arriving(*old, *new) == [False] * 4
    assert "is running" in router.gateway.enclavegw("release")
    assert arriving(*old, *new) == [True, True, False, False]


def test_a_tap_outside_is_routed_though_its_address_and_the_peers_are_in_the_tunnel(router):
    gateway_namespace, everything = (
        router.gateway_namespace,
        {"local_subnets": "0.0.0.0/0", "remote_subnets": "10.2.0.0/16 198.51.100.7/32"},
    )
    traffic = both_ways(router)
    assert arriving(*traffic) == [True, True]
    tap = {"interface": "net_tap0,iface=wan", "address": "192.0.2.1/30", "gateway": "192.0.2.2"}
    router.start_gateway(outside=tap | {"mac": "02:00:00:00:00:09"}, start="respond", **everything)
    gateway_namespace.run("ip link set wan address 02:00:00:00:00:0a")
    gateway_namespace.run("ip address add 192.0.2.2/30 dev wan")
    assert arriving(*traffic) == [False, False]
    assert "1 received" in router.peer.run("ping -c 1 -W 5 192.0.2.1")


def test_a_tenants_subnets_are_guarded_from_its_provisioning(lab, installation):
    cloud = CloudTestbed(lab, installation, installation.driver(), installation.backend(), vms=0)
    gateway_namespace = cloud.gateway.namespace
    gateway_namespace.run("ip address add 198.51.100.2/24 dev eth0")
    gateway_namespace.run("ip route add default via 198.51.100.7")
    gateway_namespace.run("sysctl --quiet net.ipv4.ip_forward=1")
    cloud.switch.run("ip route add default via 10.1.0.1")
    mac = json.loads(gateway_namespace.run("ip -json link show eth1"))[0]["address"]
    cloud.switch.run(f"ip neighbour add 10.1.0.1 lladdr {mac} dev switch")
    leaving = Datagrams(cloud.switch, "10.1.0.200", cloud.peer, FAR_HOST)
    assert leaving.arrive()
    cloud.start(start="respond")
    cloud.provision()
    assert not leaving.arrive()
    cloud.stop_cleanly()
    assert not leaving.arrive()


def test_a_guard_that_cannot_be_raised_keeps_the_gateway_from_starting(router, tmp_path):
    gateway = router.gateway
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}, OUTSIDE))
    before, up = (
        kernel_state(router.gateway_namespace),
        [router.installation.prefix / "bin/enclavegw", "up", "--run-dir", "run"],
    )

    def refusal(*command, path=os.environ["PATH"]):
        limited = [*router.gateway_namespace.wrapper, shutil.which("timeout"), "10", *command]
        environment = os.environ | {"PATH": path}
        result = subprocess.run(limited, cwd=gateway.folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 1 and "running on" not in result.stderr, result.stderr
        assert kernel_state(router.gateway_namespace) == before and not list(gateway.folder.glob("state/*"))
        return result.stderr

    assert "CAP_NET_ADMIN" in refusal("setpriv", "--bounding-set", "-net_admin", *up)
    assert "cannot write the guard's record" in refusal(*up, "--state-dir", "site.toml/state")
    (tmp_path / "nft").write_text("#!/bin/sh\necho no table today >&2\nexit 1\n")
    (tmp_path / "nft").chmod(0o755)
    assert "no table today" in refusal(*up, path=f"{tmp_path}:{os.environ['PATH']}")
