"""Trust rule 13: a change that is refused has changed nothing, and one that is accepted comes into force."""

import json
import os
import signal
from itertools import count
from pathlib import Path

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from harness.chains import SIGNATURE, add_function, connect_with_chain
from harness.launching import with_mounts, with_patch
from harness.operating import attempt
from harness.tenants import ScriptedTenant, TenantGroup
from harness.testbed import site_text

pytestmark = pytest.mark.usefixtures("strongswan")
NESTED = {"peer": "198.51.100.8", "remote_subnets": "10.1.0.128/25", "start": "respond"}  # which needs a route


def state_of(gateway):
    """All that a change may touch, but for the policy and the SAs."""
    with gateway.router() as router:
        graph = router.read("flatconfig")
    folders = (gateway.run_folder, gateway.folder / "state")
    files = {path.name: path.read_bytes() for folder in folders for path in folder.glob("*") if path.is_file()}
    status = gateway.agent.status()
    tenants = status.get("tenants", {"": status})
    return (
        graph,
        {name: content for name, content in files.items() if not name.endswith(".lock")},
        {name: (one["provisioned"], sorted(one["tunnels"])) for name, one in tenants.items()},
        gateway.namespace.run("nft --stateless list ruleset"),
    )


def with_each_step_failing(testbed, change, unchanged, in_force, revert):
    """Returns the steps whose failure refused the change. `change` returns a finished process."""
    gateway, refusals = testbed.gateway, []
    for step in count():
        before = state_of(gateway)
        (gateway.folder / "failed").unlink(missing_ok=True)
        (gateway.folder / "fail").write_text(str(step))
        result = change()
        failed = (gateway.folder / "failed").read_text() if (gateway.folder / "failed").exists() else None
        if result.returncode != 0 and "is accepted" not in result.stderr:
            assert "injected" in result.stderr and state_of(gateway) == before and unchanged(), failed
            refusals.append(failed)
            continue
        assert result.returncode != 0 or in_force(False), failed
        testbed.wait(lambda: in_force(True), f"the change to be finished after {failed}")
        if failed is None:
            return " ".join(refusals)
        revert()


def test_growing_past_the_usual_enclaves_is_refused_by_a_dry_run_too(backend_testbed, backend):
    backend_testbed.start_gateway(start="respond")

    def subnets(number):
        return [f"10.{100 + number}.{2 * one}.0/24" for one in range(14)]

    tunnels = {
        f"t{one}": {"peer": f"192.0.2.{one}", "local_subnets": subnets(0), "remote_subnets": subnets(one)}
        for one in range(1, 10)
    }
    (backend_testbed.gateway.folder / "site.toml").write_text(site_text(tunnels))
    result = attempt(backend_testbed, "apply", "--dry-run")
    assert (result.returncode, "pairs of subnets needs a restart" in result.stderr) == (
        (0, False) if backend == "soft" else (1, True)
    ), result.stderr


def test_apply_with_a_failure_at_each_step(default_testbed, installation):
    testbed, gateway = default_testbed, default_testbed.gateway
    with_patch(gateway, installation, "failures")
    testbed.connect()
    echo, child = testbed.echo(), testbed.children()[0]["spi"]

    def apply(tunnels):
        (gateway.folder / "site.toml").write_text(site_text(tunnels))
        return attempt(testbed, "apply")

    def in_force(_late):
        graph, files, tenants, _ = state_of(gateway)
        return "10.1.0.128/25" in graph and b'"other"' in files["agent.json"] and "other" in tenants[""][1]

    def unchanged():
        return testbed.children()[0]["spi"] == child

    with echo.without_loss():
        refused = with_each_step_failing(
            testbed, lambda: apply({"t": {}, "other": NESTED}), unchanged, in_force, lambda: apply({"t": {}})
        )
    assert all(step in refused for step in ("provision", "cover", "gateway.click", "agent.json", "hotconfig"))
    assert unchanged()


def test_provision_with_a_failure_at_each_step(open_cloud, installation):
    cloud = open_cloud(vms=1)
    with_patch(cloud.gateway, installation, "failures")
    cloud.tables["policy"] = {"seal": True}
    echo = connect_with_chain(cloud)

    def provision(firewall="default deny"):
        add_function(cloud, "edge", "firewall", firewall)
        add_function(cloud, "limit", "ratelimit", "total 500 Mbit/s")
        cloud.tunnel["chain"] = ["edge", "snort", "limit"] if firewall == "default deny" else ["edge", "snort"]
        return cloud.tenant.attempt(*cloud.provision_command())

    def in_force(late):
        """An enclave takes a policy only from its tenant, who must send one that was cut short again."""
        return (
            not (late and provision().returncode)
            and "ratelimit" in state_of(cloud.gateway)[0]
            and not echo.back(0.2)
        )

    def revert():
        assert provision("default allow").returncode == 0
        echo.wait()

    refused = with_each_step_failing(cloud, provision, echo.works, in_force, revert)
    assert all(step in refused for step in ("provision", "sealed", ".rules", "try_rules", "cover", "hotconfig"))


