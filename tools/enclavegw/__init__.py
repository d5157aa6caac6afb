"""The commands of the enclavegw IPsec gateway."""

import sys

__version__ = "0.1.0"


class Failure(Exception):
    """Something went wrong that the user can understand from the message alone."""


def say(text: str) -> None:
    sys.stderr.write(f"enclavegw: {text}\n")  # in one piece, since threads speak too
    sys.stderr.flush()


def one_line(text: object, most: int = 300) -> str:
    """For text that someone else chose, who must not get to steer a terminal or forge a line of a log."""
    line = "".join(letter if letter.isprintable() else "?" for letter in " ".join(str(text).split()))
    return line if len(line) <= most else f"{line[:most]}..."
