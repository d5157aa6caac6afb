"""The demo of unmodified programs whose sockets are inside their own processes."""

import json
import secrets
import socket
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from enclavegw import Failure
from enclavegw.installation import Driver, Installation
from enclavegw.preload.writing import has_gramine
from enclavegw.processes import is_readable, stop, wait_until
from enclavegw.site.value_types import ADMISSION_PORT
from enclavegw.supervisor.preloaded_process import LINK_PORT
from enclavegw.udp_ports import NAT_TRAVERSAL_PORT
from enclavegw_demos.steps import expect, print_result, quote, require_programs, say, step
from enclavegw_lab.capture import Capture
from enclavegw_lab.client_network import INTRANET, TOPOLOGY, ClientNetwork
from enclavegw_lab.namespaces import SWITCH_MAC, Lab
from enclavegw_lab.traffic import curl
from enclavegw_lab.unmodified import Manifests, kernel_sockets

APPLICATION = """
[application.{name}]
program = "{name}"
token_file = "programs.token"
subnet = "10.8.{number}.0/24"
reaches = "10.3.0.0/24"
"""
PORT_UNREACHABLE = bytes([3, 3])
SECONDS = 60.0  # for any one step


def _kind_of(frame: bytes) -> str:
    if frame[12:14] == b"\x08\x06":
        return "ARP"
    if frame[0] & 1 and frame[6:12].hex(":") == SWITCH_MAC:
        return "multicast of the switch's own"
    if frame[12:14] != b"\x08\x00":
        return "other"
    if frame[23] == socket.IPPROTO_ICMP and frame[34:36] == PORT_UNREACHABLE:  # it quotes a packet that came late
        return "ICMP" if _kind_of(frame[:14] + frame[42:]) != "other" else "other"
    ports = int.from_bytes(frame[34:36]), int.from_bytes(frame[36:38])
    if frame[23] == socket.IPPROTO_UDP and NAT_TRAVERSAL_PORT in ports:
        return "ESP" if any(frame[42:46]) else "lease"
    return "admission" if frame[23] == socket.IPPROTO_TCP and ADMISSION_PORT in ports else "other"


