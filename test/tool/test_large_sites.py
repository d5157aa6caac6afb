"""What makes a large site quick changes no answer."""

import argparse
import tomllib
from importlib import import_module
from itertools import product

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tabulate import tabulate

from enclavegw import cli, generate, terminal, values
from enclavegw.operating import metrics
from enclavegw.site import effective, toml_parts
from harness.testbed import KEY, site_text

pytestmark = pytest.mark.quick


def test_each_command_is_listed_with_the_module_that_has_it():
    for name, listed in cli.COMMAND_MODULES.items():
        commands = argparse.ArgumentParser().add_subparsers()
        import_module(f"enclavegw.commands.{name}").register(commands)
        assert tuple(commands.choices) == listed


def test_a_table_is_laid_out_as_tabulate_lays_it_out():
    rows = [
        {"TUNNEL": "head-office", "STATE": "\033[32mup\033[0m", "ERROR": ""},
        {"TUNNEL": "b", "STATE": "connecting", "ERROR": "x"},
    ]
    cells = [list(row.values()) for row in rows]
    for headings, given in (("keys", rows), ((), cells)):
        assert terminal.table(headings, given) == tabulate(given, headings, "plain", disable_numparse=True)


def test_prometheus_reads_any_label_back():
    name = 'a"b\\n\nc'
    status = {"problems": [], "tunnels": [], "endpoints": [], "clients": [], "drops": {name: {"no_sa": 2**40}}}
    *_, family = text_string_to_metric_families("".join(metrics.families(status)))
    assert [(one.labels, one.value) for one in family.samples] == [({"element": name, "reason": "no_sa"}, 2**40)]


def test_a_remembered_value_is_not_taken_for_one_of_another_type():
    assert values.subnets(["10.1.0.0/16"]) == values.subnets("10.1.0.0/16")
    for wrong in ([["10.1.0.0/16"]], {"10.1.0.0/16": 1}, [], 7):
        with pytest.raises(ValueError):
            values.subnets(wrong)


def test_a_second_reading_sees_a_new_key_and_a_new_spelling(tmp_path):
    def read(key, remote_id):
        (tmp_path / "key").write_text(key)
        (tmp_path / "site.toml").write_text(site_text({"t": {"remote_id": remote_id}}))
        return generate.read_plan(tmp_path / "site.toml")

    first = read(KEY, "peer.example")
    assert effective.changes(first, read(KEY, "peer.example")) == []
    assert effective.changes(first, read(KEY[::-1], "peer.example")) == ["~ tunnel.t: other credentials"]
    assert effective.changes(first, read(KEY, "@peer.example")) == [
        "~ tunnel.t.remote_id: peer.example -> @peer.example"
    ]


def test_parsing_a_tunnel_at_a_time_gives_what_one_parse_gives():
    def outcome(parse, text):
        try:
            return repr(parse(text))
        except tomllib.TOMLDecodeError as error:
            return str(error)

    pieces = ["[tunnel.a]", "[tunnel.b]", "[tunnel.a.c]", "[tunnel]", "[router]", "[[tunnel.b]]"]
    pieces += ["tunnel.a.x = 1", "x = 1", 'y = """', '"""']
    for lines in product(pieces, repeat=4):
        text = "\n".join(lines)
        assert outcome(toml_parts.parse, text) == outcome(tomllib.loads, text)
