"""The Debian package, which `make install`'s script fills, and the wheel."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from enclavegw import __version__
from enclavegw.commands.examples import EXAMPLES
from enclavegw.tenant.measurement import measure

ROOT = Path(__file__).resolve().parents[2]


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_package_has_all_its_parts_and_runs_on_the_systems_python(installation, lab, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    output(ROOT / "scripts/deb", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    output("dpkg-deb", "--extract", package, root := tmp_path / "root")
    assert re.search(
        r"libipsec-mb\d.*librte-net-af-packet\d", output("dpkg-deb", "--field", package, "Depends"), re.DOTALL
    )
    assert (root / "usr/share/enclavegw/alerts.yml").read_text() == (ROOT / "packaging/alerts.yml").read_text()
    assert "Intel Corporation" in (root / "usr/share/doc/enclavegw/third-party/libipsec-mb-dev").read_text()
    assert not [path for path in root.rglob("*") if not path.resolve().is_relative_to(root)]
    version = output("dpkg-deb", "--field", package, "Version").strip()
    assert re.fullmatch(rf"{re.escape(__version__)}(\+git\d+\.[0-9a-f]+)?", version)
    assert measure(root / "usr/lib/enclavegw") == measure(installation.images)
    pages = {path.name for path in root.glob("usr/share/man/*/*")}
    assert pages > {f"enclavegw-{name}.1.gz" for name in EXAMPLES if name} | {"EnclaveESP.7.gz", "ikeagent.1.gz"}
    assert "The demo passed" in output(root / "usr/bin/enclavegw", "demo", "manual", cwd=tmp_path)

    units = list(root.glob("lib/systemd/system/*.service"))
    assert len(units) == 3
    for wanting in ("multi-user.target", "nftables.service"):
        assert (root / f"lib/systemd/system/{wanting}.wants/enclavegw-guard.service").is_file()
    for unit in units:
        text = unit.read_text()
        assert "\nUser=enclavegw\n" in text and "CAP_SYS_ADMIN" not in text and not re.search("@[A-Z]", text)
        if shutil.which("systemd-analyze"):
            unit.write_text(text.replace('"/usr/bin/', f'"{root}/usr/bin/'))
            assert output("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit) == ""

    # This comes last, and not in a test of its own, since the package takes half a minute to build.
    if not shutil.which("lintian"):
        pytest.skip("lintian is not installed")
    output("lintian", "--no-cfg", "--fail-on", "error,warning", package)


def test_the_wheel_has_the_tenants_commands_and_nothing_built(tmp_path):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    shutil.copytree(ROOT / "tools", source / "tools")
    shutil.copy(ROOT / "pyproject.toml", source)
    (source / "build/lib").mkdir(parents=True)
    (source / "build/lib/enclavegw.uo").touch()
    output(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
    output(*pip, "install", "--no-index", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    assert not list(tmp_path.glob("site/**/*.uo")) and not list(tmp_path.glob("site/enclavegw_*"))

    def enclavegw(*arguments):
        command = [sys.executable, tmp_path / "site/bin/enclavegw", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env={"PYTHONPATH": tmp_path / "site"}, capture_output=True, text=True
        )

    assert enclavegw("keygen", "tenant.key").stdout.startswith("ed25519:")
    assert enclavegw("init").returncode == enclavegw("generate", "--out", "out").returncode == 0
    assert "give --measurements FILE" in enclavegw("provision").stderr + enclavegw("attest").stderr
    assert "only the tenant's commands are here" in enclavegw("up").stderr
    assert "only the tenant's commands are here" in enclavegw("demo").stderr
