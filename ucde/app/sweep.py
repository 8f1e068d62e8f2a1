"""A sweep's own folder and MLflow run, opened before its first job and closed with a report."""

import json
import math
import shlex
import sys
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

from ucde.app import interrupts, terminal, tracking
from ucde.app.folders import LOCK, OUTPUTS, REPORT, SWEEP, Folder, Record, shown
from ucde.app.launch import OPEN, Escape
from ucde.app.request import OutputSettings, Request
from ucde.errors import InputError, SolveError

LATEST = OUTPUTS / ".latest_sweep"
NAMED_BY_VALUE = ("ode", "pde", "integral", "manifold", "method", "rule")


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
    with folder.held():
        if earlier := folder.read():
            if earlier.fingerprint != record.fingerprint:
                raise InputError(f"{shown(folder.path)} holds another sweep; choose another hydra.sweep.dir")
            record.mlflow_run_id = earlier.mlflow_run_id
        folder.write(record)
        try:
            terminal.say(f"{record.name}: {record.sweep['size']} jobs in {shown(folder.path)}", "bold")
            tracking.begin(folder, record, None)
            yield
            _conclude(folder, record)
            record.status = "finished"
        except BaseException as error:
            record.status, record.error = ("killed", None) if interrupts.caused(error) else ("failed", str(error))
            if record.status == "killed":
                error.add_note(f"; `ucde resume {shlex.quote(shown(folder.path))}` runs what is missing")
            tracking.settle_abandoned(folder.path)
            raise
        finally:
            folder.write(record)
            if record.status == "failed" and not any(path.is_dir() for path in folder.path.iterdir()):
                _withdraw(folder, record)
            else:
                tracking.publish(folder, record, None)


def _withdraw(folder: Folder, record: Record) -> None:
    """A sweep that was refused before its first job leaves nothing behind."""
    tracking.discard(record)
    for name in (SWEEP, LOCK, "multirun.yaml"):
        (folder.path / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.path.rmdir()


def _conclude(folder: Folder, record: Record) -> None:
    from ucde.app.report import present
    from ucde.app.selection import runs_under

    plan, runs = record.sweep, runs_under(folder.path)
    present(runs, folder.path / REPORT, plan["objective"], plan["figures"], plan["maximise"])
    if failed := [run for run in runs if run.status != "finished"]:
        raise SolveError(f"{len(failed)} of {len(runs)} jobs failed; `ucde resume` tries them again")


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
    """Hydra's folder for the job, or a new one beside it if that holds the result of an edited problem."""
    for attempt in count(2):
        folder = Folder(path if attempt == 2 else path.with_name(f"{path.name}.{attempt - 1}"))
        if path.with_name(f"{path.name}.{attempt}").exists():
            continue
        earlier = folder.read()
        if earlier is None or earlier.status != "finished" or earlier.fingerprint == fingerprint:
            break
    folder.path.mkdir(exist_ok=True)
    return folder


def note_as_latest(path: Path) -> None:
    OUTPUTS.mkdir(exist_ok=True)
    LATEST.write_text(shown(path), encoding="utf-8")


def latest_sweep() -> Path:
    if not LATEST.exists() or not (path := Path(LATEST.read_text(encoding="utf-8"))).is_dir():
        raise InputError("there is no sweep here yet; run one with -m, or name a folder")
    return path
