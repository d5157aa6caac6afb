"""The files of a tenant and its operator: keys, measurements, the two halves of a site file, and sealed state."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest

from enclavegw import Failure, generate
from enclavegw.provisioning.sealed import SealedFile, SealedState
from enclavegw.site.credentials import guessable, read_shared_key
from enclavegw.site.reader import read_site
from enclavegw.tenant import keys, manifest, measurement
from enclavegw.transaction import Transaction
from harness.cloud import operator_tables
from harness.saving import SAVED
from harness.testbed import KEY, TUNNEL, toml

pytestmark = pytest.mark.quick

ACME = {"public_key": "ed25519:" + "ab" * 32}
OTHER = {"public_key": "ed25519:" + "cd" * 32, "outside_address": "198.51.100.2", "inside.vlan": 2}
RELAY = TUNNEL | {"action": "relay"}


def test_keygen_makes_private_files_and_overwrites_none(enclavegw, tmp_path):
    public = enclavegw("keygen", "tenant.key").stdout
    assert enclavegw("keygen", "--psk", "psk").returncode == 0
    made = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert not guessable(read_shared_key(tmp_path / "psk"))
    command = ["openssl", "pkey", "-in", tmp_path / "tenant.key", "-pubout", "-outform", "DER"]
    assert public == f"ed25519:{subprocess.check_output(command)[-32:].hex()}\n"
    assert enclavegw("keygen", "--show", "tenant.key").stdout == public
    for arguments in (["tenant.key"], ["--psk", "psk"]):
        assert "never overwritten" in enclavegw("keygen", *arguments).stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == made


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_key_and_measurements_read_the_same_however_they_were_saved(installation, folder, save):
    key, measured = keys.create_tenant_key(folder.path / "tenant.key"), measurement.measure(installation.images)
    folder.write("copy.key", save((folder.path / "tenant.key").read_text()))
    folder.write("measurements", save(measurement.to_text(measured)))
    assert keys.read_tenant_key(folder.path / "copy.key").public_key() == key.public_key()
    assert measurement.read_measurements([folder.path / "measurements"]) == measured


def test_files_of_a_later_format_are_refused(folder):
    keys.create_tenant_key(folder.path / "tenant.key")
    folder.write("tenant.key", (folder.path / "tenant.key").read_text().replace("format 1", "format 2"))
    folder.write("measurements", "version = 2")
    with pytest.raises(Failure, match="later release"):
        keys.read_tenant_key(folder.path / "tenant.key")
    with pytest.raises(Failure, match="later release"):
        measurement.read_measurements([folder.path / "measurements"])


def test_no_image_depends_on_the_folder_that_it_was_built_in(installation):
    images = [path for path in installation.images.rglob("*.so") if "proxy" not in path.name]
    assert len(images) >= 2
    for image in images:
        assert bytes(installation.prefix.parent) + b"/" not in image.read_bytes(), image


def test_measure_agrees_with_the_sdks_signing_tool(installation, enclavegw, tmp_path):
    if reason := installation.why_not("sgx-sim"):
        pytest.skip(f"backend sgx-sim: {reason}")
    sdk = subprocess.check_output(
        ["sh", "-c", '. ./config.sh && printf %s "$sdk"'], cwd=installation.prefix, text=True
    )
    printed = enclavegw("measure").stdout
    for image in installation.images.rglob("*.sgx.*signed.so"):
        command = [Path(sdk, "bin/x64/sgx_sign"), "dump", "-enclave", image, "-dumpfile", tmp_path / "dump"]
        subprocess.run(command, check=True, capture_output=True)
        digest = re.search(r"enclave_hash\.m:((?:\s+0x\w\w){32})", (tmp_path / "dump").read_text())[1]
        assert bytes.fromhex(digest.replace("0x", "")).hex() in printed.partition("[sgx-sim]")[0]


def test_the_operator_reads_no_credential_even_from_a_whole_file(folder):
    folder.write(
        "site.toml", toml(operator_tables(acme=ACME, other=OTHER) | {"tunnel.t": TUNNEL | {"psk_file": "absent"}})
    )
    host = generate.read_plan(folder.file)
    assert [tenant.name for tenant in host.tenants] == ["acme", "other"]
    assert "10.2.0.0" not in generate.graph(host) + str(generate.settings(host))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"tenant.other": OTHER | ACME}, "public_key: tenant acme has this key too"),
        ({"tenant.other": OTHER | {"outside_address": None}}, "tenant acme has this address too"),
        ({"tenant.other": OTHER | {"inside.vlan": None}}, "each needs a vlan or an interface of its own"),
        ({"tenant.other": OTHER | {"inside.vlan": 4095}}, "vlan: expected"),
        ({"tenant.ACME": OTHER}, "a name too like it"),
        ({'tenant."a); Discard("': OTHER}, "expected"),
        ({"tenant.acme": {"public_key": "ed25519:abc"}}, "public_key: expected"),
        ({"tenant.acme": ACME | {"max_tunnels": 1}}, "they count as 2; max_tunnels of tenant acme is 1"),
        ({"provisioning": {"address": "10.1.0.1"}}, "the router, which has this one, speaks no TCP"),
        ({"provisioning": {"address": "10.1.0.2:70000"}}, "address: expected"),
        ({"endpoint.vm": {"address": "10.1.0.1"}}, "not the gateway's"),
        ({"endpoint.vm": {"address": "10.9.0.1"}}, "the inside needs a gateway"),
        ({"endpoint.two": {"address": "10.1.0.11"}}, "endpoint vm has it too"),
        ({"endpoint.vm": {"address": "10.1.0.11", "token_file": "weak"}}, "the token could be guessed"),
        ({"endpoint.vm": {"address": "10.1.0.11", "token_file": "key"}}, "so it lies on a VM"),
        ({f"endpoint.{n}": {"address": f"10.1.0.{n}", "token_file": "key"} for n in (7, 8)}, "could pose as"),
        ({"tenant.acme": {"public_key": "0" * 64}}, "this is the sample's"),
        ({"tenant.acme": OTHER}, "none has your key"),
        ({"tunnel.t": RELAY | {"endpoints": ["mv"]}}, "there is no [endpoint.mv]"),
        ({"tunnel.t": TUNNEL | {"endpoints": ["vm"]}}, "the host would see the plaintext"),
        ({"tunnel.t": TUNNEL}, "endpoint vm is in local_subnets, so expected an action"),
        ({"tunnel.t": RELAY | {"esp": "null-sha256"}}, "relay would hide nothing"),
        (
            {"tunnel.u": RELAY | {"peer": "198.51.100.8", "remote_subnets": "10.2.7.0/24"}},
            "overlap those of tunnel t",
        ),
        ({"policy": {"version": 0}}, "version: expected"),
        ({"policy": {"seal": "perhaps"}}, "seal: expected"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_mistake_gets_its_line_and_cause(folder, tables, message):
    folder.write("weak", "secret")
    usual = operator_tables(acme=ACME) | {"tunnel.t": RELAY, "endpoint.vm": {"address": "10.1.0.11"}}
    folder.write("site.toml", toml(usual | tables))
    with pytest.raises(Failure, match=rf"site\.toml:\d+: .*{re.escape(message)}"):
        read_site(folder.file, b"\xab" * 32)


STATE = SealedState(b"\xab" * 32, "198.51.100.1", '{"tunnels": []}', b"state", b"record")


def write(file, sealed):
    with Transaction() as change:
        file.prepare(change, sealed)
        change.commit()


def test_any_damage_to_sealed_state_is_refused(tmp_path):
    file = SealedFile(tmp_path / "state")
    write(file, STATE)
    whole = file.path.read_bytes().rstrip()
    assert file.read(STATE.tenant, STATE.gateway) == STATE
    with pytest.raises(Failure, match="another tenant's"):
        file.read(bytes(32), STATE.gateway)
    with pytest.raises(Failure, match="it is for gateway 198"):
        file.read(STATE.tenant, "198.51.100.2")
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            file.path.write_bytes(damaged)
            with pytest.raises(Failure, match=r"it is damaged|from a later release"):
                file.read(STATE.tenant, STATE.gateway)


def test_a_full_disk_leaves_the_old_state_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = SealedFile(tmp_path / "state")
    write(file, STATE)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Failure, match="No space"):
        write(file, SealedState(STATE.tenant, STATE.gateway, "", b"new", KEY.encode()))
    assert file.read(STATE.tenant, STATE.gateway) == STATE and list(tmp_path.iterdir()) == [file.path]


def test_a_policys_version_rises_though_the_clock_is_set_back(monkeypatch):
    before = manifest.new_version()
    monkeypatch.setattr("time.time_ns", lambda: (before - 86_400_000) * 10**6)
    assert before < manifest.new_version() < manifest.new_version()
