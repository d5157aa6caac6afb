"""The image from `make image`, unpacked and entered with chroot. `make cluster` runs it under containerd."""

import json
import os
import shutil
import subprocess
import tomllib

import pytest

from enclavegw.processes import stop, wait_until
from harness.guides import ROOT

MOST_MEGABYTES = 32
SITE = """
[kernel]
public_address = "203.0.113.10"
[provisioning]
address = "203.0.113.10"
[tenant.acme]
public_key = "{key}"
"""
TUNNEL = """
[tunnel.t]
peer = "192.0.2.7"
local_subnets = "10.96.0.20"
remote_subnets = "10.2.0.0/16"
psk_file = "psk"
"""
ENTER = """
mount --bind -o ro "$0" "$0"
cd "$0"
mount --rbind /dev dev
mount --rbind /proc proc
mount --bind -o ro proc/sys proc/sys
mount --bind "$1" run
shift
exec chroot . "$@"
"""


@pytest.fixture
def bundle(installation, tmp_path):
    if not shutil.which("umoci"):
        pytest.skip("umoci is not installed")
    archive, layout = tmp_path / "image.tar", tmp_path / "layout"
    layout.mkdir()
    rootless = ["--rootless"] * (os.geteuid() != 0)
    for command in (
        ["/usr/bin/python3", "-B", ROOT / "scripts/image.py", installation.prefix, archive, "--tag=test"],
        ["tar", "-C", layout, "-xf", archive],
        ["umoci", "unpack", *rootless, f"--image={layout}:test", tmp_path / "bundle"],
    ):
        subprocess.run(command, check=True, timeout=300)
    return tmp_path / "bundle"


def test_the_image_is_small_and_has_all_that_a_tenants_gateway_needs(
    lab, installation, bundle, enclavegw, tmp_path
):
    root, process = bundle / "rootfs", json.loads((bundle / "config.json").read_text())["process"]
    assert process["user"]["uid"] == 65532
    has_sgx = (root / "usr/lib/enclavegw/esp.sgx.signed.so").exists()
    assert has_sgx or (tmp_path / "image.tar").stat().st_size < MOST_MEGABYTES * 1e6
    for package in ("libc6", "libpython3.11-stdlib", "nftables"):
        assert (root / "var/lib/dpkg/status.d" / package).exists()
        assert (root / "usr/share/doc" / package / "copyright").exists()
    assert "Intel Corporation" in (root / "usr/share/doc/enclavegw/third-party/libipsec-mb-dev").read_text()
    built, packed = (tomllib.loads(enclavegw("measure", *where).stdout)["soft"] for where in ([], [root / "usr"]))
    assert all(built[name] == packed[name] for name in ("esp", "ike", "function"))

    pod, run = lab.namespace(), tmp_path / "run"
    pod.ip("link set lo up", "address add 203.0.113.10/32 dev lo")
    run.mkdir()
    site = SITE.format(key=enclavegw("keygen", "tenant.key").stdout.strip())
    (run / "site.toml").write_text(site)
    (tmp_path / "site.toml").write_text(site + TUNNEL)
    enclavegw("keygen", "--psk", "psk")
    entry_point = process["args"][: process["args"].index("--") + 1]
    inside = [*pod.wrapper, "unshare", "--mount", "sh", "-ec", ENTER, root, run, *entry_point, "enclavegw"]
    environment = dict(one.split("=", 1) for one in process["env"])
    gateway = subprocess.Popen([*inside, "up", "/run/site.toml", "--backend=soft"], env=environment, text=True)
    lab.callback(stop, gateway)
    wait_until(lambda: gateway.poll() is not None or pod.run("ss -Hlt sport = 7500"), "the provisioning port")
    assert "provisioned" in pod.run(
        f"{installation.prefix}/bin/enclavegw provision {tmp_path}/site.toml --accept-simulated"
    )
    for command, shown in (("status", "acme/t"), ("read tenant_acme/esp.backend", "soft")):
        assert shown in subprocess.check_output([*inside, *command.split()], env=environment, text=True)
    stop(gateway)
    assert gateway.returncode == 0
