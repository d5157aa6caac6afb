"""The images that the cluster needs besides the one from `make image`."""

import shutil
import tomllib
from pathlib import Path

from cluster.programs import BUILD, ROOT, WORK, run
from enclavegw import Failure

GATEWAY = BUILD / "enclavegw-image.tar"


def sandbox() -> Path:
    """Returns an image that only sleeps, tagged 1, in place of Kubernetes' `pause`."""
    layout, root, archive = WORK / "pause", WORK / "pause-root", WORK / "pause.tar"
    root.mkdir()
    run("g++", "-static", "-s", "-xc", "-o", root / "pause", "-", script="int pause(); int main() { pause(); }")
    run("umoci", "init", f"--layout={layout}")
    run("umoci", "new", f"--image={layout}:1")
    run("umoci", "insert", f"--image={layout}:1", root, "/")
    run("umoci", "config", f"--image={layout}:1", "--config.entrypoint=/pause")
    run("tar", "-C", layout, "-cf", archive, ".")
    return archive


def next_release() -> tuple[Path, str]:
    """Returns an image tagged `next`, and its measurements. It has this build's enclaves under other build IDs,
    which are the measurements on the backend soft."""
    build, archive = WORK / "next", WORK / "next.tar"
    for folder in ("bin", "lib"):
        shutil.copytree(BUILD / folder, build / folder, ignore=shutil.ignore_patterns("*.sgx*", "programs"))
    (build / "venv").symlink_to(BUILD / "venv")
    earlier = run(build / "bin/enclavegw", "measure", build)
    for name in ("ike", "esp"):
        (measurement,) = tomllib.loads(earlier)["soft"][name]
        build_id, enclave = bytes.fromhex(measurement)[:20], build / f"lib/enclavegw/{name}.soft.so"
        enclave.write_bytes(enclave.read_bytes().replace(build_id, build_id[::-1]))
    measurements = run(build / "bin/enclavegw", "measure", build)
    if measurements == earlier:
        raise Failure("the next release has this one's measurements")
    run("/usr/bin/python3", ROOT / "scripts/image.py", build, archive, "--tag=next")
    return archive, measurements
