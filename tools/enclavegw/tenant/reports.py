"""Fetches a function's alerts and counters, which only its tenant can ask for and decrypt.

The request sets the report's size. Neither a size nor the number of requests follows from the alerts."""

import hmac
import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw import Failure
from enclavegw.wire import limits
from enclavegw.wire.channel import Digest
from enclavegw.wire.codec import Reader, encode
from enclavegw.wire.function import Query, QueryType, ReportContent, ReportRequest

STATE_SIZE, PERIODIC_SIZE = 256, 32 << 10  # of a report with no alerts, and of one that is asked for often
REPORTS_FOR_ALL = limits.ALERT_BYTES // limits.REPORT_SIZE + 1
NO_ALERT = 2**63


@dataclass(frozen=True)
class FunctionReport:
    random_id: int  # of the function's state; when it changes, alerts are numbered from 0 again
    policy_version: int
    ready: bool
    first: int
    total: int
    alerts: list[dict[str, Any]]
    counters: dict[str, Any]

    @property
    def next(self) -> int:
        return self.first + len(self.alerts)


def query_for(secret: bytes, request: ReportRequest) -> Query:
    nonce = secrets.token_bytes(32)
    cipher = AESGCM(hmac.digest(secret, b"query" + nonce, "sha256"))
    return Query(QueryType.REPORT, 0, nonce, cipher.encrypt(bytes(12), encode(request), None))


@dataclass(frozen=True)
class Reporter:
    exchange: Callable[[bytes], bytes]
    secret: bytes
    instance: int = 0
    random_id: int | None = None  # of the only enclave to believe

    def _fetch(self, request: ReportRequest) -> FunctionReport:
        query = query_for(self.secret, request)
        reply = Reader(self.exchange(encode(query)))
        try:
            cipher = AESGCM(hmac.digest(self.secret, b"report" + reply.get(Digest), "sha256"))
            content = Reader(cipher.decrypt(bytes(12), reply.rest, query.nonce)).get(ReportContent)
        except InvalidTag:
            raise Failure("the report is not this function's answer: it is replayed or forged") from None
        if content.instance != self.instance or self.random_id not in (None, content.random_id):
            raise Failure("the report is from another enclave than the one that carries the traffic")
        state = content.random_id, content.policy_version, content.ready, content.first_alert, content.alert_total
        return FunctionReport(*state, list(map(json.loads, content.alerts)), json.loads(content.counters))

    def state(self) -> FunctionReport:
        return self._fetch(ReportRequest(NO_ALERT, STATE_SIZE, False))

    def counters(self) -> dict[str, Any]:
        return self._fetch(ReportRequest(NO_ALERT, limits.REPORT_SIZE, True)).counters

    def all_alerts(self, first: int = 0) -> list[FunctionReport]:
        """Returns reports that hold all the alerts which the enclave still has, from that number on."""
        found = [self._fetch(ReportRequest(first, limits.REPORT_SIZE, False))]
        while len(found) < REPORTS_FOR_ALL:
            found.append(self._fetch(ReportRequest(found[-1].next, limits.REPORT_SIZE, False)))
        return found

    def next_alerts(self, first: int, size: int = PERIODIC_SIZE) -> FunctionReport:
        """Those that do not fit wait for the next time, since the host would see a further request."""
        return self._fetch(ReportRequest(first, size, False))
