"""The tenant's side of an upgrade. A gateway on another backend stands for the new build, since it has other
measurements, and a relay stands for the port that passes from one build to the other."""

import re
import time

import pytest

from enclavegw.processes import stop
from enclavegw.storing import store
from enclavegw.tenant import measurement
from enclavegw_lab.machines import Server
from harness.cloud import PORT, KernelCloudTestbed
from harness.second_machine import SECOND_PORT, PortRelay, hand_over, start_twin

pytestmark = pytest.mark.usefixtures("strongswan")

OLD, NEW = "soft", "sgx-sim"
TRUST = ("--measurements", "builds.toml")


def name_builds(cloud, *backends):
    builds = measurement.measure(cloud.installation.images, backends)
    store(cloud.tenant.folder / "builds.toml", measurement.to_text(builds).encode())


@pytest.fixture
def cloud(open_cloud, installation):
    if reason := installation.why_not(NEW):
        pytest.skip(f"backend {NEW}: {reason}")
    opened = open_cloud(backend=OLD, vms=1, kind=KernelCloudTestbed)
    opened.start_peer()
    opened.start(action="relay")
    opened.new, opened.relay = start_twin(opened, NEW), PortRelay(opened, "127.0.0.2", PORT[0])
    opened.tables["provisioning"] = {"address": opened.relay.address}
    return opened


def watch(cloud):
    cloud.tenant.launch(*cloud.provision_command(), *TRUST, "--watch")
    cloud.tenant.await_log("endpoint vm1: provisioned", "the watch")
    (echo := cloud.echo("vm1")).wait()
    return echo


def test_the_watch_provisions_a_build_that_is_named_late_and_the_endpoint_follows(cloud):
    name_builds(cloud, OLD)
    echo = watch(cloud)
    record = (cloud.tenant.folder / ".site.toml.provisioned").read_text()
    with echo.without_loss():
        cloud.relay.lead_to(SECOND_PORT, "taking_over")
        cloud.tenant.await_log("it is another build", "the refusal")
        name_builds(cloud, OLD, NEW)
        cloud.wait(lambda: "the new build has policy version" in cloud.tenant.log, "the new build", timeout=3.5)
        time.sleep(5)  # an endpoint that got the new version now would have dropped the old build's SAs
    assert (cloud.tenant.folder / ".site.toml.provisioned").read_text() == record, (
        "clients would refuse the old build"
    )
    assert cloud.tenant.log.count("provisioned with") == 2

    hand_over(cloud, cloud.new)
    cloud.relay.lead_to(SECOND_PORT)
    cloud.tenant.await_log("gateway: provisioned with", "the confirmation", 1)
    echo.wait()
    assert cloud.tenant.log.count("a second EnclaveIKE") == 1 and "replaced" not in cloud.tenant.log


@pytest.mark.parametrize("named", ["before", "late"])
def test_the_old_enclave_comes_back_without_an_alarm_and_the_new_one_does_not(cloud, named):
    name_builds(cloud, *([OLD, NEW] if named == "before" else [OLD]))
    with watch(cloud).without_loss():
        cloud.relay.lead_to(SECOND_PORT, "taking_over")
        name_builds(cloud, OLD, NEW)
        cloud.tenant.await_log("the new build has policy version", "the new build")
        cloud.relay.lead_to(PORT[0])
        cloud.tenant.await_log("the new build has not taken over", "the old build")
        if named == "late":
            cloud.tenant.await_log("endpoint vm1: provisioned with", "the policy that names both builds", 1)
        time.sleep(2)
    assert len(set(re.findall(r"policy version (\d+)", cloud.tenant.log))) == (1 if named == "before" else 2)
    assert "replaced" not in cloud.tenant.log + cloud.ask("status") and cloud.tenant.log.count("warning") == 1
    cloud.relay.lead_to(SECOND_PORT)
    cloud.tenant.await_log("its EnclaveIKE has been replaced", "the enclave that should have ended")


def test_the_watch_serves_an_endpoint_of_a_build_that_is_named_late(cloud):
    name_builds(cloud, OLD)
    echo, old = watch(cloud), cloud.vms["vm1"]
    name_builds(cloud, OLD, NEW)
    stop(old.process)
    old.run_options = Server(cloud.installation, old.namespace, cloud.driver, NEW).run_options
    cloud.start_endpoint("vm1")
    echo.wait()
    assert re.search(f"endpoint vm1: provisioned .* backend {NEW}", cloud.tenant.log)


@pytest.mark.parametrize("stays", [OLD, NEW])
def test_a_plain_run_succeeds_only_when_the_build_that_stays_has_confirmed(cloud, stays):
    name_builds(cloud, OLD, NEW)
    cloud.provision(*TRUST)
    (echo := cloud.echo("vm1")).wait()
    cloud.relay.lead_to(SECOND_PORT, "taking_over")
    assert "a new build is taking over" in cloud.refusal("status", "site.toml", "--accept-simulated")
    with echo.without_loss():
        cloud.tenant.launch(*cloud.provision_command(), *TRUST)
        cloud.wait(lambda: cloud.new.agent.request("status", tenant="acme")["provisioned"], "the new build")
        time.sleep(4)
    assert cloud.tenant.process.poll() is None and "provisioned with" not in cloud.tenant.log
    cloud.relay.lead_to("127.0.0.3")  # for a moment, neither answers
    time.sleep(0.5)
    if stays == NEW:
        hand_over(cloud, cloud.new)
    cloud.relay.lead_to(SECOND_PORT if stays == NEW else PORT[0])
    assert cloud.tenant.process.wait(30) == 0 and "replaced" not in cloud.tenant.log, cloud.tenant.log
    (version,) = re.findall(rf"gateway: provisioned with policy version (\d+).* backend {stays}:", cloud.tenant.log)
    assert f"policy version {version}," in cloud.ask("status")
    echo.wait()


def test_the_watch_leaves_the_new_build_the_policy_of_a_plain_run(cloud):
    name_builds(cloud, OLD)
    watch(cloud)
    watching = cloud.tenant.process
    cloud.relay.lead_to(SECOND_PORT, "taking_over")
    cloud.tenant.await_log("it is another build", "the watch's refusal")
    cloud.tables["tunnel.renamed"] = cloud.tables.pop("tunnel.t")
    both = measurement.to_text(measurement.measure(cloud.installation.images, [OLD, NEW]))
    (cloud.tenant.folder / "both.toml").write_text(both)
    cloud.tenant.launch(*cloud.provision_command(), "--measurements", "both.toml")
    cloud.wait(lambda: cloud.new.agent.request("status", tenant="acme")["provisioned"], "the new build")
    name_builds(cloud, OLD, NEW)
    time.sleep(2)
    hand_over(cloud, cloud.new)
    cloud.relay.lead_to(SECOND_PORT)
    assert cloud.tenant.process.wait(30) == 0, cloud.tenant.log
    cloud.tenant.process = watching
    cloud.new.agent.request("destroy")
    cloud.tenant.await_log("gateway: provisioned with", "the watch to provision a restart", 2)
    assert set(cloud.new.agent.request("status", tenant="acme")["tunnels"]) == {"renamed"}
