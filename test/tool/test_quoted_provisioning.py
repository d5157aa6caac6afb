"""`provision` and `attest` against a port that gives quotes under a test root."""

import socket
import subprocess
import time
from contextlib import closing

import pytest

from enclavegw import Code, Failure, values
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.site.reader import read_site
from enclavegw.tenant import keys, measurement
from enclavegw.values import Port
from enclavegw.wire.channel import MessageType
from harness.cloud import operator_tables
from harness.fake_enclave import BAD_QUOTES, HARDWARE, MEASUREMENT, FakeEnclave, FakeTarget
from harness.quotes import Platform
from harness.testbed import KEY, TUNNEL, toml


@pytest.fixture
def gateway(installation, folder):
    """Runs a command against it. Its platform and enclave are there to be tampered with."""
    public = keys.raw(keys.create_tenant_key(folder.path / "tenant.key").public_key())
    platform, enclave = Platform(folder.path), FakeEnclave()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = Port(*probe.getsockname())
    tables = operator_tables(acme={"public_key": values.spell_public_key(public)}) | {
        "provisioning": {"address": str(port)}
    }
    folder.write("site.toml", toml(tables | {"tunnel.t": TUNNEL}))
    target = FakeTarget(read_site(folder.file).tenant, SealedFile(folder.path / "state"), enclave)
    folder.write("trusted", measurement.to_text({("sgx", name): [MEASUREMENT] for name in measurement.ENCLAVES}))

    def run(*arguments, root=("--root-ca", platform.root)):
        trust = ["--collateral", platform.collateral, *root]
        more = [] if arguments[0] == "verify-quote" else ["site.toml", "--measurements", "trusted"]
        command = [installation.prefix / "bin/enclavegw", *arguments, *more, *trust]
        return subprocess.run(command, cwd=folder.path, capture_output=True, text=True, timeout=60)

    run.platform, run.enclave = platform, enclave
    with closing(ProvisioningPort(port, {public: target}.get, platform)):
        yield run


def test_a_good_quote_gets_the_credentials_with_no_flag(gateway):
    assert "by a verified quote: status UpToDate" in gateway("attest", "--save-quotes", "quotes").stdout
    assert MEASUREMENT.hex() in gateway("verify-quote", "quotes/gateway.quote").stdout
    assert gateway.enclave.received == b""
    result = gateway("provision")
    assert result.returncode == 0 and KEY.encode() in gateway.enclave.received, result.stderr


@pytest.mark.parametrize(("quote", "reason"), BAD_QUOTES.values(), ids=BAD_QUOTES)
def test_a_bad_quote_gets_nothing(gateway, quote, reason):
    make = gateway.platform.quote
    gateway.platform.quote = lambda given: quote(make, given)
    result = gateway("provision", "--accept-simulated")
    assert result.returncode == 1 and reason in result.stderr and gateway.enclave.received == b""


def test_an_outdated_platform_needs_a_flag_and_the_test_root_is_not_intels(gateway):
    assert gateway("provision", root=()).returncode == 1
    gateway.platform.status = "OutOfDate"
    gateway.platform.publish()
    assert "--accept-status" in gateway("provision").stderr and gateway.enclave.received == b""
    assert "status OutOfDate" in gateway("provision", "--accept-status", "OutOfDate").stdout


def test_a_policy_that_enclave_esp_has_not_confirmed_is_not_reported_as_done(gateway):
    gateway.enclave.esp_has_the_policy = False
    result = gateway("provision")
    assert result.returncode == 1 and "provisioned with" not in result.stdout
    assert "EnclaveESP has not confirmed it" in result.stderr and "has not confirmed" in gateway("status").stdout


def test_a_status_that_is_replayed_or_changed_is_refused(gateway):
    assert gateway("provision").returncode == 0 and "signed by its enclave" in gateway("status").stdout
    take = gateway.enclave.take
    for forge in (
        lambda _: take(MessageType.STATUS + bytes(32)),
        lambda asked: (said := take(asked))[:6] + bytes([said[6] ^ 1]) + said[7:],
    ):
        gateway.enclave.take = forge
        result = gateway("status")
        assert result.returncode == 1 and "not from an enclave that you have certified" in result.stderr


def test_a_key_that_a_simulation_has_had_goes_to_no_real_enclave(gateway, folder):
    trusted = (folder.path / "trusted").read_text()
    folder.write("trusted", measurement.to_text({("soft", name): [MEASUREMENT] for name in measurement.ENCLAVES}))
    gateway.enclave.protection = bytes(4)
    assert gateway("provision", "--accept-simulated").returncode == 0
    assert "could have written this" in gateway("status").stderr

    folder.write("trusted", trusted)
    gateway.enclave.protection, gateway.enclave.received = HARDWARE, b""
    assert "has been given to a simulated enclave" in gateway("provision").stderr and not gateway.enclave.received
    folder.write("key", KEY[::-1])
    assert gateway("provision").returncode == 0


def test_the_tenant_is_told_what_the_host_can_see_of_each_tunnel(gateway, folder):
    relayed = TUNNEL | {"peer": "198.51.100.8", "local_subnets": "10.1.0.128/25", "action": "relay"}
    keys.create_shared_key(folder.path / "token")
    endpoint = {"address": "10.1.0.130", "token_file": "token", "provisioning": "127.0.0.1:1"}
    folder.write(
        "site.toml",
        folder.file.read_text().replace("10.1.0.0/24", "10.1.0.0/25")
        + toml({"tunnel.hidden": relayed, "endpoint.vm": endpoint}),
    )
    for command in ("attest", "provision"):
        said = gateway(command).stderr
        assert 'tunnel t: the host reads and can change all the traffic, since the action is "terminate"' in said
        assert "tunnel hidden: the host sees each packet's endpoint, size and time, and no content" in said


@pytest.mark.parametrize(
    "command", ["attest", "provision", "status", "alerts", "admit", "publish", "sets", "rules sign", "rules push"]
)
def test_the_tenants_commands_take_the_same_options(enclavegw, command):
    options = [
        "key",
        "measurements",
        "accept-simulated",
        "accept-weak-keys",
        "collateral",
        "pccs",
        "accept-advisory",
        "platform",
    ]
    usage = enclavegw(*command.split(), "--help").stdout
    assert [option for option in options if f"--{option}" not in usage] == []


def test_a_tenant_waits_for_a_slow_quote_library_and_hears_its_cause(gateway):
    outcomes = [Failure("the PCCS cannot be reached"), Failure("still at work", Code.QUOTING)]

    def quote(_report):
        time.sleep(5.5 if len(outcomes) == 2 else 0)  # longer than a stranger may take
        raise outcomes.pop()

    gateway.platform.quote = quote
    result = gateway("attest")
    assert result.returncode == 1 and "the PCCS cannot be reached" in result.stderr.splitlines()[-1]
