"""A tenant's file with several gateways: how it is divided, and what each command makes of it."""

import json
import socket
from contextlib import ExitStack, closing

import pytest

from enclavegw import Failure, values
from enclavegw.commands import endpoint
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.site.reader import read_sites
from enclavegw.tenant import keys, measurement
from enclavegw.tenant.history import History
from enclavegw.values import Port
from harness.fake_enclave import MEASUREMENT, FakeEnclave, FakeTarget
from harness.quotes import Platform

pytestmark = pytest.mark.quick

SECRETS = ("head-office.psk", "warehouse.psk", "vm1.token", "other.token")
APPLICATION = '[application.a]\nprogram = "tun"\nsubnet = "10.8.0.0/24"\nreaches = "10.5.0.0/24"\n'
BACKUP = '[tunnel.lte]\nbackup_for = "Warehouse"\npeer = "192.0.2.8"\npsk_file = "warehouse.psk"\n'


@pytest.fixture
def key(folder):
    return keys.create_tenant_key(folder.path / "tenant.key")


@pytest.fixture
def write(folder, key, pytestconfig):
    """Writes the shipped example, with each pair's first text replaced by its second, and `more` at the end."""
    for name in SECRETS:
        keys.create_shared_key(folder.path / name)

    def written(*changes, more=""):
        text = (pytestconfig.rootpath / "configs/gateways.toml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        public = values.spell_public_key(keys.raw(key.public_key()))
        folder.write("site.toml", text.replace(f"ed25519:{0:064}", public) + more)
        return folder.file

    return written


def test_each_gateway_has_its_tunnels_with_their_backups_endpoints_and_functions(write, folder):
    folder.write("edge.rules", "allow udp\n")
    more = (
        BACKUP + APPLICATION + '[gateway.west.clients]\n[function.edge]\nkind = "firewall"\nrules = "edge.rules"\n'
    )
    east, west = read_sites(
        write(('action = "relay"', 'action = "relay"\nchain = "edge"'), ('"west"', '"WEST"'), more=more)
    )
    assert [[one.name for one in site.tunnels] for site in (east, west)] == [["head-office"], ["warehouse", "lte"]]
    assert [(len(it.endpoints), len(it.functions), len(it.clients.applications)) for it in (east, west)] == [
        (1, 1, 0),
        (0, 0, 1),
    ]
    assert [site.tunnels[0].local_id.spelling for site in (east, west)] == ["198.51.100.1", "203.0.113.1"]
    assert not any("edge" in warning for site in (east, west) for warning in site.warnings)


WESTS_ENDPOINT = '[endpoint.vm2]\ngateway = "west"\naddress = "10.5.0.11"\n'
MISTAKES = [
    ([('gateway = "west"\n', "")], "", r":38: tunnel.warehouse.gateway: it is missing; expected one of east, west"),
    ([('"west"', '"north"')], "", r":39: tunnel.warehouse.gateway: expected one of east, west"),
    ([('listen = "203.0.113.1"', 'listen = "here"')], "", r":19: gateway.west.kernel.listen: "),
    (
        [("gateway.west.kernel", "gateway.west.kernal")],
        "",
        r":18: gateway.west.kernal: unknown key; did you mean kernel",
    ),
    ([("gateway.west.kernel", "kernel")], "", r":18: kernel: .* as \[gateway.NAME.kernel\]"),
    ([("gateway.west.kernel", "gateway.West.kernel")], "", r"gateway.West.provisioning: it is missing"),
    ([('[gateway.east.provisioning]\naddress = "10.1.0.2"', "")], "", r"gateway.east.provisioning: it is missing"),
    ([('"203.0.113.1"', '"198.51.100.1"')], "", r"gateway east has the outside address 198.51.100.1 too"),
    (
        [('"10.1.0.2"', '"203.0.113.3"')],
        "",
        r"gateway.west.provisioning.address: gateway east has 203.0.113.3:7500",
    ),
    (
        [(f"ed25519:{0:064}", "ed25519:" + "ab" * 32)],
        "",
        r"customer7.public_key: expected the same key as at gateway east",
    ),
    ([], BACKUP + 'gateway = "east"\n', r"tunnel.lte.gateway: a backup has that of tunnel warehouse"),
    ([], BACKUP.replace("Warehouse", "lte"), r"tunnel.lte.backup_for: expected the name of another tunnel"),
    (
        [('gateway = "east"', 'gateway = "west"')],
        "",
        r'action: relay needs an \[endpoint.NAME\] with gateway = "west"',
    ),
    (
        [('"relay"', '"relay"\nendpoints = "vm2"')],
        WESTS_ENDPOINT,
        r"vm2 belongs to gateway west, and this tunnel to east",
    ),
    (
        [('"10.5.0.0/24"', '"10.7.0.0/24"')],
        WESTS_ENDPOINT + 'token_file = "vm1.token"\n',
        r"vm2.token_file: endpoint vm1 has this token",
    ),
    ([], APPLICATION, r"application: expected a \[gateway.NAME.clients\] table"),
    (
        [],
        "[gateway.east.clients]\n[gateway.west.clients]\n",
        r"gateway.west.clients: gateway east has this table too",
    ),
]


@pytest.mark.parametrize(("changes", "more", "message"), MISTAKES)
def test_a_mistake_is_named_at_its_place(write, changes, more, message):
    with pytest.raises(Failure, match=message):
        read_sites(write(*changes, more=more))


def test_a_file_of_one_gateway_refuses_a_tunnel_that_names_one(folder):
    with pytest.raises(Failure, match=r"tunnel.t.gateway: the file has no \[gateway.NAME\]"):
        folder.read(gateway="east")


def test_the_commands_that_need_no_gateway_find_the_right_one_or_refuse(write, enclavegw):
    path = write(more=APPLICATION + "[gateway.west.clients]\n")
    settings = json.loads(enclavegw("check", "--json").stdout)["settings"]
    assert settings["gateway.west.kernel"]["listen"] == "203.0.113.1" and "gateway.east.outside" in settings
    assert [settings[name]["gateway"] for name in ("tunnel.warehouse", "endpoint.vm1")] == ["west", "east"]
    assert "remote_addrs = 203.0.113.1" in enclavegw("peer-config", "site.toml", "warehouse").stdout
    assert "several gateways, so name one: head-office, warehouse" in enclavegw("peer-config").stderr
    assert "10.8.0.0/24" in enclavegw("sets").stdout
    _, tenant, routes = endpoint.read(path, "vm1")
    assert (tenant.gateway_name, list(map(str, routes))) == ("198.51.100.1", ["10.2.0.0/16"])
    for command in (["generate", "--out", "graph"], ["doctor"]):
        result = enclavegw(*command, "site.toml")
        assert result.returncode == 1 and "a gateway runs from its operator's file" in result.stderr


def test_a_record_without_a_gateways_name_is_read_and_kept_beside_anothers(write, folder, key):
    east, west = read_sites(path := write())
    folder.write(".site.toml.provisioned", History(path, key, east.gateway_name).sign(7, east) + "\n")
    (history := History(path, key, west.gateway_name)).keep(history.sign(5, west))
    assert [History(path, key, site.gateway_name).version for site in (east, west)] == [7, 5]


def test_each_enclave_gets_only_its_own_keys_and_one_refusal_stops_no_other(write, folder, key, enclavegw):
    with ExitStack() as probes:
        ports = [
            Port(*probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()) for _ in range(3)
        ]
    path = write(
        ('"10.1.0.2"', f'"{ports[0]}"'),
        ('address = ["203.0.113.2", "203.0.113.3"]', f'address = ["{ports[1]}", "{ports[2]}"]'),
        ('action = "relay"', ""),
        ('[endpoint.vm1]\ngateway = "east"\naddress = "10.1.0.11"\ntoken_file = "vm1.token"', ""),
    )
    folder.write("trusted", measurement.to_text({("sgx", name): [MEASUREMENT] for name in measurement.ENCLAVES}))
    (east, west), platform, enclaves = read_sites(path), Platform(folder.path), [FakeEnclave() for _ in ports]
    trust = ("--measurements", "trusted", "--collateral", platform.collateral, "--root-ca", platform.root)

    def keys_received():
        held = {name: (folder.path / name).read_bytes().strip() for name in SECRETS}
        return [[name for name, secret in held.items() if secret in one.received] for one in enclaves]

    with ExitStack() as serving:
        for port, site, enclave in zip(ports, (east, west, west), enclaves, strict=True):
            target = FakeTarget(site.tenant, SealedFile(folder.path / f"state{port.number}"), enclave)
            serving.enter_context(closing(ProvisioningPort(port, {target.tenant: target}.get, platform)))
        enclaves[1].measurement = bytes(32)
        for command in ("attest", "provision"):
            result = enclavegw(command, *trust)
            assert result.returncode == 1 and result.stderr.endswith("not done: gateway west machine 1\n")
            assert "gateway east: " in result.stdout and "gateway west machine 2: " in result.stdout
        assert keys_received() == [["head-office.psk"], [], ["warehouse.psk"]]
        enclaves[1].measurement = MEASUREMENT
        assert enclavegw("provision", *trust).returncode == 0
        assert keys_received() == [["head-office.psk"], ["warehouse.psk"], ["warehouse.psk"]]
