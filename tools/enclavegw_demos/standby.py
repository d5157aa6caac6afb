"""The demo of a standby pair, whose active machine loses its power in the middle of a download."""

import secrets
import time

from enclavegw.installation import Driver, Installation
from enclavegw.processes import wait_until
from enclavegw_demos.steps import expect, print_result, quote, say, step
from enclavegw_demos.strongswan import TUNNEL, swanctl_conf
from enclavegw_lab import standby_pair
from enclavegw_lab.capture import Capture
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.standby_pair import StandbyPair
from enclavegw_lab.traffic import reaches
from enclavegw_lab.web import Download, WebServer, request


def _cut_power(pair: StandbyPair, active: Gateway, standby: Gateway) -> None:
    began = time.monotonic()
    pair.cut_power(active)
    wait_until(lambda: pair.active() == [standby], "the standby to become active")
    say(f"the standby is active after {time.monotonic() - began:.1f} s")
    wait_until(lambda: standby.tunnel(TUNNEL)["state"] == "up", "the tunnel")
    say(f"it has a new tunnel, with new keys, after {time.monotonic() - began:.1f} s")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    with Lab() as lab:
        step("Making six network namespaces")
        pair = StandbyPair(lab, installation, driver, backend)
        for line in standby_pair.TOPOLOGY.splitlines():
            say(line)

        step("Starting strongSwan, with its default settings and a fresh pre-shared key")
        key, charon = secrets.token_hex(32), lab.enter_context(Charon(installation, pair.peer))
        charon.configure(swanctl_conf(key, "198.51.100.1", "10.1.0.0/24"))
        charon.start()

        step(f"Running `enclavegw up` on {driver.name}, and keepalived, on both machines with one site file")
        for gateway in pair.gateways:
            (gateway.folder / "site.toml").write_text((installation.configs / "standby.toml").read_text())
            gateway.write_secret(f"{TUNNEL}.psk", f"{key}\n".encode())
            pair.start(gateway)
        active, standby = pair.await_roles()
        wait_until(lambda: reaches(pair.host, FAR_HOST), "the tunnel")
        quote(standby.enclavegw("status", "--run-dir", "run"))

        step("Cutting the active machine's power in the middle of a download, with a capture on the outside")
        server = lab.enter_context(WebServer(pair.peer, FAR_HOST, secrets.token_bytes(16)))
        with Capture([(pair.peer, "eth0")]) as capture:
            download = Download(request(pair.host, "10.1.0.2", (FAR_HOST, 80), "/download", timeout=30))
            wait_until(lambda: download.size > 1 << 20, "the download")
            _cut_power(pair, active, standby)
            before = download.size
            wait_until(lambda: download.size > before + (1 << 20), "the download to go on")
            download.finish(server)
        say(f"all {download.size / 1e6:.1f} MB arrived; the longest pause was {download.longest_pause:.1f} s")
        say(f"plaintext on the outside: {capture.matches} frames")
        expect(capture.matches == 0, f"plaintext was on the outside, such as {capture.last_match[:64].hex()}")
    print_result(backend)
