"""A tenant's endpoint on a VM: a router with a small graph, a TUN device or a program, and a provisioning port."""

import json
import shlex
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from enclavegw import Failure, devices, generate
from enclavegw.control import Control, HandlerError
from enclavegw.graphs import client, fill
from enclavegw.hosting import programs
from enclavegw.hosting.guard import EndpointGuard
from enclavegw.hosting.guard.routing import BYPASS
from enclavegw.hosting.port import ProvisioningPort
from enclavegw.hosting.quoting import Quoter
from enclavegw.hosting.routes import check_tun, ip
from enclavegw.hosting.sealed import SealedFile
from enclavegw.hosting.seat import Seat
from enclavegw.hosting.service import Service
from enclavegw.installation import Driver
from enclavegw.processes import Command
from enclavegw.router import router_environment
from enclavegw.site.model import Endpoint, Side, Tenant
from enclavegw.tenant.channel import Reply, Role, attest

GRAPH = "endpoint.click"
ESP_PORT, CHANNEL_PORT = 4500, 4510
HOP_OVERHEAD = 20 + 8 + 8 + 8 + 16  # IPv4, UDP, ESP's header, IV and ICV; the rest is padded to four with 2 more


def _find_link(endpoint: Endpoint, gateway: IPv4Address) -> tuple[Side, IPv4Address]:
    """The kernel's interface on the way to the gateway, and the next hop."""
    if not devices.kernel_has(endpoint.address):
        raise Failure(f"this machine does not have {endpoint.address}, the address of endpoint {endpoint.name}")
    links = [
        link["ifname"] for link in ip("-4", "address", "show", "to", endpoint.address) if link.get("addr_info")
    ]
    route = ip("route", "get", gateway, "from", endpoint.address, "oif", links[0], "mark", BYPASS)[0]
    side = Side(route["dev"], IPv4Interface(endpoint.address), None, None, None)
    return side, IPv4Address(route.get("gateway", gateway))


def _read_routes(settings: str) -> list[IPv4Network]:
    try:
        return [IPv4Network(str(route)) for route in json.loads(settings)["routes"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Failure("settings: expected routes, each an IPv4 subnet") from None


def guard_of(endpoint: Endpoint, tenant: Tenant, state_folder: Path) -> EndpointGuard:
    network = tenant.inside.address.network
    port = endpoint.provisioning.listen.number
    return EndpointGuard(
        state_folder, f"endpoint {endpoint.name}", port, network if endpoint.address in network else None
    )


class RunningEndpoint(ExitStack):
    def __init__(
        self, endpoint: Endpoint, tenant: Tenant, routes: list[IPv4Network], tun: str, arguments: Sequence[str]
    ) -> None:
        super().__init__()
        self._endpoint, self._tenant, self._routes, self._arguments = endpoint, tenant, routes, arguments
        self._tun = None if endpoint.program else tun
        self._side, self._next_hop = _find_link(endpoint, tenant.inside.address.ip)
        devices.check_interface(f"endpoint.{endpoint.name}", self._side, shared=True)
        if self._tun:
            check_tun(self._tun)
        self._mtu = min(devices.mtu(self._side), tenant.inside.mtu or devices.USUAL_MTU)
        self._turn = threading.RLock()

    def start(self, driver: Driver, backend: str, folder: Path, state_folder: Path) -> None:
        endpoint = self._endpoint
        self._folder = folder
        self._quiet_kernel()
        self._guard = self.enter_context(guard_of(endpoint, self._tenant, state_folder))
        self._guard.cover(self._routes)
        side = self._side
        link = [devices.device(side, "link")]
        if self._tun:
            arguments, enclave = client.tun_arguments(link, self._tun), "EnclaveESP"
            tun = fill("tun", tun=client.TUN_PORT, from_tunnel="endpoint[1] -> decap", to_tunnel="encap")
            plain_end = fill("endpoint_esp", tun=tun)
        else:
            arguments = devices.dpdk_arguments(link)
            enclave = f"EnclaveClient({client.quoted(endpoint.program)}{client.program_arguments(self._arguments)})"
            plain_end = "// The program is inside, and no plaintext leaves it.\nendpoint[1] -> esp -> wire;"
        graph = fill(
            "endpoint",
            arguments=shlex.join(arguments),
            gateway=self._tenant.inside.address.ip,
            next_hop=self._next_hop,
            address=endpoint.address,
            address_hex=endpoint.address.packed.hex(),
            port=devices.port_name(side, "link"),
            mac=devices.known_mac(side),
            mtu=devices.mtu(side),
            enclave=enclave,
            plain_end=plain_end,
        )
        generate.write_files(folder, {GRAPH: graph})
        environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        command: Command = [driver.program, *arguments, "-R", "-u", generate.ROUTER_SOCKET, GRAPH]
        self._router = self.enter_context(
            closing(Service("router", command, folder, environment, self._route_to_router))
        )
        self._router.start()
        file = SealedFile(state_folder / f"endpoint-{endpoint.name}.sealed")
        self._seat = Seat(
            f"endpoint {endpoint.name}",
            self._tenant,
            self._to_enclave,
            _read_routes,
            self._guard.cover,
            file,
            endpoint.name,
            endpoint.token,
        )
        self.tend()
        find = {self._tenant.public_key: self._seat}.get
        self.enter_context(
            closing(ProvisioningPort(endpoint.provisioning.listen, find, Quoter() if backend == "sgx" else None))
        )

    def keep_running(self) -> None:
        self._router.keep_running()

    def tend(self) -> None:
        self._guard.tend()
        if self._endpoint.program:
            with closing(Control(self._folder / generate.ROUTER_SOCKET)) as router:
                if (status := programs.exit_status(router, "esp", self._router)) is not None:
                    raise SystemExit(status)
        if attest(lambda message: Reply(self._to_enclave(message)), Role.ENDPOINT).version == 0:
            self._seat.restore()

    def _quiet_kernel(self) -> None:
        """The kernel gets the graph's packets too. With no socket for them, it would answer each with an error."""
        for kind, protocol, port in (
            (socket.SOCK_DGRAM, 0, ESP_PORT),
            (socket.SOCK_DGRAM, 0, CHANNEL_PORT),
            (socket.SOCK_RAW, socket.IPPROTO_ESP, 0),
        ):
            unread = self.enter_context(socket.socket(socket.AF_INET, kind, protocol))
            unread.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            try:
                unread.bind((str(self._endpoint.address), port))
            except OSError as error:
                raise Failure(
                    f"UDP port {port}: {error.strerror}; another endpoint or IPsec daemon may be running"
                ) from None

    def _route_to_router(self) -> None:
        Control(self._folder / generate.ROUTER_SOCKET).close()
        if self._tun:
            self._guard.route_into(self._tun, self._endpoint.address, (self._mtu - HOP_OVERHEAD) // 4 * 4 - 2)

    def _to_enclave(self, message: bytes, _settings: str | None = None) -> bytes:
        with self._turn, closing(Control(self._folder / generate.ROUTER_SOCKET)) as router:
            try:
                return router.converse("endpoint.provision", message)
            except HandlerError as error:
                reason = error.reason
                raise (ConnectionError(reason) if "being rebuilt" in reason else Failure(reason)) from None
