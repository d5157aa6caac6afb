"""Changes a cluster of tenants under traffic, and measures what each change costs whom."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from cluster import checks, images
from cluster.bring_up import IMAGE, this_release
from cluster.isolation import weigh_pods
from cluster.node import Node
from cluster.programs import WORK, Object, run, wait_for
from cluster.release import Pod, Release, kubectl, start_workloads
from cluster.sites import STEADY_RETRANSMISSION, Peer
from cluster.tenant import Tenant
from enclavegw import Failure
from enclavegw_lab.namespaces import Lab
from soak.traffic import INTERVAL, LATEST, Traffic

RECOVERY, CALM = 10, 3  # seconds
RESPONDING = 4  # every fourth tenant's gateway waits for its peer


class Scenario:
    def __init__(self, lab: Lab, nodes: list[Node], count: int) -> None:
        self.problems: list[str] = []
        self.rows: list[list[object]] = []
        self._nodes, self._traffic = nodes, Traffic()
        self._peers = {False: Peer(lab, "192.0.2.1"), True: Peer(lab, "192.0.2.2", STEADY_RETRANSMISSION)}
        responds = {number: number % RESPONDING == 0 for number in range(1, count + 2)}
        self._tenants = [Tenant(number, self._peers[it].address, it) for number, it in responds.items()]
        self._image = this_release()
        self._release = Release(self._image)
        self._served: dict[str, Object] = self._release.values["tenants"]
        self._measurements = self._load_next_release()
        start_workloads(self._tenants, self._image, nodes[-1].name)
        weigh_pods(count)
        for peer in self._peers.values():
            peer.serve(self._tenants, self._traffic)
        self._traffic.start()

    def _load_next_release(self) -> list[Path]:
        archive, measurements = images.next_release()
        for node in self._nodes[:-1]:
            node.load(archive, IMAGE)
        (WORK / "present.toml").write_text(run("enclavegw", "measure"))
        (WORK / "next.toml").write_text(measurements)
        return [WORK / "present.toml", WORK / "next.toml"]

    def _losses(self, since: float, names: Collection[str]) -> list[tuple[float, str]]:
        return [(when, flow.tunnel) for when, flow in self._traffic.losses(since) if flow.tunnel in names]

    def _settle(self, replaced: Collection[str], earlier: Collection[str]) -> None:
        """Waits until each of those tenants has one pod, whose container is new and ready, and then for calm."""

        def has_new_pod(name: str) -> bool:
            pods = self._release.pods(name)
            return len(pods) == 1 and pods[0].container not in earlier and pods[0].ready_at is not None

        wait_for(lambda: all(map(has_new_pod, replaced)), "the new pods")
        time.sleep(CALM + LATEST)
        try:
            wait_for(lambda: not self._losses(time.monotonic() - CALM - LATEST, self._served), "traffic", 90)
        except Failure as failure:
            silent = sorted({name for _, name in self._losses(time.monotonic() - CALM, self._served)})
            raise Failure(f"{failure} of {', '.join(silent)}") from None

    def _step(self, title: str, moved: Collection[str], change: Callable[[], object], new: bool = False) -> None:
        """The tenants in `moved` get a new gateway, or with `new` their first. All others must lose nothing."""
        earlier, began, sent = [it.container for it in self._release.pods()], time.monotonic(), self._traffic.sent
        for node in self._nodes:
            node.keep_logs()
        change()
        self._settle(moved, earlier)
        others = self._served.keys() - set(moved)
        lost = Counter(name for _, name in self._losses(began, others))
        last_lost = {name: when for when, name in sorted(self._losses(began, moved))}
        back = {
            pod.tenant: max(last_lost.get(pod.tenant, 0) + INTERVAL - pod.ready_at, 0)
            for pod in self._release.pods()
            if pod.tenant in moved and pod.ready_at
        }
        outage = INTERVAL * max(Counter(name for _, name in self._losses(began, moved)).values(), default=0)
        each = (self._traffic.sent - sent) // len(self._traffic.flows)
        self.problems += [f"{title}: {name} lost {number} datagrams" for name, number in lost.items()]
        self.problems += [
            f"{title}: {name} was back {seconds:.1f} s after its pod was ready, and the limit is {RECOVERY} s"
            for name, seconds in back.items()
            if seconds > RECOVERY
        ]
        self.rows.append(
            [
                title,
                len(moved),
                f"{max(back.values()):.1f}" if moved else "",
                f"{outage:.1f}" if moved and not new else "",
                f"{lost.total()} of {each * len(others):,}" if others else "",
            ]
        )
        print(*self.rows[-1], sep=" | ", flush=True)

    def _add(self, tenants: list[Tenant]) -> None:
        self._served |= {tenant.name: tenant.values for tenant in tenants}
        self._release.upgrade()

    def _remove(self, tenant: Tenant) -> None:
        del self._served[tenant.name]
        self._release.upgrade()
        wait_for(lambda: not self._release.pods(tenant.name), "the pod to go")
        left = kubectl("get", "all,configmaps", f"--selector=enclavegw/tenant={tenant.name}", "--output=name")
        checks.expect(not left, f"{tenant.name} has left behind {left}")

    def _set(self, names: Collection[str], **values: str) -> None:
        for name in names:
            self._served[name].update(values)
        self._release.upgrade()

    def _roll_out(self, image: str, batch: int) -> None:
        names = sorted(self._served)
        for some in (names[start : start + batch] for start in range(0, len(names), batch)):
            self._step(f"New image for {some[0]} to {some[-1]}", some, partial(self._set, some, image=image))

    def _set_what_cannot_run(self, tenant: Tenant, reason: str, **values: str) -> None:
        """The tenant's old pod must stay. Afterwards the values are as before."""
        self._set([tenant.name], **values)
        wait_for(lambda: reason in kubectl("get", "events"), f"the event {reason}")
        time.sleep(CALM)
        self._add([tenant])
        wait_for(lambda: len(self._release.pods(tenant.name)) == 1, "the pod that cannot run to go")

    def _kill(self, pods: list[Pod]) -> None:
        for pod in pods:
            next(node for node in self._nodes if node.name == pod.node).kill(pod.container)

    def _drain(self, node: Node) -> None:
        run("kubectl", "drain", node.name, "--delete-emptydir-data", "--timeout=180s")

    def _check(self, check: Callable[[], str]) -> None:
        try:
            print(check(), flush=True)
        except (Failure, OSError) as failure:
            self.problems.append(str(failure))

    def run(self, batch: int) -> None:
        """`batch` is how many tenants get the new image at a time."""
        *first, late = self._tenants
        one, other, responder, release = first[0], first[1], first[RESPONDING - 1], self._release
        for tenant in self._tenants:
            tenant.keep_provisioned(self._measurements)
        self._step("Install the chart", [it.name for it in first], lambda: self._add(first), new=True)

        (pod,) = release.pods(one.name)
        self._check(lambda: checks.has_least_privilege(pod))
        self._check(lambda: checks.serves_metrics(pod))
        self._check(lambda: checks.carries_tcp(self._peers[False], one))
        self._check(lambda: checks.carries_tcp(self._peers[True], responder))
        self._check(lambda: checks.reaches_nothing_else(self._peers[False], one, other))

        self._step("Delete a pod", [one.name], lambda: kubectl("delete", "pod", pod.name))
        name = release.pods(responder.name)[0].name
        self._step("Delete a pod whose peer initiates", [responder.name], lambda: kubectl("delete", "pod", name))
        killed = [release.pods(it.name)[0] for it in (first[2], responder)]
        self._step("Kill two containers", [it.tenant for it in killed], lambda: self._kill(killed))
        drained = self._nodes[0]
        moved = [it.tenant for it in release.pods() if it.node == drained.name]
        checks.expect(0 < len(moved) < len(first), f"{drained.name} has {len(moved)} of {len(first)} tenants")
        self._step("Drain a node", moved, lambda: self._drain(drained))
        run("kubectl", "uncordon", drained.name)
        self._step("Add a tenant", [late.name], lambda: self._add([late]), new=True)
        self._step("Remove a tenant", [], lambda: self._remove(other))
        self._step(
            "Ask for more EPC than a node has",
            [],
            lambda: self._set_what_cannot_run(one, "3 Insufficient sgx.intel.com/epc", epc="9Gi"),
        )
        self._roll_out(f"{IMAGE}:next", batch)

        self._check(lambda: checks.holds_no_secret(self._tenants, self._nodes))
        self._check(lambda: checks.leaked_nothing(self._nodes))
        for it in release.pods(gone_too=True):
            if it.restarts > (it in killed) or it.node == self._nodes[-1].name:
                self.problems.append(f"{it.name} ran on {it.node}, and restarted {it.restarts} times")
