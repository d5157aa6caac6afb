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
from enclavegw_lab.traffic import ping
from harness import pki
from harness.operating import failure, metrics_page, run, samples_of, tunnels
from harness.testbed import INSIDE, KEY, OURS, THEIRS, connection, site_text, swanctl_text

pytestmark = pytest.mark.usefixtures("strongswan")
LAB = {"peer": "198.51.100.9", "remote_subnets": "10.3.0.0/16", "start": "respond"}


def ping_with_100_bytes(testbed, count):
    ping(testbed.host, f"-s 72 {FAR_HOST}", count)


def test_status_has_every_tunnel_and_its_traffic_outlasts_rekeys(testbed, backend):
    testbed.start_charon()
    testbed.start_gateway({"t": {"start": "respond"}, "Lab": LAB})
    assert "t: up, with aes" in run(testbed, "connect", "T")
    ping_with_100_bytes(testbed, 5)
    run(testbed, "rekey", "t")
    run(testbed, "rekey", "t", "--ike")
    ping_with_100_bytes(testbed, 5)
    testbed.host.start(f"ping -c 1 -W 0.2 -M do -s 1472 {FAR_HOST}").communicate()
    up, down = (tunnels(testbed)[name] for name in ("t", "Lab"))
    assert (up["in"], up["out"]) == (
        {"packets": 10, "bytes": 1000, "drops": 0},
        {"packets": 10, "bytes": 1000, "drops": 1},
    )
    assert (up["state"], up["peer"], up["child_rekeys"], up["ike_rekeys"]) == ("up", THEIRS, 1, 1)
    assert up["enclave"] == ("real" if backend == "sgx" else "simulated") and 3000 < up["next_rekey"] <= 3600
    assert "1 of 1" in ping(testbed.host, f"-M do -s {up['mtu'] - 28} {FAR_HOST}")
    assert (down["state"], down["peer"]) == ("down", LAB["peer"])
    text = run(testbed, "status")
    assert re.search(r"^Lab +down +198.51.100.9", text, re.MULTILINE) and "too_big 1" in text and "\033" not in text
    assert "lab is not up" in failure(testbed, "status", "lab")


def test_exit_codes_tell_the_truth_and_a_tunnel_that_is_down_lets_nothing_out(default_testbed):
    testbed = default_testbed
    testbed.start_charon(connection(child={"esp_proposals": "aes256gcm16-ecp384"}))
    testbed.start_gateway({"t": {"esp": "aes256gcm16-x25519"}, "lab": LAB})
    run(testbed, "connect", "t")
    assert re.search("t: not rekeyed: .*PFS", failure(testbed, "rekey", "t"))
    assert "did you mean lab?" in failure(testbed, "connect", "labb")
    assert "lab: the tunnel is down" in failure(testbed, "rekey", "lab")
    assert "not connected: no answer from 198.51.100.9" in failure(testbed, "connect", "lab")
    assert re.search(r"\d+s ago: no answer from 198.51.100.9", run(testbed, "status"))

    assert run(testbed, "disconnect", "t") == "t: disconnected\n"
    assert "ESTABLISHED" not in testbed.charon.swanctl("--list-sas")
    with Capture([(testbed.peer, "eth0")], socket.inet_aton(FAR_HOST)) as capture:
        assert not testbed.echo().forth(0.3)
        testbed.peer.start(f"ping -c 1 {OURS}").communicate()
    assert capture.frames > 0 and capture.matches == 0
    with suppress(Failure):
        testbed.charon.swanctl("--initiate", "--child", "t", "--timeout", "1")
    assert "ESTABLISHED" not in testbed.charon.swanctl("--list-sas")
    assert tunnels(testbed)["t"]["state"] == "disconnected"
    run(testbed, "connect", "t")
    testbed.echo().wait()


def test_status_still_lists_the_tunnels_while_agent_or_router_is_down(default_testbed):
    testbed, gateway = default_testbed, default_testbed.gateway
    testbed.connect()
    for service, state in (("agent", "unknown"), ("router", "down")):
        testbed.wait_up()
        os.kill(gateway.process.pid, signal.SIGSTOP)
        try:
            os.kill(gateway.pid(service), signal.SIGKILL)
            assert re.search(rf"(?s)\nt +{state} .*the {service} is not running", run(testbed, "status"))
        finally:
            os.kill(gateway.process.pid, signal.SIGCONT)
        testbed.wait(gateway.attached, f"a new {service}")


