"""The stages that a tenant's settings ask for, and their rule sets, which the host can neither read nor change."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from enclavegw import Failure, rules, values
from enclavegw.control import HandlerError, RouterControl
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.graphs.gateway import rules_file
from enclavegw.site import stages
from enclavegw.site.host import element_name
from enclavegw.site.model import Stage, Tenant
from enclavegw.transaction import Transaction
from enclavegw.wire import limits


def _read_stage(entry: Any) -> Stage:
    if not re.fullmatch(r"\w[\w.-]{0,63}", entry["name"], re.ASCII) or entry["kind"] not in rules.CHAINED:
        raise ValueError
    instances = values.whole_number(1, limits.INSTANCES)(len(entry["stages"]))
    return Stage(entry["name"], entry["kind"], instances, values.whole_number(1, limits.ENTRIES)(entry["capacity"]))


def read_stages(tenant: Tenant, settings: Any) -> dict[Stage, bytes]:
    """Returns each stage with its rule set. Stages go into the graph, so every value is checked."""
    try:
        found = {
            _read_stage(entry): base64.b64decode(entry["rules"], validate=True)
            for entry in settings.get("functions", [])
        }
    except (ValueError, KeyError, TypeError):
        raise Failure(
            "settings: expected functions, each with a name, a kind, stages, a capacity and rules"
        ) from None
    if len(set(map(stages.address, found))) != len(found):
        raise Failure("settings: expected functions whose names differ")
    if (weight := sum(map(stages.weight, found))) > tenant.max_functions:
        raise Failure(
            f"the functions' instances count as {weight}, and the operator allows {tenant.max_functions}, "
            f"by max_functions under [tenant.{tenant.name}]"
        )
    return found


def without_rules(settings: str) -> str:
    """Returns the settings without the rule sets, which the agent does not need."""
    content = json.loads(settings)
    for entry in content.get("functions", []):
        del entry["rules"]
    return json.dumps(content) if "functions" in content else settings


def prepare(
    change: Transaction, processes: GatewayProcesses, tenant: Tenant, rule_sets: Mapping[Stage, bytes]
) -> None:
    """A new stage gets its rules file at once, since the trial graph reads it. A running stage only tests its new
    rules."""
    for stage, rule_set in rule_sets.items():
        name = rules_file(tenant, stage)
        draft = change.store(processes.folder / name, rule_set)
        if name not in processes.files:
            change.on_refusal(partial(processes.drop_files, [name]))
            processes.files = {**processes.files, name: rule_set}
            (processes.folder / name).unlink(missing_ok=True)
            (processes.folder / name).hardlink_to(draft)
        _write(processes, tenant, stage, "try_rules", draft.name)


def load(processes: GatewayProcesses, tenant: Tenant, rule_sets: Mapping[Stage, bytes]) -> None:
    """Has the running stages load their rules from the committed files."""
    processes.files = {**processes.files, **{rules_file(tenant, stage): its for stage, its in rule_sets.items()}}
    with suppress(OSError):  # the next router reads the files itself
        for stage in rule_sets:
            _write(processes, tenant, stage, "rules", rules_file(tenant, stage))


def _write(processes: GatewayProcesses, tenant: Tenant, stage: Stage, handler: str, file: str) -> None:
    with processes.router() as router:
        try:
            for element in _running_elements(router, tenant, stage):
                router.write(f"{element}.{handler}", file)
        except HandlerError as error:
            raise Failure(f"function {stage.name} refuses its rules: {error.reason}", error.code) from None


def _running_elements(router: RouterControl, tenant: Tenant, stage: Stage) -> list[str]:
    names = [f"{element_name(tenant.name)}/{element}" for element in stages.elements(stage)]
    running = []
    for name in names:
        with suppress(HandlerError):
            router.read(f"{name}.backend")
            running.append(name)
    return running


def why_not_ready(router: RouterControl, tenant: Tenant, stage: Stage) -> str | None:
    """Returns why the stage does not pass packets yet, or None if it does."""
    for element in stages.elements(stage):
        try:
            state = router.read_json(f"{element_name(tenant.name)}/{element}.rules")
        except (HandlerError, ValueError):
            return f"the graph has no working {element}"
        if not state["linked"]:
            return "the agent has not linked it"
        if state["waiting"] or not state["ready"]:
            return str(state["waiting"]) or "its rules are older than the policy"
    return None
