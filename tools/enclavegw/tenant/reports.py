"""Fetches a function's alerts and counters, which only its tenant can decrypt."""

import hmac
import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw import Failure
from enclavegw.wire.channel import Digest
from enclavegw.wire.codec import Reader, encode
from enclavegw.wire.function import Query, QueryType, ReportContent


@dataclass(frozen=True)
class FunctionReport:
    random_id: int  # of the function's state; when it changes, alerts are numbered from 0 again
    first: int
    total: int
    alerts: list[dict[str, Any]]
    counters: dict[str, Any]


def fetch(
    exchange: Callable[[bytes], bytes], secret: bytes, instance: int = 0, next_alert: int = 0
) -> FunctionReport:
    nonce = secrets.token_bytes(32)
    reply = Reader(exchange(encode(Query(QueryType.REPORT, next_alert, nonce))))
    try:
        cipher = AESGCM(hmac.digest(secret, b"report" + reply.get(Digest), "sha256"))
        content = Reader(cipher.decrypt(bytes(12), reply.rest, nonce)).get(ReportContent)
    except InvalidTag:
        raise Failure(
            "the report is not this function's answer: it is replayed, or --key, --kind or --name is another"
        ) from None
    if content.instance != instance:
        raise Failure("the report is another instance's")
    alerts, counters = list(map(json.loads, content.alerts)), json.loads(content.counters)
    return FunctionReport(content.random_id, content.first_alert, content.alert_total, alerts, counters)


class Alerts:
    """Reads a function's alerts, and returns each only once."""

    def __init__(self, secret: bytes, instance: int = 0) -> None:
        self._secret, self._instance = secret, instance
        self._random_id: int | None = None
        self._next = 0

    def read(self, exchange: Callable[[bytes], bytes]) -> tuple[list[dict[str, Any]], int, bool]:
        """Returns new alerts, how many earlier ones the enclave has already discarded, and whether there are
        more."""
        report = fetch(exchange, self._secret, self._instance, self._next)
        if report.random_id != self._random_id and self._next:
            self._next = 0
            report = fetch(exchange, self._secret, self._instance)
        lost = report.first - self._next
        self._random_id, self._next = report.random_id, report.first + len(report.alerts)
        return report.alerts, lost, self._next < report.total
