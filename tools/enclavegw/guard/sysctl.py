"""The kernel's settings for each interface, under /proc/sys/net."""

import errno
import socket
from contextlib import suppress
from pathlib import Path

from enclavegw.guard import netlink

FOLDER = Path("/proc/sys/net")
STRICT, LOOSE = 1, 2  # of rp_filter


def versions() -> tuple[int, ...]:
    """Returns the IP versions that the kernel has."""
    return (4, 6) if (FOLDER / "ipv6").exists() else (4,)


def read(version: int, interface: str, name: str) -> int | None:
    """Returns None if the interface has gone, or lacks that IP version."""
    with suppress(FileNotFoundError):
        return int((FOLDER / f"ipv{version}/conf" / interface / name).read_text())
    return None


def write(version: int, interface: str, name: str, value: int) -> None:
    """Does nothing if the interface has gone, or if the setting has that value."""
    if read(version, interface, name) in (None, value):
        return
    try:
        (FOLDER / f"ipv{version}/conf" / interface / name).write_text(f"{value}\n")
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EROFS or version != 4:
            raise
        try:  # a container's /proc/sys is read-only, and netlink has the same settings, though only for IPv4
            netlink.set_ipv4_setting(interface, name, value)
        except OSError as refusal:
            if refusal.errno != errno.ENODEV:
                raise error from None


def has_strict_filter(interface: str) -> bool:
    return max(read(4, one, "rp_filter") or 0 for one in ("all", interface)) == STRICT


def with_strict_filter() -> list[str]:
    return [name for _, name in socket.if_nameindex() if has_strict_filter(name)]


def use_marks_in_filter(interfaces: list[str]) -> None:
    """A strict rp_filter must use a packet's mark. Otherwise it would route the reverse path of what stays outside
    the tunnel into the tunnel, and drop the packet."""
    for name in interfaces:
        with suppress(OSError):
            write(4, name, "src_valid_mark", 1)
