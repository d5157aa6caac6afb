"""Runs `enclavegw ARGUMENT...`, changed: `patched.py failures ARGUMENT...`, `patched.py stop ARGUMENT...` or
`patched.py clock SECONDS ARGUMENT...`."""

import errno
import signal
import sys
import threading
import time
from pathlib import Path

from enclavegw import Code, Failure, cli


def shift_clock(seconds):
    now, now_ns = time.time, time.time_ns
    time.time, time.time_ns = lambda: now() + seconds, lambda: now_ns() + seconds * 10**9


def stop_once_running():
    """SIGTERM arrives at the first moment at which a reader of the log could send it."""
    from enclavegw.supervisor import loop

    say = loop.say

    def say_and_stop(text):
        say(text)
        if text.startswith("running on"):
            signal.raise_signal(signal.SIGTERM)

    loop.say = say_and_stop


def inject_failures():
    """While the file `fail` has a number, that step of the next change fails, and `failed` then names it. A step is
    a request to the agent, a command to the router, a file to write, or a change to the guard."""
    from enclavegw.agent import AgentControl, AgentError
    from enclavegw.control import HandlerError, RouterControl
    from enclavegw.guard import GatewayGuard
    from enclavegw.storing import Draft
    from enclavegw.transaction import Transaction

    change, enter, leave = threading.local(), Transaction.__enter__, Transaction.__exit__

    def entered(self):
        change.steps_left = int(Path("fail").read_text()) if Path("fail").exists() else -1
        Path("fail").unlink(missing_ok=True)
        return enter(self)

    def left(self, *arguments):
        change.steps_left = -1
        return leave(self, *arguments)

    def may_fail(owner, name, error, counts=lambda *_: True):
        work = getattr(owner, name)

        def step(self, *arguments, **more):
            if counts(*arguments):
                change.steps_left = getattr(change, "steps_left", -1) - 1
                if change.steps_left == -1:
                    Path("failed").write_text(f"{owner.__name__}.{name} {str(arguments[:2])[:250]}")
                    raise error()
            return work(self, *arguments, **more)

        setattr(owner, name, step)

    Transaction.__enter__, Transaction.__exit__ = entered, left
    may_fail(
        AgentControl, "request", lambda: AgentError("injected", Code.UNKNOWN), lambda command: command != "tenants"
    )
    may_fail(RouterControl, "write", lambda: HandlerError("injected", "520"))
    may_fail(Draft, "__init__", lambda: OSError(errno.ENOSPC, "injected"))
    for guard in GatewayGuard.__subclasses__():
        may_fail(guard, "cover", lambda: Failure("injected"))


if __name__ == "__main__":
    patch = sys.argv.pop(1)
    if patch == "clock":
        shift_clock(int(sys.argv.pop(1)))
    elif patch == "stop":
        stop_once_running()
    else:
        inject_failures()
    sys.exit(cli.main())
