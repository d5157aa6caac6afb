"""One guard: a record, and the table and routing in the kernel that follow from it."""

from contextlib import suppress
from pathlib import Path

from enclavegw import Failure
from enclavegw.guard import endpoint_rules, firewall, kernel_rules, machine_rules, port_rules, routing, tenant_rules
from enclavegw.guard import record as records
from enclavegw.guard.record import GatewayRecord, KernelRecord, MachineRecord, Record
from enclavegw.storing import store

Rules = tuple[firewall.Table | None, list[routing.Rule]]


def rules_of(record: Record | None, number: int) -> Rules:
    if not record:
        return None, []
    if isinstance(record, KernelRecord):
        return (tenant_rules.of if record.link else kernel_rules.of)(record, number)
    if isinstance(record, MachineRecord):
        return machine_rules.of(record)
    return port_rules.of(record) if isinstance(record, GatewayRecord) else endpoint_rules.of(record)


def number_of(path: Path) -> int:
    return routing.guard_number(records.number_of(path))


class Guard:
    """The constructor reads the record, and changes nothing. While it is `deferred`, nor does `set`."""

    def __init__(self, path: Path, deferred: bool = False) -> None:
        self.number, self._path, self.deferred = number_of(path), path, deferred
        self.read_record()

    def read_record(self) -> None:
        self.record = records.read(self._path)
        self._rules: Rules | None = None  # until they are needed
        self._stored = records.to_bytes(self.record) if self.record else None

    def set(self, record: Record | None) -> None:
        """Installs and stores the record, or raises Failure and keeps the old one. A record with no subnets removes
        the guard."""
        if record == self.record and self._rules is not None:
            return
        if self.deferred or (not record and not self.record):
            self.record = record
            return
        rules, content = rules_of(record, self.number), records.to_bytes(record) if record else None
        stored = self._stored
        self._store(content)
        try:
            firewall.load({self.number: rules[0]})
            routing.install(self.number, rules[1])
        except Failure as failure:
            with suppress(Failure):
                firewall.load({self.number: (self._rules or rules_of(self.record, self.number))[0]})
            self._store(stored)
            raise Failure(f"cannot {'raise' if record else 'lift'} the guard: {failure}") from None
        self.record, self._rules = record, rules

    def _store(self, content: bytes | None) -> None:
        if content == self._stored:
            return
        try:
            if content is None:
                self._path.unlink(missing_ok=True)
            else:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                store(self._path, content)
        except OSError as error:
            raise Failure(
                f"cannot write the guard's record in {self._path.parent}: {error.strerror}; "
                "--state-dir names another folder"
            ) from None
        self._stored = content

    def missing_table(self) -> firewall.Table | None:
        table = self._rules[0] if self._rules else None
        return table if table and not firewall.is_loaded(self.number, table) else None

    def repair_routing(self, present: dict[int, routing.Installed]) -> bool:
        """Returns whether anything was missing."""
        if self._rules is None or not self.record or routing.is_installed(self.number, self._rules[1], present):
            return False
        routing.install(self.number, self._rules[1])
        return True
