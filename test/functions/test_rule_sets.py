"""What every function does with rules, and with a host that would rather have others."""

import json
import random
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scapy.all import IP, UDP

from enclavegw import Failure
from enclavegw.commands import alerts
from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from enclavegw.tenant import keys, reports
from enclavegw.tenant.rule_set import FIRST_SCOPE, Rules, derive
from enclavegw_lab.machines import Machine
from harness.functions import talk

PROBES = [IP() / UDP(dport=port) for port in (1, 2)]
ONE, TWO = "allow udp port 1 stateless log", "allow udp port 2 stateless"


def test_a_signed_message_that_would_break_out_of_its_alert_is_refused(function):
    it = function("ids")
    room, alphabet = 60, 'a"\\/\t\x7f\u00e9\uffff\U0001f512'
    body = it.compile(f'alert udp any any -> any any (msg:"{"m" * (room - 2)}"; sid:1;)').body

    def load(literal):
        it.version += 1
        padded = literal[:1] + b"m" * (room - len(literal)) + literal[1:]
        rules = Rules.of(it.key, "ids rules", body.replace(b'"' + b"m" * (room - 2) + b'"', padded), FIRST_SCOPE)
        (it.folder / "made").write_bytes(rules.stored(it.key, it.version, it.measurements, False))
        it.control.write("it.rules", str(it.folder / "made"))

    breaking = [b'","x":"', b'"\n"', b'"\xff"', b'"', b'm"', rb'"\"', rb'"\x"', rb'"\u12"', rb'"\u12g4"']
    for literal in [*breaking, rb'"\ud83d"', rb'"\udd12"', rb'"\ud83dm\udd12"']:
        with pytest.raises(HandlerError, match="the rule set is damaged"):
            load(literal)
    load(json.dumps(alphabet).encode())
    assert it.passes(PROBES[0]) == [True]
    assert [event["alert"]["signature"].lstrip("m") for event in it.events()] == [alphabet]


def test_only_its_tenants_newer_rules_load_and_a_refusal_changes_nothing(function):
    it = function("firewall")
    assert it.passes(*PROBES) == [False, False] and it.read("drop_reasons") == {"no_rules": 2}
    it.load(ONE, version=5)
    for options, cause in (
        ({"version": 4}, "newer version"),
        ({"version": 5}, "same version"),
        ({"version": 6, "key": Ed25519PrivateKey.generate()}, "another tenant"),
        ({"version": 6, "name": "other"}, "another function"),
    ):
        with pytest.raises(HandlerError, match=cause):
            it.load(TWO, **options)
    signed = it.sign(TWO, version=6)
    whole = signed.read_bytes()
    for at in range(0, len(whole), 5):
        signed.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        with pytest.raises(HandlerError):
            it.control.write("it.rules", str(signed))
    with pytest.raises(HandlerError, match="`enclavegw rules sign` makes one"):
        it.control.write("it.rules", str(it.folder / "given.rules"))
    assert it.passes(*PROBES) == [True, False] and it.read("rules")["version"] == 5
    it.load(TWO, version=6)
    assert it.passes(*PROBES) == [False, True]


def test_a_graph_that_is_refused_leaves_the_rules_and_one_that_is_taken_brings_its_own(function):
    it = function("firewall")
    old = it.sign(ONE)
    it.control.hot_swap(it.graph(more=f"RULES {old}"))
    newer = it.sign(TWO)
    with pytest.raises(HandlerError, match="cannot read"):
        it.control.hot_swap(it.graph(more=f"RULES {newer}") + "Idle -> EnclaveIDS(absent) -> Discard;")
    with pytest.raises(HandlerError, match="CAPACITY: expected 65536"):
        it.control.hot_swap(it.graph(more="CAPACITY 9"))
    assert it.passes(*PROBES) == [True, False]
    it.control.hot_swap(it.graph(more=f"RULES {newer}"))
    with pytest.raises(HandlerError, match=r"RULES: .*newer version"):
        it.control.hot_swap(it.graph(more=f"RULES {old}"))
    assert it.passes(*PROBES) == [False, True]


def test_a_lost_enclave_drops_all_until_rules_bring_another(function):
    it = function("firewall", ONE)
    it.control.write("it.destroy")
    assert it.passes(*PROBES) == [False, False] and it.read("drop_reasons") == {"enclave_failed": 2}
    it.load(TWO)
    assert it.passes(*PROBES) == [False, True]


