"""Reads the [endpoint.NAME] tables, and the tunnels' keys that refer to them."""

from collections.abc import Sequence
from ipaddress import IPv4Network

from enclavegw import values
from enclavegw.site import credentials, schema
from enclavegw.site.model import Endpoint, Listening, Tunnel
from enclavegw.site.network import Network
from enclavegw.site.table import Table
from enclavegw.wire import limits
from enclavegw.wire.algorithms import ALGORITHMS

MAX_TUNNELS_PER_ENDPOINT = 64


def read_endpoints(root: Table, network: Network, only: str | None = None) -> dict[str, Endpoint]:
    """With `only`, just that endpoint's token is read, since a VM has no other."""
    endpoints: dict[str, Endpoint] = {}
    for name, table in root.named(schema.ENDPOINT):
        address = table["address"]
        for other in endpoints.values():
            if other.address == address:
                table.fail("address", f"endpoint {other.name} has it too")
        if (inside := network.inside_address) is None:
            table.fail(
                None,
                'it needs the gateway\'s address on its network, as inside = { address = "10.1.0.1" } under '
                "[tenant.NAME]",
            )
        if address == inside.ip:
            table.fail("address", "expected the VM's address, not the gateway's")
        if not network.reaches_inside(IPv4Network(address)):
            table.fail("address", f"it is not on {inside.network}, so the inside needs a gateway")
        token = b""
        if only in (None, name) and "token_file" in table:
            token = table.load("token_file", lambda file: credentials.read_shared_key(root.path.parent / file))
        if token and credentials.guessable(token):
            table.fail("token_file", "the token could be guessed; `enclavegw keygen --psk FILE` makes a good one")
        if token and any(token == other.token for other in endpoints.values()):
            table.fail("token_file", "another endpoint has this token, and could pose as this one")
        port = table.get("provisioning", values.port(str(address)))
        listening = Listening(port, table.get("listen", port))
        if table["program"] == "tun":
            table.fail("program", "leave it out for a TUN device")
        if "arguments" in table and not table["program"]:
            table.fail("arguments", "it needs a program")
        endpoints[name] = table.build(Endpoint, name=name, provisioning=listening, token=token)
    return endpoints


def read_path(table: Table, endpoints: dict[str, Endpoint]) -> tuple[str, tuple[str, ...]]:
    """Returns a tunnel's action and endpoints. The default endpoints are all that lie in its local subnets."""
    action = table["action"]
    subnets = table["local_subnets"] if endpoints and "device" not in table else ()
    within = [name for name, one in endpoints.items() if any(one.address in subnet.network for subnet in subnets)]
    if action == "terminate":
        if "endpoints" in table:
            table.fail(
                "endpoints", 'they would not be used, and the host would see the plaintext; add action = "relay"'
            )
        if within and "action" not in table:
            table.fail(None, f'endpoint {within[0]} is in local_subnets, so expected an action, such as "relay"')
        return action, ()
    if "device" in table:
        table.fail("action", f"expected terminate, since {action} leaves no plaintext for a device")
    for key in ("local_subnets", "remote_subnets"):
        if any(subnet.network.version != 4 for subnet in table[key]):
            table.fail(key, f"expected IPv4 with {action}, since endpoints have no IPv6")
    names = values.respelled(table.get("endpoints", within), endpoints)
    if not names:
        table.fail("action", f"{action} needs an [endpoint.NAME] whose address is in local_subnets")
    for name in names:
        if name not in endpoints:
            table.fail("endpoints", f"there is no [endpoint.{name}]")
        if name not in within:
            table.fail("endpoints", f"{name} is at {endpoints[name].address}, which is not in local_subnets")
    return action, tuple(dict.fromkeys(names))


class Hops:
    """Counts the pairs of a tunnel and an endpoint, and checks each tunnel against those before it."""

    def __init__(self) -> None:
        self._tunnels: dict[str, list[Tunnel]] = {}
        self.count = 0

    def add(self, table: Table, tunnel: Tunnel) -> None:
        if tunnel.endpoints and any(ALGORITHMS["null"] in offer for offer in tunnel.esp.offers):
            table.fail("esp", f"null does not encrypt, so {tunnel.action} would hide nothing")
        if tunnel.backup_for:
            return
        self.count += len(tunnel.endpoints)
        if self.count > limits.HOPS:
            table.fail("endpoints", f"expected at most {limits.HOPS} pairs of an endpoint and a tunnel")
        compared = set()
        for endpoint in tunnel.endpoints:
            others = self._tunnels.setdefault(endpoint, [])
            if len(others) == MAX_TUNNELS_PER_ENDPOINT:
                table.fail(
                    "endpoints", f"{endpoint} is in {MAX_TUNNELS_PER_ENDPOINT} tunnels already, which is the most"
                )
            for other in others:
                # If one hop were missing, its packets would go to the other's peer.
                if other.name not in compared and _overlap(other.remote_subnets, tunnel.remote_subnets):
                    table.fail(
                        "remote_subnets", f"they overlap those of tunnel {other.name}, which has {endpoint} too"
                    )
                compared.add(other.name)
            others.append(tunnel)


def _overlap(some: Sequence[values.Subnet], others: Sequence[values.Subnet]) -> bool:
    return any(one.network.overlaps(other.network) for one in some for other in others)


def routes_of(root: Table, endpoints: dict[str, Endpoint], name: str) -> list[IPv4Network]:
    """The remote subnets that an endpoint reaches through the gateway, read without any credential."""
    routes = []
    for _, table in root.named(schema.TUNNEL, strict=False):
        if "backup_for" not in table and name in read_path(table, endpoints)[1]:
            routes += sorted(values.ipv4_networks(subnet.network for subnet in table["remote_subnets"]))
    return routes
