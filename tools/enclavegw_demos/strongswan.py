"""The demo of a tunnel from a rented VM to strongSwan, through rekeys, a hot-swap and restarts."""

import json
import secrets
import time
from collections.abc import Callable
from functools import partial

from enclavegw import Failure, generate
from enclavegw.installation import Driver, Installation
from enclavegw.processes import stop, wait_until
from enclavegw_demos.steps import carry_iperf3, expect, quote, say, step, swap_in_mid_stream
from enclavegw_lab import cloud_vm
from enclavegw_lab.capture import Capture
from enclavegw_lab.charon import Charon, find_strongswan6
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab, Namespace
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import PingStream, ping, reaches

TUNNEL = "head-office"


def swanctl_conf(key: str, gateway: str, subnet: str, hybrid: bool = False) -> str:
    """Returns the peer's configuration. strongSwan's default proposals have no ML-KEM."""
    return f"""
        connections {{
            cloud {{
                local_addrs = 198.51.100.7
                remote_addrs = {gateway}
                proposals = {"aes256gcm16-prfsha256-x25519-ke1_mlkem768" if hybrid else "default"}
                local {{
                    auth = psk
                }}
                remote {{
                    auth = psk
                }}
                children {{
                    net {{
                        local_ts = 10.2.0.0/16
                        remote_ts = {subnet}
                    }}
                }}
            }}
        }}
        secrets {{
            ike {{
                secret = "{key}"
            }}
        }}
    """


def _rekey(gateway: Gateway, counter: str, start_rekey: Callable[[], object]) -> None:
    """Each rekey ends with a Delete, after which one Child SA is left."""
    before = gateway.tunnel(TUNNEL)[counter]
    start_rekey()
    wait_until(lambda: gateway.tunnel(TUNNEL)[counter] > before, "the rekey")
    wait_until(lambda: [len(sa["children"]) for sa in gateway.tunnel(TUNNEL)["ike_sas"]] == [1], "the old SA's end")
    time.sleep(0.3)


def _rekey_under_ping(host: Namespace, gateway: Gateway, charon: Charon) -> None:
    stream = PingStream(host, FAR_HOST, 1000, 0.004)
    for who, what, counter, start_rekey in (
        (
            "enclavegw",
            "Child SA",
            "child_rekeys",
            partial(gateway.agent.request, "rekey", tunnel=TUNNEL, sa="child"),
        ),
        ("strongSwan", "IKE SA", "ike_rekeys", partial(charon.swanctl, "--rekey", "--ike", "cloud")),
        ("strongSwan", "Child SA", "child_rekeys", partial(charon.swanctl, "--rekey", "--child", "net")),
        ("enclavegw", "IKE SA", "ike_rekeys", partial(gateway.agent.request, "rekey", tunnel=TUNNEL, sa="ike")),
    ):
        _rekey(gateway, counter, start_rekey)
        say(f"{who} rekeyed the {what}")
    say(stream.finish())


def _recover(host: Namespace, gateway: Gateway, cause: Callable[[], None]) -> None:
    began = time.monotonic()
    cause()
    wait_until(
        lambda: gateway.tunnel(TUNNEL)["state"] == "up" and reaches(host, FAR_HOST), "the tunnel", timeout=90
    )
    say(f"the tunnel carries pings again after {time.monotonic() - began:.1f} s")


def _ping_unanswered(sender: Namespace, name: str) -> None:
    process = sender.start(f"ping -q -c 10 -i 0.02 -W 0.2 {FAR_HOST}")
    expect(
        "10 packets transmitted, 0 received" in process.communicate(timeout=30)[0], "expected 10 unanswered pings"
    )
    say(f"{name} sent 10 more pings to {FAR_HOST}")


