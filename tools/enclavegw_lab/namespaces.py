"""Network namespaces joined by veth pairs. They have no name and no link to the host's network, need no
privilege where user namespaces work, and vanish with this process."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

from enclavegw import Failure
from enclavegw.processes import TIED_TO_PARENT, Command, program, stop, wait_until
from enclavegw_lab.processes import finish

# A link keeps its offloads, but for one that an older Linux cannot describe to a port's packet socket.
PACKET_SOCKETS_TAKE_MERGED_UDP = [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [6, 2]

SWITCH_MAC = "02:00:00:00:00:c8"

OPEN_AND_PASS_BACK = """
import socket, sys
back, family, kind, protocol = map(int, sys.argv[1:])
made = socket.socket(family, kind, protocol)
socket.send_fds(socket.socket(fileno=back), [b"."], [made.fileno()])
"""


class Namespace:
    def __init__(self, resources: ExitStack, create: Command) -> None:
        self._resources = resources
        # `cat` holds the namespace open until its input, our pipe, closes.
        holder = subprocess.Popen(
            [*create, "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        resources.callback(stop, holder)
        answer = holder.stdout.readline().strip() if holder.stdout else ""
        if answer != "ready":
            raise Failure(f"cannot make a network namespace ({answer}); allow user namespaces, or run as root")
        self.pid = holder.pid
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self.wrapper: Command = [program("nsenter"), f"--target={self.pid}", "--net", *user, "--"]

    def start(self, command: str, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        """Starts a command whose words have no spaces. It is stopped with the lab, if not before."""
        name, *arguments = command.split()
        process = subprocess.Popen(
            [*self.wrapper, *TIED_TO_PARENT, program(name), *arguments],
            env={**os.environ, "LC_ALL": "C"},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._resources.callback(lambda: stop(process) if process.returncode is None else None)
        return process

    def open_socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_DGRAM, protocol: int = 0
    ) -> socket.socket:
        """Opens a socket in this namespace, for the calling process to use. It is closed with the lab."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            numbers = [str(int(number)) for number in (theirs.fileno(), family, kind, protocol)]
            command = [*self.wrapper, sys.executable, "-S", "-c", OPEN_AND_PASS_BACK, *numbers]
            subprocess.run(command, pass_fds=[theirs.fileno()], check=True, timeout=30)
            (descriptor,) = socket.recv_fds(ours, 1, 1)[1]
        made = self._resources.enter_context(socket.socket(fileno=descriptor))
        made.settimeout(10)
        return made

    def run(self, command: str, script: str = "") -> str:
        """The script is the command's standard input."""
        return finish(self.start(command, subprocess.PIPE), f"`{command}`", script=script)

    def ip(self, *commands: str) -> None:
        self.run("ip -batch -", "".join(f"{command}\n" for command in commands))

    def add_switch(self, address: str) -> None:
        """Adds a bridge named `switch`. Its MAC address is fixed, since a bridge otherwise takes the lowest address
        among its ports, and is unreachable for half a minute when that changes."""
        self.run(f"ip link add switch address {SWITCH_MAC} up type bridge")
        self.run(f"ip address add {address} dev switch")

    def attach(self, other: "Namespace", interface: str, port: str) -> None:
        """Links an interface of the other namespace to a port of this one's switch."""
        Lab.link(other, interface, self, port)
        self.run(f"ip link set {port} master switch")


class Lab(ExitStack):
    """Closing it also closes whatever was given to `enter_context`."""

    _first: Namespace | None = None

    def namespace(self) -> Namespace:
        unshare = [program("unshare"), "--net"]
        if self._first is not None:  # all share the first one's user namespace, so links can join them
            return Namespace(self, [*self._first.wrapper, *unshare])
        self._first = Namespace(self, unshare if os.geteuid() == 0 else [*unshare, "--map-root-user"])
        return self._first

    @staticmethod
    def link(one: Namespace, one_name: str, other: Namespace, other_name: str) -> None:
        one.run(f"ip link add {one_name} type veth peer name {other_name} netns {other.pid}")
        ends = (one, one_name), (other, other_name)
        for namespace, name in ends:
            if not PACKET_SOCKETS_TAKE_MERGED_UDP:
                namespace.run(f"ethtool --offload {name} tx-udp-segmentation off")
            no_address = [f"link set {name} addrgenmode none"] if os.path.exists("/proc/net/if_inet6") else []
            namespace.ip(*no_address, f"link set {name} up")
        # Linux may take a second to notice the carrier.
        wait_until(lambda: all("state UP" in it.run(f"ip link show {name}") for it, name in ends), "the carrier")
