"""The servers that clients/socket_calls.py talks to: small TCP and UDP services, and DNS from Scapy."""

import socket
import struct
import threading
from contextlib import suppress

from scapy.layers.dns import DNS, DNSRR


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def reset(connection):
    connection.recv(1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def in_background(work, *arguments):
    def run():
        with suppress(OSError):  # the lab has closed its socket
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


class EchoPeer:
    def __init__(self, namespace, address):
        self._namespace, self._address, self._silent = namespace, address, []
        for port, serve in {7: echo, 8: self._call_back, 9: reset, 10: self._keep, 53: self._answer_in_tcp}.items():
            listener = self._bound(socket.SOCK_STREAM, port)
            listener.listen(100)
            in_background(self._accept, listener, serve)
        in_background(self._answer_datagrams, self._bound(socket.SOCK_DGRAM, 7), lambda data: data)
        in_background(self._answer_datagrams, self._bound(socket.SOCK_DGRAM, 53), lambda data: self._dns(data, 512))

    def _bound(self, kind, port):
        made = self._namespace.open_socket(kind=kind)
        made.settimeout(0.5)
        made.setsockopt(socket.IPPROTO_IP, 10, 0 if kind == socket.SOCK_DGRAM else 1)  # IP_MTU_DISCOVER
        made.bind((self._address, port))
        return made

    @staticmethod
    def _accept(listener, serve):
        def serve_and_close(connection):
            with connection:
                serve(connection)

        while True:
            with suppress(TimeoutError):
                in_background(serve_and_close, listener.accept()[0])

    @staticmethod
    def _answer_datagrams(own, answer):
        while True:
            with suppress(TimeoutError):
                data, source = own.recvfrom(1 << 16)
                own.sendto(answer(data), source)

    def _keep(self, connection):
        self._silent.append(connection.dup())

    def _call_back(self, connection):
        with self._namespace.open_socket(kind=socket.SOCK_STREAM) as caller:
            caller.connect((connection.getpeername()[0], int(connection.recv(10))))
            connection.close()
            echo(caller)

    def _answer_in_tcp(self, connection):
        while size := connection.recv(2, socket.MSG_WAITALL):
            answer = self._dns(connection.recv(int.from_bytes(size), socket.MSG_WAITALL), 65535)
            connection.sendall(len(answer).to_bytes(2) + answer)

    def _dns(self, data, most):
        question = DNS(data)
        name, kind = question.qd[0].qname, question.qd[0].qtype
        reverse = ".".join([*reversed(self._address.split(".")), "in-addr.arpa."]).encode()
        known = {
            b"echo.example.": (1, [self._address]),
            b"many.example.": (1, [f"10.3.0.{number}" for number in range(100, 200)]),
            reverse: (12, ["echo.example."]),
        }
        its_kind, values = known.get(name, (0, []))
        records = [DNSRR(rrname=name, type=kind, rdata=one) for one in values if kind == its_kind]
        header = {"id": question.id, "qr": 1, "ra": 1, "qd": question.qd, "rcode": 0 if name in known else 3}
        whole = bytes(DNS(an=records, **header))
        return whole if len(whole) <= most else bytes(DNS(tc=1, **header))
