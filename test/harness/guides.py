"""Follows a guide of the manual: runs the page's commands, and compares their output with what the page shows.

A block of `sh` may open with `# On MACHINE`. If that line ends with `in a terminal of its own`, the block keeps
running. A block of `text` directly after it is its output, in which a line of `...` stands for lines left out."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
OWN_TERMINAL = "n a terminal of its own"
ONLY_LOOKS = re.compile(
    r"(#.*\n)?(enclavegw (status|read|alerts)|ping|curl|ip route show)\s"
)  # so it can be repeated
PATIENCE = 30  # seconds

# What differs from one run to the next, or from one machine to the next.
VARYING = re.compile(
    r"""\d{4}-\d\d-\d\d[T\ ][\d:.+]+                     # a date and a time
      | \b(0x)?[0-9a-f]{8,}\b                            # a key, a measurement, an SPI or a version
      | \b(\d+(\.\d+)?(ms|[smh]|\ ?[kM]?B))+\b           # a duration or a size
      | (?<=src_port":\ )\d+ | (?<=\d:)\d{5}\b           # a port that the kernel chose
      | (?<=10\.8\.\d\.)\d+                              # a client's leased address
      | \d+(?=\ +simulated$) | (?<=refused\ )\d+         # a function's counts, with TCP's retransmissions
      | /(run|tmp)/\S+                                   # a run folder
      | \b(fastclick|miniclick)\b""",
    re.VERBOSE,
)


@dataclass
class Machine:
    folder: Path
    wrapper: list = field(default_factory=list)  # enters its namespace
    environment: dict = field(default_factory=dict)


def _steady(line):
    return " ".join(VARYING.sub("#", line).split())


def missing_lines(shown, output):
    """In any order, since several processes write to one terminal."""
    real = set(map(_steady, output.splitlines()))
    return [line for line in shown.splitlines() if line.strip() not in ("", "...") and _steady(line) not in real]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


class Reader(ExitStack):
    """`machines` are by the page's names for them. `rewrites` turn what a page says into what the lab has."""

    def __init__(self, installation, machines, rewrites=()):
        super().__init__()
        self._machines, self._rewrites = machines, dict(rewrites)
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self._environment = inherited | {
            "PATH": f"{installation.prefix}/bin:{os.environ['PATH']}:/usr/sbin:/sbin",
            "ENCLAVEGW_BACKEND": "soft",
            "LC_ALL": "C.UTF-8",
        }

    def follow(self, page, instead=None, start=None, until=None):
        """A block with a key of `instead` in it gives way to that key's script. `start` and `until` are
        headings."""
        text, instead = (ROOT / page).read_text(), instead or {}
        first, end = (heading and text.index(f"\n## {heading}\n") for heading in (start, until))
        steps = BLOCK.findall(text[first:end])
        assert steps and all(any(key in script for script, _ in steps) for key in instead)
        for script, shown in steps:
            replacements = [other for key, other in instead.items() if key in script]
            if replacements:
                self.run(replacements[0])
            else:
                self.run(script, shown)

    def run(self, script, shown=""):
        if OWN_TERMINAL in script.partition("\n")[0]:
            shell, log = self._start(script)
            self._await(lambda: shell.poll() is not None or not missing_lines(shown, log.read_text()))
            assert shell.poll() is None and not missing_lines(shown, log.read_text()), (
                f"{script}\n{log.read_text()}"
            )
            return
        status, output = None, ""

        def attempt():
            nonlocal status, output
            shell, log = self._start(script)
            status, output = shell.wait(2 * PATIENCE), log.read_text()
            return (status == 0 and not missing_lines(shown, output)) or not ONLY_LOOKS.match(script)

        self._await(attempt)
        assert status == 0 and not missing_lines(shown, output), f"{script}\n{output}"

    @staticmethod
    def _await(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)

    def _start(self, script):
        named = re.match(r"# On ([^,\n]*)", script)
        machine = self._machines[named[1] if named else ""]
        for pattern, replacement in self._rewrites.items():
            script = re.sub(pattern, replacement, script)
        assert not re.search(r"(?<![\w/-])/(etc|var|run)/|\b(scp|systemctl|apt|chown)\b", script), (
            "this would leave the lab"
        )
        log = self.enter_context(NamedTemporaryFile(prefix="terminal-"))  # noqa: SIM115
        shell = subprocess.Popen(
            [*machine.wrapper, "bash", "-e", "-o", "pipefail", "-c", f"trap : TERM\n{script}"],
            cwd=machine.folder,
            env=self._environment | {"XDG_STATE_HOME": str(machine.folder / "state")} | machine.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self.callback(self._stop, shell)
        return shell, Path(log.name)

    @staticmethod
    def _stop(shell):
        """The shell traps the first signal, and so waits until its command has stopped."""
        for ending in (signal.SIGTERM, signal.SIGKILL):
            if shell.poll() is None:
                os.killpg(shell.pid, ending)
                with suppress(subprocess.TimeoutExpired):
                    shell.wait(PATIENCE)
