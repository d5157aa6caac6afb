"""Follows docs/kubernetes.md in the cluster, from its second step on."""

import json
from pathlib import Path
from tempfile import mkdtemp

from cluster import network
from cluster.programs import LOGS, ROOT, run
from enclavegw import Failure
from enclavegw.installation import Installation
from enclavegw_lab.charon import Charon, find_program
from enclavegw_lab.namespaces import Lab
from harness.guides import Machine, Reader


def _start_web_server(image: str, node: str) -> None:
    placed = json.dumps({"spec": {"nodeName": node}})
    server = "python3", "-m", "http.server", "8000"
    run("kubectl", "run", "web", f"--image={image}", f"--overrides={placed}", "--command", "--", *server)
    run("kubectl", "expose", "pod", "web", "--port=80", "--target-port=8000", "--cluster-ip=10.96.0.20")
    run("kubectl", "wait", "pod/web", "--for=condition=Ready", "--timeout=120s")


def follow_guide(image: str, workload_node: str) -> None:
    _start_web_server(image, workload_node)
    installation, operator, tenant = Installation.find(), Path(mkdtemp()), Path(mkdtemp())
    (operator / "packaging").symlink_to(ROOT / "packaging")
    with Lab() as lab:
        peer = lab.namespace()
        network.attach(peer.pid, "peers", "192.0.2.7")
        peer.ip("address add 10.2.0.2/32 dev lo")
        charon = lab.enter_context(Charon(installation, peer))
        (charon.folder / "log").symlink_to(LOGS / "strongswan-guide.log")
        charon.configure("include peer.conf\n")
        charon.start()
        settings = {"STRONGSWAN_CONF": f"{charon.folder}/strongswan.conf", "SWANCTL_DIR": str(charon.folder)}
        machines = {
            "the operator's machine": Machine(operator),
            "the tenant's machine": Machine(tenant),
            "the peer": Machine(charon.folder, list(peer.wrapper), settings),
        }
        rewrites = {
            r"registry\.example/enclavegw:latest": image,
            r"scp (\S+) operator:": rf"cp \1 {operator}",
            r"scp operator:": f"cp {operator}/",
            r"scp (\S+) peer:\S+": rf"cp \1 {charon.folder}",
            r"\nswanctl": f"\n{find_program(installation, 'usr/sbin/swanctl')}",
        }
        try:
            reader = lab.enter_context(Reader(installation, machines, rewrites))
            reader.follow("docs/kubernetes.md", instead={"make image": "# On the operator's machine"})
        except AssertionError as error:
            raise Failure(f"the guide does not work as it is written:\n{error}") from None
    run("helm", "uninstall", "gw", "--namespace=vpn", "--wait")
    run("kubectl", "delete", "pod/web", "service/web", "--now")
