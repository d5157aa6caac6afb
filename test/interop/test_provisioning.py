"""The tenant's commands and the provisioning port, between two machines: trust rules 10 and 11."""

import json
import random
import re
import socket
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.processes import stop
from enclavegw.provisioning import port
from enclavegw.site.reader import read_site
from enclavegw.tenant import channel, settings
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.keys import read_tenant_key
from enclavegw.tenant.measurement import measure
from enclavegw.tenant.policy import sign_policy
from enclavegw.tenant.provisioner import Provisioner
from enclavegw.tenant.remote import Remote
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.values import Port
from enclavegw.wire.channel import MessageType, Role
from harness import ike, pki
from harness.cloud import PORT
from harness.ike import Peer, Wire
from harness.resource_limits import limited
from harness.sockets import send_endless_line
from harness.tenants import SUITE
from harness.testbed import KEY, THEIRS, toml


@pytest.fixture
def cloud(open_cloud):
    opened = open_cloud()
    opened.start(**SUITE)
    return opened


def call(cloud):
    connection = cloud.switch.open_socket(kind=socket.SOCK_STREAM)
    connection.connect(PORT)
    return connection


def answers(cloud, *lines):
    """Until it hangs up."""
    with call(cloud) as connection, connection.makefile("rb") as stream:
        connection.sendall(
            b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in lines)
        )
        said = []
        for line in stream:
            said.append(json.loads(line))
            if "error" in said[-1]:
                break
        return said[1:]


def test_simulated_evidence_another_build_and_a_weak_key_are_refused_with_the_reason(open_cloud, backend):
    if backend == "sgx":
        pytest.skip("backend sgx is no simulation")
    cloud = open_cloud(backend=backend)
    cloud.start(**SUITE)
    command = cloud.provision_command()
    for verb in ("attest", "provision"):
        assert f"simulated, on backend {backend}" in cloud.refusal(verb, "site.toml")
    measured = cloud.tenant.enclavegw("measure")
    measurement = measure(cloud.installation.images)[backend, "ike"][0].hex()
    (cloud.tenant.folder / "other").write_text(measured.replace(measurement, "ab" * 32))
    assert f"another build: its measurement is {measurement}" in cloud.refusal(*command, "--measurements", "other")
    cloud.tenant.write_secret("key", b"password")
    assert "the key could be guessed" in cloud.refusal()
    assert "policy:      none yet" in cloud.tenant.enclavegw("attest", "site.toml", "--accept-simulated")

    (cloud.tenant.folder / "ours").write_text(measured)
    assert "NOT protected" in cloud.provision("--accept-weak-keys", "--measurements", "ours")
    report = cloud.tenant.enclavegw("attest", "site.toml", "--accept-simulated")
    assert measurement in report and "yours, version" in report


def test_an_older_policy_is_refused_and_a_newer_ends_only_what_it_disallows(cloud):
    cloud.peer.run("ip address add 198.51.100.8/24 dev eth0")
    root, other = pki.issue("root", ca=True), pki.issue("other", ca=True)
    for name, content in {"root": root.pem, "other": other.pem}.items():
        cloud.tenant.write_secret(name, content)
    cloud.tables["tunnel.signed"] = cloud.tunnel | {
        "peer": "198.51.100.8",
        "remote_id": THEIRS,
        "local_id": "gw.example",
    }
    cloud.tables["tunnel.signed"] |= {"remote_subnets": "10.2.0.0/24", "ca_file": "root"}
    cloud.tables["policy"] = policy = {"version": 5}
    cloud.provision()
    Peer(Wire(cloud)).connect()
    assert ike.SA in dict(
        ike.authenticate_with_certificates(Wire(cloud, "198.51.100.8"), [pki.issue("far", root, names=[THEIRS])])
    )

    def in_router():
        with cloud.gateway.router() as router:
            return {sa["child"] for sa in router.read_json("tenant_acme/esp.sas")}

    (shared,), (signed,) = cloud.children(), cloud.children("signed")
    policy["version"] = 4
    assert "it has version 5, and this is 4" in cloud.refusal()
    policy["version"], cloud.tables["tunnel.signed"]["ca_file"] = 5, ["other", "root"]
    assert "it has version 5, and this is 5" in cloud.refusal()
    policy["version"] = 6
    cloud.provision()
    assert in_router() == {shared, signed}
    policy["version"], cloud.tables["tunnel.signed"]["ca_file"] = 7, "other"
    cloud.provision()
    assert in_router() == {shared}
    policy["version"] = 8
    cloud.tenant.write_secret("key", KEY[::-1].encode())
    cloud.provision()
    assert in_router() == set() and cloud.gateway.log.count("paired with") == 1


