"""The folders of runs and sweeps. They are the record of what happened; MLflow mirrors them."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ucde.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

OUTPUTS = Path("outputs")
RUN, SWEEP, LOCK = "run.json", "sweep.json", ".lock"
METRICS, CURVES, CONFIG, FIGURES, REPORT = "metrics.json", "curves.json", "config.yaml", "figures", "report"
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
    logged: bool = False  # MLflow has this status, with the metrics and files
    sweep: dict[str, Any] = field(default_factory=dict)  # a sweep's plan, or a run's place in one


@dataclass(frozen=True)
class Folder:
    path: Path
    record_name: str = RUN

    def read(self) -> Record | None:
        try:
            return Record(**json.loads((self.path / self.record_name).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise InputError(f"{self.path / self.record_name} is damaged or is not ucde's; move it away") from None

    def write(self, record: Record) -> None:
        write_json(asdict(record), self.path / self.record_name)

    @contextmanager
    def held(self, patience: float = 1) -> Iterator[None]:
        """Own the folder. The system drops the lock when its process dies, however it dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / LOCK, timeout=patience)
        try:
            lock.acquire()
        except Timeout:
            raise FolderInUse(f"{self.path} is in use by a job that is still running; choose another folder") from None
        try:
            yield
        finally:
            lock.release()

    def metrics(self) -> dict[str, float]:
        values = json.loads((self.path / METRICS).read_bytes()) if (self.path / METRICS).exists() else {}
        return {key: value * math.inf if abs(value) == LARGEST else value for key, value in values.items()}

    def write_metrics(self, metrics: Mapping[str, float]) -> None:
        write_json({key: finite(value) for key, value in metrics.items() if not math.isnan(value)}, self.path / METRICS)


class FolderInUse(InputError):
    pass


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
