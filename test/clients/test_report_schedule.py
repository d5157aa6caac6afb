"""When a client sends its alerts."""

import pytest

from enclavegw.client.report_schedule import ReportSchedule
from enclavegw.tenant.reports import PERIODIC_SIZE
from enclavegw.wire import limits

pytestmark = pytest.mark.quick


def reports_in_a_day(passed, dropped):
    """Whether each holds all the alerts, after packets that all came at the start."""
    schedule, sent = ReportSchedule(0), []
    for now in range(0, 86400, 5):
        if schedule.due(now, passed, dropped):
            sent.append(schedule.needs_all(dropped))
            schedule.record(now, passed, dropped, sent[-1])
    return sent


def test_reports_go_on_until_no_alert_can_be_left_and_then_stop():
    sent = reports_in_a_day(passed=5000, dropped=1)
    assert not any(sent) and limits.ALERT_BYTES < len(sent) * PERIODIC_SIZE < 2 * limits.ALERT_BYTES


def test_many_drops_send_all_alerts_at_once_and_no_packets_send_none():
    assert (reports_in_a_day(0, 5000), reports_in_a_day(0, 0)) == ([True], [])
