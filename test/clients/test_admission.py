"""`enclavegw admit` on loopback, and a client's enclave whose host tries to get round its configuration."""

import json
import os
import socket
from contextlib import ExitStack, closing
from functools import partial

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, values
from enclavegw.admission.service import MAX_CONNECTIONS_PER_ADDRESS
from enclavegw.client import updating
from enclavegw.client.admission_client import AdmissionClient, Busy
from enclavegw.control import HandlerError
from enclavegw.graphs import client as graphs
from enclavegw.processes import Launch, stop, wait_until
from enclavegw.site.credentials import read_shared_key
from enclavegw.site.model import Stage
from enclavegw.site.reader import read_site
from enclavegw.storing import store
from enclavegw.tenant import configuration, keys, measurement
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.publishing import ConfigurationDraft
from enclavegw.values import Port
from enclavegw.wire.channel import Role
from enclavegw_lab.processes import start_logged
from harness.client_testbed import application, client_tables
from harness.fake_enclave import BAD_QUOTES, MEASUREMENT, FakeEnclave
from harness.graphs import PACKAGE
from harness.quotes import Platform
from harness.resource_limits import limited
from harness.sockets import send_endless_line
from harness.testbed import toml

FIRST, SECOND = Stage("first", "firewall", 1, 64), Stage("second", "firewall", 1, 64)


class RunningService(ExitStack):
    def __init__(self, installation, folder):
        super().__init__()
        self._installation, self.folder = installation, folder
        self.key = keys.create_tenant_key(folder / "tenant.key")
        self.public = keys.raw(self.key.public_key())
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = Port(*probe.getsockname())
        self.tables = client_tables(values.spell_public_key(self.public)) | {
            "clients": {"admission": str(self.port)}
        }
        for name in "ab":
            keys.create_shared_key(folder / f"{name}.token")
        self.admission_client, self.log = AdmissionClient(self.port, self.public), (folder / "log").read_text

    def write(self, **applications):
        self.tables |= {f"application.{name}": content for name, content in applications.items()}
        (self.folder / "site.toml").write_text(toml(self.tables))

    def start(self, *options, **applications):
        self.write(**applications)
        command = [self._installation.prefix / "bin/enclavegw", "admit", "site.toml", *options]
        process = self.process = start_logged(Launch(command, os.environ), self.folder)
        self.callback(stop, process)
        wait_until(lambda: "admitting" in self.log() or process.poll() is not None, "the service")

    def token(self, name):
        return read_shared_key(self.folder / f"{name}.token") if name else b""

    def publish(self, name, rules="allow icmp\n", key=None):
        (self.folder / "rules").write_text(rules)
        site = read_site(self.folder / "site.toml")
        trust = Trust(measurement.measure(self._installation.images), None, accept_simulated=True)
        one = next(one for one in site.clients.applications if one.name == name)
        draft = ConfigurationDraft(site, one, key or self.key, trust)
        content = draft.sign(None)[0]
        if not key:
            draft.path.parent.mkdir(exist_ok=True)
            store(draft.path, content)
        return configuration.read(content, keys.raw((key or self.key).public_key()), f"{name}@198.51.100.1")


@pytest.fixture
def service(installation, tmp_path):
    with RunningService(installation, tmp_path) as made:
        yield made
    assert "Traceback" not in made.log()


@pytest.fixture
def router(start_router, installation, backend):
    graph = f"{PACKAGE} Idle -> client :: EnclaveClient(tun, 127.0.0.1) -> Discard"
    return start_router(installation.driver(), graph, backend=backend)


def admit(service, router, token="a", admission_client=None):
    to_enclave = partial(router.control.exchange, "client.provision")
    return (admission_client or service.admission_client).admit(to_enclave, service.token(token), None)


def test_the_token_chooses_the_application_and_a_client_is_admitted_once(service, router):
    service.start("--accept-simulated", one=application("tun", 1), two=application("tun", 2, token_file="b.token"))
    keys.create_shared_key(service.folder / "c.token")
    for token, cause in (("", "needs --token"), ("c", "not one of this program's")):
        with pytest.raises(Failure, match=cause):
            admit(service, router, token)
    with pytest.raises(Failure, match="another tenant's"):
        admit(service, router, admission_client=AdmissionClient(service.port, bytes(32)))
    with pytest.raises(HandlerError):
        router.control.write("client.connect")
    assert admit(service, router, "b").application == "two"
    with pytest.raises(HandlerError, match="already"):
        admit(service, router, "a")


def test_simulation_is_refused_unless_it_is_accepted(service, router):
    service.start(one=application(None, 1, measurements=MEASUREMENT.hex()))
    with pytest.raises(Failure, match="is simulated"):
        admit(service, router)


def test_an_application_with_no_token_must_say_that_it_admits_anyone(service):
    tokenless = {"measurements": MEASUREMENT.hex(), "subnet": "10.8.1.0/24"}
    service.start(one=tokenless)
    assert service.process.wait(30) == 1 and "application one has no token_file" in service.log()
    service.start(one=tokenless | {"admit_anyone": True})
    assert service.process.poll() is None


