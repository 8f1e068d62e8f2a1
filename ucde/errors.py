"""Failures that a user can act on. The commands print these as one line, with no traceback."""


class UcdeError(Exception):
    """The message says what is wrong, where, and what to do about it."""


class InputError(UcdeError, ValueError):
    """A problem, a setting or a file was refused."""


class SolveError(UcdeError, RuntimeError):
    """The input was understood, but no trustworthy answer came of it."""
