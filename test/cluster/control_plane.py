"""etcd, the API server, the controller manager and the scheduler."""

import json
import secrets
import ssl
from urllib.request import Request, urlopen

from cluster.programs import WORK, Object, run, start, succeeds, wait_for, write_json

ADDRESS, SERVICES = "198.51.100.254", "10.96.0.0/16"
KUBECONFIG, CERTIFICATE = WORK / "kubeconfig", WORK / "pki/apiserver.crt"
SERVER, TOKEN = f"https://{ADDRESS}:6443", secrets.token_hex(16)


def patch_status(path: str, status: Object) -> None:
    """On a busy machine, kubectl takes a second for this."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/merge-patch+json"}
    request = Request(f"{SERVER}{path}/status", json.dumps({"status": status}).encode(), headers, method="PATCH")
    urlopen(request, context=ssl.create_default_context(cafile=CERTIFICATE), timeout=60).close()


def start_control_plane() -> None:
    """Every client is an administrator. Nothing outside the namespaces can reach the API server."""
    tokens, key = WORK / "tokens.csv", WORK / "service-accounts.key"
    tokens.write_text(f"{TOKEN},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048")
    server = {"server": SERVER, "certificate-authority": str(CERTIFICATE)}
    write_json(
        KUBECONFIG,
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": TOKEN}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        },
    ).chmod(0o600)
    start("etcd", "etcd", f"--data-dir={WORK}/etcd")
    start(
        "kube-apiserver",
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={ADDRESS}",
        f"--cert-dir={WORK}/pki",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        f"--service-cluster-ip-range={SERVICES}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--kubelet-preferred-address-types=InternalIP",
    )
    wait_for(lambda: succeeds("kubectl", "get", "--raw", "/readyz"), "the API server")
    common = f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"
    start("kube-controller-manager", "kube-controller-manager", *common)
    start("kube-scheduler", "kube-scheduler", *common)
