"""What the package's scripts decide. deb-systemd-invoke is Debian's own; systemctl and enclavegw are mocks.

`make upgrade-test` runs the same scripts under real dpkg and systemd.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
GATEWAY, GUARD = "enclavegw.service", "enclavegw-guard.service"
ENDPOINTS = ["enclavegw-endpoint@a.service", "enclavegw-endpoint@b.service"]
UPGRADE = "upgrade --run-dir /run/enclavegw"
OLD_BUILD = "STILL RUNS THE OLD BUILD"

SYSTEMCTL = f"""
case "$*" in
*is-active*) exit $INACTIVE ;;
list-units*) printf '%s loaded active running An endpoint\\n' {" ".join(ENDPOINTS)} ;;
*daemon-reload) echo daemon-reload >>calls ;;
*) echo "$*" >>calls; exit $SYSTEMCTL ;;
esac"""
ENCLAVEGW = """
[ "$1" != check ] || exit $CHECK
echo "$*" >>calls
exit $UPGRADE"""


class System:
    """A folder that stands for the root. The scripts' PATH has only its mocks, and `cut`."""

    def __init__(self, root):
        self.root = root
        for name in ("run/systemd/system", "etc/enclavegw", "usr/bin", "usr/sbin"):
            (root / name).mkdir(parents=True)
        self.program("usr/bin/systemctl", SYSTEMCTL)
        self.program("usr/bin/enclavegw", ENCLAVEGW)
        for name in ("systemd-sysusers", "py3compile", "py3clean"):
            self.program(f"usr/bin/{name}", "")
        self.program("usr/bin/deb-systemd-invoke", f'DPKG_ROOT={root} {shutil.which("deb-systemd-invoke")} "$@"')
        (root / "usr/bin/cut").symlink_to(shutil.which("cut"))

    def program(self, path, text):
        (self.root / path).write_text(f"#!/bin/sh\n{text}\n")
        (self.root / path).chmod(0o755)

    def run(self, script, *arguments, **statuses):
        """Returns the calls that change something, and the warnings. The script must succeed."""
        text = (PACKAGING / script).read_text()
        for path in ("/run/systemd/", "/etc/enclavegw", "/usr/bin/", "/usr/sbin/"):
            text = text.replace(path, f"{self.root}{path}")
        statuses = {"inactive": 0, "systemctl": 0, "check": 0, "upgrade": 0} | statuses
        environment = {"PATH": self.root / "usr/bin"} | {key.upper(): str(it) for key, it in statuses.items()}
        (self.root / "calls").write_text("")
        command = ["/bin/sh", "-c", text, script, *arguments]
        result = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return (self.root / "calls").read_text().splitlines(), result.stderr

    def upgrade(self, **statuses):
        calls, warnings = self.run("postinst", "configure", "0.1.0", **statuses)
        assert calls[0] == "daemon-reload"
        return calls[1:], warnings


@pytest.fixture
def system(tmp_path):
    if not shutil.which("deb-systemd-invoke"):
        pytest.skip("this is not Debian")
    return System(tmp_path)


def restarts(*units):
    return [f"try-restart {unit}" for unit in units]


def test_a_first_installation_starts_nothing(system):
    assert system.run("postinst", "configure", "") == (["daemon-reload"], "")


def test_a_handover_restarts_only_the_endpoints(system):
    assert system.upgrade() == ([UPGRADE, *restarts(*ENDPOINTS)], "")


def test_a_gateway_that_is_stopped_stays_stopped(system):
    assert system.upgrade(inactive=3) == (restarts(*ENDPOINTS), "")


@pytest.mark.parametrize("status", [1, 2, 137])
def test_a_failed_handover_warns_and_leaves_the_old_gateway(system, status):
    calls, warnings = system.upgrade(upgrade=status)
    assert calls == [UPGRADE, *restarts(*ENDPOINTS)] and OLD_BUILD in warnings


def test_a_gateway_that_cannot_be_taken_over_is_restarted(system):
    assert system.upgrade(upgrade=3) == ([UPGRADE, *restarts(GATEWAY, *ENDPOINTS)], "")


def test_a_gateway_is_not_restarted_into_a_site_file_that_is_refused(system):
    calls, warnings = system.upgrade(upgrade=3, check=1)
    assert calls == [UPGRADE, *restarts(*ENDPOINTS)] and OLD_BUILD in warnings


def test_a_failed_restart_warns_and_the_others_still_restart(system):
    calls, warnings = system.upgrade(upgrade=3, systemctl=1)
    assert calls == [UPGRADE, *restarts(GATEWAY, *ENDPOINTS)] and warnings.count("did not restart") == 3


def test_policy_rc_d_forbids_the_handover_and_every_restart_and_stop(system):
    system.program("usr/sbin/policy-rc.d", "exit 101")
    calls, warnings = system.upgrade()
    assert calls == [] and OLD_BUILD in warnings
    assert system.run("prerm", "remove")[0] == []


@pytest.mark.parametrize("allowed", [0, 104])
def test_policy_rc_d_is_asked_about_each_unit(system, allowed):
    system.program("usr/sbin/policy-rc.d", f'[ "$1" != {ENDPOINTS[0]} ] || exit 101; exit {allowed}')
    assert system.upgrade()[0] == [UPGRADE, *restarts(ENDPOINTS[1])]


def test_only_a_removal_stops_the_services(system):
    assert system.run("prerm", "upgrade", "0.3.0") == system.run("postrm", "upgrade", "0.3.0") == ([], "")
    assert system.run("prerm", "remove")[0] == [f"stop {unit}" for unit in (GATEWAY, *ENDPOINTS, GUARD)]
    assert system.run("postrm", "remove")[0] == ["daemon-reload"]


def test_without_systemd_no_service_is_touched(system):
    (system.root / "run/systemd/system").rmdir()
    for call in (("postinst", "configure", "0.1.0"), ("prerm", "remove"), ("postrm", "remove")):
        assert system.run(*call) == ([], "")
