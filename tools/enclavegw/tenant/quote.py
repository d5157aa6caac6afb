"""Verifies an SGX DCAP quote. The dcap-qvl library checks signatures, chains and dates, and this module explains
its errors."""

import json
import re
import struct
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType
from typing import Any

from cryptography import x509

from enclavegw import Failure, as_failure, files, one_line
from enclavegw.site import credentials
from enclavegw.tenant.tcb_status import OUT_OF_DATE, UP_TO_DATE

REQUIREMENT = "dcap-qvl==0.7.0"
PCCS_SECONDS = 30.0
MAX_QUOTE_BYTES = 64 << 10

# Version, kind of key, kind of TEE, the rest of the header, the enclave's report, the size of all that follows.
START = struct.Struct("<H2xI40x384xI")
VERSION, SGX, TDX = 3, 0, 0x81
DEBUG_FLAG = 2
TCB_SIGNER = "SGX TCB Signing"

REVOKED = "the platform's status is Revoked, which can never be accepted"
DEBUG = "the quote is from a debug enclave, whose memory its host can read"

# The library's errors are only text. The first pattern that matches gives the cause; no match is a refusal too.
CAUSES = {
    "^Debug mode is enabled": DEBUG,
    "^TCB status is invalid: Revoked": REVOKED,
    "CertRevoked": "the platform's PCK certificate, or another that the quote depends on, is revoked",
    "^Fmspc mismatch|non-SGX TCB info": "the collateral is for another kind of platform",
    "^No matching TCB level": "the platform's firmware is older than any that the collateral lists",
    "^ISV enclave report signature": "the quote has a bad signature over the enclave's report",
    "^Signature is invalid for qe_report": "the quote has a bad signature over the quoting enclave's report",
    "^QE report hash mismatch": "the quote's attestation key is not the one that the quoting enclave vouches for",
    "^Signature is invalid for tcb_info": "the collateral has a bad signature over its TCB info",
    "^Signature is invalid for qe_identity": "the collateral has a bad signature over its QE identity",
    "root CA CRL: InvalidCrlSignature": "the collateral is not signed under {root}",
    "UnknownIssuer|InvalidSignatureForPublicKey": "a certificate in the quote or collateral is not from {root}",
    "UnknownRevocationStatus": "the collateral has no revocation list from the issuer of the PCK certificate",
    "CertExpired|CertNotValidYet": "a certificate in the quote or collateral is not valid at {at}",
    "^Unsupported DCAP PCK cert format": "the quote has no PCK certificate; its host needs libsgx-dcap-default-qpl",
}

# The library fetches on threads that can crash Python as it shuts down, so a child does it and ends abruptly.
FETCH = """
import asyncio, os, sys, dcap_qvl
async def fetch():
    try:
        answer, status = (await dcap_qvl.get_collateral(sys.argv[1], sys.stdin.buffer.read())).to_json(), 0
    except ValueError as error:
        answer, status = str(error), 1
    sys.stdout.buffer.write(answer.encode())
    sys.stdout.flush()
    os._exit(status)
asyncio.run(fetch())
"""


@dataclass(frozen=True)
class QuoteRules:
    collateral: Path | None = None
    pccs: str | None = None
    at: datetime | None = None  # None: the time of each call
    statuses: tuple[str, ...] = ()  # accepted besides UpToDate
    root: Path | None = None  # instead of Intel's
    advisories: tuple[str, ...] = ()  # accepted
    platforms: tuple[bytes, ...] = ()  # the PPIDs of the only CPUs to accept; none for any


@dataclass(frozen=True)
class Quoted:
    measurement: bytes
    report_data: bytes
    debug: bool
    status: str
    advisories: tuple[str, ...]
    platform: bytes  # the PPID in its PCK certificate


