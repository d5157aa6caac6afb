"""Trust rule 12 in kernel mode, and the forwarding that `up` turns on."""

import shlex

import pytest

from enclavegw.processes import stop
from enclavegw_lab.capture import Capture
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping
from harness.kernel_mode import (
    BOTH,
    FAR_HOST6,
    HOST6,
    INTERNET,
    INTERNET6,
    OURS6,
    KernelTestbed,
    transfer_both_ways,
)
from harness.launching import launch_through, without_netbase
from harness.leaks import Datagrams, Login, arriving, await_table, delete_rules, listen, nft
from harness.testbed import OURS, site_text


@pytest.fixture
def testbed(lab, installation):
    made = KernelTestbed(lab, installation, installation.driver(), installation.backend())
    without_netbase(made.gateway)
    return made


def both_ways(testbed, *pairs, near=None):
    near = near or testbed.host
    return [
        one
        for own, far in pairs
        for one in (Datagrams(near, own, testbed.peer, far), Datagrams(testbed.peer, far, near, own))
    ]


def in_the_tunnel(testbed):
    of_hosts = both_ways(testbed, ("10.1.0.2", FAR_HOST), (HOST6, FAR_HOST6))
    return of_hosts + both_ways(testbed, ("10.1.0.1", FAR_HOST), ("fd01::1", FAR_HOST6), near=testbed.machine)


def to_the_internet(testbed):
    return both_ways(testbed, ("10.1.0.2", INTERNET), (HOST6, INTERNET6))


def settings(testbed):
    commands = ["nft list ruleset", "ip -brief link"]
    commands += [f"ip -{version} {what}" for version in (4, 6) for what in ("rule", "route show")]
    return [testbed.machine.run(one) for one in [*commands, "sysctl --all --pattern conf.*(forwarding|accept_ra)$"]]


@pytest.mark.quick
def test_nothing_passes_in_the_clear_until_release_and_other_forwarding_goes_on(testbed):
    testbed.forward_everything()
    guarded, others, before = in_the_tunnel(testbed), to_the_internet(testbed), settings(testbed)
    testbed.wait(lambda: all(arriving(*guarded, *others)), "the neighbours to be found")
    testbed.start_gateway(**BOTH)
    for next_state in (
        lambda: None,
        testbed.gateway.process.kill,
        lambda: testbed.machine.run("ip link delete egw0"),
    ):
        next_state()
        assert not any(arriving(*guarded)) and all(arriving(*others))
    testbed.gateway.enclavegw("release")
    assert all(arriving(*guarded)) and settings(testbed) == before


def test_forwarding_is_turned_on_for_the_tunnels_alone_and_off_again(testbed):
    testbed.peer.ip(f"route add default via {OURS}", f"route add default via {OURS6}")
    before = settings(testbed)
    testbed.start_other_gateway({"t": dict(zip(BOTH, reversed(BOTH.values()), strict=True))})
    testbed.start_gateway(**BOTH)
    testbed.echo().wait()
    testbed.echo6().wait()
    assert "did not forward IPv4; it now does on egw0, eth1," in testbed.gateway.log
    assert not any(arriving(*to_the_internet(testbed)))
    stop(testbed.gateway.process)
    testbed.gateway.enclavegw("release")
    assert settings(testbed) == before


def test_with_a_containers_read_only_sysctls_it_still_forwards_and_passes_a_strict_filter(lab, installation):
    testbed = KernelTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.peer.ip(f"route add default via {OURS}")
    testbed.machine.run("sysctl --quiet net.ipv4.ip_forward=0 net.ipv4.conf.all.rp_filter=1")
    before, confine = settings(testbed), shlex.quote('mount --bind -o ro /proc/sys /proc/sys && exec "$@"')
    launch_through(testbed.gateway, f'exec unshare --mount sh -c {confine} sh "$ENCLAVEGW" "$@"')
    testbed.start_other_gateway({"t": {}})
    testbed.start_gateway()
    testbed.echo().wait()
    assert "did not forward IPv4; it now does on egw0, eth1," in testbed.gateway.log
    assert testbed.machine.run("sysctl --values net.ipv4.conf.eth0.src_valid_mark") == "1\n"
    assert not any(arriving(*both_ways(testbed, ("10.1.0.2", INTERNET))))
    stop(testbed.gateway.process)
    testbed.gateway.enclavegw("release")
    assert settings(testbed) == before


