"""Runs the Helm chart in a real cluster against strongSwan, and changes the cluster under traffic. It fails if a
tenant that is left alone loses a datagram, or if one that is moved is not back in time. It needs root."""

import argparse
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(ROOT / "test"), str(ROOT / "tools")]

# ruff: noqa: E402
from tabulate import tabulate

from cluster.bring_up import start_cluster, this_release
from cluster.guide import follow_guide
from cluster.isolation import run_isolated
from cluster.programs import LOGS, run
from cluster.scenario import RESPONDING, Scenario
from enclavegw import Failure
from enclavegw_lab.namespaces import Lab

TENANTS, MOST_TENANTS, BATCH = 20, 50, 4
HEADINGS = ("Change", "Tenants", "Back after ready, s", "Without traffic, s", "Lost by the others")


def inside(tenants: int, batch: int) -> int:
    nodes = start_cluster()
    print(f"The cluster has {len(nodes)} nodes.", flush=True)
    try:
        follow_guide(this_release(), nodes[-1].name)
        print("The guide works as it is written.", flush=True)
        with Lab() as lab:
            scenario = Scenario(lab, nodes, tenants)
            try:
                scenario.run(batch)
            finally:
                print(f"\n{tabulate(scenario.rows, HEADINGS, 'pipe', disable_numparse=True)}\n")
                print(*(f"FAILED: {problem}\n" for problem in scenario.problems), sep="", end="")
    finally:
        (LOGS / "objects.log").write_text(run("kubectl", "get", "pods,events", "--all-namespaces", "--output=wide"))
        for node in nodes:
            node.save_logs()
    return int(bool(scenario.problems))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=TENANTS, help=f"default: {TENANTS}")
    parser.add_argument("--batch", type=int, default=BATCH, help=f"tenants that get a new image at once: {BATCH}")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not RESPONDING <= arguments.tenants <= MOST_TENANTS:
        parser.error(f"--tenants: expected {RESPONDING} to {MOST_TENANTS}")
    if arguments.batch < 1:
        parser.error("--batch: expected 1 or more")
    try:
        if arguments.inside:
            return inside(arguments.tenants, arguments.batch)
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
        status = run_isolated([sys.executable, "-B", Path(__file__).resolve(), "--inside", *sys.argv[1:]], LOGS)
        print(f"{'Failed' if status else 'Passed'}. The logs are in {LOGS}.")
        return status
    except Failure as failure:
        print(f"FAILED: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
