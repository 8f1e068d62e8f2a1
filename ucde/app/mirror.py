"""One folder compared with its MLflow run, and the difference logged. Doing it again changes nothing."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from ucde.app import contents, interrupts, store
from ucde.app.curves import read_curves
from ucde.app.folders import CURVES, METRICS, REPORT, RUN, SWEEP, Folder, Record, finite
from ucde.evaluation.ranking import HEADLINE
from ucde.report import Curve

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

MAX_TEXT = 5000  # characters that MLflow keeps of a parameter or a tag
MAX_NAME = 250
UID, ATTEMPT, PARENT = "ucde.uid", "ucde.attempt", "mlflow.parentRunId"
NOTES = ("error", "warnings")


class Mirror:
    """A fault of the store as a whole is raised. A part that it refuses is noted, and the other parts go on."""

    def __init__(self, tracker: "MlflowClient", folder: Folder, record: Record, parent: str | None) -> None:
        self.tracker, self.folder, self.record, self.parent = tracker, folder, record, parent
        self.refused: dict[str, Exception] = {}
        self.was_deleted = False  # in MLflow, by the user

    def update(self, thorough: bool) -> None:
        """With `thorough`, duplicates are looked for even if the run is where the record says."""
        self.refused = {}
        if (run := self._own_run(thorough)) is None:
            self.was_deleted = True
            return
        with self._part("the parameters"):
            self._log_description(run)
        if self.record.status != "running":
            with self._part("the metrics"):
                self._log_metrics(run)
            with self._part("the files"):
                self._log_files(run.info.run_id)
        self._log_status(run)

    @cached_property
    def damaged(self) -> list[str]:
        """These are held back, since the store's copy may be whole. A sweep's report may have been written again."""
        return contents.damaged(self.folder, self.record) if self.folder.record_name == RUN else []

    def _own_run(self, thorough: bool) -> "Run | None":
        """The answer to a request may be lost after it has made a run, so a run is looked for before it is made."""
        record = self.record
        runs = self._recorded_run()
        if thorough or not any(self._is_current(run) and _is_active(run) for run in runs):
            runs = self._with_tagged_runs(runs)
        current = [run for run in runs if self._is_current(run)]
        own = next(filter(_is_active, current), None)
        if own is None and current and record.logged:
            return None
        own = own or self._new_run()
        for run in filter(_is_active, runs):
            if run is not own and _attempt(run) <= record.attempt:
                self.tracker.delete_run(run.info.run_id)
        if record.mlflow_run_id != own.info.run_id:
            record.mlflow_run_id, record.logged = own.info.run_id, False
            self.folder.write(record)
        return own

    def _is_current(self, run: "Run") -> bool:
        return _attempt(run) == self.record.attempt

    def _recorded_run(self) -> "list[Run]":
        from mlflow.exceptions import MlflowException

        for run_id in dict.fromkeys([self.record.mlflow_run_id, self.record.uid]) if self.record.mlflow_run_id else ():
            try:
                return [self.tracker.get_run(str(run_id))]
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        return []

    def _with_tagged_runs(self, known: "list[Run]") -> "list[Run]":
        from mlflow.entities import ViewType

        experiment = known[0].info.experiment_id if known else self._experiment
        tagged = self.tracker.search_runs([experiment], f"tags.`{UID}` = '{self.record.uid}'", ViewType.ALL)
        return list({run.info.run_id: run for run in (*known, *tagged)}.values())

    @cached_property
    def _experiment(self) -> str:
        return store.experiment_id(self.tracker, self.record.experiment)

    def _new_run(self) -> "Run":
        record = self.record
        record.logged = False
        self.folder.write(record)  # the uid is on disk before it is in the store
        return self.tracker.create_run(
            self._experiment, _milliseconds(record.started), self._tags(), run_name=record.name[:MAX_NAME]
        )

    def _tags(self) -> dict[str, str]:
        record = self.record
        tags = {
            UID: record.uid,
            ATTEMPT: str(record.attempt),
            PARENT: self.parent,
            "mlflow.source.name": record.command,
            "mlflow.source.type": "LOCAL",
            "error" if record.error else "warnings": "\n".join(filter(None, [record.error, *record.warnings])),
        }
        return {key: value[:MAX_TEXT] for key, value in tags.items() if value}

    def _log_description(self, run: "Run") -> None:
        from mlflow.entities import Param, RunTag

        wanted = self._tags()
        tags = [RunTag(key, value) for key, value in wanted.items() if run.data.tags.get(key) != value]
        parameters = {_key(key): value[:MAX_TEXT] for key, value in self.record.parameters.items()}
        missing = [Param(key, value) for key, value in parameters.items() if key not in run.data.params]
        if tags or missing:
            self.tracker.log_batch(run.info.run_id, params=missing, tags=tags)
        for key in NOTES:
            if key in run.data.tags and key not in wanted:
                self.tracker.delete_tag(run.info.run_id, key)

    def _log_metrics(self, run: "Run") -> None:
        """The time is the record's, so that MLflow drops any point that it is sent twice."""
        from mlflow.entities import Metric

        time = _milliseconds(self.record.ended or self.record.started)
        series = {_key(name): curve for name, curve in self._series().items() if curve}
        stale = {key: curve for key, curve in series.items() if run.data.metrics.get(key) != curve[-1][1]}
        if stale:
            metrics = [Metric(key, value, time, step) for key, curve in stale.items() for step, value in curve]
            self.tracker.log_batch(run.info.run_id, metrics=metrics)

    def _series(self) -> dict[str, Curve]:
        """Each metric's curve, which ends on its final value."""
        curves = read_curves(self.folder.path) if self._is_whole(CURVES) else {}
        final = self.folder.metrics() if self._is_whole(METRICS) else {}
        series = {}
        for name in sorted(final, key=lambda name: name not in HEADLINE):  # the UI offers them in the order of logging
            curve = curves.pop(name, [])
            series[name] = [*curve, (curve[-1][0] + 1 if curve else 0, finite(final[name]))]
        return series | curves

    def _is_whole(self, name: str) -> bool:
        return name in self.record.files and name not in self.damaged and (self.folder.path / name).is_file()

    def _log_files(self, run_id: str) -> None:
        is_sweep = self.folder.record_name == SWEEP
        names = [name for name in self.record.files if name != CURVES and self._is_whole(name)]
        paths = {name.removeprefix(f"{REPORT}/"): self.folder.path / name for name in names}
        stored = {
            info.path: info.file_size
            for place in sorted({"", *map(posixpath.dirname, paths)})
            for info in self.tracker.list_artifacts(run_id, place or None)
        }
        may_have_changed = is_sweep and not self.record.logged  # a resumed sweep writes its report again
        stale = {
            name: path for name, path in paths.items() if may_have_changed or stored.get(name) != path.stat().st_size
        }
        if not is_sweep and not stored.get(RUN):
            stale[RUN] = self.folder.path / RUN
        for name, path in stale.items():
            with self._part(name):
                self.tracker.log_artifact(run_id, str(path), posixpath.dirname(name) or None)

    def _log_status(self, run: "Run") -> None:
        record, status = self.record, self.record.status.upper()
        if run.info.status == status:
            return
        if record.status == "running":
            self.tracker.update_run(run.info.run_id, status=status)
        else:
            self.tracker.set_terminated(run.info.run_id, status, _milliseconds(record.ended or record.started))

    @contextmanager
    def _part(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            interrupts.check()
            self.tracker.get_run(str(self.record.mlflow_run_id))  # raises if the fault is the whole store's
            self.refused[name] = error


def _is_active(run: "Run") -> bool:
    return run.info.lifecycle_stage == "active"


def _attempt(run: "Run") -> int:
    return int(run.data.tags.get(ATTEMPT, 1))


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name.replace("'", "_prime"))[:MAX_NAME]
