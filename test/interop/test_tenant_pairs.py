"""The tenant's side of a standby pair. Two ordinary gateways with the same addresses stand for its machines."""

import json
import re
import time

import pytest

from enclavegw.processes import stop
from enclavegw_lab.cloud import trust_options
from harness.cloud import PORT, KernelCloudTestbed
from harness.launching import with_own_hosts
from harness.second_machine import SECOND_PORT, PortRelay, hand_over, start_twin
from harness.testbed import THEIRS

pytestmark = pytest.mark.usefixtures("strongswan")


@pytest.fixture
def pair(open_cloud):
    cloud = open_cloud(vms=1, kind=KernelCloudTestbed)
    cloud.start_peer()
    cloud.start(action="relay")
    cloud.twin = start_twin(cloud)
    cloud.relay = PortRelay(cloud, "127.0.0.2", SECOND_PORT, "standby")
    cloud.tables["standby"] = {"machines": [PORT[0], "10.1.0.3"]}
    cloud.tables["provisioning"] = {"address": [PORT[0], cloud.relay.address]}
    return cloud


def versions(text):
    return dict(re.findall(r"(gateway machine \d|endpoint \w+): provisioned with policy version (\d+)", text))


def attempt(cloud, command, *more):
    return cloud.tenant.attempt(command, "site.toml", *more, *trust_options(cloud.backend))


def test_both_machines_get_one_version_and_the_endpoint_accepts_either(pair):
    for _ in range(2):
        result = pair.tenant.attempt(*pair.provision_command())
        assert result.returncode == 0 and "replaced" not in result.stderr, result.stderr
        assert len(given := versions(result.stdout)) == 3 and len(set(given.values())) == 1
    (echo := pair.echo("vm1")).wait()
    status = json.loads(pair.ask("status", "--json"))
    assert [one["role"] for one in status["machines"]] == ["active", "standby"]
    assert [one["state"] for one in (*status["tunnels"], *status["endpoints"])] == ["up", "up"]
    assert status["problems"] == status["warnings"] == []
    assert re.search(r"machine 2: .*\n.*\n.*yours.*\n +role: +standby", pair.ask("attest"))

    hand_over(pair, pair.twin)
    pair.relay.lead_to(SECOND_PORT)
    echo.wait()
    result = attempt(pair, "status")
    assert result.returncode == 1 and "no status from: gateway machine 1" in result.stderr
    assert re.search(r"(?m)^t +up", result.stdout) and attempt(pair, "status", "t").returncode == 0


def test_a_silent_machine_holds_up_nothing_and_the_watch_brings_it_to_the_same_version(pair):
    pair.provision()
    (echo := pair.echo("vm1")).wait()
    pair.twin.namespace.run("ip link set management arp off")
    pair.twin.namespace.run(f"ip address delete {SECOND_PORT}/24 dev management")
    pair.tenant.launch(*pair.provision_command())
    pair.tenant.await_log("endpoint vm1: provisioned", "the endpoint")
    assert "machine 2" not in pair.tenant.log and "gateway machine 1" in versions(pair.tenant.log)
    assert pair.tenant.process.wait(30) == 1 and "not done: gateway machine 2" in pair.tenant.log
    pair.twin.namespace.ip("link set management arp on", f"address add {SECOND_PORT}/24 dev management")
    assert "its machines have different policies" in pair.ask("status")

    pair.tenant.launch(*pair.provision_command(), "--watch")
    pair.wait(lambda: len(given := versions(pair.tenant.log)) == 3 and len(set(given.values())) == 1, "one version")
    pair.tenant.await_log("endpoint vm1: provisioned", "the watch", 1)
    before = versions(pair.tenant.log)
    assert "replaced" not in pair.tenant.log
    echo.wait()
    with echo.without_loss():
        pair.twin.agent.request("destroy")
        pair.tenant.await_log("machine 2: provisioned", "a third enclave", 1)
    assert versions(pair.tenant.log) == before and pair.tenant.log.count("machine 1: provisioned") == 2
    assert re.findall(r"(machine \d): its EnclaveIKE has been replaced", pair.tenant.log) == ["machine 2"]


def test_one_enclave_at_both_addresses_is_no_pair(pair):
    pair.relay.lead_to(PORT[0], "standby")
    assert "not done: gateway machine" in pair.refusal()


def test_a_standbys_tunnels_do_not_move_a_peer_whose_tunnel_is_up(pair):
    hosts, first = with_own_hosts(pair.tenant), PortRelay(pair, "127.0.0.3", PORT[0])
    pair.tables["provisioning"]["address"][0] = first.address
    hosts.write_text(f"{THEIRS} peer.example\n")
    pair.tunnel |= {"peer": "peer.example", "remote_id": THEIRS}
    pair.tenant.launch(*pair.provision_command(), "--watch")
    pair.tenant.await_log("endpoint vm1: provisioned", "the watch")
    pair.wait_up()
    first.lead_to("127.0.0.4")  # so that only the standby says which tunnels are down
    hosts.write_text("198.51.100.8 peer.example\n")
    time.sleep(8)  # longer than between two look-ups
    assert "is now at" not in pair.tenant.log
    first.lead_to(PORT[0])
    pair.gateway.enclavegw("disconnect", "t", "--run-dir", "run")
    pair.tenant.await_log("is now at 198.51.100.8", "the look-up")
    pair.tenant.await_log("machine 2: provisioned", "the standby to get the address", 1)
    stop(pair.tenant.process)


def test_both_machines_confirm_a_chain_and_give_its_counters(pair):
    (pair.tenant.folder / "edge.rules").write_text("allow udp\n")
    pair.tables["function.edge"], pair.tunnel["chain"] = {"kind": "firewall", "rules": "edge.rules"}, "edge"
    pair.provision()
    assert sorted(json.loads(line)["machine"] for line in pair.ask("alerts", "--counters").splitlines()) == [1, 2]