class _UnmodifiedDemo:
    def __init__(self, network: ClientNetwork) -> None:
        self._network, self._intranet = network, network.intranet
        self._marker = secrets.token_hex(16)
        self._page = self._marker * 8192
        self._paths: dict[str, str] = {}

    def manifests(self) -> None:
        network = self._network
        step("The tenant writes a manifest for each of four stock programs, and admits them by their measurements")
        manifests = Manifests(network.tenant, network.public_key, network.backend)
        for name, *arguments in (
            ("curl", "--silent", "--show-error", f"http://{INTRANET}/"),
            ("iperf3", "--client", INTRANET, "--time", "1", "--bitrate", "40M", "--json"),
            ("telnet", INTRANET),
        ):
            self._paths[name] = manifests.add(name, "--", name, *arguments)
        self._paths["nginx"] = manifests.add_nginx(network.installation, {"page": self._page.encode()})
        network.trust += manifests.measure()
        listed = (network.tenant.folder / "measurements.toml").read_text().splitlines()
        quote("\n".join(line for line in listed if line.partition(" ")[0].removeprefix("programs.") in self._paths))

        site = (network.installation.configs / "clients.toml").read_text().partition("[application.")[0]
        site = site.replace("ed25519:" + "0" * 64, network.public_key)
        site += "".join(APPLICATION.format(name=name, number=number) for number, name in enumerate(self._paths, 1))
        network.tenant.enclavegw("keygen", "--psk", "programs.token")
        network.start_gateway(site)
        network.as_tenant("provision", site)
        network.start_admission()
        self._client = network.client(network.machine(), "programs.token", manifests.backend)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        kinds: Counter[str] = Counter()
        link = [(self._network.switch, self._network.ports[0])]
        with Capture(link, self._marker.encode(), lambda frame: kinds.update([_kind_of(frame)])) as capture:
            yield
        say(f"frames on its machine's link: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}")
        expect(kinds["ESP"] and not kinds["other"], "something went around the tunnel")
        expect(not capture.matches, "the payload was on the link")

    def _start(self, name: str) -> subprocess.Popen[str]:
        return self._client.converse("client", *self._client.options, *self._client.run_options, self._paths[name])

    def _check_sockets(self) -> None:
        """Call this while the program has a connection."""
        own = kernel_sockets(self._client.pid("program"))
        expect(own and all(f"127.0.0.1:{LINK_PORT}" in one for one in own), f"the kernel has its sockets: {own}")
        others = [
            one for one in kernel_sockets(self._client.namespace.pid) if not one.endswith(f":{ADMISSION_PORT}")
        ]
        expect(len(others) == 1 and others[0].startswith("udp"), f"its machine has more sockets than one: {others}")
        say("the kernel's sockets: the router's for ESP in UDP, and the program's link to that router")

    @staticmethod
    def _output_of(process: subprocess.Popen[str], status: int = 0) -> str:
        output, log = process.communicate(timeout=SECONDS)
        expect(process.returncode == status, f"it ended with status {process.returncode}:\n{log}{output[-500:]}")
        return output

    def _listen(self, port: int) -> socket.socket:
        server = self._intranet.open_socket(kind=socket.SOCK_STREAM)
        server.bind((INTRANET, port))
        server.listen()
        return server

    def _accept(self, server: socket.socket, process: subprocess.Popen[str]) -> tuple[socket.socket, str]:
        wait_until(lambda: is_readable(server, 0.1) or process.poll() is not None, "it to connect", SECONDS)
        if not is_readable(server, 0):
            raise Failure(f"it has ended without connecting:\n{process.communicate()[1]}")
        connection, (address, _) = server.accept()
        connection.settimeout(SECONDS)
        return connection, address

    def curl(self) -> None:
        step("curl fetches a page from the office")
        with self._watched(), self._listen(80) as server:
            process = self._start("curl")
            connection, address = self._accept(server, process)
            with connection:
                connection.recv(4096)
                self._check_sockets()
                connection.sendall(f"HTTP/1.0 200 OK\r\n\r\n{self._marker * 100}".encode())
            expect(self._output_of(process) == self._marker * 100, "curl printed another page")
            say(f"curl, from {address}, has printed it")

    def iperf3(self) -> None:
        step("iperf3 sends to the office, at a rate that the capture can follow")
        server = self._intranet.start("iperf3 --server --one-off")
        wait_until(lambda: self._intranet.run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
        with self._watched():
            process = self._start("iperf3")
            established = "ss --no-header --tcp state established sport = 5201"
            wait_until(lambda: self._intranet.run(established), "iperf3 to connect", SECONDS)
            self._check_sockets()
            received = json.loads(self._output_of(process))["end"]["sum_received"]["bytes"]
            expect(received > 0, "nothing arrived")
            say(f"{received / 1e6:.0f} MB have arrived")
        stop(server)

    def telnet(self) -> None:
        step("telnet sends a line from its terminal, and prints the answer")
        with self._watched(), self._listen(23) as server:
            process = self._start("telnet")
            assert process.stdin is not None
            connection, address = self._accept(server, process)
            with connection, connection.makefile("rb") as lines:
                print(self._marker, file=process.stdin, flush=True)
                expect(self._marker.encode() in lines.readline(), "the line did not arrive")
                self._check_sockets()
                connection.sendall(f"Welcome, {address}\r\n".encode())
            process.wait(SECONDS)
            expect(f"Welcome, {address}" in (said := self._output_of(process, process.returncode)), said)
            say(f"Welcome, {address}")

    def nginx(self) -> None:
        step("nginx, with its master and its worker, serves the office")
        with self._watched():
            self._client.start(self._paths["nginx"])
            url = f"http://{self._client.address}/page"
            expect(curl(self._intranet, url, SECONDS) == self._page, f"nginx did not answer:\n{self._client.log}")
            self._check_sockets()
            say(f"{url}: {len(self._page):,} bytes")
        stop(self._client.process)
        quote("\n".join(line for line in self._client.log.splitlines() if " runs " in line or "admitted" in line))


def run(installation: Installation, driver: Driver, backend: str) -> None:
    require_programs(installation)
    with Lab() as lab:
        step(f"Making network namespaces, for a gateway on {driver.name}")
        network = ClientNetwork(lab, installation, driver, backend)
        for line in TOPOLOGY.splitlines():
            say(line)
        demo = _UnmodifiedDemo(network)
        for part in (demo.manifests, demo.curl, demo.iperf3, demo.telnet, demo.nginx):
            part()
    print_result(backend)
    if backend != "sgx":
        how = (
            "under gramine-direct, which has no enclave"
            if has_gramine()
            else "without Gramine, which is not installed"
        )
        print(f"The programs ran {how}: the host could have read their memory too.")
