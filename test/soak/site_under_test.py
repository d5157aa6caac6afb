"""A tenant's gateway and endpoints with many tunnels to strongSwan, and each fault that can befall them."""

import ctypes
import os
import signal
import socket
import stat
import time
from pathlib import Path
from unittest import mock

from enclavegw_lab.capture import enlarge_receive_buffer
from enclavegw_lab.charon import Charon
from harness.cloud import CloudTestbed, KernelCloudTestbed
from harness.testbed import KEY, OURS, TUNNEL, connection, swanctl_text
from soak.traffic import PLAIN, PROTECTED, Flow

OUTAGE, IKE_LIFETIME = 3, 20  # seconds
HOSTS = {"relay": "vm1", "forward": "vm2", "terminate": "vm9"}

# Its defaults take so many tunnels from one address for an attack.
PEER_OPTIONS = "dos_protection = no\nretransmit_timeout = 1\nretransmit_base = 1.2"
PIDFD_GETFD = 438  # the system call


class RoomyCharon(Charon):
    """Its ESP is in user space, behind a socket that holds about 200 datagrams and has no setting. An endpoint
    whose link returns sends more than that at once."""

    def start(self):
        super().start()
        room = 0
        with open(os.pidfd_open(self.process.pid)) as process:
            for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
                copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), int(link.name), 0)
                if copy >= 0 and stat.S_ISSOCK(os.fstat(copy).st_mode):
                    with socket.socket(fileno=copy) as its:
                        enlarge_receive_buffer(its)
                        room = its.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
                elif copy >= 0:
                    os.close(copy)
        if room < 4 << 20:
            print("warning: strongSwan's socket cannot be enlarged, so it may lose datagrams; see docs/testing.md")


class Site(CloudTestbed):
    def __init__(self, lab, installation, driver, backend, tunnels, traffic, wire):
        super().__init__(lab, installation, driver, backend, vms=2)
        hosts = {name: vm.namespace for name, vm in self.vms.items()} | {"vm9": self.add_vm("vm9").namespace}
        del self.vms["vm9"]
        hosts["vm9"].run("ip route add 10.2.0.0/16 via 10.1.0.1")
        near = {name: traffic.socket_at(namespace, self.address(name)) for name, namespace in hosts.items()}
        del self.tables["tunnel.t"]
        connections = {}
        for number in range(tunnels):
            action = list(HOSTS)[number % 3]
            name, host, far = f"{action}{number}", HOSTS[action], f"10.2.{number}.2"
            connections |= self._add_tunnel(name, number, action, self.address(host), far)
            self.peer.run(f"ip address replace {far}/32 dev lo")
            marker = PLAIN if action == "terminate" else PROTECTED
            traffic.flows.append(Flow(name, host, near[host], far, marker))
            traffic.flows.append(Flow(name, host, traffic.socket_at(self.peer, far), self.address(host), marker))
        senders = [(self.gateway.namespace, "eth0"), (self.gateway.namespace, "eth1")]
        for namespace, interface in senders + [(vm.namespace, "eth0") for vm in self.vms.values()]:
            namespace.run(f"ip link set {interface} gso_max_segs 1")  # a tap must see each packet, as on a wire
        wire.watch(self.peer, "eth0", OURS, (PLAIN, PROTECTED))
        for port, sender in (("gateway", "10.1.0.1"), *((name, self.address(name)) for name in self.vms)):
            wire.watch(self.switch, port, sender, (PROTECTED,))

        self.charon = lab.enter_context(RoomyCharon(installation, self.peer, PEER_OPTIONS, log_level=0))
        self.charon.configure(
            swanctl_text({"connections": connections, "secrets": {"ike": {"secret": f'"{KEY}"'}}})
        )
        self.charon.start()
        self._clock, self._offset = self.tenant.folder / "clock", 0
        self._clock.write_bytes(bytes(8))
        library = (installation.prefix / "meson/test/stepped_clock.so").resolve(strict=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=str(library), ENCLAVEGW_CLOCK_STEP=str(self._clock)):
            self.start()
            self.tenant.launch(*self.provision_command(), "--watch")

    def _add_tunnel(self, name, number, action, near, far):
        """In every other one, strongSwan rekeys the Child SA first."""
        ours, theirs = f"gateway{number}.test", f"peer{number}.test"
        keys = {
            "local_id": ours,
            "remote_id": theirs,
            "local_subnets": near,
            "remote_subnets": far,
            "action": action,
        }
        self.tables[f"tunnel.{name}"] = (
            TUNNEL | keys | {"esp_lifetime": 5 + 3 * (number % 2), "ike_lifetime": IKE_LIFETIME}
        )
        child = {
            "local_ts": far,
            "remote_ts": near,
            "rekey_time": 9 - 3 * (number % 2),
            "life_time": 600,
            "rand_time": 1,
        }
        return connection(name, child, local={"auth": "psk", "id": theirs}, remote={"auth": "psk", "id": ours})

    def processes(self):
        """Those that are there, by name."""
        machines = {"up": self.gateway, "provision --watch": self.tenant, "endpoint": self.vms["vm1"]}
        found = {name: machine.process.pid for name, machine in machines.items()}
        for name, machine, service in (
            ("router", self.gateway, "router"),
            ("agent", self.gateway, "agent"),
            ("endpoint's router", self.vms["vm1"], "router"),
        ):
            try:
                found[name] = machine.pid(service)
            except (OSError, ValueError):
                continue
        return found

    # Each of the rest returns when its cause has ended, with the name of the host if it concerns only one.

    @staticmethod
    def _kill(machine, service):
        """Its supervisor is kept from starting another for a while."""
        machine.process.send_signal(signal.SIGSTOP)
        try:
            os.kill(machine.pid(service), signal.SIGKILL)
            time.sleep(OUTAGE)
        finally:
            machine.process.send_signal(signal.SIGCONT)

    def kill_the_agent(self):
        self._kill(self.gateway, "agent")

    def kill_the_router(self):
        self._kill(self.gateway, "router")

    def kill_an_endpoint(self):
        self._kill(self.vms[name := self._next_vm()], "router")
        return name

    def kill_the_peer(self):
        self.charon.kill()
        time.sleep(OUTAGE)
        self.charon.start()

    def lose_enclave_esp(self):
        with self.gateway.router() as router:
            router.write("tenant_acme/esp.destroy")

    def lose_enclave_ike(self):
        self.gateway.agent.request("destroy", tenant="acme")

    def _next_vm(self):
        self._turn = not getattr(self, "_turn", True)
        return "vm2" if self._turn else "vm1"

    @staticmethod
    def _drop(namespace):
        namespace.run("ip link set eth0 down")
        time.sleep(OUTAGE)
        namespace.run("ip link set eth0 up")

    def drop_the_outside_link(self):
        self._drop(self.gateway.namespace)

    def drop_an_endpoints_link(self):
        self._drop(self.vms[name := self._next_vm()].namespace)
        return name

    def step_the_clock(self):
        """Of all but the peer: by turns to a day ago, and to a day ahead."""
        self._offset = -1 if self._offset >= 0 else 1
        with self._clock.open("r+b") as file:
            file.write((86_400 * self._offset).to_bytes(8, "little", signed=True))
        time.sleep(OUTAGE)


class KernelSite(Site, KernelCloudTestbed):
    """The same, with the gateway in kernel mode."""


SITES = {"kernel": KernelSite, "port": Site}
