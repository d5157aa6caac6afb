"""`enclavegw verify-quote`, the rules for quotes, and the making of quotes with Intel's library."""

import argparse
import json
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote as escape

import pytest

from enclavegw import Failure
from enclavegw.commands import verify_quote
from enclavegw.provisioning.quoting import Quoter
from enclavegw.tenant.quote import Quoted, QuoteRules, accept, examine
from enclavegw.tenant.tcb_status import STATUSES
from harness.pki import issue
from harness.quotes import FMSPC, PCE_SVN, PPID, YEAR, Platform, report

pytestmark = pytest.mark.quick

MEASUREMENT, DATA = bytes(range(32)), b"a fresh nonce"
REPORT = report(MEASUREMENT, DATA)
GOOD = Quoted(MEASUREMENT, DATA.ljust(64, b"\0"), False, "UpToDate", (), PPID)


@dataclass
class Result:
    refusal: str
    out: str
    err: str


def parse(*arguments):
    parser = argparse.ArgumentParser()
    verify_quote.register(parser.add_subparsers())
    return parser.parse_args(["verify-quote", *map(str, arguments)])


@pytest.fixture
def platform(tmp_path):
    return Platform(tmp_path)


@pytest.fixture
def rules(platform):
    return QuoteRules(platform.collateral, root=platform.root)


@pytest.fixture
def verify(platform, tmp_path, capsys):
    """Runs the command, by default on a good quote with the platform's collateral and root."""

    def run(*options, quote=None, source=("--collateral", platform.collateral), root=platform.root):
        (tmp_path / "quote").write_bytes(platform.quote(REPORT) if quote is None else quote)
        arguments = parse(tmp_path / "quote", *source, *(["--root-ca", root] if root else []), *options)
        refusal = ""
        try:
            arguments.run(arguments)
        except Failure as failure:
            refusal = str(failure)
            assert refusal and refusal.isprintable()
        return Result(refusal, *capsys.readouterr())

    return run


def edit(path, change):
    collateral = json.loads(path.read_text())
    path.write_text(json.dumps(collateral | change(collateral)))


def test_a_good_quote_is_printed_with_a_warning_about_the_root(verify):
    result = verify()
    assert not result.refusal and "warning" in result.err and "instead of Intel's" in result.err
    assert result.out.splitlines() == [
        f"measurement: {MEASUREMENT.hex()} (not checked: give --measurement)",
        "status:      UpToDate",
        "advisories:  none",
        f"platform:    {PPID.hex()}",
        "debug:       no",
        f"report data: {GOOD.report_data.hex()}",
    ]


def test_the_measurement_and_the_report_data_are_checked_when_given(verify):
    other = "ab" * 32
    result = verify("--measurement", MEASUREMENT.hex().upper(), "--measurement", other, "--report-data", DATA.hex())
    assert not result.refusal and "not checked" not in result.out
    assert verify("--measurement", other).refusal == f"wrong measurement: expected {other}, got {MEASUREMENT.hex()}"
    for wrong in (DATA[:-1], DATA + b"!", b"\0"):
        assert "wrong report data" in verify("--report-data", wrong.hex()).refusal


@pytest.mark.parametrize("status", STATUSES[1:])
def test_a_lesser_status_is_printed_and_needs_its_own_flag(platform, verify, status):
    platform.status = status
    platform.publish()
    others = ", ".join(one for one in STATUSES if one != status)
    for result in (verify(), verify("--accept-status", others)):
        assert f"--accept-status {status} " in result.refusal
        assert f" {status}\n" in result.out
    assert not verify("--accept-status", f"uptodate,{status.upper()}", "--accept-status", others).refusal


