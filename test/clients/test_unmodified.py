"""Unmodified programs with the preloaded library, as clients and as endpoints."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from enclavegw import values
from enclavegw.preload.writing import has_gramine
from enclavegw.processes import stop, wait_until
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import curl
from enclavegw_lab.unmodified import Manifests
from harness.client_testbed import application
from harness.cloud import CloudTestbed
from harness.demos import run_demo
from harness.echo_peer import EchoPeer
from harness.testbed import toml

pytestmark = pytest.mark.usefixtures("programs")

PYTHON, SOCKET_CALLS = Path("/usr/bin/python3"), Path(__file__).with_name("socket_calls.py")


@pytest.fixture(params=["no Gramine", "gramine-direct"])
def gramine(request):
    if request.param == "gramine-direct" and not has_gramine():
        pytest.skip("Gramine is not installed")
    return request.param == "gramine-direct"


@pytest.fixture
def testbed(open_client_testbed):
    return open_client_testbed(backend="soft")


def manifests_for(network, gramine=False):
    return Manifests(network.tenant, network.public_key, "soft", *([] if gramine else ["--no-gramine"]))


def admit(testbed, manifests, *names, **more):
    testbed.trust += manifests.measure()
    testbed.start(**{name: application(name, number, **more) for number, name in enumerate(names, 1)})
    return testbed.client(testbed.machine(), "a.token")


def python_client(testbed, script, *options, gramine=False):
    """Returns a client, and a manifest that runs the script."""
    (testbed.tenant.folder / "script.py").write_text(script)
    manifests, library = manifests_for(testbed, gramine), f"/usr/lib/{PYTHON.resolve().name}"
    files = ["--read", "script.py", *(["--read", library] if gramine else [])]
    path = manifests.add("script", *files, *options, "--", str(PYTHON), "-BS", "script.py", INTRANET)
    return admit(testbed, manifests, "script"), path


def listen(testbed, port):
    server = testbed.intranet.open_socket(kind=socket.SOCK_STREAM)
    server.settimeout(60)
    server.bind((INTRANET, port))
    server.listen()
    return server


def test_the_demo_passes(lab, installation, driver, backend):
    said = run_demo(installation, "unmodified", driver, backend)
    assert ("under gramine-direct" if has_gramine() else "without Gramine") in said.splitlines()[-1]


def test_the_calls_do_on_linux_what_the_next_test_expects(testbed, tmp_path):
    EchoPeer(testbed.intranet, INTRANET)
    testbed.firewall.run("ip link set lo up")
    (tmp_path / "resolv.conf").write_text(f"nameserver {INTRANET}\n")
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, tmp_path / "resolv.conf", PYTHON, "-BS", SOCKET_CALLS]
    result = subprocess.run(
        [*testbed.firewall.wrapper, *command, INTRANET], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr


def test_the_calls_do_with_the_library_what_they_do_on_linux(testbed, gramine):
    EchoPeer(testbed.intranet, INTRANET)
    options = ["--name-server", INTRANET, *(["--env", "UNDER_GRAMINE=1"] if gramine else [])]
    client, path = python_client(testbed, SOCKET_CALLS.read_text(), *options, gramine=gramine)
    result = client.run(path)
    assert result.returncode == 0 and "\nOK" in result.stdout + result.stderr, result.stdout + result.stderr


AROUND_THE_LIBRARY = """
import ctypes, errno, os, socket, subprocess, sys

def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]

