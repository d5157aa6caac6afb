"""The operator's commands on a running gateway, with strongSwan as its peer."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import pytest

from enclavegw import Failure
from enclavegw_lab.capture import Capture
from enclavegw_lab.charon import Charon
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import finish_ping
from harness import pki
from harness.operating import failure, metrics_page, run, samples_of, tunnels
from harness.testbed import INSIDE, KEY, OURS, THEIRS, connection, site_text, swanctl_text

pytestmark = pytest.mark.usefixtures("strongswan")
LAB = {"peer": "198.51.100.9", "remote_subnets": "10.3.0.0/16", "start": "respond"}


def ping(stage, count):
    finish_ping(stage.host.start(f"ping -q -c {count} -i 0.01 -s 72 {FAR_HOST}"))


def test_status_has_every_tunnel_and_its_traffic_outlasts_rekeys(stage, backend):
    stage.start_charon()
    stage.start_gateway({"t": {"start": "respond"}, "Lab": LAB})
    assert "t: up, with aes" in run(stage, "connect", "T")
    ping(stage, 5)
    run(stage, "rekey", "t")
    run(stage, "rekey", "t", "--ike")
    ping(stage, 5)
    stage.host.start(f"ping -c 1 -W 0.2 -M do -s 1472 {FAR_HOST}").communicate()
    up, down = (tunnels(stage)[name] for name in ("t", "Lab"))
    assert (up["in"], up["out"]) == (
        {"packets": 10, "bytes": 1000, "drops": 0},
        {"packets": 10, "bytes": 1000, "drops": 1},
    )
    assert (up["state"], up["peer"], up["child_rekeys"], up["ike_rekeys"]) == ("up", THEIRS, 1, 1)
    assert up["enclave"] == ("real" if backend == "sgx" else "simulated") and 3000 < up["next_rekey"] <= 3600
    assert "1 of 1" in finish_ping(stage.host.start(f"ping -c 1 -M do -s {up['mtu'] - 28} {FAR_HOST}"))
    assert (down["state"], down["peer"]) == ("down", LAB["peer"])
    text = run(stage, "status")
    assert re.search(r"^Lab +down +198.51.100.9", text, re.MULTILINE) and "too_big 1" in text and "\033" not in text
    assert "lab is not up" in failure(stage, "status", "lab")


def test_exit_codes_tell_the_truth_and_a_tunnel_that_is_down_lets_nothing_out(one_stage):
    stage = one_stage
    stage.start_charon(connection(child={"esp_proposals": "aes256gcm16-ecp384"}))
    stage.start_gateway({"t": {"esp": "aes256gcm16-x25519"}, "lab": LAB})
    run(stage, "connect", "t")
    assert re.search("t: not rekeyed: .*PFS", failure(stage, "rekey", "t"))
    assert "did you mean lab?" in failure(stage, "connect", "labb")
    assert "lab: the tunnel is down" in failure(stage, "rekey", "lab")
    assert "not connected: no answer from 198.51.100.9" in failure(stage, "connect", "lab")
    assert re.search(r"\d+s ago: no answer from 198.51.100.9", run(stage, "status"))

    assert run(stage, "disconnect", "t") == "t: disconnected\n"
    assert "ESTABLISHED" not in stage.charon.swanctl("--list-sas")
    with Capture([(stage.peer, "eth0")], socket.inet_aton(FAR_HOST)) as capture:
        assert not stage.echo().forth(0.3)
        stage.peer.start(f"ping -c 1 {OURS}").communicate()
    assert capture.frames > 0 and capture.findings == 0
    with suppress(Failure):
        stage.charon.swanctl("--initiate", "--child", "t", "--timeout", "1")
    assert "ESTABLISHED" not in stage.charon.swanctl("--list-sas")
    assert tunnels(stage)["t"]["state"] == "disconnected"
    run(stage, "connect", "t")
    stage.echo().wait()


def test_status_still_lists_the_tunnels_while_agent_or_router_is_down(one_stage):
    stage, gateway = one_stage, one_stage.gateway
    stage.connect()
    for service, state in (("agent", "unknown"), ("router", "down")):
        stage.wait_up()
        os.kill(gateway.process.pid, signal.SIGSTOP)
        try:
            os.kill(gateway.pid(service), signal.SIGKILL)
            assert re.search(rf"(?s)\nt +{state} .*the {service} is not running", run(stage, "status"))
        finally:
            os.kill(gateway.process.pid, signal.SIGCONT)
        stage.wait(gateway.attached, f"a new {service}")


def test_disconnect_also_ends_the_sas_of_an_earlier_agent(one_stage):
    stage = one_stage
    stage.connect("strongswan")
    stage.gateway.kill("agent")
    echo = stage.echo()
    assert echo.works()
    run(stage, "disconnect", "t")
    assert not echo.forth(0.3) and not echo.back(0.3)


def test_apply_shows_the_changes_and_is_all_or_nothing(one_stage):
    stage, site = one_stage, one_stage.gateway.folder / "site.toml"
    stage.connect()
    echo = stage.echo()
    echo.wait()
    changed = site_text({"t": {"esp_lifetime": "30m"}, "lab": LAB}, inside=INSIDE | {"gateway": "10.1.0.254"})
    shown = "~ inside.gateway: none -> 10.1.0.254\n~ tunnel.t.esp_lifetime: 1h -> 30m\n+ tunnel.lab\n"
    with echo.without_loss():
        assert run(stage, "apply") == "nothing has changed\n"
        site.write_text(changed)
        assert run(stage, "apply", "--dry-run").startswith(shown)
        graph = run(stage, "read", "config")
        (site.parent / "bad.click").write_text(graph + "\nIdle -> Strip(x) -> Discard;")
        site.write_text(changed + '[router]\ngraph = "bad.click"\n')
        assert re.search(r"runs on as before:\n\S*bad.click:\d+", failure(stage, "apply"))
        assert list(tunnels(stage)) == ["t"] and run(stage, "read", "config") == graph
        site.write_text(changed)
        assert run(stage, "apply").startswith(shown) and list(tunnels(stage)) == ["lab", "t"]
    assert stage.status()["connections"] == 1


def test_a_graph_of_ones_own_works_with_the_agent_and_every_command(stage):
    folder = stage.gateway.folder
    stage.connect()
    generated = run(stage, "read", "config")
    mine = re.sub(r"\bike\b", "keying", generated).replace("encap -> wire;", "encap -> sent :: Counter -> wire;")
    (folder / "mine.click").write_text(mine + "// a long graph\n" * 5000)
    (folder / "empty.click").write_text("// nothing")
    echo = stage.echo()
    echo.wait()
    with echo.without_loss():
        assert "expected one EnclaveIKEBridge" in failure(stage, "swap", "empty.click")
        assert run(stage, "swap", "mine.click") == "mine.click is live\n"
        run(stage, "rekey", "t")
        (folder / "site.toml").write_text(site_text({"t": {}, "lab": LAB}))
        run(stage, "apply")
    assert tunnels(stage)["t"]["out"]["packets"] > int(run(stage, "read", "sent.count")) > 0
    run(stage, "write", "sent.reset")
    ping(stage, 3)
    assert r"sent\nCounter\ncount 3" in run(stage, "graph")
    assert "nosuch" in failure(stage, "read", "sent.nosuch")

    stage.gateway.kill("router")
    echo.wait()
    assert int(run(stage, "read", "sent.count")) > 0
    run(stage, "swap", "--generated")
    run(stage, "rekey", "t", "--ike")
    assert "sent" not in run(stage, "read", "list").split()
    run(stage, "write", "hotconfig", generated + "\nIdle -> sent :: Counter -> Discard;")
    run(stage, "swap", "--generated")
    assert "sent" not in run(stage, "read", "list").split()


def test_up_starts_from_a_graph_of_ones_own_and_follows_an_interface_that_is_made_anew(one_stage):
    stage, folder = one_stage, one_stage.gateway.folder
    stage.start_charon()
    for interface, mac in (("eth0", "02:00:00:00:00:01"), ("eth1", "02:00:00:00:00:02")):
        stage.middle.run(f"ip link set {interface} address {mac}")
    (folder / "site.toml").write_text(site_text({"t": {}}))
    stage.gateway.enclavegw("generate", "--out", ".")
    (folder / "mine.click").write_text(re.sub(r"\b(ike|esp)\b", r"my_\1", (folder / "gateway.click").read_text()))
    (folder / "site.toml").write_text(site_text({"t": {}}) + '[router]\ngraph = "mine.click"\n')
    stage.gateway.start()
    stage.echo().wait()
    assert "another gateway is running with" in stage.gateway.attempt("up", "--run-dir", "other").stderr

    stage.middle.run("ip link delete eth1")
    stage.wait(lambda: "eth1 has gone" in stage.gateway.log, "a warning")
    stage.lab.link(stage.host, "eth0", stage.middle, "eth1")
    stage.middle.run("ip link set eth1 address 02:00:00:00:00:02")
    stage.host.run("ip address add 10.1.0.2/24 dev eth0")
    stage.host.run("ip route add default via 10.1.0.1")
    stage.echo().wait()
    assert json.loads(run(stage, "read", "my_esp.sas"))


def test_metrics_are_on_loopback_and_pass_promtool(one_stage):
    stage = one_stage
    stage.middle.run("ip link set lo up")
    stage.connect()
    ping(stage, 3)
    stage.host.start("ping -c 1 -W 0.1 10.9.0.1").communicate()
    assert stage.middle.run("ss --no-header --listening --tcp --numeric").split()[3::5] == ["127.0.0.1:9750"]
    page = metrics_page(stage)
    samples = samples_of(page)
    assert samples["enclavegw_tunnel_up", "", "t"] == samples["enclavegw_healthy",] == 1
    assert samples["enclavegw_tunnel_bytes_total", "in", "", "t"] == 300
    assert samples["enclavegw_element_drops_total", "encap", "no_sa"] == 1
    promtool = stage.installation.prefix / "promtool/promtool"
    if not promtool.exists():
        pytest.skip("promtool is not installed")
    result = subprocess.run([promtool, "check", "metrics"], input=page, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_doctor_names_what_is_wrong_with_an_interface_and_its_cures_work(one_stage):
    stage = one_stage
    stage.join()
    (stage.gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    stage.middle.run("ethtool -K eth0 gro on")
    stage.middle.run("ip link set eth1 down")
    result = stage.gateway.attempt("doctor")
    cures = re.findall(r"^error .*\n +cure: (.*)", result.stdout, re.MULTILINE)
    assert result.returncode == 1 and cures == ["ethtool -K eth0 gro off", "ip link set eth1 up"]
    for cure in cures:
        stage.middle.run(cure)
    stage.gateway.enclavegw("doctor")


@pytest.mark.parametrize(
    "keys",
    [
        {"local_id": 'keyid:a"b}\\', "remote_id": "far@example.org", "start": "respond"},
        {"local_id": "O=Zürich, CN=a, b", "remote_id": "@#00ff", "ike": "aes128-sha384-dh20", "pfs": True},
        {
            "cert_file": "near.pem",
            "key_file": "near.key",
            "ca_file": "root.pem",
            "psk_file": None,
            "remote_id": "far.example",
        },
    ],
    ids=["odd-names", "dn", "certificates"],
)
def test_strongswan_loads_the_peer_config_and_connects(one_stage, keys):
    stage, root = one_stage, pki.issue("root", ca=True)
    near, far = pki.issue("near", root), pki.issue("far", root, names=["far.example"])
    for name, content in {"near.pem": near.pem, "near.key": near.key_bytes(), "root.pem": root.pem}.items():
        stage.gateway.write_secret(name, content)
    stage.start_gateway({'"h.q"': keys})
    stage.charon = charon = stage.lab.enter_context(Charon(stage.installation, stage.peer))
    for name, content in {
        "x509/h_q.pem": far.pem,
        "private/far.key": far.key_bytes(),
        "x509ca/root.pem": root.pem,
    }.items():
        (charon.folder / name).parent.mkdir()
        (charon.folder / name).write_bytes(content)
    charon.configure(stage.gateway.enclavegw("peer-config"))
    charon.start()
    stage.echo().wait()
    run(stage, "rekey", "h.q")


def test_an_imported_configuration_takes_the_place_of_a_strongswan(one_stage):
    stage = one_stage
    stage.start_charon(connection(proposals="aes128-sha256-ecp256", child={"esp_proposals": "aes128gcm128-ecp256"}))
    child = {"local_ts": "10.1.0.0/24", "remote_ts": "10.2.0.0/16", "esp_proposals": "aes128gcm128-ecp256"}
    ours = connection(local_addrs=OURS, remote_addrs=THEIRS, child=child | {"start_action": "start"})
    (stage.gateway.folder / "conf").write_text(
        swanctl_text({"connections": ours, "secrets": {"ike": {"secret": KEY}}})
    )
    stage.gateway.enclavegw("import", "conf")
    stage.gateway.start()
    stage.echo().wait()
    run(stage, "rekey", "t")
