"""What a gateway's guard does with the pairs that it is given."""

import random
import time
from ipaddress import IPv4Network

import pytest

from enclavegw import Failure
from enclavegw.guard import subnets
from enclavegw.processes import stop, wait_until
from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import operator_tables
from harness.guard_process import GuardProcess
from harness.leaks import Datagrams, arriving, delete_rules, kernel_state, nft
from harness.testbed import INSIDE, site_text, toml

HOST, INTERNET = "10.1.0.2", "203.0.113.9"


def hold(router, site=None):
    (router.gateway.folder / "site.toml").write_text(site or site_text({}))
    return GuardProcess(router.lab, router.gateway_namespace, router.gateway.folder / "site.toml")


def add_network(router, interface, network):
    """Behind the kernel, which has the address that ends in 254. The new host's ends in 2."""
    host = router.lab.namespace()
    router.lab.link(host, "eth0", router.gateway_namespace, interface)
    host.run(f"ip address add {network}.2/24 dev eth0")
    host.run(f"ip route add default via {network}.254")
    router.gateway_namespace.run(f"ip address add {network}.254/24 dev {interface}")
    return host


def with_each_half(router, held):
    """Yields with the whole guard, with its routing alone, and with its table alone."""
    yield
    stop(held.process)
    nft(router.gateway_namespace, "flush ruleset")
    yield
    router.gateway.enclavegw("guard", "--state-dir", "state")
    delete_rules(router.gateway_namespace)
    yield


def test_the_longest_prefix_decides_between_a_local_and_a_remote_subnet(router):
    other = add_network(router, "eth2", "10.5.0")
    other.run("ip address add 10.5.0.130/24 dev eth0")
    traffic = [Datagrams(router.host, HOST, other, address) for address in ("10.5.0.2", "10.5.0.130")]
    traffic += [
        Datagrams(other, "10.5.0.2", router.host, HOST),
        Datagrams(other, "10.5.0.2", router.peer, FAR_HOST),
    ]
    assert arriving(*traffic) == [True] * 4
    held = hold(router, site_text({}, inside=INSIDE | {"gateway": "10.1.0.9"}))
    held.cover(("10.1.0.0/24 10.5.0.0/24", "10.0.0.0/8"), ("10.1.0.0/24", "10.5.0.128/25"))
    for _ in with_each_half(router, held):
        assert arriving(*traffic) == [True, False, True, False]


def test_a_local_subnet_that_moves_to_the_far_end_is_guarded(router):
    traffic = Datagrams(router.host, HOST, router.peer, FAR_HOST)
    held = hold(router, site_text({}, inside=INSIDE | {"gateway": "10.1.0.9"}))
    held.cover(("10.1.0.0/24 10.2.0.0/16", "10.0.0.0/8"))
    assert traffic.arrive()
    held.cover(("10.1.0.0/24", "10.0.0.0/8"))
    assert not traffic.arrive()


def test_nat_neither_lets_a_copy_out_nor_suffers(router):
    nft(
        router.gateway_namespace,
        f"""table ip nat {{
            chain in {{ type nat hook prerouting priority dstnat; ip daddr 10.2.0.3 dnat to {INTERNET}; }}
            chain out {{ type nat hook postrouting priority srcnat; oifname eth0 masquerade; }}
        }}""",
    )
    receiver, sender = router.peer.open_socket(), router.host.open_socket()
    receiver.bind((INTERNET, 0))
    receiver.settimeout(0.3)

    def answered(address):
        sender.sendto(b"?", (address, receiver.getsockname()[1]))
        receiver.sendto(b"!", receiver.recvfrom(1)[1])
        return sender.recv(1)

    assert answered("10.2.0.3")
    hold(router).cover(("10.1.0.0/24", "10.2.0.0/16"))
    with pytest.raises(TimeoutError):
        answered("10.2.0.3")
    assert answered(INTERNET)


def test_a_bridge_that_only_switches_is_left_alone(router):
    hold(router).cover(("10.1.0.0/24", "10.2.0.0/16"))
    router.gateway_namespace.run("ip link add lan up type bridge")
    ends = {address: router.lab.namespace() for address in ("10.1.0.7", "10.2.0.7")}
    for number, (address, end) in enumerate(ends.items()):
        router.lab.link(end, "eth0", router.gateway_namespace, f"port{number}")
        router.gateway_namespace.run(f"ip link set port{number} master lan")
        end.run(f"ip address add {address}/8 dev eth0")
    switched = Datagrams(ends["10.1.0.7"], "10.1.0.7", ends["10.2.0.7"], "10.2.0.7")
    wait_until(switched.arrive, "the bridge's traffic", timeout=5)


