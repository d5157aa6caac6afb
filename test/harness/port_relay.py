"""`port_relay.py ADDRESS FILE` relays a provisioning port. FILE has the address of the port that answers for
now, and then any role to put into that port's greeting."""

import json
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from pathlib import Path

PORT = 7500


def copy(source, destination):
    with suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        address, *role = Path(sys.argv[2]).read_text().split()
        with suppress(OSError, ValueError), socket.create_connection((address, PORT)) as port:
            greeting = json.loads(port.makefile("rb").readline()) | ({"role": role[0]} if role else {})
            self.request.sendall(json.dumps(greeting).encode() + b"\n")
            threading.Thread(target=copy, args=(self.request, port), daemon=True).start()
            copy(port, self.request)


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer((sys.argv[1], PORT), Relay) as server:
        print("ready", flush=True)
        server.serve_forever()
