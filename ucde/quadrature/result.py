"""An integral's posterior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ucde.errors import InputError
from ucde.quadrature.evaluations import Evaluations
from ucde.quadrature.measure import Array
from ucde.quadrature.rule import Estimate, Rule
from ucde.report import Report

if TYPE_CHECKING:
    import pandas as pd

SMALLEST = float(np.finfo(float).smallest_subnormal)


def in_plain_numbers(estimate: Estimate) -> tuple[float, float]:
    mean, std = estimate.in_unit(0.0)
    return mean, max(std, SMALLEST)


@dataclass(frozen=True, repr=False)
class IntegralResult:
    history: list[tuple[int, Estimate]]  # after each batch, with the number of evaluations by then
    evaluations: Evaluations
    rule: Rule
    report: Report

    def __repr__(self) -> str:
        return f"IntegralResult({self.mean:.12g} ± {self.std:.2g}, {len(self.evaluations)} evaluations)"

    @property
    def estimate(self) -> Estimate:
        return self.history[-1][1]

    @property
    def mean(self) -> float:
        return in_plain_numbers(self.estimate)[0]

    @property
    def std(self) -> float:
        """Infinite where the evaluations bound nothing; the report's warnings say why."""
        return in_plain_numbers(self.estimate)[1]

    @property
    def interval(self) -> tuple[float, float]:
        """The central 95%."""
        return self.mean - 1.959964 * self.std, self.mean + 1.959964 * self.std

    @property
    def log_mean(self) -> float:
        """The logarithm of the mean's size, which holds where the mean itself underflows."""
        return float(np.log(abs(self.estimate.mean)) + self.estimate.log_unit) if self.estimate.mean else -np.inf

    @property
    def relative_std(self) -> float:
        """The deviation over the mean's size: to first order, the deviation of `log_mean`."""
        return self.estimate.std / abs(self.estimate.mean) if self.estimate.mean else np.inf

    @property
    def kernel(self) -> str:
        """The prior that the data favour; the roughest, if pieces of an interval differ. Empty for Monte Carlo."""
        return self.rule.kernel

    def evaluations_table(self) -> "pd.DataFrame":
        """One row per evaluation, in order. `integrate(..., resume=table)` continues from it."""
        return self.evaluations.table()

    def integrand(self, points: Any, log_unit: float = 0.0) -> tuple[Array, Array]:
        """The integrand's posterior mean and deviation at points (count, variables), in units of exp(log_unit)."""
        measure = self.evaluations.measure
        curve = self.rule.curve(measure.to_standard(np.reshape(points, (-1, measure.dimension))))
        if curve is None:
            raise InputError("Monte Carlo has no posterior on the integrand; use rule=bq or rule=wsabi")
        values = self.evaluations.values()
        unit = np.exp(values.scaled()[1] - log_unit)
        return unit * curve[0], np.full_like(curve[1], np.inf) if values.flat else unit * curve[1]
