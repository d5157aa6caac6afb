"""Runs clang-tidy once over each C++ source in a Meson build's compilation database."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GCC_ONLY_FLAGS = ("-fno-gnu-unique",)


def main(build: Path) -> int:
    # A source that is built several times, for each driver and backend, is checked as it is first built.
    entries: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for flag in GCC_ONLY_FLAGS:
            entry["command"] = entry["command"].replace(flag, "")
        # clang cannot read the SDK's C++ library, so it is given the system's, which lacks memset_s.
        entry["command"] = re.sub(r"-nostdinc\S*|-isystem \S+/(libcxx|tlibc)", "", entry["command"])
        entry["command"] += " -Dmemset_s(to,room,value,size)=memset(to,value,size)"
        if entry["file"].endswith(".cc"):
            entries.setdefault(Path(entry["directory"], entry["file"]).resolve(), entry)

    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(entries.values())))

        def passes(source: Path) -> bool:
            result = subprocess.run(
                ["clang-tidy", "--quiet", "-p", database, source], capture_output=True, text=True
            )
            if result.returncode != 0:
                print(result.stdout, result.stderr, flush=True)
            return result.returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            failures = list(pool.map(passes, entries)).count(False)
    print(f"clang-tidy: {len(entries)} files, {failures} with findings")
    return 1 if failures or not entries else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