def examine(quote: bytes, rules: QuoteRules) -> Quoted:
    """Verifies that a quote is genuine, and returns its contents. `accept` and the caller decide whether they are
    acceptable."""
    library = _library()
    _check_shape(quote)
    try:
        report = library.parse_quote(quote).report
    except ValueError as error:
        raise Failure(f"the quote is malformed: {_message(error)}") from None
    root = _read_root(rules.root) if rules.root else None
    if rules.collateral is not None:
        collateral = _read_collateral(library, rules.collateral)
    elif rules.pccs is not None:
        collateral = _fetch_collateral(library, rules.pccs, quote)
    else:
        raise Failure("a quote is verified against Intel's collateral: give --collateral FILE or --pccs URL")
    at = rules.at or datetime.now(UTC)
    seconds = max(0, int(at.replace(tzinfo=at.tzinfo or UTC).timestamp()))
    try:
        if root is None:
            verified = library.verify(quote, collateral, seconds)
        else:
            verified = library.verify_with_root_ca(quote, collateral, root, seconds)
    except ValueError as error:
        raise Failure(_cause(_message(error), collateral, seconds, rules)) from None
    _check_signers(collateral)
    debug = bool(report.attributes[0] & DEBUG_FLAG)
    advisories = tuple(map(one_line, verified.advisory_ids))
    return Quoted(report.mr_enclave, report.report_data, debug, verified.status, advisories, verified.ppid)


def fetch_collateral(pccs: str, quote: bytes) -> bytes:
    """Returns the collateral in the form that --collateral reads."""
    return str(_fetch_collateral(_library(), pccs, quote).to_json()).encode()


def accept(quoted: Quoted, rules: QuoteRules) -> None:
    if quoted.status == "Revoked":
        raise Failure(REVOKED)
    if quoted.debug:
        raise Failure(DEBUG)
    if rules.platforms and quoted.platform not in rules.platforms:
        raise Failure(f"the quote is from the platform {quoted.platform.hex()}, which --platform does not name")
    # Advisories explain a status, and so accepting them all accepts it. Firmware that is out of date takes both.
    needs_status = quoted.status in OUT_OF_DATE or not quoted.advisories
    missing = []
    if needs_status and quoted.status not in (UP_TO_DATE, *rules.statuses):
        missing.append(f"--accept-status {quoted.status}")
    if new := [one for one in quoted.advisories if one.upper() not in rules.advisories]:
        missing.append(f"--accept-advisory {','.join(new)}")
    if missing:
        advisories = f" ({', '.join(quoted.advisories)})" if quoted.advisories else ""
        raise Failure(f"the platform's status is {quoted.status}{advisories}; {' '.join(missing)} accepts that")


def _library() -> ModuleType:
    """Imported late, so that the other commands work without it."""
    try:
        import dcap_qvl
    except ImportError:
        raise Failure(
            f"verifying a quote needs dcap-qvl in the Python that runs enclavegw: pip install {REQUIREMENT}"
        ) from None
    library: ModuleType = dcap_qvl
    return library


def _check_shape(quote: bytes) -> None:
    """The library also verifies TDX quotes, and gives no sizes in its errors."""
    if len(quote) > MAX_QUOTE_BYTES:
        raise Failure(f"the quote is too long: expected at most {MAX_QUOTE_BYTES} bytes, got {len(quote)}")
    if len(quote) < START.size:
        raise Failure(f"the quote is truncated: expected over {START.size} bytes, got {len(quote)}")
    version, tee, rest = START.unpack_from(quote)
    if tee == TDX:
        raise Failure("this is a TDX quote, from a virtual machine; expected one from an SGX enclave")
    if (version, tee) != (VERSION, SGX):
        raise Failure(f"expected an SGX DCAP quote of version {VERSION}, but this starts with {quote[:8].hex()}")
    if len(quote) < START.size + rest:
        raise Failure(f"the quote is truncated: expected {START.size + rest} bytes, got {len(quote)}")


