"""Ctrl-C and SIGTERM, remembered: a library may swallow the exception or turn it into another."""

import signal
from types import FrameType

_received: list[int] = []


def watch() -> None:
    """A launcher's own handler of SIGTERM stays: submitit's lets a pre-empted job live to be requeued."""
    signal.signal(signal.SIGINT, _interrupt)
    if not callable(signal.getsignal(signal.SIGTERM)):
        signal.signal(signal.SIGTERM, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    raise KeyboardInterrupt


def check() -> None:
    if _received:
        raise KeyboardInterrupt


def caused(error: BaseException) -> bool:
    return bool(_received) or isinstance(error, KeyboardInterrupt)


def exit_status() -> int:
    return 128 + (_received[0] if _received else signal.SIGINT)
