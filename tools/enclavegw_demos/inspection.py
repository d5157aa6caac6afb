"""The demo of a chain: a firewall, an IDS, and an analyser that is added during a download."""

import json
import secrets
import shutil
from functools import partial
from typing import Any

from enclavegw.installation import Driver, Installation
from enclavegw.processes import wait_until
from enclavegw_demos.cloud_setup import start_cloud
from enclavegw_demos.steps import expect, print_result, quote, say, step
from enclavegw_lab import web
from enclavegw_lab.capture import Capture
from enclavegw_lab.cloud import Cloud, trust_options
from enclavegw_lab.memory import search_router
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import reaches

TOPOLOGY = (
    "10.2.0.2 -- strongSwan == [ EnclaveESP == firewall == IDS (two instances) == EnclaveESP ] == vm1 10.1.0.11"
)
ANALYZER = '\n[function.watch]\nkind = "analyzer"\nrules = "analyzer.rules"\n'
BLOCKED_PATH, BLOCKED_SID, BLOCKED_MESSAGE = "/enclavegw-test-block", 1000001, "TEST blocked signature"
ATTACKER, CLOSED_PORT = "10.2.0.66", 8080
NO_ANSWER = 1.5  # seconds


class _InspectionDemo:
    def __init__(self, cloud: Cloud, backend: str, marker: bytes) -> None:
        self._cloud, self._backend, self._marker = cloud, backend, marker
        self._vm = cloud.address("vm1")
        self._server, self._closed = (
            cloud.lab.enter_context(web.WebServer(cloud.vms["vm1"].namespace, self._vm, marker, port))
            for port in (80, CLOSED_PORT)
        )
        self._request = partial(web.request, cloud.peer)

    def _answers(
        self, path: str, headers: str = "", source: str = FAR_HOST, port: int = 80, timeout: float = 10
    ) -> bool:
        response = self._request(source, (self._vm, port), path, headers, timeout)
        return response is not None and response.read() == self._marker

    def _alerts(self, function: str) -> list[Any]:
        lines = self._cloud.tenant.enclavegw(
            "alerts", "site.toml", "--function", function, *trust_options(self._cloud.backend)
        ).splitlines()
        return [event for event in map(json.loads, lines) if event["event_type"] == "alert"]

    def provision(self, site: str) -> None:
        (self._cloud.tenant.folder / "site.toml").write_text(site)
        quote(self._cloud.tenant.enclavegw("provision", "site.toml", *trust_options(self._backend)))

    def filter(self) -> None:
        step("The site browses the VM")
        expect(self._answers("/enclavegw-test-bloc"), "a harmless request did not get through")
        say("GET /enclavegw-test-bloc: answered")
        expect(
            not self._answers("/", port=CLOSED_PORT, timeout=NO_ANSWER) and not self._closed.paths,
            "the firewall let it in",
        )
        say(f"port {CLOSED_PORT}, where the VM listens too: no answer, since the firewall denies it")
        expect(not self._answers(BLOCKED_PATH, timeout=NO_ANSWER), "the test signature was answered")
        expect(BLOCKED_PATH not in self._server.paths, "the test signature reached the VM")
        say(f"GET {BLOCKED_PATH}, split over two segments: no answer, and the VM never had it")

        step("The tenant reads the alert, with `enclavegw alerts`")
        alerts = self._alerts("snort")
        expect(
            [(one["alert"]["signature_id"], one["alert"]["action"]) for one in alerts]
            == [(BLOCKED_SID, "blocked")],
            f"expected one alert, and got {alerts}",
        )
        quote(json.dumps(alerts[0]))
        with self._cloud.gateway.router() as router:
            hosts_view = router.read(f"tenant_acme/ids_snort_{alerts[0]['instance']}.alerts")
        expect("secret" in hosts_view and BLOCKED_MESSAGE not in hosts_view, "the host could read the alert")
        say(f"the host asks the same enclave: {hosts_view}")

    def add_analyzer(self, site: str) -> None:
        step("The tenant adds an analyser to the chain, by hot-swap, while a download carries on")
        download = web.Download(self._request(FAR_HOST, (self._vm, 80), "/download"))
        wait_until(lambda: download.size > 1 << 20, "the download")
        self.provision(site.replace('"snort"]', '"snort", "watch"]') + ANALYZER)
        before = download.size
        wait_until(lambda: download.size > before + (1 << 20), "the download to go on")
        download.finish(self._server)
        with self._cloud.gateway.router() as router:
            seen = router.read_json("tenant_acme/analyzer_watch_1.count")
        expect(seen > 500, "the download did not pass the analyser")
        say(
            f"{download.size / 1e6:.1f} MB came whole, {seen} packets of it by the analyser; "
            f"its longest pause was {download.longest_pause * 1000:.0f} ms"
        )

        cookie = f"Cookie: session={secrets.token_hex(8)}\r\n"
        self._cloud.peer.run(f"ip address add {ATTACKER}/32 dev lo")
        expect(self._answers("/account", cookie), "the cookie's owner got no answer")
        expect(not self._answers("/account", cookie, ATTACKER, timeout=NO_ANSWER), "the stolen cookie was answered")
        alerts = self._alerts("watch")
        expect([one["src_ip"] for one in alerts] == [ATTACKER], f"expected one alert, and got {alerts}")
        say(f"{ATTACKER} presents {FAR_HOST}'s session cookie: no answer, and the alert {alerts[0]['detail']}")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    with Lab() as lab:
        step("Making four network namespaces")
        cloud = Cloud(lab, installation, driver, backend, vms=1)
        say(TOPOLOGY)
        site = start_cloud(cloud, "chain.toml")
        for name in ("firewall.rules", "ids.rules", "analyzer.rules"):
            shutil.copy(installation.configs / name, cloud.tenant.folder)

        marker = secrets.token_hex(16).encode()
        demo = _InspectionDemo(cloud, backend, marker)
        step("The tenant attests the gateway, and provisions the chain with its rules, encrypted")
        demo.provision(site)
        wait_until(lambda: reaches(cloud.vms["vm1"].namespace, FAR_HOST), "traffic through the chain")
        with Capture(cloud.links(), marker) as capture:
            demo.filter()
            demo.add_analyzer(site)

        step("What the host saw of all that")
        secret = {"payload": marker, "signature": BLOCKED_PATH.encode(), "alert": BLOCKED_MESSAGE.encode()}
        found, where = search_router(cloud.gateway, secret)
        say(f"payload on {len(cloud.links())} links: in {capture.matches} of {capture.frames} frames")
        say(f"payload, signature or alert in the router, in {where}: {', '.join(found).upper() or 'not found'}")
        expect(capture.frames > 1000 and not capture.matches and not found, "the host saw more than ESP")
    print_result(backend)
