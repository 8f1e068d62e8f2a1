"""Folders mirrored to MLflow. A store that fails costs a warning and never a result."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ucde.app import interrupts, store, terminal
from ucde.app.folders import CURVES, OUTPUTS, REPORT, RUN, SWEEP, Folder, FolderInUse, Record, finite
from ucde.errors import InputError
from ucde.evaluation.ranking import HEADLINE

RETRY_AFTER = 60  # seconds for which a store that failed is left alone
MAX_TEXT = 5000  # characters that MLflow keeps of a parameter or a tag

_failed_at = -float("inf")


def has_failed() -> bool:
    return time.monotonic() < _failed_at + RETRY_AFTER


def begin(folder: Folder, record: Record, parent: str | None) -> None:
    if not has_failed():
        with _forgiven():
            _open_run(folder, record, parent, OUTPUTS)


def publish(folder: Folder, record: Record, parent: str | None, outputs: Path = OUTPUTS) -> None:
    """Log a folder's final state, unless MLflow has it already."""
    if record.logged or has_failed():
        return
    with _forgiven():
        run_id = _open_run(folder, record, parent, outputs)
        tracker = store.client(outputs)
        if note := "\n".join([*([record.error] if record.error else []), *record.warnings]):
            tracker.set_tag(run_id, "error" if record.error else "warnings", note[:MAX_TEXT])
        if record.status == "finished":
            _log_metrics(folder, run_id, outputs)
        root = folder.path / REPORT if folder.record_name == SWEEP else folder.path
        for path in sorted(root.glob("[!.]*")):
            if path.name not in (RUN, CURVES):
                tracker.log_artifact(run_id, str(path))
        tracker.set_terminated(run_id, record.status.upper())
        record.logged = True
        folder.write(record)
        if folder.record_name == RUN:
            tracker.log_artifact(run_id, str(folder.path / RUN))


def discard(record: Record) -> None:
    if record.mlflow_run_id:
        with _forgiven():
            store.client().delete_run(record.mlflow_run_id)


def settle_abandoned(root: Path, outputs: Path = OUTPUTS) -> None:
    """Mark as killed what a dead process left running, and log what MLflow has missed."""
    for name in (SWEEP, RUN):
        for path in root.rglob(name):
            folder = Folder(path.parent, name)
            if store.ARTIFACTS in path.parts or (record := folder.read()) is None or record.logged:
                continue
            with suppress(FolderInUse), folder.held(patience=0):
                record = folder.read() or record
                if record.status == "running":
                    record.status = "killed"
                    folder.write(record)
                sweep = Folder(folder.path.parent, SWEEP).read()
                publish(folder, record, sweep.mlflow_run_id if sweep else None, outputs)


def fetch(run_id: str, destination: Path) -> Path:
    """The files of the run with this id."""
    if not re.fullmatch(r"[0-9a-f]{32}", run_id):
        raise InputError(f"{run_id} is neither a folder nor an MLflow run id; check the path")
    if not store.remote_uri() and not (OUTPUTS / store.DATABASE).exists():
        raise InputError(
            f"there is no {OUTPUTS / store.DATABASE} to look up {run_id} in; run this in the project's folder"
        )
    try:
        (destination / run_id).mkdir(exist_ok=True)
        store.client().get_run(run_id)
        return Path(store.client().download_artifacts(run_id, "", str(destination / run_id)))
    except Exception as error:
        raise InputError(f"cannot fetch run {run_id}: {_cause(error)}; give the run's folder instead") from None


def _open_run(folder: Folder, record: Record, parent: str | None, outputs: Path) -> str:
    """The folder's MLflow run, made anew if the store lacks it."""
    tracker = store.client(outputs)
    from mlflow.entities import Param
    from mlflow.exceptions import MlflowException

    known = None
    with suppress(MlflowException):
        known = tracker.get_run(record.mlflow_run_id) if record.mlflow_run_id else None
    if known and known.info.lifecycle_stage == "active":
        if record.status == "running":
            tracker.update_run(known.info.run_id, status="RUNNING")
        if "error" in known.data.tags:
            tracker.delete_tag(known.info.run_id, "error")
        return known.info.run_id
    tags = {"mlflow.source.name": record.command[:MAX_TEXT], "mlflow.source.type": "LOCAL"}
    tags |= {"mlflow.parentRunId": parent} if parent else {}
    run_id = tracker.create_run(store.experiment_id(outputs), tags=tags, run_name=record.name[:250]).info.run_id
    record.mlflow_run_id = run_id
    folder.write(record)
    parameters = {_key(key): value[:MAX_TEXT] for key, value in record.parameters.items()}
    tracker.log_batch(run_id, params=[Param(key, value) for key, value in parameters.items()])
    return run_id


def _log_metrics(folder: Folder, run_id: str, outputs: Path) -> None:
    from mlflow.entities import Metric

    curves = json.loads((folder.path / CURVES).read_bytes()) if (folder.path / CURVES).exists() else {}
    final, series = folder.metrics(), {}
    for name in sorted(final, key=lambda name: name not in HEADLINE):  # the UI offers them in the order of logging
        steps = curves.pop(name, [])
        series[name] = [*steps, (steps[-1][0] + 1 if steps else 0, finite(final[name]))]
    series |= curves
    now = int(time.time() * 1000)
    metrics = [Metric(_key(name), value, now, step) for name, steps in series.items() for step, value in steps]
    store.client(outputs).log_batch(run_id, metrics=metrics)


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("'", "_prime"))[:250]


@contextmanager
def _forgiven() -> Iterator[None]:
    global _failed_at
    try:
        yield
    except Exception as error:
        interrupts.check()
        _failed_at = time.monotonic()
        terminal.warn(f"not logged to MLflow: {_cause(error)}. Results stay on disk, and `ucde sync` logs them later")


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    if re.search("Max retries exceeded|timed out", text):
        text = f"the tracking server at {store.remote_uri()} does not answer"
    return re.sub(r"//[^/\s]*@", "//", text)[:300]  # a URI may hold a password
