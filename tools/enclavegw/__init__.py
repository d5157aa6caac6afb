"""The commands of the enclavegw IPsec gateway."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

__version__ = "0.2.0"


class Code(StrEnum):
    """An error's cause, in a form that programs may act on. No program reads an error's message."""

    UNKNOWN = ""
    NOT_READY = "not_ready"  # it is starting or busy, and may answer in a moment
    IO_ERROR = "io_error"  # the host cannot use a file, as when its disk is full
    NO_ANSWER = "no_answer"
    QUOTING = "quoting"  # Intel's quote library is still at work
    OLD_VERSION = "old_version"
    OLD_CONFIGURATION = "old_configuration"
    INTERRUPTED = "interrupted"  # another provisioning of the same enclave has come in between
    HAS_POLICY = "has_policy"
    UNFINISHED = "unfinished"  # a change was accepted, and is not yet wholly in force
    NEEDS_RESTART = "needs_restart"  # no new build can take over from this one

    @classmethod
    def _missing_(cls, _value: object) -> "Code":
        return cls.UNKNOWN


class Failure(Exception):
    """Something went wrong that the user can understand from the message alone."""

    def __init__(self, message: str, code: Code = Code.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def as_failure(kind: type[Exception], prefix: str = "") -> Iterator[None]:
    """Turns that kind of error into a Failure with no code, whose message is the prefix and then the cause."""
    try:
        yield
    except kind as error:
        raise Failure(f"{prefix}{getattr(error, 'strerror', None) or error}") from None


def say(text: str) -> None:
    with suppress(OSError):  # the log is full, or its reader has gone
        sys.stderr.write(f"enclavegw: {text}\n")  # in one piece, since other threads log too
        sys.stderr.flush()


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def one_line(text: object, most: int = 300) -> str:
    """Makes untrusted text safe to print: it can neither control a terminal nor forge a line of a log."""
    line = "".join(letter if letter.isprintable() else "?" for letter in " ".join(str(text).split()))
    return line if len(line) <= most else f"{line[:most]}..."
