"""A sweep's own folder and MLflow run, opened before its first job and closed with a report."""

import json
import math
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from ucde.app import interrupts, lost_workers, terminal, tracking
from ucde.app.escape import OPEN, Escape
from ucde.app.folders import REPORT, RUN, SWEEP, Damaged, Folder, Record, folders_under, shown
from ucde.app.request import OutputSettings, Request
from ucde.app.sync import log_missed, settle_abandoned
from ucde.errors import InputError, SolveError

NAMED_BY_VALUE = ("ode", "pde", "integral", "manifold", "method", "network", "rule")


class SweepCallback(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            OPEN.enter_context(_running(Folder(Path(config.hydra.sweep.dir), SWEEP), config))
        except Exception as error:
            raise Escape from error

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        job_return.cfg = job_return.hydra_cfg = None  # the launcher would keep these for every job


def _plan(config: DictConfig) -> Record:
    hydra = config.hydra
    _refuse_sql_storage(hydra.sweeper.get("storage"))
    words = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()] + list(
        hydra.overrides.task
    )
    overrides = {
        item.key_or_group: item
        for item in OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(words)
    }
    for key in ("launcher", "objective"):  # a sweep may be resumed with others
        overrides.pop(key, None)
    varied = {key: item for key, item in overrides.items() if item.is_sweep_override()}
    lengths = [len(list(item.sweep_string_iterator())) for item in varied.values() if item.is_discrete_sweep()]
    _refuse_common_faults(hydra.job.config_name, list(overrides.values()))
    output = OutputSettings.of({key: config.get(key) for key in OutputSettings.model_fields})
    return Record(
        name=str(
            hydra.runtime.choices.get("experiment") or f"sweep over {', '.join(map(_short, varied)) or 'one job'}"
        ),
        command=shlex.join(("ucde", hydra.job.config_name, *sys.argv[1:])),
        fingerprint=json.dumps([hydra.job.config_name, *(item.input_line for item in overrides.values())]),
        parameters={"job": hydra.job.config_name},
        sweep={
            "varied": list(varied),
            "size": hydra.sweeper.get("n_trials") or math.prod(lengths),
            "maximise": "maximize" in str(hydra.sweeper.get("direction")),
            **output.model_dump(),
        },
    )


def _refuse_sql_storage(storage: object) -> None:
    if isinstance(storage, str) and not storage.startswith("redis"):
        raise InputError(
            "hydra.sweeper.storage: Hydra's sweeper needs Optuna 2, which cannot keep a study with the SQLAlchemy that "
            "ucde uses; leave it out. To continue a search, repeat it with the same hydra.sweep.dir and more n_trials"
        )


def _refuse_common_faults(command: str, overrides: list[Override]) -> None:
    """Settings that are wrong in both the first job and the last would fail them all."""
    choices = {
        item.get_key_element(): list(item.sweep_string_iterator())
        if item.is_sweep_override()
        else [item.get_value_element_as_str()]
        for item in overrides
        if item.value_type is not None and not item.is_interval_sweep()
    }
    for end in (0, -1):
        config = compose(command, [f"{key}={values[end]}" for key, values in choices.items()], return_hydra_config=True)
        try:
            request = Request.of(
                OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), config.hydra
            )
            request.job.settings.of(request.settings)
            return
        except InputError:
            if end:
                raise


@contextmanager
def _running(folder: Folder, config: DictConfig) -> Iterator[None]:
    record = _plan(config)
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        with folder.held(), _recorded(folder, record):
            terminal.say(f"{record.name}: {record.sweep['size']} jobs in {shown(folder.path)}", "bold")
            with _reported(folder, record, config.hydra.launcher._target_):
                yield
    finally:
        with suppress(OSError):
            folder.path.rmdir()  # a sweep that was withdrawn leaves it empty


