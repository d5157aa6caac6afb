"""The commands that need no running gateway."""

import json
import os
import re
import shlex
import subprocess
from ipaddress import IPv4Interface
from xml.etree import ElementTree

import pytest

from enclavegw import cli
from enclavegw.commands.examples import EXAMPLES
from enclavegw.devices import Side
from enclavegw.graphs import flat
from enclavegw.operating.doctor import Doctor
from harness.esp import Sa
from harness.graphs import PACKAGE
from harness.testbed import KEY, site_text


def test_every_example_in_the_help_is_a_valid_command_line():
    parser = cli.make_parser()
    for name, examples in EXAMPLES.items():
        for example in examples:
            words = [word for word in shlex.split(example) if word[0] != ">" and word != "--help"]
            assert parser.parse_args(words).command == (name or words[0])


def test_init_writes_a_valid_file_whose_comments_work_and_overwrites_nothing(enclavegw, tmp_path):
    assert "edit these, which are samples" in enclavegw("init").stdout
    site, key = tmp_path / "site.toml", (tmp_path / "head-office.psk").read_text()
    before = enclavegw("check", "--strict")
    assert before.returncode == 0 and "esp_lifetime     1h" in before.stdout and key.strip() not in before.stdout
    site.write_text(re.sub(r"(?m)^# ((ike|esp|start)\w* = )", r"\1", site.read_text()))
    assert enclavegw("check", "--strict").stdout == before.stdout
    assert "is not overwritten" in enclavegw("init", "other.toml").stderr
    assert (tmp_path / "head-office.psk").read_text() == key and not (tmp_path / "other.toml").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--peer", '1.2.3.4"\n[tunnel.x]'],
        ["--name", "a]\n[b"],
        ["--inside", "eth1); Discard(=10.1.0.1/24"],
        ["--outside", "eth0=10"],
    ],
)
def test_init_writes_nothing_for_a_bad_value(enclavegw, tmp_path, arguments):
    result = enclavegw("init", *arguments)
    assert result.returncode == 1 and "expected" in result.stderr and list(tmp_path.iterdir()) == []


def test_check_fails_on_a_mistake_and_when_strict_on_a_warning(enclavegw, folder):
    folder.write("site.toml", site_text({"t": {"esp_lifetme": "1h"}}))
    assert (
        "site.toml:15: tunnel.t.esp_lifetme: unknown key; did you mean esp_lifetime?" in enclavegw("check").stderr
    )
    folder.read()
    (folder.path / "key").chmod(0o644)
    result = enclavegw("check", "--json")
    assert result.returncode == 0 and "chmod 600" in json.loads(result.stdout)["warnings"][0]
    assert enclavegw("check", "--strict").returncode == 1 and KEY not in result.stdout


@pytest.mark.parametrize(
    "command", ["status", "apply", "rekey t", "read list", "write stop", "graph", "swap --generated"]
)
def test_with_no_gateway_each_says_where_it_looked(enclavegw, tmp_path, command):
    result = enclavegw(*command.split(), "--run-dir", ".")
    assert result.returncode == 1 and f"is not running in {tmp_path}" in result.stderr


def test_the_shell_completes_commands_and_options(installation):
    script = """eval "$(enclavegw completion bash)"; COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
        $(complete -p enclavegw | grep -o '_python_argcomplete\\w*') enclavegw; echo ${COMPREPLY[*]}"""
    environment = os.environ | {"PATH": f"{installation.prefix}/bin:{os.environ['PATH']}"}
    for line, word in (("enclavegw peer", "peer-config"), ("enclavegw status --w", "--watch")):
        assert (
            subprocess.check_output(["bash", "-c", script, "bash", line], env=environment, text=True).strip()
            == word
        )


def test_a_picture_marks_the_enclaves_and_shows_no_key(enclavegw, driver, tmp_path):
    sa = Sa()
    text = f"""{PACKAGE} esp :: EnclaveESP; {sa.sender()} // a -> b; (
        Idle -> box :: {{ input -> e :: EnclaveESPEncap(esp) -> output;
            e[1] -> Classifier(0/45) -> Discard }} -> Discard"""
    (tmp_path / "my graph.click").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert enclavegw("graph", "my graph.click", "-o", "out.svg", "--driver", driver.name).returncode == 0
    picture = ElementTree.parse(tmp_path / "out.svg")
    nodes = [" ".join(one.itertext()).split()[1:] for one in picture.iterfind(".//{*}g[@class='node']")]
    assert ["esp", "EnclaveESP"] in nodes and ["e", "EnclaveESPEncap"] in nodes and len(nodes) == 7
    assert (
        len(picture.findall(".//{*}g[@class='edge']")) == 6 and len(picture.findall(".//*[@fill='#7fc97f']")) == 1
    )
    assert sa.key.hex() not in (tmp_path / "out.svg").read_text()
    (tmp_path / "bad.click").write_text("Idle ->\n-> ;")
    assert re.search(r"bad.click:\d: syntax error", enclavegw("graph", "bad.click", "--driver", driver.name).stderr)


def test_a_library_beside_a_graph_is_found(fastclick, tmp_path):
    (tmp_path / "a b.click").write_text("elementclass Sink { input -> Discard }")
    (tmp_path / "graph").write_text('require(library "a b.click"); Idle -> Sink')
    assert sorted(flat.expand(flat.read_text(tmp_path / "graph"), fastclick, "").classes.values()) == [
        "Discard",
        "Idle",
    ]


def test_both_drivers_expand_a_graph_alike(installation, fastclick, miniclick):
    text = (installation.configs / "gateway.click").read_text()
    one, other = (flat.expand(text, driver, "graph") for driver in (fastclick, miniclick))
    assert one.classes == other.classes and sorted(one.connections) == sorted(other.connections)


def test_doctor_gives_the_cure_for_a_machine_that_lacks_things(installation, tmp_path):
    device = tmp_path / "sys/bus/pci/devices/0000:3b:00.0"
    for folder in (device, tmp_path / "proc"):
        folder.mkdir(parents=True)
    sides = {
        name: Side(at, IPv4Interface("192.0.2.1/24"), None, None, None)
        for name, at in (("outside", "3b:00.0"), ("inside", "3b:00.1"))
    }

    def errors(flags, pages, driver):
        (tmp_path / "proc/cpuinfo").write_text(f"flags\t\t: {flags}\n")
        (tmp_path / "proc/meminfo").write_text(f"HugePages_Free:  {pages}\nHugepagesize:  2048 kB\n")
        (device / "driver").unlink(missing_ok=True)
        (device / "driver").symlink_to(f"../../drivers/{driver}")
        findings = list(Doctor(installation, sides, tmp_path).examine())
        assert all(one.cure for one in findings if one.level != "ok")
        return {one.subject: one.cure for one in findings if one.level == "error"}

    cures = errors("sse4_2", 0, "ixgbe")
    assert set(cures) == {"CPU", "huge pages", "outside", "inside"}
    assert (
        cures["huge pages"] == "sysctl vm.nr_hugepages=512" and "--bind=vfio-pci 0000:3b:00.0" in cures["outside"]
    )
    assert "iommu" in errors("aes pclmulqdq sse4_2", 512, "vfio-pci")["outside"]
    (device / "iommu_group").touch()
    assert set(errors("aes pclmulqdq sse4_2", 512, "vfio-pci")) == {"inside"}
