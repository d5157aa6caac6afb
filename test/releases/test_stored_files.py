"""Files that a release wrote still open, and still do their job."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from enclavegw import Failure
from enclavegw.rules import KINDS, compile_file
from enclavegw.tenant import configuration, keys, transmit_keys
from enclavegw.tenant.measurement import read_measurements, to_text
from enclavegw.tenant.rule_set import read_stored
from enclavegw.wire.channel import CertificateScope
from enclavegw_lab.charon import Charon
from enclavegw_lab.cloud import Cloud, trust_options
from enclavegw_lab.manual_sites import two_sites
from harness.graphs import PACKAGE
from harness.testbed import SiteTestbed


@pytest.fixture(params=sorted(path.parent.name for path in Path(__file__).parent.glob("*/site.toml")))
def stored(request):
    return Path(__file__).parent / request.param


def copy(stored, folder):
    """Git does not keep a secret's mode."""
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    for path in folder.rglob("*"):
        if path.is_file():
            path.chmod(0o600)
    return folder


def run(installation, folder, *arguments):
    command = [installation.prefix / "bin/enclavegw", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.quick
def test_a_site_file_and_its_peers_file_bring_the_tunnel_up(lab, installation, strongswan, stored):
    testbed = SiteTestbed(lab, installation, installation.driver(), installation.backend())
    testbed.join()
    testbed.charon = lab.enter_context(Charon(installation, testbed.peer))
    testbed.charon.configure((stored / "peer.conf").read_text())
    testbed.charon.start()
    copy(stored, testbed.gateway.folder)
    testbed.gateway.start()
    testbed.wait_up("head-office")
    testbed.echo().wait()


def test_the_shipped_site_files_pass_once_they_have_keys(installation, stored, tmp_path):
    folder, tenant = copy(stored / "configs", tmp_path), tomllib.loads((stored / "operator.toml").read_text())
    (folder / "staff").mkdir()
    for name in ("head-office.psk", *(f"{name}.token" for name in ("vm1", "vm2", "staff/a", "guests", "programs"))):
        keys.create_shared_key(folder / name)
    for path in sorted(folder.glob("*.toml")):
        path.write_text(path.read_text().replace(f"ed25519:{0:064}", tenant["tenant"]["acme"]["public_key"]))
        run(installation, folder, "check", path.name)
        run(installation, folder, "generate", path.name, "--out", path.stem)
        assert "EnclaveESP" in (folder / path.stem / "gateway.click").read_text()


@pytest.mark.quick
def test_sealed_state_of_another_build_is_kept_and_the_tenant_key_provisions_again(lab, installation, stored):
    cloud = Cloud(lab, installation, installation.driver(), installation.backend(), vms=0)
    copy(stored, cloud.tenant.folder)
    shutil.copy(stored / "operator.toml", cloud.gateway.folder)
    state = cloud.gateway.folder / "state"
    state.mkdir(0o700)
    sealed = Path(shutil.copy(stored / "tenant-acme.sealed", state))
    whole = sealed.read_bytes()
    cloud.gateway.serve("up", "operator.toml")
    cloud.gateway.await_log("for another build of the enclave", "the refusal of the sealed state")
    assert sealed.read_bytes() == whole

    cloud.tenant.enclavegw("provision", "tenant.toml", *trust_options(cloud.backend))
    assert cloud.gateway.agent.request("status", tenant="acme")["provisioned"]
    assert sealed.read_bytes() != whole == (state / "tenant-acme.sealed.refused-1").read_bytes()


@pytest.mark.quick
def test_measurements_are_read_whole(stored):
    path = stored / "measurements.toml"
    assert to_text(read_measurements([path])) == path.read_text()


@pytest.mark.quick
def test_the_record_of_macsec_keys_still_refuses_a_second_sender(stored, tmp_path):
    key_file, sent = copy(stored, tmp_path) / "tenant.key", [bytes(range(16))]
    with pytest.raises(Failure, match="gone to another enclave"):
        transmit_keys.claim(key_file, sent, b"\2" * 8)
    transmit_keys.claim(key_file, sent, b"\1" * 8)


@pytest.mark.quick
def test_signed_rule_sets_load(click, stored):
    paths = sorted(stored.glob("rule-sets/*.signed"))
    for path in paths:
        state = click.read(f"{PACKAGE}Idle -> it :: {KINDS[path.stem][0]}({path}) -> Discard", ["it.rules"], "-q")
        assert json.loads(state["it.rules"])["ready"] and json.loads(state["it.rules"])["version"] == 1
    assert len(paths) == 8


def test_an_encrypted_rule_set_is_signed_anew_for_hardware_with_its_rules_unchanged(installation, stored, tmp_path):
    key = keys.read_tenant_key(copy(stored, tmp_path) / "tenant.key")
    run(installation, tmp_path, "rules", "sign", "encrypted.signed", "--out", "new.signed")
    (tmp_path / "plain.rules").write_text("allow tcp port 443\n")
    compiled = compile_file(tmp_path / "plain.rules")[1].body
    for name, simulated in (("encrypted.signed", True), ("new.signed", False)):
        content = (tmp_path / name).read_bytes()
        assert read_stored(key, content, [CertificateScope(0, simulated)]) == ("firewall rules", compiled, True)
        with pytest.raises(Failure, match="encrypted for another"):
            read_stored(key, content, [CertificateScope(0, not simulated)])


def test_a_published_configuration_opens_whole_and_no_changed_byte_does(stored):
    content = (stored / "staff.config").read_bytes()
    tenant, name = content[len(configuration.LABEL) + 2 :][:32], "staff@198.51.100.1"
    read = configuration.read(content, tenant, name)
    assert [stage.name for stage in read.rule_sets] == ["first", "second"]
    assert [version for version, _ in read.deadlines][-1] == read.version
    for place in range(len(content)):
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]):
            with pytest.raises(ValueError):
                configuration.read(damaged, tenant, name)


@pytest.mark.quick
def test_the_shipped_graph_carries_traffic(lab, driver, backend, stored):
    graph = (stored / "configs/gateway.click").read_text()
    left, right = two_sites(lab)
    with left.start(driver, backend, graph, right), right.start(driver, backend, graph, left):
        assert "1 received" in left.host.start("ping -n -c 1 -W 5 10.2.0.2").communicate(timeout=30)[0]


def test_a_generated_graph_is_swapped_in_and_carries_traffic(lab, installation, strongswan, driver, stored):
    testbed = SiteTestbed(lab, installation, driver, installation.backend())
    testbed.join()
    testbed.gateway_namespace.run("ip link set eth0 mtu 1400 address 02:fc:00:00:00:01")  # as where it was written
    testbed.gateway_namespace.run("ip link set eth1 address 02:fc:00:00:00:02")
    testbed.connect()
    graph = f"define($INSIDE_MAC 02:fc:00:00:00:02);\n{(stored / 'generated.click').read_text()}"
    (testbed.gateway.folder / "old.click").write_text(graph)
    testbed.gateway.enclavegw("swap", "old.click", "--run-dir", "run")
    with testbed.gateway.router() as router:
        assert "ARPQuerier" in router.read("config")
    testbed.echo().wait()
