"""`provision` and `attest` against a port that gives quotes under a test root."""

import socket
import subprocess
import time
from contextlib import closing

import pytest

from enclavegw import Code, Failure, values
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.provisioning.target import ProvisioningTarget
from enclavegw.site.reader import read_site
from enclavegw.tenant import keys, measurement
from enclavegw.transaction import Transaction
from enclavegw.values import Port
from enclavegw.wire.channel import MessageType
from harness.cloud import operator_tables
from harness.fake_enclave import BAD_QUOTES, MEASUREMENT, FakeEnclave
from harness.quotes import Platform
from harness.testbed import KEY, TUNNEL, toml


class FakeTarget(ProvisioningTarget):
    def __init__(self, tenant, file, enclave):
        super().__init__("acme", tenant, file)
        self._enclave = enclave

    def _to_enclave(self, message, settings=None):
        return b"" if message.startswith(MessageType.DRY_RUN) else self._enclave.take(message)

    def _parse_settings(self, settings):
        return settings

    def _begin_change(self, parsed):
        return Transaction()

    def _prepare(self, change, parsed):
        """It has no graph."""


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


def test_a_tenant_waits_for_a_slow_quote_library_and_hears_its_cause(gateway):
    outcomes = [Failure("the PCCS cannot be reached"), Failure("still at work", Code.QUOTING)]

    def quote(_report):
        time.sleep(5.5 if len(outcomes) == 2 else 0)  # longer than a stranger may take
        raise outcomes.pop()

    gateway.platform.quote = quote
    result = gateway("attest")
    assert result.returncode == 1 and "the PCCS cannot be reached" in result.stderr.splitlines()[-1]
