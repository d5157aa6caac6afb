"""The commands for graphs: `swap`, `read`, `write` and `graph`. They work on any router, whoever started it."""

import argparse
import sys
from pathlib import Path

from enclavegw import Failure, as_failure
from enclavegw.commands import options
from enclavegw.commands.apply import send_to_gateway
from enclavegw.control import NO_SUCH_HANDLER, HandlerError
from enclavegw.gateway.graph_choice import describe_refusal
from enclavegw.graphs import flat
from enclavegw.installation import DRIVERS, Installation
from enclavegw.operating.gateway_client import NotRunning
from enclavegw.run_folder import ROUTER_SOCKET
from enclavegw.storing import store
from enclavegw.terminal import progress

SWAP = """Hot-swaps a graph of your own into a running router. If it is refused, the old one runs on. Under `up`
it stays through `apply` and through restarts of the router, and the agent finds its EnclaveIKEBridge by any
name."""
READ = "Prints the values of handlers. `list` gives the elements, and ELEMENT.handlers gives an element's handlers."
WRITE = "Writes to a handler."
GRAPH = """Draws a .click file, or the running graph with its counters, through Graphviz. Enclaves are marked. No
element's arguments are shown, since some are keys."""
PICTURES = ("svg", "png", "pdf", "dot", "gv")


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "swap", swap, "hot-swap a graph of your own in", SWAP)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("file", type=Path, nargs="?", help="a .click file")
    which.add_argument("--generated", action="store_true", help="go back to the site file's generated graph")
    options.add_gateway_location(parser, with_socket=True)

    parser = options.add_command(commands, "read", read, "read handlers", READ)
    parser.add_argument("handlers", nargs="+", metavar="HANDLER", help="such as esp.sas")
    options.add_gateway_location(parser, with_socket=True)

    parser = options.add_command(commands, "write", write, "write to a handler", WRITE)
    parser.add_argument("handler", help="such as counter.reset")
    parser.add_argument("value", nargs="*", help="or - for standard input, which keeps a key off the command line")
    options.add_gateway_location(parser, with_socket=True)

    parser = options.add_command(commands, "graph", graph, "draw a graph", GRAPH)
    parser.add_argument("file", type=Path, nargs="?", help="a .click file; default: the running graph")
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        metavar="FILE",
        help="a .svg, .png, .pdf or .dot file; default: DOT, on standard output",
    )
    parser.add_argument(
        "--driver", choices=DRIVERS, help="whose tool reads the file; default: fastclick if the build found it"
    )
    options.add_gateway_location(parser, with_socket=True)


def swap(arguments: argparse.Namespace) -> None:
    gateway_client, name = options.gateway_client(arguments), str(arguments.file)
    own = {} if arguments.generated else {"graph": flat.read_text(arguments.file), "name": name}
    try:
        if gateway_client.router_socket.name == ROUTER_SOCKET or not own:
            send_to_gateway(gateway_client, {"command": "swap", **own})
            return
    except NotRunning:
        if not own:
            raise
    if not any(match[0] != ";" for match in flat.TOKEN.finditer(own["graph"]) if not match["skip"]):
        raise Failure(f"{name} is empty, and would end every SA")
    with gateway_client.router() as router:
        try:
            router.hot_swap(own["graph"])
        except HandlerError as error:
            if error.status == NO_SUCH_HANDLER:
                raise Failure("the router was started without -R, and takes no other graph") from None
            raise Failure(describe_refusal(name, error)) from None
    print(f"{name} is live")


def read(arguments: argparse.Namespace) -> None:
    with options.gateway_client(arguments).router() as router:
        values = [router.read_whole(handler) for handler in arguments.handlers]
    for handler, value in zip(arguments.handlers, values, strict=True):
        print(value if len(values) == 1 else f"{handler}:" + ("\n" if "\n" in value else " ") + value)
    if any(value.startswith("error: ") for value in values):  # a read handler has no other way to fail
        raise SystemExit(1)


def write(arguments: argparse.Namespace) -> None:
    value = sys.stdin.read().removesuffix("\n") if arguments.value == ["-"] else " ".join(arguments.value)
    with options.gateway_client(arguments).router() as router:
        router.write(arguments.handler, value)


def graph(arguments: argparse.Namespace) -> None:
    from enclavegw.operating import drawing  # its library is slow to load

    kind = arguments.out.suffix[1:].lower() if arguments.out else "dot"
    if kind not in PICTURES:
        raise Failure(f"--out: expected a name that ends in .{', .'.join(PICTURES)}")
    if arguments.file:
        driver = Installation.find().driver(arguments.driver)
        picture = drawing.draw(flat.expand(flat.read_text(arguments.file), driver, str(arguments.file)), {})
    else:
        with options.gateway_client(arguments).router() as router:
            live = flat.parse(router.read("flatconfig"))
            picture = drawing.draw(live, drawing.read_counters(router, live))
    with progress("drawing"):
        content = drawing.render(picture, kind)
    if arguments.out is None:
        sys.stdout.buffer.write(content)
        return
    with as_failure(OSError, f"cannot write {arguments.out}: "):
        store(arguments.out, content)
