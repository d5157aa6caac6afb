"""Fuzz targets for the files that people write, under Atheris:  parsers.py TARGET [libFuzzer's options]

Each input is a file's bytes, for rules after one that chooses the kind. Only a Failure may come of it."""

import re
import shlex
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from enclavegw import Failure, generate, rules
from enclavegw.importing import importer
from enclavegw.site import reader

KINDS = sorted(rules.KINDS)


def site(path, content):
    path.write_bytes(content)
    with suppress(Failure):
        generate.graph(generate.read_plan(path))
    reader.read_sites(path)


def rule_text(path, content):
    path.write_bytes(content[1:])
    rules.compile_file(path, KINDS[sum(content[:1]) % len(KINDS)])


def swanctl(path, content):
    """It takes every format that `import` reads. After a form feed comes an ipsec.secrets."""
    conf, _, secrets = content.partition(b"\f")
    path.write_bytes(conf)
    path.with_suffix(".secrets").write_bytes(secrets or b': PSK "key"')
    importer.read(path)


TARGETS = {one.__name__: one for one in (site, rule_text, swanctl)}


def prepare(folder):
    for name in ("key", "a.token"):
        (folder / name).touch(0o600)
        (folder / name).write_text("0x" + bytes(range(7, 250, 8)).hex())


def run(target, folder, content):
    """No input may name a file outside the folder, or have a name looked up."""
    if target != "rule_text" and re.search(rb"""(^|["'=\s~])/|\.\.|\\[uUx]|\0|^\xff\xfe|^\xfe\xff""", content):
        return
    with mock.patch("socket.getaddrinfo", side_effect=OSError(0, "none")), suppress(Failure):
        TARGETS[target](folder / "input", content)


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        again = shlex.join([sys.executable, *sys.argv[:2]])  # libFuzzer starts this through a shell, to merge
        atheris.Setup([again, *sys.argv[2:]], lambda content: run(sys.argv[1], Path(scratch), content))
        atheris.Fuzz()
