"""A picture of a graph, through Graphviz. It shows no element's arguments, since some are keys."""

from collections.abc import Mapping
from contextlib import suppress

import graphviz

from enclavegw import Failure
from enclavegw.control import HandlerError, RouterControl
from enclavegw.graphs.flat import FlatGraph
from enclavegw.operating.status import kind_of

ENCLAVE_CALLERS = ("EnclaveESPEncap", "EnclaveESPDecap", "EnclaveIKEBridge", "EnclaveEndpoint", "ManualSA")
CAPTION = "Green elements are enclaves, or call into one."
ENCLAVE_STYLE = {"shape": "box3d", "style": "filled", "fillcolor": "#7fc97f", "penwidth": "2"}
CALLER_STYLE = {"style": "filled,rounded", "fillcolor": "#d5efd5"}


def read_counters(router: RouterControl, graph: FlatGraph) -> dict[str, list[str]]:
    counters: dict[str, list[str]] = {}
    for element, its_class in graph.classes.items():
        lines = counters[element] = []
        for handler in (
            ("backend", "protection_code", "ecalls") if its_class == "EnclaveESP" else ("count", "drops")
        ):
            with suppress(HandlerError):
                value = router.read(f"{element}.{handler}")
                if handler == "protection_code":
                    lines.append("real" if (kind := kind_of(value)) == "real" else kind.upper())
                elif value != "0" or handler != "drops":
                    lines.append(f"{handler} {value}")
    return counters


def _enclave_of(graph: FlatGraph, element: str) -> str | None:
    """Finds an element's EnclaveESP as Click does: in the element's own compound, and then in the enclosing
    ones."""
    scopes = element.split("/")[:-1]
    names = ("/".join([*scopes[:depth], graph.first_arguments[element]]) for depth in range(len(scopes), -1, -1))
    return next((name for name in names if graph.classes.get(name) == "EnclaveESP"), None)


def draw(graph: FlatGraph, counters: Mapping[str, list[str]]) -> graphviz.Digraph:
    picture = graphviz.Digraph(
        graph_attr={"label": CAPTION, "fontname": "sans", "newrank": "true"},
        node_attr={"shape": "box", "style": "rounded", "fontname": "sans", "fontsize": "10"},
        edge_attr={"fontname": "sans", "fontsize": "9"},
    )
    shown = {name: its for name, its in graph.classes.items() if its != "ControlSocket"}
    nodes = {name: f"n{number}" for number, name in enumerate(shown)}
    compounds: dict[str, graphviz.Digraph] = {}
    for name, its_class in shown.items():
        outer, _, inner = name.partition("/")
        if inner and outer not in compounds:
            compounds[outer] = graphviz.Digraph(
                f"cluster_{len(compounds)}", graph_attr={"label": graphviz.escape(outer), "color": "gray"}
            )
        anonymous = name.rpartition("/")[2].startswith(f"{its_class}@")
        lines = [*([] if anonymous else [inner or name]), its_class, *counters.get(name, [])]
        style = ENCLAVE_STYLE if its_class == "EnclaveESP" else CALLER_STYLE if its_class in ENCLAVE_CALLERS else {}
        label = graphviz.nohtml("\\n".join(map(graphviz.escape, lines)))
        (compounds[outer] if inner else picture).node(nodes[name], label, **style)
    for compound in compounds.values():
        picture.subgraph(compound)
    for source, output, input_, target in graph.connections:
        picture.edge(nodes[source], nodes[target], taillabel=str(output or ""), headlabel=str(input_ or ""))
    for name in graph.of_class(*ENCLAVE_CALLERS):
        if enclave := _enclave_of(graph, name):
            picture.edge(nodes[name], nodes[enclave], style="dashed", color="#2e8b2e", arrowhead="none")
    return picture


def render(picture: graphviz.Digraph, kind: str) -> bytes:
    try:
        content: bytes = picture.source.encode() if kind in ("dot", "gv") else picture.pipe(format=kind, quiet=True)
    except graphviz.ExecutableNotFound:
        raise Failure("the program dot is not installed; install graphviz, or write a .dot file") from None
    except graphviz.CalledProcessError as error:
        raise Failure(f"dot failed: {error.stderr.decode(errors='replace').strip()}") from None
    return content
