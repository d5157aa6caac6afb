"""The version, and the order of the Debian packages."""

import os
import re
import shutil
import subprocess
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest

from enclavegw import __version__

ROOT = Path(__file__).resolve().parents[2]
FIRST_RELEASE = "0.1.0"  # of 72bf27f

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-parsechangelog"), reason="dpkg-dev is not installed")


def git(folder, *arguments):
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_COMMITTER_DATE": "2026-01-01T00:00Z",
    }
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=environment, check=True, capture_output=True)


def package_version(source):
    changelog = subprocess.check_output([source / "scripts/deb-changelog"])
    result = subprocess.run(["dpkg-parsechangelog", "-l-", "-SVersion"], input=changelog, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode().strip()


@pytest.fixture
def source(tmp_path):
    for name in ("scripts/deb-changelog", "packaging/changelog"):
        (tmp_path / "source" / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


def test_every_file_names_the_same_version(source):
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == __version__
    assert re.search(r"\bversion: '(.*)'", (ROOT / "meson.build").read_text())[1] == __version__
    assert f"\nversion: {__version__}\n" in (ROOT / "packaging/helm/enclavegw/Chart.yaml").read_text()
    assert package_version(source) == __version__


def test_the_version_is_compiled_into_no_enclave():
    files = [ROOT / "meson.build", *(it for name in ("enclaves", "programs") for it in (ROOT / name).rglob("*"))]
    assert not [it for it in files if it.is_file() and re.search(rb"project_version|vcs_tag", it.read_bytes())]


def test_each_commit_and_each_release_sorts_above_those_before_it(source):
    versions = [FIRST_RELEASE, package_version(source)]
    git(source, "init")
    for _ in range(11):  # past the step from one digit to two, and all in the same second
        git(source, "commit", "--allow-empty", "--message", "Change")
        versions.append(package_version(source))
    shutil.rmtree(source / ".git")
    changelog = source / "packaging/changelog"
    changelog.write_text(changelog.read_text().replace(__version__, re.sub(r"\d+$", r"\g<0>1", __version__), 1))
    versions.append(package_version(source))
    for earlier, later in pairwise(versions):
        assert subprocess.run(["dpkg", "--compare-versions", earlier, "lt", later]).returncode == 0, versions


def test_a_shallow_clone_and_a_tree_inside_another_repository_have_the_plain_version(source, tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "--message", "Another project")
    assert package_version(source) == __version__
    git(source, "init")
    git(source, "add", ".")
    for _ in range(2):
        git(source, "commit", "--allow-empty", "--message", "Change")
    git(tmp_path, "clone", "--depth=1", source.as_uri(), "shallow")
    assert package_version(tmp_path / "shallow") == __version__ != package_version(source)
