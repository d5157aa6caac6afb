"""The tenants' remote sites: strongSwan, and a host behind it that sends to each tenant's workload."""

from collections.abc import Iterable

from cluster import echo, network
from cluster.programs import LOGS
from cluster.tenant import Tenant
from enclavegw.installation import Installation
from enclavegw_lab.charon import Charon
from enclavegw_lab.namespaces import Lab
from soak.traffic import PLAIN, PORT, Flow, Traffic

assert PORT == echo.PORT

# A peer that initiates decides how soon a tunnel is back. By default, strongSwan waits 4, 7, 13 and 23 seconds.
STEADY_RETRANSMISSION = "retransmit_timeout = 2\nretransmit_base = 1\nretransmit_tries = 3"


class Peer:
    """One strongSwan, which serves several tenants."""

    def __init__(self, lab: Lab, address: str, options: str = "") -> None:
        self.address, self.namespace = address, lab.namespace()
        network.attach(self.namespace.pid, "peers", address)
        self._charon = lab.enter_context(Charon(Installation.find(), self.namespace, options))
        (self._charon.folder / "log").symlink_to(LOGS / f"strongswan-{address}.log")

    def serve(self, tenants: Iterable[Tenant], traffic: Traffic) -> None:
        ours = [tenant for tenant in tenants if tenant.peer == self.address]
        self.namespace.ip(*(f"address add {tenant.host}/32 dev lo" for tenant in ours))
        for tenant in ours:
            sender = traffic.socket_at(self.namespace, tenant.host)
            traffic.flows.append(Flow(tenant.name, tenant.host, sender, tenant.workload, PLAIN))
        self._charon.configure("".join(tenant.peer_configuration() for tenant in ours))
        self._charon.start()
