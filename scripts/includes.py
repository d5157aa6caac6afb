"""Checks that includes run one way, and that the cores name no feature, as docs/code.md says."""

import re
import sys
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = "common/* platform/* wire/*"
MESSAGES = "features/*/*messages.hh wire/*"

# What each part may include from enclaves/, besides its own files.
BELOW = {
    "enclaves/wire": "",
    "enclaves/platform": "wire/*",
    "enclaves/common": SHARED,
    "enclaves/esp": SHARED,
    "enclaves/ike": SHARED,
    "enclaves/features/endpoints": f"esp/* ike/* {SHARED}",
    "enclaves/features/chains": f"features/endpoints/policy.hh esp/* ike/* {SHARED}",
    "enclaves/features/clients": f"esp/* ike/* {SHARED}",
    "enclaves/features/manual_keys": f"esp/* {SHARED}",
    "enclaves/images": f"features/* {SHARED}",
    "enclaves/function": f"features/chains/flow_split.hh {MESSAGES} {SHARED}",
    "enclaves/client": f"features/endpoints/gateway_channel.hh esp/* {MESSAGES} {SHARED}",
    "enclaves/sockets": "client/* common/* wire/*",
    "enclaves/preload": f"client/* sockets/* platform/soft/measurement.hh {MESSAGES}",
    "programs": "sockets/*",
    "enclaves/host": MESSAGES,
    "elements": f"host/* {MESSAGES}",
    "ikeagent": f"host/* {MESSAGES}",
    "tools/miniclick": "",
}

# A report is checked, and soft's imitated, with the primitives that the platform's other files serve.
EXCEPTIONS = {(f"enclaves/platform/{one}/attestation.cc", "common/crypto.hh") for one in ("sgx", "soft", "gramine")}

CORES = ("enclaves/esp", "enclaves/ike")
FEATURE_WORDS = re.compile(r"endpoint|client|stage|manual", re.IGNORECASE)


def may_include(part: str, name: str, found: Path) -> bool:
    if name.startswith("ikeagent/machine/") and found.is_relative_to(ROOT / "ikeagent/io"):
        return False
    patterns = [ROOT / "enclaves" / pattern for pattern in BELOW[part].split()]
    if fnmatch(name, "enclaves/features/*/*messages.hh"):  # the host reads these too
        patterns = [ROOT / "enclaves/wire/*", ROOT / part / "messages.hh"]
    else:
        patterns.append(ROOT / part / "*")
    return any(fnmatch(str(found), str(pattern)) for pattern in patterns)


def faults_in(part: str, source: Path) -> list[str]:
    name, text, faults = str(source.relative_to(ROOT)), source.read_text(), []
    for bracket, included in re.findall(r'^\s*#\s*include\s*([<"])(.+?)[>"]', text, re.MULTILINE):
        folders = (source.parent, ROOT / part, ROOT / "enclaves")
        found = next((path.resolve() for folder in folders if (path := folder / included).exists()), None)
        if bracket == "<" and not found:
            continue
        if (name, included) not in EXCEPTIONS and not (found and may_include(part, name, found)):
            faults.append(f"{name}: it may not include {included}")
    if part in CORES:
        faults += [f"{name}: a core may not name a feature: {word}" for word in set(FEATURE_WORDS.findall(text))]
    return faults


def main() -> int:
    folders = [*ROOT.glob("enclaves/*/"), *ROOT.glob("enclaves/features/*/")]
    parts = {str(folder.relative_to(ROOT)) for folder in folders if folder.is_dir()} - {"enclaves/features"}
    faults = [f"{part} has no place in {Path(__file__).name}" for part in sorted(parts - BELOW.keys())]
    for part in BELOW:
        for source in sorted(path for path in (ROOT / part).rglob("*") if path.suffix in (".cc", ".hh", ".h")):
            faults += faults_in(part, source)
    print("\n".join(faults) or "includes run one way")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
