"""Running the cluster's programs. They all end with the PID namespace, so nothing here stops one."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from enclavegw import Failure

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
LOGS, UNPACKED, WORK = BUILD / "cluster", BUILD / "kubernetes", Path("/run/cluster")
FOLDERS = [
    *(UNPACKED / one for one in ("helm/bin", "cluster/bin", "debian/usr/bin", "debian/usr/sbin")),
    BUILD / "bin",
]

Object = dict[str, Any]


def run(*command: str | Path, script: str = "", folder: Path | None = None) -> str:
    result = subprocess.run(command, input=script, cwd=folder, capture_output=True, text=True, timeout=600)
    if result.returncode:
        raise Failure(f"`{' '.join(map(str, command))}` failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def start(log: str, *command: str | Path, folder: Path | None = None) -> subprocess.Popen[bytes]:
    with (LOGS / f"{log}.log").open("a") as file:
        return subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def write_json(path: Path, content: object) -> Path:
    """JSON is also YAML."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def wait_for(condition: Callable[[], object], what: str, seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} seconds for {what}")
        time.sleep(0.25)


def watch(path: str, visit: Callable[[str, Object], None]) -> None:
    """Visits each event of an API path, with its type and its object, on a thread of its own."""
    command = ["kubectl", "get", "--raw", f"{path}?watch=1&resourceVersion=0&timeoutSeconds=86400"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def read() -> None:
        for event in map(json.loads, process.stdout or ()):
            visit(event["type"], event["object"])

    threading.Thread(target=read, daemon=True).start()
