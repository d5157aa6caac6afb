"""The Prometheus alert rules that the package ships. test/interop checks the metrics that they name."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
RULES, CASES = ROOT / "packaging/alerts.yml", ROOT / "test/tool/alerts_test.yml"


@pytest.mark.parametrize("command", [("check", "rules", "--lint-fatal", RULES), ("test", "rules", CASES)])
def test_promtool_passes_the_rules(installation, command):
    promtool = installation.prefix / "promtool/promtool"
    if not promtool.exists():
        pytest.skip("promtool is not installed")
    result = subprocess.run([promtool, *command], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_in_a_test_and_is_in_the_manual():
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"- alertname: (\w+)", CASES.read_text()))
    assert alerts == set(re.findall(r"(?m)^\| `(Enclavegw\w+)`", (ROOT / "docs/operating.md").read_text()))


def test_each_drop_reason_is_one_that_the_manual_gives_an_element():
    reasons = "|".join(re.findall(r'reason=~"(.*?)"', RULES.read_text())).split("|")
    manual = (ROOT / "docs/esp.md").read_text() + (ROOT / "docs/elements.md").read_text()
    assert [reason for reason in reasons if f"`{reason}`" not in manual] == []
