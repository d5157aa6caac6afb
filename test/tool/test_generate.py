"""`enclavegw generate`, and the agent's reading of what it writes."""

import json
import re
import subprocess

import pytest

from enclavegw import Failure, generate
from enclavegw.operating.status import kind_of
from harness.graphs import PACKAGE
from harness.testbed import INSIDE, KEY, OUTSIDE, site_text

pytestmark = pytest.mark.quick


def run(installation, program, *arguments):
    return subprocess.run(
        [installation.prefix / "bin" / program, *arguments], capture_output=True, text=True, timeout=60
    )


def test_it_writes_a_graph_and_settings_with_no_secret_and_a_bad_file_changes_nothing(installation, folder):
    folder.read()
    out = folder.path / "new folder"
    assert run(installation, "enclavegw", "generate", folder.file, "--out", out).returncode == 0
    written = {path.name: path.read_text() for path in out.iterdir()}
    assert set(written) == {"gateway.click", "agent.json"} and KEY not in "".join(written.values())

    folder.write("site.toml", site_text({"t": {"peer": "198.51.100"}}))
    result = run(installation, "enclavegw", "generate", folder.file, "--out", out)
    assert result.returncode == 1 and result.stderr.startswith(f"enclavegw: {folder.file}:11: tunnel.t.peer: ")
    assert {path.name: path.read_text() for path in out.iterdir()} == written


@pytest.mark.parametrize(
    ("interface", "port", "argument"),
    [
        ("enp3s0.100", "net_af_packet_outside", "--vdev=net_af_packet_outside,iface=enp3s0.100"),
        ("3B:00.1", "0000:3b:00.1", "--allow=0000:3b:00.1"),
        ("net_tap0,iface=x", "net_tap0", "--vdev=net_tap0,iface=x"),
    ],
)
def test_each_kind_of_interface_becomes_a_dpdk_device(folder, interface, port, argument):
    graph = generate.graph(folder.read(site_text({"t": {}}, OUTSIDE | {"interface": interface})))
    assert f"$OUTSIDE_PORT {port}," in graph and argument in graph
    assert ("--no-huge" in graph) == (interface != "3B:00.1")


def test_the_longest_prefix_decides_between_the_inside_and_the_tunnels(folder, soft_click, start_router):
    tunnels = {
        "a": {"local_subnets": ["10.0.0.0/8", "172.16.0.0/16"], "remote_subnets": "10.2.0.0/16"},
        "b": {
            "peer": "198.51.100.8",
            "local_subnets": ["10.2.7.0/24", "172.20.0.0/16"],
            "remote_subnets": "172.16.0.0/16",
        },
    }
    graph = generate.graph(folder.read(site_text(tunnels, inside=INSIDE | {"gateway": "10.1.0.254"})))
    table = re.search(r"clear :: FastIPLookup\(.*?\);", graph, re.DOTALL)[0]
    router = start_router(
        soft_click.driver, f"{PACKAGE}{table} Idle -> clear; clear[0] -> Discard; clear[1] -> Discard;"
    )
    routes = dict(line.split()[::2] for line in router.control.read("clear.table").splitlines())
    assert routes == {
        **dict.fromkeys(["10.1.0.0/24", "10.0.0.0/8", "10.2.7.0/24", "172.20.0.0/16"], "0"),
        **dict.fromkeys(["10.2.0.0/16", "0.0.0.0/0"], "1"),
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.update(version=3), "version: expected 1 or 2"),
        (lambda it: it.pop("address"), "address: it is missing"),
        (lambda it: it.update(bridge="ike\r\nWRITE stop"), "bridge: expected an element's name"),
        (lambda it: it["tunnels"][0].update(timeout=0), "tunnels: number 1: timeout: expected seconds"),
        (lambda it: it["tunnels"].append(it["tunnels"][0]), "two are named t"),
        (lambda it: it.update(control_socket="key"), "cannot listen at"),
    ],
    ids=range(6),
)
def test_the_agent_names_what_is_wrong_with_its_settings(installation, folder, change, message):
    settings = generate.settings(folder.read())
    change(settings)
    folder.write("agent.json", json.dumps(settings))
    result = run(installation, "ikeagent", folder.path / "agent.json")
    assert result.returncode == 1 and message in result.stderr
    assert (folder.path / "key").read_text() == f"{KEY}\n"


@pytest.mark.parametrize(
    ("router", "arguments", "polling_ports"),
    [
        ({"workers": 0}, ";", 0),
        ({"poll": True}, ";", 1),
        ({"workers": "2", "poll": "no"}, "(MODE exitless, WORKERS 2);", 0),
        ({"workers": 1, "poll": True}, "(MODE exitless, WORKERS 1, POLL true);", 1),
    ],
)
def test_workers_and_polling(folder, router, arguments, polling_ports):
    graph = generate.graph(folder.read(site_text({"t": {}}, router=router)))
    assert f"esp :: EnclaveESP{arguments}" in graph
    assert len(re.findall(r"FromDPDKPort\(.*POLL true\)", graph)) == polling_ports


def test_mistakes_with_workers(folder):
    with pytest.raises(Failure, match=r"router\.workers: expected 0 to 16"):
        folder.read(site_text({"t": {}}, router={"workers": 17}))
    with pytest.raises(Failure, match=r"router\.poll: expected true or false"):
        folder.read(site_text({"t": {}}, router={"poll": ""}))
    with pytest.raises(Failure, match=r"router\.workers: it is for the generated graph"):
        folder.read(site_text({"t": {}}, router={"workers": 1, "graph": "mine.click"}))


def test_an_enclave_is_real_only_if_each_code_says_hardware():
    assert kind_of("hardware", "hardware") == "real"
    assert {kind_of("hardware", other) for other in (None, "", "protected", "a later code")} == {"unknown"}
    assert {kind_of("hardware", other) for other in ("debug", "simulated", "none")} == {"simulated"}
