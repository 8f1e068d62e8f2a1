"""Finding the runs to compare. Only folders are read, so a thousand runs take a moment and need no store."""

import os
from collections.abc import Sequence
from pathlib import Path

from ucde.app.folders import RUN, SWEEP, Folder
from ucde.app.store import ARTIFACTS
from ucde.errors import InputError, suggestion
from ucde.evaluation.comparison import Run


def runs_under(root: Path) -> list[Run]:
    """In a sweep, a job that ran again after its problem was edited stands for its earlier attempts."""
    found: dict[tuple[Path, int], tuple[float, Run]] = {}
    for name, folders, files in os.walk(root):
        folders[:] = [] if RUN in files else [each for each in folders if each != ARTIFACTS and each[0] != "."]
        folder = Folder(Path(name))
        if RUN not in files or (record := folder.read()) is None:
            continue
        in_sweep = record.sweep and (folder.path.parent / SWEEP).exists()
        key = (folder.path.parent, record.sweep["number"]) if in_sweep else (folder.path, 0)
        started = record.sweep.get("started", 0)
        if key not in found or started > found[key][0]:
            metrics = folder.metrics() if record.status == "finished" else {}
            run = Run(record.name, folder.path, record.status, record.error, record.parameters, metrics)
            found[key] = started, run
    return [found[key][1] for key in sorted(found)]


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
