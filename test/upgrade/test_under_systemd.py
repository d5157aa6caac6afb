"""The Debian package with real apt, dpkg and systemd, against strongSwan."""

import re
import signal
import time
from contextlib import contextmanager
from itertools import pairwise
from threading import Thread

import pytest

from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon
from enclavegw_lab.cloud import Cloud, carry
from enclavegw_lab.site_to_site import FAR_HOST, make_hosts
from enclavegw_lab.traffic import reaches

PORTS = """
[outside]
interface = "eth0"
address = "198.51.100.1/24"
[inside]
interface = "eth1"
address = "10.1.0.1/24"
"""
TUNNEL = """
[tunnel.head-office]
peer = "198.51.100.7"
local_subnets = ["10.1.0.0/24"]
remote_subnets = ["10.2.0.0/16"]
psk_file = "head-office.psk"
"""
ENDPOINT = 'action = "relay"\n[endpoint.vm1]\naddress = "10.1.0.11"\ntoken_file = "vm1.token"\n'
SEAL = "[policy]\nseal = true\n"
SITE, SEALED = "/etc/enclavegw/site.toml", "/var/lib/enclavegw/tenant-acme.sealed"
PROVISION = "enclavegw provision tenant.toml --accept-simulated"
OLD_BUILD = "STILL RUNS THE OLD BUILD"
FILES = "cd /etc/enclavegw; stat --format '%n %U %G %a' . *; sha256sum *"


def await_traffic(host):
    wait_until(lambda: reaches(host, FAR_HOST), "traffic through the tunnel", timeout=60)


def provision(tenant):
    """A service that has just started may not listen yet."""
    tenant.run(f"for _ in $(seq 30); do {PROVISION} >log 2>&1 && exit; sleep 1; done; cat log; false")


def watch_both_builds(tenant):
    """The tenant upgrades its own machine first, and trusts both builds."""
    tenant.run("enclavegw measure >today.toml")
    tenant.install("later")
    tenant.run("enclavegw measure >later.toml; if cmp -s today.toml later.toml; then false; fi")
    both = f"{PROVISION} --measurements today.toml --measurements later.toml"
    tenant.run(f"{both}; systemd-run --unit watch --same-dir {both} --watch")


def attests_as_its_own_build(tenant):
    return tenant.attempt("enclavegw attest tenant.toml --accept-simulated").returncode == 0


def runs_the_installed_agent(gateway):
    """Linux adds "(deleted)" to the name of a program that dpkg has replaced."""
    return gateway.run("readlink /proc/[0-9]*/exe | grep ikeagent") == "/usr/bin/ikeagent\n"


@contextmanager
def no_outage(host, what):
    """A restart costs seconds. The limit is far above a handover's, since dpkg competes for the cores."""
    ping = host.start(f"ping -n -O -i 0.02 {FAR_HOST}")
    lines = []
    reader = Thread(target=lambda: lines.extend(ping.stdout))
    reader.start()
    yield
    time.sleep(1)
    ping.send_signal(signal.SIGINT)
    reader.join()
    text = "".join(lines)
    answered = sorted(map(int, re.findall(r"bytes from .* icmp_seq=(\d+)", text)))
    sent = int(re.search(r"(\d+) packets transmitted", text)[1])
    lost = max(after - before - 1 for before, after in pairwise([0, *answered, sent]))
    print(f"{what}: {sent} pings 20 ms apart, of which at most {lost} in a row were lost")
    assert sent > 50 and lost < 25


@pytest.fixture
def peer_of(lab, installation):
    def start(namespace, configuration):
        charon = lab.enter_context(Charon(installation, namespace))
        charon.configure(configuration)
        charon.start()
        return charon

    return start


def link_to_peer(lab, namespace, peer):
    lab.link(namespace, "eth0", peer, "eth0")
    peer.run("ip address add 198.51.100.7/24 dev eth0")


