"""The tenant of a gateway with no provisioning port. It is the operator, so `up` provisions the enclave itself."""

from collections.abc import Callable
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.gateway import kernel_checks
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.tenant import GatewayTenant
from enclavegw.graphs.gateway import SAS_PER_SUBNET_PAIR, site_capacity
from enclavegw.guard import GatewayGuard
from enclavegw.site.model import Site
from enclavegw.site.network import Kernel
from enclavegw.tenant import settings
from enclavegw.tenant.channel import Reply, provision
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.manifest import new_version
from enclavegw.tenant.measurement import measure
from enclavegw.tenant.policy import sign_policy
from enclavegw.wire import limits
from enclavegw.wire.channel import MessageType


class LocalTenant(GatewayTenant[Site]):
    def __init__(self, processes: GatewayProcesses, guard: GatewayGuard, site: Site) -> None:
        super().__init__(processes, guard, "", site)
        self._key = Ed25519PrivateKey.generate()  # it lasts as long as the enclaves that pin it, and is not stored
        measurements = measure(processes.installation.images, [processes.supervisor.backend])
        self._trust = Trust(measurements, None, accept_simulated=True)
        self._started_with = site
        self._delivered: Site | None = None

    def keeps_enclaves(self, entry: Site) -> bool:
        return True

    def check(self, entry: Site) -> None:
        if self._processes.supervisor.backend == "soft":
            return
        if len(self._started_with.tunnels) <= limits.USUAL_TUNNELS < len(entry.tunnels):
            raise Failure(f"growing past {limits.USUAL_TUNNELS} tunnels needs a restart, for the larger enclaves")
        if site_capacity(self._started_with) <= limits.USUAL_SAS < site_capacity(entry):
            most = limits.USUAL_SAS // SAS_PER_SUBNET_PAIR
            raise Failure(f"growing past {most} pairs of subnets needs a restart, for the larger enclaves")

    def cover(self, entry: Site) -> Callable[[], None]:
        tunnels = [tunnel.subnets for tunnel in entry.tunnels]
        if isinstance(entry.network, Kernel):
            kernel_checks.warn_of_clashes(tunnels)
        return self._cover(entry, tunnels)

    def reconcile(self, provisioned: bool) -> None:
        if not provisioned or self._delivered is not self.entry:
            with self._processes.working():
                self.provision(self.entry)

    def provision(self, site: Site, before_record: Callable[[], None] | None = None) -> int:
        """Returns the policy's version. `before_record` is called after the enclave has accepted the policy in a
        dry run, and before it takes the policy."""
        agent, its_settings = self._processes.agent, settings.for_gateway(site)

        def exchange(message: bytes) -> Reply:
            if not message.startswith(MessageType.RECORD):
                return Reply(agent.to_enclave(message))
            if not before_record:
                return Reply(agent.to_enclave(message, its_settings))
            agent.to_enclave(MessageType.DRY_RUN + message, its_settings)
            before_record()
            return Reply(agent.to_enclave(message))

        policy = sign_policy(replace(site, policy_version=new_version()), self._key, self._trust)
        provision(exchange, self._key, policy, self._trust)
        self._delivered = site
        return policy.version
