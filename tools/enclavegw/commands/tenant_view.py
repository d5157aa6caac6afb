"""How `status` and `alerts` ask a tenant's enclaves. They need no credential but the tenant key and the endpoints'
tokens."""

import argparse

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure
from enclavegw.commands.tenant import read_key, trust_reader
from enclavegw.commands.verify_quote import quote_rules
from enclavegw.site import endpoints, functions, schema
from enclavegw.site.model import Stage
from enclavegw.site.reader import GatewayPart, read_parts
from enclavegw.tenant import channel, exposure, signed_status
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.keys import raw
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.remote import logged_in
from enclavegw.tenant.retry import retry_while
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target


class TenantView:
    """One gateway, with its machines and its endpoints."""

    def __init__(self, arguments: argparse.Namespace, key: Ed25519PrivateKey, part: GatewayPart) -> None:
        self.key, self.label, self._root, self._tenant = key, part.label, part.root, part.tenant
        self.name = part.tenant.gateway_name
        self.machines = Target.machines_of(part.tenant.public_key, self.name, part.host, part.label)
        self._epoch = self._root.table("policy", required=False).declared(schema.POLICY)["epoch"]
        self._known = KnownEnclaves(arguments.site, self._tenant.gateway_name)
        self._attests = bool(arguments.measurements or arguments.collateral or arguments.pccs)
        self._trust = (
            trust_reader(arguments)()
            if self._attests
            else Trust({}, quote_rules(arguments), arguments.accept_simulated)
        )
        self._attested: set[int] = set()

    def down_tunnels(self, machine: Target) -> list[str]:
        """The host's word, which is good enough for bad news."""
        with logged_in(machine.port, machine.gateway, self.key) as remote:
            return remote.down_tunnels()

    def actions(self) -> dict[str, str]:
        """Returns the action of each tunnel that the file gives this gateway."""
        return exposure.actions_in(self._root)

    def chained(self) -> list[Stage]:
        names = functions.chained_names(self._root)
        return [stage for stage, _ in functions.read_stages(self._root).values() if stage.name in names]

    def endpoints(self) -> list[Target]:
        known = endpoints.read_endpoints(self._root, self._tenant.network).values()
        return [Target.of_endpoint(self._tenant.public_key, self.name, one) for one in known]

    def _attest(self, target: Target) -> channel.Attestation:
        with target.connect() as remote:
            remote.log_in(self.key)
            return channel.attest(remote.exchange, target.role)

    def fetch(self, target: Target, with_tunnels: bool = False) -> tuple[SignedStatus, list[str]]:
        """Returns the status, and a warning if the enclave is not the one that was last provisioned."""
        status = signed_status.fetch(target, self.key, self.name, self._trust, self._epoch, with_tunnels)
        if self._attests and status.claims.enclave not in self._attested:
            statement = retry_while(Code.QUOTING, target, lambda: self._attest(target))
            target.trust(self._trust).verify(statement.evidence)
            if statement.enclave_id != status.claims.enclave:
                raise Failure("the evidence is from another enclave than the status")
            self._attested.add(statement.enclave_id)
        return status, self._known.compare(
            target, status.claims.enclave, status.gateway.esp_replacements, status.host_role
        )


def read_views(arguments: argparse.Namespace) -> list[TenantView]:
    if not arguments.key and not arguments.site.with_name("tenant.key").exists() and arguments.site.exists():
        raise Failure(
            f"there is no tenant.key beside {arguments.site}; give --key. "
            "On the gateway itself, `enclavegw status` takes no site file"
        )
    key = read_key(arguments)
    return [TenantView(arguments, key, part) for part in read_parts(arguments.site, raw(key.public_key()))]
