"""What is done when MLflow fails. A store that fails costs a warning and never a result."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ucde.app import interrupts, store, terminal
from ucde.app.folders import OUTPUTS, RUN_ID, Folder, Record
from ucde.app.mirror import Mirror
from ucde.errors import InputError, UcdeError

SILENT_FOR = 60  # seconds for which a job leaves alone a server that did not answer
AT_ONCE, PATIENTLY = (0, 0), (0, 1, 3)  # seconds before each try


class NotLogged(UcdeError):
    pass


class Unavailable(NotLogged):
    """The store does not open or does not answer, so other runs would fare no better."""


_silent_until = 0.0


def publish(folder: Folder, record: Record, parent: str | None, outputs: Path = OUTPUTS) -> None:
    """Log a folder that the caller holds, or warn."""
    global _silent_until
    if time.monotonic() < _silent_until:
        return
    try:
        bring_up_to_date(folder, record, parent, outputs)
    except NotLogged as error:
        if isinstance(error, Unavailable):
            _silent_until = time.monotonic() + SILENT_FOR
        _warn_once(str(error))


@cache
def _warn_once(cause: str) -> None:
    terminal.warn(f"not logged to MLflow: {cause}. Results stay on disk, and `ucde sync` logs them later")


def bring_up_to_date(
    folder: Folder, record: Record, parent: str | None, outputs: Path = OUTPUTS, thorough: bool = False
) -> Mirror:
    """Raises NotLogged unless the store ends up with all of the folder."""
    try:
        mirror = Mirror(store.client(outputs), folder, record, parent)
    except Exception as error:
        interrupts.check()
        raise Unavailable(_cause(error)) from None
    _update(mirror, thorough, PATIENTLY if thorough else AT_ONCE)
    is_complete = record.status != "running" and not mirror.refused
    if record.logged != is_complete:
        record.logged = is_complete
        folder.write(record)
    if mirror.refused:
        first = next(iter(mirror.refused.values()))
        raise NotLogged(f"{', '.join(mirror.refused)} ({_cause(first)})")
    return mirror


def _update(mirror: Mirror, thorough: bool, pauses: Sequence[float]) -> None:
    """The whole update is tried again, and never one request, since a repeated request can make a second run."""
    failure: Exception | None = None
    for pause in pauses:
        time.sleep(pause)
        try:
            mirror.update(thorough)
            failure = None
        except Exception as error:
            interrupts.check()
            failure = error
        faults = [failure] if failure else list(mirror.refused.values())
        if any(map(_has_timed_out, faults)) or all(map(_is_final, faults)):
            break
    if failure:
        raise (Unavailable if _is_silent(failure) else NotLogged)(_cause(failure))


def discard(record: Record) -> None:
    if record.mlflow_run_id:
        with suppress(Exception):
            store.client().delete_run(record.mlflow_run_id)


def fetch(run_id: str, destination: Path) -> Path:
    """The files of the run with this id."""
    if not re.fullmatch(RUN_ID, run_id):
        raise InputError(f"{run_id} is neither a folder nor an MLflow run id; check the path")
    if not store.remote_uri() and not (OUTPUTS / store.DATABASE).exists():
        raise InputError(
            f"there is no {OUTPUTS / store.DATABASE} to look up {run_id} in; run this in the project's folder"
        )
    store.be_patient()
    try:
        (destination / run_id).mkdir(exist_ok=True)
        store.client().get_run(run_id)
        return Path(store.client().download_artifacts(run_id, "", str(destination / run_id)))
    except Exception as error:
        raise InputError(f"cannot fetch run {run_id}: {_cause(error)}; give the run's folder instead") from None


def _status(error: Exception) -> int | None:
    """The HTTP status, which MLflow passes on only as text."""
    found = re.search(r"too many (\d{3}) error|\b(\d{3}) (?:Client|Server) Error|error code (\d{3})", str(error))
    return int(found[found.lastindex or 0]) if found else None


def _is_final(error: Exception) -> bool:
    """The server understood the request and will refuse it again."""
    return _status(error) in (400, 401, 403, 413)


def _has_timed_out(error: Exception) -> bool:
    return "timed out" in str(error)


def _is_silent(error: Exception) -> bool:
    return _status(error) is None and (_has_timed_out(error) or "Max retries exceeded" in str(error))


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    if status := _status(error):
        text = f"the server at {store.remote_uri()} answered with status {status}"
    elif _is_silent(error):
        text = f"the server at {store.remote_uri()} does not answer{' in time' * _has_timed_out(error)}"
    return re.sub(r"//[^/\s]*@", "//", text)[:300]  # a URI may hold a password
