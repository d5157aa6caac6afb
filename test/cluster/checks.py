"""What must hold of a running gateway pod. Each check raises Failure, or returns a line that says what it found."""

import base64
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cluster import echo
from cluster.node import Node
from cluster.programs import WORK, run
from cluster.release import Pod, kubectl
from cluster.sites import Peer
from cluster.tenant import Tenant
from enclavegw import Failure

NET_ADMIN_AND_NET_RAW = 1 << 12 | 1 << 13
PRINT_STATUSES = "import glob; [print(open(one).read()) for one in glob.glob('/proc/[0-9]*/status')]"


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


def _connect(peer: Peer, tenant: Tenant, address: str, port: int) -> socket.socket:
    connection = peer.namespace.open_socket(kind=socket.SOCK_STREAM)
    connection.settimeout(3)
    connection.bind((tenant.host, 0))
    connection.connect((address, port))
    return connection


def carries_tcp(peer: Peer, tenant: Tenant) -> str:
    sent = os.urandom(8_000_000)
    with _connect(peer, tenant, tenant.workload, echo.PORT) as connection, ThreadPoolExecutor() as threads:
        connection.settimeout(30)
        threads.submit(connection.sendall, sent)
        expect(connection.makefile("rb").read(len(sent)) == sent, f"{tenant.name}'s TCP stream came back changed")
    return f"{tenant.name} sent 8 MB to its workload over TCP, and got them back"


def reaches_nothing_else(peer: Peer, tenant: Tenant, other: Tenant) -> str:
    """Both addresses are within the tenant's traffic selectors."""
    for address, port in ((other.workload, echo.PORT), ("10.96.0.1", 443)):
        with suppress(TimeoutError), _connect(peer, tenant, address, port):
            raise Failure(f"{tenant.name} has reached {address}, which is not in its `reaches`")
    return f"{tenant.name} reaches neither {other.name}'s workload nor the API server"


def has_least_privilege(pod: Pod) -> str:
    statuses = kubectl("exec", pod.name, "--", "python3", "-c", PRINT_STATUSES)

    def field(name: str) -> set[str]:
        return set(re.findall(rf"^{name}:\s+(\S+)", statuses, re.MULTILINE))

    expect({"miniclick", "ikeagent"} <= field("Name"), f"{pod.name} runs only {field('Name')}")
    expect(field("Uid") == {"65532"}, f"{pod.name} has the users {field('Uid')}")
    expect(field("CapBnd") == {f"{NET_ADMIN_AND_NET_RAW:016x}"}, f"{pod.name} has the bound {field('CapBnd')}")
    expect((field("NoNewPrivs"), field("Seccomp")) == ({"1"}, {"2"}), f"{pod.name} lacks no_new_privs or seccomp")
    mounts = kubectl("exec", pod.name, "--", "python3", "-c", "print(open('/proc/mounts').read())")
    for path in ("/", "/proc/sys"):
        expect(re.search(rf"^\S+ {path} \S+ ro,", mounts, re.MULTILINE), f"{pod.name} can write {path}")
    return "a gateway runs as user 65532 with two capabilities and seccomp; its root and /proc/sys are read-only"


def serves_metrics(pod: Pod) -> str:
    page = run("kubectl", "get", "--raw", f"/api/v1/namespaces/gateways/pods/{pod.name}:9750/proxy/metrics")
    expect(f'enclavegw_tunnel_up{{tenant="{pod.tenant}",tunnel="{pod.tenant}"}} 1' in page, f"the metrics: {page}")
    sizes = kubectl("exec", pod.name, "--", "python3", "-c", PRINT_STATUSES).split("Name:")
    own = sum(int(found[1]) for one in sizes[:-1] if (found := re.search(r"RssAnon:\s+(\d+)", one)))
    return f"the metrics show {pod.tenant}'s tunnel as up; its pod has {own / 1024:.0f} MB of memory of its own"


def holds_no_secret(tenants: list[Tenant], nodes: list[Node]) -> str:
    """Searches etcd, the pods' volumes and their logs. The public keys show that the search can find something."""

    def found(texts: list[bytes]) -> bool:
        (patterns := WORK / "patterns").write_bytes(b"\n".join(texts))
        search = ["grep", "-rqFi", "--devices=skip", f"--file={patterns}"]
        places = [([], [f"{WORK}/etcd"]), *((node.wrapper, ["/var/lib/kubelet", "/var/log"]) for node in nodes)]
        return any(subprocess.run([*wrapper, *search, *paths]).returncode == 0 for wrapper, paths in places)

    secrets = [text.encode() for tenant in tenants for text in tenant.secrets()]
    expect(found([tenants[0].public_key.encode()]), "the search finds not even a public key")
    expect(not found([*secrets, *map(base64.b64encode, secrets)]), "a tenant's secret is in the cluster")
    return "no tenant's secret is in etcd, in a pod's volume or in a log"


def leaked_nothing(nodes: list[Node]) -> str:
    counts = {node.name: node.cleartext_packets() for node in nodes}
    expect(not any(counts.values()), f"packets for a remote site have left a pod in the clear: {counts}")
    return "no packet with a remote site's address has left a pod in the clear"
