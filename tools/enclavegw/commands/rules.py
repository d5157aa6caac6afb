"""`enclavegw rules`: checking a function's rules, signing them, and giving them to an enclave that stands alone."""

import argparse
import json
import signal
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from enclavegw import Failure, files, rules, say, values, warn
from enclavegw.commands import options, standalone_function
from enclavegw.commands.tenant import trust_reader
from enclavegw.commands.trust_options import add_tenant_options
from enclavegw.installation import BACKENDS
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.rules.text import Compiled
from enclavegw.storing import store
from enclavegw.tenant import channel, keys, measurement, rule_set, transmit_keys
from enclavegw.tenant.manifest import new_version
from enclavegw.tenant.rule_set import Rules
from enclavegw.wire import limits
from enclavegw.wire.channel import CertificateScope, Role
from enclavegw.wire.function import RULE_SET_LABEL

DESCRIPTION = """For network functions. `check` says how many rules load, and why the rest do not. `sign` makes the
file that an element's RULES names. `push` attests a function that stands alone, and gives it its rules and its key
through a channel that ends inside it; `serve`, on the host, lets a tenant do that from afar. The rules of a chain's
stages go with `enclavegw provision`."""


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not value.strip():
        raise ValueError("expected NAME=VALUE")
    return name.strip().removeprefix("$"), value


def _add_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the rules, as text")
    parser.add_argument(
        "--kind",
        type=options.checked(rules.parse_kind),
        help=f"{', '.join(rules.KINDS)}; default: what the file looks like",
    )
    parser.add_argument(
        "--var",
        type=options.checked(_variable),
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable of Snort's, which holds over the file's own",
    )
    options.add_flag(parser, "--strict", "fail if any rule is left out")


def _add_signing(parser: argparse.ArgumentParser) -> None:
    _add_file(parser)
    add_tenant_options(parser, key="tenant.key")
    parser.set_defaults(key=Path("tenant.key"))
    standalone_function.add_epoch(parser)
    parser.add_argument(
        "--name",
        type=options.checked(values.matching(r"\w[\w.-]{0,63}", "up to 64 letters, digits, dots and dashes")),
        default="rules",
        help="tells functions of one kind apart: an enclave keeps the name of its first rules; default: rules",
    )
    parser.add_argument(
        "--version",
        type=options.checked(values.whole_number(1, 2**63 - 1)),
        help="it must rise; default: the time, in milliseconds",
    )


def register(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "rules", help="check, sign and deliver a network function's rules", description=DESCRIPTION
    )
    actions = parser.add_subparsers(required=True, metavar="ACTION", title="actions")

    parser = options.add_command(actions, "check", check, "say how many rules load, and why the rest do not")
    _add_file(parser)
    options.add_flag(parser, "--json", "print one JSON object")

    parser = options.add_command(actions, "sign", sign, "make a signed rule set, from rules or from an earlier one")
    _add_signing(parser)
    options.add_file(parser, "--out", "default: the file's name, ending in .signed")
    options.add_flag(parser, "--encrypt", "for an enclave that has had a `push` under this name")
    options.add_flag(parser, "--accept-key-reuse", "for a lab: sign MACsec keys, which the host can reload")

    parser = options.add_command(actions, "push", push, "attest a function, and give it its rules and its key")
    _add_signing(parser)
    standalone_function.add_arguments(parser)

    parser = options.add_command(
        actions, "serve", serve, "open a provisioning port for one function, until Ctrl-C", long_running=True
    )
    parser.add_argument("element", help="its name in the graph")
    parser.add_argument(
        "--listen", type=options.checked(values.port), required=True, metavar="ADDRESS[:PORT]", help="of this host"
    )
    parser.add_argument(
        "--tenant", type=options.checked(values.public_key), required=True, metavar="KEY", help="its public key"
    )
    options.add_gateway_location(parser, with_socket=True)


def _compile(arguments: argparse.Namespace) -> tuple[str, Compiled]:
    kind, compiled = rules.compile_file(arguments.file, arguments.kind, dict(arguments.var))
    warn(*compiled.warnings)
    return kind, compiled


def _summary(kind: str, compiled: Compiled) -> str:
    total = compiled.count + len(compiled.skipped)
    return f"{compiled.count:,} of {total:,} {kind} rules load" + (
        f" ({compiled.count * 1000 // total / 10}%)" if compiled.skipped else ""
    )


def _check_strict(arguments: argparse.Namespace, compiled: Compiled) -> None:
    if arguments.strict and compiled.skipped:
        raise Failure(f"{len(compiled.skipped):,} rules are left out, and --strict is given")