def _check_signers(collateral: Any) -> None:
    """The library takes any certificate under the root, so a platform's leaked key could sign its status."""
    for chain in (collateral.tcb_info_issuer_chain, collateral.qe_identity_issuer_chain):
        signer = x509.load_pem_x509_certificate(chain.encode()).subject
        if not any(
            str(part.value).endswith(TCB_SIGNER) for part in signer.get_attributes_for_oid(x509.OID_COMMON_NAME)
        ):
            raise Failure(f"the collateral is signed by {one_line(signer.rfc4514_string())}, not by {TCB_SIGNER}")


def _read_root(path: Path) -> bytes:
    with as_failure(ValueError, "--root-ca: "):
        certificates = credentials.read_certificates(path)
    if len(certificates) > 1:
        raise Failure(f"--root-ca: expected one certificate in {str(path)!r}, got {len(certificates)}")
    return certificates[0].public_bytes(credentials.DER)


def _read_collateral(library: ModuleType, path: Path) -> Any:
    with as_failure(ValueError, "--collateral: "):
        data = files.read_bytes(path)
    try:
        return library.QuoteCollateralV3.from_json(json.dumps(json.loads(data)))
    except (ValueError, RecursionError) as error:
        raise Failure(f"--collateral: expected dcap-qvl's JSON in {str(path)!r}: {_message(error)}") from None


def _fetch_collateral(library: ModuleType, url: str, quote: bytes) -> Any:
    if not (re.fullmatch(r"(?i)https?://[^/\s]\S*", url) and url.isprintable()):
        raise Failure(f"--pccs: expected a URL that starts with https:// or http://, got {url!r}")
    try:
        command = [sys.executable, "-P", "-c", FETCH, url]
        child = subprocess.run(command, input=quote, capture_output=True, timeout=PCCS_SECONDS)
        answer = child.stdout.decode(errors="replace")
        if child.returncode:
            raise ValueError(answer or f"the fetching ended with status {child.returncode}")
        return library.QuoteCollateralV3.from_json(answer)
    except subprocess.TimeoutExpired:
        raise Failure(f"no collateral from {url}: no answer in {PCCS_SECONDS:g} seconds") from None
    except (ValueError, OSError) as error:
        message = _message(error)
        if "error sending request" in message:  # the library drops the reason
            message = f"the server cannot be reached, or its TLS certificate is not trusted: {message}"
        raise Failure(f"no collateral from {url}: {message}") from None


def _cause(message: str, collateral: Any, seconds: int, rules: QuoteRules) -> str:
    at = _date(seconds)
    if found := re.match(r"(TCBInfo|QE Identity) (expired|issue date is in the future)", message):
        document = collateral.tcb_info if found[1] == "TCBInfo" else collateral.qe_identity
        dates = dict(re.findall(r'"(issueDate|nextUpdate)"\s*:\s*"([^"]*)"', document))
        state = "has expired" if found[2] == "expired" else "is not valid yet"
        period = f"from {dates.get('issueDate')} to {dates.get('nextUpdate')}"
        return one_line(f"the collateral {state}: it is valid {period}, and the time is {at}")
    if found := re.search(r"CrlExpired .*next_update: UnixTime\((\d{1,11})\)", message):
        end = _date(int(found[1]))
        due = re.search(r'"nextUpdate"\s*:\s*"([^"]*)"', collateral.tcb_info)
        also = f" (its TCB info to {one_line(due[1], 30)})" if due else ""
        return f"the collateral has expired: a revocation list in it is valid to {end}, and the time is {at}{also}"
    root = f"the root in {str(rules.root)!r}" if rules.root else "Intel's root"
    for pattern, cause in CAUSES.items():
        if re.search(pattern, message):
            return cause.format(root=root, at=at)
    return f"the quote does not verify: {message}"


def _date(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _message(error: Exception) -> str:
    """The library's error and its causes, without its preamble."""
    text = re.sub(r"^(Verification failed|Failed to (parse (quote|JSON)|get collateral)): ", "", str(error))
    return one_line(re.sub(r"\s*Caused by:", ":", text))
