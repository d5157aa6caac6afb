"""The guard of an endpoint or a TUN client. It also routes the remote subnets into the TUN device."""

import socket
from collections.abc import Callable, Iterable
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Self

from enclavegw.guard import earlier_release, logins, record, routing, subnets, sysctl
from enclavegw.guard.instance import Guard
from enclavegw.guard.interfaces import Interfaces, checked_name
from enclavegw.guard.manager import GuardManager
from enclavegw.guard.record import EndpointRecord, Flow
from enclavegw.values import Port

HALVES = frozenset(subnets.EVERYTHING.subnets())


class EndpointGuard(GuardManager):
    """Entering installs the guard from its record, and fails if guards cannot be installed here. Until this machine
    has an address, it is assumed to be on `network`."""

    def __init__(
        self,
        state_folder: Path,
        name: str,
        provisioning_port: int | None = None,
        network: IPv4Network | None = None,
    ) -> None:
        super().__init__(state_folder, name)
        self._provisioning = frozenset([provisioning_port] if provisioning_port else [])
        self._assumed = frozenset([network] if network else [])
        self._needed: frozenset[IPv4Network] | None = None
        self._device = self._route = ""
        self._source: IPv4Address | None = None
        self._strict: list[str] = []

    def __enter__(self) -> Self:
        try:
            self._own = self._guard(record.path_of(self._folder, self._process))
            self._add(earlier_release.refused_subnets() if self._provisioning else frozenset())
            if self._provisioning:
                earlier_release.remove_routes()
        except BaseException:
            self.close()
            raise
        return self

    @property
    def _record(self) -> EndpointRecord:
        return self._own.record if isinstance(self._own.record, EndpointRecord) else EndpointRecord()

    def cover(self, remote: Iterable[IPv4Network]) -> Callable[[], None]:
        """Adds the subnets that the tunnels now need. Earlier subnets stay covered, so a mistake in a policy leaks
        nothing. Returns a function that undoes this call."""
        with self._lock:
            earlier, earlier_needed = self._record.remote, self._needed
            needed = frozenset(remote)
            needed = needed - HALVES | {subnets.EVERYTHING} if needed >= HALVES else needed
            self._add(needed)
            self._needed = needed

        def undo() -> None:
            with self._lock:
                self._needed = earlier_needed
                self._set(replace(self._record, remote=earlier), Interfaces())

        return undo

    def _add(self, remote: frozenset[IPv4Network]) -> None:
        earlier, ssh_ports = self._record, logins.ssh_ports()
        wanted = replace(
            earlier,
            remote=earlier.remote | remote,
            ssh_ports=ssh_ports,
            provisioning_ports=self._provisioning,
            logins=logins.exempt_flows(ssh_ports | self._provisioning, earlier.logins),
        )
        self._set(wanted, Interfaces())

    def route_into(self, device: str, source: IPv4Address) -> None:
        """From now on, routes the remote subnets into the device whenever it exists and is up."""
        with self._lock:
            self._device, self._source, self._route = device, source, f"dev {checked_name(device)} src {source}"
            self._set(self._record, Interfaces())
            self._own.repair_routing(routing.installed())  # a device that is made anew has no routes

    def exempt_admission(self, service: Port) -> Port:
        """Keeps connections to the admission service outside the tunnel, and returns where to connect. The name
        servers may be behind the tunnel, so if the lookup fails, the last known address is used."""
        try:
            found = socket.getaddrinfo(service.host, service.number, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            known = sorted(IPv4Address(flow.peer) for flow in self._record.servers if flow.protocol == "tcp")
            if not known or self._record.admission != service.host:
                return service
            self._exempt("tcp", known, service.number, service.host)
            return Port(str(known[0]), service.number)
        addresses = [IPv4Address(one[4][0]) for one in found if one[0] == socket.AF_INET]
        self._exempt("tcp", addresses, service.number, service.host)
        return service

    def exempt_gateway(self, address: IPv4Address, port: int) -> None:
        self._exempt("udp", [address], port, self._record.admission)

    def _exempt(self, protocol: str, addresses: list[IPv4Address], port: int, admission: str) -> None:
        with self._lock:
            servers = {flow for flow in self._record.servers if flow.protocol != protocol}
            servers |= {Flow(protocol, address, port) for address in addresses}
            self._set(replace(self._record, servers=frozenset(servers), admission=admission), Interfaces())

    def _set(self, wanted: EndpointRecord, interfaces: Interfaces) -> None:
        usable = interfaces.is_tunnel(self._device) and any(
            one.ip == self._source for _, one in interfaces.addresses()
        )
        local = interfaces.attached_networks() or wanted.local or self._assumed
        self._strict = sysctl.with_strict_filter() if wanted else []
        sysctl.use_marks_in_filter(self._strict)
        self._own.set(
            replace(wanted, local=local, bridges=interfaces.bridges(), route=self._route if usable else "")
        )

    def reconcile(self) -> None:
        super().reconcile()
        sysctl.use_marks_in_filter(self._strict)  # the kernel announces no change of that setting

    def _update_interfaces(self, interfaces: Interfaces) -> None:
        self._set(self._record, interfaces)

    def _release(self, guard: Guard) -> None:
        if self._needed is not None:  # a client does not know until it has its lease
            self._set(replace(self._record, remote=self._needed), Interfaces())
