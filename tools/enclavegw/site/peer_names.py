"""Looks up the peers that a site file gives by host name. A name with no address keeps only its own tunnel down."""

import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Address
from typing import Any

from enclavegw import values
from enclavegw.own_addresses import route_to
from enclavegw.site import identities
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel
from enclavegw.site.network import Kernel, Network
from enclavegw.values import IPAddress

SHORT_TIMEOUT, LONG_TIMEOUT = 3.0, 30.0  # seconds to wait for each answer; the short one if there will be retries
RETRY_SECONDS = 5.0  # between look-ups of a name whose tunnel is down
MAX_THREADS = 32
NO_ADDRESS = IPv4Address("0.0.0.0")  # no peer can call from it


def _choose(answers: Iterable[Any], earlier: tuple[IPAddress, ...]) -> tuple[IPAddress, ...]:
    """Returns an address of each IP version, with IPv4 first: the earlier one, or else the lowest."""
    found, cause = set(), ValueError()
    for answer in answers:
        try:
            found.add(values.any_address(answer[4][0]))
        except ValueError as error:
            cause = error
    if not found:
        raise cause
    best = {one.version: one for one in sorted(found, key=lambda one: (one in earlier, -int(one)))}
    return tuple(best[version] for version in sorted(best))


class _Resolver:
    """The C library's look-up cannot be given a time limit, so it runs on threads that nothing waits for."""

    def __init__(self) -> None:
        self.addresses: dict[str, tuple[IPAddress, ...]] = {}  # each name's last, for each IP version
        self._errors: dict[str, str] = {}
        self.next_rounds: dict[str, float] = {}  # by gateway
        self._told_of_change: set[str] = set()  # the gateways that know of the last change
        self._pending: set[str] = set()
        self._names: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._threads, self._changed = 0, threading.Condition()

    def request(self, names: Iterable[str]) -> None:
        with self._changed:
            for name in set(names) - self._pending:
                self._pending.add(name)
                self._names.put(name)
            while self._threads < min(len(self._pending), MAX_THREADS):
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1

    def wait(self, names: set[str], lookup_timeout: float) -> None:
        with self._changed:
            while not self._pending.isdisjoint(names) and self._changed.wait(lookup_timeout):
                pass

    def error_of(self, name: str) -> str:
        return f"{name} has no address ({self._errors.get(name, 'the name server has not answered')})"

    def take_change(self, gateway: str) -> bool:
        """Says whether any name has got a new address since the last call for that gateway."""
        changed = gateway not in (told := self._told_of_change)
        told.add(gateway)
        return changed

    def _work(self) -> None:
        while name := self._names.get():
            try:
                earlier = self.addresses.get(name, ())
                if (chosen := _choose(socket.getaddrinfo(name, None), earlier)) != earlier:
                    self.addresses[name], self._told_of_change = chosen, set()
            except (OSError, ValueError) as error:
                self._errors[name] = str(getattr(error, "strerror", None) or error)
            with self._changed:
                self._pending.remove(name)
                self._changed.notify_all()


_resolver = _Resolver()


def address_of(host: IPAddress | str) -> IPAddress:
    """Raises ValueError if the name has no address."""
    if not isinstance(host, str):
        return host
    _resolver.request([host])
    _resolver.wait({host}, LONG_TIMEOUT)
    if host not in _resolver.addresses:
        raise ValueError(_resolver.error_of(host))
    return _resolver.addresses[host][0]


def unknown_identity(name: str) -> Identity:
    """Returns a placeholder for a peer whose identity is its address, while that address is unknown."""
    return identities.parse(f"keyid:the address of {name}")


def peer_address_error(network: Network, action: str, peer: IPAddress) -> str | None:
    """Says why an address cannot be a peer's, or returns None."""
    if peer in (*network.listen, network.public_address):
        return "expected the other end's address, not this gateway's own"
    if error := network.peer_error(peer):
        return error
    if action == "forward" and peer.version != 4:
        return (
            "forward passes the peer's own packets on to IPv4 endpoints, so it needs an IPv4 peer; relay does not"
        )
    return None


def _is_usable(site: Site, tunnel: Tunnel, peer: IPAddress) -> bool:
    """A tenant's machine cannot know the gateway's routes."""
    if peer_address_error(site.network, tunnel.action, peer):
        return False
    return not isinstance(site.network, Kernel) or site.tenant is not None or route_to(peer) is not None


def _with_address(site: Site, tunnel: Tunnel, taken: set[tuple[Identity, Identity]]) -> Tunnel:
    name = tunnel.peer_name
    if addresses := _resolver.addresses.get(name):
        address = min(addresses, key=lambda one: not _is_usable(site, tunnel, one))
        identity = identities.parse(str(address)) if tunnel.id_follows_peer else tunnel.remote_id
        conflict = peer_address_error(site.network, tunnel.action, address)
        if (tunnel.local_id, identity) in taken or identity == tunnel.local_id:
            conflict = conflict or "another tunnel has these identities; give it a remote_id"
        if not conflict:
            return replace(tunnel, peer=address, remote_id=identity, peer_error="")
        error = f"{name} is at {address}: {conflict}"
    else:
        error = _resolver.error_of(name)
    identity = unknown_identity(name) if tunnel.id_follows_peer else tunnel.remote_id
    return replace(tunnel, peer=NO_ADDRESS, remote_id=identity, peer_error=error)


def _with_addresses(site: Site, names: set[str]) -> Site:
    """Fills in the peers' addresses for the named tunnels."""
    tunnels, taken = [], {(one.local_id, one.remote_id) for one in site.tunnels}
    for tunnel in site.tunnels:
        if tunnel.name in names:
            taken.discard((tunnel.local_id, tunnel.remote_id))
            tunnel = _with_address(site, tunnel, taken)
            taken.add((tunnel.local_id, tunnel.remote_id))
        tunnels.append(tunnel)
    return replace(site, tunnels=tuple(tunnels))


def look_up(site: Site, lookup_timeout: float) -> Site:
    """A name keeps its earlier address if it still has that one, or if the look-up fails. Otherwise its lowest
    address is taken."""
    named = {tunnel.name: tunnel.peer_name for tunnel in site.tunnels if tunnel.peer_name}
    _resolver.request(named.values())
    _resolver.wait(set(named.values()), lookup_timeout)
    return _with_addresses(site, set(named)) if named else site


def look_up_again(site: Site, down_tunnels: Callable[[], Iterable[str]]) -> Site | None:
    """Returns an updated site if the peer of a tunnel that is down has a new address. It never waits for DNS."""
    named = {tunnel.name: tunnel for tunnel in site.tunnels if tunnel.peer_name}
    due = time.monotonic() >= _resolver.next_rounds.get(site.gateway_name, 0)
    if not named or not (due or _resolver.take_change(site.gateway_name)):
        return None
    down = named.keys() & set(down_tunnels())
    if due:
        _resolver.next_rounds[site.gateway_name] = time.monotonic() + RETRY_SECONDS
        _resolver.request(named[name].peer_name for name in down)
    moved = _with_addresses(site, down)
    return moved if any(changes(site, moved)) else None


def changes(old: Site, new: Site) -> Iterator[str]:
    for before, now in zip(old.tunnels, new.tunnels, strict=True):
        if before.peer != now.peer:
            yield f"{now.name}: {now.peer_error or f'{now.peer_name} is now at {now.peer}'}"
