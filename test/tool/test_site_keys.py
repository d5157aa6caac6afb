"""What follows from the declarations of the site file's keys."""

import runpy
import tomllib

import pytest

from enclavegw.site import effective, schema
from enclavegw.site.declaration import Section

pytestmark = pytest.mark.quick

SECTIONS = {name: one for name, one in vars(schema).items() if isinstance(one, Section)}


def test_the_manual_has_every_key_as_it_is_declared(pytestconfig):
    script = runpy.run_path(pytestconfig.rootpath / "scripts/site_keys.py")
    page = script["PAGE"].read_text()
    assert page == script["with_tables"](page), "run scripts/site_keys.py"
    assert [name for name in SECTIONS if f"site_keys.py: {name} " not in page] == []


@pytest.mark.parametrize("section", SECTIONS.values(), ids=SECTIONS)
def test_a_default_reads_back_as_the_manual_spells_it(section):
    for key in section:
        if key.default_toml:
            assert key.type.parse(tomllib.loads(f"it = {key.default_toml}")["it"]) == key.default


def test_a_key_is_read_and_shown_by_its_declaration(folder):
    shown = effective.tables_of(folder.read(esp_packets="5k", timeout=120))["tunnel.t"]
    assert (shown["esp_packets"], shown["timeout"], shown["keepalive"]) == ("5000", "2m", "20s")
    assert "esp_bytes" not in shown and "psk_file" not in shown