def route(namespace, last_byte=1):
    """Gives a gateway in kernel mode its addresses."""
    namespace.ip(f"address add 198.51.100.{last_byte}/24 dev eth0", f"address add 10.1.0.{last_byte}/24 dev eth1")
    namespace.ip("route add default via 198.51.100.7")
    namespace.run("sysctl --quiet net.ipv4.ip_forward=1")


def test_a_tenants_gateway_and_endpoint_are_upgraded_from_the_release_and_then_again(
    lab, installation, machine, peer_of
):
    cloud = Cloud(lab, installation, installation.driver(), "soft", vms=1)
    vm_namespace = cloud.vms["vm1"].namespace
    gateway, vm, tenant = (machine(it, "release") for it in (cloud.gateway.namespace, vm_namespace, cloud.switch))
    key = tenant.run("enclavegw keygen tenant.key").strip()
    tenant.run("enclavegw keygen --psk head-office.psk; enclavegw keygen --psk vm1.token")
    operator = f'{PORTS}[provisioning]\naddress = "10.1.0.2"\n[tenant.acme]\npublic_key = "{key}"\n'
    gateway.write(SITE, operator)
    tenant.write("tenant.toml", operator + TUNNEL + ENDPOINT + SEAL)
    vm.write(SITE, operator + TUNNEL + ENDPOINT + SEAL)
    vm.write("/etc/enclavegw/vm1.token", tenant.run("cat vm1.token"))
    vm.run("cd /etc/enclavegw; chown enclavegw vm1.token; chmod 600 vm1.token")
    peer_file = "rm -f peer.conf; enclavegw peer-config tenant.toml --out peer.conf >/dev/null 2>&1; cat peer.conf"
    charon = peer_of(cloud.peer, tenant.run(peer_file))
    gateway.run("systemctl enable --now enclavegw")
    vm.run("systemctl enable --now enclavegw-endpoint@vm1")
    provision(tenant)
    await_traffic(vm_namespace)
    carry(cloud, b"release")
    files, sealed = [gateway.run(FILES), vm.run(FILES)], gateway.run(f"sha256sum <{SEALED}")

    # CHANGELOG.md: upgrade all three together, provision again, and load a new peer-config.
    tenant.install("today")
    assert "restarting the gateway" in gateway.install("today")
    vm.install("today")
    wait_until(lambda: "for another build" in gateway.run("journalctl -u enclavegw"), "the sealed file's refusal")
    assert gateway.run(f"sha256sum <{SEALED}") == sealed
    provision(tenant)
    charon.configure(tenant.run(peer_file))
    charon.swanctl("--load-all")
    await_traffic(vm_namespace)
    carry(cloud, b"today")
    assert [gateway.run(FILES), vm.run(FILES)] == files
    assert gateway.run(f"sha256sum <{SEALED}.refused-1") == sealed != gateway.run(f"sha256sum <{SEALED}")
    for one, unit in ((gateway, "enclavegw"), (vm, "enclavegw-endpoint@vm1")):
        assert one.run(f"journalctl -u {unit}").count(f"Started {unit}.service") == 2
        assert one.unit("enclavegw-guard", "ActiveState") == "active"
        assert "enclavegw_" in one.run("nft list tables")

    # The new sealed state needs no tenant.
    gateway.run("systemctl restart enclavegw")
    await_traffic(vm_namespace)

    watch_both_builds(tenant)
    main = gateway.unit("enclavegw", "MainPID")
    assert "WARNING" not in gateway.install("later") and gateway.unit("enclavegw", "MainPID") == main
    vm.install("later")
    wait_until(lambda: attests_as_its_own_build(tenant), "the later build", timeout=60)
    await_traffic(vm_namespace)
    carry(cloud, b"later")

    vm.run("apt-get remove --yes enclavegw")
    assert vm.unit("enclavegw-endpoint@vm1", "ActiveState") == "inactive"


