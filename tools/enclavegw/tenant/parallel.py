"""Working on several gateways, machines or endpoints at once, so that one that is out of reach delays no other."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from typing import TypeVar

from enclavegw import Failure, say
from enclavegw.tenant.targets import Target

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_background(work: Callable[..., Result], *arguments: object) -> Future[Result]:
    """A ThreadPoolExecutor would keep an interrupted command from ending until its work is done."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def on_each(items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result]:
    """It raises an error only when all the work has ended."""
    futures = [in_background(work, item) for item in items]
    wait(futures)
    return [one.result() for one in futures]


class Outcomes:
    """Which targets a command has failed at. Each cause is printed when it occurs."""

    def __init__(self) -> None:
        self.failed: dict[Target, Failure] = {}

    def attempt(self, target: Target, work: Callable[[Target], object]) -> bool:
        try:
            work(target)
        except Failure as failure:
            self.fail(target, failure)
            return False
        return True

    def fail(self, target: Target, failure: Failure) -> None:
        self.failed[target] = failure
        if not target.is_sole_gateway:
            say(f"{target}: {failure}")

    def check(self) -> None:
        """Raises Failure if there was any. The cause at a file's only gateway is the command's own error."""
        lines = [f"{target}: {failure}" for target, failure in self.failed.items() if target.is_sole_gateway]
        if len(lines) < len(self.failed):
            lines.append(f"not done: {', '.join(sorted(map(str, self.failed)))}")
        if lines:
            raise Failure("\n".join(lines))
