"""One network function in a running router. Each batch of packets comes with a hot-swap, from a capture file."""

import json
from ipaddress import ip_address

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scapy.all import IP, TCP, IPv6

from enclavegw import rules
from enclavegw.processes import wait_until
from enclavegw.tenant import measurement
from enclavegw.tenant.rule_set import FIRST_SCOPE, Rules
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap

START = 1_800_000_000  # seconds since 1970
FILTERS, BRIDGES = ("firewall", "ids", "analyzer", "ratelimit"), ("switch", "macsec")


class Function:
    """`send` gives what left by each output, with the rejects last. Time stands still unless `wait` moves it."""

    def __init__(
        self, start_router, installation, driver, backend, folder, kind, text=None, outputs=1, arguments=""
    ):
        self.kind, self.outputs, self.arguments, self.folder = kind, outputs, arguments, folder
        self.key, self.version, self.now, self.beside = Ed25519PrivateKey.generate(), 0, START, ""
        self.measurements = measurement.select(
            measurement.measure(installation.images, [backend]), "function", [backend]
        )
        self._sent = 0
        self.router = start_router(driver, self.graph(), backend=backend)
        self.control = self.router.control
        if text is not None:
            self.load(text)

    def graph(self, source="Idle", port=0, more=""):
        arguments = ["CAPTURE_TIME true", "" if self.kind in FILTERS else "REJECTS true", self.arguments, more]
        lines = [PACKAGE, self.beside, f"it :: {rules.KINDS[self.kind][0]}({', '.join(filter(None, arguments))});"]
        for number in range(self.outputs if self.kind in BRIDGES else 1):
            lines.append(f"{source if number == port else 'Idle'} -> [{number}] it;")
        for number in range(self.outputs + 1):
            file = self.folder / f"{self._sent}.{number}.pcap"
            lines.append(f"it[{number}] -> to_{self._sent}_{number} :: ToDump({file}, SNAPLEN 0, UNBUFFERED true);")
        return "\n".join(lines)

    def compile(self, text):
        (self.folder / "given.rules").write_text(text)
        return rules.compile_file(self.folder / "given.rules", self.kind)[1]

    def sign(self, text, version=None, name="rules", key=None, encrypt=False):
        self.version = version or self.version + 1
        key, compiled = key or self.key, self.compile(text)
        assert not compiled.skipped
        path = self.folder / f"{self.version}.signed"
        signing = Rules.of(key, f"{self.kind} {name}", compiled.body, FIRST_SCOPE)
        path.write_bytes(signing.stored(key, self.version, self.measurements, encrypt))
        return path

    def load(self, text, **options):
        self.control.write("it.rules", str(self.sign(text, **options)))

    def give_keys(self, lines):
        self.control.write("it.key_log", lines)

    def wait(self, seconds):
        self.now += seconds

    def _seen(self):
        return self.control.read_json("it.count") + self.control.read_json("it.drops")

    def offer(self, packets, port=0):
        """Does not wait. Returns a function that reads what has left by an output so far."""
        self._sent = number = self._sent + 1
        write_pcap(self.folder / "in.pcap", packets, ETHERNET, self.now)
        source = (self.folder / "in.pcap").rename(self.folder / f"{number}.pcap")
        self.control.hot_swap(self.graph(f"from_{number} :: FromDump({source})", port))
        return lambda output=0: read_pcap(self.folder / f"{number}.{output}.pcap")

    def send(self, packets, port=0):
        before, packets = self._seen(), list(packets)
        left_by = self.offer(packets, port)
        wait_until(lambda: self._seen() == before + len(packets), "the packets", timeout=120)
        return list(map(left_by, range(self.outputs + 1)))

    def passes(self, *packets):
        """Returns whether a filter passes each packet. A packet must come out unchanged."""
        given = list(map(bytes, packets))
        passed, rejected = self.send(given)
        verdicts = []
        for packet in given:
            verdicts.append(bool(passed) and passed[0] == packet)
            assert (passed if verdicts[-1] else rejected).pop(0) == packet
        return verdicts

    def read(self, handler):
        return self.control.read_json(f"it.{handler}")

    def events(self):
        return list(map(json.loads, self.control.read("it.alerts").splitlines()))

    def sids(self):
        return [event["alert"]["signature_id"] for event in self.events() if "alert" in event]


def ip(source, destination, **fields):
    return (IP if ip_address(source).version == 4 else IPv6)(src=source, dst=destination, **fields)


class Connection:
    """Builds the segments of one TCP connection, in order."""

    _ports = iter(range(20000, 65000))

    def __init__(self, port=80, client="10.2.0.2", server="10.1.0.11", first=1000):
        self._ends, self.next = ((client, next(self._ports)), (server, port)), [first, 2**31]

    def segment(self, side, data=b"", flags="PA", at=None):
        (source, sport), (destination, dport) = self._ends[side], self._ends[not side]
        sequence = self.next[side] if at is None else at
        if at is None:
            self.next[side] += len(data) + ("S" in flags) + ("F" in flags)
        header = TCP(sport=sport, dport=dport, flags=flags, seq=sequence % 2**32, ack=self.next[not side] % 2**32)
        return ip(source, destination) / header / data

    def opening(self):
        return [self.segment(0, flags="S"), self.segment(1, flags="SA"), self.segment(0, flags="A")]

    def ask(self, *pieces):
        return [self.segment(0, piece) for piece in pieces]

    def answer(self, *pieces):
        return [self.segment(1, piece) for piece in pieces]


def talk(*requests, answers=(), **options):
    connection = Connection(**options)
    return connection.opening() + connection.ask(*requests) + connection.answer(*answers)
