"""A second peer for a backup tunnel, and a steady stream whose gaps show how long a failover takes."""

import select
import threading
import time
from contextlib import suppress
from itertools import pairwise

from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon
from enclavegw_lab.site_to_site import FAR_HOST
from harness.testbed import KEY, OURS, connection, swanctl_text

SECOND = "198.51.100.8"
BACKUP = {"peer": SECOND, "backup_for": "t", "local_subnets": None, "remote_subnets": None}


def second_peer(testbed, address, subnet):
    """Another strongSwan, which the first peer's namespace routes to. Returns its namespace and its charon."""
    other = testbed.lab.namespace()
    testbed.peer.run("ip link add second link eth0 type macvlan")
    testbed.peer.run(f"ip link set second netns {other.pid}")
    for command in (
        "link set second up",
        "link set lo up",
        f"address add {SECOND}/24 dev second",
        f"address add {address}/32 dev lo",
    ):
        other.run(f"ip {command}")
    charon = testbed.lab.enter_context(Charon(testbed.installation, other))
    connections = connection(child={"local_ts": subnet}, local_addrs=SECOND, remote_addrs=OURS)
    charon.configure(swanctl_text({"connections": connections, "secrets": {"ike": {"secret": f'"{KEY}"'}}}))
    charon.start()
    return other, charon


class Stream:
    """Sends 100 numbered datagrams a second to the far host, for at most two minutes. Each of the `far` namespaces
    has that address, and echoes them. `answers` has each echo's time, number, and place in `far`."""

    def __init__(self, near, address, far, far_address=FAR_HOST):
        self._target = far_address, 7007
        self._near, self._far = near.open_socket(), [one.open_socket() for one in far]
        self._near.bind((address, 0))
        for one in self._far:
            one.bind(self._target)
        self.answers, self._done = [], threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        for one in (self._near, *self._far):
            one.close()

    def _run(self):
        for number in range(12_000):
            if self._done.is_set():
                return
            with suppress(OSError):  # a strongSwan has no route while it has no SA
                self._near.sendto(number.to_bytes(4), self._target)
            end = time.monotonic() + 0.01
            while (left := end - time.monotonic()) > 0:
                for ready in select.select([self._near, *self._far], [], [], left)[0]:
                    self._receive(ready)

    def _receive(self, ready):
        payload, sender = ready.recvfrom(100)
        if ready is self._near:
            self.answers.append((time.monotonic(), int.from_bytes(payload[:4]), payload[4]))
        else:
            with suppress(OSError):  # its strongSwan has died, and its route with it
                ready.sendto(payload + bytes([self._far.index(ready)]), sender)

    def await_answers(self, place, timeout=15):
        """Returns the time of the next echo from that place, once 50 have come."""
        start = len(self.answers)

        def times():
            return [when for when, _, its in self.answers[start:] if its == place]

        wait_until(lambda: len(times()) >= 50, f"answers from peer {place}", timeout)
        return times()[0]

    def lost_since(self, start):
        numbers = sorted(number for when, number, _ in self.answers if when >= start)
        return sum(later - earlier - 1 for earlier, later in pairwise(numbers))


def fail_over_and_return(testbed, near, address, other):
    """Kills the first strongSwan and starts it again. Returns the seconds until the backup carries traffic, those
    from the restart until the first tunnel does, and the number of datagrams lost on the way back."""
    with Stream(near, address, [testbed.peer, other]) as stream:
        stream.await_answers(0)
        testbed.charon.kill()
        died = time.monotonic()
        moved = stream.await_answers(1)
        testbed.charon.start()
        restarted = time.monotonic()
        returned = stream.await_answers(0)
        return moved - died, returned - restarted, stream.lost_since(moved)