def test_a_wrong_address_pins_nothing_and_a_tenant_with_sealed_state_can_move(cloud):
    cloud.tables["policy"], cloud.tables["tenant.acme"]["outside_address"] = {"seal": True}, "198.51.100.2"
    assert "expected a policy for gateway 198.51.100.1" in cloud.refusal()
    cloud.tables["tenant.acme"] |= {"outside_address": None, "inside.address": "10.1.0.3/24"}
    assert "has 10.1.0.1 as the gateway's inside address" in cloud.refusal()
    cloud.tables["tenant.acme"]["inside.address"] = None
    for address in ("198.51.100.1", "198.51.100.2"):
        cloud.tables["tenant.acme"]["outside_address"] = address
        (cloud.gateway.folder / "site.toml").write_text(toml(cloud.tables))
        cloud.gateway.enclavegw("apply", "site.toml", "--run-dir", "run")
        cloud.provision()
    assert cloud.status()["attached"]


def test_watch_gives_nothing_to_a_build_that_has_been_withdrawn(cloud):
    trusted = cloud.tenant.folder / "trusted"
    trusted.write_text(cloud.tenant.enclavegw("measure"))
    cloud.tenant.launch(*cloud.provision_command(), "--watch", "--measurements", "trusted")
    cloud.wait(lambda: "provisioned with" in cloud.tenant.log, "the first provisioning")
    trusted.write_text(re.sub(r"[0-9a-f]{64}", "ab" * 32, trusted.read_text()))
    cloud.gateway.agent.request("destroy")
    cloud.wait(lambda: "it is another build" in cloud.tenant.log, "a refusal")
    assert not cloud.status()["provisioned"]


def provision_by(exchange, cloud, key):
    cloud.provision_command()
    trust = Trust(measure(cloud.installation.images), None, accept_simulated=True)
    policy = sign_policy(read_site(cloud.tenant.folder / "site.toml"), key, trust)
    channel.provision(exchange, key, policy, trust)


def test_a_replayed_exchange_is_refused_by_the_port_and_by_the_enclave(cloud, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_: call(cloud))
    lines, messages = [], []

    class Overheard(Remote):
        def _round_trip(self, line, seconds):
            lines.extend([line] if line else [])
            return super()._round_trip(line, seconds)

    cloud.provision_command()
    with closing(Overheard(Port(*PORT), cloud.public_key, "198.51.100.1")) as remote:
        remote.log_in(cloud.key, settings.for_gateway(read_site(cloud.tenant.folder / "site.toml")))
        provision_by(lambda message: messages.append(message) or remote.exchange(message), cloud, cloud.key)
    cloud.gateway.agent.request("destroy")
    cloud.wait(lambda: not cloud.status()["provisioned"], "a fresh enclave")

    assert "it is replayed" in answers(cloud, *lines)[0]["error"]
    hello, proof, record = messages
    cloud.gateway.agent.to_enclave(hello, tenant="acme")
    with pytest.raises(Failure, match="replayed"):
        cloud.gateway.agent.to_enclave(proof, tenant="acme")
    with pytest.raises(Failure):
        cloud.gateway.agent.to_enclave(record, tenant="acme")
    assert not cloud.status()["provisioned"]


