"""ControlSocket's protocol, who can reach it, and what a client cannot do to the driver."""

import socket
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from enclavegw.control import RouterControl
from enclavegw.processes import wait_until
from harness.resource_limits import limited

pytestmark = pytest.mark.quick

GRAPH = "s :: InfiniteSource(abc, ACTIVE false) -> c :: Counter -> r :: StaticIPLookup(0/0 192.0.2.9 0) -> Discard"
BUSY = "InfiniteSource -> c :: Counter -> Discard"
GREETING = b"Click::ControlSocket/1.3\r\n"
GOODBYE = "200 Goodbye!\r\n"


def connect(router):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(str(router.socket_path))
    return connection


def read_to_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while block := connection.recv(1 << 16):
            received += block
    return received.removeprefix(GREETING).decode()


def value(handler, text):
    return f"200 Read handler '{handler}' OK\r\nDATA {len(text)}\r\n{text}"


def written(handler):
    return f"200 Write handler '{handler}' OK\r\n"


TRANSCRIPT = [
    ("READ c.count\r\n", value("c.count", "0")),
    ("\nread   c.class\r", value("c.class", "Counter")),
    ("READ 2.name\n", value("2.name", "c")),
    ("READ .config\n", value(".config", GRAPH)),
    ("READ s.config\n", value("s.config", "abc, ACTIVE false")),
    ("READ r.lookup 10.0.0.1\n", value("r.lookup", "0 192.0.2.9")),
    ("READDATA r.lookup 8\r\n10.0.0.1", value("r.lookup", "0 192.0.2.9")),
    ("READUNTIL c.count\n\n", value("c.count", "0")),
    ("WRITE c.reset\n", written("c.reset")),
    ('WRITE s.data  a  "b c" \r\nREAD s.data\n', written("s.data") + value("s.data", 'a  "b c"')),
    ("WRITEDATA s.data 4\r\n\n\0\r\nREAD s.data\n", written("s.data") + value("s.data", "\n\0\r\n")),
    ("WRITEDATA c.reset 0\n", written("c.reset")),
    ("WRITEUNTIL s.data END\na\r\n\nb \nEND \nREAD s.data\n", written("s.data") + value("s.data", "a\r\n\nb \n")),
    ("WRITE s.limit 7\nREAD s.limit\n", written("s.limit") + value("s.limit", "7")),
    ("CHECKREAD c.count\n", "200 Read handler 'c.count' OK\r\n"),
    ("CHECKWRITE hotconfig\n", written("hotconfig")),
    ("CHECKWRITE c.count\n", "511 Handler 'c.count' not writable\r\n"),
    ("CHECKREAD c.reset\n", "511 Handler 'c.reset' not readable\r\n"),
    ("READ c.reset\n", "530 Handler 'c.reset' write-only\r\n"),
    ("WRITE config x\n", "530 Handler 'config' read-only\r\n"),
    ("READ x.count\n", "510 No element named 'x'\r\n"),
    ("READ 99.name\n", "510 No element named '99'\r\n"),
    ("READ c.absent\n", "511 No handler named 'c.absent'\r\n"),
    ("WRITEDATA absent 5\nQUIT\n", "511 No handler named 'absent'\r\n"),
    ("READ\n", "500 Wrong number of arguments\r\n"),
    ("READDATA c.count\n", "500 Wrong number of arguments\r\n"),
    ("CHECKREAD c.count x\n", "500 Wrong number of arguments\r\n"),
    ("SING\n", "501 Command 'SING' unimplemented\r\n"),
    (
        "READ c.count x\n",
        "590-Read handler 'c.count' error:\r\n590 read handler 'c.count' does not take parameters\r\n",
    ),
    (
        "WRITE hotconfig Idle -> s :: Strip -> Discard\n",
        "520-Write handler 'hotconfig' error:\r\n520-config:1: While configuring 's :: Strip':\r\n"
        "520-  LENGTH: required argument missing\r\n520 Router could not be initialized!\r\n",
    ),
    ("QUIT\n", GOODBYE),
]
COMMANDS, REPLIES = ("".join(side) for side in zip(*TRANSCRIPT, strict=True))


def test_a_transcript_is_the_same_on_both_drivers(driver, start_router):
    with connect(start_router(driver, GRAPH)) as connection:
        connection.sendall(COMMANDS.encode())
        assert read_to_end(connection) == REPLIES


def test_commands_may_be_cut_anywhere(miniclick, start_router):
    router = start_router(miniclick, GRAPH)
    with connect(router) as connection:
        for byte in COMMANDS.encode():
            connection.sendall(bytes([byte]))
            router.control.read("c.count")  # a turn of the event loop
        assert read_to_end(connection) == REPLIES


