"""Turning an enclave's report into a DCAP quote, with Intel's quote library (sgx_dcap_ql_wrapper.h)."""

import ctypes
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path

from enclavegw import Code, Failure
from enclavegw.tenant.channel import Reply
from enclavegw.tenant.quote import MAX_QUOTE_BYTES
from enclavegw.wire.channel import REPORT_SIZE, MessageType

LIBRARY = "libsgx_dcap_ql.so.1"
CALL_SECONDS = 4.0  # a quote takes two calls, and the tenant waits ten seconds for it

# From sgx_report.h. MRENCLAVE, ATTRIBUTES, CONFIGSVN, MISCSELECT and CONFIGID in sgx_target_info_t ...
TARGET_INFO = struct.Struct("32s16s2x2s4s8x64s384x")
# ... and MISCSELECT, ATTRIBUTES, MRENCLAVE, CONFIGID and CONFIGSVN in sgx_report_t.
REPORT = struct.Struct("16x4s28x16s32s96x64s4x2s170x")

NO_CERTIFICATE = "the PCCS has no PCK certificate for this platform; is the platform registered?"
NO_PCCS = "the PCCS named in /etc/sgx_default_qcnl.conf cannot be reached"
WRONG_REPORT = "the quoting enclave rejects the report, which must be made for it on this machine's SGX hardware"
ERRORS = {  # quote3_error_t, in sgx_ql_lib_common.h
    0xE001: "an unexpected error in Intel's library",
    0xE002: "Intel's library rejects a parameter",
    0xE003: "out of memory",
    0xE00D: "Intel's quoting enclaves cannot be loaded; is SGX enabled?",
    0xE00E: "the quote provider library is missing; install Intel's package libsgx-dcap-default-qpl",
    0xE00F: "the attestation key is not made or not certified yet",
    0xE010: "the platform's PCK certificate data is invalid",
    0xE011: NO_CERTIFICATE,
    0xE012: "too little enclave memory (EPC) is free for the quoting enclave",
    0xE013: WRONG_REPORT,
    0xE014: "the quoting enclave was lost in a power transition; try again",
    0xE015: WRONG_REPORT,
    0xE016: "Intel's quoting enclaves cannot be loaded; are libsgx-ae-qe3 and libsgx-ae-pce installed?",
    0xE018: "the PCK certificate is for newer firmware than the platform has",
    0xE019: NO_PCCS,
    0xE01A: "the PCCS answered the request for the PCK certificate with an error",
    0xE035: "no permission to use /dev/sgx_provision; join the group sgx_prv",
    0xE03F: "there is no SGX device",
    0xE040: "the AESM service or the PCCS is not available",
    0xE041: NO_PCCS,
    0xE042: "the AESM service did not answer in time",
    0xE043: "the quoting service is busy; try again",
    0xE047: NO_CERTIFICATE,
    0xE049: NO_CERTIFICATE,
    0xE052: "Intel's SGX runtime cannot be loaded; install Intel's package libsgx-urts",
    0xE065: "the TLS certificate of the PCCS is not trusted",
}


class Quoter:
    """Loads the library at first use, so that a machine without it can do everything else."""

    def __init__(self, library: str | Path = LIBRARY) -> None:
        self._path = str(library)
        self._library: ctypes.CDLL | None = None
        self._lock = threading.Lock()
        self._pending: Future[int] | None = None  # the call that its caller gave up on
        self._name = ""  # of the last function called

    def addressee(self) -> bytes:
        """Returns a stand-in report of the quoting enclave, from which an enclave takes the target info for its own
        report."""
        info = ctypes.create_string_buffer(TARGET_INFO.size)
        with self._lock:
            self._call("sgx_qe_get_target_info", info)
        measurement, attributes, config_svn, misc_select, config_id = TARGET_INFO.unpack(info.raw)
        return REPORT.pack(misc_select, attributes, measurement, config_id, config_svn)

    def quote(self, report: bytes) -> bytes:
        """The report must have been made for `addressee()`. That call also makes the library set up its attestation
        key."""
        if len(report) != REPORT.size:
            raise Failure(f"cannot make a quote: expected a report of {REPORT.size} bytes, got {len(report)}")
        with self._lock:
            size = ctypes.c_uint32()
            self._call("sgx_qe_get_quote_size", ctypes.byref(size))
            if not 0 < size.value <= MAX_QUOTE_BYTES:
                raise Failure(f"cannot make a quote: expected 1 to {MAX_QUOTE_BYTES} bytes, got {size.value}")
            quote = ctypes.create_string_buffer(size.value)
            self._call("sgx_qe_get_quote", report, size, quote)
        return quote.raw

    def _call(self, name: str, *arguments: object) -> None:
        try:
            self._library = self._library or ctypes.CDLL(self._path)
            function = getattr(self._library, name)
        except (OSError, AttributeError) as error:
            raise Failure(
                f"cannot load the quote library; install Intel's package libsgx-dcap-ql ({error})"
            ) from None
        if self._pending:
            self._await(self._pending)
        call: Future[int] = Future()
        self._pending, self._name = call, name
        threading.Thread(target=lambda: call.set_result(function(*arguments)), daemon=True).start()
        self._await(call)

    def _await(self, call: "Future[int]") -> None:
        """If the PCCS cannot be reached, the library retries for a minute. This call then gives up, and the next
        caller gets the result."""
        if not wait([call], CALL_SECONDS).done:
            raise Failure(
                f"cannot make a quote yet: Intel's library is still at work, as it is for a minute when {NO_PCCS}",
                Code.QUOTING,
            )
        self._pending = None
        if code := call.result():
            cause = ERRORS.get(code, "see quote3_error_t in Intel's sgx_ql_lib_common.h")
            raise Failure(f"cannot make a quote: {cause} ({self._name} returned {code:#06x})")


def quoter_for(backend: str) -> Quoter | None:
    """A simulated enclave has no quotes."""
    return Quoter() if backend == "sgx" else None


def exchange_quoted(to_enclave: Callable[[bytes], bytes], message: bytes, quoting: Quoter | None) -> Reply:
    """Sends a message whose reply ends with a report. With `quoting`, the enclave addresses that report to the
    quoting enclave, and the reply comes with its quote."""
    if quoting is None:
        return Reply(to_enclave(message))
    reply = to_enclave(MessageType.WITH_TARGET + quoting.addressee() + message)
    return Reply(reply, quoting.quote(reply[-REPORT_SIZE:]))


def reply_line(reply: Reply) -> dict[str, str]:
    return {"message": reply.message.hex()} | ({} if reply.quote is None else {"quote": reply.quote.hex()})
