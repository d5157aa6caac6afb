"""Queries DPDK for the MAC addresses and largest MTUs of devices that the kernel does not know."""

import subprocess
from collections.abc import Mapping

from enclavegw import Failure, devices
from enclavegw.devices import Side
from enclavegw.graphs.port_mode import sides, tenant_sides
from enclavegw.installation import Driver
from enclavegw.site.model import Host

# Each device's MAC address and largest MTU. A running router has it open, and no other process then can.
_probed: dict[str, tuple[str, int]] = {}


def _probe(name: str, side: Side, driver: Driver, environment: Mapping[str, str]) -> tuple[str, int]:
    """The graph sets no MTU, so the port opens with one that its device supports."""
    graph = f'require(package "enclavegw"); port :: FromDPDKPort({devices.port_name(side, "probe")}) -> Discard'
    arguments = devices.dpdk_arguments([devices.device(side, "probe")])
    command = [str(driver.program), *arguments, "-q", "-h", "port.mac", "-h", "port.max_mtu", "-e", graph]
    try:
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        raise Failure(f"{name}.interface: DPDK did not open {side.interface} in 2 minutes") from None
    if result.returncode != 0:
        raise Failure(f"{name}.interface: DPDK cannot open {side.interface}:\n{result.stderr.strip()}")
    _, mac, _, largest_mtu = result.stdout.split()[-4:]
    return mac, int(largest_mtu)


def probe_ports(host: Host, driver: Driver, environment: Mapping[str, str]) -> list[str]:
    """Returns the router's NAME=value arguments, and records each device's limit for `devices.mtu`. A device is
    opened only the first time, so this may be called again while the router runs."""
    assignments = []
    for name, side in (sides(host) | tenant_sides(host)).items():
        if devices.is_kernel_interface(side) or (side.mac and devices.kernel_mtu(side)):
            continue
        if side.interface not in _probed:
            _probed[side.interface] = _probe(name, side, driver, environment)
        mac, largest_mtu = _probed[side.interface]
        if side.mtu and side.mtu > largest_mtu:
            raise Failure(f"{name}.mtu: expected at most {largest_mtu}, which is all that {side.interface} takes")
        devices.set_largest_mtu(side, largest_mtu)
        if not side.mac:  # a tenant's own device has one
            assignments.append(f"{name.upper()}_MAC={mac}")
    return assignments
