"""Verifies an SGX DCAP quote against Intel's collateral, and prints what it says."""

import argparse
import re
from datetime import UTC, datetime
from pathlib import Path

from enclavegw import Failure, as_failure, files, warn
from enclavegw.commands import options
from enclavegw.tenant.quote import STATUSES, UP_TO_DATE, QuoteRules, accept, examine

MEASUREMENT_BYTES = 32
REPORT_DATA_BYTES = 64
PPID_BYTES = 16


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "verify-quote", run, "verify an SGX DCAP quote in a file", __doc__)
    parser.add_argument("quote", type=Path, metavar="QUOTE", help="the quote's file: binary, or hex text")
    parser.add_argument(
        "--measurement",
        type=_measurement,
        action="append",
        default=[],
        metavar="HEX",
        help="the MRENCLAVE to expect; repeat it to allow several",
    )
    parser.add_argument(
        "--report-data", type=_report_data, metavar="HEX", help="the report data to expect, less any final zeros"
    )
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


def quote_rules(arguments: argparse.Namespace) -> QuoteRules:
    if arguments.root_ca:
        warn(
            f"trusting the root in {str(arguments.root_ca)!r} instead of Intel's, "
            "so a quote does not prove that an enclave runs on SGX"
        )
    statuses, advisories = tuple(arguments.accept_status), tuple(arguments.accept_advisory)
    return QuoteRules(
        arguments.collateral,
        arguments.pccs,
        arguments.at,
        statuses,
        arguments.root_ca,
        advisories,
        tuple(arguments.platform),
    )


def run(arguments: argparse.Namespace) -> None:
    rules = quote_rules(arguments)
    quoted = examine(_read_quote(arguments.quote), rules)
    unchecked = "" if arguments.measurement else " (not checked: give --measurement)"
    print(f"measurement: {quoted.measurement.hex()}{unchecked}")
    print(f"status:      {quoted.status}")
    print(f"advisories:  {', '.join(quoted.advisories) or 'none'}")
    print(f"platform:    {quoted.platform.hex()}")
    print(f"debug:       {'yes' if quoted.debug else 'no'}")
    print(f"report data: {quoted.report_data.hex()}", flush=True)
    # The wrong enclave comes first: no flag should be suggested for it.
    if arguments.measurement and quoted.measurement not in arguments.measurement:
        expected = " or ".join(one.hex() for one in arguments.measurement)
        raise Failure(f"wrong measurement: expected {expected}, got {quoted.measurement.hex()}")
    if arguments.report_data not in (None, quoted.report_data):
        raise Failure(f"wrong report data: expected {arguments.report_data.hex()}, got {quoted.report_data.hex()}")
    accept(quoted, rules)


def _read_quote(path: Path) -> bytes:
    with as_failure(ValueError):
        data = files.read_bytes(path)
    digits = _digits(files.decode(data, "replace"))
    if not re.fullmatch("[0-9a-f]*", digits):  # a binary quote starts with the byte 3
        return data
    if len(digits) % 2:
        raise Failure(f"the quote is truncated: {str(path)!r} has an odd number of hex digits")
    return bytes.fromhex(digits)


def _digits(text: str) -> str:
    return re.sub(r"[\s:\0]", "", text.lower()).removeprefix("0x")


def _hex(text: str, least: int, most: int) -> bytes:
    digits = _digits(text)
    if not re.fullmatch(f"([0-9a-f]{{2}}){{{least},{most}}}", digits):
        size = most if least == most else f"{least} to {most}"
        raise argparse.ArgumentTypeError(f"expected {size} bytes as pairs of hex digits, got {text!r}")
    return bytes.fromhex(digits)


def _measurement(text: str) -> bytes:
    return _hex(text, MEASUREMENT_BYTES, MEASUREMENT_BYTES)


def _platform(text: str) -> bytes:
    return _hex(text, PPID_BYTES, PPID_BYTES)


def _advisories(text: str) -> list[str]:
    names = text.upper().replace(",", " ").split()
    if not names or not all(re.fullmatch(r"[A-Z]+(-[A-Z\d]+)+", name) for name in names):
        raise argparse.ArgumentTypeError(f"expected IDs such as INTEL-SA-00615, got {text!r}")
    return names


def _report_data(text: str) -> bytes:
    return _hex(text, 1, REPORT_DATA_BYTES).ljust(REPORT_DATA_BYTES, b"\0")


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
