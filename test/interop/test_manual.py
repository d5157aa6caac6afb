"""The examples in the README and the tutorial run as they stand, and the pages agree with the tree."""

import os
import re
import runpy
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from enclavegw_lab.charon import Charon

ROOT = Path(__file__).resolve().parents[2]


def examples(page):
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_script(installation, script, folder, wrapper=()):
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
def test_the_readme_gets_a_tunnel_up(default_testbed, installation):
    testbed, (_, preparing, running) = default_testbed, examples("README.md")
    testbed.join()
    run_script(installation, preparing, testbed.gateway.folder, testbed.gateway_namespace.wrapper)
    charon = testbed.lab.enter_context(Charon(installation, testbed.peer))
    charon.configure((testbed.gateway.folder / "peer.conf").read_text())
    charon.start()
    output = run_script(
        installation, f"{running}kill $!", testbed.gateway.folder, testbed.gateway_namespace.wrapper
    )
    assert re.search(r"^head-office +up +198.51.100.7", output, re.MULTILINE)


def test_the_tutorial_ends_in_a_hot_swap(installation, driver, tmp_path_factory):
    script = "\n".join(examples("docs/tutorial.md"))
    if driver.name == "fastclick":
        script = script.replace("miniclick", f"CLICKPATH='{driver.package_folder}' '{driver.program}'")
    output = run_script(installation, script, tmp_path_factory.mktemp("t"))
    assert "counted.click is live" in output and '"seq":200' in output


def test_the_element_reference_is_that_of_the_headers():
    manual = runpy.run_path(ROOT / "scripts/manual.py")
    assert (ROOT / "docs/elements.md").read_text() == manual["reference"](), "run scripts/manual.py"
    classes = re.findall(
        r'class_name\(\) const override \{ return "(\w+)"',
        "".join(map(Path.read_text, ROOT.glob("elements/*/*.hh"))),
    )
    assert set(classes) == set(manual["elements"]())


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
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
