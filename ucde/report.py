"""What a job says about itself, while it runs and afterwards."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from ucde.errors import UcdeWarning

QUANTITIES = "quantities/"  # begins the metrics of a quantity, as in quantities/peak/mean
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


@dataclass
class Report:
    """Figures that need no reference solution, under the names that MLflow shows."""

    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)  # one value per step
    warnings: list[str] = field(default_factory=list)

    def announce(self) -> None:
        """Raise the warnings at the line that called the job."""
        for message in self.warnings:
            warnings.warn(message, UcdeWarning, stacklevel=3)
