"""One run from its request to its folder, alone or in a sweep."""

import contextlib
import gc
import math
import shutil
import signal
import time
import traceback
import warnings
from pathlib import Path

import yaml
from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig

from ucde.app import interrupts, terminal, tracking
from ucde.app.folders import CONFIG, CURVES, FIGURES, METRICS, SWEEP, Folder, Record, shown, write_json, write_text
from ucde.app.outcome import Outcome
from ucde.app.request import Request
from ucde.app.sweep import folder_for_job, job_name, note_as_latest
from ucde.errors import InputError, UcdeError, UcdeWarning
from ucde.evaluation.ranking import ranking_metric

TRACEBACK = "traceback.txt"
TABLES = ("predictions", "parameters", "variance", "paths", "geodesics", "mean")
RESULTS = (METRICS, CURVES, FIGURES, "posterior.npz", *(f"{name}.csv" for name in TABLES), TRACEBACK)
MAX_CURVE_POINTS = 200


def run(config: DictConfig, hydra: HydraConf) -> float | None:
    path = Path(hydra.runtime.output_dir)
    try:
        with contextlib.chdir(hydra.runtime.cwd):
            request = Request.of(config, hydra)
            if hydra.mode == RunMode.MULTIRUN:
                return _in_sweep(request, path, hydra)
            _alone(request, Folder(path))
            return None
    finally:
        with contextlib.suppress(OSError):
            path.rmdir()  # Hydra made it, and a refused run leaves it empty


def _alone(request: Request, folder: Folder) -> None:
    request.job.settings.of(request.settings)
    understood = request.job.describe(request.source)
    with folder.held():
        earlier = folder.read()
        if (
            earlier.status == "finished"
            if earlier
            else any((folder.path / name).exists() for name in (CONFIG, *RESULTS))
        ):
            raise InputError(f"{shown(folder.path)} already holds results; choose another hydra.run.dir or remove it")
        record = request.record()
        terminal.show_problem(record.name, understood)
        _execute(request, folder, record, parent=None)
    terminal.show_result(record, folder)


def _in_sweep(request: Request, path: Path, hydra: HydraConf) -> float:
    sweep = Folder(Path(hydra.sweep.dir), SWEEP).read()
    assert sweep is not None
    if hydra.job.num == 0:
        note_as_latest(Path(hydra.sweep.dir))
    record = request.record(job_name(sweep, request.overrides))
    folder = folder_for_job(path, record.fingerprint)
    record.sweep = {"number": hydra.job.num, "started": time.time()}
    place, began = f"[{hydra.job.num + 1}/{sweep.sweep['size']}] {record.name}", time.perf_counter()
    with folder.held(patience=-1):  # a worker of a killed sweep may still be finishing this job
        if (earlier := folder.read()) and earlier.status == "finished":
            tracking.publish(folder, earlier, sweep.mlflow_run_id)
            terminal.say(f"{place}: finished earlier")
        else:
            try:
                _execute(request, folder, record, sweep.mlflow_run_id, place)
            except Exception:
                interrupts.check()
                terminal.complain(f"{place}: failed: {record.error}")
                return -math.inf if "maximize" in str(hydra.sweeper.get("direction")) else math.inf
            finally:
                _tidy_up(hydra)
            terminal.say(f"{place}: {time.perf_counter() - began:.1f} s")
            for warning in record.warnings:
                terminal.warn(f"{record.name}: {warning}")
    metrics = folder.metrics()
    objective = ranking_metric(metrics, request.output.objective)
    return metrics[objective] if objective else math.inf


def _tidy_up(hydra: HydraConf) -> None:
    """Free a job's figures at once. What outlives the first job is the libraries, which later sweeps can skip."""
    gc.collect()
    if not gc.get_freeze_count():
        gc.freeze()
    if "joblib" in hydra.launcher._target_:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # an idle worker would answer Ctrl-C with a traceback


def _execute(request: Request, folder: Folder, record: Record, parent: str | None, label: str = "") -> None:
    """The caller holds the folder. The record says `finished` only once every file is whole."""
    interrupts.check()
    _take_over(folder, record, parent)
    try:
        write_text(
            yaml.safe_dump(request.config(), sort_keys=False, allow_unicode=True, width=120), folder.path / CONFIG
        )
        tracking.begin(folder, record, parent)
        # The run prints and records the warnings itself.
        with terminal.progress(label) as observer, warnings.catch_warnings(action="ignore", category=UcdeWarning):
            result = request.job.compute(request.source, request.settings, observer, folder.path)
        report = result.report
        outcome = Outcome(
            folder.path, request.output.figures, dict(report.metrics), [*request.warnings, *report.warnings]
        )
        with outcome.attempt("scoring"):
            request.job.assess(result, request.source, outcome)
        write_json({name: _thinned(values) for name, values in report.curves.items()}, folder.path / CURVES)
        folder.write_metrics(outcome.metrics)
        record.status, record.warnings = "finished", outcome.warnings
    except BaseException as error:
        _note_failure(error, folder, record)
        raise
    finally:
        folder.write(record)
        tracking.publish(folder, record, parent)


def _take_over(folder: Folder, record: Record, parent: str | None) -> None:
    """Clear what an unfinished attempt left. The same job keeps its MLflow run."""
    if earlier := folder.read():
        if earlier.fingerprint == record.fingerprint:
            record.mlflow_run_id = earlier.mlflow_run_id
        elif earlier.status == "running":
            earlier.status = "killed"
            tracking.publish(folder, earlier, parent)
        for path in (folder.path / name for name in RESULTS):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
    folder.write(record)


def _note_failure(error: BaseException, folder: Folder, record: Record) -> None:
    if interrupts.caused(error):
        record.status = "killed"
    elif isinstance(error, UcdeError | OSError):
        record.status, record.error = "failed", str(error)
    else:
        record.status, record.error = (
            "failed",
            f"{type(error).__name__}: {error} (see {shown(folder.path / TRACEBACK)})",
        )
        write_text("".join(traceback.format_exception(error)), folder.path / TRACEBACK)


def _thinned(values: list[float]) -> list[tuple[int, float]]:
    """(step, value) pairs, the last one among them."""
    stride = math.ceil(len(values) / MAX_CURVE_POINTS)
    steps = [step for step in range(len(values)) if step % stride == 0 or step == len(values) - 1]
    return [(step, float(values[step])) for step in steps if math.isfinite(values[step])]
