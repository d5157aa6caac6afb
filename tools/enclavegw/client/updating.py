"""Putting a configuration into force in a client's router."""

from collections.abc import Callable, Sequence
from pathlib import Path

from enclavegw import Failure
from enclavegw.control import HandlerError, RouterControl
from enclavegw.graphs.client import element_of, rules_file
from enclavegw.site.model import Stage
from enclavegw.tenant.configuration import PublishedConfiguration


def install(
    router: RouterControl,
    folder: Path,
    running: Sequence[Stage],
    given: PublishedConfiguration,
    set_stages: Callable[[Sequence[Stage]], None],
    prefix: str = "",
) -> None:
    """New stages run beside the old ones, which carry the traffic until the enclave has linked the new chain. A
    stage that stays keeps its flows. `prefix` is put before each element's name."""
    wanted = list(given.rule_sets)
    try:
        for stage, rule_set in given.rule_sets.items():
            (folder / rules_file(stage)).write_bytes(rule_set)
        for handler in ("try_rules", "rules"):
            for stage in (one for one in wanted if one in running):
                router.write(f"{prefix}{element_of(stage)}.{handler}", rules_file(stage))
        if new := [stage for stage in wanted if stage not in running]:
            set_stages([*running, *new])
        router.write(f"{prefix}client.configure", " ".join([given.for_enclave.hex(), *map(element_of, wanted)]))
    except HandlerError as error:
        raise Failure(f"the configuration is refused: {error.reason}") from None
    if gone := [stage for stage in running if stage not in wanted]:
        set_stages(wanted)
        for stage in gone:
            (folder / rules_file(stage)).unlink(missing_ok=True)