def test_a_tenant_affects_only_its_own_link_even_one_that_is_made_later(router):
    tenants = {
        name: {
            "public_key": f"ed25519:{number:064x}",
            "outside_address": f"198.51.100.{10 + number}",
            "inside": inside,
        }
        for number, (name, inside) in enumerate(
            {"a": {"interface": "eth2"}, "b": {"vlan": 20, "address": "10.6.0.1/24"}}.items(), 1
        )
    }
    site = toml(operator_tables(**tenants)).replace('": ', '" = ')
    held = hold(router, site)
    for name in tenants:
        held.cover(("0.0.0.0/0", "0.0.0.0/0"), tenant=name)
    links = {"10.5.0": add_network(router, "eth2", "10.5.0"), "10.7.0": add_network(router, "eth1.20", "10.7.0")}
    theirs = [Datagrams(host, f"{network}.2", router.peer, INTERNET) for network, host in links.items()]
    towards = Datagrams(router.peer, INTERNET, links["10.5.0"], "10.5.0.2")
    others = (
        Datagrams(router.host, HOST, router.peer, INTERNET),
        Datagrams(router.peer, INTERNET, router.host, HOST),
        Datagrams(router.gateway_namespace, "10.5.0.254", router.peer, INTERNET),
        Datagrams(links["10.5.0"], "10.5.0.2", router.gateway_namespace, "10.5.0.254"),
        Datagrams(router.gateway_namespace, "10.5.0.254", links["10.5.0"], "10.5.0.2"),
    )
    assert not towards.arrive()
    for _ in with_each_half(router, held):
        assert arriving(*theirs) == [False, False] and arriving(*others) == [True] * 5
    router.gateway.enclavegw("release")
    assert arriving(*theirs, towards) == [True] * 3


def test_undoing_and_a_failure_leave_what_was(router):
    old, new = (Datagrams(router.host, HOST, router.peer, far) for far in (FAR_HOST, INTERNET))
    held, empty = hold(router), kernel_state(router.gateway_namespace)
    held.cover(("10.1.0.0/24", "10.2.0.0/16"))
    (record,) = router.gateway.folder.glob("state/*")
    before = record.read_bytes(), router.gateway_namespace.run("nft list ruleset")
    held.cover(("10.1.0.0/24", "203.0.113.0/24"))
    assert arriving(old, new) == [False, False]
    held.undo()
    many = " ".join(f"10.{100 + number // 256}.{number % 256}.0/24" for number in range(500))
    with pytest.raises(Failure, match="at most 200000 pairs"):
        held.cover(("10.1.0.0/24", "203.0.113.0/24"), (many, many))
    assert (record.read_bytes(), router.gateway_namespace.run("nft list ruleset")) == before
    router.gateway.enclavegw("release")
    assert arriving(old, new) == [False, True]
    held.undo()
    assert kernel_state(router.gateway_namespace) == empty and not record.exists()


def test_ten_thousand_tunnels_load_quickly_and_with_few_rules(router):
    tunnels = [
        (f"172.{16 + n // 128}.{n % 128 * 2}.0/24", f"10.{9 + n // 128}.{n % 128 * 2}.0/24") for n in range(9999)
    ]
    traffic = [Datagrams(router.host, HOST, router.peer, far) for far in (FAR_HOST, INTERNET)]
    held, began = hold(router), time.monotonic()
    held.cover(*tunnels, ("10.1.0.0/24", "10.2.0.0/16"))
    print(f"{time.monotonic() - began:.1f} s")
    assert time.monotonic() - began < 20 and router.gateway_namespace.run("ip rule show").count("\n") < 300
    for _ in with_each_half(router, held):
        assert arriving(*traffic) == [False, True]


def test_the_local_parts_are_those_that_a_search_for_the_longest_prefix_finds():
    chance, space = random.Random(1), IPv4Network("10.0.0.0/26")
    choices = [one for length in range(26, 33) for one in space.subnets(new_prefix=length)]
    for _ in range(300):
        local, remote = (set(chance.choices(choices, [one.num_addresses for one in choices], k=5)) for _ in "lr")
        expected = set()
        for address in space:
            ours, theirs = (
                max((one.prefixlen for one in side if address in one), default=0) for side in (local, remote)
            )
            expected |= {address} if ours > theirs > 0 else set()
        assert {address for part in subnets.local_parts(local, remote) for address in part} == expected
