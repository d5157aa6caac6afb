"""What a tenant learns from its enclaves themselves, and remembers of them: trust rule 13."""

import json
import os
import re
import signal
from types import SimpleNamespace

import pytest

from enclavegw.processes import stop
from enclavegw.tenant import confirmation, measurement
from enclavegw.wire.gateway_status import StageStatus
from enclavegw_lab.cloud import has_programs, trust_options
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.web import request
from harness.chains import connect_with_chain

pytestmark = pytest.mark.usefixtures("strongswan")


def warnings_of(cloud, command):
    result = cloud.tenant.attempt(command, "site.toml", *trust_options(cloud.backend))
    assert result.returncode == 0, result.stderr
    return re.findall(r"(\w+): its (\w+) has been replaced", result.stdout + result.stderr)


def test_the_status_has_the_policy_the_sas_the_stages_and_the_endpoints(open_cloud, driver, backend):
    cloud = open_cloud(driver, backend, vms=1)
    cloud.tables["policy"] = {"version": 7}
    connect_with_chain(cloud)
    status = json.loads(cloud.ask("status", "--json"))
    (tunnel,) = status["tunnels"]
    assert (status["policy_version"], status["problems"], tunnel["action"]) == (7, [], "relay")
    assert [(sa["spi"], sa["remote"], sa["sending"]) for sa in tunnel["sas"]] == [
        (cloud.children()[0], "10.2.0.0/16", True)
    ]
    assert [one["state"] for one in (*status["stages"], *status["endpoints"])] == ["up"] * 3
    assert re.search(r"(?m)^t +up +relay(.|\n)*host could have written", cloud.ask("status", "t"))

    cloud.gateway.enclavegw("disconnect", "t", "--run-dir", "run")
    result = cloud.tenant.attempt("status", "site.toml", "t", *trust_options(backend))
    assert result.returncode == 1 and re.search(r"(?m)^t +down", result.stdout)


