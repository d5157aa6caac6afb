"""What `up` does when `apply` or `swap` asks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enclavegw import generate, keepalived
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.running import RunningGateway
from enclavegw.gateway.upgrade.handing_over import HandingOver
from enclavegw.graphs import flat
from enclavegw.site import effective, peer_names
from enclavegw.site.model import Site

GRAPH_UNCHECKED = "; only a router can check the graph's classes and arguments"


class RequestHandler:
    """Yields the lines of the answer. Each line is sent before the next step is taken."""

    def __init__(
        self, processes: GatewayProcesses, gateway: RunningGateway, site_file: Path, handing_over: HandingOver
    ) -> None:
        self._handing_over = handing_over
        self._processes, self._gateway, self._site_file = processes, gateway, site_file.absolute()

    def __call__(self, request: dict[str, str]) -> Iterator[str]:
        if request.get("command") == "upgrade":
            return self._handing_over.upgrade(request["program"], float(request["timeout"]))
        self._processes.refuse_if_outdated()
        return self._on_swap(request) if request.get("command") == "swap" else self._on_apply(request)

    def _on_apply(self, request: dict[str, str]) -> Iterator[str]:
        path = Path(request.get("site") or self._site_file)
        old, new = self._gateway.plan, generate.read_plan(path, peer_names.SHORT_TIMEOUT)
        if path.resolve() != self._site_file.resolve():
            yield f"warning: a restart, or an `apply` with no file, goes back to {self._site_file}"
        running = self._processes.graphs
        graphs = running.for_site_file(generate.host_of(new).graph, generate.host_of(old).graph)
        yield from (f"warning: {warning}" for warning in generate.warnings_of(new))
        lines = effective.changes(old, new)
        if graphs.own not in (None, running.own):
            lines.append(f"~ the graph, from {graphs.name}")
        if not lines and isinstance(new, Site) and generate.graph(new) != running.generated:
            lines.append("~ the generated graph, since an interface has changed")
        yield from lines
        was, now = ((one.standby, keepalived.moving_addresses(one)) for one in map(generate.host_of, (old, new)))
        if was != now and now[0]:
            yield "warning: keepalived's file changes too; run `enclavegw keepalived`, and reload keepalived"
        self._gateway.check(new)
        if graphs.own is not None:
            graphs.check(self._processes.supervisor.driver, generate.settings(new))
        if lines and graphs.own is not None and generate.graph(new) != generate.graph(old):
            yield f"warning: the generated graph changes too, but {graphs.name} runs in its place; compare the two"
        if not lines:
            yield "nothing has changed"
        elif request.get("dry_run") == "yes":
            yield "nothing was applied, as this is a dry run" + (
                "" if graphs.own == running.own else GRAPH_UNCHECKED
            )
        else:
            yield self._gateway.apply(new, graphs)

    def _on_swap(self, request: dict[str, str]) -> Iterator[str]:
        def enclaves() -> set[str]:
            with self._processes.router() as router:
                return set(flat.parse(router.read("flatconfig")).of_class("EnclaveESP"))

        with self._processes.change() as change:
            before, graphs = enclaves(), GraphChoice(self._processes.graphs.generated)
            if "graph" in request:
                graphs = replace(graphs, own=request["graph"], name=request.get("name", "the graph"))
            if graphs.running == self._processes.graphs.running:
                self._processes.run_graph(graphs, always=True)
            self._processes.prepare(change, graphs)
            change.commit()
            self._processes.converge()
            gone = sorted(before - enclaves())
        yield from (
            f"warning: the new graph has no EnclaveESP named {name}, so its SAs have ended" for name in gone
        )
        yield f"{graphs.name} is live"