def test_apply_of_tenants_with_a_failure_at_each_step(open_cloud, installation):
    cloud = open_cloud()
    with_patch(cloud.gateway, installation, "failures")
    group = TenantGroup(cloud, 2)
    cloud.start()
    kept, gone = group.members
    moved = ScriptedTenant(group, 3)
    moved.table |= {"outside_address": gone.address}  # so that the two cannot stand side by side

    def apply(members):
        group.members = members
        group.write()
        return attempt(cloud, "apply")

    def connect(one):
        one.provision()
        one.connect()

    def in_force(_late):
        graph, _, tenants, _ = state_of(cloud.gateway)
        return set(tenants) == {"acme", "t1", "t3", "t4"} and "tenant_t3" in graph and "tenant_t2" not in graph

    def revert():
        assert kept.answers_ping() and apply([kept, gone]).returncode == 0
        connect(gone)

    for one in group.members:
        connect(one)
    added = ScriptedTenant(group, 4)
    refused = with_each_step_failing(
        cloud,
        lambda: apply([kept, moved, added]),
        lambda: kept.answers_ping() and gone.answers_ping(),
        in_force,
        revert,
    )
    assert all(step in refused for step in ("prepare", "cover", "gateway.click", "agent.json", "hotconfig"))


def test_a_policy_that_a_quota_refuses_leaves_its_rules_out(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.tables["tenant.acme"]["max_tunnels"] = 1
    cloud.gateway.folder.joinpath("site.toml").write_text(cloud.operators_file())
    cloud.tables["tenant.acme"]["max_tunnels"] = 100  # as the tenant believes
    connect_with_chain(cloud, "deny icmp\ndefault allow")
    add_function(cloud, "edge", "firewall", "default allow")
    cloud.tables["tunnel.other"] = cloud.tunnel | {"peer": "198.51.100.8", "remote_subnets": "10.3.0.0/16"}
    assert "at most 1" in cloud.refusal()
    assert cloud.echo("vm1").works()
    assert (
        "1 packets transmitted, 0 received"
        in cloud.vms["vm1"].namespace.start(f"ping -c 1 -W 0.5 {FAR_HOST}").communicate()[0]
    )


def test_a_changed_quota_keeps_the_enclaves_and_one_below_what_is_in_use_is_refused(open_cloud, backend):
    cloud = open_cloud(backend=backend, vms=1)
    echo, table = connect_with_chain(cloud), cloud.tables["tenant.acme"]
    cloud.tables["tunnel.other"] = (
        {key: cloud.tunnel[key] for key in ("local_subnets", "psk_file")} | NESTED | {"action": "terminate"}
    )
    cloud.provision()
    children = cloud.children()

    def apply(**quotas):
        table.update(quotas)
        (cloud.gateway.folder / "site.toml").write_text(cloud.operators_file())
        return attempt(cloud, "apply")

    with echo.without_loss():
        assert "empty" not in apply(max_tunnels=20, max_functions=2, max_clients=500).stdout
        assert "the operator allows 1" in apply(max_functions=1).stderr
        assert "has 2 tunnels now" in apply(max_functions=2, max_tunnels=1).stderr
        assert ("need the larger enclaves" in apply(max_tunnels=5000).stderr) == (backend != "soft")
    assert cloud.children() == children
    assert apply(max_tunnels=20).returncode == 0
    add_function(cloud, "snort", "ids", SIGNATURE, instances=2)
    table["max_functions"] = 16
    assert "the operator allows 2" in cloud.refusal()


def test_with_a_full_run_folder_apply_is_refused_and_a_router_still_comes_back(default_testbed):
    testbed, gateway = default_testbed, default_testbed.gateway
    gateway.run_folder.mkdir()
    with_mounts(gateway, "mount -t tmpfs -o size=1m,mode=700 run run")
    testbed.start_charon()
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    gateway.serve("up", "site.toml")
    folder = gateway.run_folder = Path(f"/proc/{gateway.process.pid}/cwd/run")
    echo = testbed.echo()
    echo.wait()
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(2 << 20))

    def names():
        return [
            one["name"]
            for one in json.loads(gateway.enclavegw("status", "--json", "--run-dir", str(folder)))["tunnels"]
        ]

    (gateway.folder / "site.toml").write_text(site_text({"t": {}, "other": NESTED}))
    assert "No space left" in gateway.attempt("apply", "--run-dir", str(folder)).stderr
    with gateway.router() as router:
        assert "10.1.0.128/25" not in router.read("flatconfig") and names() == ["t"]
    os.kill(gateway.pid("router"), signal.SIGKILL)
    echo.wait()
    (folder / "filler").unlink()
    assert "is in force" in gateway.enclavegw("apply", "--run-dir", str(folder)) and names() == ["other", "t"]