@pytest.mark.parametrize("status", STATUSES)
def test_each_advisory_is_accepted_by_its_name_and_no_later_one_is(platform, verify, status):
    platform.status, platform.advisories = status, ["INTEL-SA-00001", "INTEL-SA-00002"]
    platform.publish()
    assert verify("--accept-status", status).refusal
    result = verify()
    suggested = result.refusal.split("; ")[-1].removesuffix(" accepts that").split()
    assert "INTEL-SA-00001, INTEL-SA-00002\n" in result.out and not verify(*suggested).refusal
    assert ("--accept-status" in suggested) == status.startswith("OutOfDate")

    platform.advisories.append("INTEL-SA-00003")
    platform.publish()
    assert verify(*suggested).refusal.endswith("; --accept-advisory INTEL-SA-00003 accepts that")
    assert not verify(*suggested, "--accept-advisory", "intel-sa-00003").refusal


def test_a_tenant_can_pin_its_platforms(verify):
    other = ["--platform", "ab" * 16]
    assert f"the platform {PPID.hex()}, which --platform does not name" in verify(*other).refusal
    assert not verify(*other, "--platform", PPID.hex().upper()).refusal


def test_a_revoked_status_is_never_accepted(platform, verify):
    platform.status = "Revoked"
    platform.publish()
    assert "Revoked, which can never" in verify("--accept-status", ",".join(STATUSES)).refusal
    with pytest.raises(Failure, match="never"):
        accept(replace(GOOD, status="Revoked"), QuoteRules(statuses=("Revoked",)))


def test_a_quote_from_a_debug_enclave_is_refused(platform, verify):
    result = verify(quote=platform.quote(REPORT, debug=True))
    assert "debug enclave" in result.refusal and not result.out
    with pytest.raises(Failure, match="debug enclave"):
        accept(replace(GOOD, debug=True), QuoteRules())


def test_a_platform_cannot_sign_its_own_status(platform, verify):
    platform.tcb_signer = issue("Test SGX PCK Certificate", platform.root_ca, days=YEAR)
    platform.publish()
    assert "not by SGX TCB Signing" in verify().refusal


TAMPERED = {
    "version": (0, "expected an SGX DCAP quote of version 3"),
    "kind of key": (2, "attestation key type"),
    "vendor": (12, "vendor"),
    "user data": (28, "bad signature over the enclave's report"),
    "attributes": (48 + 48, "bad signature over the enclave's report"),
    "measurement": (48 + 64, "bad signature over the enclave's report"),
    "report data": (48 + 383, "bad signature over the enclave's report"),
    "size": (434, "truncated"),
    "signature": (436, "bad signature over the enclave's report"),
    "attestation key": (500, "attestation key is not the one"),
    "QE report": (564, "bad signature over the quoting enclave's report"),
    "QE signature": (948, "bad signature over the quoting enclave's report"),
    "authentication data": (1014, "attestation key is not the one"),
    "kind of certification": (1046, "no PCK certificate"),
    "size of certification": (1050, "malformed"),
    "PEM label": (1065, "PCK certificates"),
}


@pytest.mark.parametrize("region", TAMPERED)
def test_a_changed_bit_is_refused_and_nothing_is_printed(platform, verify, region):
    offset, cause = TAMPERED[region]
    quote = bytearray(platform.quote(REPORT))
    quote[offset] ^= 1
    result = verify(quote=quote)
    assert cause in result.refusal and not result.out


@pytest.mark.parametrize(("part", "name"), [("tcb_info", "TCB info"), ("qe_identity", "QE identity")])
def test_changed_collateral_is_refused(platform, verify, part, name):
    edit(platform.collateral, lambda it: {part: it[part].replace('DataNumber":1', 'DataNumber":2')})
    assert f"bad signature over its {name}" in verify().refusal


def test_only_the_given_root_or_else_intels_is_trusted(platform, verify, tmp_path):
    other = Platform(tmp_path / "other")
    assert "not signed under the root in" in verify(root=other.root).refusal
    assert "is not from the root in" in verify(quote=other.quote(REPORT)).refusal
    result = verify(root=None)
    assert "not signed under Intel's root" in result.refusal and not result.err


def test_the_root_is_one_certificate_in_pem_or_der(platform, verify):
    platform.root.write_bytes(platform.root_ca.der)
    assert not verify().refusal
    platform.root.write_bytes(platform.root_ca.pem + platform.pck_ca.pem)
    assert "expected one certificate" in verify().refusal
    platform.root.write_bytes(b"")
    assert "--root-ca: expected X.509" in verify().refusal


