"""A strongSwan site, a cloud with a gateway and a tenant's VMs, and the tenant's own machine."""

import os
import shlex
import socket
from contextlib import closing

from enclavegw import Failure
from enclavegw.installation import Driver, Installation
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway, Machine, Server
from enclavegw_lab.namespaces import Lab, Namespace
from enclavegw_lab.site_to_site import FAR_HOST

TOPOLOGY = """\
10.2.0.2 -- strongSwan == gateway 198.51.100.1, 10.1.0.1 == switch == vm1 10.1.0.11, vm2 10.1.0.12, vm3 10.1.0.13
                          provisioning at 10.1.0.2 -------- switch -- the tenant's machine, 10.1.0.200"""
DATAGRAM_SIZES = (64, 1400, 4000)
STREAM_PIECES, PIECE_SIZE = 16, 16384


def trust_options(backend: str) -> list[str]:
    """Returns options for `provision`. A lab cannot fetch collateral, so on hardware the user must supply it."""
    if backend != "sgx":
        return ["--accept-simulated"]
    if options := shlex.split(os.environ.get("ENCLAVEGW_QUOTE_OPTIONS", "")):
        return options
    raise Failure(
        "on backend sgx, set ENCLAVEGW_QUOTE_OPTIONS to '--collateral /PATH/FILE', and any --accept-advisory"
    )


def has_programs(installation: Installation) -> bool:
    return (installation.images / "programs/httpd.soft.so").exists()


class Cloud:
    def __init__(self, lab: Lab, installation: Installation, driver: Driver, backend: str, vms: int = 2) -> None:
        self.lab, self.installation, self.driver, self.backend = lab, installation, driver, backend
        gateway_namespace, self.peer, self.switch = lab.namespace(), lab.namespace(), lab.namespace()
        lab.link(gateway_namespace, "eth0", self.peer, "eth0")
        self.peer.run("ip address add 198.51.100.7/24 dev eth0")
        self.peer.run("ip link set lo up")
        self.peer.run(f"ip address add {FAR_HOST}/32 dev lo")
        self.switch.add_switch("10.1.0.200/24")
        self.switch.attach(gateway_namespace, "eth1", "gateway")
        self.switch.attach(gateway_namespace, "eth2", "management")
        gateway_namespace.run("ip address add 10.1.0.2/24 dev eth2")
        gateway_namespace.run("ip link set eth1 arp off")  # the kernel is not to answer there for its own address

        self.gateway = lab.enter_context(Gateway(installation, gateway_namespace, driver, backend))
        self.tenant = lab.enter_context(Machine(installation, self.switch))
        self.vms: dict[str, Server] = {}
        for number in range(1, vms + 1):
            self.add_vm(f"vm{number}")

    def add_vm(self, name: str) -> Server:
        namespace = self.lab.namespace()
        self.switch.attach(namespace, "eth0", name)
        namespace.run(f"ip address add {self.address(name)}/24 dev eth0")
        self.vms[name] = self.lab.enter_context(Server(self.installation, namespace, self.driver, self.backend))
        return self.vms[name]

    @staticmethod
    def address(vm: str) -> str:
        return f"10.1.0.{10 + int(vm.removeprefix('vm'))}"

    def links(self) -> list[tuple[Namespace, str]]:
        """Every link in the cloud, and the one into it."""
        return [(self.peer, "eth0"), *((self.switch, port) for port in ("gateway", "management", *self.vms))]

    def start_charon(self, swanctl_conf: str) -> Charon:
        charon = self.lab.enter_context(Charon(self.installation, self.peer))
        charon.configure(swanctl_conf)
        charon.start()
        return charon


def _pass_datagrams(ends: list[tuple[Namespace, str]], marker: bytes) -> None:
    with closing(ends[0][0].open_socket()) as one, closing(ends[1][0].open_socket()) as other:
        for own, (_, address) in zip((one, other), ends, strict=True):
            own.setsockopt(socket.IPPROTO_IP, 10, 0)  # IP_MTU_DISCOVER: they may be fragmented on the way
            own.bind((address, 0))
        for size in DATAGRAM_SIZES:
            payload = (marker * size)[:size]
            for sender, receiver in ((one, other), (other, one)):
                sender.sendto(payload, receiver.getsockname())
                if receiver.recv(65535) != payload:
                    raise Failure("a datagram arrived changed")


def _pass_stream(ends: list[tuple[Namespace, str]], marker: bytes) -> None:
    """The first end calls, and the other sends back all that it gets."""
    client, server = (namespace.open_socket(kind=socket.SOCK_STREAM) for namespace, _ in ends)
    with client, server:
        client.bind((ends[0][1], 0))
        server.bind((ends[1][1], 0))
        server.listen()
        client.connect(server.getsockname())
        with server.accept()[0] as accepted:
            accepted.settimeout(10)
            payload = (marker * PIECE_SIZE)[:PIECE_SIZE]
            for sender, receiver in ((client, accepted), (accepted, client)) * STREAM_PIECES:
                sender.sendall(payload)
                with receiver.makefile("rb") as stream:
                    if stream.read(PIECE_SIZE) != payload:
                        raise Failure("a TCP stream arrived changed")


def carry(cloud: Cloud, marker: bytes, without: str = "") -> None:
    """Sends the marker over UDP and TCP, both ways, between the peer's site and each VM but the one named."""
    for name in (one for one in cloud.vms if one != without):
        ends = [(cloud.peer, FAR_HOST), (cloud.vms[name].namespace, cloud.address(name))]
        try:
            _pass_datagrams(ends, marker)
            _pass_stream(ends, marker)
            _pass_stream(ends[::-1], marker)
        except OSError as error:
            raise Failure(
                f"traffic between the site and {name} failed: {error}\n{cloud.gateway.log[-2000:]}"
            ) from None
