"""The `enclavegw` command line."""

import argparse
import gc
import os
import signal
import sys
import traceback
from contextlib import nullcontext
from importlib import import_module

import argcomplete

from enclavegw import Failure, __version__, allocator, log, one_line, say
from enclavegw.commands.examples import EXAMPLES
from enclavegw.garbage import collected_afterwards
from enclavegw.processes import STOP_SIGNALS

COMMAND_MODULES = {  # in the order of --help
    "site_file": ("init", "check"),
    "importing": ("import",),
    "peer_config": ("peer-config",),
    "doctor": ("doctor",),
    "gateway": ("up", "generate"),
    "apply": ("apply",),
    "upgrade": ("upgrade",),
    "keepalived": ("keepalived",),
    "guard": ("release", "guard"),
    "tunnels": ("status", "connect", "disconnect", "rekey"),
    "trace": ("trace",),
    "graphs": ("swap", "read", "write", "graph"),
    "tenant": ("keygen", "measure", "attest", "provision"),
    "verify_quote": ("verify-quote",),
    "endpoint": ("endpoint",),
    "clients": ("client", "admit", "publish", "sets"),
    "manifest": ("manifest",),
    "rules": ("rules",),
    "alerts": ("alerts",),
    "demo": ("demo",),
    "completion": ("completion",),
}


class _Formatter(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if text.startswith("examples:") else super()._fill_text(text, width, indent)


def make_parser(command: str = "") -> argparse.ArgumentParser:
    """If `command` is one, only its module is loaded, since all of them take a third of a second."""
    parser = argparse.ArgumentParser(prog="enclavegw", description="A site-to-site IPsec gateway in SGX enclaves.")
    parser.add_argument("--version", action="version", version=f"enclavegw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")
    for name in [name for name, its in COMMAND_MODULES.items() if command in its] or COMMAND_MODULES:
        import_module(f"enclavegw.commands.{name}").register(commands)
    for name, one in {"": parser, **commands.choices}.items():
        one.formatter_class = _Formatter
        one.epilog = "examples:" + "".join(f"\n  enclavegw {example}" for example in EXAMPLES[name])
    return parser


def interrupt_once(*_: object) -> None:
    """Raises KeyboardInterrupt and ignores further signals, so that they cannot interrupt the cleanup."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main() -> int:
    with collected_afterwards():
        parser = make_parser("".join(sys.argv[1:2]))
        gc.freeze()  # the modules stay until the end, and walking them takes a fifth of a short command's time
    argcomplete.autocomplete(parser)
    if not sys.argv[1:]:
        parser.print_help(sys.stderr)
        return 2
    arguments, unparsed = parser.parse_known_args()
    if (
        len(unparsed) == 1
        and arguments.command == "status"
        and not (arguments.tunnel or unparsed[0].startswith("-"))
    ):
        arguments.tunnel = unparsed.pop()  # argparse takes no optional positional argument after an option
    if unparsed and arguments.command not in ("client", "endpoint"):
        hint = "; put -- before the program" * (arguments.command == "manifest")
        parser.error(f"unrecognized arguments: {' '.join(unparsed)}{hint}")
    if unparsed:  # they are for the enclave's program, wherever they stand
        arguments.arguments += unparsed[unparsed[0] == "--" :]
    return execute(arguments)


def execute(arguments: argparse.Namespace) -> int:
    """Calls `arguments.run`, turns signals and errors into messages, and returns the exit status."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115  (it was closed)
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt_once)
    if long_running := getattr(arguments, "long_running", False):
        allocator.return_freed_memory()
    with log.buffered(2) if long_running and sys.stderr else nullcontext():
        return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    try:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Failure as failure:
        say(str(failure))
        return 1
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except Exception as error:
        if os.environ.get("ENCLAVEGW_DEBUG"):
            traceback.print_exc()  # now, while a long-running command still has its log
        say(f"internal error: {type(error).__name__}: {one_line(error)}; ENCLAVEGW_DEBUG=1 shows where")
        return 1
    finally:
        for number in STOP_SIGNALS:  # Python drops its handlers on the way out
            signal.signal(number, signal.SIG_IGN)
    return 0