@pytest.mark.parametrize("holder", ["pck", "pck_ca", "tcb_signer"])
def test_a_revocation_counts_from_the_next_call(platform, rules, holder):
    quote = platform.quote(REPORT)
    assert examine(quote, rules) == GOOD
    platform.publish(revoked=[getattr(platform, holder)])
    with pytest.raises(Failure, match="is revoked"):
        examine(quote, rules)


def test_the_collateral_must_cover_the_platform(platform, verify):
    platform.publish(fmspc=bytes(6))
    assert "another kind of platform" in verify().refusal
    platform.publish(pce_svn=PCE_SVN + 1)
    assert "firmware is older" in verify().refusal
    quote = platform.quote(REPORT)
    platform.pck_ca = issue("Test SGX PCK Platform CA", platform.root_ca, ca=True)
    platform.publish()
    assert "no revocation list" in verify(quote=quote).refusal


def test_collateral_is_valid_only_between_its_dates(platform, verify):
    period = f"it is valid from {platform.date(-1)} to {platform.date(30)}, and the time is"
    assert not verify("--at", platform.date(29)).refusal
    assert f"has expired: {period} {platform.date(31)}" in verify("--at", platform.date(31)).refusal
    assert f"not valid yet: {period} {platform.date(-2)}" in verify("--at", platform.date(-2)).refusal
    assert "not valid yet" in verify("--at", "0001-01-01").refusal
    assert "has expired" in verify("--at", "9999-12-31T23:59:59-12:00").refusal
    platform.publish(crl_days=-1)
    assert f"has expired: a revocation list in it is valid to {platform.date(-1)}" in verify().refusal


def test_an_expired_certificate_is_refused(platform, verify):
    platform.tcb_signer = issue("Test SGX TCB Signing", platform.root_ca, days=(-9, -1))
    platform.publish()
    assert "a certificate in the quote or collateral is not valid at" in verify().refusal