def test_the_release_is_not_restarted_into_a_site_file_that_is_now_refused(lab, machine, peer_of):
    host, namespace, peer = make_hosts(lab)
    link_to_peer(lab, namespace, peer)
    gateway = machine(namespace, "release")
    second = TUNNEL.replace("[tunnel.head-office]", "[tunnel.second]").replace("100.7", "100.8")
    gateway.write(SITE, PORTS + TUNNEL)
    gateway.run("cd /etc/enclavegw; enclavegw keygen --psk head-office.psk; chown enclavegw *.psk")
    gateway.run(f"enclavegw peer-config {SITE} --out peer.conf")
    peer_of(peer, gateway.run("cat peer.conf"))
    gateway.write(SITE, PORTS + TUNNEL + second)
    gateway.run("systemctl enable --now enclavegw")
    await_traffic(host)
    main = gateway.unit("enclavegw", "MainPID")

    output = gateway.install("today")
    assert OLD_BUILD in output and "backup_for" in output
    assert gateway.unit("enclavegw", "MainPID") == main
    await_traffic(host)

    gateway.run(f"""echo 'backup_for = "head-office"' >>{SITE}; systemctl restart enclavegw""")
    await_traffic(host)
    assert runs_the_installed_agent(gateway)


def test_a_service_is_reloaded_rebooted_handed_over_and_removed(lab, machine, peer_of):
    host, namespace, peer = make_hosts(lab)
    link_to_peer(lab, namespace, peer)
    route(namespace)
    gateway = machine(namespace, "today")
    assert gateway.unit("enclavegw", "ActiveState") == "inactive"
    gateway.run(
        "cd /etc/enclavegw\n"
        "enclavegw init --peer 198.51.100.7 --local-subnets 10.1.0.0/24 --remote-subnets 10.2.0.0/16\n"
        "chown enclavegw /etc/enclavegw/*.psk\n"
        "enclavegw peer-config --out /root/peer.conf"
    )
    peer_of(peer, gateway.run("cat peer.conf"))
    gateway.run("systemctl enable --now enclavegw")
    await_traffic(host)

    # A new namespace has none of the guard's rules, like a kernel that has just started.
    gateway.power_off()
    booting = lab.namespace()
    namespace.ip(*(f"link set {name} netns {booting.pid}" for name in ("eth0", "eth1")))
    booting.ip("link set eth0 up", "link set eth1 up")
    route(booting)
    gateway.boot(booting)
    guarded = int(gateway.unit("enclavegw-guard", "ActiveEnterTimestampMonotonic"))
    assert 0 < guarded <= int(gateway.unit("network-pre.target", "ActiveEnterTimestampMonotonic"))
    await_traffic(host)
    main = gateway.unit("enclavegw", "MainPID")

    with no_outage(host, "A build that fails"):
        assert OLD_BUILD in gateway.install("broken")
    assert not runs_the_installed_agent(gateway)

    policy = "/usr/sbin/policy-rc.d"
    gateway.run(f"printf '#!/bin/sh\\nexit 101\\n' >{policy}; chmod +x {policy}")
    assert "policy-rc.d forbids" in gateway.install("later")
    assert not runs_the_installed_agent(gateway)
    gateway.run(f"rm {policy}")
    with no_outage(host, "A handover by hand"):
        gateway.run("enclavegw upgrade")
    wait_until(lambda: runs_the_installed_agent(gateway), "the old agent to end")
    assert gateway.unit("enclavegw", "MainPID") == main

    gateway.run(f"""echo 'esp_lifetime = "30m"' >>{SITE}; systemctl reload enclavegw""")
    assert "nothing has changed" in gateway.run("enclavegw apply --dry-run")
    gateway.run("enclavegw status head-office")

    files = gateway.run(FILES)
    gateway.run("apt-get purge --yes enclavegw")
    assert gateway.unit("enclavegw", "ActiveState") == "inactive"
    assert gateway.run(FILES) == files
    gateway.run("test ! -e /usr/lib/enclavegw")
    # The peer would answer a ping in the clear, but for the guard.
    peer.run("ip route replace 10.1.0.0/24 via 198.51.100.1")
    assert not reaches(host, FAR_HOST)
    gateway.install("later")
    for action in ("start", "reload", "restart"):  # each flushes the ruleset
        gateway.run(f"systemctl {action} nftables")
        wait_until(lambda: "enclavegw_" in gateway.run("nft list tables"), f"the guard after nftables' {action}")
    gateway.run("systemctl disable enclavegw; enclavegw release")
    await_traffic(host)


