"""The one way in which a running gateway or endpoint is changed (trust rule 13): prepare, and then commit.

All that can be refused comes before `commit`, and is undone if anything is. What comes after it only finishes the
change. If that fails, the change is reported as unfinished, and never as refused."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

from enclavegw import Code, Failure
from enclavegw.storing import Draft

RESTARTING = (FileNotFoundError, ConnectionError, TimeoutError)


def cause_of(error: BaseException) -> str:
    """Describes an error from a file, or from the router's or the agent's socket."""
    if isinstance(error, RESTARTING):
        return "the router or the agent is being started again"
    return str(getattr(error, "strerror", None) or error)


class Transaction:
    def __init__(self) -> None:
        self._undoing, self._drafts = ExitStack(), ExitStack()
        self._steps: list[Callable[[], object]] = []
        self.committed = False

    def on_refusal(self, undo: Callable[[], object]) -> None:
        self._undoing.callback(undo)

    def on_commit(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    def store(self, path: Path, content: bytes, secret: bool = False) -> Path:
        """The file is replaced at the commit. Returns where its new content is until then."""
        try:
            draft = Draft(path, content, secret)
        except OSError as error:
            raise Failure(f"cannot write {path}: {error.strerror}", Code.IO_ERROR) from None
        self._drafts.callback(draft.discard)
        self.on_commit(draft.commit)
        return draft.path

    def commit(self) -> None:
        """Every step is taken, in order, even if one fails."""
        self.committed = True
        self._undoing.pop_all()
        with ExitStack() as steps:
            for step in reversed(self._steps):
                steps.callback(step)

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: TracebackType | None) -> None:
        with self._undoing:
            self._drafts.close()
        if self.committed and isinstance(error, Failure | OSError):
            raise Failure(f"the change is accepted, but not yet in force: {cause_of(error)}", Code.UNFINISHED)
        if isinstance(error, RESTARTING):
            raise Failure(f"not ready: {cause_of(error)}", Code.NOT_READY)
        if isinstance(error, OSError):
            raise Failure(cause_of(error), Code.IO_ERROR)