def _from_start_to_stop(host: Namespace, peer: Namespace, gateway: Gateway, charon: Charon, hybrid: bool) -> None:
    gateway.start()
    wait_until(lambda: gateway.tunnel(TUNNEL)["state"] == "up", "the tunnel")
    quote(gateway.log)
    for name, sender in (("the host", host), ("the gateway itself", gateway.namespace)):
        say(f"pings from {name}: {ping(sender, FAR_HOST, 5)}")

    step("Rekeying from both ends during 1000 pings")
    _rekey_under_ping(host, gateway, charon)
    (suite,) = (sa["suite"] for sa in gateway.tunnel(TUNNEL)["ike_sas"])
    expect(("mlkem" in suite) == hybrid, f"the IKE SA has an unexpected key exchange: {suite}")
    say(f"the IKE SA has {suite}" + ", which is post-quantum" * hybrid)

    step("Hot-swapping the gateway's graph during 4 seconds of iperf3")
    with gateway.router() as router:
        graph = (gateway.run_folder / generate.GRAPH).read_text()
        carry_iperf3(host, peer, FAR_HOST, partial(swap_in_mid_stream, router, graph, "during_iperf3"))

    for service in ("agent", "router"):
        step(f"Killing the {service}, which `up` starts again")
        _recover(host, gateway, partial(gateway.kill, service))

    step("Killing strongSwan and starting it again; it forgets the tunnel, and only the liveness check can tell")
    charon.kill()
    _recover(host, gateway, charon.start)

    step("Stopping the gateway")
    stop(gateway.process)
    if gateway.process.returncode != 0 or "ESTABLISHED" in charon.swanctl("--list-sas"):
        raise Failure(f"the gateway did not stop cleanly:\n{gateway.log}")
    say("strongSwan was told, and has deleted its SAs")
    quote(gateway.log.splitlines()[-1])
    _ping_unanswered(host, "the host")
    _ping_unanswered(gateway.namespace, "the gateway's machine")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    with Lab() as lab:
        step("Making four network namespaces")
        cloud = cloud_vm.CloudVm(lab)
        host, peer = cloud.host, cloud.peer
        cloud.router.run(cloud_vm.TURN_OFF_SOURCE_CHECK)
        cloud.router.run(cloud_vm.ROUTE_THROUGH_VM)
        for line in cloud_vm.TOPOLOGY.splitlines():
            say(line)
        say("the gateway's machine has one NIC, a default route, its offloads on and its forwarding off")

        root = find_strongswan6(installation)
        step(f"Starting strongSwan {6 if root else 5}, with a fresh pre-shared key")
        if not root:
            say("strongSwan 6 could not be fetched, so the key exchange falls back to one without ML-KEM")
        key = secrets.token_hex(32)
        charon = lab.enter_context(Charon(installation, peer, root=root))
        charon.configure(swanctl_conf(key, cloud_vm.PUBLIC_ADDRESS, "10.1.0.0/16", root is not None))
        charon.start()

        step(f"Running `enclavegw up site.toml`, on {driver.name}, with a capture on the outside")
        gateway = lab.enter_context(Gateway(installation, cloud.vm, driver, backend))
        (gateway.folder / "site.toml").write_text((installation.configs / "site.toml").read_text())
        gateway.write_secret(f"{TUNNEL}.psk", f"{key}\n".encode())
        with Capture([(peer, "eth0")]) as capture:
            _from_start_to_stop(host, peer, gateway, charon, root is not None)
        counts = json.loads(peer.run("ip -json -statistics link show eth0"))[0]["stats64"]
        frames = counts["rx"]["packets"] + counts["tx"]["packets"]
        say(f"plaintext on the outside, from the start until now: {capture.matches} of {frames} frames")
        expect(capture.matches == 0, f"plaintext was on the outside, such as {capture.last_match[:64].hex()}")

        step("Running `enclavegw release`, after which the kernel routes those pings, in the clear")
        quote(gateway.enclavegw("release"))
        with Capture([(peer, "eth0")]) as capture:
            say(f"from the gateway's machine: {ping(cloud.vm, FAR_HOST, 10)}")
        say(f"plaintext on the outside: {capture.matches} frames")
        expect(capture.matches, "the capture finds no plaintext without the guard either, so it proves nothing")
    print("\nThe demo passed.")
