"""All that fuzzing has found, again: the C++ targets under AddressSanitizer and UBSan."""

import os
import re
import subprocess

import pytest

from enclavegw_lab.cloud import has_programs
from fuzz import corpus, parsers


def replay(installation, target, *paths):
    command = [installation.prefix / "meson/test/fuzz/replay", *paths]
    environment = os.environ | {"ENCLAVEGW_FUZZ": target}
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=600)


@pytest.mark.parametrize("target", corpus.names())
def test_no_input_breaks_it(installation, tmp_path, target):
    paths = corpus.unpack(target, tmp_path / "inputs")
    assert paths
    if target in parsers.TARGETS:
        parsers.prepare(tmp_path)
        for path in paths:
            parsers.run(target, tmp_path, path.read_bytes())
        return
    if target == "sockets" and not has_programs(installation):
        pytest.skip("programs: this build is without lwIP")
    result = replay(installation, target, *paths)
    assert result.returncode == 0, result.stdout[-200:] + result.stderr
    assert len(result.stdout.splitlines()) == len(paths)


def test_each_target_has_inputs(installation):
    assert {*replay(installation, "").stdout.split(), *parsers.TARGETS, "sockets"} == set(corpus.names())


def test_the_target_for_ecalls_has_every_one(pytestconfig):
    interfaces = "".join(path.read_text() for path in (pytestconfig.rootpath / "enclaves").rglob("*.edl"))
    entries = re.search(r"entries\[\] = \{(.*?)\}", (corpus.FOLDER / "ecalls.cc").read_text(), re.DOTALL)[1]
    assert set(re.findall(r'"(\w+)"', entries)) == set(re.findall(r"public \w+ (\w+)\(", interfaces))
