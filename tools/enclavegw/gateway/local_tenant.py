"""A gateway whose operator is its one tenant, and so provisions it from the same machine."""

from collections.abc import Callable
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, generate, say
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.processes import Gateway
from enclavegw.guard import GatewayGuard
from enclavegw.site import peer_names
from enclavegw.site.host import USUAL_TUNNELS
from enclavegw.site.model import Host, Site
from enclavegw.tenant import settings
from enclavegw.tenant.channel import DRY_RUN, RECORD, Reply, provision
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.manifest import new_version
from enclavegw.tenant.measurement import measure
from enclavegw.tenant.policy import Policy, sign_policy


class LocalTenant:
    def __init__(self, gateway: Gateway, guard: GatewayGuard, site: Site) -> None:
        self._gateway, self._guard, self._site = gateway, guard, site
        # The key lasts as long as the enclaves that pin it, and is never stored.
        self._key = Ed25519PrivateKey.generate()
        self._trust = Trust(measure(gateway.installation.images, [gateway.backend]), None, accept_simulated=True)
        self._large = len(site.tunnels) > USUAL_TUNNELS
        self._delivered = False
        self._cover(site)
        gateway.start(
            GraphChoice(generate.graph(site)).for_site_file(site.host.graph, None), generate.settings(site)
        )
        self.reconcile()

    def _cover(self, site: Site) -> Callable[[], None]:
        pairs = [
            (
                frozenset(one.network for one in it.local_subnets),
                frozenset(one.network for one in it.remote_subnets),
            )
            for it in site.tunnels
        ]
        return self._guard.cover(site.inside, site.outside, pairs)

    def _provision(self, site: Site, before_record: Callable[[], None] | None = None) -> Policy:
        """`before_record` is called once the enclave has said that it would take the policy."""
        agent, its_settings = self._gateway.agent, settings.for_gateway(site)

        def exchange(message: bytes) -> Reply:
            if not message.startswith(RECORD):
                return Reply(agent.to_enclave(message))
            if before_record:
                agent.to_enclave(DRY_RUN + message, its_settings)
                before_record()
            return Reply(agent.to_enclave(message, its_settings))

        policy = sign_policy(replace(site, policy_version=new_version()), self._key, self._trust.named)
        provision(exchange, self._key, policy, self._trust)
        self._delivered = True
        return policy

    def reconcile(self) -> None:
        self._guard.reconcile()
        self._gateway.follow_interfaces(lambda: generate.graph(self._site))
        self._gateway.converge()
        if not self._delivered or self._gateway.unprovisioned():
            with self._gateway.working():
                self._provision(self._site)
        if moved := peer_names.look_up_again(self._site, self._gateway.down_tunnels):
            for message in peer_names.changes(self._site, moved):
                say(message)
            self.apply(moved, self._gateway.graphs)

    @property
    def plan(self) -> Site:
        return self._site

    def check(self, plan: Site | Host) -> None:
        def fixed(host: Host) -> Host:
            """The rest is in the graph alone."""
            inside = replace(host.inside, address=self._site.inside.address, gateway=None)
            return replace(host, outside=replace(host.outside, gateway=None), inside=inside, graph=None)

        if not isinstance(plan, Site) or fixed(plan.host) != fixed(self._site.host):
            raise Failure(
                "a change to an interface, the outside address, [provisioning], metrics, workers or poll"
                " needs a restart"
            )
        if len(plan.tunnels) > USUAL_TUNNELS and not self._large and self._gateway.backend != "soft":
            raise Failure(f"growing past {USUAL_TUNNELS} tunnels needs a restart, for the larger enclaves")

    def apply(self, plan: Site | Host, graphs: GraphChoice) -> str:
        assert isinstance(plan, Site)
        gateway = self._gateway
        with gateway.change() as change:

            def commit() -> None:
                change.on_refusal(self._cover(plan))
                gateway.prepare(change, replace(graphs, generated=generate.graph(plan)), generate.settings(plan))
                self._site, self._delivered = plan, False
                change.commit()
                gateway.converge()

            policy = self._provision(plan, commit)
            gateway.await_pairing()
        return f"policy version {policy.version} is in force"
