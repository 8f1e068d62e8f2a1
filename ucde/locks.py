"""One process at a time, on any file system. A lease needs no `flock`, and lapses if its holder dies on any host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import SoftFileLease, Timeout

from ucde.errors import InputError

HEARTBEAT = 0.5  # seconds between a holder's signs of life, and so how long it takes to learn that a lease is in use
LEASE = 20.0  # seconds of silence after which a holder counts as dead; a busy file server can stall for several


class InUse(InputError):
    pass


@contextmanager
def held(path: Path, wait: bool = True) -> Iterator[None]:
    """Own the lease at this path. Without `wait`, one whose holder is alive raises InUse."""
    lease = SoftFileLease(path, lease_duration=LEASE, heartbeat_interval=HEARTBEAT)
    while not lease.is_locked:
        beat = _last_beat(path)
        try:
            lease.acquire(timeout=2 * LEASE, cancel_check=partial(_has_beaten_since, path, beat))
        except Timeout:
            if _last_beat(path) == beat:
                raise InUse(f"{path} does not say which job holds it; remove it if none is running") from None
            if not wait:
                raise InUse(f"{path.parent} is in use by a job that is still running; choose another folder") from None
    try:
        yield
    finally:
        lease.release()


def _last_beat(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _has_beaten_since(path: Path, beat: int | None) -> bool:
    return _last_beat(path) not in (beat, None)
