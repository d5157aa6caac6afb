"""The demo of attested clients: admission, filtering by program, chains, updates and revocation."""

import hashlib
import secrets
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing

from enclavegw import values
from enclavegw.control import HandlerError
from enclavegw.installation import Driver, Installation
from enclavegw.processes import program, stop, wait_until
from enclavegw.tenant import configuration
from enclavegw_demos.inspection import BLOCKED_PATH, BLOCKED_SID
from enclavegw_demos.steps import carry_iperf3, expect, print_result, quote, require_programs, say, step
from enclavegw_lab import web
from enclavegw_lab.capture import Capture
from enclavegw_lab.client_network import INTRANET, TOPOLOGY, Client, ClientNetwork
from enclavegw_lab.memory import search_router
from enclavegw_lab.namespaces import Lab, Namespace
from enclavegw_lab.nginx import SERVER_NAMES, Nginx
from enclavegw_lab.traffic import curl, ping, reaches

RULESET = """\
table inet office {
    include "%s"
    chain forward {
        type filter hook forward priority 0; policy accept;
        tcp dport 8080 ip saddr != @app_backup counter drop
    }
}
"""
TOKENS = ("staff/alice.token", "staff/bob.token", "guests.token", "programs.token")
NO_ANSWER, GRACE = 1.0, 4  # seconds
FIREWALL, IDS = "firewall_edge_1", "ids_snort_1"


def _send_marked(namespace: Namespace, source: str, destination: str, payload: bytes) -> None:
    """Sends a UDP datagram with IPv4's reserved flag set."""
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    udp = (9).to_bytes(2) * 2 + (8 + len(payload)).to_bytes(2) + bytes(2) + payload
    with closing(namespace.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_RAW)) as raw:
        raw.sendto(bytes.fromhex("45000000 c11e 8000 4011 0000") + addresses + udp, (destination, 0))


