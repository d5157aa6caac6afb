"""The options with which `init` and `import` describe the gateway's own interfaces."""

import argparse
from ipaddress import IPv4Interface

PORT_OPTIONS = ("outside", "inside", "gateway")


def side(text: str) -> dict[str, object]:
    interface, equals, address = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected INTERFACE=ADDRESS/LENGTH, such as eth0=198.51.100.1/24")
    return {"interface": interface, "address": address}


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--public-address", metavar="ADDRESS", help="what peers call, if a 1:1 NAT is in between")
    ports = parser.add_argument_group("port mode")
    for name, facing in (("outside", "the peers"), ("inside", "your hosts")):
        ports.add_argument(
            f"--{name}", type=side, metavar="INTERFACE=ADDRESS/LENGTH", help=f"the side that faces {facing}"
        )
    ports.add_argument("--gateway", metavar="ADDRESS", help="the next router on the outside")


def asks_for_ports(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, key) for key in PORT_OPTIONS)


def interface_of(side: dict[str, object], default: str) -> IPv4Interface:
    """Uses the default for a bad address, which is reported later with the file's other mistakes."""
    try:
        return IPv4Interface(str(side["address"]))
    except ValueError:
        return IPv4Interface(default)
