"""The routes that an endpoint of release 0.1.0 left in the main table."""

from ipaddress import IPv4Network, collapse_addresses

from enclavegw.iproute import ip

PROTOCOL = 173


def refused_subnets() -> frozenset[IPv4Network]:
    """Returns the subnets of those routes. While such an endpoint is running, it owns them, and this returns
    none."""
    routes = ip("-4", "route", "show", "protocol", PROTOCOL)
    if any("dev" in route for route in routes):
        return frozenset()
    return frozenset(
        collapse_addresses(IPv4Network(route["dst"].replace("default", "0.0.0.0/0")) for route in routes)
    )


def remove_routes() -> bool:
    """Returns whether there were any."""
    if found := bool(refused_subnets()):
        ip("-4", "route", "flush", "protocol", PROTOCOL)
    return found
