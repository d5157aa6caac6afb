"""`enclavegw alerts`."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, rules, say
from enclavegw.commands import options, standalone_function
from enclavegw.commands.tenant import add_key, read_key
from enclavegw.site import functions, stages
from enclavegw.site.reader import read_tenant
from enclavegw.tenant import keys, reports
from enclavegw.tenant.remote import Remote, logged_in
from enclavegw.tenant.rule_set import derive

DESCRIPTION = """Prints the alerts that the tenant's functions still have, as EVE-style lines of JSON. They leave
the enclaves encrypted, and only the tenant's key opens them. It asks all the stages of a site file; or, with
--element or --remote, one function that stands alone."""
POLL_INTERVAL = 1.0  # seconds
REQUEST_INTERVAL = 0.05  # which keeps within a port's limit

Connect = Callable[[], AbstractContextManager[Remote | standalone_function.Local]]


@dataclass
class _Source:
    name: str
    instance: int
    element: str
    secret: bytes
    last_error: str = ""

    def __post_init__(self) -> None:
        self.alerts = reports.Alerts(self.secret, self.instance)


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "alerts", run, "read the alerts and counters of a tenant's functions", DESCRIPTION
    )
    options.add_site(parser)
    add_key(parser)
    parser.add_argument("--function", metavar="NAME", help="only this one of the site file's")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--follow", action="store_true", help="stay, and print each as it comes, until Ctrl-C")
    mode.add_argument("--counters", action="store_true", help="print each instance's counters instead")
    standalone_function.add_arguments(parser, required=False)
    parser.add_argument(
        "--kind",
        type=options.checked(rules.parse_kind),
        default="ids",
        help="of one that stands alone; default: ids",
    )
    parser.add_argument("--name", default="rules", help="that its rules were pushed under")


def _sources_of_site(arguments: argparse.Namespace, key: Ed25519PrivateKey) -> tuple[list[_Source], Connect]:
    root, host, tenant = read_tenant(arguments.site, keys.raw(key.public_key()))
    chained = functions.chained_names(root)
    sources = [
        _Source(stage.name, instance, element, derive(key, "secret", stages.title(stage, tenant.gateway_name)))
        for stage, _ in functions.read_stages(root).values()
        for instance, element in enumerate(stages.elements(stage))
        if arguments.function in (None, stage.name) and stage.name in chained
    ]
    if not sources:
        raise Failure(f"no tunnel of {arguments.site} has a chain with {arguments.function or 'any function'}")
    assert host.provisioning is not None
    return sources, partial(logged_in, host.provisioning.address, key)


def _print(source: _Source, connect: Connect, counters: bool) -> None:
    def query(request_bytes: bytes) -> bytes:
        time.sleep(REQUEST_INTERVAL)
        with connect() as reporter:
            return reporter.report(source.element, request_bytes)

    origin = {"function": source.name, "instance": source.instance + 1}
    if counters:
        print(json.dumps(origin | reports.fetch(query, source.secret, source.instance).counters))
        return
    for _ in range(16):  # enough reports for all the alerts that an enclave keeps
        alerts, lost, more = source.alerts.read(query)
        if lost:
            say(f"{source.name}: {lost:,} alerts came before these, and have made way for them")
        print("".join(json.dumps(alert | origin) + "\n" for alert in alerts), end="", flush=True)
        if not more:
            break


def run(arguments: argparse.Namespace) -> None:
    key = read_key(arguments)
    connect: Connect
    if arguments.element or arguments.remote:
        sources = [_Source(arguments.name, 0, "", derive(key, "secret", f"{arguments.kind} {arguments.name}"))]
        connect = partial(standalone_function.connect, arguments, key)
    else:
        sources, connect = _sources_of_site(arguments, key)
    with suppress(*([KeyboardInterrupt] if arguments.follow else [])):
        while True:
            for source in sources:
                try:
                    _print(source, connect, arguments.counters)
                    source.last_error = ""
                except Failure as failure:
                    if source.last_error != str(failure):
                        say(f"{source.name}: {failure}")
                    source.last_error = str(failure)
            if not arguments.follow:
                break
            time.sleep(POLL_INTERVAL)
    if not arguments.follow and (failed := {source.name for source in sources if source.last_error}):
        raise Failure(f"not read: {', '.join(sorted(failed))}")
