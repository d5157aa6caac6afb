"""A node: containerd, a kubelet and kube-proxy, with a network, a host name and mounts of their own."""

import json
import subprocess
from pathlib import Path

from cluster import network
from cluster.control_plane import KUBECONFIG, patch_status
from cluster.programs import LOGS, UNPACKED, WORK, run, start, succeeds, wait_for, write_json
from enclavegw import Failure

PODS, REMOTE_SITES = "10.244.0.0/16", "10.2.0.0/16"
SANDBOX_IMAGE = "localhost/pause:1"
SOCKET = "/run/containerd/containerd.sock"

# A kubelet sets these for the whole machine, so each node gets a plain file in the place of each.
KUBELET_SYSCTLS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)
PREPARE = """
hostname $0
mkdir -p /run/containerd /run/netns
for folder in /var/lib /var/log /run/containerd /run/netns; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
for name; do
    cat /proc/sys/$name >/var/lib/${name##*/}
    mount --bind /var/lib/${name##*/} /proc/sys/$name
done
echo ready
exec sleep infinity
"""

# The CNI plugin ptp routes each pod. Pods reach the outside from their node's address, as in most clusters.
FIREWALL = f"""
table ip node {{
    counter cleartext {{}}
    chain prerouting {{
        type filter hook prerouting priority raw
        ip saddr {REMOTE_SITES} counter name cleartext
        ip daddr {REMOTE_SITES} counter name cleartext
    }}
    chain postrouting {{
        type nat hook postrouting priority srcnat + 1
        ip saddr {PODS} ip daddr != {PODS} masquerade
    }}
}}
"""
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{folder}/cni" }}
"""


class Node:
    def __init__(self, number: int) -> None:
        self.name, self.address, self.pods = f"node-{number}", f"198.51.100.{number}", f"10.244.{number}.0/24"
        self._folder = WORK / self.name
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", PREPARE, self.name, *KUBELET_SYSCTLS]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        if not holder.stdout or holder.stdout.readline() != "ready\n":
            raise Failure(f"cannot make the namespaces of {self.name}")
        self.wrapper = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts", "--"]
        network.attach(holder.pid, "nodes", self.address)
        run("ip", "route", "add", self.pods, "via", self.address)
        run(*self.wrapper, "sysctl", "net.ipv4.ip_forward=1")
        run(*self.wrapper, "nft", "--file", "-", script=FIREWALL)
        self._start_containerd()

    def _start_containerd(self) -> None:
        addresses = {"type": "host-local", "subnet": self.pods, "routes": [{"dst": "0.0.0.0/0"}]}
        cni = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        write_json(self._folder / "cni/pods.conflist", cni)
        settings = self._folder / "containerd.toml"
        settings.write_text(
            CONTAINERD.format(sandbox=SANDBOX_IMAGE, plugins=UNPACKED / "debian/usr/lib/cni", folder=self._folder)
        )
        start(f"{self.name}-containerd", *self.wrapper, "containerd", "--config", settings)
        wait_for(lambda: succeeds(*self.wrapper, "ctr", "version"), "containerd")

    def load(self, archive: Path, name: str) -> None:
        """The image gets that name, with the tag that the archive has."""
        run(*self.wrapper, "ctr", "--namespace=k8s.io", "images", "import", f"--base-name={name}", archive)

    def join(self) -> None:
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{SOCKET}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            "localStorageCapacityIsolation": False,
            "evictionHard": {"memory.available": "0%"},
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        }
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(KUBECONFIG)},
            "mode": "nftables",
            "clusterCIDR": PODS,
            "oomScoreAdj": kubelet["oomScoreAdj"],
            "conntrack": {"maxPerCore": 0},  # that limit is the whole machine's
        }
        settings = write_json(self._folder / "kubelet.json", kubelet)
        options = f"--config={settings}", f"--kubeconfig={KUBECONFIG}", f"--node-ip={self.address}"
        start(f"{self.name}-kubelet", *self.wrapper, "kubelet", *options)
        wait_for(lambda: succeeds("kubectl", "get", "node", self.name), f"{self.name} to register")
        settings = write_json(self._folder / "kube-proxy.json", proxy)
        start(f"{self.name}-kube-proxy", *self.wrapper, "kube-proxy", f"--config={settings}")

    def pretend_sgx(self) -> None:
        """Advertises made-up amounts under the names of Intel's resources. No device stands behind them."""
        capacity = {"sgx.intel.com/epc": "8Gi", "sgx.intel.com/enclave": "110", "sgx.intel.com/provision": "110"}
        patch_status(f"/api/v1/nodes/{self.name}", {"capacity": capacity, "allocatable": capacity})

    def kill(self, container: str) -> None:
        run(*self.wrapper, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)

    def keep_logs(self) -> None:
        """The kubelet deletes a pod's log with the pod, and a hard link outlasts that."""
        succeeds(*self.wrapper, "cp", "-alnT", "/var/log/pods", "/var/log/kept")

    def save_logs(self) -> None:
        self.keep_logs()
        run(*self.wrapper, "cp", "-rT", "/var/log/kept", LOGS / f"{self.name}-pods")
        (LOGS / f"{self.name}-conntrack.log").write_text(run(*self.wrapper, "conntrack", "--dump", "--proto=udp"))

    def cleartext_packets(self) -> int:
        """Returns how many packets with a remote site's address have reached this node outside a tunnel."""
        listing = json.loads(run(*self.wrapper, "nft", "--json", "list", "counter", "ip", "node", "cleartext"))
        return int(listing["nftables"][-1]["counter"]["packets"])
