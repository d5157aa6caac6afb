"""The demo of `relay` and `forward`, which searches the cloud's links and memory for the payload."""

import secrets

from enclavegw import Failure
from enclavegw.installation import Driver, Installation
from enclavegw.processes import stop, wait_until
from enclavegw_demos.cloud_setup import start_cloud
from enclavegw_demos.steps import print_result, quote, say, step
from enclavegw_lab.capture import Capture
from enclavegw_lab.cloud import DATAGRAM_SIZES, TOPOLOGY, Cloud, carry, has_programs, trust_options
from enclavegw_lab.memory import search_router
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import curl, reaches

PROGRAM_VM = "vm3"
PROGRAM_TABLE = '\n[endpoint.vm3]\naddress = "10.1.0.13"\ntoken_file = "vm3.token"\nprogram = "httpd"\n'


def _echo_by_program(cloud: Cloud, marker: bytes) -> None:
    body = cloud.tenant.folder / "body"
    body.write_bytes(marker * 8192)
    url = f"http://{cloud.address(PROGRAM_VM)}/echo"
    if curl(cloud.peer, f"--interface {FAR_HOST} --data-binary @{body} {url}") != body.read_text():
        raise Failure(f"curl got no echo from {PROGRAM_VM}\n{cloud.vms[PROGRAM_VM].log[-2000:]}")


def _search_vms(cloud: Cloud, marker: bytes) -> None:
    """A VM with a TUN device has the plaintext, which shows that the search can find it."""
    if cloud.backend == "soft":
        say("the VMs' memory is not searched: on soft, they have none that can be told from their enclaves'")
        return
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
        carry(cloud, marker, without=PROGRAM_VM)
        if with_program:
            _echo_by_program(cloud, marker)
    in_memory, where = search_router(cloud.gateway, {"payload": marker})
    say(f"UDP of up to {max(DATAGRAM_SIZES)} bytes and TCP went both ways, between the site and vm1 and vm2")
    if with_program:
        say(f"curl had {8192 * len(marker)} bytes echoed by httpd, on {PROGRAM_VM}")
    say(f"payload on {len(cloud.links())} links: in {capture.matches} of {capture.frames} frames")
    say(f"payload in the gateway's router, in {where}: {'FOUND' if in_memory else 'not found'}")
    if with_program:
        _search_vms(cloud, marker)
    if action != "terminate" and (capture.matches or in_memory):
        raise Failure(f"under {action}, the host could read the payload")
    if action == "terminate" and not (capture.matches and in_memory):
        raise Failure("a check missed the plaintext of the control run, so it proves nothing")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    with Lab() as lab:
        step("Making network namespaces")
        cloud = Cloud(lab, installation, driver, backend, 3 if has_programs(installation) else 2)
        for line in TOPOLOGY.splitlines():
            say(line)
        if PROGRAM_VM not in cloud.vms:
            say(f"{PROGRAM_VM} is left out: this build is without lwIP")

        site, tenant = start_cloud(cloud, "tenant.toml", PROGRAM_TABLE * (PROGRAM_VM in cloud.vms)), cloud.tenant

        trust = trust_options(backend)
        for action in ("relay", "forward"):
            step(f'The tenant attests them all and provisions action = "{action}", with no restart')
            (tenant.folder / "site.toml").write_text(site.replace('action = "relay"', f'action = "{action}"'))
            quote(tenant.enclavegw("provision", "site.toml", *trust))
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
        quote(tenant.enclavegw("provision", "site.toml", *trust))
        _show(cloud, "terminate")
    print_result(backend)