def test_disconnect_also_ends_the_sas_of_an_earlier_agent(default_testbed):
    testbed = default_testbed
    testbed.connect("strongswan")
    testbed.gateway.kill("agent")
    echo = testbed.echo()
    assert echo.works()
    run(testbed, "disconnect", "t")
    assert not echo.forth(0.3) and not echo.back(0.3)


def test_apply_shows_the_changes_and_is_all_or_nothing(default_testbed):
    testbed, site = default_testbed, default_testbed.gateway.folder / "site.toml"
    testbed.connect()
    echo = testbed.echo()
    echo.wait()
    changed = site_text({"t": {"esp_lifetime": "30m"}, "lab": LAB}, inside=INSIDE | {"gateway": "10.1.0.254"})
    shown = "~ inside.gateway: none -> 10.1.0.254\n~ tunnel.t.esp_lifetime: 1h -> 30m\n+ tunnel.lab\n"
    with echo.without_loss():
        assert run(testbed, "apply") == "nothing has changed\n"
        site.write_text(changed)
        assert run(testbed, "apply", "--dry-run").startswith(shown)
        graph = run(testbed, "read", "config")
        (site.parent / "bad.click").write_text(graph + "\nIdle -> Strip(x) -> Discard;")
        site.write_text(changed + '[router]\ngraph = "bad.click"\n')
        assert re.search(r"runs on as before:\n\S*bad.click:\d+", failure(testbed, "apply"))
        assert list(tunnels(testbed)) == ["t"] and run(testbed, "read", "config") == graph
        site.write_text(changed)
        assert run(testbed, "apply").startswith(shown) and list(tunnels(testbed)) == ["lab", "t"]
    assert testbed.status()["connections"] == 1


def test_a_graph_of_ones_own_works_with_the_agent_and_every_command(testbed):
    folder = testbed.gateway.folder
    testbed.connect()
    generated = run(testbed, "read", "config")
    mine = re.sub(r"\bike\b", "keying", generated).replace("encap -> wire;", "encap -> sent :: Counter -> wire;")
    (folder / "mine.click").write_text(mine + "// a long graph\n" * 5000)
    (folder / "empty.click").write_text("// nothing")
    echo = testbed.echo()
    echo.wait()
    with echo.without_loss():
        assert "expected one EnclaveIKEBridge" in failure(testbed, "swap", "empty.click")
        assert run(testbed, "swap", "mine.click") == "mine.click is live\n"
        run(testbed, "rekey", "t")
        (folder / "site.toml").write_text(site_text({"t": {}, "lab": LAB}))
        run(testbed, "apply")
    assert tunnels(testbed)["t"]["out"]["packets"] > int(run(testbed, "read", "sent.count")) > 0
    run(testbed, "write", "sent.reset")
    ping_with_100_bytes(testbed, 3)
    assert r"sent\nCounter\ncount 3" in run(testbed, "graph")
    assert "nosuch" in failure(testbed, "read", "sent.nosuch")

    testbed.gateway.kill("router")
    echo.wait()
    assert int(run(testbed, "read", "sent.count")) > 0
    run(testbed, "swap", "--generated")
    run(testbed, "rekey", "t", "--ike")
    assert "sent" not in run(testbed, "read", "list").split()
    run(testbed, "write", "hotconfig", generated + "\nIdle -> sent :: Counter -> Discard;")
    run(testbed, "swap", "--generated")
    assert "sent" not in run(testbed, "read", "list").split()


