"""What a tenant costs, and what adding or removing one does to the others."""

import re
import time
from pathlib import Path

from enclavegw_lab.namespaces import Lab
from enclavegw_lab.processes import finish
from harness.cloud import CloudTestbed
from harness.tenants import ScriptedTenant, TenantGroup

TENANTS = 32


def resident(cloud):
    statuses = (Path(f"/proc/{cloud.gateway.pid(service)}/status").read_text() for service in ("router", "agent"))
    return sum(1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1]) for status in statuses)


def under_ping(cloud, change):
    """The slowest of 3,000 round trips through another tenant's tunnel, a millisecond apart, and those lost."""
    ping = cloud.peer.start("ping -q -c 3000 -i 0.001 -I 10.2.0.2 10.1.0.1")
    change()
    if ping.poll() is not None:
        raise RuntimeError("the change outlasted the pings")
    received, slowest = re.search(r"(\d+) received.*/([\d.]+)/[\d.]+ ms", finish(ping, "ping"), re.DOTALL).groups()
    return f"{float(slowest):.0f} ms, {3000 - int(received)} lost"


def measure(installation, backend):
    with Lab() as lab:
        cloud = CloudTestbed(lab, installation, installation.driver(), backend, vms=0)
        group = TenantGroup(cloud, 0)
        cloud.connect()
        alone = resident(cloud)
        group.members += [ScriptedTenant(group, number) for number in range(1, TENANTS)]
        group.apply()
        for one in group.members:
            one.provision()
            one.connect()
            assert one.answers_ping()
        each = (resident(cloud) - alone) / (TENANTS - 1)
        heaps = [one.status()["peak_heap"], one.read("esp.peak_heap")]
        time.sleep(0.5)
        group.members.pop()
        removing = under_ping(cloud, group.apply)
        group.members.append(one)
        adding = under_ping(cloud, group.apply)
        return [*(size / 1e6 if size else "" for size in (*heaps, each)), adding, removing]


def tenants(installation, report):
    rows = {}
    for backend in ("soft", "sgx-sim"):
        if not installation.why_not(backend):
            report.progress(f"{TENANTS} tenants on {backend}")
            rows[backend] = measure(installation, backend)
    heaps = ["EnclaveIKE's heap, MB", "EnclaveESP's heap, MB"]
    report.table("tenants", ["For each tenant", *heaps, "Resident, MB", "Adding one", "Removing one"], rows)
