"""The alert rules name only metrics and labels that a running gateway serves."""

import re
from pathlib import Path
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from enclavegw_lab.standby_pair import MACHINES, StandbyPair
from harness.operating import metrics_page, samples_of
from harness.testbed import KEY, OURS, TUNNEL, toml

RULES = (Path(__file__).resolve().parents[2] / "packaging/alerts.yml").read_text()
TARGET_LABELS = {"job", "instance", "pair"}  # Prometheus adds these


def test_a_standby_serves_every_metric_that_the_rules_name(lab, installation):
    gateway = StandbyPair(lab, installation, installation.driver(), installation.backend()).gateways[0]
    gateway.write_secret("key", KEY.encode())
    tables = {"kernel": {"listen": OURS}, "standby": {"machines": MACHINES}, "tunnel.t": TUNNEL}
    (gateway.folder / "site.toml").write_text(toml(tables))
    gateway.start()
    page = metrics_page(SimpleNamespace(gateway=gateway))
    named = set(re.findall(r"\benclavegw_\w+", RULES))
    assert named and named - set(re.findall(r"(?m)^# TYPE (\w+)", page)) == set()
    samples = samples_of(page)
    assert samples["enclavegw_standby",] == samples["enclavegw_healthy",] == 1
    assert samples["enclavegw_tunnel_up", "", "t"] == 0


def test_a_gateway_serves_every_label_that_the_rules_name(open_cloud, strongswan):
    cloud = open_cloud(vms=1)
    cloud.gateway.namespace.run("ip link set lo up")
    cloud.connect(action="relay")
    cloud.switch.open_socket().sendto(b"to be dropped", ("10.1.0.1", 4500))

    def served():
        families = text_string_to_metric_families(metrics_page(cloud))
        return {label for family in families for sample in family.samples for label in sample.labels}

    groupings = " ".join(re.findall(r"\b(?:by|without|on) \((.*?)\)", RULES))
    named = {*re.findall(r"\$labels\.(\w+)", RULES), *re.findall(r"(\w+)=~", RULES), *re.findall(r"\w+", groupings)}
    assert named > TARGET_LABELS
    cloud.wait(lambda: named - TARGET_LABELS <= served(), f"the labels {named - TARGET_LABELS}")
