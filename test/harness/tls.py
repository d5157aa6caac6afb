"""Both ends of a real TLS connection in memory, by OpenSSL, and the TCP segments that it would take."""

import select
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress

from enclavegw.processes import wait_until
from enclavegw_lab.certificate import write_self_signed
from harness.functions import Connection


def contexts(folder, version=ssl.TLSVersion.TLSv1_3, suite=None):
    client, server = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client.check_hostname, client.verify_mode, client.maximum_version = False, ssl.CERT_NONE, version
    client.keylog_filename = folder / "key-log"
    server.load_cert_chain(write_self_signed(folder / "server.pem", "www.example"))
    if suite:
        client.set_ciphers(suite)
        server.set_ciphers(suite)
    return client, server


class TlsConnection:
    """Each method returns the segments that it has made."""

    def __init__(self, client, server, name="www.example", step=1400, session=None, tcp=None):
        self.tcp, self._step, self._key_log = tcp or Connection(port=443), step, client.keylog_filename
        self._wires = [(ssl.MemoryBIO(), ssl.MemoryBIO()) for _ in range(2)]  # each end's input and output
        self.ends = (
            client.wrap_bio(*self._wires[0], server_hostname=name, session=session),
            server.wrap_bio(*self._wires[1], server_side=True),
        )

    @property
    def keys(self):
        return self._key_log.read_text()

    def _segments(self, side):
        data = self._wires[side][1].read()
        self._wires[not side][0].write(data)
        return [self.tcp.segment(side, data[at : at + self._step]) for at in range(0, len(data), self._step)]

    def flight(self, side):
        with suppress(ssl.SSLWantReadError):
            self.ends[side].do_handshake()
        return self._segments(side)

    def handshake(self):
        return [segment for side in (0, 1, 0, 1, 0, 1) for segment in self.flight(side)]

    def opening(self):
        return self.tcp.opening() + self.handshake()

    def say(self, side, data):
        self.ends[side].write(data)
        segments, heard = self._segments(side), b""
        while len(heard) < len(data):
            heard += self.ends[not side].read(len(data))
        return segments


def _relay(client, near, far, lines):
    """Gives the client its next line whenever the connection has gone quiet. Returns what each side has sent."""
    said, lines = [], list(lines)
    while True:
        ready = select.select([near, far], [], [], 0.3 if lines and said and said[-1][0] else 1 if lines else 20)[0]
        if not ready:
            client.stdin.write(lines.pop(0))
            client.stdin.flush() if lines else client.stdin.close()
        elif data := ready[0].recv(1400):
            said.append((int(ready[0] is far), data))
            with suppress(BrokenPipeError):
                (near if ready[0] is far else far).sendall(data)
        else:
            return said


@contextmanager
def _openssl(folder, *words):
    """It takes only short paths for sockets, so it runs in the folder."""
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        ["openssl", *words], cwd=folder, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def s_client(folder, server_options, *runs):
    """Runs OpenSSL's own programs, for what Python cannot ask of the library. Each run has the client's options
    and its lines of input."""
    certificate = write_self_signed(folder / "server.pem", "www.example")
    with _openssl(folder, "s_server", "-unix", "server", "-cert", certificate, "-quiet", *server_options):
        for number, (options, lines) in enumerate(runs):
            with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as far:
                wait_until(lambda: far.connect_ex(str(folder / "server")) == 0, "the server")
                listener.bind(str(relay := folder / f"relay{number}"))
                listener.listen()
                listener.settimeout(20)
                words = ["-unix", relay.name, "-keylogfile", folder / "key-log", *options]
                with _openssl(folder, "s_client", *words) as client, listener.accept()[0] as near:
                    yield _relay(client, near, far, lines)
