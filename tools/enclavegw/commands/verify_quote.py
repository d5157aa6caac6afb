"""Verifies an SGX DCAP quote against Intel's collateral, and prints what it says."""

import argparse
import re
from pathlib import Path

from enclavegw import Failure, as_failure, files, warn
from enclavegw.commands import options
from enclavegw.commands.trust_options import add_quote_options, hex_bytes, hex_digits
from enclavegw.tenant.quote import QuoteRules, accept, examine

MEASUREMENT_BYTES = 32
REPORT_DATA_BYTES = 64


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
    digits = hex_digits(files.decode(data, "replace"))
    if not re.fullmatch("[0-9a-f]*", digits):  # a binary quote starts with the byte 3
        return data
    if len(digits) % 2:
        raise Failure(f"the quote is truncated: {str(path)!r} has an odd number of hex digits")
    return bytes.fromhex(digits)


def _measurement(text: str) -> bytes:
    return hex_bytes(text, MEASUREMENT_BYTES, MEASUREMENT_BYTES)


def _report_data(text: str) -> bytes:
    return hex_bytes(text, 1, REPORT_DATA_BYTES).ljust(REPORT_DATA_BYTES, b"\0")
