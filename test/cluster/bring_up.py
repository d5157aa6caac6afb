"""A whole cluster. Two nodes have made-up SGX resources. A third has none, and so no gateway is placed there."""

import os

from cluster import images, network
from cluster.control_plane import KUBECONFIG, start_control_plane
from cluster.node import SANDBOX_IMAGE, Node
from cluster.programs import FOLDERS, WORK, run

IMAGE = "localhost/enclavegw"


def this_release() -> str:
    return f"{IMAGE}:{run('enclavegw', '--version').split()[1]}"


def start_cluster() -> list[Node]:
    WORK.mkdir()
    os.environ["PATH"] = ":".join([*map(str, FOLDERS), os.environ["PATH"], "/usr/sbin"])
    os.environ["KUBECONFIG"] = str(KUBECONFIG)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    network.start_router()
    start_control_plane()
    nodes, sandbox = [Node(number) for number in (1, 2, 3)], images.sandbox()
    for node in nodes:
        node.load(sandbox, SANDBOX_IMAGE.partition(":")[0])
        node.load(images.GATEWAY, IMAGE)
        node.join()
    run("kubectl", "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=120s")
    for node in nodes[:2]:
        node.pretend_sgx()
    network.LoadBalancer({node.name: node.address for node in nodes})
    return nodes
