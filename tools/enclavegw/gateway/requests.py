"""What `up` does when `apply` or `swap` asks."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enclavegw import generate
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.local_tenant import LocalTenant
from enclavegw.gateway.processes import Gateway
from enclavegw.gateway.running import Operator
from enclavegw.graphs import flat
from enclavegw.site import effective, peer_names
from enclavegw.site.model import Host, Site

GRAPH_UNCHECKED = "; only a router can check the graph's classes and arguments"


def _host_of(plan: Site | Host) -> Host:
    return plan.host if isinstance(plan, Site) else plan


class Changes:
    """Each line is told before the next step is taken."""

    def __init__(self, gateway: Gateway, keeper: LocalTenant | Operator, site_file: Path) -> None:
        self._gateway, self._keeper, self._site_file = gateway, keeper, site_file.absolute()

    def __call__(self, request: dict[str, str]) -> Iterator[str]:
        return self._swap(request) if request.get("command") == "swap" else self._apply(request)

    def _apply(self, request: dict[str, str]) -> Iterator[str]:
        path = Path(request.get("site") or self._site_file)
        old, new = self._keeper.plan, generate.read_plan(path, peer_names.BRIEFLY)
        if path.resolve() != self._site_file.resolve():
            yield f"warning: a restart, or an `apply` with no file, goes back to {self._site_file}"
        running = self._gateway.graphs
        graphs = running.for_site_file(_host_of(new).graph, _host_of(old).graph)
        yield from (f"warning: {warning}" for warning in (new.warnings if isinstance(new, Site) else ()))
        lines = effective.changes(old, new)
        if graphs.own not in (None, running.own):
            lines.append(f"~ the graph, from {graphs.name}")
        if not lines and isinstance(new, Site) and generate.graph(new) != running.generated:
            lines.append("~ the generated graph, since an interface has changed")
        yield from lines
        self._keeper.check(new)
        if graphs.own is not None:
            graphs.check(self._gateway.driver, json.loads(generate.settings(new)))
        if lines and graphs.own is not None and generate.graph(new) != generate.graph(old):
            yield f"warning: the generated graph changes too, but {graphs.name} runs in its place; compare the two"
        if not lines:
            yield "nothing has changed"
        elif request.get("dry_run") == "yes":
            yield "nothing was applied, as this is a dry run" + (
                "" if graphs.own == running.own else GRAPH_UNCHECKED
            )
        else:
            yield self._keeper.apply(new, graphs)

    def _swap(self, request: dict[str, str]) -> Iterator[str]:
        def enclaves() -> set[str]:
            with self._gateway.router() as router:
                return set(flat.parse(router.read("flatconfig")).of_class("EnclaveESP"))

        with self._gateway.change() as change:
            before, graphs = enclaves(), GraphChoice(self._gateway.graphs.generated)
            if "graph" in request:
                graphs = replace(graphs, own=request["graph"], name=request.get("name", "the graph"))
            if graphs.running == self._gateway.graphs.running:
                self._gateway.run_graph(graphs, always=True)
            self._gateway.prepare(change, graphs)
            change.commit()
            self._gateway.converge()
            gone = sorted(before - enclaves())
        yield from (
            f"warning: the new graph has no EnclaveESP named {name}, so its SAs have ended" for name in gone
        )
        yield f"{graphs.name} is live"
