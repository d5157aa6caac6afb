"""strongSwan reaches a VM through a tenant's chain, whatever the host does to its graph."""

import json
import re
import shutil
import socket

import pytest

from enclavegw.control import HandlerError
from enclavegw.processes import stop
from enclavegw.tenant import measurement
from enclavegw_lab import web
from enclavegw_lab.cloud import carry
from enclavegw_lab.site_to_site import FAR_HOST
from harness.chains import SIGNATURE, add_function, connect_with_chain
from harness.demos import run_demo
from harness.images import another_build

pytestmark = pytest.mark.usefixtures("strongswan")

FIREWALL, IDS = "tenant_acme/firewall_edge_1", "tenant_acme/ids_snort_1"


def test_the_demo_passes(lab, installation, driver, backend):
    said = run_demo(installation, "inspect", driver, backend)
    assert re.search(r'"signature": "TEST blocked signature"(.|\n)*came whole(.|\n)*in 0 of \d+ frames', said)


def test_the_host_can_neither_skip_nor_reorder_a_stage_nor_bring_back_old_rules(open_cloud, backend):
    cloud = open_cloud(backend=backend, vms=1)
    echo = connect_with_chain(cloud)
    graph = (cloud.gateway.run_folder / "gateway.click").read_text()
    ports = {kind: port for port, kind in re.findall(r"hops\[(\d)\] -> (firewall|ids)_", graph)}
    first, second = ports["firewall"], ports["ids"]

    def led(**ways):
        return re.sub(
            r"(127\.\d+\.\d+\.\d+/32) (\d)", lambda it: f"{it[1]} {ways.get(f'from_{it[2]}', it[2])}", graph
        )

    for ways in (
        {f"from_{first}": second},  # past the firewall
        {f"from_{second}": 1},  # past the IDS
        {f"from_{first}": 1, f"from_{second}": 1},  # past both
        {f"from_{first}": second, f"from_{second}": first},
    ):
        with cloud.gateway.router() as router:
            router.hot_swap(led(**ways))
        assert not echo.forth(0.3) and not echo.back(0.3), ways
    with cloud.gateway.router() as router:
        router.hot_swap(graph)
    assert echo.works() and all(cloud.read(f"{name}.drop_reasons")["unknown_sa"] for name in (FIREWALL, IDS))

    stored = cloud.gateway.run_folder / "tenant_acme.firewall_edge.rules"
    old = shutil.copy(stored, cloud.gateway.folder / "old")
    add_function(cloud, "edge", "firewall", "allow icmp")
    cloud.provision()
    with cloud.gateway.router() as router, pytest.raises(HandlerError, match="newer version"):
        router.write(f"{FIREWALL}.rules", str(old))
    assert not echo.forth(0.3)
    shutil.copy(old, stored)
    with cloud.gateway.router() as router:  # the stage comes back in a fresh enclave, with the old rules
        router.hot_swap(graph.replace("firewall_edge_1", "another_name"))
        router.hot_swap(graph)
    assert cloud.gateway.log.count("tenant_acme/firewall_edge_1: backend") == 2
    cloud.wait(lambda: "newer version" in cloud.read(f"{FIREWALL}.rules")["waiting"], "the stage to refuse them")
    cloud.wait_up()
    assert not echo.forth(0.3) and not cloud.read(f"{FIREWALL}.rules")["ready"]

    def stages():
        found = json.loads(cloud.ask("status", "--json"))["stages"]
        return [(one["function"], one["replacements"], one["error"]) for one in found]

    wanted = [("edge", 1, "it has other rules than the policy names"), ("snort", 0, None)]
    cloud.wait(lambda: stages() == wanted, "the tenant to see that")


