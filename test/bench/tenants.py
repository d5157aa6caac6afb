"""What a tenant costs, and what adding or removing one does to the others."""

import re
from functools import partial
from pathlib import Path

import stalls

from enclavegw_lab.namespaces import Lab
from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import CloudTestbed
from harness.tenants import ScriptedTenant, TenantGroup

TENANTS, TURNS = 32, 5
MOST_STALL = 2  # milliseconds


def resident(cloud):
    statuses = (Path(f"/proc/{cloud.gateway.pid(service)}/status").read_text() for service in ("router", "agent"))
    return sum(1024 * int(re.search(r"VmRSS:\s*(\d+)", status)[1]) for status in statuses)


def stalls_of_changes(cloud, group):
    """Of the last tenant's adding and removing, as another tenant's tunnel sees them."""
    stalls.prioritise(cloud.gateway.pid("router"), stalls.SUBJECT)
    stalls.prioritise(cloud.charon.process.pid, stalls.PEER)
    probe, everyone = stalls.Probe((cloud.peer, FAR_HOST), (cloud.switch, "10.1.0.200")), group.members

    def change_to(members):
        group.members = members
        group.apply()

    add, remove = partial(change_to, everyone), partial(change_to, everyone[:-1])
    return probe.stall(add, TURNS, prepare=remove), probe.stall(remove, TURNS, prepare=add)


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
        return [size / 1e6 if size else "" for size in (*heaps, each)], stalls_of_changes(cloud, group)


def tenants(installation, report):
    if reason := stalls.why_not():
        return report.skip("tenants", reason)
    rows, adding = {}, []
    for backend in ("soft", "sgx-sim"):
        if not installation.why_not(backend):
            report.progress(f"{TENANTS} tenants on {backend}")
            sizes, changes = measure(installation, backend)
            rows[backend] = [*sizes, *(f"{one.added:.1f} ms, {one.lost} lost" for one in changes)]
            adding.append(changes[0].added)
    heaps = ["EnclaveIKE's heap, MB", "EnclaveESP's heap, MB"]
    report.table("tenants", ["For each tenant", *heaps, "Resident, MB", "Adding one", "Removing one"], rows)
    report.target(f"Stall of the others by adding tenant number {TENANTS}, ms", adding, most=MOST_STALL)
