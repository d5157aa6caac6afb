"""A tenant's endpoint on a VM: a router with a small graph, a TUN device or a program, and a provisioning port."""

import shlex
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from enclavegw import Failure, devices, generate, run_folder
from enclavegw.control import RouterControl
from enclavegw.devices import Side
from enclavegw.endpoint.target import EndpointTarget
from enclavegw.graphs import client, fill
from enclavegw.guard import EndpointGuard
from enclavegw.guard.routing import BYPASS
from enclavegw.installation import Driver
from enclavegw.iproute import check_tun, ip
from enclavegw.processes import Command
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.quoting import Quoter
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.router import router_environment
from enclavegw.site.model import Endpoint, Tenant
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.service import Program, Service, probe_router

GRAPH = "endpoint.click"
ESP_PORT, CHANNEL_PORT = 4500, 4510
HOP_OVERHEAD = 20 + 8 + 8 + 8 + 16  # IPv4, UDP, ESP's header, IV and ICV; the rest is padded to four with 2 more


def _find_link(endpoint: Endpoint, gateway: IPv4Address) -> tuple[Side, IPv4Address]:
    """The kernel's interface on the way to the gateway, and the next hop."""
    if not devices.kernel_has_address(endpoint.address):
        raise Failure(f"this machine does not have {endpoint.address}, the address of endpoint {endpoint.name}")
    links = [
        link["ifname"] for link in ip("-4", "address", "show", "to", endpoint.address) if link.get("addr_info")
    ]
    route = ip("route", "get", gateway, "from", endpoint.address, "oif", links[0], "mark", BYPASS)[0]
    side = Side(route["dev"], IPv4Interface(endpoint.address), None, None, None)
    return side, IPv4Address(route.get("gateway", gateway))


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

    def start(self, driver: Driver, backend: str, folder: Path, state_folder: Path) -> None:
        endpoint = self._endpoint
        self._driver, self._folder = driver, folder
        self._absorb_kernel_copies()
        self._guard = self.enter_context(guard_of(endpoint, self._tenant, state_folder))
        self._guard.cover(self._routes)
        environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        router = Program("router", self._launch_router, probe_router(folder), self._route_to_router)
        self._router = self.enter_context(closing(Service(router, folder, environment)))
        self._router.start()
        self._router.keep_running_in_background()
        file = SealedFile(state_folder / f"endpoint-{endpoint.name}.sealed")
        self._target = EndpointTarget(endpoint, self._tenant, self._guard, folder, file)
        self.reconcile()
        find = {self._tenant.public_key: self._target}.get
        self.enter_context(
            closing(ProvisioningPort(endpoint.provisioning.listen, find, Quoter() if backend == "sgx" else None))
        )

    def _launch_router(self) -> tuple[Command, Mapping[str, bytes]]:
        endpoint, side = self._endpoint, self._side
        self._interface = devices.identity(side)
        link = [devices.device(side, "link")]
        if self._tun:
            arguments, enclave = client.tun_arguments(link, self._tun), "EnclaveESP"
            tun = fill("tun", tun=client.TUN_PORT, from_tunnel="endpoint[1] -> decap", to_tunnel="whole")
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
        command = [str(self._driver.program), *arguments, "-R", "-u", generate.ROUTER_SOCKET, GRAPH]
        return command, {GRAPH: graph.encode()}

    def reconcile(self) -> None:
        self._guard.reconcile()
        run_folder.restore(self._folder)
        side = self._side
        if devices.identity(side) not in (None, self._interface) and devices.kernel_flags(side) & devices.IFF_UP:
            self._router.restart(f"the router's {side.interface} has been made anew, or has another MTU")
        if self._endpoint.program:
            with closing(RouterControl(self._folder / generate.ROUTER_SOCKET)) as router:
                if (status := enclave_program.exit_status(router, "esp", self._router)) is not None:
                    raise SystemExit(status)
        if not self._target.has_policy():
            self._target.restore()

    def _absorb_kernel_copies(self) -> None:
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
        if self._tun:
            mtu = min(devices.mtu(self._side), self._tenant.inside.mtu or devices.DEFAULT_MTU)
            self._guard.route_into(self._tun, self._endpoint.address, (mtu - HOP_OVERHEAD) // 4 * 4 - 2)
