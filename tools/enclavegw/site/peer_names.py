"""Peers that a site file gives by host name. A name that has no address keeps its own tunnel down, and no other."""

import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from enclavegw.devices import Side
from enclavegw.site import identities, values
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel

BRIEFLY, PATIENTLY = 3.0, 30.0  # seconds to wait for the next answer; briefly, if it will be looked up again
BETWEEN_LOOK_UPS = 5.0  # of one name, while its tunnel is down
MOST_THREADS = 32
NO_ADDRESS = IPv4Address("0.0.0.0")  # no peer can call from it


class _Resolver:
    """The C library's look-up cannot be given a time limit, so it runs on threads that nothing waits for."""

    def __init__(self) -> None:
        self.addresses: dict[str, IPv4Address] = {}  # the last that each name had
        self._errors: dict[str, str] = {}
        self.next_round = 0.0
        self._news = False
        self._pending: set[str] = set()
        self._names: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._threads, self._changed = 0, threading.Condition()

    def ask(self, names: Iterable[str]) -> None:
        with self._changed:
            for name in set(names) - self._pending:
                self._pending.add(name)
                self._names.put(name)
            while self._threads < min(len(self._pending), MOST_THREADS):
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1

    def wait(self, names: set[str], patience: float) -> None:
        with self._changed:
            while not self._pending.isdisjoint(names) and self._changed.wait(patience):
                pass

    def why_none(self, name: str) -> str:
        return f"{name} has no IPv4 address ({self._errors.get(name, 'the name server has not answered')})"

    def take_news(self) -> bool:
        """Whether a name has had a new address since this was last asked."""
        news, self._news = self._news, False
        return news

    def _work(self) -> None:
        while name := self._names.get():
            try:
                found = {values.address(one[4][0]) for one in socket.getaddrinfo(name, None, socket.AF_INET)}
                if self.addresses.get(name) not in found:
                    self.addresses[name], self._news = min(found), True
            except (OSError, ValueError) as error:
                self._errors[name] = str(getattr(error, "strerror", None) or error)
            with self._changed:
                self._pending.remove(name)
                self._changed.notify_all()


_resolver = _Resolver()


def address_of(host: IPv4Address | str) -> IPv4Address:
    """Raises ValueError if it has none."""
    if isinstance(host, IPv4Address):
        return host
    _resolver.ask([host])
    _resolver.wait({host}, PATIENTLY)
    if host not in _resolver.addresses:
        raise ValueError(_resolver.why_none(host))
    return _resolver.addresses[host]


def unknown_identity(name: str) -> Identity:
    """For a peer that is to name itself by its address, while that is not known."""
    return identities.parse(f"keyid:the address of {name}")


def fault_of(site_outside: Side, host_outside: Side, peer: IPv4Address) -> str | None:
    """Why it cannot be a peer's address."""
    if peer == site_outside.address.ip:
        return "expected the other end's address, not this gateway's own"
    if peer not in host_outside.address.network and site_outside.gateway is None:
        return f"it is not on {site_outside.address.network}, so [outside] needs a gateway"
    return None


def _with_address(site: Site, tunnel: Tunnel, taken: set[tuple[Identity, Identity]]) -> Tunnel:
    name = tunnel.peer_name
    if address := _resolver.addresses.get(name):
        identity = identities.parse(str(address)) if tunnel.id_follows_peer else tunnel.remote_id
        fault = fault_of(site.outside, site.host.outside, address)
        if (tunnel.local_id, identity) in taken or identity == tunnel.local_id:
            fault = fault or "another tunnel has these identities; give it a remote_id"
        if not fault:
            return replace(tunnel, peer=address, remote_id=identity, peer_error="")
        error = f"{name} is at {address}: {fault}"
    else:
        error = _resolver.why_none(name)
    identity = unknown_identity(name) if tunnel.id_follows_peer else tunnel.remote_id
    return replace(tunnel, peer=NO_ADDRESS, remote_id=identity, peer_error=error)


def _with_addresses(site: Site, names: set[str]) -> Site:
    """For the tunnels with those names."""
    tunnels, taken = [], {(one.local_id, one.remote_id) for one in site.tunnels}
    for tunnel in site.tunnels:
        if tunnel.name in names:
            taken.discard((tunnel.local_id, tunnel.remote_id))
            tunnel = _with_address(site, tunnel, taken)
            taken.add((tunnel.local_id, tunnel.remote_id))
        tunnels.append(tunnel)
    return replace(site, tunnels=tuple(tunnels))


def look_up(site: Site, patience: float) -> Site:
    """A name keeps the address that it had in this process, if it still has that or now has none. Otherwise it
    stands for its lowest."""
    named = {tunnel.name: tunnel.peer_name for tunnel in site.tunnels if tunnel.peer_name}
    _resolver.ask(named.values())
    _resolver.wait(set(named.values()), patience)
    return _with_addresses(site, set(named)) if named else site


def look_up_again(site: Site, down_tunnels: Callable[[], Iterable[str]]) -> Site | None:
    """The site, if a tunnel that is down has another address now. It never waits for a name server."""
    named = {tunnel.name: tunnel for tunnel in site.tunnels if tunnel.peer_name}
    due = time.monotonic() >= _resolver.next_round
    if not named or not (due or _resolver.take_news()):
        return None
    down = named.keys() & set(down_tunnels())
    if due:
        _resolver.next_round = time.monotonic() + BETWEEN_LOOK_UPS
        _resolver.ask(named[name].peer_name for name in down)
    moved = _with_addresses(site, down)
    return moved if any(changes(site, moved)) else None


def changes(old: Site, new: Site) -> Iterator[str]:
    for before, now in zip(old.tunnels, new.tunnels, strict=True):
        if before.peer != now.peer:
            yield f"{now.name}: {now.peer_error or f'{now.peer_name} is now at {now.peer}'}"
