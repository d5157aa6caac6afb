"""`enclavegw trace`, and the log levels of `up`."""

import pytest

from enclavegw_lab.machines import Machine
from harness.operating import failure, run
from harness.testbed import KEY, THEIRS

pytestmark = pytest.mark.usefixtures("strongswan")


def start_trace(testbed, tunnel):
    reader = testbed.lab.enter_context(Machine(testbed.installation, testbed.gateway.namespace))
    reader.launch("trace", tunnel, "--run-dir", str(testbed.gateway.run_folder))
    reader.await_log("tracing", "the trace to begin")
    return reader


def test_a_trace_shows_each_payload_of_one_tunnel_and_no_key(default_testbed):
    testbed = default_testbed
    testbed.start_charon()
    other = {"peer": "198.51.100.99", "remote_subnets": "10.3.0.0/16"}
    testbed.start_gateway({"t": {"start": "traffic"}, "other": other})
    reader = start_trace(testbed, "t")
    run(testbed, "connect", "t")
    run(testbed, "rekey", "t")
    reader.await_log("received INFORMATIONAL response", "the old SA's Delete")
    for line in (
        f"sent IKE_SA_INIT request 0 to {THEIRS}",
        "ke1_mlkem768",
        "KE: x25519, 36 bytes",
        "Notify: NAT_DETECTION_SOURCE_IP",
        f'IDr: the IPv4 address "{THEIRS}"',
        "AUTH: pre-shared key\n",
        "TSr: 10.2.0.0/16",
        "Notify: REKEY_SA",
        "Delete: ESP SPI",
    ):
        assert line in reader.log
    assert other["peer"] not in reader.log and KEY not in reader.log
    assert "nowhere" in failure(testbed, "trace", "nowhere")


def test_a_trace_of_a_protected_tunnel_shows_no_selectors(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay")
    reader = start_trace(cloud, "acme/t")
    cloud.rekey("strongswan")
    reader.await_log("sent CREATE_CHILD_SA response", "the rekey")
    assert "TSi: not shown to the host" in reader.log and "10.2.0.0" not in reader.log


@pytest.mark.parametrize("level", ["warning", "info", "debug"])
def test_log_levels(default_testbed, level):
    default_testbed.gateway.run_options += ["--log-level", level]
    default_testbed.connect()
    log = default_testbed.gateway.log
    assert ("t: connected to" in log, "sent IKE_AUTH request" in log) == (level != "warning", level == "debug")
