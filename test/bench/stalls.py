"""How long a router holds packets up while something is done to it."""

import multiprocessing
import os
import statistics
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rig import SO_TIMESTAMPNS, receive_stamped

RATE = 4000  # datagrams a second; at many more, a router in port mode never sleeps
MARGIN = 0.05  # seconds of datagrams before and after the work
SUBJECT, PEER, PROBE = 1, 2, 3  # real-time priorities
SO_RCVBUFFORCE = 33


class Stall(NamedTuple):
    """In milliseconds, over several turns. `control` is the longest delay in as long a turn with no work."""

    worst: float
    control: float
    lost: int

    @property
    def added(self):
        return max(self.worst - self.control, 0.0)


def prioritise(pid, priority):
    """No ordinary process then takes a core from it, as if it had one of its own. Its new threads inherit that."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setscheduler(int(thread.name), os.SCHED_RR, os.sched_param(priority))


def why_not():
    probe = multiprocessing.Process(target=time.sleep, args=[10])
    probe.start()
    try:
        return prioritise(probe.pid, PROBE)
    except PermissionError:
        return "real-time priority needs root"
    finally:
        probe.kill()


class Probe:
    """Sends datagrams one way. A datagram's delay runs from its sending until the receiver's kernel has it. An end
    is a namespace and an address."""

    def __init__(self, near, far):
        self._sender, self._receiver = near[0].open_socket(), far[0].open_socket()
        self._sender.bind((near[1], 0))
        self._receiver.bind((far[1], 0))
        self._receiver.setsockopt(1, SO_TIMESTAMPNS, 1)
        self._receiver.setsockopt(1, SO_RCVBUFFORCE, 16 << 20)
        self._receiver.setblocking(False)
        self._turn(lambda: time.sleep(0.5))  # for ARP

    def _delays(self):
        with suppress(BlockingIOError):
            while True:
                payload, arrived = receive_stamped(self._receiver)
                yield (arrived - struct.unpack("q", payload)[0]) / 1e6

    def _send(self, pipe):
        prioritise(os.getpid(), PROBE)
        list(self._delays())
        destination, sent, delays, due = self._receiver.getsockname(), 0, [], time.monotonic()
        pipe.send(None)
        while sent % 16 or not pipe.poll():
            self._sender.sendto(struct.pack("q", time.time_ns()), destination)
            sent += 1
            if sent % 16 == 0:
                delays += self._delays()
            due = max(due + 1 / RATE, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))
        time.sleep(MARGIN)
        delays += self._delays()
        pipe.send((max(delays, default=float("inf")), sent - len(delays)))

    def _turn(self, work):
        """The longest delay, the datagrams lost, and the work's seconds."""
        ours, theirs = multiprocessing.Pipe()
        sender = multiprocessing.Process(target=self._send, args=[theirs], daemon=True)
        sender.start()
        ours.recv()
        try:
            time.sleep(MARGIN)
            began = time.monotonic()
            work()
            seconds = time.monotonic() - began
            time.sleep(MARGIN)
        finally:
            ours.send(None)
        result = ours.recv()
        sender.join()
        return *result, seconds

    def stall(self, work, turns, prepare=lambda: None):
        """The median of the turns' longest delays, which leaves out a pause of the whole machine in a few."""
        worst, control, lost = [], [], 0
        for _ in range(turns):
            prepare()
            delay, missing, seconds = self._turn(work)
            worst.append(delay)
            lost += missing
            control.append(self._turn(lambda seconds=seconds: time.sleep(seconds))[0])
        return Stall(statistics.median(worst), statistics.median(control), lost)
