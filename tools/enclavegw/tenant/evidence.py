"""Deciding whether an enclave's evidence is good enough for the tenant's secrets (trust rule 11)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from enclavegw import Failure
from enclavegw.installation import BACKENDS
from enclavegw.tenant import quote
from enclavegw.tenant.measurement import Measurements, select
from enclavegw.tenant.quote import QuoteRules
from enclavegw.wire.channel import CertificateScope, Protection, Report

BACKEND_OF = dict(zip(Protection, ("soft", "sgx-sim", "sgx", "sgx"), strict=True))
UNPROTECTED = {
    Protection.NONE: "simulated, on backend soft",
    Protection.SIMULATED: "simulated, on backend sgx-sim",
    Protection.DEBUG_HARDWARE: "a debug enclave",
}


@dataclass(frozen=True)
class Evidence:
    enclave: str  # ike, esp, function or client
    protection: Protection  # as the enclave claims
    report: Report
    quote: bytes | None
    data: bytes  # the report data that binds the report to this exchange


@dataclass(frozen=True)
class VerifiedEnclave:
    measurement: bytes
    summary: str
    protected: bool = False  # from its host


class Verifier(Protocol):
    def verify(self, evidence: Evidence) -> VerifiedEnclave: ...


@dataclass(frozen=True)
class Trust:
    """What evidence the tenant accepts. Without rules for quotes, it trusts the host that it runs on."""

    measurements: Measurements
    quotes: QuoteRules | None
    accept_simulated: bool

    def scope(self, epoch: int) -> CertificateScope:
        return CertificateScope(epoch, self.accept_simulated)

    def accepted(self, enclave: str) -> list[bytes]:
        """Returns the measurements that are accepted for an enclave."""
        return select(self.measurements, enclave, BACKENDS if self.accept_simulated else ["sgx"])

    def expecting(self, enclave: str, measurements: Sequence[bytes]) -> "Trust":
        """Returns a Trust that accepts only these measurements, for that enclave."""
        return replace(self, measurements={(backend, enclave): list(measurements) for backend in BACKENDS})

    def verify(self, evidence: Evidence) -> VerifiedEnclave:
        """Raises Failure unless the evidence is acceptable. Only a verified quote proves anything, since the host
        could have written the rest."""
        protection, measurement, data = evidence.protection, evidence.report.measurement, evidence.report.data
        quoted = None
        if protection != Protection.HARDWARE:
            self.check_protection(protection)
            summary = f"{UNPROTECTED[protection]}: NOT protected, the host can read keys and plaintext"
        elif self.quotes is None:
            summary = "SGX hardware, by its own word"
        elif evidence.quote is None:
            raise Failure("the enclave claims to be on SGX hardware, but its host gave no quote")
        else:
            quoted = quote.examine(evidence.quote, self.quotes)
            measurement, data = quoted.measurement, quoted.report_data
            advisories = f", advisories {', '.join(quoted.advisories)}" if quoted.advisories else ""
            summary = f"SGX hardware, by a verified quote: status {quoted.status}{advisories}"
            summary += f", platform {quoted.platform.hex()}"
        if data != evidence.data:
            raise Failure("the evidence is not for this exchange: it is replayed, or someone is in between")
        backend = BACKEND_OF[protection]
        expected = self.measurements.get((backend, evidence.enclave), [])
        if measurement not in expected:
            known = " or ".join(one.hex() for one in expected) or f"none, having none for backend {backend}"
            raise Failure(f"it is another build: its measurement is {measurement.hex()}; expected {known}")
        if quoted and self.quotes:
            quote.accept(quoted, self.quotes)
        return VerifiedEnclave(measurement, summary, protection == Protection.HARDWARE)

    def check_protection(self, protection: Protection) -> None:
        if protection in UNPROTECTED and not self.accept_simulated:
            raise Failure(
                f"the enclave is {UNPROTECTED[protection]}, so its host could read your keys; "
                "--accept-simulated accepts that"
            )
