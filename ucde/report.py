"""What a job says about itself, while it runs and afterwards."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ucde.errors import UcdeWarning

QUANTITIES = "quantities/"  # begins the metrics of a quantity, as in quantities/peak/mean
PARAMETERS = "parameters/"  # the same for an inferred parameter
QUANTITY_COLUMNS = ("mean", "std", "lower", "upper")


def digits_for(value: float, deviation: float) -> int:
    """Significant digits that reach to the second of the deviation."""
    is_measurable = value and deviation and math.isfinite(value / deviation)
    return min(max(math.ceil(math.log10(abs(value / deviation))) + 2, 3), 16) if is_measurable else 12


@dataclass(frozen=True)
class Step:
    """One unit of progress, such as Step("stage1", 12, {"loss": 1e-9})."""

    stage: str
    index: int
    values: dict[str, float]


Observer = Callable[[Step], None]
Curve = list[tuple[int, float]]
Mark = tuple[str, int, dict[str, int]]  # a stage, its steps, and the length of each curve


@dataclass
class Report:
    """Figures that need no reference solution, under the names that MLflow shows."""

    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    steps: dict[str, list[int]] = field(default_factory=dict)  # of each curve that lacks a value for some steps

    def curves_by_step(self) -> dict[str, Curve]:
        return {name: list(zip(self.steps.get(name, count()), values)) for name, values in self.curves.items()}

    def joined(self, other: "Report") -> "Report":
        return Report(
            self.metrics | other.metrics,
            self.curves | other.curves,
            self.warnings + other.warnings,
            self.steps | other.steps,
        )

    def announce(self) -> None:
        """Raise the warnings at the line that called the job."""
        for message in self.warnings:
            warnings.warn(message, UcdeWarning, stacklevel=3)


class Log:
    """Counts the steps of each stage, keeps their values and tells the observer."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.observer, self.report = observer, Report()
        self.stage, self.taken, self.is_muted = "", 0, False

    def begin(self, stage: str) -> None:
        self.stage, self.taken = stage, 0

    def add(self, values: dict[str, float], steps: int = 1) -> None:
        """The values of the last of some more steps."""
        if not steps:
            return
        self.taken += steps
        for name, value in values.items():
            self.report.curves.setdefault(f"{self.stage}/{name}", []).append(value)
            self.report.steps.setdefault(f"{self.stage}/{name}", []).append(self.taken - 1)
        if self.observer and not self.is_muted:
            self.observer(Step(self.stage, self.taken - 1, values))

    def mark(self) -> Mark:
        return self.stage, self.taken, {name: len(values) for name, values in self.report.curves.items()}

    def state(self, mark: Mark) -> dict[str, Any]:
        """As it was at the mark."""
        stage, taken, lengths = mark
        curves, steps = (
            {n: part[n][: lengths[n]] for n in lengths} for part in (self.report.curves, self.report.steps)
        )
        return {"stage": stage, "taken": taken, "curves": curves, "steps": steps}

    def resume(self, state: dict[str, Any]) -> None:
        self.report.curves, self.report.steps = state["curves"], state["steps"]
        self.taken, self.is_muted = state["taken"], False
