"""Installing and removing guards from outside the process that made them, which may or may not be running."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from enclavegw import Failure
from enclavegw.guard import earlier_release, firewall, forwarding, lock_socket, logins, record, routing, tun_device
from enclavegw.guard.instance import number_of, rules_of
from enclavegw.guard.interfaces import Interfaces
from enclavegw.guard.record import EndpointRecord, GatewayRecord, MachineRecord, Record
from enclavegw.iproute import ip


def _refreshed(stored: Record, interfaces: Interfaces, ssh_ports: frozenset[int]) -> Record:
    """At boot there are no interfaces yet, so the record keeps the interfaces that it names."""
    stored = replace(stored, bridges=stored.bridges | interfaces.bridges())
    if isinstance(stored, MachineRecord):
        return forwarding.still_opened(stored)
    if isinstance(stored, GatewayRecord):
        return replace(stored, ports=stored.ports | ssh_ports)
    ssh_ports |= stored.ssh_ports
    stored = replace(stored, ssh_ports=ssh_ports, logins=logins.exempt_flows(ssh_ports, stored.logins))
    if isinstance(stored, EndpointRecord):
        return replace(stored, local=interfaces.attached_networks() or stored.local)
    return stored


def _make_devices(stored: MachineRecord) -> None:
    """The network's own configuration may then route into them, before the gateway runs."""
    for name in stored.route_based:
        if tun_device.make(name, route_based=True):
            ip("link", "set", "dev", name, "up")


def install_all(folder: Path) -> int:
    """Returns the number of records. A damaged record does not prevent the others from being installed."""
    if not (paths := record.paths_in(folder)):
        return 0
    firewall.check_usable()
    interfaces, ssh_ports = Interfaces(), logins.ssh_ports()
    tables, rules, machines, failures = {}, {}, [], []
    with ExitStack() as locks:
        for path in paths:
            if lock := lock_socket.acquire(number := number_of(path)):
                locks.enter_context(lock)
            try:
                stored = record.read(path)
            except Failure as failure:
                failures.append(str(failure))
                continue
            if stored and lock:
                tables[number], rules[number] = rules_of(_refreshed(stored, interfaces, ssh_ports), number)
                machines += [stored] if isinstance(stored, MachineRecord) else []
            elif (table := rules_of(stored, number)[0]) and not firewall.is_loaded(number, table):
                tables[number] = table  # its process would load it too, unless that hangs
        firewall.load(tables)
        for number, its_rules in rules.items():
            routing.install(number, its_rules)
        for machine in machines:
            _make_devices(machine)
    if failures:
        raise Failure("\n".join(failures))
    return len(paths)


def _undo_changes(path: Path) -> None:
    with suppress(Failure):  # a damaged record is only deleted
        if isinstance(stored := record.read(path), MachineRecord):
            forwarding.close(stored)
            for name in stored.devices:
                tun_device.delete(name)


def _remove(number: int, path: Path | None) -> str:
    name = f"guard {number:08x}"
    if (lock := lock_socket.acquire(number)) is None:
        lock_socket.ask_to_release(number)
        return f"{name}: its process is running, and keeps only what its tunnels need"
    with lock:
        routing.install(number, [])
        if path:
            _undo_changes(path)
            path.unlink(missing_ok=True)
        firewall.load({number: None})
    if path:
        return f"{name}: lifted"
    return f"{name}: lifted; its record is kept, and `release --state-dir DIR` would delete that too"


def release(folder: Path | None) -> Iterator[str]:
    """Removes the guards of that state folder, or without a folder all guards in this network namespace."""
    firewall.check_usable()
    usual = (Path("state"), record.SYSTEM_FOLDER, record.client_folder())
    folders = [folder] if folder else [one for one in usual if os.access(one, os.W_OK)]
    paths = {number_of(path): path for one in folders for path in record.paths_in(one)}
    numbers = set(paths) if folder else firewall.loaded() | set(map(routing.guard_number, routing.installed()))
    for number in sorted(numbers):
        yield _remove(number, paths.get(number))
    if earlier_release.remove_routes():
        yield "the routes of an earlier release's endpoint are removed"
    elif not numbers:
        yield f"there is no guard with a record in {folder}" if folder else "there is no guard"
