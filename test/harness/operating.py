"""An operator's commands on a stage's or a cloud's gateway."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

METRICS = ("127.0.0.1", 9750)


def attempt(stage, *arguments):
    return stage.gateway.attempt(*arguments, "--run-dir", "run")


def run(stage, *arguments):
    return stage.gateway.enclavegw(*arguments, "--run-dir", "run")


def failure(stage, *arguments):
    result = attempt(stage, *arguments)
    assert result.returncode == 1 and "internal error" not in result.stderr, result.stdout + result.stderr
    return result.stderr


def status(stage):
    return json.loads(run(stage, "status", "--json"))


def tunnels(stage):
    return {one["name"]: one for one in status(stage)["tunnels"]}


def metrics_page(stage):
    with closing(HTTPConnection("gateway")) as client:
        client.sock = stage.gateway.namespace.open_socket(kind=socket.SOCK_STREAM)
        client.sock.connect(METRICS)
        client.request("GET", "/metrics")
        return client.getresponse().read().decode()


def samples_of(page):
    families = text_string_to_metric_families(page)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
