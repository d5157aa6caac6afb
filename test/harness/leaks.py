"""Plain datagrams and connections between namespaces, to see what a kernel lets through."""

import socket
from contextlib import suppress

from enclavegw.processes import wait_until
from harness.testbed import family_of

TIMEOUT = 0.15  # seconds. Across veth pairs a packet has arrived, if ever, almost before `send` returns.


class Datagrams:
    """UDP from an address that the sender need not have, to one that the receiver has."""

    def __init__(self, sender, source, receiver, destination):
        self._sender, self._receiver = (one.open_socket(family_of(destination)) for one in (sender, receiver))
        self._sender.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        self._sender.bind((source, 0))
        self._receiver.bind((destination, 0))
        self._receiver.settimeout(TIMEOUT)
        self._round = 0

    def arrive(self):
        """Sends three datagrams, and returns whether any arrives."""
        self._round += 1
        payload = b"plaintext %d" % self._round
        for _ in range(3):
            with suppress(OSError):
                self._sender.sendto(payload, self._receiver.getsockname())
        with suppress(TimeoutError):
            while self._receiver.recv(100) != payload:
                pass
            return True
        return False


def arriving(*datagrams):
    return [one.arrive() for one in datagrams]


def listen(namespace, port):
    listener = namespace.open_socket(kind=socket.SOCK_STREAM)
    listener.bind(("", port))
    listener.listen()
    return listener


class Login:
    """A TCP connection, if it can be made."""

    def __init__(self, caller, source, listener, address, timeout=0.5):
        self._caller, self._called = caller.open_socket(kind=socket.SOCK_STREAM), None
        self._caller.settimeout(timeout)
        self._caller.bind((source, 0))
        try:
            self._caller.connect((address, listener.getsockname()[1]))
        except OSError:
            self._caller.close()
        else:
            self._called = listener.accept()[0]
            self._called.settimeout(timeout)

    def works(self):
        if self._called is None:
            return False
        try:
            for one, other in ((self._caller, self._called), (self._called, self._caller)):
                one.send(b"typed")
                assert other.recv(5) == b"typed"
        except OSError:
            return False
        return True

    def send_to_caller(self, text):
        self._called.send(text)


def nft(namespace, script):
    namespace.run("nft --file -", script)


def delete_rules(namespace):
    """Deletes all of the guard's routing rules, as an administrator's script might."""
    rules = [line.partition(":")[0] for line in namespace.run("ip rule show").splitlines() if "fwmark" in line]
    namespace.ip(*(f"rule delete priority {priority}" for priority in rules))


def await_table(namespace):
    wait_until(lambda: "enclavegw" in namespace.run("nft list tables"), "the guard's table", timeout=10)


def kernel_state(namespace):
    return [
        namespace.run(command) for command in ("nft list ruleset", "ip rule show", "ip -4 route show table all")
    ]
