"""Debian's kernel under QEMU, on the bridge of a namespace, since the host's kernel may have no ESP."""

import re
import shlex
import socket
import subprocess
from dataclasses import dataclass

from enclavegw import Failure
from enclavegw.processes import TIED_TO_PARENT, program, stop
from kernel import initramfs

END = "-- exit status "


@dataclass
class State:
    """One SA, as `ip xfrm state` shows it."""

    text: str

    def _find(self, pattern):
        return re.search(pattern, self.text)[1]

    @property
    def spi(self):
        return int(self._find(r"proto esp spi (0x\w+)"), 16)

    @property
    def packets(self):
        return int(self._find(r"lifetime current:\s+\d+\(bytes\), (\d+)\(packets\)"))

    @property
    def esn(self):
        return "esn" in self._find(r"replay-window .* flag (.*)").split()

    @property
    def algorithms(self):
        """With the bits of each key."""
        found = re.findall(r"(?:aead|enc|auth-trunc) (\S+) \S+ \((\d+) bits\)", self.text)
        return {name: int(bits) for name, bits in found}


class Guest:
    def __init__(self, lab, installation, folder):
        self.namespace, self._console = lab.namespace(), folder / "console"
        self.namespace.run("ip link add switch up type bridge")
        self.namespace.run("ip tuntap add guest mode tap")
        self.namespace.run("ip link set guest master switch up")
        (kernel,) = installation.prefix.glob("guest/linux/boot/vmlinuz-*")
        ours, theirs = map(lab.enter_context, socket.socketpair())
        options = (
            "-accel tcg -cpu qemu64,+rdrand -m 512 -nodefaults -display none -no-reboot -serial stdio "
            "-netdev tap,id=wire,ifname=guest,script=no,downscript=no,vnet_hdr=off "
            "-device virtio-net-pci,netdev=wire,romfile= "
            f"-chardev socket,id=shell,fd={theirs.fileno()} "
            "-device virtio-serial -device virtserialport,chardev=shell"
        )
        command = [program("qemu-system-x86_64"), *options.split(), "-kernel", kernel]
        command += ["-initrd", initramfs.build(installation, folder)]
        command += ["-append", "console=ttyS0 quiet panic=-1 ipv6.disable_ipv6=1"]
        with self._console.open("w") as console, theirs:
            qemu = subprocess.Popen(
                [*self.namespace.wrapper, *TIED_TO_PARENT, *command],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        lab.callback(stop, qemu)
        ours.settimeout(120)
        self._socket, self._answers = ours, lab.enter_context(ours.makefile(errors="replace"))
        self._read("booting")

    def _read(self, what):
        output = ""
        try:
            for line in self._answers:
                before, end, status = line.partition(END)
                output += before
                if end and int(status) != 0:
                    raise Failure(f"{what} failed in the guest:\n{output}")
                if end:
                    return output
        except OSError as error:
            output += str(error)
        raise Failure(
            f"the guest went silent during {what}:\n{output}\n{self._console.read_text(errors='replace')}"
        )

    def run(self, command):
        self._socket.sendall(f'({command}) </dev/null 2>&1; echo "{END}$?"\n'.encode())
        return self._read(f"`{command}`")

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}) && printf %s {shlex.quote(text)} >{path}")

    def states(self):
        return [State(text) for text in re.split(r"(?m)^(?=src )", self.run("/bin/ip -s xfrm state")) if text]

    def errors(self):
        """The kernel's counts of what it has dropped, by reason."""
        return dict(line.split() for line in self.run("cat /proc/net/xfrm_stat").splitlines())
