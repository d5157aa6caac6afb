"""`enclavegw alerts`."""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure, rules, say, warn
from enclavegw.commands import options, standalone_function
from enclavegw.commands.tenant import add_provisioning, read_key
from enclavegw.commands.tenant_view import TenantView, read_views
from enclavegw.site.model import Stage
from enclavegw.tenant import confirmation
from enclavegw.tenant.parallel import in_background
from enclavegw.tenant.reports import PERIODIC_SIZE, Reporter
from enclavegw.tenant.rule_set import derive
from enclavegw.tenant.targets import Target
from enclavegw.wire import limits

DESCRIPTION = """Prints the alerts that the tenant's functions still have, as EVE-style lines of JSON. They leave
the enclaves encrypted, and only the tenant's key opens them. It asks all the stages of a site file; or, with
--element or --remote, one function that stands alone."""
POLL_INTERVAL, SETTLE_SECONDS = 1.0, 5.0  # seconds


@dataclass
class _Source:
    name: str
    instance: int
    reach: Callable[[], Reporter]
    machine: Target | None = None  # none for a function that stands alone
    random_id: int | None = None
    next_alert: int = 0
    last_error: str = ""
    behind: bool = False

    @property
    def origin(self) -> dict[str, object]:
        """The keys that each of its lines gets."""
        place = {"gateway": self.machine.label, "machine": self.machine.machine} if self.machine else {}
        return {"function": self.name, "instance": self.instance + 1} | {key: it for key, it in place.items() if it}

    def __str__(self) -> str:
        return f"{self.name} at {self.machine}" if self.machine and not self.machine.is_sole_gateway else self.name


def _parse_report_size(text: str) -> int:
    least, most = PERIODIC_SIZE >> 10, limits.REPORT_SIZE >> 10
    if not (text.isdecimal() and least <= int(text) <= most):
        raise ValueError(f"expected a number of kilobytes from {least} to {most}")
    return int(text) << 10


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "alerts", run, "read the alerts and counters of a tenant's functions", DESCRIPTION
    )
    add_provisioning(parser)
    parser.add_argument("--function", metavar="NAME", help="only this one of the site file's")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--follow", action="store_true", help="stay, and print each as it comes, until Ctrl-C")
    mode.add_argument("--counters", action="store_true", help="print each instance's counters instead")
    parser.add_argument(
        "--report-size",
        type=options.checked(_parse_report_size),
        default=PERIODIC_SIZE,
        metavar="KB",
        help=f"what --follow fetches from each function each second; default: {PERIODIC_SIZE >> 10}",
    )
    standalone_function.add_arguments(parser, required=False)
    parser.add_argument(
        "--kind",
        type=options.checked(rules.parse_kind),
        default="ids",
        help="of one that stands alone; default: ids",
    )
    parser.add_argument("--name", default="rules", help="that its rules were pushed under")
    standalone_function.add_epoch(parser)


def _reach_stage(view: TenantView, machine: Target, said: set[str], stage: Stage, instance: int) -> Reporter:
    """After a stage's restart, the SAs through the earlier enclave stay for a moment."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        time.sleep(confirmation.REQUEST_INTERVAL)
        status, warnings = view.fetch(machine)
        named = status.stage(stage.name, instance)
        if status.esp_confirms and named and named.sole:
            break
        if time.monotonic() > deadline:
            raise Failure("the gateway cannot show which enclave carries its traffic", Code.NOT_READY)
        time.sleep(0.2)
    if named.replacements:
        warnings.append(
            f"{stage.name}: its enclave has been replaced ({named.replacements} in all), with its alerts"
        )
    warn(*(one for one in warnings if one not in said))
    said.update(warnings)
    return confirmation.Stages(machine, view.key, status).reporter(stage, instance)


def _sources_of_site(arguments: argparse.Namespace) -> list[_Source]:
    """A standby machine is asked too, since it may have alerts from when it was active."""
    said = set[str]()
    sources = [
        _Source(stage.name, instance, partial(_reach_stage, view, machine, said, stage, instance), machine)
        for view in read_views(arguments)
        for machine in view.machines
        for stage in view.chained()
        for instance in range(stage.instances)
        if arguments.function in (None, stage.name)
    ]
    if not sources:
        raise Failure(f"no tunnel of {arguments.site} has a chain with {arguments.function or 'any function'}")
    return sources


def _standalone_source(arguments: argparse.Namespace, key: Ed25519PrivateKey) -> _Source:
    def query(request: bytes) -> bytes:
        time.sleep(confirmation.REQUEST_INTERVAL)
        with standalone_function.connect(arguments, key) as function:
            return function.report("", request)

    secret = derive(key, "secret", f"{arguments.kind} {arguments.name}", standalone_function.scope_of(arguments))
    return _Source(arguments.name, 0, partial(Reporter, query, secret))


def _print(source: _Source, counters: bool, report_size: int) -> None:
    reporter, origin = source.reach(), source.origin
    if counters:
        print(json.dumps(origin | reporter.counters()) + "\n", end="", flush=True)
        return
    found = [] if source.random_id is None else [reporter.next_alerts(source.next_alert, report_size)]
    if not found or found[0].random_id != source.random_id:
        found, source.next_alert = reporter.all_alerts(), 0
    source.random_id = found[0].random_id
    for report in (one for one in found if one.random_id == source.random_id):
        if (lost := report.first - source.next_alert) > 0:
            say(f"{source}: {lost:,} alerts came before these, and have made way for them")
        print("".join(json.dumps(alert | origin) + "\n" for alert in report.alerts), end="", flush=True)
        source.next_alert = report.next
    waiting = found[-1].total - found[-1].next
    if waiting and not source.behind:
        say(f"{source}: {waiting:,} alerts wait for later reports; with --report-size, more fit in each")
    source.behind = waiting > 0


def _read_machine(arguments: argparse.Namespace, sources: list[_Source]) -> None:
    while True:
        for source in sources:
            try:
                _print(source, arguments.counters, arguments.report_size)
                source.last_error = ""
            except Failure as failure:
                if source.last_error != str(failure):
                    say(f"{source}: {failure}")
                source.last_error = str(failure)
        if not arguments.follow:
            return
        time.sleep(POLL_INTERVAL)


def run(arguments: argparse.Namespace) -> None:
    standalone = arguments.element or arguments.remote
    sources = [_standalone_source(arguments, read_key(arguments))] if standalone else _sources_of_site(arguments)
    readers = [
        in_background(_read_machine, arguments, list(its)) for _, its in groupby(sources, lambda one: one.machine)
    ]
    with suppress(*([KeyboardInterrupt] if arguments.follow else [])):
        for reader in as_completed(readers):
            reader.result()
    if not arguments.follow and (failed := {str(source) for source in sources if source.last_error}):
        raise Failure(f"not read: {', '.join(sorted(failed))}")
