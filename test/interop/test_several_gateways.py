"""One tenant's file with two gateways of different operators: `east` in port mode, and `west` in kernel mode."""

import json
import re
import time

import pytest

from enclavegw.processes import stop
from enclavegw_lab.cloud import trust_options
from enclavegw_lab.machines import Machine
from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import in_gateway
from harness.second_machine import SECOND_PORT, add_machine
from harness.testbed import TUNNEL, Echo, connection, toml

pytestmark = pytest.mark.usefixtures("strongswan")

WEST, WESTS_PEER = "198.51.101.1", "198.51.101.7"
HOSTS = {"t": "10.1.0.50", "w": "10.5.0.2"}  # behind west, for each tunnel


@pytest.fixture
def cloud(open_cloud):
    cloud = open_cloud(vms=1)
    west = cloud.west = add_machine(cloud)
    cloud.lab.link(west.namespace, "eth0", cloud.peer, "west")
    west.namespace.ip(f"address add {WEST}/24 dev eth0", *(f"address add {one} dev lo" for one in HOSTS.values()))
    cloud.peer.ip(f"address add {WESTS_PEER}/24 dev west")
    tenant = {"public_key": cloud.tables["tenant.acme"]["public_key"]}
    operators = {"kernel": {"listen": WEST}, "provisioning": {"address": SECOND_PORT}, "tenant.customer7": tenant}
    (west.folder / "site.toml").write_text(toml(operators))
    west.serve("up", "site.toml")

    easts = {name: cloud.tables.pop(name) for name in ("outside", "inside", "provisioning", "tenant.acme")}
    cloud.tables |= in_gateway("east", easts) | in_gateway("west", operators)
    cloud.tables["endpoint.vm1"]["gateway"] = "east"
    cloud.tables["tunnel.w"] = TUNNEL | {"gateway": "west", "peer": WESTS_PEER, "local_subnets": "10.5.0.0/24"}
    at_west = connection("w", {"remote_ts": "10.5.0.0/24, 10.1.0.0/24"}, local_addrs=WESTS_PEER, remote_addrs=WEST)
    cloud.start_peer(connection() | at_west)
    cloud.start(gateway="east", action="relay")
    return cloud


def through_west(cloud, tunnel):
    return Echo(cloud, (cloud.west.namespace, HOSTS[tunnel]), (cloud.peer, FAR_HOST))


def wests_tunnels(cloud):
    status = cloud.west.agent.request("status", tenant="customer7")
    return set(status["tunnels"]) if status["provisioned"] else None


def attempt(cloud, command, *more):
    return cloud.tenant.attempt(command, "site.toml", *more, *trust_options(cloud.backend))


def test_each_gateway_carries_its_own_tunnels_and_a_tunnel_moves(cloud):
    (cloud.tenant.folder / "edge.rules").write_text("allow udp stateless log\n")
    cloud.tables["function.edge"], cloud.tunnel["chain"] = {"kind": "firewall", "rules": "edge.rules"}, "edge"
    said = cloud.provision()
    assert sorted(re.findall("(.*): provisioned", said)) == ["endpoint vm1", "gateway east", "gateway west"]
    cloud.echo("vm1").wait()
    through_west(cloud, "w").wait()
    assert (set(cloud.status()["tunnels"]), wests_tunnels(cloud)) == ({"t"}, {"w"})
    status = json.loads(cloud.ask("status", "--json"))
    rows = [(one["gateway"], one["state"]) for key in ("tunnels", "stages", "endpoints") for one in status[key]]
    assert rows == [("east", "up"), ("west", "up"), ("east", "up"), ("east", "up")]
    assert re.search(r"(?m)^w +west +up", cloud.ask("status")) and cloud.ask("attest").count("yours, version") == 3
    assert {json.loads(line)["gateway"] for line in cloud.ask("alerts").splitlines()} == {"east"}

    result = cloud.gateway.attempt("apply", str(cloud.tenant.folder / "site.toml"), "--run-dir", "run")
    assert result.returncode == 1 and "a gateway runs from its operator's file" in result.stderr

    for name in ("tunnel.w", "endpoint.vm1", "function.edge"):
        del cloud.tables[name]
    cloud.tables["tunnel.t"] = TUNNEL | {"gateway": "west", "peer": WESTS_PEER}
    cloud.provision()
    assert (set(cloud.status()["tunnels"]), wests_tunnels(cloud)) == (set(), {"t"})
    assert cloud.read("tenant_acme/esp.sas") == []
    through_west(cloud, "t").wait()


def test_a_gateway_that_is_out_of_reach_holds_up_no_other_and_gets_the_change_from_the_watch(cloud):
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.wait(lambda: cloud.tenant.log.count("provisioned with") == 3, "the watch")
    cloud.west.namespace.run(
        "nft -f -", "table ip cut { chain in { type filter hook input priority 0; policy drop; }; }"
    )
    began = time.monotonic()
    cloud.gateway.agent.request("destroy")
    cloud.tenant.await_log("gateway east: provisioned", "east's new enclave", 1)
    assert time.monotonic() - began < 4.5, "it has waited for west"

    cloud.tables["tunnel.renamed"] = cloud.tables.pop("tunnel.w")
    result = cloud.tenant.attempt(*cloud.provision_command())
    assert result.returncode == 1 and result.stderr.endswith("not done: gateway west\n")
    assert re.findall("(.*): provisioned", result.stdout) in (
        ["gateway east", "endpoint vm1"],
        ["endpoint vm1", "gateway east"],
    )
    cloud.echo("vm1").wait()
    result = attempt(cloud, "status")
    assert result.returncode == 1 and re.search(r"(?m)^t +east +up.*\nrenamed +west +unknown", result.stdout)
    assert wests_tunnels(cloud) == {"w"}
    with Machine(cloud.installation, cloud.switch) as viewer:
        viewer.launch("status", str(cloud.tenant.folder / "site.toml"), "--watch", "--json", "--accept-simulated")
        viewer.await_log("no answer from", "the first status")
        cloud.wait(lambda: viewer.log.count("no answer from") >= 3, "two more, with no wait for west", timeout=4.5)

    cloud.west.namespace.run("nft delete table ip cut")
    cloud.wait(lambda: wests_tunnels(cloud) == {"renamed"}, "the watch to catch west up")
    through_west(cloud, "w").wait()


def test_the_watch_takes_up_a_gateway_that_another_run_adds(cloud):
    whole = cloud.tables
    cloud.tables = {name: keys for name, keys in whole.items() if not name.startswith(("gateway.west", "tunnel.w"))}
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.tenant.await_log("endpoint vm1: provisioned", "the watch")
    cloud.tables = whole
    cloud.provision()
    stop(cloud.west.process)
    assert attempt(cloud, "status", "t").returncode == 0 and attempt(cloud, "status", "w").returncode == 1
    cloud.west.serve("up", "site.toml")
    cloud.tenant.await_log("gateway west: provisioned", "the added gateway")
    assert wests_tunnels(cloud) == {"w"}
