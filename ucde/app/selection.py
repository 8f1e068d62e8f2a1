"""Finding the runs to compare. Only folders are read, so a thousand runs take a moment and need no store."""

from collections.abc import Sequence
from pathlib import Path

from ucde.app import terminal
from ucde.app.folders import RUN, Damaged, Folder, Record, folders_under
from ucde.errors import InputError, suggestion
from ucde.evaluation.comparison import Run


def runs_under(root: Path) -> list[Run]:
    """In a sweep, a job that ran again after its problem was edited stands for its earlier attempts."""
    found: dict[tuple[Path, int], tuple[float, Run]] = {}
    for folder in folders_under(root):
        try:
            record = folder.read() if folder.record_name == RUN else None
        except Damaged as error:
            terminal.warn(str(error))
            continue
        if record is None:
            continue
        sweep = folder.enclosing_sweep(record)
        key = (sweep.path, record.sweep["number"]) if sweep else (folder.path.resolve(), -1)
        started = record.sweep.get("started", 0)
        if key not in found or started > found[key][0]:
            found[key] = started, _run(folder, record)
    return [found[key][1] for key in sorted(found)]


def _run(folder: Folder, record: Record) -> Run:
    try:
        metrics = folder.metrics() if record.status == "finished" else {}
    except Damaged as error:
        return Run(record.name, folder.path, "left out", str(error), record.parameters, {})
    return Run(record.name, folder.path, record.status, record.error, record.parameters, metrics)


def matching(runs: list[Run], conditions: Sequence[str]) -> list[Run]:
    """Runs whose parameters meet every KEY=VALUE,VALUE."""
    known = sorted({key for run in runs for key in run.parameters})
    for condition in conditions:
        key, _, values = condition.partition("=")
        key = "problem" if key in ("ode", "pde", "integral", "manifold") else key
        if key not in known:
            raise InputError(f"--where: the runs have no {key!r}; {suggestion(key, known)}")
        wanted = {_comparable(value) for value in (values, *values.split(","))}
        runs = [run for run in runs if _comparable(run.parameters.get(key, "null")) in wanted]
    return runs


def _comparable(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text.replace(" ", "")
