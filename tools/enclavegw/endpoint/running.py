"""A tenant's endpoint on a VM: a router with a small graph, a TUN device or a program, and a provisioning port."""

from collections.abc import Sequence
from contextlib import closing, suppress
from ipaddress import IPv4Network
from pathlib import Path

from enclavegw import Failure, devices, ipsec_ports, own_addresses, run_folder
from enclavegw.endpoint.target import EndpointTarget
from enclavegw.graphs import client, fill
from enclavegw.guard import EndpointGuard
from enclavegw.guard.tun_device import TunDevice, inner_mtu
from enclavegw.iproute import BYPASS
from enclavegw.preload.manifest import Manifest
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.quoting import quoter_for
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.router import RouterSetup
from enclavegw.site.model import Endpoint, Tenant
from enclavegw.site.network import Ports
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.loop import Supervisor
from enclavegw.supervisor.preloaded_process import PreloadedProcess
from enclavegw.udp_ports import ENDPOINT_PORT, NAT_TRAVERSAL_PORT

GRAPH = "endpoint.click"
PORTS = (NAT_TRAVERSAL_PORT, ENDPOINT_PORT)


def guard_of(endpoint: Endpoint, tenant: Tenant, state_folder: Path) -> EndpointGuard:
    inside, port = tenant.network.inside_address, endpoint.provisioning.listen.number
    network = inside.network if inside and endpoint.address in inside.network else None
    return EndpointGuard(state_folder, f"endpoint {endpoint.name}", port, network)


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
        self._device: TunDevice | None = None
        self._process: PreloadedProcess | None = None
        assert tenant.network.inside_address  # or its file could have no endpoint
        self._gateway = tenant.network.inside_address.ip
        if not devices.kernel_has_address(endpoint.address):
            raise Failure(f"this machine does not have {endpoint.address}, the address of endpoint {endpoint.name}")
        ipsec_ports.check_free([endpoint.address], PORTS)

    def start(self, state_folder: Path, manifest: Manifest | None = None) -> None:
        supervisor, endpoint = self._supervisor, self._endpoint
        self._guard = supervisor.enter_context(guard_of(endpoint, self._tenant, state_folder))
        self._guard.cover(self._routes)
        if self._tun:
            self._device = TunDevice(self._tun)
            supervisor.callback(self._device.delete)
            self._set_up_device(self._device)
            self._guard.route_into(self._tun, endpoint.address)
        if manifest:
            self._process = supervisor.enter_context(PreloadedProcess(manifest, self._arguments, supervisor.folder))
        self._router = supervisor.add_router(self._router_setup)
        self._router.start()
        if self._process:
            supervisor.callback(self._process.stop)
        self._router.keep_running_in_background()
        file = SealedFile(state_folder / f"endpoint-{endpoint.name}.sealed")
        self._target = EndpointTarget(endpoint, self._tenant, self._guard, supervisor.connect_to_router, file)
        with suppress(ConnectionError):  # an unmodified program has no enclave until it uses the network
            self.reconcile()
        find = {self._tenant.public_key: self._target}.get
        port = ProvisioningPort(endpoint.provisioning.listen, find, quoter_for(supervisor.backend))
        supervisor.callback(port.close)

    def _router_setup(self) -> RouterSetup:
        endpoint, listener = self._endpoint, self._process.listener if self._process else None
        if self._tun:
            enclave, plain_end = "EnclaveESP", fill("endpoint_esp", device=self._tun)
        else:
            arguments = client.program_arguments(self._arguments, listener)
            enclave = f"EnclaveClient({client.quoted(endpoint.program)}{arguments})"
            plain_end = "// The program is inside, and no plaintext leaves it.\nendpoint[1] -> esp -> wire;"
        graph = fill(
            "endpoint",
            gateway=self._gateway,
            address=endpoint.address,
            ports=" ".join(map(str, PORTS)),
            mark=hex(BYPASS),
            enclave=enclave,
            plain_end=plain_end,
        )
        return RouterSetup(GRAPH, graph, descriptors=[] if listener is None else [listener])

    def _set_up_device(self, device: TunDevice) -> None:
        """Its MTU follows the route to the gateway."""
        route, network = own_addresses.route_to(self._gateway), self._tenant.network
        mtu = route.mtu if route else devices.DEFAULT_MTU
        if isinstance(network, Ports):
            mtu = min(mtu, network.inside.mtu or devices.DEFAULT_MTU)
        device.set_up(inner_mtu(mtu))

    def reconcile(self) -> None:
        self._guard.reconcile()
        run_folder.restore(self._supervisor.folder)
        if device := self._device:
            self._set_up_device(device)
            if reason := device.reason_to_reopen():
                self._router.restart(reason)
        if self._endpoint.program:
            with closing(self._supervisor.connect_to_router()) as router:
                (self._process or enclave_program).exit_if_ended(router, "esp", self._router)
        if not self._target.has_policy():
            self._target.restore()