libc, address = ctypes.CDLL("libc.so.6", use_errno=True), bytes([2, 0, 0, 7, 198, 51, 100, 200]) + bytes(8)
libc.connect(libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0), address, 16)
print(errno.errorcode[ctypes.get_errno()])
without = "import socket; print(socket.socket().connect_ex(('198.51.100.200', 7600)))"
print(errno.errorcode[int(subprocess.check_output([sys.executable, "-c", without], env={}))])
print(error_of(socket.socket, socket.AF_PACKET, socket.SOCK_RAW))
print(error_of(socket.socket, socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP))
print(error_of(socket.socket().bind, ("127.0.0.1", 80)), error_of(socket.socket().connect, ("127.0.0.1", 4512)))
connection = socket.create_connection((sys.argv[1], 7))
print(error_of(connection.setsockopt, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo"))
print(error_of(os.splice, connection.fileno(), os.pipe()[1], 1), flush=True)
if os.fork() == 0:
    print(error_of(connection.send, b"under its parent's keys"), flush=True)
    os._exit(0)
os.wait()
if libc._Fork() == 0:
    os._exit(0)
os.wait()
connection.send(b"its parent's own")
"""


def test_what_the_library_does_not_serve_fails_and_reaches_no_network(testbed):
    server = listen(testbed, 7)
    client, path = python_client(testbed, AROUND_THE_LIBRARY)
    result = client.run(path)
    assert result.stdout.split() == [
        *("ENETUNREACH", "ENETUNREACH", "EAFNOSUPPORT", "EPROTONOSUPPORT", "EADDRNOTAVAIL", "ENETUNREACH"),
        *("ENOPROTOOPT", "EBADF", "ETIMEDOUT"),
    ], result.stderr
    assert server.accept()[0].recv(100) == b"its parent's own"


@pytest.mark.parametrize("ending", ["sys.exit", "os._exit"])
def test_what_a_program_sent_arrives_after_it_has_ended_and_its_lease_is_given_back(testbed, ending):
    server = listen(testbed, 7)
    script = (
        "import os, socket, sys\nkept = socket.create_connection((sys.argv[1], 7))\nkept.sendall(bytes(3000000))"
    )
    client, path = python_client(testbed, f"{script}\n{ending}(3)")
    process = client.converse("client", *client.options, *client.run_options, path)
    with server.accept()[0].makefile("rb") as stream:
        assert len(stream.read()) == 3_000_000
    assert process.wait(60) == 3
    wait_until(lambda: not testbed.leases(), "its lease to be given back")


def test_a_reply_to_a_peer_that_has_finished_sending_survives_a_long_pause(testbed):
    server = listen(testbed, 7)
    script = "import socket, sys, time\nwith socket.create_connection((sys.argv[1], 7)) as one:\n one.recv(1)\n"
    client, path = python_client(testbed, f"{script} time.sleep(31)\n one.sendall(bytes(900000))\ntime.sleep(1)")
    process = client.converse("client", *client.options, *client.run_options, path)
    with server.accept()[0] as connection, connection.makefile("rb") as stream:
        connection.shutdown(socket.SHUT_WR)
        first = stream.read(1)
        time.sleep(0.5)
        assert len(first + stream.read()) == 900_000
    assert process.wait(60) == 0


def test_the_commands_of_a_script_have_the_tunnel_in_turn(testbed):
    EchoPeer(testbed.intranet, INTRANET)
    manifests = manifests_for(testbed)
    command = (
        f"import socket, sys; one = socket.create_connection(('{INTRANET}', 7)); one.send(b'x'); print(one.recv(1))"
    )
    path = manifests.add("shell", "--", "sh", "-c", f'for turn in 1 2 3; do {PYTHON} -c "{command}"; done')
    result = admit(testbed, manifests, "shell").run(path)
    assert (result.stdout, result.stderr.count("admitted as")) == ("b'x'\n" * 3, 3), result.stderr


def test_nginx_serves_again_after_a_reload_and_after_its_router_dies(testbed, installation):
    manifests = manifests_for(testbed)
    path = manifests.add_nginx(installation, {"page": b"served"})
    client = admit(testbed, manifests, "nginx").start(path)
    for service, number in (("program", signal.SIGHUP), ("router", signal.SIGKILL)):
        assert curl(testbed.intranet, f"http://{client.address}/page") == "served"
        leases = client.log.count("up, at")
        os.kill(client.pid(service), number)
        client.await_log("up, at", "another lease", leases)
    assert curl(testbed.intranet, f"http://{client.address}/page") == "served"
    master = client.pid("program")
    stop(client.process)
    assert not Path(f"/proc/{master}").exists()


def test_a_server_that_goes_into_the_background_is_served_and_is_stopped_with_its_client(testbed):
    script = "import os, socket\nown = socket.create_server(('', 80))\nif os.fork() == 0:\n while True:\n"
    client, path = python_client(testbed, f"{script}  own.accept()[0].send(b'%d' % os.getpid())")
    client.start(path)
    connection = testbed.intranet.open_socket(kind=socket.SOCK_STREAM)
    connection.connect((client.address, 80))
    server = Path(f"/proc/{int(connection.recv(10))}/ns/net")
    assert server.exists()
    stop(client.process)
    assert not server.exists()


def test_the_lease_of_a_program_that_is_killed_is_given_back(testbed):
    client, path = python_client(testbed, "import socket\nsocket.create_server(('', 80)).accept()")
    client.start(path)
    os.kill(client.pid("program"), signal.SIGKILL)
    assert client.process.wait(60) == 128 + signal.SIGKILL
    wait_until(lambda: not testbed.leases(), "its lease to be given back")


def test_a_programs_traffic_passes_its_chain(testbed):
    EchoPeer(testbed.intranet, INTRANET)
    testbed.firewall_rules("deny tcp port 8\nallow all")
    manifests = manifests_for(testbed)
    options = ["--silent", "--connect-timeout", "3", "--max-time", "3", "--write-out", "%{num_connects}"]
    path = manifests.add("curl", "--any-arguments", "--", "curl")
    client = admit(testbed, manifests, "curl", chain=["edge"])
    assert [client.run(path, "--", *options, f"{INTRANET}:{port}").stdout for port in (7, 8)] == ["1", "0"]


def test_the_measurement_names_the_program_its_files_its_arguments_and_its_tenant(testbed):
    folder, manifests = testbed.tenant.folder, manifests_for(testbed)
    shutil.copy(shutil.which("curl"), folder)
    (folder / "settings").write_text("silent\n")
    command = ["--read", "settings", "--", "./curl", "--config", "settings", f"http://{INTRANET}:11/"]
    path = manifests.add("curl", *command)
    client = admit(testbed, manifests, "curl")
    assert client.run(path).returncode == 7  # curl's, for a refused connection

    def refusal(*arguments):
        result = client.run(path, *arguments)
        assert result.returncode == 1
        return result.stderr

    assert "fixes the program's arguments" in refusal("http://10.3.0.1/")
    for name in ("curl", "settings"):
        with (folder / name).open("ab") as file:
            file.write(b"\n")
        assert f"{folder / name} has changed" in refusal()
        manifests.add("curl", *command)
        assert "no application has this program" in refusal()

    text = Path(path).read_text()
    key = testbed.public_key.removeprefix("ed25519:")
    (folder / "other.manifest").write_text(text.replace(key, "11" * 32))
    assert "for another tenant" in client.run(str(folder / "other.manifest")).stderr


def test_the_library_takes_no_tenant_but_its_manifests(testbed):
    manifests = manifests_for(testbed)
    path = manifests.add("curl", "--", "env", f"ENCLAVEGW_TENANT={'11' * 32}", "curl", f"http://{INTRANET}/")
    result = admit(testbed, manifests, "curl").run(path)
    assert result.returncode == 1 and "belongs to another tenant" in result.stderr and not testbed.leases()


def start_as_endpoint(cloud, program, path):
    cloud.tables["endpoint.vm1"]["program"], cloud.tunnel["action"] = program, "relay"
    cloud.gateway.serve("up", "site.toml")
    (cloud.vms["vm1"].folder / "site.toml").write_text(toml(cloud.tables))
    cloud.vms["vm1"].serve("endpoint", "site.toml", "vm1", "--manifest", path)


@pytest.mark.parametrize("command", ["provision", "attest"])
def test_the_tenant_waits_for_an_endpoint_whose_program_is_slow_to_start(lab, installation, command):
    cloud = CloudTestbed(lab, installation, installation.driver(), "soft", vms=1)
    manifests = Manifests(cloud.tenant, values.spell_public_key(cloud.public_key), "soft", "--no-gramine")
    os.mkfifo(go := cloud.tenant.folder / "go")
    script = f"import socket; open('{go}').read(); socket.create_server(('', 80)).accept()"
    start_as_endpoint(cloud, "slow", manifests.add("slow", "--", str(PYTHON), "-BSc", script))
    cloud.tenant.launch(command, *cloud.provision_command()[1:], *manifests.measure())
    cloud.tenant.await_log("not ready: the program has not used the network yet; waiting", "the tenant to wait")
    go.write_text("")
    assert cloud.tenant.process.wait(60) == 0, cloud.tenant.log


@pytest.mark.usefixtures("strongswan")
def test_nginx_as_an_endpoint_which_takes_no_sealed_policy_once_it_has_had_one(lab, installation, gramine):
    cloud = CloudTestbed(lab, installation, installation.driver(), "soft", vms=1)
    key, options = values.spell_public_key(cloud.public_key), [] if gramine else ["--no-gramine"]
    manifests = Manifests(cloud.tenant, key, "soft", *options)
    path = manifests.add_nginx(installation, {"page": b"served"})
    cloud.tables["policy"] = {"seal": True}
    cloud.start_peer()
    start_as_endpoint(cloud, "nginx", path)
    cloud.provision(*manifests.measure())
    request = f"--interface {FAR_HOST} http://{cloud.address('vm1')}/page"
    wait_until(lambda: curl(cloud.peer, request, 1) == "served", "nginx's page")

    vm = cloud.vms["vm1"]
    os.kill(vm.pid("router"), signal.SIGKILL)
    vm.await_log("starting it again", "another router")

    def started():
        with suppress(OSError), vm.router() as router:
            return router.read_json("esp.started")

    wait_until(started, "the same process to have a new link")
    assert curl(cloud.peer, request, 3) is None and "is restored" not in vm.log
    cloud.provision("--measurements", "measurements.toml")
    wait_until(lambda: curl(cloud.peer, request, 1) == "served", "nginx's page again")
    cloud.stop_cleanly()
