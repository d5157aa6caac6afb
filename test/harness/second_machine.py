"""A second gateway machine for a cloud: another gateway, the other half of a pair, or a new build."""

import sys
from pathlib import Path

from enclavegw.processes import stop
from enclavegw.storing import store
from enclavegw_lab.machines import Gateway
from harness.cloud import OPERATORS_TABLES
from harness.testbed import INSIDE, OURS, toml

SECOND_PORT = "10.9.0.2"


def add_machine(cloud, backend=None):
    """Only the tenant's machine has a link to it."""
    namespace = cloud.lab.namespace()
    cloud.lab.link(namespace, "management", cloud.switch, "second")
    namespace.ip("link set lo up", f"address add {SECOND_PORT}/24 dev management")
    cloud.switch.ip("link set lo up", "address add 10.9.0.1/24 dev second")
    return cloud.lab.enter_context(Gateway(cloud.installation, namespace, cloud.driver, backend or cloud.backend))


def start_twin(cloud, backend=None):
    """An ordinary gateway with the tables and the addresses of a KernelCloudTestbed's, and no link for them yet."""
    twin = add_machine(cloud, backend)
    twin.namespace.ip(f"address add {OURS} dev lo", "address add 10.1.0.1 dev lo")
    tables = {name: keys for name, keys in cloud.tables.items() if name.startswith(OPERATORS_TABLES)}
    (twin.folder / "site.toml").write_text(toml(tables | {"provisioning": {"address": SECOND_PORT}}))
    twin.serve("up", "site.toml")
    return twin


def hand_over(cloud, twin):
    """Stops the cloud's gateway, and gives the twin its links."""
    stop(cloud.gateway.process)
    cloud.gateway.namespace.ip(*(f"link set {name} netns {twin.namespace.pid}" for name in ("eth0", "eth1")))
    twin.namespace.ip(
        f"address add {OURS}/24 dev eth0",
        f"address add {INSIDE['address']} dev eth1",
        "link set eth0 up",
        "link set eth1 up",
    )


class PortRelay:
    """A provisioning port on the tenant's loopback, which leads to a gateway's and gives the greeting a role."""

    def __init__(self, cloud, address, *to):
        self.address, self._file = address, cloud.tenant.folder / f".relay-{address}"
        self.lead_to(*to)
        cloud.switch.run("ip link set lo up")
        script = Path(__file__).with_name("port_relay.py")
        assert (
            cloud.switch.start(f"{sys.executable} -P {script} {address} {self._file}").stdout.readline()
            == "ready\n"
        )

    def lead_to(self, address, role=""):
        store(self._file, f"{address} {role}".encode())
