"""Each guide of the manual works as it is written, and shows the output that its commands really give."""

import re
import sys

import pytest

from enclavegw_lab.charon import Charon, find_program
from enclavegw_lab.client_network import INTRANET, ClientNetwork
from enclavegw_lab.cloud import Cloud, has_programs
from harness.guides import ROOT, Machine, Reader, blocks, missing_lines
from harness.testbed import SiteTestbed


def machine(server, **environment):
    return Machine(server.folder, server.namespace.wrapper, environment)


def gateway_of(network):
    network.gateway.namespace.run("ip link set lo up")
    return machine(network.gateway, ENCLAVEGW_RUN_DIR="run")


def copying(**folders):
    """`scp FILE NAME:` becomes a copy into that machine's folder."""
    return {r"\bscp\b": "cp"} | {rf"(?<= ){name}:": f"{folder}/" for name, folder in folders.items()}


@pytest.fixture
def open_reader(lab, installation, strongswan):
    """With a strongSwan peer that has no connection yet, and reads conf.d as Debian's does."""

    def opened(peer, machines, rewrites):
        charon = lab.enter_context(Charon(installation, peer))
        (charon.folder / "conf.d").mkdir()
        charon.configure("include conf.d/*.conf\n")
        charon.start()
        settings = {"STRONGSWAN_CONF": str(charon.folder / "strongswan.conf"), "SWANCTL_DIR": str(charon.folder)}
        on_the_peer = {
            "peer:/etc/swanctl": str(charon.folder),
            r"(?m)^swanctl\b": str(find_program(installation, "usr/sbin/swanctl")),
        }
        machines = machines | {"the peer": Machine(charon.folder, peer.wrapper, settings)}
        return lab.enter_context(Reader(installation, machines, on_the_peer | copying() | rewrites))

    return opened


@pytest.fixture
def site(lab, installation):
    testbed = SiteTestbed(lab, installation, installation.driver(), "soft")
    testbed.join()
    return testbed


@pytest.fixture
def site_reader(open_reader, site):
    folder = site.gateway.folder
    machines = {"the gateway": gateway_of(site), "an inside host": Machine(folder, site.host.wrapper)}
    return open_reader(site.peer, machines, {r"/etc/(enclavegw|swanctl)": str(folder)})


@pytest.fixture
def cloud_reader(open_reader, lab, installation):
    cloud = Cloud(lab, installation, installation.driver(), "soft", vms=1)
    vm = cloud.vms["vm1"]
    machines = {"the gateway": gateway_of(cloud), "the tenant's machine": machine(cloud.tenant), "vm1": machine(vm)}
    return open_reader(cloud.peer, machines, copying(gateway=cloud.gateway.folder, vm1=vm.folder))


def test_a_first_tunnel(site, site_reader):
    site.host.run("ip route delete default")
    site_reader.follow("docs/guide-tunnel.md")


def test_moving_from_strongswan(site, site_reader):
    page = "docs/guide-strongswan.md"
    (ours,) = blocks(page, "conf")
    (site.gateway.folder / "swanctl.conf").write_text(ours)
    site.gateway_namespace.run("ip address add 198.51.100.1/24 dev eth0")
    site.gateway_namespace.run("ip address add 10.1.0.1/24 dev eth1")
    other_end = {"local": "remote", "remote": "local", "= start": "= none", "updown": "# updown"}
    theirs = re.sub("|".join(other_end), lambda found: other_end[found[0]], ours)
    site_reader.run(f"# On the peer\ncat >conf.d/old.conf <<'END'\n{theirs}END\nswanctl --load-all")
    site_reader.follow(page, instead={"systemctl": "# On the gateway"})


def test_installing_as_a_service(site_reader):
    unit = (ROOT / "packaging/enclavegw.service.in").read_text()
    for mark, value in {"@PROGRAM@": "enclavegw", "%t/enclavegw": "run", "%S/enclavegw": "state"}.items():
        unit = unit.replace(mark, value)
    commands = dict(re.findall(r"^(Exec\w+)=(.*)", unit, re.MULTILINE))
    instead = {
        "apt install": "# On the gateway",
        "chown": "# On the gateway",
        "systemctl enable": f"# On the gateway, in a terminal of its own\n{commands['ExecStart']}",
        "systemctl reload": f"# On the gateway\n{commands['ExecReload']}",
    }
    site_reader.follow("docs/guide-service.md", instead)
    site_reader.run("# On the gateway\nenclavegw apply --dry-run", "nothing has changed")


def test_provisioning_as_a_tenant(cloud_reader):
    cloud_reader.follow("docs/guide-tenant.md")


def test_setting_up_an_endpoint(cloud_reader):
    cloud_reader.follow("docs/guide-tenant.md", until="Check")
    cloud_reader.follow("docs/guide-endpoints.md")


def test_setting_up_a_chain(cloud_reader):
    cloud_reader.follow("docs/guide-tenant.md", until="Check", instead={"enclavegw provision": "# On the gateway"})
    cloud_reader.follow("docs/guide-endpoints.md", until="Check")  # which provisions the gateway too
    cloud_reader.follow("docs/guide-chain.md")


def test_admitting_attested_clients(lab, installation, tmp_path):
    if not has_programs(installation):
        pytest.skip("programs: this build is without lwIP")
    testbed = ClientNetwork(lab, installation, installation.driver(), "soft")
    (testbed.tenant.folder / "tenant.key").unlink()  # the guide makes its own
    client = testbed.client(testbed.machine(), None)
    machines = {
        "the gateway": gateway_of(testbed),
        "the tenant's machine": machine(testbed.tenant),
        "the client": machine(client),
        "the web server": Machine(tmp_path, testbed.intranet.wrapper),
    }
    (tmp_path / "index.html").write_text("hello\n")
    serve = f"{sys.executable} -u -m http.server --bind {INTRANET} 80"
    with Reader(installation, machines, copying(gateway=testbed.gateway.folder, client=client.folder)) as reader:
        reader.run(
            f"# On the web server, in a terminal of its own\n{serve}",
            f"Serving HTTP on {INTRANET} port 80 (http://{INTRANET}:80/) ...",
        )
        reader.follow("docs/guide-clients.md")
        assert not testbed.leases()


def test_writing_a_graph(installation, driver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")  # short enough for a socket's path
    on_fastclick = {r"(?m)^miniclick\b": f"CLICKPATH='{driver.package_folder}' '{driver.program}'"}
    with Reader(installation, {"": Machine(folder)}, on_fastclick if driver.name == "fastclick" else {}) as reader:
        reader.follow("docs/tutorial.md")
    assert "EnclaveESPDecap" in (folder / "loop.svg").read_text()


def test_running_one_network_function(installation, tmp_path_factory):
    with Reader(installation, {"": Machine(tmp_path_factory.mktemp("f"))}) as reader:
        reader.follow("docs/guide-function.md")


def test_only_what_varies_between_runs_may_differ_from_the_page():
    shown = "...\nhead-office  up  198.51.100.7  4m2s  84B  version 1798694845123\n"
    assert not missing_lines(shown, "more\nhead-office up 198.51.100.7 1s 1.2kB version 1798694999999")
    for old, new in (("up", "down"), ("100.7", "100.8"), ("version", "policy")):
        assert missing_lines(shown, shown.replace(old, new))
