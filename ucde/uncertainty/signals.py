"""Ctrl-C and SIGTERM keep the meaning that the program gave them, during a Trainer's fit and after it.

Lightning makes SIGTERM an exit with status 0. It makes Ctrl-C a SystemExit, and ignores Ctrl-C from then on.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def own_signals() -> Iterator[Callable[[], None]]:
    """Encloses `Trainer.fit`. Yields a function to call in `on_train_start`, which puts the handlers back."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore() -> None:
        for number, handler in handlers.items():
            if handler is not None:  # None is one that was set outside Python
                signal.signal(number, handler)

    try:
        yield restore
    except SystemExit as stop:
        raise (stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop) from None
    finally:
        restore()
