"""A gateway with more tunnels than fit in a page of a listing, or in one step of a policy update."""

import json

import pytest

from enclavegw_lab.machines import Gateway
from enclavegw_lab.traffic import ping
from harness.operating import failure, metrics_page, run, samples_of, tunnels
from harness.testbed import KEY, OURS, THEIRS, site_text

COUNT = 120


def ours(numbers):
    """The first tunnel has the testbed's host."""
    return {f"t{n}": {"local_id": f"site{n}.example", "local_subnets": f"10.1.0.{2 + n}"} for n in numbers}


@pytest.fixture
def many(testbed):
    lab, theirs = testbed.lab, {"peer": OURS, "local_subnets": "10.2.0.0/16", "start": "respond"}
    testbed.gateway_namespace.run("ip link set lo up")
    testbed.join()
    testbed.peer.run("ip address flush dev eth0")
    lab.link(testbed.peer, "eth1", lab.namespace(), "eth0")
    peer = lab.enter_context(Gateway(testbed.installation, testbed.peer, testbed.installation.driver(), "soft"))
    peer.write_secret("key", KEY.encode())
    mirrored = {
        name: theirs | {"remote_id": its["local_id"], "remote_subnets": its["local_subnets"]}
        for name, its in ours(range(COUNT)).items()
    }
    sides = {"interface": "eth0", "address": f"{THEIRS}/24"}, {"interface": "eth1", "address": "10.2.0.1/16"}
    (peer.folder / "site.toml").write_text(site_text(mirrored, *sides))
    peer.start()
    testbed.start_gateway(ours(range(COUNT)))
    testbed.wait(lambda: all_up(testbed, COUNT), "the tunnels")
    return testbed


def all_up(testbed, count):
    return [one["state"] for one in testbed.gateway.agent.status()["tunnels"].values()] == ["up"] * count


def sas(testbed):
    return {(sa["child"], sa["direction"], sa["state"]) for sa in json.loads(run(testbed, "read", "esp.sas"))}


def apply(testbed, wanted):
    (testbed.gateway.folder / "site.toml").write_text(site_text(wanted))
    return run(testbed, "apply")


def test_every_look_has_every_tunnel_with_its_own_counts(many):
    assert "3 of 3" in ping(many.host, "10.2.0.1", 3)
    rows, samples = tunnels(many), samples_of(metrics_page(many))
    assert list(rows) == sorted(ours(range(COUNT))) and len(sas(many)) == 2 * COUNT
    for name, row in rows.items():
        assert row["mtu"] and row["out"]["packets"] == (3 if name == "t0" else 0)
        assert samples["enclavegw_tunnel_packets_total", "out", "", name] == row["out"]["packets"]
    for name in ("t0", "T99"):
        (row,) = json.loads(run(many, "status", name, "--json"))["tunnels"]
        assert all(row[key] == rows[name.lower()][key] for key in ("name", "in", "out", "mtu", "subnets"))
    assert "did you mean t119?" in failure(many, "status", "t119x")


def test_a_change_ends_just_the_sas_that_it_must_and_a_refused_one_ends_none(many):
    before, kept = sas(many), {many.children(name)[0]["spi"] for name in ours(range(10))}
    (many.gateway.folder / "site.toml").write_text(site_text(ours(range(10)) | {"t9": {"psk_file": "absent"}}))
    assert "cannot read" in failure(many, "apply") and sas(many) == before

    assert apply(many, ours(range(10))).count("- tunnel.") == COUNT - 10
    assert sas(many) == {sa for sa in before if sa[0] in kept}
    assert ping(many.host, "10.2.0.1")

    assert apply(many, ours(range(11))).startswith("+ tunnel.t10\n")
    many.wait(lambda: all_up(many, 11), "the added tunnel")
    assert len(json.loads((many.gateway.run_folder / "agent.json").read_text())["tunnels"]) == 11
