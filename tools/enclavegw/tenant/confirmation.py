"""Checks that each of the gateway's enclaves has said itself that a policy is in force (trust rule 13)."""

import time
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure
from enclavegw.site import stages
from enclavegw.site.model import Stage
from enclavegw.tenant import reports
from enclavegw.tenant.remote import logged_in
from enclavegw.tenant.rule_set import derive
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target

REQUEST_INTERVAL = 0.025  # seconds, which keeps within a port's limit


class Stages:
    """Asks the stages that a gateway's status names."""

    def __init__(self, gateway: Target, key: Ed25519PrivateKey, status: SignedStatus) -> None:
        self._gateway, self._key, self._status = gateway, key, status

    def _query(self, element: str, query: bytes) -> bytes:
        time.sleep(REQUEST_INTERVAL)
        with logged_in(self._gateway.port, self._gateway.gateway, self._key) as remote:
            return remote.report(element, query)

    def reporter(self, stage: Stage, instance: int) -> reports.Reporter:
        """It accepts reports only from the enclave to which EnclaveIKE has given the stage's SAs."""
        if (named := self._status.stage(stage.name, instance)) is None:
            raise Failure("EnclaveIKE has not linked it into a chain", Code.NOT_READY)
        certificate = self._status.certificate
        secret = derive(self._key, "secret", stages.title(stage, certificate.gateway), certificate.scope)
        return reports.Reporter(
            partial(self._query, stages.elements(stage)[instance]), secret, instance, named.enclave
        )

    def why_unconfirmed(self, stage: Stage, instance: int) -> str | None:
        try:
            report = self.reporter(stage, instance).state()
        except Failure as failure:
            return str(failure)
        if report.policy_version < self._status.claims.serial:
            return "it has an older policy"
        if not report.ready:
            return "it has other rules than the policy names"
        named = self._status.stage(stage.name, instance)
        return None if named and named.sole else "an earlier enclave may carry its traffic too"


def why_unconfirmed(
    gateway: Target, key: Ed25519PrivateKey, status: SignedStatus, chained: list[Stage]
) -> str | None:
    if not status.esp_confirms:
        return "EnclaveESP has not confirmed it, so SAs that it disallows may live on"
    asker = Stages(gateway, key, status)
    for stage, instance in ((one, number) for one in chained for number in range(one.instances)):
        if reason := asker.why_unconfirmed(stage, instance):
            return f"function {stage.name} has not confirmed it: {reason}"
    return None
