"""The folders of runs and sweeps. They are the record of what happened; MLflow mirrors them."""

import json
import math
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ucde.app.migration import with_later_fields
from ucde.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

OUTPUTS = Path("outputs")
LATEST = OUTPUTS / ".latest_sweep"
RUN, SWEEP, LEASE = "run.json", "sweep.json", ".lease"
METRICS, CURVES, CONFIG, FIGURES, REPORT = "metrics.json", "curves.json", "config.yaml", "figures", "report"
RUN_ID = "[0-9a-f]{32}"  # MLflow's
LARGEST = sys.float_info.max  # stands for infinity, which JSON lacks; MLflow does the same


@dataclass
class Record:
    name: str
    command: str
    fingerprint: str
    parameters: dict[str, str]
    status: Literal["running", "finished", "failed", "killed"] = "running"
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    mlflow_run_id: str | None = None
    logged: bool = False  # the store that was last used had all of it
    sweep: dict[str, Any] = field(default_factory=dict)  # a sweep's plan, or a run's place in one
    uid: str = field(default_factory=lambda: uuid.uuid4().hex)  # a tag that finds its run in any store
    attempt: int = 1
    experiment: str | None = field(default_factory=lambda: os.environ.get("MLFLOW_EXPERIMENT_NAME"))
    started: float = field(default_factory=time.time)
    ended: float | None = None
    files: dict[str, int] = field(default_factory=dict)  # those that ucde wrote in the folder, with their sizes

    def __post_init__(self) -> None:
        """A record may come from someone else, and its files are uploaded and removed."""
        leaves_folder = any(Path(name).is_absolute() or ".." in Path(name).parts for name in self.files)
        if leaves_folder or not re.fullmatch(RUN_ID, self.uid):
            raise ValueError("not a record that ucde wrote")

    def carry_on(self, earlier: "Record") -> None:
        """Stand for the same job or sweep as an earlier record."""
        self.uid, self.mlflow_run_id = earlier.uid, earlier.mlflow_run_id
        self.experiment = self.experiment or earlier.experiment


class Damaged(InputError):
    pass


@dataclass(frozen=True)
class Folder:
    path: Path
    record_name: str = RUN

    def read(self) -> Record | None:
        path = self.path / self.record_name
        try:
            return Record(**with_later_fields(json.loads(path.read_bytes()), path))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise Damaged(f"{shown(path)} is damaged or is not ucde's; move it away") from None

    def write(self, record: Record) -> None:
        write_json(asdict(record), self.path / self.record_name)

    def held(self, wait: bool = False) -> AbstractContextManager[None]:
        from ucde.locks import held

        return held(self.path / LEASE, wait)

    def enclosing_sweep(self, record: Record) -> "Folder | None":
        is_job = self.record_name == RUN and record.sweep
        above = self.path.resolve().parents if is_job else ()
        return next((Folder(path, SWEEP) for path in above if (path / SWEEP).exists()), None)

    def metrics(self) -> dict[str, float]:
        try:
            values = json.loads((self.path / METRICS).read_bytes())
            return {key: value * math.inf if abs(value) == LARGEST else value for key, value in values.items()}
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            raise Damaged(f"{shown(self.path / METRICS)} is damaged or missing") from None

    def write_metrics(self, metrics: Mapping[str, float]) -> None:
        write_json({key: finite(value) for key, value in metrics.items() if not math.isnan(value)}, self.path / METRICS)


def folders_under(root: Path) -> Iterator[Folder]:
    """Those of sweeps and runs, each before those inside it, and none of the copies in an MLflow store."""
    for name, children, files in os.walk(root):
        is_stored_run = re.fullmatch(RUN_ID, Path(name).name) and "artifacts" in children
        children[:] = [] if is_stored_run else sorted(child for child in children if not child.startswith("."))
        yield from (Folder(Path(name), record_name) for record_name in (SWEEP, RUN) if record_name in files)


def note_as_latest(sweep: Path) -> None:
    OUTPUTS.mkdir(exist_ok=True)
    LATEST.write_text(shown(sweep), encoding="utf-8")


def latest_sweep() -> Path:
    if not LATEST.exists() or not (path := Path(LATEST.read_text(encoding="utf-8"))).is_dir():
        raise InputError("there is no sweep here yet; run one with -m, or name a folder")
    return path


def finite(value: float) -> float:
    return int(value) if isinstance(value, int) else max(-LARGEST, min(float(value), LARGEST))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` in one step once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    yield partial
    partial.replace(path)


def write_text(text: str, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(value: Any, path: Path) -> None:
    write_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n", path)


def write_table(table: "pd.DataFrame", path: Path) -> None:
    with replacing(path) as partial:
        table.to_csv(partial, index=False)


def shown(path: Path) -> str:
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
