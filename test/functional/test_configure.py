"""./configure, run from a copy so that the real build is left alone."""

import shutil
import subprocess

import pytest

WITHOUT = ["--without-click", "--without-sgx-sdk", "--without-sgx-ssl"]
FEATURES = ["HAVE_BATCH", "HAVE_DYNAMIC_LINKING", "HAVE_DPDK", "HAVE_USER_MULTITHREAD"]


@pytest.fixture
def configure(pytestconfig, tmp_path):
    shutil.copy(pytestconfig.rootpath / "configure", tmp_path)
    return lambda *options: subprocess.run(["./configure", *options], cwd=tmp_path, capture_output=True, text=True)


def pretend_fastclick(folder, features):
    for name in ("bin/click", "include/click/config.h", "include/click/config-userlevel.h"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f"#define {feature} 1\n" for feature in features))


def test_help_names_the_options(configure):
    result = configure("--help")
    assert result.returncode == 0
    assert all(
        option in result.stdout for option in ("--prefix", "--with-click", "--with-sgx-sdk", "--with-sgx-ssl")
    )


def test_the_table_says_what_each_missing_part_costs(configure):
    rows = {line[:19].strip(): line for line in configure(*WITHOUT).stdout.splitlines()}
    assert "miniclick" in rows["FastClick"]
    assert "protects nothing" in rows["SGX SDK"]


@pytest.mark.parametrize("option", ["--with-click", "--with-sgx-sdk", "--with-sgx-ssl"])
@pytest.mark.parametrize(("path", "complaint"), [("/no/such/folder", "is not a folder"), ("/etc", "has no ")])
def test_a_wrong_path_is_an_error(configure, tmp_path, option, path, complaint):
    for words in ([f"{option}={path}"], [option, path]):
        result = configure(*words)
        assert result.returncode == 1
        assert f"{option}: {path} {complaint}" in result.stderr
    assert not (tmp_path / "build/config.sh").exists()


def test_an_unknown_option_is_an_error(configure):
    assert "unknown option --with-clik" in configure("--with-clik=/usr").stderr


def test_a_fastclick_that_cannot_load_packages_is_named(configure, tmp_path):
    pretend_fastclick(tmp_path / "static", set(FEATURES) - {"HAVE_DYNAMIC_LINKING"})
    assert "--disable-dynamic-linking" in configure("--with-click=static").stderr


def test_odd_paths_stay_text_and_are_remembered(configure, tmp_path):
    name = "it's $(odd) here"
    pretend_fastclick(tmp_path / name, FEATURES)
    assert configure(f"--with-click={name}", "--prefix", name).returncode == 0
    assert configure("--again").stdout.count(str(tmp_path / name)) == 2
