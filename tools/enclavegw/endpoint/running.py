"""A tenant's endpoint on a VM: a router with a small graph, a TUN device or a program, and a provisioning port."""

import shlex
import socket
from collections.abc import Sequence
from contextlib import closing
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from enclavegw import Failure, devices, run_folder
from enclavegw.devices import Side
from enclavegw.endpoint.target import EndpointTarget
from enclavegw.graphs import client, fill
from enclavegw.guard import EndpointGuard
from enclavegw.guard.routing import BYPASS
from enclavegw.iproute import check_tun, ip
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.quoting import quoter_for
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.router import RouterSetup
from enclavegw.site.model import Endpoint, Tenant
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.loop import Supervisor

GRAPH = "endpoint.click"
ESP_PORT, CHANNEL_PORT = 4500, 4510
HOP_OVERHEAD = 20 + 8 + 8 + 8 + 16  # IPv4, UDP, ESP's header, IV and ICV; the rest is padded to four with 2 more


def _find_link(endpoint: Endpoint, gateway: IPv4Address) -> tuple[Side, IPv4Address]:
    """Returns the interface that leads to the gateway, and the next hop."""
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


class RunningEndpoint:
    def __init__(
        self,
        supervisor: Supervisor,
        endpoint: Endpoint,
        tenant: Tenant,
        routes: list[IPv4Network],
        tun: str,
        arguments: Sequence[str],
    ) -> None:
        self._supervisor = supervisor
        self._endpoint, self._tenant, self._routes, self._arguments = endpoint, tenant, routes, arguments
        self._tun = None if endpoint.program else tun
        self._side, self._next_hop = _find_link(endpoint, tenant.inside.address.ip)
        devices.check_interface(f"endpoint.{endpoint.name}", self._side, shared=True)
        if self._tun:
            check_tun(self._tun)

    def start(self, state_folder: Path) -> None:
        supervisor, endpoint = self._supervisor, self._endpoint
        self._absorb_kernel_copies()
        self._guard = supervisor.enter_context(guard_of(endpoint, self._tenant, state_folder))
        self._guard.cover(self._routes)
        self._router = supervisor.add_router(self._router_setup, self._route_to_router)
        self._router.start()
        self._router.keep_running_in_background()
        file = SealedFile(state_folder / f"endpoint-{endpoint.name}.sealed")
        self._target = EndpointTarget(endpoint, self._tenant, self._guard, supervisor.connect_to_router, file)
        self.reconcile()
        find = {self._tenant.public_key: self._target}.get
        port = ProvisioningPort(endpoint.provisioning.listen, find, quoter_for(supervisor.backend))
        supervisor.callback(port.close)

    def _router_setup(self) -> RouterSetup:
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
        return RouterSetup(GRAPH, graph, arguments)

    def reconcile(self) -> None:
        self._guard.reconcile()
        run_folder.restore(self._supervisor.folder)
        side = self._side
        if devices.identity(side) not in (None, self._interface) and devices.kernel_flags(side) & devices.IFF_UP:
            self._router.restart(f"the router's {side.interface} has been made anew, or has another MTU")
        if self._endpoint.program:
            with closing(self._supervisor.connect_to_router()) as router:
                enclave_program.exit_if_ended(router, "esp", self._router)
        if not self._target.has_policy():
            self._target.restore()

    def _absorb_kernel_copies(self) -> None:
        """The kernel gets a copy of each packet for the graph, and would answer it with an ICMP error if no socket
        were open for it."""
        for kind, protocol, port in (
            (socket.SOCK_DGRAM, 0, ESP_PORT),
            (socket.SOCK_DGRAM, 0, CHANNEL_PORT),
            (socket.SOCK_RAW, socket.IPPROTO_ESP, 0),
        ):
            unread = self._supervisor.enter_context(socket.socket(socket.AF_INET, kind, protocol))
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
