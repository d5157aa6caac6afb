"""Reads certificate revocation lists (RFC 5280 5). EnclaveIKE checks them again, and applies them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from enclavegw.site import credentials, identities


@dataclass(frozen=True)
class RevocationList:
    der: bytes = field(repr=False)
    parsed: x509.CertificateRevocationList = field(repr=False, compare=False)

    @cached_property
    def issuer(self) -> identities.Identity:
        return identities.crl_issuer(self.parsed)

    def __str__(self) -> str:
        numbers = [one.value.crl_number for one in self.parsed.extensions if isinstance(one.value, x509.CRLNumber)]
        numbered = "".join(f"number {one}, " for one in numbers)
        return f"'{self.issuer.spelling}' ({numbered}{len(self.parsed):,} revoked)"

    @property
    def next_update(self) -> datetime | None:
        return self.parsed.next_update_utc


def _parse(path: Path, blocks: list[bytes] | bytes) -> tuple[RevocationList, ...]:
    try:
        lists = (
            [x509.load_der_x509_crl(blocks)]
            if isinstance(blocks, bytes)
            else list(map(x509.load_pem_x509_crl, blocks))
        )
        extensions = [extension.value for one in lists for extension in one.extensions]
    except (ValueError, x509.DuplicateExtension, x509.InvalidVersion):
        raise ValueError(f"expected X.509 CRLs in {str(path)!r}, as PEM or DER") from None
    for one in extensions:
        if isinstance(one, x509.DeltaCRLIndicator) or (
            isinstance(one, x509.IssuingDistributionPoint) and one.indirect_crl
        ):
            raise ValueError(f"{str(path)!r} has a delta CRL or an indirect one; give each CA's own full CRL")
    return tuple(RevocationList(one.public_bytes(credentials.DER), one) for one in lists)


def read(path: Path) -> tuple[RevocationList, ...]:
    if lists := _parse(path, credentials.pem_blocks(path, "CRL")):
        return lists
    raise ValueError(f"expected X.509 CRLs in {str(path)!r}, as PEM or DER")


def read_bundle(path: Path) -> tuple[tuple[x509.Certificate, ...], tuple[RevocationList, ...]]:
    """Reads a file with certificates, CRLs, or as PEM both."""
    blocks = credentials.pem_blocks(path, "CRL")
    if isinstance(blocks, bytes):
        try:
            x509.load_der_x509_crl(blocks)
        except (ValueError, x509.InvalidVersion):
            return credentials.read_certificates(path), ()
        return (), _parse(path, blocks)
    has_certificates = not blocks or credentials.pem_blocks(path, "CERTIFICATE")
    return credentials.read_certificates(path) if has_certificates else (), _parse(path, blocks)


def _may_sign(authority: x509.Certificate) -> bool:
    return all(one.value.crl_sign for one in authority.extensions if isinstance(one.value, x509.KeyUsage))


def check(revocation_list: RevocationList, authorities: Sequence[x509.Certificate]) -> None:
    """Raises ValueError unless one of the authorities has signed it."""
    issuer = revocation_list.issuer
    named = [one for one in authorities if identities.subject(one) == issuer]
    if not named:
        raise ValueError(f"the CRL is from '{issuer.spelling}', which is not in ca_file; add that CA's certificate")
    for authority in named:
        with suppress(TypeError, ValueError, UnsupportedAlgorithm):
            if revocation_list.parsed.is_signature_valid(authority.public_key()):  # type: ignore[arg-type]
                if _may_sign(authority):
                    return
                break
    else:
        raise ValueError(f"the CRL of '{issuer.spelling}' is forged or damaged: that CA's key has not signed it")
    raise ValueError(f"the key usage of the CA '{issuer.spelling}' does not allow it to sign a CRL")


def cut_off_authority(lists: Sequence[RevocationList], authorities: Sequence[x509.Certificate]) -> str | None:
    """A chain ends at the first CA in ca_file. Returns one whose own issuer a root's CRL might revoke unseen."""
    issuers = {identities.subject(one): identities.issuer(one) for one in authorities}
    signers = {one.issuer for one in lists}
    if not any(subject == issuer and subject in signers for subject, issuer in issuers.items()):
        return None
    return next((subject.spelling for subject, issuer in issuers.items() if issuer not in issuers), None)
