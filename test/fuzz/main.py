"""Runs the fuzz targets. A whole run rewrites test/fuzz/corpus, and the figures in docs/testing.md."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "test"), str(ROOT / "tools")]

# ruff: noqa: E402
from tabulate import tabulate

from fuzz import corpus, parsers
from harness.manual import fill_in

WORK = ROOT / "build/fuzz"
PROGRAMS = WORK / "test/fuzz"
LIMITS = ["-timeout=25", "-rss_limit_mb=4096", "-max_len=16384"]
SEEDING = "test/functional test/functions test/miniclick test/tool test/interop/test_scripted_peer.py"

# The sources that each is aimed at.
AIMS = {
    "esp": ["enclaves/esp/*bound.*", "enclaves/esp/[ctwf]*", "enclaves/wire/i[cp]*", "elements/ip/reassembly.*"],
    "ike_before": ["enclaves/ike/sa_init.cc", "enclaves/wire/ike/message.*", "ikeagent/machine/half_open_table.*"],
    "ike_after": [
        *(
            f"enclaves/ike/{name}.cc"
            for name in ("auth", "c[eh][ri]*", "en[cg]*", "exchanges", "i*", "rekey", "sig*")
        ),
        "enclaves/wire/ike/*",
    ],
    "channel": [
        "enclaves/common/[ce][hv]*",
        "enclaves/esp/delivered_sa.*",
        "enclaves/esp/sa_installer.*",
        "enclaves/features/endpoints/gateway_channel.*",
        "enclaves/function/migration.*",
        "enclaves/client/[cs]*",
    ],
    "policy": ["enclaves/ike/policy.*", "enclaves/features/*/policy.*"],
    "sealed": ["enclaves/common/provisioning.*"],
    "rules": [
        "enclaves/function/kinds/*",
        "enclaves/function/inspection/ids_rules.*",
        "enclaves/function/rule_scope.hh",
    ],
    "headers": [
        f"enclaves/function/kinds/{name}*" for name in ("bridge", "ether", "firewall", "ip_", "load", "rate")
    ],
    "ids": [
        "enclaves/function/kinds/ids.cc",
        "enclaves/function/inspection/[acefhlmprstw]*",
        "enclaves/function/inspection/dns.hh",
        "enclaves/function/inspection/in*",
    ],
    "analyzer": ["enclaves/function/kinds/analyzer.cc", "enclaves/function/inspection/detectors.*"],
    "macsec": ["enclaves/function/kinds/macsec.cc"],
    "sockets": ["enclaves/sockets/*"],
    "link": ["enclaves/features/clients/link_messages.hh"],
    "offload": ["elements/kernel/offload.*"],
    "click": ["tools/miniclick/language/*", "tools/miniclick/elements/*"],
    "control": ["tools/miniclick/driver/control_session.*"],
    "ecalls": [
        "enclaves/*/ecalls.cc",
        "enclaves/images/*.cc",
        "enclaves/common/[hr][oi]*",
        "enclaves/common/control_call.hh",
    ],
}


def environment(target, profile=os.devnull):
    paths = f"{ROOT}/test:{ROOT}/tools"
    return os.environ | {"ENCLAVEGW_FUZZ": target, "LLVM_PROFILE_FILE": str(profile), "PYTHONPATH": paths}


def fuzzer(target):
    return [sys.executable, parsers.__file__, target] if target in parsers.TARGETS else [PROGRAMS / "fuzz"]


def record_seeds():
    """Once for a build folder."""
    if not (WORK / "seeds").exists():
        print("Running tests, to keep their inputs", flush=True)
        choice = ["-k", "not sgx and not fastclick and not installing and not test_floods"]
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-n",
            "3",
            "-p",
            "fuzz.recorder",
            *choice,
            *SEEDING.split(),
        ]
        subprocess.run(command, cwd=ROOT, env=environment("") | {"ENCLAVEGW_SEEDS": str(WORK / "new")}, check=True)
        (WORK / "new").rename(WORK / "seeds")


def fuzz(target, seconds):
    """The number of inputs that it ran; none if one broke it."""
    found, seeds, log = WORK / "found" / target, WORK / "seeds" / target, WORK / f"{target}.log"
    corpus.unpack(target, found)
    seeds.mkdir(exist_ok=True)
    if target in AIMS:
        subprocess.run([PROGRAMS / "replay", "--seeds", seeds], env=environment(target), check=True)
    options = [*LIMITS, f"-max_total_time={seconds}", f"-artifact_prefix={WORK}/{target}-", "-print_final_stats=1"]
    with log.open("w") as output:
        ended = subprocess.run(
            [*fuzzer(target), *options, found, seeds], env=environment(target), stdout=output, stderr=output
        )
    if ended.returncode != 0:
        print(f"{target}: BROKEN; see {log}, and once it is mended keep the input in test/fuzz/faults", flush=True)
        return None
    runs = int(re.search(r"number_of_executed_units: *(\d+)", log.read_text(errors="replace"))[1])
    print(f"{target}: {runs:,} inputs", flush=True)
    return runs


def distil(target):
    """Packs the fewest inputs that reach the same edges."""
    kept = WORK / "kept" / target
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    folders = [kept, WORK / "found" / target, WORK / "seeds" / target]
    command = [*fuzzer(target), *LIMITS, "-set_cover_merge=1", "-use_counters=0", *folders]
    subprocess.run(command, env=environment(target), capture_output=True, check=True)
    corpus.pack(target, kept)
    inputs = list(kept.iterdir())
    if target in AIMS:
        command = [PROGRAMS / "replay", *inputs]
        subprocess.run(
            command, env=environment(target, WORK / f"{target}.profraw"), capture_output=True, check=True
        )
    return len(inputs)


def coverage(targets, patterns):
    profiles = [WORK / f"{target}.profraw" for target in targets]
    subprocess.run(["llvm-profdata", "merge", "-o", WORK / "merged.profdata", *profiles], check=True)
    command = ["llvm-cov", "export", "-summary-only", f"-instr-profile={WORK}/merged.profdata", PROGRAMS / "replay"]
    files = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["data"][0]["files"]
    lines = [
        one["summary"]["lines"]
        for one in files
        if any(fnmatch(str(Path(one["filename"]).resolve()), f"{ROOT}/{pattern}") for pattern in patterns)
    ]
    total = sum(one["count"] for one in lines)
    return f"{sum(one['covered'] for one in lines) / total:.0%} of {total:,}"


def main():
    every = [*AIMS, *parsers.TARGETS]
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"only these, of: {' '.join(every)}")
    parser.add_argument("--seconds", type=int, default=300, help="for each")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(every):
        parser.error(f"there is no target {unknown.pop()}; expected some of: {' '.join(every)}")

    record_seeds()
    targets = arguments.targets or every
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = list(pool.map(lambda target: fuzz(target, arguments.seconds), targets))
        if None in runs or arguments.targets:
            return int(None in runs)
        kept = list(pool.map(distil, targets))
    rows = [
        [
            f"`{target}`",
            arguments.seconds,
            f"{ran:,}",
            count,
            coverage([target], AIMS[target]) if target in AIMS else "",
        ]
        for target, ran, count in zip(targets, runs, kept, strict=True)
    ]
    trusted = [f"enclaves/{part}/*" for part in ("esp", "ike", "function", "client", "sockets", "common", "wire")]
    rows.append(["All, over all trusted code", "", "", sum(kept), coverage(AIMS, trusted)])
    headings = ["Target", "Seconds", "Inputs run", "Kept", "Lines reached, of those aimed at"]
    print(table := tabulate(rows, headings, "pipe", disable_numparse=True, colalign=["left", *["right"] * 4]))
    fill_in(ROOT / "docs/testing.md", {"fuzz": table})
    return 0


if __name__ == "__main__":
    sys.exit(main())