@pytest.fixture
def tenant(installation, tmp_path):
    def run(*arguments, status=0):
        result = subprocess.run(
            [installation.prefix / "bin/enclavegw", *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    run.key = keys.create_tenant_key(tmp_path / "tenant.key")
    return run


def test_a_burst_of_alerts_changes_neither_the_size_nor_the_number_of_reports(function, tenant, tmp_path, capsys):
    it = function("firewall")
    (tmp_path / "log.rules").write_text("allow udp stateless log")
    tenant("rules", "push", "log.rules", "--socket", it.router.socket_path, "--element", "it", "--accept-simulated")
    sizes = []

    def ask(question):
        sizes.append(len(answer := it.control.exchange("it.report", question)))
        return answer

    reporter = reports.Reporter(ask, derive(tenant.key, "secret", "firewall rules"))
    source = alerts._Source("rules", 0, lambda: reporter)

    def poll():
        sizes.clear()
        alerts._print(source, False, reports.PERIODIC_SIZE)
        return tuple(sizes)

    poll()
    quiet = poll()
    it.passes(*(IP() / UDP(dport=port) for port in range(1, 501)))
    assert {poll() for _ in range(8)} == {quiet}
    printed = capsys.readouterr()
    assert [json.loads(line)["dest_port"] for line in printed.out.splitlines()] == list(range(1, 501))
    assert printed.err.count("wait for later reports") == 1


def test_pushed_rules_alerts_and_counters_are_the_tenants_alone(function, tenant, tmp_path):
    it = function("firewall")
    where = ["--socket", it.router.socket_path, "--element", "it"]
    for name, text in (("one.rules", ONE), ("two.rules", TWO)):
        (tmp_path / name).write_text(text)
    assert "--accept-simulated" in tenant("rules", "push", "one.rules", *where, status=1)
    (tmp_path / "other.rules").write_text("cookies alert")
    assert "another function" in tenant("rules", "push", "other.rules", *where, "--accept-simulated", status=1)
    tenant("rules", "push", "one.rules", *where, "--accept-simulated", "--version", 1)
    assert it.passes(*PROBES) == [True, False] and it.read("drop_reasons") == {"refused": 1}
    assert all("tenant's secret" in it.control.read(f"it.{name}") for name in ("alerts", "counters"))
    with pytest.raises(HandlerError, match="tenant's secret"):
        it.control.write("it.flush")
    command = ["alerts", *where, "--kind", "firewall", "--accept-simulated"]
    assert json.loads(tenant(*command))["dest_port"] == 1
    assert json.loads(tenant(*command, "--counters"))["dropped"] == {"denied": 1}

    answers = []

    def ask(question):
        answers.append(it.control.exchange("it.report", question))
        return answers[0]

    reporter = reports.Reporter(ask, derive(tenant.key, "secret", "firewall rules"))
    assert reporter.next_alerts(0).total == 1 and b"dest_port" not in answers[0]
    with pytest.raises(Failure, match="replayed"):
        reporter.state()

    tenant("rules", "sign", "two.rules", "--encrypt", "--version", 2, "--accept-simulated")
    assert it.compile(TWO).body not in (tmp_path / "two.signed").read_bytes()
    it.control.write("it.rules", str(tmp_path / "two.signed"))
    assert it.passes(*PROBES) == [False, True]
    fresh = function("firewall", arguments=f"RULES {tmp_path / 'two.signed'}")
    assert fresh.passes(*PROBES) == [False, False] and "its key" in fresh.read("rules")["waiting"]


def test_only_the_tenant_can_ask_for_a_report_and_its_size_shows_no_alert(function, tenant, tmp_path):
    it, sizes = function("firewall"), []
    (tmp_path / "one.rules").write_text(ONE)
    tenant("rules", "push", "one.rules", "--socket", it.router.socket_path, "--element", "it", "--accept-simulated")

    def ask(question):
        answer = it.control.exchange("it.report", question)
        sizes.append((len(question), len(answer)))
        return answer

    def seen_by_the_host(alerts):
        sizes.clear()
        reporter = reports.Reporter(ask, derive(tenant.key, "secret", "firewall rules"))
        assert sum(len(one.alerts) for one in reporter.all_alerts()) == alerts == reporter.counters()["alerts"]
        reporter.state()
        return list(sizes)

    with_none = seen_by_the_host(0)
    for _ in range(4):
        it.send(IP() / UDP(sport=port, dport=1) for port in range(50))
        it.wait(60)
    assert seen_by_the_host(200) == with_none
    with pytest.raises(HandlerError, match="not made with the function's key"):
        reports.Reporter(ask, bytes(32)).state()
    with pytest.raises(Failure, match="another enclave than the one that carries the traffic"):
        reports.Reporter(ask, derive(tenant.key, "secret", "firewall rules"), random_id=1).state()


def test_the_secret_of_a_trial_or_of_an_earlier_epoch_opens_no_later_rules(function, tenant, tmp_path):
    it = function("firewall")
    where = ["--socket", it.router.socket_path, "--element", "it", "--accept-simulated"]
    for name, text in (("one.rules", ONE), ("two.rules", TWO)):
        (tmp_path / name).write_text(text)
    tenant("rules", "push", "one.rules", *where)
    for options in ([], ["--accept-simulated", "--epoch", 1]):
        tenant("rules", "sign", "two.rules", "--encrypt", *options)
        with pytest.raises(HandlerError, match="damaged"):
            it.control.write("it.rules", str(tmp_path / "two.signed"))
    tenant("rules", "push", "one.rules", *where, "--epoch", 1)
    assert "the epoch" in tenant("alerts", *where, "--kind", "firewall", status=1)
    tenant("alerts", *where, "--kind", "firewall", "--epoch", 1)
    tenant("rules", "sign", "two.signed", "--encrypt", "--accept-simulated", "--epoch", 1)
    it.control.write("it.rules", str(tmp_path / "two.signed"))
    assert it.passes(*PROBES) == [False, True]


def test_a_distant_tenant_pushes_a_macsec_key_to_one_enclave_only(function, installation, lab):
    machine = lab.enter_context(Machine(installation, lab.namespace()))
    machine.namespace.run("ip link set lo up")
    public = machine.enclavegw("keygen", "tenant.key").strip()
    (machine.folder / "keys").write_text(f"port 0 plain\nport 1 transmit sci {1:016} key {'ab' * 16}\n")
    it = function("macsec", outputs=2)
    machine.launch(
        "rules", "serve", "it", "--socket", str(it.router.socket_path), "--listen", "127.0.0.1", "--tenant", public
    )
    wait_until(lambda: machine.check_running() or "reaches" in machine.log, "the port")
    push = ("rules", "push", "keys", "--remote", "127.0.0.1", "--accept-simulated")
    assert "in force" in machine.enclavegw(*push) and "in force" in machine.enclavegw(*push)
    it.control.write("it.destroy")
    assert "two senders repeat nonces" in machine.attempt(*push).stderr and not it.read("rules")["ready"]
    assert "repeat nonces" in machine.attempt("rules", "sign", "keys", "--encrypt").stderr
    assert "repeat nonces" in machine.attempt("rules", "sign", "keys").stderr
    assert not (machine.folder / "keys.signed").exists()
    machine.enclavegw("rules", "sign", "keys", "--accept-key-reuse")


SAMPLES = {
    "firewall": "allow tcp\nallow udp",
    "ids": 'alert tcp any any -> any any (http_uri; content:"/a",nocase; sid:1;)',
    "analyzer": "cookies alert\ndns alert\ntrojan alert\nlog http,dns,ftp,ssh",
    "ratelimit": "repeated 1 packets/s",
    "lookup": "default 0",
    "switch": "age 1s",
    "macsec": f"port 0 receive sci {1:016} key {'00' * 16}",
    "balancer": "service 10.1.0.11 tcp 80\nbackend 10.1.0.12",
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_exitless_gives_what_batched_does_even_for_damaged_packets(function, kind):
    draw = random.Random(1)
    packets = [
        bytes(one)
        for one in talk(b"GET /a HTTP/1.1\r\nCookie: sid=123456789\r\n\r\n", answers=[b"HTTP/1.1 200 OK\r\n\r\nMZ"])
    ]
    for _ in range(1500):
        damaged = bytearray(draw.choice(packets[:5]))
        damaged[draw.randrange(len(damaged))] = draw.randrange(256)
        damaged[10:12] = bytes(2)
        damaged[10:12] = (
            0xFFFF - sum(int.from_bytes(damaged[at : at + 2]) for at in range(0, 20, 2)) % 0xFFFF
        ).to_bytes(2)
        packets.append(bytes(damaged[: draw.choice([None, None, draw.randrange(1, 60)])]))
    batched, exitless = (
        function(kind, SAMPLES[kind], arguments=f"MODE {mode}") for mode in ("batched", "exitless")
    )
    assert batched.send(packets) == exitless.send(packets)
    assert batched.read("counters") == exitless.read("counters") and exitless.read("workers")["count"] == 1