@contextmanager
def _recorded(folder: Folder, record: Record) -> Iterator[None]:
    """The sweep's record and MLflow run, which end up saying how it went."""
    if earlier := folder.read():
        if earlier.fingerprint != record.fingerprint:
            raise InputError(f"{shown(folder.path)} holds another sweep; choose another hydra.sweep.dir")
        record.carry_on(earlier)
        record.started, record.files = earlier.started, earlier.files
    folder.write(record)
    given_to_jobs = None
    try:
        tracking.publish(folder, record, None)
        given_to_jobs = record.mlflow_run_id
        yield
        record.status = "finished"
    except BaseException as error:
        record.status, record.error = ("killed", None) if interrupts.caused(error) else ("failed", str(error))
        if record.status == "killed":
            error.add_note(f"; `ucde resume {shlex.quote(shown(folder.path))}` runs what is missing")
            settle_abandoned(_jobs(folder))
        raise
    finally:
        record.ended = time.time()
        folder.write(record)
        if record.status == "failed" and not any(path.is_dir() for path in folder.path.iterdir()):
            _withdraw(folder, record)
        else:
            tracking.publish(folder, record, None)
            log_missed(_jobs(folder), everything=record.mlflow_run_id != given_to_jobs)


def _jobs(sweep: Folder) -> list[Folder]:
    return [folder for folder in folders_under(sweep.path) if folder.record_name == RUN]


def _withdraw(folder: Folder, record: Record) -> None:
    """A sweep that was refused before its first job leaves nothing behind."""
    tracking.discard(record)
    for name in (SWEEP, "multirun.yaml"):
        (folder.path / name).unlink(missing_ok=True)


@contextmanager
def _reported(folder: Folder, record: Record, launcher: str) -> Iterator[None]:
    """The jobs that finished are reported even if the launcher breaks."""
    try:
        with lost_workers.survived(launcher, record.sweep["maximise"]) as lost:
            yield
    except Exception:
        interrupts.check()
        with suppress(InputError):  # such as an objective that no job logged, which is then the error itself
            _report(folder, record)
        raise
    statuses = _report(folder, record)
    size = max(record.sweep["size"], len(statuses)) if lost else len(statuses)  # a lost job may have left no folder
    if failed := size - statuses.count("finished"):
        raise SolveError(f"{failed} of {size} jobs failed; `ucde resume` tries them again")


def _report(folder: Folder, record: Record) -> list[str]:
    """Returns the status of each job."""
    from ucde.app.report import present
    from ucde.app.selection import runs_under

    settle_abandoned(_jobs(folder))
    plan, runs = record.sweep, runs_under(folder.path)
    written = present(runs, folder.path / REPORT, plan["objective"], plan["figures"], plan["maximise"])
    record.files = {path.relative_to(folder.path).as_posix(): path.stat().st_size for path in written}
    return [run.status for run in runs]


def job_name(sweep: Record, overrides: Sequence[str]) -> str:
    """What varies, such as `flipout duffing seed=2`."""
    values = dict(override.lstrip("+~").partition("=")[::2] for override in overrides)
    varied = {key: _rounded(values[key]) for key in sweep.sweep["varied"] if key in values}
    return " ".join(value if key in NAMED_BY_VALUE else f"{_short(key)}={value}" for key, value in varied.items())


def _short(key: str) -> str:
    return key.split(".parameters.")[-1]


def _rounded(value: str) -> str:
    try:
        return value if value.isdigit() else f"{float(value):.6g}"
    except ValueError:
        return value


def folder_for_job(path: Path, fingerprint: str) -> Folder:
    """Hydra's folder for the job, or a new one beside it if that holds another result or an unreadable record."""
    for attempt in count(2):
        folder = Folder(path if attempt == 2 else path.with_name(f"{path.name}.{attempt - 1}"))
        if path.with_name(f"{path.name}.{attempt}").exists():
            continue
        with suppress(Damaged):
            earlier = folder.read()
            if earlier is None or earlier.status != "finished" or earlier.fingerprint == fingerprint:
                break
    folder.path.mkdir(exist_ok=True)
    return folder
