"""An integrand's formula, or some of its terms, as seen from standard coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy

from ucde.problems.functions import exp
from ucde.problems.integral import Integral
from ucde.problems.intervals import Bound
from ucde.problems.narrow import SHORTEST, Formula, may_be_narrow
from ucde.problems.symbols import variable_symbol
from ucde.quadrature.measure import Array, Measure

POLE_MARGIN = 4.0  # on the mean of a power law over a cell, since the pole may lie anywhere in it
LOG_UNIT = sympy.Symbol("log_unit", real=True)


@dataclass(frozen=True)
class Term:
    """Points and corners are standard ones, as (count, axes)."""

    formula: Formula
    measure: Measure
    logarithmic: bool = False
    pole_power: float | None = None  # of the distance, as which the mass around its poles shrinks, if it has any

    @classmethod
    def of(cls, integral: Integral) -> "Term":
        variables = [variable_symbol(axis) for axis in range(len(integral.domain))]
        formula = Formula(integral.expression, variables, integral.parameters)
        return cls(formula, Measure.of(integral.domain), integral.logarithmic)

    @cached_property
    def axes(self) -> list[int]:
        """Those that it depends on."""
        used = self.formula.expression.free_symbols
        return [axis for axis, symbol in enumerate(self.formula.variables) if symbol in used]

    @property
    def may_be_narrow(self) -> bool:
        return bool(self.axes) and (self.logarithmic or may_be_narrow(self.formula.expression))

    def part(self, expression: sympy.Expr) -> "Term":
        return replace(self, formula=replace(self.formula, expression=expression))

    def plain(self, log_unit: float) -> "Term":
        """A logarithm's exponential, in this unit. Any other term is left as it is."""
        if not self.logarithmic:
            return self
        expression, constants = exp(self.formula.expression - LOG_UNIT), {**self.formula.constants, LOG_UNIT: log_unit}
        return Term(Formula(expression, self.formula.variables, constants), self.measure)

    def at(self, x: Array) -> Array:
        return self.formula.at(self.measure.from_standard(x).T)

    def over(self, low: Array, high: Array) -> Bound:
        return self.formula.over(self.measure.from_standard(low).T, self.measure.from_standard(high).T)

    def is_unbounded(self, lower: Array, upper: Array) -> Array:
        return np.isposinf(upper) if self.logarithmic else np.isinf(lower) | np.isinf(upper)

    def log_least(self, lower: Array, upper: Array) -> Array:
        """The logarithm of the least absolute value within these bounds."""
        if self.logarithmic:
            return np.fmax(lower, -np.inf)
        with np.errstate(divide="ignore"):
            return np.log(np.fmax(np.maximum(lower, -upper), 0))

    def finite_logs(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Both bounds as signs and logarithms. An undefined one is zero, and an infinite one is an estimate."""
        bounds = np.array([lower, upper])
        with np.errstate(divide="ignore"):
            logs = np.fmax(bounds if self.logarithmic else np.log(np.abs(bounds)), -np.inf)
        if (is_infinite := np.isposinf(logs)).any():
            finite = logs[np.isfinite(logs)]
            least = self.log_least(lower, upper)
            least = np.where(np.isfinite(least), least, np.median(finite) if len(finite) else 0.0)
            logs = np.where(is_infinite, least + np.log(POLE_MARGIN / (self.pole_power or 1)), logs)
        return np.where(self.logarithmic | (bounds > 0), 1.0, -1.0), logs

    def can_halve(self, low: Array, high: Array) -> Array:
        """For each cell and each of `axes`, whether rounding leaves room for that."""
        offset = np.abs(self.measure.origin / self.measure.scale)
        return (high - low > SHORTEST * (np.abs(high) + offset))[:, self.axes]
