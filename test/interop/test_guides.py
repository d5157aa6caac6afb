"""Each guide of the manual works as it is written, and shows the output that its commands really give."""

import re
import sys

import pytest

from enclavegw_lab.charon import Charon, find_program
from enclavegw_lab.client_network import INTRANET, ClientNetwork
from enclavegw_lab.cloud import Cloud, has_programs
from enclavegw_lab.cloud_vm import PUBLIC_ADDRESS, ROUTE_THROUGH_VM, TURN_OFF_SOURCE_CHECK, CloudVm
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.standby_pair import StandbyPair
from harness.guides import ROOT, Machine, Reader, blocks, missing_lines
from harness.kernel_mode import KernelTestbed
from harness.leaks import nft
from harness.testbed import KEY, SiteTestbed, connection, swanctl_text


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
    """With strongSwan peers that have no connection yet, and read conf.d as Debian's does. `peers` are by name."""

    def opened(peers, machines, rewrites, options=""):
        machines, own = dict(machines), {r"(?m)^swanctl\b": str(find_program(installation, "usr/sbin/swanctl"))}
        for name, peer in peers.items():
            charon = lab.enter_context(Charon(installation, peer, options))
            (charon.folder / "conf.d").mkdir()
            charon.configure("include conf.d/*.conf\n")
            charon.start()
            settings = {
                "STRONGSWAN_CONF": str(charon.folder / "strongswan.conf"),
                "SWANCTL_DIR": str(charon.folder),
            }
            machines[name] = Machine(charon.folder, peer.wrapper, settings)
            own[f"{name.removeprefix('the ')}:/etc/swanctl"] = str(charon.folder)
        return lab.enter_context(Reader(installation, machines, own | copying() | rewrites))

    return opened


@pytest.fixture
def site(lab, installation):
    return KernelTestbed(lab, installation, installation.driver(), "soft")


def site_machines(site):
    return {"the gateway": gateway_of(site), "an inside host": Machine(site.gateway.folder, site.host.wrapper)}


@pytest.fixture
def site_reader(open_reader, site):
    return open_reader(
        {"the peer": site.peer}, site_machines(site), {r"/etc/(enclavegw|swanctl)": str(site.gateway.folder)}
    )


class RentedVm(CloudVm):
    def __init__(self, lab, folder):
        super().__init__(lab)
        self.lab, self.folder = lab, folder
        self.machines = {
            "the gateway": Machine(folder, self.vm.wrapper, {"ENCLAVEGW_RUN_DIR": "run"}),
            "an inside host": Machine(folder, self.host.wrapper),
            "the cloud's router": Machine(folder, self.router.wrapper),
        }

    def second_peer(self, far_host):
        peer = self.lab.namespace()
        self.lab.link(peer, "eth0", self.router, "internet2")
        self.router.run("ip address add 198.51.101.254/24 dev internet2")
        peer.ip("address add 198.51.101.7/24 dev eth0", "route add default via 198.51.101.254")
        peer.ip("link set lo up", f"address add {far_host} dev lo")
        return peer


@pytest.fixture
def rented(lab, tmp_path_factory):
    return RentedVm(lab, tmp_path_factory.mktemp("v"))


@pytest.fixture
def cloud_reader(open_reader, lab, installation):
    cloud = Cloud(lab, installation, installation.driver(), "soft", vms=1)
    vm = cloud.vms["vm1"]
    machines = {"the gateway": gateway_of(cloud), "the tenant's machine": machine(cloud.tenant), "vm1": machine(vm)}
    return open_reader({"the peer": cloud.peer}, machines, copying(gateway=cloud.gateway.folder, vm1=vm.folder))


IN_THE_CONSOLE = f"# On the cloud's router\n{TURN_OFF_SOURCE_CHECK}\n{ROUTE_THROUGH_VM}"


def test_a_first_tunnel(open_reader, rented):
    unanswered = "ping -c 1 -W 0.2 10.2.0.2 && exit 1"  # for the inside host, until the cloud is set up
    reader = open_reader({"the peer": rented.peer}, rented.machines, {})
    reader.follow(
        "docs/guide-tunnel.md", until="Check", instead={"aws ": f"# On an inside host\n{unanswered}; true"}
    )
    reader.run(IN_THE_CONSOLE)
    reader.follow("docs/guide-tunnel.md", start="Check")