class _ClientsDemo:
    def __init__(self, network: ClientNetwork) -> None:
        self._network, self._tenant, self._intranet = network, network.tenant, network.intranet
        configs = network.installation.configs
        self._site = (configs / "clients.toml").read_text().replace("ed25519:" + "0" * 64, network.public_key)
        for name in ("client.rules", "client-ids.rules"):
            shutil.copy(configs / name, self._tenant.folder)
        (self._tenant.folder / "staff").mkdir()
        for name in TOKENS:
            self._tenant.enclavegw("keygen", "--psk", name)
        self._marker = secrets.token_hex(16).encode()
        self._nginx = network.lab.enter_context(Nginx(network.installation, self._intranet, 443, 8080))
        (self._nginx.folder / "secret").write_bytes(self._marker * 8192)
        self._server = network.machine()

    def _capture(self) -> Capture:
        return Capture([(self._network.switch, port) for port in self._network.ports], self._marker)

    def _status(self) -> None:
        text = self._network.gateway.enclavegw("status", "--run-dir", "run")
        quote(next(part for part in text.split("\n\n") if part.startswith("CLIENT")))

    def admission(self) -> None:
        network = self._network
        step("The tenant publishes, provisions and starts admitting, with no application for `fetch` yet")
        network.start_gateway(self._site)
        before, _, after = self._site.partition("[application.backup]")
        quote(network.as_tenant("publish", before + after[after.index("[function.") :]))
        network.start_admission()

        step("A program with an unknown measurement gets nothing, and is told why")
        self._fetch = network.client(self._server, "programs.token")
        result = self._fetch.run("fetch", f"http://{INTRANET}:8080/secret")
        expect(result.returncode == 1 and "no application has this program" in result.stderr, result.stderr)
        expect(not network.leases() and not self._nginx.client_addresses(), "it got on the network")
        quote(result.stderr.splitlines()[-1])

        step("The tenant adds it, and has nftables, behind the gateway, keep port 8080 for that program")
        network.as_tenant("provision", self._site)
        sets = self._tenant.folder / "sets.nft"
        sets.write_text(self._tenant.enclavegw("sets", "site.toml"))
        (self._tenant.folder / "office.nft").write_text(RULESET % sets)
        network.firewall.run(f"nft --file {self._tenant.folder}/office.nft")
        quote(sets.read_text() + RULESET.splitlines()[4].strip())

    def sockets(self) -> None:
        step("Sockets inside enclaves: `fetch` calls stock nginx, and stock curl calls `httpd`")
        self._httpd = httpd = self._network.client(self._server, "programs.token").start("httpd")
        content = (self._nginx.folder / "secret").read_bytes()
        with self._capture() as capture:
            result = self._fetch.run("fetch", f"http://{INTRANET}:8080/secret")
            expect(hashlib.sha256(content).hexdigest() in result.stdout, result.stdout + result.stderr)
            page = curl(self._intranet, f"http://{httpd.address}/")
            echo = curl(self._intranet, f"--data-binary @{self._nginx.folder}/secret http://{httpd.address}/echo")
        expect(page and echo == content.decode(), "curl got no answer from httpd, or a wrong one")
        wait_until(self._nginx.client_addresses, "nginx's log")
        expect(
            self._nginx.client_addresses()[0].startswith("10.8.4."),
            "fetch came from outside its application's subnet",
        )
        quote(f"{result.stdout}{page}")
        say(f"nginx saw {self._nginx.client_addresses()[0]}, which is in @app_backup")
        say(f"payload on their machine's link: in {capture.matches} of {capture.frames} frames")
        expect(capture.frames > 300 and not capture.matches, "their kernel could read the payload")
        if httpd.backend == "soft":
            say("httpd's memory is not searched: on soft, it has none that can be told from its enclave's")
            return
        found, where = search_router(httpd, {"payload": self._marker})
        say(f"payload in httpd's router, in {where}: {'FOUND' if found else 'not found'}")
        expect(not found, "its host could read the payload")

    def unmodified(self) -> None:
        step("Unmodified programs, through a TUN device. This attests the client's enclave, not the program")
        network = self._network
        self._alice, self._bob = (network.client(network.machine(), token).start() for token in TOKENS[:2])
        laptop = self._alice.namespace
        self._web = network.lab.enter_context(web.WebServer(self._intranet, INTRANET, self._marker))
        expect(curl(laptop, f"http://{INTRANET}/") == self._marker.decode(), "curl got no answer")
        say(f"curl, from {self._alice.address}: answered on port 80")
        expect(curl(laptop, f"http://{INTRANET}:8080/secret", NO_ANSWER) is None, "nftables let curl through")
        expect(
            "packets 0 " not in network.firewall.run("nft list chain inet office forward"), "nftables saw nothing"
        )
        say("and dropped by nftables on 8080, since it is not `fetch`")
        say(f"telnet: {self._telnet(laptop)}")
        carry_iperf3(laptop, self._intranet, INTRANET, seconds=1)

    def _telnet(self, laptop: Namespace) -> str:
        with self._intranet.open_socket(kind=socket.SOCK_STREAM) as server:
            server.bind((INTRANET, 23))
            server.listen()
            command = [*laptop.wrapper, program("telnet"), INTRANET]
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as telnet:
                try:
                    connection, (address, _) = server.accept()
                    with connection:
                        connection.sendall(f"Welcome, {address}\r\n".encode())
                        connection.shutdown(socket.SHUT_WR)
                        telnet.wait(10)
                finally:
                    telnet.kill()
                said = telnet.communicate()[0]
        expect(f"Welcome, {self._alice.address}" in said, f"telnet failed:\n{said}")
        return f"Welcome, {address}"

    def chain(self) -> None:
        step("Each of those clients runs a firewall and an IDS, before its traffic reaches the tunnel's key")
        alice, url = self._alice, f"http://{INTRANET}{BLOCKED_PATH}"
        expect(curl(alice.namespace, url[:-1]) == self._marker.decode(), "a harmless request got no answer")

        def alerted() -> bool:
            expect(
                curl(alice.namespace, url, NO_ANSWER) is None and BLOCKED_PATH not in self._web.paths, "it passed"
            )
            return str(BLOCKED_SID) in self._tenant.log

        wait_until(alerted, "the alert")
        say(f"GET {BLOCKED_PATH}: no answer, and the admission service prints the alert")
        quote(next(line for line in self._tenant.log.splitlines() if str(BLOCKED_SID) in line))

        step("Her host rewires the graph around the IDS")
        with alice.router() as router:
            graph = router.read("config")
            router.hot_swap(graph.replace(f"hops[3] -> {IDS}", f"hops[3] -> client; Idle -> {IDS}"))
            expect(not reaches(alice.namespace, INTRANET), "traffic passed without the IDS")
            router.hot_swap(graph)
        wait_until(lambda: reaches(alice.namespace, INTRANET), "traffic through the whole chain")
        say("nothing passes until it is put back")

    def tls(self) -> None:
        step("Her IDS reads inside TLS, with the secrets that stock curl logs to a pipe. No certificate is forged")
        alice, folder = self._alice, self._nginx.folder
        (folder / BLOCKED_PATH[1:]).write_bytes(self._marker)
        content = (folder / "secret").read_text()

        def https(path: str, options: str = "", name: str = SERVER_NAMES[0], keys: bool = True) -> str | None:
            arguments = (
                f"{options} --cacert {folder}/server.pem --resolve {name}:443:{INTRANET} https://{name}{path}"
            )
            return curl(
                alice.namespace, arguments, 10 if path == "/secret" else NO_ANSWER, alice.key_log if keys else None
            )

        say(f"SSLKEYLOGFILE={alice.key_log}")
        for version in ("1.2", "1.3"):
            options = f"--tlsv{version} --tls-max {version}"
            expect(https("/secret", options) == content, f"a harmless request in TLS {version} got no answer")
            expect(https(BLOCKED_PATH, options) is None, f"it passed in TLS {version}")
            say(f"TLS {version}: nginx serves /secret, and GET {BLOCKED_PATH} gets no answer")
        expect(https("/server.pem", keys=False) is None, "TLS passed unread")
        say("without SSLKEYLOGFILE: no answer, since the rules say `config unreadable_tls: block`")
        expect(https("/server.pem", name=SERVER_NAMES[1]) is None, "the blocked server name passed")
        say(f"https://{SERVER_NAMES[1]}/: no answer, by a rule for its server name")
        expect(alice.key_log.is_fifo(), "the secrets went to a file")
        expect(BLOCKED_PATH not in (folder / "access.log").read_text(), "nginx had the blocked request")

    def mark(self) -> None:
        step("Traffic between two clients is inspected once, by the one with the lower address")
        low, high = sorted((self._alice, self._bob), key=lambda one: socket.inet_aton(one.address))
        nginx = self._network.lab.enter_context(Nginx(self._network.installation, low.namespace, 80))
        (nginx.folder / "page").write_bytes(self._marker)
        for _ in range(5):  # the connection that the IDS blocked still retransmits now and then, which counts too
            before = [one.packets_seen_by(FIREWALL) for one in (low, high)]
            page = curl(high.namespace, f"http://{low.address}/page")
            expect(page == self._marker.decode(), "curl got no answer")
            seen = [one.packets_seen_by(FIREWALL) - old for one, old in zip((low, high), before, strict=True)]
            if seen[1] == 0:
                break
        say(
            f"curl at {high.address} to nginx at {low.address}: their firewalls saw {seen[1]} and {seen[0]} packets"
        )
        expect(seen[0] > 0 and seen[1] == 0, "it was inspected twice, or never")

        step("Integrity only: the payload shows, and so does the stripping of a mark that comes from elsewhere")
        guest = self._network.client(self._network.machine(), "guests.token").start()
        with self._capture() as capture:
            expect(curl(guest.namespace, f"http://{INTRANET}/") == self._marker.decode(), "curl got no answer")
        expect(capture.matches, "the payload was encrypted")
        say(f"payload on the guest's link: in {capture.matches} of {capture.frames} frames")
        with closing(guest.namespace.open_socket()) as listener, self._capture() as capture:
            listener.bind((guest.address, 9))
            _send_marked(self._intranet, INTRANET, guest.address, self._marker)
            expect(listener.recv(100) == self._marker, "the datagram did not arrive")
        inner = capture.last_match[: capture.last_match.index(self._marker)][-28:]
        expect(inner[0] == 0x45 and not inner[6] & 0x80, "the gateway left the mark on")
        say("a marked packet from the office arrives without the mark")

    def update(self) -> None:
        network, alice, bob = self._network, self._alice, self._bob
        step(f"The tenant publishes new rules, with {GRACE} s of grace, in mid-download. Bob's host keeps the old")
        published = self._tenant.folder / "published/staff.config"
        older = configuration.read(
            published.read_bytes(), values.public_key(network.public_key), "staff@198.51.100.1"
        )
        download = web.Download(web.request(alice.namespace, alice.address, (INTRANET, 80), "/download"))
        rules = self._tenant.folder / "client.rules"
        rules.write_text(rules.read_text().replace("port 23,", "port "))
        bob.process.send_signal(signal.SIGSTOP)
        try:
            quote(network.as_tenant("publish", self._site, "--grace", str(GRACE)))
            ping(bob.namespace, INTRANET)  # Bob is within the grace
            wait_until(lambda: network.leases()[alice.address]["version"] > older.version, "Alice's proof")
            self._status()
            size = download.size
            wait_until(lambda: download.size > size + 100_000, "the download to go on")
            download.finish(self._web)
            say(f"Alice swapped; her download came whole, pausing at most {download.longest_pause * 1000:.0f} ms")
            wait_until(lambda: network.leases()[bob.address]["state"] == "blocked", "the end of the grace")
            expect(not reaches(bob.namespace, INTRANET), "Bob is not blocked")
            ping(alice.namespace, INTRANET)
            self._status()
        finally:
            bob.process.send_signal(signal.SIGCONT)
        wait_until(lambda: reaches(bob.namespace, INTRANET), "Bob to come back")
        say("Bob was blocked, and is back now that he has it too")

        step("Alice's host offers her enclave the older configuration, and one that is not signed")
        forged = older.for_enclave.replace(older.version.to_bytes(8), (2**62).to_bytes(8))
        for offer, cause in ((older.for_enclave, "newer"), (forged, "signature")):
            expect(cause in (refusal := self._offer(alice, offer)), f"expected a refusal, and got: {refusal}")
            say(f"refused: {refusal}")

    @staticmethod
    def _offer(client: Client, signed: bytes) -> str:
        try:
            with client.router() as router:
                router.write("client.configure", f"{signed.hex()} {FIREWALL} {IDS}")
        except HandlerError as error:
            return error.reason
        return "it was taken"

    def ending(self) -> None:
        network, bob, httpd = self._network, self._bob, self._httpd
        step("The tenant deletes Bob's token, and provisions")
        (self._tenant.folder / "staff/bob.token").unlink()
        network.as_tenant("provision", self._site)
        with network.gateway.router() as router:
            peers = {one["remote"] for one in router.read_json("tenant_acme/esp.sas")}
        expect("198.51.100.23" not in peers and "198.51.100.22" in peers, "his SAs outlasted `provision`")
        wait_until(lambda: bob.process.poll() is not None, "his client to end")
        expect(not reaches(bob.namespace, INTRANET), "Bob is not out")
        ping(self._alice.namespace, INTRANET)
        say("his SAs had gone before `provision` returned, and his client ends:")
        quote(bob.log.splitlines()[-1])

        step("httpd's machine dies without a word. It has been renewing a lease of 4 s")
        expect(httpd.state()["sessions"] > 1 and httpd.address in network.leases(), "its lease was not renewed")
        httpd.process.kill()
        stop(httpd.process)
        began = time.monotonic()
        wait_until(lambda: httpd.address not in network.leases(), "its lease to expire")
        say(f"the lease expired {time.monotonic() - began:.1f} s later")


def run(installation: Installation, driver: Driver, backend: str) -> None:
    require_programs(installation)
    with Lab() as lab:
        step(f"Making network namespaces, for a gateway on {driver.name}")
        network = ClientNetwork(lab, installation, driver, backend)
        for line in TOPOLOGY.splitlines():
            say(line)
        demo = _ClientsDemo(network)
        for part in (
            demo.admission,
            demo.sockets,
            demo.unmodified,
            demo.chain,
            demo.tls,
            demo.mark,
            demo.update,
            demo.ending,
        ):
            part()
    print_result(backend)
