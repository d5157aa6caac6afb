"""`enclavegw client` with a TUN device, through updates and faults."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet import IP, UDP

from enclavegw import Failure
from enclavegw.processes import stop, wait_until
from enclavegw.site.reader import read_site
from enclavegw.storing import store
from enclavegw.tenant import measurement
from enclavegw.tenant.history import History
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.cloud import trust_options
from enclavegw_lab.traffic import ping, reaches
from harness.client_testbed import application
from harness.demos import run_demo
from harness.sockets import drain, open_tap


def on_the_network(client):
    wait_until(lambda: reaches(client.namespace, INTRANET), "the client's traffic")


def test_the_demo_passes(lab, installation, programs, driver, backend):
    said = run_demo(installation, "clients", driver, backend)
    assert [count == "0" for count in re.findall(r"link: in (\d+) of", said)] == [True, False]


def test_renewals_and_a_new_policy_lose_nothing_and_stopping_gives_the_lease_back(open_client_testbed, backend):
    testbed = open_client_testbed(backend=backend).start(one=application("tun", 1, lease="4s"))
    client = testbed.client(testbed.machine(), "a.token").start()
    on_the_network(client)
    sender, receiver = client.namespace.open_socket(), testbed.intranet.open_socket()
    receiver.bind((INTRANET, 9))
    with ThreadPoolExecutor(1) as thread:
        sessions, provisioning = client.state()["sessions"], thread.submit(testbed.provision)
        deadline = time.monotonic() + 60
        while not provisioning.done() or client.state()["sessions"] < sessions + 2:
            assert time.monotonic() < deadline
            for _ in range(20):
                sender.sendto(b"there", (INTRANET, 9))
                receiver.sendto(b"back", receiver.recvfrom(10)[1])
                assert sender.recv(10) == b"back"
        provisioning.result()
    assert client.log.count("up, at") == 1

    testbed.tables["application.one"]["lease"] = "1h"
    testbed.provision()
    wait_until(lambda: testbed.leases()[client.address]["expires_in"] > 3000, "a long lease")
    stop(client.process)
    assert client.process.returncode == 0
    wait_until(lambda: not testbed.leases(), "the lease to be given back")


def test_it_comes_back_after_each_fault_and_keeps_its_address_if_its_enclave_lives(open_client_testbed, backend):
    testbed = open_client_testbed(backend=backend)
    testbed.firewall_rules("allow icmp\n")
    testbed.start(one=application("tun", 1, lease="6s", chain="edge"))
    client = testbed.client(testbed.machine(), "a.token").start()
    address, trust = client.address, trust_options(backend)
    for service in ("agent", "router"):
        sessions = client.state()["sessions"]
        os.kill(testbed.gateway.pid(service), signal.SIGKILL)
        testbed.gateway.await_log(f"the {service} was killed", "the restart")
        if service == "agent":
            on_the_network(client)
            wait_until(lambda: testbed.tenant.attempt("attest", "site.toml", *trust).returncode == 0, "the agent")
            testbed.provision()
        wait_until(lambda sessions=sessions: client.state()["sessions"] > sessions, "a new session")
        on_the_network(client)
    assert list(testbed.leases()) == [address]

    for element in ("client", "firewall_edge_1"):
        leases = client.log.count("up, at")
        with client.router() as router:
            router.write(f"{element}.destroy")
        client.await_log("up, at", "a new enclave", leases)
        on_the_network(client)
    assert client.log.count(" is lost; starting") == 2 and client.log.count("admitted as") == 3


def test_it_is_admitted_again_when_the_gateway_is_a_build_that_its_admission_lacks(
    open_client_testbed, installation
):
    testbed = open_client_testbed().start(False, one=application("tun", 1))
    trusted, builds = testbed.tenant.folder / "trusted", measurement.measure(installation.images)
    trusted.write_text(measurement.to_text(builds | {(testbed.backend, "ike"): [bytes(32)]}))
    testbed.tenant.launch("admit", "site.toml", "--measurements", "trusted", *trust_options(testbed.backend))
    testbed.tenant.await_log("admitting", "the service")
    client = testbed.client(testbed.machine(), "a.token")
    client.serve("client", *client.options)
    client.await_log("outdated", "the refusal")
    store(trusted, measurement.to_text(builds).encode())
    client.await_log("up, at", "a new admission")


def test_it_refuses_a_gateway_whose_policy_is_older_than_its_admission_and_follows_an_epoch(open_client_testbed):
    testbed = open_client_testbed().start(one=application("tun", 1))
    path = testbed.tenant.folder / "site.toml"
    history = History(path, testbed.key, "198.51.100.1")
    history.keep(history.sign(history.version + 1, read_site(path)))  # the host gave that one to another enclave
    client = testbed.client(testbed.machine(), "a.token")
    client.serve("client", *client.options)
    client.await_log("policy is older than this client's admission", "the refusal")
    assert not testbed.leases()
    testbed.provision()
    client.await_log("up, at", "a lease")
    testbed.tables["policy"] = {"epoch": 1}
    testbed.provision()
    client.await_log("up, at", "a new admission", 1)
    on_the_network(client)


def test_its_host_cannot_show_the_chain_a_packet_from_another_address(open_client_testbed):
    testbed = open_client_testbed()
    testbed.firewall_rules("allow udp from 10.3.0.0/24 to 10.8.1.0/24\nallow icmp\n")
    testbed.start(one=application("tun", 1, chain="edge"))
    client = testbed.client(testbed.machine(), "a.token").start()
    listener, device = testbed.intranet.open_socket(), open_tap(client.namespace, "egw0")
    listener.bind((INTRANET, 161))
    on_the_network(client)
    device.send(bytes(IP(src=INTRANET, dst=client.address) / UDP(sport=161, dport=4000)))
    device.send(bytes(IP(src=client.address, dst=INTRANET) / UDP(sport=4000, dport=161) / "as if a reply"))
    on_the_network(client)
    with client.router() as router:
        assert drain(listener) == [] and router.read_json("firewall_edge_1.drops") == 1


def test_a_client_with_a_chain_follows_an_epoch_that_is_published(open_client_testbed):
    testbed = open_client_testbed()
    testbed.firewall_rules("allow icmp to 10.3.0.1\n")
    testbed.start(one=application("tun", 1, chain="edge"))
    client = testbed.client(testbed.machine(), "a.token").start()
    testbed.tables["policy"] = {"epoch": 1}
    testbed.publish()
    client.await_log("up, at", "a new admission", 1)
    wait_until(lambda: reaches(client.namespace, "10.3.0.1"), "what the firewall allows")
    assert not reaches(client.namespace, INTRANET)


def test_a_chain_comes_changes_and_goes_while_it_runs(open_client_testbed, backend):
    testbed = open_client_testbed(backend=backend).start(one=application("tun", 1))
    client = testbed.client(testbed.machine(), "a.token").start()

    def publish(chain):
        testbed.tables["application.one"]["chain"] = chain
        testbed.publish()
        wait_until(lambda: (it := testbed.leases()[client.address])["version"] == it["newest_version"] > 0, "proof")

    testbed.firewall_rules("allow icmp to 10.3.0.1\n")
    publish("edge")
    wait_until(lambda: reaches(client.namespace, "10.3.0.1"), "what the firewall allows")
    assert not reaches(client.namespace, INTRANET) and not reaches(testbed.intranet, client.address)
    publish(None)
    client.await_log("in force: no functions", "the end of the update")
    on_the_network(client)
    assert not list(client.run_folder.glob("*.rules"))


def test_a_damaged_or_older_configuration_leaves_the_one_in_force(open_client_testbed):
    testbed = open_client_testbed()
    testbed.firewall_rules("allow icmp\n")
    testbed.start(one=application("tun", 1, chain="edge"))
    published = testbed.tenant.folder / "published/one.config"
    oldest = published.read_bytes()
    testbed.publish("--force")
    client = testbed.client(testbed.machine(), "a.token").start()
    version = client.state()["version"]

    client.process.send_signal(signal.SIGSTOP)
    testbed.publish("--force")
    newest = published.read_bytes()
    published.write_bytes(newest[:-1] + bytes([newest[-1] ^ 1]))
    client.process.send_signal(signal.SIGCONT)
    client.await_log("signature does not cover", "the refusal")
    published.write_bytes(oldest)
    client.await_log("is older than", "the refusal")
    with pytest.raises(Failure, match="newer configuration"):
        testbed.provision()
    assert testbed.tenant.attempt("publish", "site.toml", "--force").returncode == 1 or testbed.backend == "sgx"
    assert published.read_bytes() == oldest
    assert client.state()["version"] == version and ping(client.namespace, INTRANET)
    published.write_bytes(newest)
    wait_until(lambda: client.state()["version"] > version, "the newest")


def test_publish_succeeds_straight_after_enclave_ike_is_lost(open_client_testbed):
    testbed = open_client_testbed()
    testbed.firewall_rules("allow icmp\n")
    testbed.start(admitting=False, one=application("tun", 1, chain="edge"))
    testbed.gateway.agent.request("destroy")
    testbed.publish("--force")
    assert testbed.gateway.agent.request("status", tenant="acme")["provisioned"]


def test_with_a_default_route_it_still_reaches_its_gateway_and_revocation_ends_it(open_client_testbed):
    testbed = open_client_testbed().start(one=application("tun", 1, reaches="0.0.0.0/0", lease="4s"))
    machine = testbed.machine()
    machine.run("ip address flush dev eth0")
    machine.run("ip address add 192.0.2.2/24 dev eth0")
    machine.run("ip route add default via 192.0.2.1")
    testbed.switch.run("ip address add 192.0.2.1/24 dev switch")
    testbed.switch.run("sysctl --quiet net.ipv4.ip_forward=1")
    rules = testbed.tenant.folder / "nat.nft"
    rules.write_text("table ip nat { chain out { type nat hook postrouting priority 100; masquerade; }; }\n")
    testbed.switch.run(f"nft --file {rules}")
    routes = machine.run("ip route show")

    client = testbed.client(machine, "a.token").start()
    wait_until(lambda: client.state()["sessions"] > 1, "a renewal")
    on_the_network(client)
    testbed.tables["clients"]["revoked"] = testbed.leases()[client.address]["id"]
    testbed.provision()
    assert client.process.wait(30) == 1 and "has been revoked" in client.log
    assert "enclavegw release" in client.log and client.enclavegw("release")
    assert machine.run("ip route show") == routes


def test_a_watch_lets_in_a_client_of_a_build_that_is_named_late(open_client_testbed, installation):
    if reason := installation.why_not("sgx-sim"):
        pytest.skip(f"backend sgx-sim: {reason}")
    testbed = open_client_testbed(backend="soft").start(False, one=application("tun", 1))
    trusted, options = (
        testbed.tenant.folder / "trusted",
        ("site.toml", "--measurements", "trusted", "--accept-simulated"),
    )
    trusted.write_text(measurement.to_text(measurement.measure(installation.images, ["soft"])))
    testbed.tenant.launch("admit", *options)
    testbed.tenant.launch("provision", *options, "--watch")
    testbed.tenant.await_log("provisioned with", "the watch")
    store(trusted, measurement.to_text(measurement.measure(installation.images)).encode())
    testbed.tenant.await_log("provisioned with", "a policy that names both builds", 1)
    testbed.backend = "sgx-sim"
    on_the_network(testbed.client(testbed.machine(), "a.token").start())
