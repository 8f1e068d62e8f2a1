"""One run from its request to its folder, alone or in a sweep."""

import contextlib
import gc
import math
import signal
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig

from ucde.app import contents, interrupts, terminal, tracking
from ucde.app.curves import Recorder, write_curves
from ucde.app.folders import CONFIG, FIGURES, METRICS, SWEEP, Folder, Record, note_as_latest, shown, write_text
from ucde.app.lost_workers import worst_objective
from ucde.app.outcome import Outcome
from ucde.app.request import Request
from ucde.app.sweep import folder_for_job, job_name
from ucde.errors import InputError, UcdeError, UcdeWarning
from ucde.evaluation.ranking import is_missing_quantity, ranking_metric
from ucde.report import Curve

TRACEBACK = "traceback.txt"
SIGNS_OF_RESULTS = (CONFIG, METRICS, FIGURES, "posterior.npz", "predictions.csv")  # in a folder without a record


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
        if _holds_results(folder):
            raise InputError(f"{shown(folder.path)} already holds results; choose another hydra.run.dir or remove it")
        record = request.record()
        terminal.show_problem(record.name, understood)
        _execute(request, folder, record, parent=None)
    terminal.show_result(record, folder)


def _holds_results(folder: Folder) -> bool:
    if earlier := folder.read():
        return earlier.status == "finished"
    return any((folder.path / name).exists() for name in SIGNS_OF_RESULTS)


def _in_sweep(request: Request, path: Path, hydra: HydraConf) -> float:
    sweep = Folder(Path(hydra.sweep.dir), SWEEP).read()
    assert sweep is not None
    if hydra.job.num == 0:
        note_as_latest(Path(hydra.sweep.dir))
    record = request.record(job_name(sweep, request.overrides))
    folder = folder_for_job(path, record.fingerprint)
    record.sweep = {"number": hydra.job.num, "started": time.time()}
    place, began = f"[{hydra.job.num + 1}/{sweep.sweep['size']}] {record.name}", time.perf_counter()
    with folder.held(wait=True):  # a worker of a killed sweep may still be finishing this job
        earlier = folder.read()
        if earlier and _is_done(folder, earlier, place):
            tracking.publish(folder, earlier, sweep.mlflow_run_id)
            terminal.say(f"{place}: finished earlier")
        else:
            try:
                _execute(request, folder, record, sweep.mlflow_run_id, place)
            except Exception:
                interrupts.check()
                terminal.complain(f"{place}: failed: {record.error}")
                return worst_objective(sweep.sweep["maximise"])
            finally:
                _tidy_up(hydra)
            terminal.say(f"{place}: {time.perf_counter() - began:.1f} s")
            for warning in record.warnings:
                terminal.warn(f"{record.name}: {warning}")
    metrics = folder.metrics()
    if is_missing_quantity(metrics, request.output.objective, request.source.get("quantities") or ()):
        return worst_objective(sweep.sweep["maximise"])
    objective = ranking_metric(metrics, request.output.objective)
    return metrics[objective] if objective else math.inf


def _is_done(folder: Folder, earlier: Record, place: str) -> bool:
    if earlier.status != "finished":
        return False
    if damaged := contents.damaged(folder, earlier):
        terminal.warn(f"{place}: running it again, since these are damaged or missing: {', '.join(damaged)}")
    return not damaged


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
    recorder = Recorder()
    try:
        config = yaml.safe_dump(request.config(), sort_keys=False, allow_unicode=True, width=120)
        write_text(config, contents.staging(folder) / CONFIG)
        contents.collect(folder, record)
        tracking.publish(folder, record, parent)
        # The run prints and records the warnings itself.
        with terminal.progress(label) as shown_live, warnings.catch_warnings(action="ignore", category=UcdeWarning):
            observer = recorder.passing_to(shown_live)
            result = request.job.compute(request.source, request.settings, observer, contents.staging(folder))
        contents.collect(folder, record)
        record.warnings = _assess(request, result, contents.staging(folder))
        record.status = "finished"
    except BaseException as error:
        _note_failure(error, folder, record)
        if record.status == "failed":
            request.job.sketch(request.source, error, Outcome(contents.staging(folder), request.output.figures, {}, []))
        if recorder.curves:
            formats = request.output.figures if record.status == "failed" else ()  # one that is stopped ends at once
            _keep_curves(recorder.curves, contents.staging(folder), formats)
        raise
    finally:
        record.ended = time.time()
        contents.collect(folder, record)
        tracking.publish(folder, record, parent)


def _assess(request: Request, result: Any, destination: Path) -> list[str]:
    """Write a result's scores, tables and figures. Returns the warnings."""
    report = result.report
    outcome = Outcome(
        destination,
        request.output.figures,
        dict(report.metrics),
        [*request.warnings, *report.warnings],
        request.output.vtk,
    )
    with outcome.attempt("scoring"):
        request.job.assess(result, request.source, outcome)
    write_curves(report.curves_by_step(), destination)
    Folder(destination).write_metrics(outcome.metrics)
    return outcome.warnings


def _take_over(folder: Folder, record: Record, parent: str | None) -> None:
    """Clear what an earlier attempt left. Of the same job, this attempt replaces that one in MLflow too."""
    if earlier := folder.read():
        contents.collect(folder, earlier)
        if earlier.fingerprint == record.fingerprint:
            record.carry_on(earlier)
            record.attempt = earlier.attempt + 1
        elif earlier.status == "running":
            earlier.status = "killed"
            tracking.publish(folder, earlier, parent)
        record.files = contents.clear(folder, earlier)
    folder.write(record)


def _note_failure(error: BaseException, folder: Folder, record: Record) -> None:
    if interrupts.caused(error) or isinstance(error, SystemExit):  # submitit exits once it has requeued a job
        record.status = "killed"
    elif isinstance(error, UcdeError | OSError):
        record.status, record.error = "failed", str(error)
    else:
        record.status = "failed"
        record.error = f"{type(error).__name__}: {error} (see {shown(folder.path / TRACEBACK)})"
        write_text("".join(traceback.format_exception(error)), contents.staging(folder) / TRACEBACK)


def _keep_curves(curves: dict[str, Curve], destination: Path, formats: Sequence[str]) -> None:
    write_curves(curves, destination)
    if formats:
        from ucde.evaluation.figures import loss_figures

        Outcome(destination, formats, {}, []).draw(lambda: loss_figures(curves))
