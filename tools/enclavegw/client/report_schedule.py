"""When a client sends a stage's alerts, and how many. It goes by packet counts, which its host knows anyway."""

from dataclasses import dataclass

from enclavegw.tenant.reports import PERIODIC_SIZE
from enclavegw.wire import limits

AFTER_DROPS, AFTER_TRAFFIC = 10.0, 60.0  # seconds between reports, at least
MANY_DROPS = 32  # whose alerts may not fit in one report
REPORTS_FOR_ALL = limits.ALERT_BYTES // PERIODIC_SIZE + 1


@dataclass
class ReportSchedule:
    sent_at: float
    passed: int = 0  # these two at the last report
    dropped: int = 0
    reports_left: int = 0  # until the stage can have no alert waiting

    def may_be_due(self, now: float) -> bool:
        return now - self.sent_at >= AFTER_DROPS

    def may_have_alerts(self, passed: int, dropped: int) -> bool:
        return (passed, dropped) != (self.passed, self.dropped) or self.reports_left > 0

    def due(self, now: float, passed: int, dropped: int) -> bool:
        interval = AFTER_DROPS if dropped != self.dropped else AFTER_TRAFFIC
        return now - self.sent_at >= interval and self.may_have_alerts(passed, dropped)

    def needs_all(self, dropped: int) -> bool:
        return dropped - self.dropped > MANY_DROPS

    def record(self, now: float, passed: int, dropped: int, whole: bool) -> None:
        left = REPORTS_FOR_ALL if (passed, dropped) != (self.passed, self.dropped) else self.reports_left
        self.sent_at, self.passed, self.dropped, self.reports_left = now, passed, dropped, 0 if whole else left - 1
