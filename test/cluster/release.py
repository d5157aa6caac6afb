"""The operator's side: the chart's release, the workloads, and what the API says of the pods."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cluster import echo
from cluster.programs import ROOT, WORK, Object, run, watch, write_json
from cluster.tenant import Tenant

NAMESPACE, CHART = "gateways", ROOT / "packaging/helm/enclavegw"


def kubectl(*arguments: str) -> str:
    return run("kubectl", "--namespace", NAMESPACE, *arguments)


@dataclass
class Pod:
    name: str
    tenant: str
    node: str = ""
    container: str = ""
    ready_at: float | None = None  # when that container first was; the API's own times are in whole seconds
    restarts: int = 0
    gone: bool = False


class Release:
    def __init__(self, image: str) -> None:
        self.values: Object = {"image": image, "backend": "soft", "tenants": {}}
        self._pods: dict[str, Pod] = {}
        run("kubectl", "create", "namespace", NAMESPACE)
        watch(f"/api/v1/namespaces/{NAMESPACE}/pods", self._pod_changed)

    def _pod_changed(self, event: str, found: Object) -> None:
        name, status = found["metadata"]["name"], found["status"]
        pod = self._pods.setdefault(name, Pod(name, found["metadata"]["labels"]["enclavegw/tenant"]))
        pod.node = found["spec"].get("nodeName", "")
        for container in status.get("containerStatuses", ()):
            pod.container = container.get("containerID", "").rpartition("/")[2]
            if container["restartCount"] > pod.restarts:
                pod.ready_at, pod.restarts = None, container["restartCount"]
        pod.gone = event == "DELETED"
        if any((one["type"], one["status"]) == ("Ready", "True") for one in status.get("conditions", ())):
            pod.ready_at = pod.ready_at or time.monotonic()

    def pods(self, tenant: str | None = None, gone_too: bool = False) -> list[Pod]:
        return [
            one for one in [*self._pods.values()] if tenant in (None, one.tenant) and (gone_too or not one.gone)
        ]

    def upgrade(self) -> None:
        values = write_json(WORK / "values.json", self.values)
        run("helm", "upgrade", "--install", "gw", CHART, "--namespace", NAMESPACE, "--values", values)


def start_workloads(tenants: Iterable[Tenant], image: str, node: str) -> None:
    """Each tenant has a Service of its own. To spare the machine, one pod stands behind them all."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "echo", "labels": {"app": "echo"}},
        "spec": {
            "nodeName": node,
            "automountServiceAccountToken": False,
            "containers": [
                {
                    "name": "echo",
                    "resources": {"requests": {"cpu": "1"}},
                    "image": image,
                    "command": ["python3", "-c", Path(echo.__file__).read_text()],
                }
            ],
        },
    }
    ports = [{"name": protocol.lower(), "protocol": protocol, "port": echo.PORT} for protocol in ("UDP", "TCP")]
    services = [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": tenant.name},
            "spec": {"clusterIP": tenant.workload, "selector": {"app": "echo"}, "ports": ports},
        }
        for tenant in tenants
    ]
    everything = {"apiVersion": "v1", "kind": "List", "items": [pod, *services]}
    run("kubectl", "create", "--filename=-", script=json.dumps(everything))
    run("kubectl", "wait", "pod/echo", "--for=condition=Ready", "--timeout=120s")