def check(arguments: argparse.Namespace) -> None:
    kind, compiled = _compile(arguments)
    if arguments.json:
        left_out = list(map(vars, compiled.skipped))
        print(json.dumps({"kind": kind, "loaded": compiled.count, "left_out": left_out}, indent=2))
    else:
        for one in compiled.skipped:
            print(one)
        print("\n" * bool(compiled.skipped) + _summary(kind, compiled))
        for reason, count in Counter(one.reason for one in compiled.skipped).most_common():
            print(f"{count:7,} left out: {reason}")
    _check_strict(arguments, compiled)


def _compile_to_sign(arguments: argparse.Namespace) -> tuple[str, Compiled]:
    kind, compiled = _compile(arguments)
    _check_strict(arguments, compiled)
    if compiled.skipped:
        warn(f"{len(compiled.skipped):,} rules are left out; `enclavegw rules check` says why")
    return kind, compiled


def _read_signed(path: Path) -> bytes:
    """Returns nothing unless the file is a signed rule set."""
    with suppress(ValueError):
        if (content := files.read_bytes(path, limits.RULE_SET_SIZE)).startswith(RULE_SET_LABEL):
            return content
    return b""


def _earlier_scopes(scope: CertificateScope) -> list[CertificateScope]:
    epochs = {0, max(scope.epoch - 1, 0), scope.epoch}
    return [CertificateScope(epoch, simulated) for epoch in epochs for simulated in (False, True)]


def sign(arguments: argparse.Namespace) -> None:
    key, scope = keys.read_tenant_key(arguments.key), standalone_function.scope_of(arguments)
    out = arguments.out or arguments.file.with_suffix(".signed")
    with suppress(FileNotFoundError), out.open("rb") as old:
        if old.read(len(RULE_SET_LABEL)) not in (RULE_SET_LABEL, b""):
            raise Failure(f"{out} is not a signed rule set, so it is not overwritten; --out names another")
    if earlier := _read_signed(arguments.file):
        title, body, was_encrypted = rule_set.read_stored(key, earlier, _earlier_scopes(scope))
        arguments.encrypt |= was_encrypted
        has_keys, summary = title.startswith("macsec "), "its rules are unchanged"
    else:
        kind, compiled = _compile_to_sign(arguments)
        title, body = f"{kind} {arguments.name}", compiled.body
        has_keys, summary = compiled.has_keys, _summary(kind, compiled)
    if has_keys and arguments.encrypt:
        raise Failure("a file can be loaded twice, and its keys then repeat nonces; `rules push` keeps them secret")
    if has_keys and not arguments.accept_key_reuse:
        raise Failure(
            "the host could read these keys, and each restart would repeat nonces; use `rules push`, "
            "or in a lab give --accept-key-reuse"
        )
    try:
        builds = measurement.read_measurements(arguments.measurements)
    except Failure:
        if arguments.measurements:
            raise
        builds = {}  # they load all the same, and only cannot be upgraded
    named = measurement.select(
        builds, "function", ["sgx"] if arguments.encrypt and not arguments.accept_simulated else BACKENDS
    )
    version = arguments.version or new_version()
    store(out, Rules.of(key, title, body, scope).stored(key, version, named, arguments.encrypt), secret=has_keys)
    print(f"{out}: version {version}, {'' if arguments.encrypt else 'not '}encrypted; {summary}")


def push(arguments: argparse.Namespace) -> None:
    key, (kind, compiled) = keys.read_tenant_key(arguments.key), _compile_to_sign(arguments)
    trust = trust_reader(arguments)()
    scope = standalone_function.scope_of(arguments)
    given = Rules.of(key, f"{kind} {arguments.name}", compiled.body, scope)
    with standalone_function.connect(arguments, key) as function:
        statement = channel.attest(function.exchange, Role.FUNCTION)
        trust.verify(statement.evidence)
        ours = (statement.tenant, statement.gateway) == (keys.raw(key.public_key()), given.title)
        version = arguments.version or new_version(statement.version if ours else 0)
        manifest = given.manifest(key, version, trust.accepted("function"))
        opened = channel.Channel(function.exchange, key, Role.FUNCTION, given.title, manifest, trust)
        if compiled.transmit_keys:
            transmit_keys.claim(arguments.key, compiled.transmit_keys, opened.enclave_key)
        opened.deliver("", False, given.provisions, version, scope)
    print(f"{given.title}: version {version} is in force; {_summary(kind, compiled)}; {opened.enclave.summary}")


def serve(arguments: argparse.Namespace) -> None:
    function, quoter = standalone_function.on_this_host(arguments, arguments.tenant)
    port = ProvisioningPort(arguments.listen, {arguments.tenant: function}.get, quoter)
    with closing(port), suppress(KeyboardInterrupt):
        say(f"the tenant reaches {arguments.element} at {arguments.listen}")
        while True:
            signal.pause()
