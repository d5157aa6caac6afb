"""The benchmarks' machinery, with no time asserted."""

import json
import subprocess
import sys

from bench.report import Report, markdown


def test_a_report_judges_each_figure_and_fills_the_page(tmp_path):
    (tmp_path / "performance.md").write_text(
        "".join(f"{name}:\n<!-- {name} -->\nstale\n<!-- end -->\n" for name in ("machine", "targets", "absent"))
    )
    report = Report("Two cores.")
    report.target("both reach it", [1.3, 1.5], least=1.3)
    report.target("under a ceiling", 49.0, most=50)
    assert report.conclude()
    report.target("one falls short", [1.5, 1.2999], least=1.3)
    report.target("over a ceiling", 51.0, most=50)
    assert not report.conclude()

    report.write(tmp_path)
    record, page = (
        json.loads((tmp_path / "performance.json").read_text()),
        (tmp_path / "performance.md").read_text(),
    )
    assert [one["met"] for one in record["targets"]] == [True, True, False, False]
    assert "stale" not in page and page.count("missed") == 2 and "Two cores." in page and "Not measured" in page


def test_the_page_has_the_figures_of_the_record(pytestconfig):
    docs = pytestconfig.rootpath / "docs"
    page = (docs / "performance.md").read_text()
    for name, table in json.loads((docs / "performance.json").read_text())["tables"].items():
        assert f"<!-- {name} -->\n{markdown(table)}\n<!-- end -->" in page


def test_the_benchmark_elements_get_their_packets_back(pytestconfig):
    """Each experiment fails unless they are whole, in order and uncopied; the second with librte_ipsec's ESP."""
    script = """
import esp, graph, rig
from enclavegw.installation import Installation
installation = Installation.find()
bench = esp.Bench(installation)
plans = [bench.tunnel(sas=3) | {"FLOWS": 3}, {"PEER": rig.PEER, "SUITE": esp.CBC, "TUNNELS": 3, "FLOWS": 3}]
with bench.start() as router:
    print([len(esp.timer(router, plan | {"PACKETS": 64}, 0)()) for plan in plans])
with graph.Gateway(installation, installation.driver(), graph.FREE, esp.CBC) as gateway:
    print(gateway.flat_out(64)[-1])
"""
    test, tools = (pytestconfig.rootpath / folder for folder in ("test", "tools"))
    path = [str(folder) for folder in (test / "bench", test, tools)]
    result = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path += {path}{script}"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.stdout.splitlines() == ["[2, 2]", "256.0"], result.stderr