def test_a_time_is_utc_unless_it_says_otherwise():
    assert parse("quote", "--at", "2025-07-01").at == datetime(2025, 7, 1, tzinfo=UTC)
    assert parse("quote", "--at", "2025-07-01 12:30z").at == datetime(2025, 7, 1, 12, 30, tzinfo=UTC)
    east = timezone(timedelta(hours=2))
    assert parse("quote", "--at", "2025-07-01T12:30+02:00").at == datetime(2025, 7, 1, 12, 30, tzinfo=east)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--at", "tomorrow"], "expected a date such as"),
        (["--accept-status", "OutOfDate,fine"], "expected one of UpToDate, SWHardeningNeeded"),
        (["--accept-status", "revoked"], "never"),
        (["--accept-advisory", "615"], "such as INTEL-SA-00615"),
        (["--platform", "ab"], "expected 16 bytes"),
        (["--measurement", "ab" * 31], "expected 32 bytes"),
        (["--measurement", ""], "expected 32 bytes"),
        (["--report-data", "ab" * 65], "expected 1 to 64 bytes"),
        (["--report-data", "xy"], "pairs of hex digits"),
        (["--collateral", "file", "--pccs", "url"], "not allowed with"),
    ],
    ids=range(10),
)
def test_a_bad_option_is_named(capsys, options, message):
    with pytest.raises(SystemExit):
        parse("quote", *options)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: b"", "truncated: expected over 436 bytes, got 0"),
        (lambda it: it[:435], "truncated: expected over 436 bytes, got 435"),
        (lambda it: it[:-1], "truncated"),
        (lambda it: it.hex()[:-1].encode(), "odd number of hex digits"),
        (lambda it: it + bytes(1 << 16), "too long"),
        (lambda it: it + bytes(16 << 20), "over 16 MB"),
        (lambda it: struct.pack("<HHI", 4, 2, 0x81) + it[8:], "a TDX quote"),
        (lambda it: b"some text\n" * 99, "expected an SGX DCAP quote"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_whole_sgx_quote_is_refused(platform, verify, change, cause):
    assert cause in verify(quote=change(platform.quote(REPORT))).refusal


def test_what_is_missing_is_named(platform, verify, tmp_path, monkeypatch):
    with pytest.raises(Failure, match=r"cannot read .*absent"):
        verify_quote.run(parse(tmp_path / "absent"))
    assert "give --collateral FILE or --pccs URL" in verify(source=()).refusal
    assert "--collateral: cannot read" in verify(source=("--collateral", tmp_path / "absent")).refusal
    platform.collateral.write_text("{}")
    assert "missing field" in verify().refusal
    monkeypatch.setitem(sys.modules, "dcap_qvl", None)
    assert "pip install dcap-qvl" in verify().refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_collateral_and_hex_read_the_same_however_they_are_saved(platform, verify, encoding):
    expected = verify()
    platform.collateral.write_text(platform.collateral.read_text(), encoding, newline="\r\n")
    text = "0x" + platform.quote(REPORT).hex("\n", 32).upper().replace("\n", "\r\n") + "\r\n"
    assert verify(quote=text.encode(encoding)) == expected and not expected.refusal


def test_text_from_a_quote_or_collateral_cannot_steer_the_terminal(platform, verify):
    quote = platform.quote(REPORT).replace(b"BEGIN CERTIFICATE", b"BEGIN \x1b[2J\nFICATE", 1)
    assert "?[2J FICATE" in verify(quote=quote).refusal
    platform.advisories = ["one\nstatus: \x1b[2J"]
    platform.publish()
    assert "advisories:  one status: ?[2J\n" in verify().out


class Pccs(BaseHTTPRequestHandler):
    """Version 4 of Intel's API, from a collateral file. Under /silent it does not answer."""

    def do_GET(self):
        if self.path.startswith("/silent"):
            self.server.ending.wait()
            return
        held = json.loads(self.server.collateral.read_text())

        def signed(name, part):
            return f'{{"{name}":{held[part]},"signature":"{held[f"{part}_signature"]}"}}'.encode()

        answers = {
            "pckcrl?ca=processor": bytes.fromhex(held["pck_crl"]),
            f"tcb?fmspc={FMSPC.hex().upper()}": signed("tcbInfo", "tcb_info"),
            "qe/identity?update=standard": signed("enclaveIdentity", "qe_identity"),
            "rootcacrl": held["root_ca_crl"].encode(),
        }
        body = answers.get(self.path.removeprefix("/sgx/certification/v4/").split("&")[0], b"")
        self.send_response(200 if body else 404)
        self.send_header("SGX-PCK-CRL-Issuer-Chain", escape(held["pck_crl_issuer_chain"]))
        self.send_header("TCB-Info-Issuer-Chain", escape(held["tcb_info_issuer_chain"]))
        self.send_header("SGX-Enclave-Identity-Issuer-Chain", escape(held["qe_identity_issuer_chain"]))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def pccs(platform, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Pccs) as server:
        server.collateral, server.ending = platform.collateral, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.ending.set()
        server.shutdown()


def test_collateral_from_a_pccs_is_fetched_and_checked_each_time(platform, verify, pccs):
    for url in (pccs, f"{pccs}/sgx/certification/v4/"):
        assert not verify(source=("--pccs", url)).refusal
    platform.publish(revoked=[platform.pck])
    assert "is revoked" in verify(source=("--pccs", pccs)).refusal


def test_a_pccs_that_gives_no_collateral_is_named(verify, pccs, monkeypatch):
    assert "HTTP 404" in verify(source=("--pccs", f"{pccs}/elsewhere")).refusal
    assert "cannot be reached, or its TLS" in verify(source=("--pccs", pccs.replace("http", "https"))).refusal
    for url in ("", pccs.removeprefix("http://")):
        assert "expected a URL" in verify(source=("--pccs", url)).refusal
    monkeypatch.setattr("enclavegw.tenant.quote.PCCS_SECONDS", 0.2)
    assert "no answer in 0.2 seconds" in verify(source=("--pccs", f"{pccs}/silent")).refusal


# Its quote is the report and then zeros. It is busy if a call comes between the size and the quote.
STAND_IN = """
#include <stdint.h>
#include <string.h>
#include <unistd.h>
static _Atomic int quoting;
int sgx_qe_get_target_info(uint8_t* info) {
    for (int i = 0; i < 512; i++) info[i] = i % 255 + 1;
    usleep(INFO_DELAY);
    return INFO_ERROR;
}
int sgx_qe_get_quote_size(uint32_t* size) {
    *size = SIZE;
    return quoting++ ? 0xe043 : 0;
}
int sgx_qe_get_quote(const uint8_t* report, uint32_t size, uint8_t* quote) {
    if (size != SIZE) return 0xe002;
    memcpy(quote, report, 432);
    usleep(2000);
    quoting--;
    return QUOTE_ERROR;
}
"""


@pytest.fixture
def stand_in(tmp_path):
    def build(**changes):
        values = {"INFO_ERROR": 0, "INFO_DELAY": 0, "QUOTE_ERROR": 0, "SIZE": 500} | changes
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libquote.so"]
        subprocess.run(
            [*command, *(f"-D{name}={values[name]}" for name in values)], input=STAND_IN.encode(), check=True
        )
        return Quoter(tmp_path / "libquote.so")

    return build


def test_the_addressee_is_the_target_info_laid_out_as_a_report(stand_in):
    info, expected = bytes(i % 255 + 1 for i in range(512)), bytearray(432)
    # From sgx_report.h: the offset in sgx_target_info_t, the offset in sgx_report_t, and the size.
    for source, target, size in [(0, 64, 32), (32, 48, 16), (50, 260, 2), (52, 16, 4), (64, 192, 64)]:
        expected[target : target + size] = info[source : source + size]
    assert stand_in().addressee() == expected


def test_threads_each_get_the_whole_quote_of_their_own_report(stand_in):
    reports = [report(MEASUREMENT, bytes([number])) for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(stand_in().quote, reports)) == [one.ljust(500, b"\0") for one in reports]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"INFO_ERROR": 0xE035}, r"sgx_prv \(sgx_qe_get_target_info returned 0xe035\)"),
        ({"QUOTE_ERROR": 0xE015}, "rejects the report"),
        ({"QUOTE_ERROR": 0xE0FE}, "quote3_error_t .* 0xe0fe"),
        ({"SIZE": 1 << 30}, "expected 1 to 65536 bytes"),
        ({"sgx_qe_get_quote": "another_name"}, "libsgx-dcap-ql .*sgx_qe_get_quote"),
    ],
    ids=range(5),
)
def test_a_failure_of_the_quote_library_is_put_in_words(stand_in, changes, cause):
    quoter = stand_in(**changes)
    with pytest.raises(Failure, match=cause):
        quoter.addressee()
        quoter.quote(REPORT)


def test_the_outcome_of_a_slow_call_goes_to_whoever_asks_next(stand_in, monkeypatch):
    quoter = stand_in(INFO_DELAY=500_000, INFO_ERROR=0xE019)
    monkeypatch.setattr("enclavegw.provisioning.quoting.CALL_SECONDS", 0.01)
    with pytest.raises(Failure, match="still at work") as slow:
        quoter.addressee()
    assert slow.value.code == "quoting"
    monkeypatch.undo()
    with pytest.raises(Failure, match=r"PCCS.*0xe019"):
        quoter.quote(REPORT)


def test_the_quote_library_is_needed_only_at_first_use_and_gets_only_whole_reports(tmp_path, stand_in):
    quoter = Quoter(tmp_path / "libquote.so")
    with pytest.raises(Failure, match="install Intel's package libsgx-dcap-ql"):
        quoter.addressee()
    stand_in()
    assert quoter.quote(REPORT).startswith(REPORT)
    with pytest.raises(Failure, match="expected a report of 432 bytes, got 384"):
        quoter.quote(REPORT[:384])
