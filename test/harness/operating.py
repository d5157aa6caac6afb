"""An operator's commands, run on a testbed's gateway."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

METRICS = ("127.0.0.1", 9750)


def attempt(testbed, *arguments):
    return testbed.gateway.attempt(*arguments, "--run-dir", "run")


def run(testbed, *arguments):
    return testbed.gateway.enclavegw(*arguments, "--run-dir", "run")


def failure(testbed, *arguments):
    result = attempt(testbed, *arguments)
    assert result.returncode == 1 and "internal error" not in result.stderr, result.stdout + result.stderr
    return result.stderr


def status(testbed):
    return json.loads(run(testbed, "status", "--json"))


def tunnels(testbed):
    return {one["name"]: one for one in status(testbed)["tunnels"]}


def metrics_page(testbed):
    with closing(HTTPConnection("gateway")) as client:
        client.sock = testbed.gateway.namespace.open_socket(kind=socket.SOCK_STREAM)
        client.sock.connect(METRICS)
        client.request("GET", "/metrics")
        return client.getresponse().read().decode()


def samples_of(page):
    families = text_string_to_metric_families(page)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