def test_a_tenants_gateway_in_kernel_mode_is_handed_over_by_the_package(lab, machine, peer_of):
    host, namespace, peer = make_hosts(lab)
    link_to_peer(lab, namespace, peer)
    route(namespace)
    gateway, tenant = machine(namespace, "today"), machine(host, "today")
    key = tenant.run("enclavegw keygen tenant.key").strip()
    operator = (
        '[kernel]\nlisten = "198.51.100.1"\n[provisioning]\naddress = "10.1.0.1"\n'
        f'[tenant.acme]\npublic_key = "{key}"\n'
    )
    gateway.write(SITE, operator)
    tenant.write("tenant.toml", operator + TUNNEL + SEAL)
    tenant.run("enclavegw keygen --psk head-office.psk; enclavegw peer-config tenant.toml --out peer.conf")
    peer_of(peer, tenant.run("cat peer.conf"))
    gateway.run("systemctl enable --now enclavegw")
    provision(tenant)
    await_traffic(host)
    main = gateway.unit("enclavegw", "MainPID")

    watch_both_builds(tenant)
    assert not attests_as_its_own_build(tenant)
    with no_outage(host, "A handover by the package"):
        output = gateway.install("later")
        wait_until(lambda: runs_the_installed_agent(gateway), "the old agent to end")
    assert "WARNING" not in output and gateway.unit("enclavegw", "MainPID") == main
    assert attests_as_its_own_build(tenant)

    # The later build has sealed its own state.
    tenant.run("systemctl stop watch")
    gateway.run("systemctl stop enclavegw")
    assert gateway.unit("enclavegw", "Result") == "success"
    gateway.run("systemctl start enclavegw")
    await_traffic(host)


def test_the_active_machine_of_a_pair_stays_active_under_debians_keepalived(lab, machine, peer_of):
    host, namespace, peer = make_hosts(lab)
    link_to_peer(lab, namespace, peer)
    route(namespace, last_byte=3)
    gateway = machine(namespace, "today")
    pair = '[standby]\nmachines = ["10.1.0.3", "10.1.0.4"]\naddresses = ["10.1.0.1"]\n'
    gateway.write(SITE, f'[kernel]\nlisten = "198.51.100.1"\n{pair}{TUNNEL}')
    gateway.run("cd /etc/enclavegw; enclavegw keygen --psk head-office.psk; chown enclavegw *.psk")
    gateway.run(f"enclavegw peer-config {SITE} --out peer.conf")
    peer_of(peer, gateway.run("cat peer.conf"))
    gateway.run(
        "apt-get install --yes --no-install-recommends keepalived\n"
        f"enclavegw keepalived {SITE} --out /etc/keepalived/keepalived.conf\n"
        "systemctl enable --now enclavegw keepalived"
    )
    await_traffic(host)

    with no_outage(host, "A handover on the active machine"):
        assert "WARNING" not in gateway.install("later")
        wait_until(lambda: runs_the_installed_agent(gateway), "the old agent to end")
    assert gateway.run("journalctl -u keepalived").count("Entering MASTER") == 1

    gateway.run("systemctl stop enclavegw")
    wait_until(lambda: "10.1.0.1/" not in namespace.run("ip address"), "keepalived to give up the address")
