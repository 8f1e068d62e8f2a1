"""Failures that a user can act on. The commands print these as one line, with no traceback."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

NOT_UNIQUE = "the conditions do not determine a unique solution"
# What a terminal would obey: control characters but the newline, and the marks that reorder text.
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class UcdeError(Exception):
    """The message says what is wrong, where, and what to do about it."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(UcdeError, ValueError):
    """A problem, a setting or a file was refused."""


class SolveError(UcdeError, RuntimeError):
    """The input was understood, but no trustworthy answer came of it."""

    patches: Any = None  # the low and high corners of a PDE's, as far as they had got


class UcdeWarning(UserWarning):
    """The result stands, but not quite as it was asked for."""


def suggestion(word: object, known: Collection[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    close = get_close_matches(str(word), known, n=1) or get_close_matches(str(word).lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
