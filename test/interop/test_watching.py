"""What `provision --watch` delivers after a restart, and policy versions when the tenant's clock is wrong."""

import os
import re
import shutil
import signal

import pytest

from enclavegw.processes import stop
from enclavegw_lab.machines import Machine
from harness.launching import with_patch
from harness.testbed import toml

OTHER = {"peer": "198.51.100.8", "local_subnets": "10.1.0.0/24", "remote_subnets": "10.3.0.0/16", "psk_file": "key"}


@pytest.fixture
def cloud(open_cloud):
    opened = open_cloud()
    opened.start()
    opened.tables["tunnel.other"] = OTHER
    return opened


def watch(cloud):
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.wait(lambda: "provisioned with" in cloud.tenant.log, "the first provisioning")


def tunnels_after_a_restart(cloud):
    if cloud.status()["provisioned"]:
        pairings = cloud.gateway.log.count("paired with")
        os.kill(cloud.gateway.pid("agent"), signal.SIGKILL)
        cloud.wait(lambda: cloud.gateway.log.count("paired with") > pairings, "a new agent")
    cloud.wait(lambda: cloud.status()["provisioned"], "the watch to provision")
    return set(cloud.status()["tunnels"])


def another_machine(cloud):
    """With the tenant's files as they are now, but for what a run leaves beside them."""
    machine = cloud.lab.enter_context(Machine(cloud.installation, cloud.switch))
    cloud.provision_command()
    for path in cloud.tenant.folder.glob("[!.]*"):
        shutil.copy(path, machine.folder)
    return machine


def test_it_delivers_what_was_last_provisioned_and_never_a_file_that_is_being_edited(cloud):
    site = cloud.tenant.folder / "site.toml"
    watch(cloud)
    half_edited = toml({name: table for name, table in cloud.tables.items() if name != "tunnel.other"})
    for text in (half_edited, "[tunnel"):
        site.write_text(text)
        deliveries = cloud.tenant.log.count("provisioned with")
        assert tunnels_after_a_restart(cloud) == {"t", "other"}
        cloud.tenant.await_log("provisioned with", "the watch to finish", deliveries)

    del cloud.tables["tunnel.other"]
    cloud.provision()
    assert tunnels_after_a_restart(cloud) == {"t"}


def test_it_brings_back_no_policy_that_another_machine_has_replaced(cloud):
    watch(cloud)
    site = cloud.tenant.folder / "site.toml"
    stale = site.read_text()
    del cloud.tables["tunnel.other"]
    other = another_machine(cloud)
    site.write_text(stale)
    other.enclavegw("provision", "site.toml", "--accept-simulated")
    cloud.wait(lambda: "was provisioned from other files" in cloud.tenant.log, "the watch to notice")
    cloud.gateway.agent.request("destroy")
    cloud.wait(lambda: not cloud.status()["provisioned"], "an empty enclave")
    shutil.copy(other.folder / "site.toml", site)
    assert tunnels_after_a_restart(cloud) == {"t"}


def test_a_refused_policy_from_a_clock_that_is_ahead_raises_no_version(open_cloud, installation):
    cloud = open_cloud()
    cloud.tables["tenant.acme"]["max_tunnels"] = 1
    (cloud.gateway.folder / "site.toml").write_text(cloud.operators_file())
    cloud.start()
    cloud.tables["tenant.acme"]["max_tunnels"] = 2  # as the tenant believes
    cloud.tables["tunnel.other"] = cloud.tunnel | {"peer": "198.51.100.8", "remote_subnets": "10.3.0.0/16"}
    ahead = another_machine(cloud)
    with_patch(ahead, installation, "clock", 365 * 86400)
    assert "at most 1" in ahead.attempt("provision", "site.toml", "--accept-simulated").stderr
    del cloud.tables["tunnel.other"]
    assert "provisioned with" in cloud.provision()


@pytest.mark.parametrize("restart", ["nothing", "agent", "gateway"])
def test_a_clock_that_was_once_ahead_locks_no_later_policy_out(open_cloud, installation, restart):
    cloud = open_cloud(vms=1)
    cloud.start(action="relay")
    ahead = another_machine(cloud)
    with_patch(ahead, installation, "clock", 365 * 86400)
    said = ahead.enclavegw("provision", "site.toml", "--accept-simulated")
    if restart == "agent":  # EnclaveESP remembers the version
        cloud.gateway.agent.request("destroy")
        cloud.wait(lambda: not cloud.status()["provisioned"], "an empty enclave")
    if restart == "gateway":  # the endpoint does
        stop(cloud.gateway.process)
        cloud.gateway.serve("up", "site.toml")
    versions = [int(re.findall(r"version (\d+)", text)[-1]) for text in (said, cloud.provision())]
    assert versions[1] == versions[0] + 1
    cloud.wait(lambda: cloud.status()["endpoints"]["vm1"]["state"] == "up", "the endpoint's link")