def test_a_stranger_gets_evidence_and_nothing_else_and_cannot_keep_the_tenant_out(cloud, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_: call(cloud))
    stranger, named = Ed25519PrivateKey.generate(), {"tenant": cloud.public_key.hex()}
    with closing(Remote(Port(*PORT), cloud.public_key, "198.51.100.1")) as remote:
        assert channel.attest(remote.exchange, Role.IKE).tenant is None
        with pytest.raises(Failure, match="log in first"):
            remote.exchange(MessageType.HELLO)
    with (
        closing(Remote(Port(*PORT), cloud.public_key, "198.51.100.1")) as remote,
        pytest.raises(Failure, match="another key"),
    ):
        remote.log_in(stranger)
    with pytest.raises(Failure, match="another tenant"):
        provision_by(lambda message: cloud.gateway.agent.to_enclave(message, tenant="acme"), cloud, stranger)

    with (
        closing(Remote(Port(*PORT), cloud.public_key, "198.51.100.1")) as remote,
        pytest.raises(Failure, match="hello is from another"),
    ):
        remote.log_in(cloud.key)  # and then the connection changes hands
        provision_by(remote.exchange, cloud, stranger)

    evidence = named | {"request": "evidence", "nonce": "00" * 32}
    for line, error in (
        (named | {"request": "status", "nonce": "00" * 32}, "log in first"),
        ({"command": "destroy"}, "expected evidence, login, provision, status, report or down"),
        (evidence | {"tenant": "11" * 32}, "no tenant with this key"),
        (evidence | {"nonce": "00"}, "expected 32 bytes"),
        (b"READ config\r\n", "expected a line with a JSON object"),
        (b"[" * 1000 + b"\n", "expected a line with a JSON object"),
        (random.Random(1).randbytes(100) + b"\n", "expected a line with a JSON object"),
        (b"x" * port.ANONYMOUS_LIMITS.line, "at most 1024 bytes"),
    ):
        assert error in answers(cloud, line)[0]["error"]

    idle = [call(cloud) for _ in range(port.ANONYMOUS_LIMITS.connections + 1)]
    assert idle[0].makefile("rb").read().count(b"\n") <= 1  # the oldest made way
    cloud.provision()
    assert idle[-1].makefile("rb").read().count(b"\n") == 1  # and each has its time

    def throttled():
        said = answers(cloud, *[evidence] * port.ANONYMOUS_LIMITS.requests)
        return any("too many requests" in one.get("error", "") for one in said)

    assert any(throttled() for _ in range(100))
    cloud.provision()


def test_lines_with_no_end_are_cut_short(cloud):
    with limited(cloud.gateway.process.pid, 256):
        assert all(send_endless_line(call(cloud)) < 32 << 20 for _ in range(port.ANONYMOUS_LIMITS.connections * 2))
        cloud.provision()


def test_sealed_state_is_opt_in_and_a_damaged_file_is_refused_and_kept(open_cloud, backend):
    cloud = open_cloud(backend=backend)
    cloud.start(**SUITE)
    gateway, sealed = cloud.gateway, cloud.gateway.folder / "state/tenant-acme.sealed"
    cloud.provision()
    assert not sealed.exists()
    cloud.tables["policy"] = {"seal": True}
    assert "bring back an older policy" in cloud.tenant.attempt(*cloud.provision_command()).stderr
    whole = sealed.read_text()
    assert json.loads(whole)["version"] == 1 and KEY not in whole and KEY.encode().hex() not in whole

    def restart_with(text):
        sealed.write_text(text)
        said = len(gateway.log)
        stop(gateway.process)
        cloud.start()
        assert sealed.read_text() == text
        return gateway.log[said:]

    assert "is restored" in restart_with(whole)
    Peer(Wire(cloud)).connect()
    assert "is refused, and kept: it is damaged" in restart_with(whole[:-20])
    assert not cloud.status()["provisioned"]
    cloud.provision()
    assert sealed.with_name(f"{sealed.name}.refused-1").read_text() == whole[:-20]

    cloud.tables["policy"] = {"seal": False}
    cloud.provision()
    assert not sealed.exists()


def test_a_provisioning_that_another_interrupts_starts_again(cloud, monkeypatch):
    """As when a watch and a plain run come to one enclave at once."""
    cloud.provision()
    key = read_tenant_key(cloud.tenant.folder / "tenant.key")
    trust = Trust(measure(cloud.installation.images, [cloud.backend]), None, True)
    files = TenantFiles(cloud.tenant.folder / "site.toml", key, lambda: trust, True)
    deliver, interruptions = channel.Channel.deliver, []

    def after_another(*arguments):
        if not interruptions:
            interruptions.append(cloud.provision())
        return deliver(*arguments)

    monkeypatch.setattr(channel.Channel, "deliver", after_another)
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: call(cloud))
    (site,) = files.accept(files.read())
    provisioner = Provisioner(files, site)
    revision = provisioner.sign(site, 2**60)
    provisioner.provision_machine(provisioner.machines[0], revision)
    assert interruptions and provisioner.ask_host(provisioner.machines[0]).version == 2**60
