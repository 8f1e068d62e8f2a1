"""`ucde sync`: compare every folder with the store, and log what the store lacks."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ucde.app import contents, store, terminal, tracking
from ucde.app.folders import OUTPUTS, Damaged, Folder, Record, folders_under, shown
from ucde.errors import InputError, UcdeError
from ucde.locks import InUse

WATCHED_AT_ONCE = 128  # folders whose leases are watched side by side, since a dead node's takes a while to lapse
LOGGED, RUNNING, DELETED, FAULTY = "logged", "still running", "deleted in MLflow", "faulty"


def sync(folder: Path | None) -> None:
    root = folder or OUTPUTS
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give one that holds runs")
    store.be_patient()
    folders = _with_their_sweeps(folders_under(root))
    running = settle_abandoned(folders)
    try:
        counts = Counter(RUNNING if each in running else _compare(each) for each in folders)
    except tracking.Unavailable as error:
        raise UcdeError(f"the runs could not be compared with MLflow: {error}; check MLFLOW_TRACKING_URI") from None
    if counts[FAULTY]:
        raise UcdeError(f"{counts[FAULTY]} of {len(folders)} runs may not be whole in MLflow")
    exceptions = " and ".join(f"{counts[state]} {state}" for state in (RUNNING, DELETED) if counts[state])
    summary = f"MLflow has every run under {root} ({len(folders)} compared)"
    terminal.say(f"{summary}, except {exceptions}" if exceptions else summary)


def settle_abandoned(folders: Iterable[Folder]) -> set[Folder]:
    """Mark as killed what a dead process left running. Returns the folders whose jobs are alive."""
    running = [folder for folder in folders if (record := _readable(folder)) and record.status == "running"]
    with ThreadPoolExecutor(WATCHED_AT_ONCE) as pool:
        return {folder for folder, is_settled in zip(running, pool.map(_settle, running)) if not is_settled}


def log_missed(folders: Iterable[Folder], outputs: Path = OUTPUTS, everything: bool = False) -> None:
    """Log those that have ended and are not known to be logged. Faults are warnings."""
    for folder in folders:
        record = _readable(folder)
        if record and record.status != "running" and (everything or not record.logged):
            with suppress(InUse), folder.held():
                record = folder.read() or record
                tracking.publish(folder, record, _parent_id(folder, record), outputs)


def _settle(folder: Folder) -> bool:
    try:
        with folder.held():
            if (record := folder.read()) and record.status == "running":
                record.status = "killed"
                contents.collect(folder, record)
    except InUse:
        return False
    return True


def _compare(folder: Folder) -> str:
    try:
        with folder.held():
            record = folder.read()
            assert record is not None
            mirror = tracking.bring_up_to_date(folder, record, _parent_id(folder, record), thorough=True)
    except InUse:
        return RUNNING
    except tracking.Unavailable:
        raise
    except (UcdeError, OSError) as error:
        terminal.complain(f"{shown(folder.path)}: not logged: {error}")
        return FAULTY
    if mirror.was_deleted:
        return DELETED
    if mirror.damaged:
        terminal.complain(f"{shown(folder.path)}: damaged or missing, and so not logged: {', '.join(mirror.damaged)}")
        return FAULTY
    return LOGGED


def _with_their_sweeps(folders: Iterable[Folder]) -> list[Folder]:
    """Each job comes after its sweep, whose MLflow run is its parent."""
    ordered: list[Folder] = []
    for folder in folders:
        record = _readable(folder)
        if record and (sweep := folder.enclosing_sweep(record)):
            ordered.append(sweep)
        ordered.append(Folder(folder.path.resolve(), folder.record_name))
    return list(dict.fromkeys(ordered))


def _parent_id(folder: Folder, record: Record) -> str | None:
    sweep = folder.enclosing_sweep(record)
    plan = _readable(sweep) if sweep else None
    return plan.mlflow_run_id if plan else None


def _readable(folder: Folder) -> Record | None:
    with suppress(Damaged):
        return folder.read()
    return None
