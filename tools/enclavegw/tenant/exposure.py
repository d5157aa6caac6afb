"""What the gateway's host can see of each tunnel, even on SGX hardware. The tenant is told before it provisions."""

from collections import defaultdict
from collections.abc import Iterable

from enclavegw.site import schema
from enclavegw.site.model import Application, Endpoint
from enclavegw.site.table import Table

MAX_NAMES = 100  # on one line
SEEN = {
    "terminate": 'the host reads and can change all the traffic, since the action is "terminate"; "relay" hides it',
    "forward": "the host sees each packet's inner destination, size and time, and no content",
    "relay": "the host sees each packet's endpoint, size and time, and no content",
}


def actions_in(root: Table) -> dict[str, str]:
    """Reads each tunnel's action, and no credential."""
    tables = dict(root.named(schema.TUNNEL, strict=False))
    by_name = {name.lower(): table for name, table in tables.items()}
    return {
        name: by_name.get((table["backup_for"] or "").lower(), table)["action"] for name, table in tables.items()
    }


def describe(
    actions: dict[str, str], endpoints: Iterable[Endpoint], applications: Iterable[Application]
) -> list[str]:
    by_action, lines = defaultdict(list), []
    for name, action in actions.items():
        by_action[action].append(name)
    for action, names in by_action.items():
        for start in range(0, len(names), MAX_NAMES):
            some = names[start : start + MAX_NAMES]
            lines.append(f"tunnel{'s' * (len(some) > 1)} {', '.join(some)}: {SEEN[action]}")
    for endpoint in endpoints:
        if endpoint.program and endpoint.arguments is None:
            lines.append(
                f"endpoint {endpoint.name}: its host chooses the program's arguments; `arguments` fixes them"
            )
    for one in applications:
        lines.append(f"application {one.name}: the host reads and can change its traffic with the inside network")
    return lines
