"""The router between the nodes and the peers, which is the namespace of this process.

    peers, 192.0.2.0/24 -- the router -- nodes, 198.51.100.0/24 -- pods, 10.244.N.0/24

A cluster's load balancer is not part of Kubernetes. Here the router plays it, and routes a Service's address to the
node that has the Service's ready pod."""

from typing import Any

from cluster import control_plane
from cluster.programs import Object, run, watch

ROUTER = "192.0.2.254"


def start_router() -> None:
    run("sysctl", "net.ipv4.ip_forward=1", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0")
    run("ip", "link", "set", "lo", "up")
    for number, (switch, address) in enumerate((("nodes", control_plane.ADDRESS), ("peers", ROUTER)), 1):
        run("ip", "link", "add", switch, "address", f"02:00:00:00:00:{number:02}", "up", "type", "bridge")
        run("ip", "address", "add", f"{address}/24", "dev", switch)


def attach(pid: int, switch: str, address: str) -> None:
    """Gives the network namespace of that process an `eth0`, and a default route."""
    port, router = f"port{pid}", ROUTER if switch == "peers" else control_plane.ADDRESS
    run("ip", "link", "add", port, "master", switch, "up", "type", "veth", "peer", "eth0", "netns", str(pid))
    commands = (
        f"link set lo up\nlink set eth0 up\naddress add {address}/24 dev eth0\nroute add default via {router}\n"
    )
    run("nsenter", f"--target={pid}", "--net", "ip", "-batch", "-", script=commands)


class LoadBalancer:
    def __init__(self, node_addresses: dict[str, str]) -> None:
        self._nodes = node_addresses
        self._services: dict[tuple[str, str], dict[str, Any]] = {}
        watch("/api/v1/services", self._service_changed)
        watch("/apis/discovery.k8s.io/v1/endpointslices", self._endpoints_changed)

    def _service_changed(self, event: str, service: Object) -> None:
        namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
        if event == "ADDED" and (address := service["spec"].get("loadBalancerIP")):
            status = {"loadBalancer": {"ingress": [{"ip": address}]}}
            control_plane.patch_status(f"/api/v1/namespaces/{namespace}/services/{name}", status)
            self._update(namespace, name, address=address)

    def _endpoints_changed(self, _: str, endpoints: Object) -> None:
        metadata = endpoints["metadata"]
        ready = [one.get("nodeName") for one in endpoints.get("endpoints") or () if one["conditions"]["ready"]]
        if ready:
            self._update(metadata["namespace"], metadata["labels"]["kubernetes.io/service-name"], node=ready[0])

    def _update(self, namespace: str, name: str, **news: str) -> None:
        service = self._services.setdefault((namespace, name), {})
        service.update(news)
        if "address" in service and "node" in service:
            run("ip", "route", "replace", service["address"], "via", self._nodes[service["node"]])
