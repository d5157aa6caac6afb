"""The Helm chart: what it writes is valid for Kubernetes, for enclavegw and for nftables, whatever its values are.
`make cluster` runs it."""

import json
import shutil
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml

from enclavegw.site.host import read_host, read_root
from harness.guides import ROOT

CHART = ROOT / "packaging/helm/enclavegw"
KUBERNETES_VERSIONS = ("1.30", "1.34", "1.37")
KEY = "ed25519:b2db25936ad4b404e59a5370b7057e4b0f06e2fffeadd70a4397acccb7ad8ada"
ACME = {"publicKey": KEY, "address": "203.0.113.10"}
LEAST = {"image": "registry.example/enclavegw:1", "tenants": {"acme": ACME}}
EVERYTHING = LEAST | {
    "imagePullSecrets": [{"name": "registry"}],
    "sgx": {"epc": "16Mi", "groups": [108, 1000000], "qcnlConfigMap": "pccs"},
    "service": {"annotations": {"pool": "vpn"}, "loadBalancerClass": "example.org/lb", "nodePorts": False},
    "networkPolicy": {"metricsFrom": [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]},
    "tunResource": "example.org/tun",
    "nodeSelector": {"pool": "gateways"},
    "tolerations": [{"key": "gateways", "operator": "Exists"}],
    "priorityClassName": "gateways",
    "tenants": {
        "acme": ACME,
        "007": {  # a name that YAML would take for a number
            "publicKey": KEY,
            "address": "203.0.113.11",
            "reaches": ["10.96.0.20", "10.96.0.0/24"],
            "maxTunnels": 10000,
            "image": "registry.example/enclavegw:2",
            "epc": "2Gi",
            "resources": {"limits": {"memory": "4Gi"}},
            "serviceAnnotations": {"pool": "other"},
        },
    },
}
UNCHECKED = "--skip-schema-validation"


class Refused(Exception):
    pass


@pytest.fixture
def helm(tmp_path):
    program = shutil.which("helm", path=ROOT / "build/kubernetes/helm/bin") or shutil.which("helm")
    if not program:
        pytest.skip("Helm is not installed, and there is no micromamba to get it with")

    def run(values, *arguments):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        command = [program, *arguments, CHART, "--values", tmp_path / "values.yaml"]
        result = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=60)
        if result.returncode:
            raise Refused(result.stdout + result.stderr)
        return result.stdout

    return run


@pytest.fixture
def render(helm):
    def run(values, *options):
        found = filter(None, yaml.safe_load_all(helm(values, "template", *options, "gw")))
        return {(one["kind"], one["metadata"]["name"]): one for one in found}

    return run


def with_acme(**keys):
    return LEAST | {"tenants": {"acme": ACME | keys}}


def pod_of(objects, name="gw-acme"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [LEAST, EVERYTHING], ids=["least", "everything"])
def test_it_passes_helms_lint_and_the_schemas_of_the_api(helm, render, values):
    helm(values, "lint", "--strict")
    objects = render(values)
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "NetworkPolicy", "Service"}
    for version in KUBERNETES_VERSIONS:
        for one in objects.values():
            kubernetes_validate.validate(one, version, strict=True)


def test_the_schemas_refuse_a_misspelt_field(render):
    objects = render(LEAST)
    pod_of(objects)["containers"][0]["securityContext"]["readOnlyRootFileSystem"] = True
    with pytest.raises(kubernetes_validate.ValidationError, match="readOnlyRootFileSystem"):
        kubernetes_validate.validate(objects["Deployment", "gw-acme"], KUBERNETES_VERSIONS[0], strict=True)


def test_the_guide_names_every_value():
    schema, page = json.loads((CHART / "values.schema.json").read_text()), (ROOT / "docs/kubernetes.md").read_text()
    names = [*schema["definitions"]["tenant"]["properties"]]
    for name, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        has_parts = "properties" in schema["properties"][name]
        names += [f"{name}.{part}" for part in value] if has_parts else [name]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_enclavegw_reads_each_site_file_and_the_service_leads_to_its_ports(render, tmp_path):
    objects = render(EVERYTHING)
    for name, values in EVERYTHING["tenants"].items():
        (tmp_path / "site.toml").write_text(objects["ConfigMap", f"gw-{name}"]["data"]["site.toml"])
        host, service = read_host(read_root(tmp_path / "site.toml")), objects["Service", f"gw-{name}"]["spec"]
        (tenant,) = host.tenants
        assert (tenant.name, tenant.max_tunnels) == (name, values.get("maxTunnels", 1000))
        assert tenant.gateway_name == values["address"] == service["loadBalancerIP"]
        assert host.provisioning.listen.host == "0.0.0.0"
        ports = {(one["protocol"], one["port"]) for one in service["ports"]}
        assert ports == {("UDP", 500), ("UDP", 4500), ("TCP", host.provisioning.listen.number)}
        assert service["selector"] == objects["Deployment", f"gw-{name}"]["spec"]["template"]["metadata"]["labels"]


