"""The graph that a gateway runs: the generated one, or the operator's own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enclavegw import Failure
from enclavegw.graphs import flat
from enclavegw.installation import Driver


@dataclass(frozen=True)
class GraphChoice:
    generated: str = ""
    own: str | None = None  # the operator's graph, which runs in place of the generated one
    name: str = "the generated graph"

    @property
    def running(self) -> str:
        return self.generated if self.own is None else self.own

    def check(self, driver: Driver, settings: dict[str, Any]) -> None:
        """Checks that the operator's own graph has the bridges that the agent needs. The router checks the rest."""
        if self.own is None:
            return
        bridges = flat.expand(self.own, driver, self.name).of_class("EnclaveIKEBridge")
        if "tenants" not in settings and len(bridges) != 1:
            raise Failure(f"{self.name}: expected one EnclaveIKEBridge, for the agent; it has {len(bridges)}")
        for name, tenant in settings.get("tenants", {}).items():
            if tenant["bridge"] not in bridges:
                raise Failure(
                    f"{self.name}: expected {tenant['bridge']} for tenant {name}, as when it is generated"
                )

    def for_site_file(self, path: Path | None, before: Path | None) -> "GraphChoice":
        """Returns the choice for a site file whose `graph` key is `path` and was `before`. A graph from `swap`
        stays while the file names none."""
        if path is not None:
            return GraphChoice(self.generated, flat.read_text(path), str(path))
        return self if before is None else GraphChoice(self.generated)


def describe_refusal(name: str, failure: Failure) -> str:
    lines = [line for line in str(failure).splitlines() if not line.startswith("Write handler")] or [str(failure)]
    return f"the router refused {name}, and runs on as before:\n" + "\n".join(lines).replace("config:", f"{name}:")
