"""`provision` and `attest` against a port that gives quotes under a test root. With no hardware to be had, the
enclave is played here, from enclaves/wire/channel.hh."""

import hashlib
import hmac
import socket
import subprocess
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw.hosting.port import ProvisioningPort
from enclavegw.hosting.sealed import SealedFile
from enclavegw.hosting.seat import Seat
from enclavegw.site.reader import read_site
from enclavegw.site.values import Port
from enclavegw.tenant import channel, keys, measurement
from enclavegw.tenant.record import Reader, counted
from harness.cloud import operators_half
from harness.quotes import Platform, report
from harness.stage import KEY, TUNNEL, toml

MEASUREMENT, HARDWARE = b"\x5a" * 32, (3).to_bytes(4)


class Enclave:
    measurement, received = MEASUREMENT, b""

    def take(self, message, _settings):
        if message.startswith(channel.ADDRESSED):
            message = message[1 + 432 :]
        step, reader = message[:1], Reader(message[1:])
        if step == channel.ATTEST:
            statement = b"\1" + HARDWARE + b"\0" + counted(b"") + bytes(8)
            return channel.EVIDENCE + statement + self._report(reader.rest + statement, channel.EVIDENCE)
        if step == channel.HELLO:
            reader.take(3)
            owner, share = reader.take(32) + counted(reader.counted()), X25519PrivateKey.generate()
            answer = b"\1" + owner + keys.raw(share.public_key()) + HARDWARE
            secret = share.exchange(X25519PublicKey.from_public_bytes(reader.take(32)))
            self._cipher = AESGCM(hmac.digest(hashlib.sha256(message + answer).digest(), secret, "sha256"))
            self._version = reader.counted()[2:10]
            return channel.ANSWER + answer + self._report(message + answer, channel.ANSWER)
        if step == channel.PROOF:
            return self._reply(1, bytes(32))
        self.received = self._cipher.decrypt(bytes(4) + reader.take(8), reader.rest, None)
        return counted(self._reply(2, self._version)) + counted(b"")

    def _report(self, subject, step):
        return report(self.measurement, hashlib.sha256(subject).digest() + step)

    def _reply(self, number, content):
        nonce = (1).to_bytes(4) + number.to_bytes(8)
        return channel.REPLY + nonce[4:] + self._cipher.encrypt(nonce, content, None)


@pytest.fixture
def gateway(installation, folder):
    """Runs a command against it. Its platform and enclave are there to be tampered with."""
    public = keys.raw(keys.create_tenant_key(folder.path / "tenant.key").public_key())
    platform, enclave = Platform(folder.path), Enclave()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = Port(*probe.getsockname())
    tables = operators_half(acme={"public_key": keys.spell(public)}) | {"provisioning": {"address": str(port)}}
    folder.write("site.toml", toml(tables | {"tunnel.t": TUNNEL}))
    seat = Seat("acme", read_site(folder.file).tenant, enclave.take, str, str, SealedFile(folder.path / "state"))
    folder.write("trusted", measurement.to_text({("sgx", name): [MEASUREMENT] for name in measurement.ENCLAVES}))

    def run(*arguments, root=("--root-ca", platform.root)):
        trust = ["--collateral", platform.collateral, *root]
        more = [] if arguments[0] == "verify-quote" else ["site.toml", "--measurements", "trusted"]
        command = [installation.prefix / "bin/enclavegw", *arguments, *more, *trust]
        return subprocess.run(command, cwd=folder.path, capture_output=True, text=True, timeout=60)

    run.platform, run.enclave = platform, enclave
    with closing(ProvisioningPort(port, {public: seat}.get, platform)):
        yield run


def test_a_good_quote_gets_the_credentials_with_no_flag(gateway):
    assert "by a verified quote: status UpToDate" in gateway("attest", "--save-quotes", "quotes").stdout
    assert MEASUREMENT.hex() in gateway("verify-quote", "quotes/gateway.quote").stdout
    assert gateway.enclave.received == b""
    result = gateway("provision")
    assert result.returncode == 0 and KEY.encode() in gateway.enclave.received, result.stderr


@pytest.mark.parametrize(
    ("quote", "reason"),
    [
        (lambda make, given: make(given, debug=True), "debug"),
        (lambda make, given: make(report(MEASUREMENT, b"another channel")), "not for this exchange"),
        (lambda make, given: make(report(bytes(32), given[320:384])), "another build"),
        (lambda make, given: (made := make(given))[:112] + b"\0" + made[113:], "signature"),
    ],
    ids=["debug", "unbound", "measurement", "forged"],
)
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