def test_the_tenant_is_told_once_of_each_enclave_that_is_replaced(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay")
    assert warnings_of(cloud, "provision") == []
    os.kill(cloud.gateway.pid("router"), signal.SIGKILL)
    cloud.gateway.await_log("paired with", "a new router", 1)
    assert warnings_of(cloud, "status") == warnings_of(cloud, "provision") == [("gateway", "EnclaveESP")]
    stop(cloud.vms["vm1"].process)
    cloud.start_endpoint("vm1")
    assert warnings_of(cloud, "provision") == [("vm1", "enclave")] and warnings_of(cloud, "provision") == []

    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.tenant.await_log("vm1: provisioned with", "the watch")
    os.kill(cloud.gateway.pid("router"), signal.SIGKILL)
    cloud.tenant.await_log("its EnclaveESP has been replaced", "the watch to notice")
    for count in (1, 2):
        cloud.gateway.agent.request("destroy")
        cloud.tenant.await_log("gateway: provisioned with", "another copy", count)
        assert re.search(rf"EnclaveIKE has been replaced .*\({count} in all\).*pre-shared keys", cloud.tenant.log)


def test_a_new_epoch_gives_new_secrets_and_certificates_and_cannot_fall(open_cloud):
    cloud = open_cloud(vms=1)
    echo = connect_with_chain(cloud)
    stored = cloud.gateway.run_folder / "tenant_acme.firewall_edge.rules"
    before = stored.read_bytes()
    cloud.tables["policy"] = {"epoch": 1}
    cloud.provision()
    echo.wait()
    assert stored.read_bytes()[-32:] != before[-32:] and '"passed"' in cloud.ask("alerts", "--counters")
    cloud.tables["policy"] = {"epoch": 0}
    cloud.provision_command()
    assert "the files have changed" in cloud.ask("status")
    (key := cloud.tenant.folder / "key").rename(elsewhere := cloud.tenant.folder / "elsewhere")
    assert "`provision` would refuse the files" in cloud.ask("status")
    elsewhere.rename(key)
    (record := cloud.tenant.folder / ".site.toml.enclaves").rename(aside := cloud.tenant.folder / "aside")
    assert "the enclave has a policy of a later epoch" in cloud.refusal() and echo.works()
    aside.rename(record)
    cloud.gateway.agent.request("destroy")
    cloud.wait(lambda: not cloud.status()["provisioned"], "an empty enclave")
    assert "it has had epoch 1, and this file has 0" in cloud.refusal()


def test_alerts_come_only_from_the_enclave_that_carries_the_traffic(open_cloud):
    cloud = open_cloud(vms=1)
    echo = connect_with_chain(cloud, "allow udp stateless log")
    assert echo.works() and '"dest_port"' in cloud.ask("alerts")
    with cloud.gateway.router() as router:
        router.write("tenant_acme/firewall_edge_1.destroy")
    cloud.wait(lambda: json.loads(cloud.ask("status", "--json"))["stages"][0]["replacements"], "a new stage")
    result = cloud.tenant.attempt("alerts", "site.toml", *trust_options(cloud.backend))
    assert result.returncode == 0 and "edge: its enclave has been replaced (1 in all)" in result.stderr


@pytest.mark.parametrize("sole", [True, False])
def test_a_stages_report_confirms_nothing_while_an_earlier_enclave_has_sas(monkeypatch, sole):
    report = SimpleNamespace(policy_version=2, ready=True)
    monkeypatch.setattr(confirmation.Stages, "reporter", lambda *_: SimpleNamespace(state=lambda: report))
    named = StageStatus("edge", 0, enclave=7, replacements=1, sole=sole)
    status = SimpleNamespace(esp_confirms=True, claims=SimpleNamespace(serial=2), stage=lambda *_: named)
    reason = confirmation.why_unconfirmed(None, None, status, [SimpleNamespace(name="edge", instances=1)])
    assert reason is None if sole else "an earlier enclave" in reason


def test_provision_succeeds_straight_after_a_stage_enclave_ike_or_an_endpoints_enclave_is_lost(open_cloud):
    cloud = open_cloud(vms=1)
    connect_with_chain(cloud)
    with cloud.gateway.router() as router:
        router.write("tenant_acme/firewall_edge_1.destroy")
    cloud.provision()
    cloud.gateway.agent.request("destroy")
    cloud.provision()
    with cloud.vms["vm1"].router() as router:
        router.write("esp.destroy")
    cloud.provision()
    cloud.echo("vm1").wait()


def test_a_status_with_measurements_attests_the_enclaves_again(open_cloud, installation):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay")
    builds = measurement.measure(installation.images, [cloud.backend])
    (path := cloud.tenant.folder / "builds.toml").write_text(measurement.to_text(builds))
    assert json.loads(cloud.ask("status", "--json", "--measurements", path.name))["endpoints"][0]["state"] == "up"
    builds[cloud.backend, "ike"] = [bytes(32)]
    path.write_text(measurement.to_text(builds))
    result = cloud.tenant.attempt("status", "site.toml", "--measurements", path.name, *trust_options(cloud.backend))
    assert result.returncode == 1 and "measurement" in result.stderr


def test_the_policy_fixes_the_arguments_of_an_endpoints_program(open_cloud, installation):
    if not has_programs(installation):
        pytest.skip("programs: this build is without lwIP")
    cloud = open_cloud(vms=1)
    cloud.tables["endpoint.vm1"] |= {"program": "httpd", "arguments": ["8080"]}
    cloud.connect(action="relay")
    cloud.wait(lambda: request(cloud.peer, FAR_HOST, (cloud.address("vm1"), 8080), "/"), "the program")
    stop(cloud.vms["vm1"].process)
    cloud.vms["vm1"].serve("endpoint", "site.toml", "vm1", "81")
    assert "the policy names other arguments" in cloud.refusal()
