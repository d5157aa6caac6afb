"""The tenants' workload, which runs in a pod: it sends back what it gets, over UDP and TCP."""

import socket
import threading

PORT = 7000


def echo_streams() -> None:
    server = socket.create_server(("", PORT))
    while True:
        with server.accept()[0] as connection:
            while data := connection.recv(65536):
                connection.sendall(data)


if __name__ == "__main__":
    threading.Thread(target=echo_streams, daemon=True).start()
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    datagrams.bind(("", PORT))
    while True:
        datagrams.sendto(*datagrams.recvfrom(65536))