def test_a_standby_pair(open_reader, lab, installation, keepalived):
    pair = StandbyPair(lab, installation, installation.driver(), "soft")
    first, second = (machine(one, ENCLAVEGW_RUN_DIR="run") for one in pair.gateways)
    machines = {
        "the first machine": first,
        "the second machine": second,
        "an inside host": Machine(first.folder, pair.host.wrapper),
    }
    program = {"(?m)^keepalived ": f'{keepalived} --no-syslog --pid "$PWD/main.pid" --vrrp_pid "$PWD/vrrp.pid" '}
    program["/run/enclavegw"] = "run"
    open_reader({"the peer": pair.peer}, machines, copying(second=second.folder) | program).follow(
        "docs/guide-standby.md"
    )


def test_a_tunnel_in_port_mode(open_reader, lab, installation):
    site = SiteTestbed(lab, installation, installation.driver(), "soft")
    site.join()
    site.host.run("ip route delete default")
    open_reader({"the peer": site.peer}, site_machines(site), {}).follow("docs/guide-ports.md")


def test_two_tunnels_with_bgp(open_reader, rented, installation):
    if not (bird := installation.prefix / "bird/bird").exists():
        pytest.skip("BIRD is not unpacked")
    peers = {"peer 0": rented.peer, "peer 1": rented.second_peer(FAR_HOST)}
    reader = open_reader(peers, rented.machines, {"/etc/bird": "."}, "install_routes = no")
    reader.run(IN_THE_CONSOLE)
    start_bird = f"{bird} -f -c bird.conf -s bird.sock"
    for number, name in enumerate(peers):
        (rented.folder / f"cloud-{number}.psk").touch(0o600)
        (rented.folder / f"cloud-{number}.psk").write_text(f"{KEY}{number}")
        everything, link = dict.fromkeys(("local_ts", "remote_ts"), "0.0.0.0/0"), f"169.254.1{number}"
        ends = {"local_addrs": f"198.51.10{number}.7", "remote_addrs": PUBLIC_ADDRESS}
        swanctl = {
            "connections": connection(child=everything, **ends),
            "secrets": {"ike": {"secret": f"{KEY}{number}"}},
        }
        bgp = f"""router id {link}.1; protocol device {{ }} protocol static {{ ipv4; route 10.2.0.0/16 unreachable;
        }} protocol kernel {{ ipv4 {{ export where source = RTS_BGP; }}; }} protocol bgp {{ local as 64512; neighbor
        {link}.2 as 65000; ipv4 {{ import all; export all; }}; }}"""
        reader.run(f"# On {name}\necho '{swanctl_text(swanctl)}' >conf.d/t.conf\nswanctl --load-all")
        reader.run(f"# On {name}\nip address add {link}.1/30 dev ipsec0\necho '{bgp}' >bird.conf")
        reader.run(f"# On {name}, in a terminal of its own\n{start_bird}")
    reader.follow("docs/guide-bgp.md", {"systemctl": f"# On the gateway, in a terminal of its own\n{start_bird}"})


def test_two_branches_with_the_same_range(site, site_reader):
    site.machine.ip("address flush dev eth1", "address add 192.168.1.1/24 dev eth1")
    site.host.ip(
        "address flush dev eth0", "address add 192.168.1.2/24 dev eth0", "route add default via 192.168.1.1"
    )
    site.peer.ip("address add 192.168.1.2 dev lo", "address add 10.2.1.1 dev lo")
    to_its_host = "type nat hook prerouting priority -100; ip daddr 10.2.1.2 dnat to 192.168.1.2;"
    nft(site.peer, f"table ip nat {{ chain arriving {{ {to_its_host} }}; }}")
    site_reader.follow("docs/guide-nat.md")


def test_hub_and_spoke(open_reader, rented):
    peers = {"north": rented.peer, "south": rented.second_peer("10.3.0.2")}
    open_reader(peers, rented.machines, {}).follow("docs/guide-hub.md")


def test_moving_from_strongswan(site, site_reader):
    page = "docs/guide-strongswan.md"
    (ours,) = blocks(page, "conf")
    (site.gateway.folder / "swanctl.conf").write_text(ours)
    other_end = {"local": "remote", "remote": "local", "= start": "= none", "updown": "# updown"}
    theirs = re.sub("|".join(other_end), lambda found: other_end[found[0]], ours)
    site_reader.run(f"# On the peer\ncat >conf.d/old.conf <<'END'\n{theirs}END\nswanctl --load-all")
    site.machine.run("sysctl --quiet net.ipv4.ip_forward=1")
    old = site.lab.enter_context(Charon(site.installation, site.machine))
    old.configure(ours)
    old.start()
    site.echo().wait()
    stopping = (
        f"# On the gateway\nkill {old.process.pid}\nwhile ss -Hlun sport 500 | grep -q .; do sleep 0.05; done"
    )
    site_reader.follow(page, instead={"systemctl": stopping})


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
