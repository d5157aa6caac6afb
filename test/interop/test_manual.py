"""The example in the README runs as it stands, and the pages agree with the tree."""

import os
import re
import runpy
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from enclavegw_lab.charon import Charon
from enclavegw_lab.cloud_vm import CloudVm
from harness.guides import ROOT, blocks

pytestmark = pytest.mark.quick

CITATION = re.compile(r"trust[\s/#]+rules?((?:[\s/#]+(?:and[\s/#]+)?\d+,?)+)", re.IGNORECASE)  # over lines too


def run_script(installation, script, folder, wrapper):
    environment = os.environ | {
        "PATH": f"{installation.prefix}/bin:{os.environ['PATH']}",
        "ENCLAVEGW_RUN_DIR": "run",
    }
    with subprocess.Popen(
        [*wrapper, "bash", "-ec", f"{script}\nwait"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=90)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    return output


@pytest.mark.usefixtures("strongswan")
def test_the_readme_gets_a_tunnel_up(lab, installation, tmp_path_factory):
    cloud, folder, (_, preparing, running) = CloudVm(lab), tmp_path_factory.mktemp("r"), blocks("README.md", "sh")
    run_script(installation, preparing, folder, cloud.vm.wrapper)
    charon = lab.enter_context(Charon(installation, cloud.peer))
    charon.configure((folder / "peer.conf").read_text())
    charon.start()
    output = run_script(installation, f"{running}kill $!", folder, cloud.vm.wrapper)
    assert re.search(r"^head-office +up +198.51.100.7", output, re.MULTILINE)


def test_plain_make_builds():
    planned = subprocess.run(
        ["make", "--print-data-base", "--dry-run", "clean"], cwd=ROOT, capture_output=True, text=True
    )
    assert "\n.DEFAULT_GOAL := all\n" in planned.stdout


def test_make_demo_installs_the_dot_that_the_tutorial_needs(tmp_path):
    """With no dpkg-query on its PATH, the script only names its packages."""
    jobs = re.search(r"^demo: JOBS = (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    named = subprocess.check_output([ROOT / "scripts/packages", *jobs], env={"PATH": tmp_path}, text=True)
    assert "graphviz" in named.split()


def test_every_trust_rule_that_the_sources_cite_is_in_the_threat_model():
    section = (ROOT / "docs/security.md").read_text().partition("\n## The trust rules\n")[2].partition("\n## ")[0]
    listed = [int(number) for number in re.findall(r"^(\d+)\. \*\*", section, re.MULTILINE)]
    assert listed == list(range(1, len(listed) + 1))
    folders = [folder for folder in ROOT.iterdir() if folder.name != "build" and not folder.name.startswith(".")]
    cited = {
        int(number): path
        for folder in folders
        for path in folder.rglob("*")
        if path.suffix in (".cc", ".hh", ".h", ".edl", ".py")
        for numbers in CITATION.findall(path.read_text())
        for number in re.findall(r"\d+", numbers)
    }
    assert cited and not {number: path for number, path in cited.items() if number not in listed}


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}


def test_the_element_reference_is_that_of_the_headers():
    manual = runpy.run_path(ROOT / "scripts/manual.py")
    assert (ROOT / "docs/elements.md").read_text() == manual["reference"](), "run scripts/manual.py"
    classes = re.findall(
        r'class_name\(\) const override \{ return "(\w+)"',
        "".join(map(Path.read_text, ROOT.glob("elements/*/*.hh"))),
    )
    assert set(classes) == set(manual["elements"]())


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (
                    page,
                    anchor,
                )
