"""Holds the guards of a running gateway, endpoint or client, and repairs them when something changes them."""

import select
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from enclavegw import Failure, inheritance, one_line, say, warn
from enclavegw.guard import firewall, lock_socket, netlink, record, routing
from enclavegw.guard.instance import Guard, number_of
from enclavegw.guard.interfaces import Interfaces
from enclavegw.site.model import TunnelSubnets
from enclavegw.site.network import Network

LOCK_SECONDS = 5.0  # for `release` or `guard` to finish with one


class InUse(Failure):
    """Another process holds the guard."""


class GuardManager(ExitStack, ABC):
    """Its exit leaves the guards in place. Any thread may call its methods."""

    def __init__(self, folder: Path, process: str) -> None:
        super().__init__()
        self._folder, self._process = folder.absolute(), process
        self._guards: dict[Path, Guard] = {}
        self._lock_sockets: dict[socket.socket, Guard] = {}
        self._lock = threading.RLock()
        self._events: tuple[netlink.Events, netlink.Events] | None = None
        self._firewall_changed = self._routing_changed = False
        self._last_error = ""
        self._deferring = inheritance.shared.is_set()

    def install_deferred(self) -> None:
        """In an upgrade the old build's rules are carrying traffic. So they are replaced in one step, by this call,
        once every tenant is covered."""
        with self._lock:
            self._deferring = False
            for guard in (one for one in self._guards.values() if one.deferred):
                guard.deferred = False
                guard.set(guard.record)

    @abstractmethod
    def _update_interfaces(self, interfaces: Interfaces) -> None:
        """Updates the guards for the kernel's present interfaces."""

    @abstractmethod
    def _release(self, guard: Guard) -> None:
        """Removes the subnets that the tunnels no longer need."""

    def _subscribe(self) -> None:
        if self._events is None:
            firewall.check_usable()
            self._events = (
                self.enter_context(closing(netlink.firewall_events())),
                self.enter_context(closing(netlink.routing_events())),
            )

    def _guard(self, path: Path) -> Guard:
        if path not in self._guards:
            self._subscribe()
            deadline = time.monotonic() + LOCK_SECONDS
            while (lock := lock_socket.acquire(number_of(path))) is None:
                if time.monotonic() > deadline:
                    raise InUse(f"another process is running with the guard of {path}")
                time.sleep(0.05)
            with ExitStack() as on_error:
                on_error.enter_context(lock)
                self._guards[path] = self._lock_sockets[lock] = Guard(path, self._deferring)
                self.push(on_error.pop_all())
        return self._guards[path]

    def reconcile(self) -> None:
        """Runs no program unless the kernel has announced a change. A failure is logged once, and retried."""
        with self._lock:
            if self._events is None:
                return
            try:
                self._reconcile(*self._events)
                self._last_error = ""
            except (Failure, OSError) as failure:
                if self._last_error != str(failure):
                    warn(f"cannot keep the guard up to date: {one_line(failure)}")
                self._last_error = str(failure)

    def _reconcile(self, firewall_events: netlink.Events, routing_events: netlink.Events) -> None:
        self._firewall_changed |= firewall_events.happened()
        self._routing_changed |= routing_events.happened()
        guards = list(self._guards.values())
        if self._firewall_changed:
            if missing := {guard.number: table for guard in guards if (table := guard.missing_table())}:
                firewall.load(missing)
                say("the guard's nftables table had been removed or changed, and is back")
            self._firewall_changed = False
        if self._routing_changed:
            self._update_interfaces(Interfaces())
            present = routing.installed()
            if sum(guard.repair_routing(present) for guard in guards):
                say("some of the guard's routes or routing rules had gone, and are back")
            self._routing_changed = False
        callers = select.poll()
        for lock in self._lock_sockets:
            callers.register(lock, select.POLLIN)
        if callers.poll(0):
            for lock, guard in self._lock_sockets.items():
                lock_socket.answer(lock, partial(self._release, guard))

    def __exit__(self, *exception: Any) -> bool | None:
        with self._lock:
            self._events = None
            if any(guard.record for guard in self._guards.values()) and not inheritance.shared.is_set():
                say(
                    "the guard stays up, so that no tunnel's traffic passes in the clear; "
                    f"`{record.release_command(self._folder)}` lifts it"
                )
            return super().__exit__(*exception)


class GatewayGuard(GuardManager, ABC):
    """Entering installs this gateway's guards from their records, and fails if guards cannot be installed here."""

    @abstractmethod
    def cover(self, network: Network, tunnels: Iterable[TunnelSubnets], tenant: str = "") -> Callable[[], None]:
        """Adds what the tenant now needs: all of it, or none if it raises Failure. Returns a function that undoes
        this call, provided that the tenant's later calls have been undone."""

    def take_over_earlier_guards(self) -> None:
        """Is called once the tunnels of a tenant are known, and in force."""

    def take_back(self) -> None:
        """Is called after another build has changed the machine, and has failed."""

    def settle(self, tenants: Collection[str]) -> None:
        """Is called once a change is in force, with the names of the tenants that the gateway has then."""