def test_nftables_takes_each_firewall_twice(render, lab):
    """A pod's first container may run again."""
    for name in EVERYTHING["tenants"]:
        rules, pod = render(EVERYTHING)["ConfigMap", f"gw-{name}"]["data"]["workloads.nft"], lab.namespace()
        listings = [pod.run("nft --file -", rules) + pod.run("nft list ruleset") for _ in range(2)]
        assert listings[0] == listings[1] and ("10.96.0.0/24" in listings[0]) == (name == "007")


@pytest.mark.parametrize("key", ["publicKey", "address"])
def test_a_tenants_text_stays_text(render, key):
    text = "x\"\n[router]\ngraph = '/x'\n---\nkind: Secret\n\\ {{ .Release.Name }} ä\u2028😀\t\x01"
    with pytest.raises(Refused, match=key):
        render(with_acme(**{key: text}))
    objects = render(with_acme(**{key: text}), UNCHECKED)
    usual = render(LEAST)
    assert objects.keys() == usual.keys()
    found, expected = (tomllib.loads(one["ConfigMap", "gw-acme"]["data"]["site.toml"]) for one in (objects, usual))
    if key == "address":
        expected["kernel"]["public_address"] = expected["provisioning"]["address"] = text
    else:
        expected["tenant"]["acme"]["public_key"] = text
    assert found == expected


@pytest.mark.parametrize("options", [(), (UNCHECKED,)], ids=["schema", "templates"])
@pytest.mark.parametrize(
    ("values", "named"),
    [
        (with_acme(reaches=["10.96.0.20 }\n}\nflush ruleset"]), "reaches"),
        (with_acme(reaches=["10.96.0.20\n"]), "reaches"),
        (with_acme(reaches=["10.96.0.0/24", "10.96.0.20/24"]), "host bits"),
        (with_acme(reaches=["128.0.0.0/0"]), "host bits"),
        (LEAST | {"tenants": {'a"]\n[router': ACME}}, "tenants|propertyName"),
        (LEAST | {"tenants": {"a" * 61: ACME}}, "63"),
        (LEAST | {"tenants": {"a": ACME, "b": ACME}}, "tenant a has this address too"),
        (LEAST | {"image": ""}, "make image"),
        (LEAST | {"sgx": {"requestResources": False}}, "requestResources"),
    ],
)
def test_values_that_cannot_work_are_refused(render, values, named, options):
    with pytest.raises(Refused, match=named):
        render(values, *options)


def test_a_tenants_own_limit_keeps_the_default_requests(render):
    usual, own = (
        pod_of(render(values))["containers"][0]["resources"]
        for values in (LEAST, with_acme(resources={"limits": {"memory": "2Gi"}}))
    )
    assert own == usual | {"limits": usual["limits"] | {"memory": "2Gi"}} and own["requests"]


def test_there_is_no_value_for_a_secret(render):
    with pytest.raises(Refused, match="psk"):
        render(with_acme(psk="secret"))


def test_by_default_a_pod_needs_sgx_and_has_the_least_privilege(render):
    pod = pod_of(render(LEAST))
    (gateway,) = pod["containers"]
    assert gateway["args"][-2:] == ["--backend", "sgx"]
    limits = {name: amount for name, amount in gateway["resources"]["limits"].items() if "/" in name}
    assert limits == {"sgx.intel.com/epc": "128Mi", "sgx.intel.com/enclave": 1, "sgx.intel.com/provision": 1}
    assert pod["securityContext"]["runAsNonRoot"] and pod["automountServiceAccountToken"] is False
    for container in (gateway, *pod["initContainers"]):
        assert "command" not in container and container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]},
        }


def test_one_tenants_values_change_nothing_of_anothers(render):
    alone, both = render(EVERYTHING | {"tenants": {"acme": ACME}}), render(EVERYTHING)
    assert alone.items() <= both.items()
    assert pod_of(both, "gw-007")["containers"][0]["resources"]["limits"]["sgx.intel.com/epc"] == "2Gi"
    assert both["Service", "gw-007"]["metadata"]["annotations"] == {"pool": "other"}
    assert not any("hostPath" in one for one in pod_of(both)["volumes"])


def test_a_change_of_what_a_tenant_reaches_replaces_its_pod(render):
    before, after = (render(one)["Deployment", "gw-acme"] for one in (LEAST, with_acme(reaches=["10.96.0.20"])))
    assert before["spec"]["template"] != after["spec"]["template"]
