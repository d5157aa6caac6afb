"""A strongSwan site reaches three VMs through the gateway, while the cloud's links and the gateway's memory are
searched for the payload. So is the memory of the third, whose server has its sockets inside an enclave."""

import secrets
import socket
from contextlib import closing

from enclavegw import Failure
from enclavegw.installation import Driver, Installation
from enclavegw.processes import stop, wait_until
from enclavegw_demos.steps import quote, say, step
from enclavegw_demos.strongswan import FAR_HOST, reaches
from enclavegw_lab.capture import Capture, search_router
from enclavegw_lab.client_network import curl
from enclavegw_lab.cloud import TOPOLOGY, Cloud, conclude, has_programs, trust_options
from enclavegw_lab.namespaces import Lab, Namespace

DATAGRAM_SIZES = (64, 1400, 4000)
STREAM_PIECES, PIECE_SIZE = 16, 16384
PROGRAM_VM = "vm3"
PROGRAM_TABLE = '\n[endpoint.vm3]\naddress = "10.1.0.13"\ntoken_file = "vm3.token"\nprogram = "httpd"\n'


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


def carry(cloud: Cloud, marker: bytes) -> None:
    for name, vm in cloud.vms.items():
        if name == PROGRAM_VM:
            continue
        ends = [(cloud.peer, FAR_HOST), (vm.namespace, cloud.address(name))]
        try:
            _pass_datagrams(ends, marker)
            _pass_stream(ends, marker)
            _pass_stream(ends[::-1], marker)
        except OSError as error:
            raise Failure(
                f"traffic between the site and {name} failed: {error}\n{cloud.gateway.log[-2000:]}"
            ) from None


def _echo_by_program(cloud: Cloud, marker: bytes) -> None:
    body = cloud.tenant.folder / "body"
    body.write_bytes(marker * 8192)
    url = f"http://{cloud.address(PROGRAM_VM)}/echo"
    if curl(cloud.peer, f"--interface {FAR_HOST} --data-binary @{body} {url}") != body.read_text():
        raise Failure(f"curl got no echo from {PROGRAM_VM}\n{cloud.vms[PROGRAM_VM].log[-2000:]}")


def _search_vms(cloud: Cloud, marker: bytes) -> None:
    """A VM with a TUN device has the plaintext, which shows that the search can find it."""
    for name in ("vm1", PROGRAM_VM):
        found, where = search_router(cloud.vms[name], {"payload": marker})
        way = "its sockets inside the enclave" if name == PROGRAM_VM else "a TUN device"
        say(f"payload in the router of {name}, with {way}, in {where}: {'found' if found else 'not found'}")
        if bool(found) == (name == PROGRAM_VM):
            raise Failure(f"{name}'s host could read the payload" if found else "the search missed the plaintext")


def _show(cloud: Cloud, action: str) -> None:
    def ready() -> bool:
        return all(reaches(cloud.peer, f"-I {FAR_HOST} {cloud.address(name)}") for name in cloud.vms)

    wait_until(ready, f"traffic under {action}")
    marker, with_program = secrets.token_hex(16).encode(), PROGRAM_VM in cloud.vms
    with Capture(cloud.links(), marker) as capture:
        carry(cloud, marker)
        if with_program:
            _echo_by_program(cloud, marker)
    in_memory, where = search_router(cloud.gateway, {"payload": marker})
    say(f"UDP of up to {max(DATAGRAM_SIZES)} bytes and TCP went both ways, between the site and vm1 and vm2")
    if with_program:
        say(f"curl had {8192 * len(marker)} bytes echoed by httpd, on {PROGRAM_VM}")
    say(f"payload on {len(cloud.links())} links: in {capture.findings} of {capture.frames} frames")
    say(f"payload in the gateway's router, in {where}: {'FOUND' if in_memory else 'not found'}")
    if with_program:
        _search_vms(cloud, marker)
    if action != "terminate" and (capture.findings or in_memory):
        raise Failure(f"under {action}, the host could read the payload")
    if action == "terminate" and not (capture.findings and in_memory):
        raise Failure("a check missed the plaintext of the control run, so it proves nothing")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    with Lab() as lab:
        step("Making network namespaces")
        cloud = Cloud(lab, installation, driver, backend, 3 if has_programs(installation) else 2)
        for line in TOPOLOGY.splitlines():
            say(line)
        if PROGRAM_VM not in cloud.vms:
            say(f"{PROGRAM_VM} is left out: this build is without lwIP")

        site, tenant = cloud.set_up("tenant.toml", PROGRAM_TABLE * (PROGRAM_VM in cloud.vms)), cloud.tenant

        trusting = trust_options(backend)
        for action in ("relay", "forward"):
            step(f'The tenant attests them all and provisions action = "{action}", with no restart')
            (tenant.folder / "site.toml").write_text(site.replace('action = "relay"', f'action = "{action}"'))
            quote(tenant.enclavegw("provision", "site.toml", *trusting))
            _show(cloud, action)

        step('The control run: action = "terminate", and VMs with no endpoint')
        for vm in cloud.vms.values():
            stop(vm.process)
            vm.enclavegw("release")
            vm.namespace.run("ip route add 10.2.0.0/16 via 10.1.0.1")
        cloud.vms.pop(PROGRAM_VM, None)
        (tenant.folder / "site.toml").write_text(
            site.partition("[endpoint.")[0].replace('action = "relay"', 'action = "terminate"')
        )
        quote(tenant.enclavegw("provision", "site.toml", *trusting))
        _show(cloud, "terminate")
    conclude(backend)