def test_up_starts_from_a_graph_of_ones_own_and_follows_an_interface_that_is_made_anew(default_testbed):
    testbed, folder = default_testbed, default_testbed.gateway.folder
    testbed.start_charon()
    for interface, mac in (("eth0", "02:00:00:00:00:01"), ("eth1", "02:00:00:00:00:02")):
        testbed.gateway_namespace.run(f"ip link set {interface} address {mac}")
    (folder / "site.toml").write_text(site_text({"t": {}}))
    testbed.gateway.enclavegw("generate", "--out", ".")
    (folder / "mine.click").write_text(re.sub(r"\b(ike|esp)\b", r"my_\1", (folder / "gateway.click").read_text()))
    (folder / "site.toml").write_text(site_text({"t": {}}) + '[router]\ngraph = "mine.click"\n')
    testbed.gateway.start()
    testbed.echo().wait()
    assert "another gateway is running with" in testbed.gateway.attempt("up", "--run-dir", "other").stderr

    testbed.gateway_namespace.run("ip link delete eth1")
    testbed.wait(lambda: "eth1 has gone" in testbed.gateway.log, "a warning")
    testbed.lab.link(testbed.host, "eth0", testbed.gateway_namespace, "eth1")
    testbed.gateway_namespace.run("ip link set eth1 address 02:00:00:00:00:02")
    testbed.host.run("ip address add 10.1.0.2/24 dev eth0")
    testbed.host.run("ip route add default via 10.1.0.1")
    testbed.echo().wait()
    assert json.loads(run(testbed, "read", "my_esp.sas"))


def test_metrics_are_on_loopback_and_pass_promtool(default_testbed):
    testbed = default_testbed
    testbed.gateway_namespace.run("ip link set lo up")
    testbed.connect()
    ping_with_100_bytes(testbed, 3)
    testbed.host.start("ping -c 1 -W 0.1 10.9.0.1").communicate()
    assert testbed.gateway_namespace.run("ss --no-header --listening --tcp --numeric").split()[3::5] == [
        "127.0.0.1:9750"
    ]
    page = metrics_page(testbed)
    samples = samples_of(page)
    assert samples["enclavegw_tunnel_up", "", "t"] == samples["enclavegw_healthy",] == 1
    assert samples["enclavegw_tunnel_bytes_total", "in", "", "t"] == 300
    assert samples["enclavegw_element_drops_total", "encap", "no_sa"] == 1
    promtool = testbed.installation.prefix / "promtool/promtool"
    if not promtool.exists():
        pytest.skip("promtool is not installed")
    result = subprocess.run([promtool, "check", "metrics"], input=page, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_doctor_names_what_is_wrong_with_an_interface_and_its_cures_work(default_testbed):
    testbed = default_testbed
    testbed.join()
    (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    testbed.gateway_namespace.run("ip link set eth0 down")
    testbed.gateway_namespace.run("ip link set eth1 down")
    result = testbed.gateway.attempt("doctor")
    cures = re.findall(r"^error .*\n +cure: (.*)", result.stdout, re.MULTILINE)
    assert result.returncode == 1 and cures == ["ip link set eth0 up", "ip link set eth1 up"]
    for cure in cures:
        testbed.gateway_namespace.run(cure)
    testbed.gateway.enclavegw("doctor")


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
def test_strongswan_loads_the_peer_config_and_connects(default_testbed, keys):
    testbed, root = default_testbed, pki.issue("root", ca=True)
    near, far = pki.issue("near", root), pki.issue("far", root, names=["far.example"])
    for name, content in {"near.pem": near.pem, "near.key": near.key_bytes(), "root.pem": root.pem}.items():
        testbed.gateway.write_secret(name, content)
    testbed.start_gateway({'"h.q"': keys})
    testbed.charon = charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer))
    for name, content in {
        "x509/h_q.pem": far.pem,
        "private/far.key": far.key_bytes(),
        "x509ca/root.pem": root.pem,
    }.items():
        (charon.folder / name).parent.mkdir()
        (charon.folder / name).write_bytes(content)
    charon.configure(testbed.gateway.enclavegw("peer-config"))
    charon.start()
    testbed.echo().wait()
    run(testbed, "rekey", "h.q")


def test_an_imported_configuration_takes_the_place_of_a_strongswan(default_testbed):
    testbed = default_testbed
    testbed.start_charon(
        connection(proposals="aes128-sha256-ecp256", child={"esp_proposals": "aes128gcm128-ecp256"})
    )
    child = {"local_ts": "10.1.0.0/24", "remote_ts": "10.2.0.0/16", "esp_proposals": "aes128gcm128-ecp256"}
    ours = connection(local_addrs=OURS, remote_addrs=THEIRS, child=child | {"start_action": "start"})
    (testbed.gateway.folder / "conf").write_text(
        swanctl_text({"connections": ours, "secrets": {"ike": {"secret": KEY}}})
    )
    testbed.gateway.enclavegw("import", "conf", "--inside", "eth1=10.1.0.1/24")
    testbed.gateway.start()
    testbed.echo().wait()
    run(testbed, "rekey", "t")
