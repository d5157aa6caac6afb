"""Raising and lifting guards from outside the process that made them, which may or may not be running."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enclavegw import Failure
from enclavegw.hosting.guard import claim, earlier_release, firewall, logins, record, routing
from enclavegw.hosting.guard.interfaces import Interfaces
from enclavegw.hosting.guard.record import EndpointRecord, Record
from enclavegw.hosting.guard.single import number_of, rules_of


def _brought_up_to_date(stored: Record) -> Record:
    """At boot there are no interfaces yet, so what the record has of them stays."""
    interfaces, ssh_ports = Interfaces(), logins.ssh_ports()
    stored = replace(stored, bridges=stored.bridges | interfaces.bridges())
    if not isinstance(stored, EndpointRecord):
        return replace(stored, ports=stored.ports | ssh_ports)
    ssh_ports |= stored.ssh_ports
    local = interfaces.attached_networks() or stored.local
    return replace(stored, local=local, ssh_ports=ssh_ports, logins=logins.to_keep(ssh_ports, stored.logins))


def _raise(path: Path) -> None:
    number = number_of(path)
    if taken := claim.take(number):
        with taken:
            if stored := record.read(path):
                table, rules = rules_of(_brought_up_to_date(stored))
                firewall.load(number, table)
                routing.install(number, rules)
    elif (table := rules_of(record.read(path))[0]) and not firewall.is_loaded(number, table):
        firewall.load(number, table)  # its process would too, unless it hangs


def raise_all(folder: Path) -> int:
    """Returns how many there are. One that fails does not keep the others down."""
    paths, failures = record.paths_in(folder), []
    if paths:
        firewall.check_usable()
    for path in paths:
        try:
            _raise(path)
        except Failure as failure:
            failures.append(str(failure))
    if failures:
        raise Failure("\n".join(failures))
    return len(paths)


def _lift(number: int, path: Path | None) -> str:
    name = f"guard {number:08x}"
    if (taken := claim.take(number)) is None:
        claim.ask_to_release(number)
        return f"{name}: its process is running, and keeps only what its tunnels need"
    with taken:
        if path:
            path.unlink(missing_ok=True)
        routing.install(number, [])
        firewall.load(number, None)
    if path:
        return f"{name}: lifted"
    return f"{name}: lifted; its next start raises it again, unless --state-dir names the folder of its record"


def release(folder: Path | None) -> Iterator[str]:
    """The guards of that state folder, or with none all that are up in this network namespace."""
    firewall.check_usable()
    folders = [folder] if folder else [Path("state"), record.SYSTEM_FOLDER, record.client_folder()]
    paths = {number_of(path): path for one in folders for path in record.paths_in(one)}
    numbers = set(paths) if folder else firewall.loaded() | set(map(routing.guard_number, routing.installed()))
    for number in sorted(numbers):
        yield _lift(number, paths.get(number))
    if earlier_release.remove_routes():
        yield "the routes of an earlier release's endpoint are removed"
    elif not numbers:
        yield f"there is no guard with a record in {folder}" if folder else "there is no guard"
