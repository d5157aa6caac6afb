"""The guard's unit. Its commands run in a namespace, with only the capabilities that it gives them."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from enclavegw.processes import stop
from enclavegw_lab.site_to_site import FAR_HOST, make_router
from harness.cloud import operator_tables
from harness.leaks import Datagrams, Login, arriving, delete_rules, listen, nft
from harness.testbed import TUNNEL, SiteTestbed, site_text, toml

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"


def run_unit(testbed, key):
    """The gateway's folder stands for those in /etc, and its `state` for the state folder."""
    folder = testbed.gateway.folder
    confinement = (PACKAGING / "confinement.conf").read_text()
    kept = (
        re.search(r"^CapabilityBoundingSet=(.*)", confinement, re.MULTILINE)[1].lower().replace("cap_", "+").split()
    )
    confined = ["setpriv", "--no-new-privs", "--bounding-set", ",".join(["-all", *kept])]
    lines = re.findall(rf"^{key}=-?(.*)", (PACKAGING / "enclavegw-guard.service.in").read_text(), re.MULTILINE)
    assert lines
    for line in lines:
        line = line.replace("@PROGRAM@", shlex.quote(str(testbed.installation.prefix / "bin/enclavegw")))
        line = re.sub("/etc/enclavegw|/etc/systemd/system", ".", line.replace("%S/enclavegw", "state"))
        command = [*testbed.gateway_namespace.wrapper, *confined, *shlex.split(line)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr


def enable(testbed, unit):
    (testbed.gateway.folder / "multi-user.target.wants").mkdir()
    (testbed.gateway.folder / "multi-user.target.wants" / unit).symlink_to("absent")


@pytest.fixture
def booting(lab, installation):
    """A testbed whose gateway has no interfaces yet."""
    testbed = SiteTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.gateway_namespace.run("ip link delete eth1")
    return testbed


def bring_up(testbed):
    testbed.lab.link(testbed.host, "eth0", testbed.gateway_namespace, "eth1")
    testbed.host.run("ip address add 10.1.0.2/24 dev eth0")
    testbed.join()
    make_router(testbed.host, testbed.gateway_namespace, testbed.peer)
    testbed.peer.run("ip route add default via 198.51.100.2")
    return (
        Datagrams(testbed.host, "10.1.0.2", testbed.peer, FAR_HOST),
        Datagrams(testbed.peer, FAR_HOST, testbed.host, "10.1.0.2"),
    )


def test_the_record_raises_the_guard_before_there_are_interfaces_and_after_a_flush(router, booting):
    router.start_gateway(start="respond")
    stop(router.gateway.process)
    (booting.gateway.folder / "state").symlink_to(router.gateway.folder / "state")
    run_unit(booting, "ExecStart")
    traffic = bring_up(booting)
    assert arriving(*traffic) == [False, False]
    nft(booting.gateway_namespace, "flush ruleset")
    run_unit(booting, "ExecReload")
    delete_rules(booting.gateway_namespace)
    assert arriving(*traffic) == [False, False]
    booting.gateway.enclavegw("release")
    run_unit(booting, "ExecReload")
    assert arriving(*traffic) == [True, True]


def test_a_service_that_is_enabled_and_has_never_run_is_guarded_from_its_site_file(booting):
    backup = {"backup_for": "t", "peer": "198.51.100.8", "local_subnets": None, "remote_subnets": None}
    (booting.gateway.folder / "site.toml").write_text(site_text({"t": {"psk_file": "absent"}, "spare": backup}))
    run_unit(booting, "ExecStart")
    assert booting.gateway_namespace.run("nft list tables") == ""
    enable(booting, "enclavegw.service")
    run_unit(booting, "ExecStart")
    assert arriving(*bring_up(booting)) == [False, False]


def test_an_endpoint_for_everything_can_still_set_up_its_network_and_take_logins(booting):
    tables = operator_tables(acme={"public_key": f"ed25519:{1:064x}"}) | {
        "tunnel.t": TUNNEL | {"action": "relay", "remote_subnets": "0.0.0.0/0"},
        "endpoint.vm1": {"address": "10.1.0.254"},
    }
    (booting.gateway.folder / "site.toml").write_text(toml(tables))
    enable(booting, "enclavegw-endpoint@vm1.service")
    run_unit(booting, "ExecStart")
    booting.gateway_namespace.run("sysctl --quiet net.ipv4.conf.all.rp_filter=2")
    bring_up(booting)
    booting.host.run("ip address add 192.0.2.9/32 dev eth0")
    booting.host.run("sysctl --quiet net.ipv4.conf.all.arp_announce=2")  # as a router would
    booting.gateway_namespace.run("ip route add 192.0.2.9 via 10.1.0.2")
    assert Login(booting.host, "192.0.2.9", listen(booting.gateway_namespace, 22), "10.1.0.254").works()
    sent = [
        Datagrams(booting.gateway_namespace, "10.1.0.254", *end)
        for end in ((booting.host, "10.1.0.2"), (booting.peer, FAR_HOST))
    ]
    assert arriving(*sent) == [True, False]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "later release"),
        ({"links": ['x" } ; flush ruleset']}, "is damaged"),
        ({"pairs": 7}, "is damaged"),
    ],
)
def test_a_bad_record_is_refused_and_release_removes_it(booting, change, cause):
    gateway = booting.gateway
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    enable(booting, "enclavegw.service")
    run_unit(booting, "ExecStart")
    (record,) = gateway.folder.glob("state/*")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    result = gateway.attempt("guard", "--state-dir", "state")
    assert result.returncode == 1 and cause in result.stderr and booting.gateway_namespace.run("nft list tables")
    gateway.enclavegw("release", "--state-dir", "state")
    assert not record.exists() and not booting.gateway_namespace.run("nft list tables")
