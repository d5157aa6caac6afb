"""A pytest plugin that keeps what the tests feed the product, as first inputs for the fuzz targets.

Their formats are at the top of each target's source."""

import functools
import hashlib
import os
import re
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, control, rules
from enclavegw.importing import importer
from enclavegw.installation import Installation
from enclavegw.site import reader
from enclavegw.tenant import evidence, measurement, policy
from enclavegw_lab import router
from fuzz import parsers
from harness import graphs

LONGEST, MOST_FROM_A_TEST = 12_000, 100
KINDS = {"headers": ("firewall", "lookup", "switch", "balancer", "ratelimit")}
KINDS |= {kind: (kind,) for kind in ("ids", "analyzer", "macsec")}
KINDS["rules"] = sum(KINDS.values(), ())
last_packet, kept = b"abc", Counter()


def keep_bytes(target, content):
    kept[source := (target, os.environ.get("PYTEST_CURRENT_TEST"))] += 1
    if len(content) <= LONGEST and kept[source] <= MOST_FROM_A_TEST:
        folder = Path(os.environ["ENCLAVEGW_SEEDS"], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def keep(target, *records):
    """As many as fit."""
    content = b""
    for tag, data in records:
        if len(content) + 3 + len(data) > LONGEST:
            break
        content += bytes([tag]) + len(data).to_bytes(2) + data
    keep_bytes(target, content)


def watching(owner, name):
    """The watcher is given the call's arguments, before it is made."""

    def install(watcher):
        real = getattr(owner, name)

        @functools.wraps(real)
        def watched(*arguments, **options):
            with suppress(Failure, OSError):
                watcher(*arguments, **options)
            return real(*arguments, **options)

        setattr(owner, name, watched)
        return real

    return install


@watching(graphs, "write_pcap")
def _(path, packets, *more, **options):
    global last_packet
    if isinstance(packets, list) and packets and "functions/" not in os.environ["PYTEST_CURRENT_TEST"]:
        some = list(map(bytes, packets[:8]))
        last_packet = some[0][:200]
        for step in (0x00, 0x10, 0x1C, 0x40, 0x41, 0x50, 0x60):
            keep("esp", *((step, packet) for packet in some))


from harness import esp, functions, ike  # noqa: E402  (they must import the watched write_pcap)


@watching(esp.Sa, "encrypt")
def _(sa, packet, sequence=1, **fields):
    if sequence < 4:
        keep("esp", *((0x30 + action, bytes(packet)) for action in range(3)))


@watching(esp.Sa, "encrypt_raw")
def _(sa, data, sequence, next_header=4, padding=b"", pad_length=None):
    keep(
        "esp",
        (0x20, bytes(data) + padding + bytes([len(padding) if pad_length is None else pad_length, next_header])),
    )


@watching(ike.Wire, "send")
def _(wire, message):
    for step in (6, 7):
        keep("ike_before", (int(message[19:20] == b"\x20"), b""), (step, message))


@watching(ike.Peer, "encrypt")
def _(peer, first, body, exchange, number, response=False, fragment=b""):
    said = peer.__dict__.setdefault("said", [])
    said += [(4, b"")] if response and exchange == ike.CREATE_CHILD_SA else []
    said.append((9, bytes([exchange, 0x20 * response, first]) + fragment.ljust(4, b"\0") + body))
    for variant in (0, 2) if len(said) < 6 else ():
        keep("ike_after", (variant + (not peer.initiator), b""), *said)


@watching(functions.Function, "sign")
def _(function, text, *more, **options):
    function.__dict__.setdefault("said", []).append((0, function.compile(text).body))


@watching(functions.Function, "give_keys")
def _(function, lines):
    function.__dict__.setdefault("said", []).append((7, lines.encode()))


@watching(functions.Function, "wait")
def _(function, seconds):
    function.__dict__.setdefault("said", []).append((3, min(int(abs(seconds) * 1000), 2**32 - 1).to_bytes(4)))


@watching(functions.Function, "send")
def _(function, packets, port=0):
    said = function.__dict__.get("said", [])
    if not isinstance(packets, list) or not said or said[0][0] != 0:
        return
    frames = list(map(bytes, packets[:40]))
    segments = [
        (2 + 16 * (int.from_bytes(packet[20:22]) < 1024), packet[40:])
        for packet in frames
        if packet[9:10] == b"\6" and packet[40:]
    ]
    given = [(9 + 16 * (port % 8), packet) for packet in frames]
    for target, kinds in KINDS.items():
        if function.kind in kinds:
            newest = (8 * kinds.index(function.kind), [data for tag, data in said if tag == 0][-1])
            keep(target, (newest[0], said[0][1]), *said[1:], *given)
            keep(target, newest, *given, (4 + 16, b""), (5, b""), *given[:2])
            if segments and target in ("ids", "analyzer"):
                keep(target, newest, *[one for one in said if one[0] == 7][-1:], *segments)
    said += given


def keep_graph(text):
    text = re.sub(r'require\(package "enclavegw"\);', "", text)
    text = re.sub(r"FromDump\([^)]*\)", lambda _: f"InfiniteSource(\\<{last_packet.hex()}>, LIMIT 2)", text)
    if "Enclave" not in text:
        keep("click", (0, re.sub(r"ToDump\([^)]*\)", "Discard", text).encode(errors="replace")))


watching(graphs.Click, "run")(lambda click, *arguments, stdin="", **options: keep_graph(stdin))
watching(router.Router, "__init__")(lambda _, driver, graph, **options: keep_graph(graph))
watching(control.RouterControl, "hot_swap")(lambda _, graph: keep_graph(graph))


@watching(socket.socket, "sendall")
def _(connection, data):
    if "test_control_socket" in os.environ.get("PYTEST_CURRENT_TEST", ""):
        keep("control", (0, bytes(data)))


@watching(control.RouterControl, "_command")
def _(client, verb, handler, data=None):
    size = "" if data is None else f" {len(data)}"
    if "miniclick/" in os.environ["PYTEST_CURRENT_TEST"]:
        keep("control", (0, f"{verb} {handler}{size}\r\n".encode()), (0, data or b""))


@watching(rules, "compile_file")
def _(path, kind=None, *more, **options):
    if path.is_file() and kind:
        keep_bytes("rule_text", bytes([parsers.KINDS.index(kind)]) + path.read_bytes())


@watching(importer, "read")
def imported(path, *_):
    secrets = path.with_suffix(".secrets")
    if path.is_file():
        keep_bytes("swanctl", path.read_bytes() + (b"\f" + secrets.read_bytes() if secrets.is_file() else b""))


@watching(reader, "read_sites")
def read_sites(path, *more):
    if path.is_file() and path.stat().st_size < LONGEST:
        keep_bytes("site", path.read_bytes())
        trust = evidence.Trust(measurement.measure(Installation.find().images, ["soft"]), None, True)
        signed = policy.sign_policy(read_sites(path, *more)[0], Ed25519PrivateKey.generate(), trust)
        keep("policy", (signed.signed_manifest.content[1] - 2, signed.provisions))