def test_forwarding_that_someone_else_turns_on_later_is_for_everything(testbed):
    testbed.start_gateway(**BOTH)
    testbed.forward_everything()
    others = to_the_internet(testbed)
    testbed.wait(lambda: all(arriving(*others)), "the other traffic")
    stop(testbed.gateway.process)
    assert all(arriving(*others))


def test_either_half_of_the_guard_holds_alone(testbed):
    testbed.forward_everything()
    testbed.start_gateway()
    testbed.machine.run("nft flush ruleset")
    await_table(testbed.machine)
    stop(testbed.gateway.process)
    outbound, inbound = both_ways(testbed, ("10.1.0.2", FAR_HOST))
    delete_rules(testbed.machine)
    assert not any(arriving(outbound, inbound))
    testbed.gateway.enclavegw("guard", "--state-dir", "state")
    testbed.machine.run("nft flush ruleset")
    assert not outbound.arrive()


@pytest.mark.usefixtures("strongswan")
def test_a_masquerading_router_with_a_strict_filter_tunnels_and_masquerades(testbed):
    testbed.machine.run("sysctl --quiet net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=1")
    nft(
        testbed.machine,
        'table ip nat { chain out { type nat hook postrouting priority 100; oifname "eth0" masquerade; }; }',
    )
    testbed.connect()
    transfer_both_ways((testbed.host, "10.1.0.2"), (testbed.peer, FAR_HOST))
    assert ping(testbed.host, INTERNET)


@pytest.mark.parametrize("strictness", [0, 1])
def test_with_everything_remote_esp_does_not_loop_and_logins_go_on(testbed, strictness):
    testbed.machine.run(f"sysctl --quiet net.ipv4.conf.all.rp_filter={strictness}")
    sshd = listen(testbed.machine, 22)
    earlier = Login(testbed.peer, INTERNET, sshd, OURS)
    ours, everything = ["10.1.0.0/24", OURS], "0.0.0.0/0"  # the machine's own traffic belongs in the tunnel too
    other = testbed.start_other_gateway(
        {"t": {"local_subnets": everything, "remote_subnets": "10.1.0.0/24", "local_id": "far"}}
    )
    testbed.start_gateway(peer=INTERNET, remote_id="far", local_subnets=ours, remote_subnets=everything)
    testbed.echo().wait()
    with Capture([(testbed.machine, "eth0")]) as capture:
        transfer_both_ways((testbed.host, "10.1.0.2"), (testbed.peer, INTERNET))
        assert earlier.works() and Login(testbed.peer, INTERNET, sshd, OURS).works()
        assert ping(testbed.machine, "10.1.0.2") and ping(testbed.host, "10.1.0.1")
        for gateway in (other, testbed.gateway):
            stop(gateway.process)
        testbed.forward_everything()
        own = Datagrams(testbed.machine, OURS, testbed.peer, INTERNET)
        assert not any(arriving(own, Datagrams(testbed.host, "10.1.0.2", testbed.peer, INTERNET)))
        assert earlier.works() and Login(testbed.peer, INTERNET, sshd, OURS).works()
    assert capture.matches == 0


@pytest.mark.usefixtures("strongswan")
def test_a_site_that_moves_from_port_mode_takes_its_guard_along(testbed):
    sides = {"interface": "eth0", "address": "198.51.100.2/24"}, {"interface": "eth1", "address": "10.1.0.3/24"}
    (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {"start": "respond"}}, *sides))
    testbed.gateway.start()
    stop(testbed.gateway.process)
    testbed.connect()
    assert testbed.echo().works()