def test_it_follows_its_site_file_and_admits_nobody_while_that_has_a_mistake(service, router):
    def refusal():
        with pytest.raises(Failure) as refused:
            admit(service, router, "")
        return str(refused.value)

    service.start("--accept-simulated", one=application(None, 1, measurements=MEASUREMENT.hex()))
    assert "no application has this program: its measurement is" in refusal()
    service.write(one=application("tun", 1, lease="soon"))
    wait_until(lambda: "not ready" in refusal(), "the mistake to be seen")
    wait_until(lambda: "lease" in service.log(), "the cause in the log")
    service.write(one=application("tun", 1))
    wait_until(lambda: "needs --token" in refusal(), "the mended file to be read")


@pytest.mark.parametrize(("quote", "cause"), [(None, ""), *BAD_QUOTES.values()], ids=["good", *BAD_QUOTES])
def test_only_a_good_quote_earns_a_certificate(service, quote, cause):
    platform, enclave = Platform(service.folder), FakeEnclave(Role.CLIENT)
    trusted = {("sgx", name): [MEASUREMENT] for name in (*measurement.ENCLAVES, "programs/mine")}
    (service.folder / "trusted").write_text(measurement.to_text(trusted))
    trust = ("--measurements", "trusted", "--collateral", platform.collateral, "--root-ca", platform.root)
    service.start(*trust, one=application("mine", 1))
    with pytest.raises(Failure, match="gave no quote"):
        service.admission_client.admit(enclave.take, service.token("a"), None)
    if not quote:
        assert service.admission_client.admit(enclave.take, service.token("a"), platform).application == "one"
        assert MEASUREMENT in enclave.received
        return
    platform.quote = partial(quote, platform.quote)
    with pytest.raises(Failure, match=cause):
        service.admission_client.admit(enclave.take, service.token("a"), platform)
    assert enclave.received == b""


def test_bad_requests_get_an_error_and_a_crowd_at_one_address_is_cut_short(service):
    service.start("--accept-simulated", one=application("tun", 1))
    address = (service.port.host, service.port.number)
    for request in (
        b"GET / HTTP/1.1\r\n",
        b"[1]\n",
        b'{"request": "dance"}\n',
        b'{"request": "configuration", "application": "../tenant.key"}\n',
        b'{"request": "admit"}\n{"message": "zz"}\n',
        b'{"request": "admit"}\n{"message": "0205"}\n',
        b'{"request": "report", "application": "one", "kind": "none"}\n{"message": "00"}\n',
    ):
        with socket.create_connection(address, 10) as connection, closing(connection.makefile("rb")) as lines:
            connection.sendall(request)
            assert "error" in json.loads(lines.readlines()[-1]), request
    with ExitStack() as crowd:
        for _ in range(MAX_CONNECTIONS_PER_ADDRESS):
            crowd.enter_context(socket.create_connection(address, 10))
        with pytest.raises(Busy):
            service.admission_client.read_greeting()


def test_lines_with_no_end_are_cut_short(service):
    service.start("--accept-simulated", one=application("tun", 1))
    with limited(service.process.pid, 256):
        for _ in range(2 * MAX_CONNECTIONS_PER_ADDRESS):
            assert (
                send_endless_line(socket.create_connection((service.port.host, service.port.number), 10)) < 32 << 20
            )
        service.admission_client.read_greeting()


def test_the_host_can_put_into_force_only_the_newest_configuration_of_its_own_whole(service, router):
    for stage in (FIRST, SECOND):
        service.tables[f"function.{stage.name}"] = {"kind": "firewall", "rules": "rules", "capacity": 64}
    chain = ["first", "second"]
    service.start(
        "--accept-simulated",
        one=application("tun", 1, chain=chain),
        lax=application("tun", 2, chain=chain, token_file="b.token"),
    )
    foreign = service.publish("one", key=Ed25519PrivateKey.generate())
    older, newer, lax = (
        service.publish("one"),
        service.publish("one", "allow tcp port 443\n"),
        service.publish("lax"),
    )
    control, folder = router.control, router.socket_path.parent
    admitted = admit(service, router)
    assert service.admission_client.fetch(admitted) == newer

    def set_stages(stages):
        elements = "".join(
            f"Idle -> {graphs.element_of(one)} :: EnclaveFirewall({graphs.rules_file(one)}, CAPACITY 64) -> Idle;"
            for one in stages
        )
        control.hot_swap(f"{PACKAGE} Idle -> client :: EnclaveClient(tun, 127.0.0.1) -> Discard; {elements}")

    def offer(given, *stages):
        control.write("client.configure", " ".join([given.for_enclave.hex(), *map(graphs.element_of, stages)]))

    with pytest.raises(HandlerError, match="newer"):
        offer(older)
    updating.install(control, folder, [], newer, set_stages)
    for given, stages, cause in (
        (older, [FIRST, SECOND], "newer"),
        (foreign, [FIRST, SECOND], "signature"),
        (lax, [FIRST, SECOND], "no application"),
        (newer, [FIRST], "paired"),
        (newer, [], "paired"),
        (newer, [SECOND, FIRST], "another function"),
    ):
        with pytest.raises(HandlerError, match=cause):
            offer(given, *stages)
    for rule_set, cause in ((older.rule_sets[FIRST], "newer"), (lax.rule_sets[FIRST], "another function")):
        (folder / "other").write_bytes(rule_set)
        with pytest.raises(HandlerError, match=cause):
            control.write(f"{graphs.element_of(FIRST)}.rules", "other")
    offer(newer, FIRST, SECOND)
    assert control.read_json("client.state")["version"] == newer.version