def test_an_element_lists_its_handlers(driver, start_router):
    lines = start_router(driver, GRAPH).control.read("c.handlers").splitlines()
    modes = {name: flags[0] for name, flags in map(str.split, lines)}
    assert modes.items() >= {"count": "r", "reset": "w", "name": "r", "class": "r", "handlers": "r"}.items()


def test_a_source_is_started_and_restarted_by_its_handlers(driver, start_router):
    control = start_router(driver, "s :: InfiniteSource(LIMIT 5, ACTIVE false) -> d :: Discard").control
    for handler, text, total in [("active", "true", 5), ("limit", "8", 8), ("reset", "", 16)]:
        control.write(f"s.{handler}", text)
        wait_until(lambda total=total: control.read_json("d.count") == total, f"{total} packets", timeout=10)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("READ c.count", value("c.count", "0")),
        ("WRITEDATA s.data 10\nhalf", "500 Not enough data\r\n"),
        ("WRITEUNTIL s.data END\nhalf\n", "500 Not enough data\r\n"),
        (f"WRITEDATA s.data {2**26 + 1}\nWRITE s.data x\n", "500 Expected a length of at most 67108864 bytes\r\n"),
        ("WRITEDATA s.data -1\nWRITE s.data x\n", "500 Expected a length of at most 67108864 bytes\r\n"),
        ("WRITE s.data " + "x" * 2**20, "500 Line longer than 1048576 bytes\r\n"),
        ("WRITEUNTIL s.data\n" + ("x" * 2**16 + "\n") * 2**10, "500 Data longer than 67108864 bytes\r\n"),
    ],
    ids=["last line", "short data", "no terminator", "large size", "negative size", "long line", "long data"],
)
def test_input_that_ends_early_or_passes_a_limit_writes_nothing(miniclick, start_router, sent, expected):
    router = start_router(miniclick, GRAPH)
    with limited(router.process.pid, 256), connect(router) as connection:
        with suppress(ConnectionError):
            connection.sendall(sent.encode())
            connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection) == expected
    assert router.control.read("s.data") == "abc"


def test_clients_that_stall_hold_up_neither_packets_nor_others(miniclick, start_router):
    router = start_router(miniclick, BUSY + f"/* {'x' * 2**20} */")
    with connect(router), connect(router) as halfway, connect(router) as deaf:
        halfway.sendall(b"WRITEDATA hotconfig 100\nIdle")
        deaf.sendall(b"READ config\n" * 1000)
        before = router.control.read_json("c.count")
        wait_until(lambda: router.control.read_json("c.count") > before + 100_000, "more packets")


def test_connections_are_limited_and_their_places_reused(miniclick, start_router):
    router = start_router(miniclick, GRAPH)
    with ExitStack() as held:
        for _ in range(127):
            assert held.enter_context(connect(router)).recv(100) == GREETING
        assert read_to_end(held.enter_context(connect(router))) == "500 More than 128 connections\r\n"
    router.control.read("c.count")
    RouterControl(router.socket_path).close()


def test_the_unix_socket_is_its_owners_alone_whatever_the_umask(miniclick, start_router):
    router = start_router(miniclick, GRAPH, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert stat.S_IMODE(router.socket_path.stat().st_mode) == 0o600


def test_tcp_listens_on_loopback_only(miniclick, start_router):
    router = start_router(miniclick, GRAPH, options=["-p", "0"])
    process = Path(f"/proc/{router.process.pid}")
    held = {str(descriptor.readlink()) for descriptor in (process / "fd").iterdir()}
    rows = map(str.split, (process / "net/tcp").read_text().splitlines()[1:])
    ((address, port),) = [row[1].split(":") for row in rows if f"socket:[{row[9]}]" in held]
    assert address == "0100007F"
    with socket.create_connection(("127.0.0.1", int(port, 16)), timeout=30) as connection:
        connection.sendall(b"READ c.count\nQUIT\n")
        assert read_to_end(connection) == value("c.count", "0") + GOODBYE


def test_a_live_socket_is_not_taken(mini, start_router):
    router = start_router(mini.driver, GRAPH)
    assert "Address already in use" in mini.refusal("Idle", "-u", router.socket_path)
    RouterControl(router.socket_path).close()


def test_a_file_that_is_no_socket_is_left_alone(mini):
    (mini.folder / "notes").write_text("kept")
    assert "not a socket" in mini.refusal("Idle", "-u", "notes")
    assert (mini.folder / "notes").read_text() == "kept"


def test_a_socket_left_by_a_crash_is_replaced(mini, monkeypatch):
    monkeypatch.chdir(mini.folder)
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind("control")
    assert mini.run("-q", "-u", "control", stdin="Idle").returncode == 0
    assert not (mini.folder / "control").exists()


@pytest.mark.parametrize("path", ["", "x" * 108])
def test_a_socket_path_must_fit(mini, path):
    assert "expected a socket path of 1 to 107 bytes" in mini.refusal("Idle", "-u", path)
