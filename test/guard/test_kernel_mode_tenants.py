"""The guards of tenants in kernel mode keep them from each other, and from the operator's machine."""

import sys
from contextlib import suppress

import pytest

from enclavegw import values
from enclavegw.processes import wait_until
from enclavegw_lab.capture import Capture
from harness.guard_process import GuardProcess
from harness.leaks import Datagrams
from harness.testbed import toml

MARKER = b"plaintext"
LANS = {"red": "10.7.0", "blue": "10.7.0", "green": "10.2.0"}
REMOTE = {"red": "10.2.0.0/16", "blue": "10.3.0.0/16", "green": "10.9.0.0/16"}

# It stands in for the router: it sends each packet back, with the addresses swapped.
REFLECTOR = """import fcntl, os, struct
tun = os.open('/dev/net/tun', os.O_RDWR)
fcntl.ioctl(tun, 0x400454CA, struct.pack('16sH22x', b'egw-red', 0x1001))
while packet := os.read(tun, 2000):
    os.write(tun, packet[:12] + packet[16:20] + packet[12:16] + packet[20:])
"""


@pytest.fixture
def site(lab, tmp_path):
    machine, hosts = lab.namespace(), {}
    tables = {"provisioning": {"address": "198.51.100.1"}}
    machine.run("sysctl --quiet net.ipv4.ip_forward=1")
    for number, name in enumerate((*LANS, "shared"), 1):
        key = values.spell_public_key(bytes([number] * 32))
        tables[f"tenant.{name}"] = {"public_key": key, "outside_address": f"198.51.100.{number}"}
    for name, lan in LANS.items():
        hosts[name] = lab.namespace()
        lab.link(machine, name, hosts[name], "eth0")
        machine.ip(f"address add {lan}.1/24 dev {name}")
        hosts[name].ip(f"address add {lan}.2/24 dev eth0", f"route add default via {lan}.1")
        tables[f"tenant.{name}.inside"] = {"interface": name}
    (tmp_path / "site.toml").write_text(toml(tables))
    guard = GuardProcess(lab, machine, tmp_path / "site.toml")
    for name, lan in LANS.items():
        guard.cover((f"{lan}.0/24", REMOTE[name]), tenant=name)
    return machine, hosts, guard


def test_no_answer_of_the_machine_goes_to_another_tenant(site):
    machine, hosts, _ = site
    ping = f"ping -c 1 -W 0.3 -p {MARKER[:8].hex()}"
    assert hosts["red"].start(f"{ping} 10.7.0.1").wait() == 0
    with Capture([(machine, "red")], MARKER[:8]) as capture:
        hosts["blue"].open_socket().sendto(MARKER, ("10.7.0.1", 9))
        for arguments in ("10.7.0.1", "-t 1 10.2.0.2", "192.0.2.1"):
            hosts["blue"].start(f"{ping} {arguments}").wait()
    assert capture.matches == 0


def test_a_packet_for_a_tunnel_never_reaches_the_machine_and_no_lan_reaches_another(site):
    machine, hosts, _ = site
    assert Datagrams(hosts["red"], "10.7.0.2", machine, "10.7.0.1").arrive()
    assert not Datagrams(hosts["red"], "10.7.0.2", machine, "10.2.0.1").arrive()
    assert not Datagrams(hosts["blue"], "10.7.0.2", hosts["green"], "10.2.0.2").arrive()
    machine.ip("address delete 10.7.0.1/24 dev red")  # so that the main table leads back to blue
    assert not Datagrams(hosts["blue"], "10.7.0.2", hosts["green"], "10.2.0.2").arrive()


def test_the_tenant_that_shares_the_routes_cannot_cut_off_another(site, tmp_path):
    machine, hosts, guard = site
    (tmp_path / "reflector.py").write_text(REFLECTOR)
    machine.start(f"{sys.executable} {tmp_path / 'reflector.py'}")
    guard.cover(("10.2.0.0/16", "10.7.0.0/16"), tenant="shared")
    (host := hosts["red"].open_socket()).bind(("10.7.0.2", 7))
    host.settimeout(0.2)

    def comes_back():
        host.sendto(MARKER, ("10.2.5.5", 7))
        with suppress(TimeoutError):
            return host.recv(100) == MARKER

    wait_until(comes_back, "the way through red's device", timeout=5)
