"""How long traffic stops when a peer dies or restarts, with default settings, against strongSwan."""

import time
from contextlib import contextmanager

from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import KernelCloudTestbed
from harness.failover import BACKUP, Stream, fail_over_and_return, second_peer
from harness.kernel_mode import KernelTestbed
from harness.testbed import TUNNEL

TURNS = 5
ABSENCES = (0, 1, 3, 6, 20)  # seconds


@contextmanager
def terminating(installation):
    with Lab() as lab:
        testbed = KernelTestbed(lab, installation, installation.driver(), "soft")
        testbed.start_charon()
        other, _ = second_peer(testbed, FAR_HOST, "10.2.0.0/16")
        testbed.start_gateway({"t": {}, "spare": BACKUP})
        testbed.wait_up("spare")
        yield testbed, testbed.host, "10.1.0.2", other


@contextmanager
def relaying(installation):
    with Lab() as lab:
        cloud = KernelCloudTestbed(lab, installation, installation.driver(), "soft", 1)
        other, _ = second_peer(cloud, FAR_HOST, "10.2.0.0/16")
        cloud.tables["tunnel.spare"] = TUNNEL | BACKUP | {"action": "relay"}
        cloud.connect(action="relay")
        yield cloud, cloud.vms["vm1"].namespace, cloud.address("vm1"), other


def restarts(installation):
    """Yields the seconds from each return of the only peer until it answers."""
    with Lab() as lab:
        testbed = KernelTestbed(lab, installation, installation.driver(), "soft")
        testbed.connect()
        with Stream(testbed.host, "10.1.0.2", [testbed.peer]) as stream:
            stream.await_answers(0)
            for absence in ABSENCES:
                testbed.charon.kill()
                time.sleep(absence)
                testbed.charon.start()
                returned = time.monotonic()
                yield stream.await_answers(0) - returned


def longest_gaps(installation, report):
    rows = {}
    for action, opened in (("terminate", terminating), ("relay", relaying)):
        with opened(installation) as arguments:
            turns = [fail_over_and_return(*arguments) for _ in range(TURNS)]
        rows[f"With a backup, `{action}`"] = moved, _, lost = [max(one) for one in zip(*turns, strict=True)]
        report.target(f"Seconds until the backup carries traffic, `{action}`", moved, most=3)
        report.target(f"Packets lost on the return from the backup, `{action}`", lost, most=0)
    restart = max(restarts(installation))
    report.target("Seconds until a restarted peer carries traffic", restart, most=3)
    columns = ["Tunnel", "Seconds to the backup", "Seconds from the peer's return", "Packets lost on the return"]
    report.table("failover", columns, rows | {"With no backup": ["", restart, ""]})
