"""The options by which a tenant says which enclaves it trusts. Declaring them loads nothing that is slow to."""

import argparse
import re
from datetime import UTC, datetime
from pathlib import Path

from enclavegw.commands import options
from enclavegw.tenant.tcb_status import STATUSES, UP_TO_DATE

PPID_BYTES = 16


def add_tenant_options(parser: argparse.ArgumentParser, key: str = "tenant.key, beside the site file") -> None:
    """Every command of the tenant's takes all of these, so that one set of options serves for all."""
    options.add_file(parser, "--key", f"the tenant's key; default: {key}")
    parser.add_argument(
        "--measurements",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="the builds to trust, from `enclavegw measure`; repeat it for several. Default: this machine's build",
    )
    options.add_flag(
        parser,
        "--accept-simulated",
        "accept a simulated or debug enclave: its host, or anyone on the way, could then get your keys",
    )
    options.add_flag(parser, "--accept-weak-keys", "accept a key that could be guessed, or that a host has seen")
    add_quote_options(parser)


def add_quote_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("verifying quotes")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--collateral", type=Path, metavar="FILE", help="Intel's collateral, as dcap-qvl's JSON")
    source.add_argument("--pccs", metavar="URL", help="fetch the collateral from this PCCS; there is no default")
    group.add_argument(
        "--at", type=_time, metavar="DATE", help="verify as at this ISO date or time, UTC unless it says otherwise"
    )
    group.add_argument(
        "--accept-advisory",
        type=_advisories,
        action="extend",
        default=[],
        metavar="ID",
        help="accept a platform with this security advisory, such as INTEL-SA-00615; repeat it or use commas",
    )
    group.add_argument(
        "--platform",
        type=_platform,
        action="append",
        default=[],
        metavar="PPID",
        help="accept only this CPU, as `attest` prints it; repeat it for several",
    )
    group.add_argument(
        "--accept-status",
        type=_statuses,
        action="extend",
        default=[],
        metavar="STATUS",
        help=f"accept this status besides {UP_TO_DATE}, but none of its advisories: {', '.join(STATUSES[1:])}",
    )
    group.add_argument(
        "--root-ca", type=Path, metavar="FILE", help="for tests and labs: trust this root instead of Intel's"
    )


def hex_digits(text: str) -> str:
    return re.sub(r"[\s:\0]", "", text.lower()).removeprefix("0x")


def hex_bytes(text: str, least: int, most: int) -> bytes:
    digits = hex_digits(text)
    if not re.fullmatch(f"([0-9a-f]{{2}}){{{least},{most}}}", digits):
        size = most if least == most else f"{least} to {most}"
        raise argparse.ArgumentTypeError(f"expected {size} bytes as pairs of hex digits, got {text!r}")
    return bytes.fromhex(digits)


def _platform(text: str) -> bytes:
    return hex_bytes(text, PPID_BYTES, PPID_BYTES)


def _advisories(text: str) -> list[str]:
    names = text.upper().replace(",", " ").split()
    if not names or not all(re.fullmatch(r"[A-Z]+(-[A-Z\d]+)+", name) for name in names):
        raise argparse.ArgumentTypeError(f"expected IDs such as INTEL-SA-00615, got {text!r}")
    return names


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a date such as 2025-07-01 or 2025-07-01T12:00:00+02:00, got {text!r}"
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC)


def _statuses(text: str) -> list[str]:
    known = {status.lower(): status for status in STATUSES}
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name.lower() == "revoked":
            raise argparse.ArgumentTypeError("Revoked can never be accepted")
        if name.lower() not in known:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(STATUSES)}; got {name!r}")
    return [known[name.lower()] for name in names]