def test_renewals_lose_nothing_and_flows_outlast_changes_a_lost_stage_and_an_upgrade(
    open_cloud, installation, backend
):
    cloud = open_cloud(backend=backend, vms=1)
    echo = connect_with_chain(cloud, "allow from 10.1.0.0/24", esp_lifetime="2s")

    def to_stages():
        return {sa["spi"] for sa in cloud.read("tenant_acme/ike.children") if sa["remote"].startswith("127.")}

    with echo.without_loss():
        spis = to_stages()
        cloud.wait(lambda: spis.isdisjoint(to_stages()), "new SAs")
        cloud.provision()

    with cloud.gateway.router() as router:
        router.write(f"{IDS}.destroy")
    echo.wait()
    folder, new = another_build(installation, backend, cloud.gateway.folder / "new")
    builds = measurement.measure(installation.images, [backend])
    builds[backend, "function"].append(new)
    (cloud.tenant.folder / "builds.toml").write_text(measurement.to_text(builds))
    cloud.provision("--measurements", "builds.toml")
    with cloud.gateway.router() as router:
        router.write(f"{FIREWALL}.upgrade", str(folder))
    cloud.wait(lambda: echo.back(0.2), "a reply, which passes only if its flow has moved")
    assert not cloud.echo("vm1").back(0.3)

    cloud.tunnel["chain"] = []
    cloud.provision()
    cloud.echo("vm1").wait()
    assert "Firewall" not in (cloud.gateway.run_folder / "gateway.click").read_text()


def test_instances_share_flows_of_any_size_and_a_balancer_is_a_stage(open_cloud):
    cloud = open_cloud(vms=2)
    add_function(cloud, "edge", "firewall", "default allow", instances=3)
    add_function(cloud, "slow", "ratelimit", "source 1 Gbit/s")
    add_function(
        cloud, "front", "balancer", "service 10.1.0.100 tcp 80 round-robin\nbackend 10.1.0.11\nbackend 10.1.0.12"
    )
    cloud.connect(action="relay", chain=["edge", "slow", "front"])
    cloud.echo("vm1").wait()
    cloud.echo("vm2").wait()
    carry(cloud, b"marker")
    for name, vm in cloud.vms.items():
        cloud.lab.enter_context(web.WebServer(vm.namespace, cloud.address(name), name.encode()))
    answers = [web.request(cloud.peer, FAR_HOST, ("10.1.0.100", 80), "/").read() for _ in range(40)]
    assert answers == [b"vm1", b"vm2"] * 20
    counters = list(
        map(
            json.loads,
            cloud.ask("alerts", "--counters", "--function", "edge").splitlines(),
        )
    )
    assert [(one["instance"], one["passed"] > 0, one["dropped"]) for one in counters] == [
        (n, True, {}) for n in (1, 2, 3)
    ]


def test_a_refused_provision_changes_nothing_and_a_sealed_chain_comes_back(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.tables["policy"] = {"seal": True}
    echo = connect_with_chain(cloud)
    add_function(cloud, "edge", "firewall", "default deny")
    add_function(cloud, "snort", "ids", f'{SIGNATURE}\nalert tcp any any -> any any (contnet:"x"; sid:2;)')
    assert re.search(r"snort\.rules:2: contnet: .*did you mean content", cloud.refusal())
    add_function(cloud, "snort", "ids", SIGNATURE, instances=3, capacity=100_000)
    assert "the operator allows 16" in cloud.refusal()
    assert echo.works()

    add_function(cloud, "snort", "ids", SIGNATURE)  # as it was provisioned
    cloud.provision_command()  # which writes the site file
    stop(cloud.gateway.process)
    cloud.gateway.serve("up", "site.toml")
    echo.wait()
    with cloud.peer.open_socket(kind=socket.SOCK_DGRAM) as sender:
        sender.bind((FAR_HOST, 0))
        sender.sendto(b"attack", (cloud.address("vm1"), 9))
    cloud.wait(lambda: '"blocked"' in cloud.ask("alerts"), "the alert")
    assert re.search(rf"{IDS} +up +ids snort@", cloud.gateway.enclavegw("status", "--run-dir", "run"))
