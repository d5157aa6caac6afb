"""Reads the [function.NAME] tables, and the chains that name them."""

from collections.abc import Collection

from enclavegw import Failure, rules, values
from enclavegw.site import schema, stages
from enclavegw.site.model import Function, Stage
from enclavegw.site.table import Table
from enclavegw.wire import limits

ACROSS_FLOWS = ("analyzer", "ratelimit")


def read_stages(root: Table) -> dict[str, tuple[Stage, Table]]:
    """Reads the functions without their rules."""
    found: dict[str, tuple[Stage, Table]] = {}
    for name, table in root.named(schema.FUNCTION):
        stage = table.build(Stage, name=name)
        if stage.kind == "balancer" and stage.instances > 1:
            table.fail("instances", "expected 1: a reply must meet the instance that translated its flow")
        for other, _ in found.values():
            if stages.address(other) == stages.address(stage):
                table.fail(None, f"its name is too like that of function {other.name}")
        found[name] = stage, table
    return found


def read_functions(root: Table) -> dict[str, Function]:
    functions, found = {}, read_stages(root)
    if (weight := sum(stages.weight(stage) for stage, _ in found.values())) > limits.FUNCTIONS:
        root.fail("function", f"their instances count as {weight}; no operator can allow over {limits.FUNCTIONS}")
    for name, (stage, table) in found.items():
        if "variables" in table and stage.kind != "ids":
            table.fail("variables", "only an ids has them")
        path = root.path.parent / table["rules"]
        try:
            _, compiled = rules.compile_file(path, stage.kind, table["variables"], chained=True)
        except Failure as failure:
            table.fail("rules", f"\n{failure}" if str(failure).startswith(str(path)) else str(failure))
        if compiled.decrypts_tls:
            _check_tls_inspection(root, table, name)
        for warning in compiled.warnings:
            table.warn("rules", warning, (name, warning))
        if left := len(compiled.skipped):
            table.warn("rules", f"{left} of its rules are left out; `enclavegw rules check` says why", (name, left))
        if stage.instances > 1 and stage.kind in ACROSS_FLOWS:
            table.warn("instances", "each counts and correlates only its own share of the flows", (name, "split"))
        functions[name] = Function(stage, compiled.count, compiled.body)
    return functions


def _check_tls_inspection(root: Table, function: Table, name: str) -> None:
    """The host sees which packets wait for keys, and handles the keys. Only the host of `tun` learns nothing by
    that (trust rule 8)."""
    setting = "`config unreadable_tls`"
    if name in chained_names(root):
        function.fail("rules", f"{setting} is for a client's chain; no program logs keys to a tunnel's")
    known = read_stages(root)
    for application, table in root.named(schema.APPLICATION):
        only_tun = set(table["program"]) == {"tun"} and not table["measurements"]
        if not only_tun and name in read_chain(table, "relay", known):
            function.fail(
                "rules",
                f"{setting} is only for tun; it would show the host when a program of application {application} "
                "makes a TLS handshake",
            )


def chained_names(root: Table) -> set[str]:
    """Returns the functions that are in a tunnel's chain. It reads no credential and no rules."""
    known = read_stages(root)
    tables = [table for _, table in root.named(schema.TUNNEL, strict=False)]
    return {name for table in tables for name in read_chain(table, "relay", known)}


def read_chain(table: Table, action: str, functions: Collection[str]) -> tuple[str, ...]:
    names = values.respelled(table["chain"], functions)
    if names and action != "relay":
        table.fail("chain", f'under {action} the host could lead packets around it; it needs action = "relay"')
    if len(names) > limits.CHAIN_LENGTH:
        table.fail("chain", f"expected at most {limits.CHAIN_LENGTH} functions")
    for name in names:
        if name not in functions:
            table.fail("chain", f"there is no [function.{name}]")
        if names.count(name) > 1:
            table.fail("chain", f"it has {name} twice")
    return tuple(names)
