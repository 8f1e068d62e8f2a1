"""Ways past Hydra, for what it would otherwise swallow or leave open."""

from contextlib import ExitStack

OPEN = ExitStack()  # holds a running sweep, since Hydra calls no callback when one is cut short


class Escape(BaseException):
    """Carries its cause past Hydra, which makes a callback's error a warning and adds a line to a job's."""
