"""Quantities as means with intervals, and as the rows of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import sympy
from scipy import special

from ucde.errors import InputError
from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.build import quantity_scope
from ucde.problems.complex_values import in_real_rows
from ucde.problems.definitions import MAX_QUANTITIES, parse_quantity, with_quantities
from ucde.problems.functionals import First, free_axes
from ucde.quantities.evaluator import Evaluator
from ucde.report import QUANTITY_COLUMNS

TAIL = 0.025  # of the probability, on each side of an interval
MOST_LOST = 5e-3  # of the draws may have no value before the quantity has none
# A solver's error has few degrees of freedom, and only its size matters. Uncertain inputs are the answer itself.
DRAWS, ODE_MEMBERS, PDE_MEMBERS = 128, 1024, 256
VALUES_PER_CHUNK = 2_000_000
ROUNDING = 4 * np.finfo(float).eps


@dataclass(frozen=True)
class Estimate:
    """Of one quantity, at each of some points."""

    mean: Array
    std: Array
    lower: Array
    upper: Array
    note: str  # why it has no finite value somewhere, or empty


class Quantities:
    """Those of one posterior. They share their draws, so the same question always gets the same answer."""

    def __init__(self, posterior: Posterior, given: tuple[float, ...] = ()) -> None:
        self.posterior, self.problem, self.given = posterior, posterior.problem, given
        self._numbers: dict[sympy.Expr, Estimate] = {}

    @cached_property
    def evaluator(self) -> Evaluator:
        members = ODE_MEMBERS if self.problem.is_ode or self.problem.functions else PDE_MEMBERS
        return Evaluator(self.posterior, members if self.problem.priors and not self.given else DRAWS, 0, self.given)

    def asked(self, request: Any) -> dict[str, sympy.Expr]:
        """From one expression, several, or a mapping of names to them. An expression without a name is its own."""
        if isinstance(request, str):
            request = [request]
        if not isinstance(request, Mapping | list | tuple) or not 0 < len(request) <= MAX_QUANTITIES:
            raise InputError(f"quantities: expected 1 to {MAX_QUANTITIES} expressions, received {request!r:.60}")
        texts = request.items() if isinstance(request, Mapping) else zip(map(_label, request), request)
        scope, listed = with_quantities(quantity_scope(self.problem), self.problem.quantities), self.problem.quantities
        return in_real_rows(
            {
                str(name): listed[text] if str(text) in listed else parse_quantity(text, scope, "quantity")
                for name, text in texts
            }
        )

    def axes(self, expression: sympy.Expr) -> list[int]:
        """The variables that it varies with. A single number has none."""
        return free_axes(expression, len(self.problem.variables))

    @cached_property
    def fields(self) -> dict[str, sympy.Expr]:
        return {name: expression for name, expression in self.problem.quantities.items() if self.axes(expression)}

    @cached_property
    def numbers(self) -> dict[str, sympy.Expr]:
        return {name: expression for name, expression in self.problem.quantities.items() if name not in self.fields}

    def number(self, expression: sympy.Expr) -> Estimate:
        if expression not in self._numbers:
            self._numbers[expression] = self._estimate(expression, [{}])
        return self._numbers[expression]

    def at(self, expression: sympy.Expr, points: Array) -> Estimate:
        if points.shape[1] > len(self.problem.variables):
            return self._at_parameters(expression, *np.hsplit(points, [len(self.problem.variables)]))
        axes, copies = self.axes(expression), np.zeros(len(points), int)
        if axes:
            rows, copies = np.unique(points[:, axes], axis=0, return_inverse=True)
            symbols, size = (
                [self.problem.variable_symbols[axis] for axis in axes],
                VALUES_PER_CHUNK // self.evaluator.rows,
            )
            chunks = np.split(rows, range(size, len(rows), size))
            found = self._estimate(expression, [dict(zip(symbols, chunk.T)) for chunk in chunks])
        else:
            found = self.number(expression)
        return Estimate(found.mean[copies], found.std[copies], found.lower[copies], found.upper[copies], found.note)

    def _at_parameters(self, expression: sympy.Expr, points: Array, uncertain: Array) -> Estimate:
        columns, (distinct, groups) = np.empty((4, len(points))), np.unique(uncertain, axis=0, return_inverse=True)
        for group, values in enumerate(distinct):
            found = Quantities(self.posterior, tuple(values)).at(expression, points[groups == group])
            columns[:, groups == group] = found.mean, found.std, found.lower, found.upper
        mean, std, lower, upper = columns
        return Estimate(mean, std, lower, upper, "")

    def _estimate(self, expression: sympy.Expr, chunks: list[dict[sympy.Symbol, Array]]) -> Estimate:
        evaluator, summaries, lost = self.evaluator, [], 0.0
        evaluator.poles.clear()
        with np.errstate(all="ignore"):
            for places in chunks:
                (values,) = evaluator.values([expression], places)
                summaries.append(_summary(values, evaluator.has_members))
                lost = max(lost, (~np.isfinite(values)).mean(axis=0).max())
        mean, std, lower, upper = np.hstack(summaries)
        return Estimate(mean, std, lower, upper, self._note(expression, lost) if lost > MOST_LOST else "")

    def _note(self, expression: sympy.Expr, lost: float) -> str:
        if self.evaluator.poles:
            return f"it grows without bound near {self.evaluator.poles[0]}"
        for crossing in (
            each for each in expression.atoms(First) if each.free_symbols <= {*self.problem.parameter_symbols}
        ):
            with np.errstate(all="ignore"):
                never = np.isinf(self.evaluator.values([crossing], {})[0]).mean()
            if never:
                return "the comparison never becomes true" + (f" in {never:.0%} of the draws" if never < 1 else "")
        share = f" in {lost:.0%} of the draws" if lost < 1 else ""
        return f"it is undefined, infinite or beyond the known solution{share}"

    def number_table(self, expressions: Mapping[str, sympy.Expr]) -> pd.DataFrame:
        for name, expression in expressions.items():
            if axes := self.axes(expression):
                variable = self.problem.variables[axes[0]]
                raise InputError(f"{name:.70} varies with {variable}, so it needs points; or fix {variable} in it")
        rows = [
            [name, *(getattr(self.number(each), column)[0] for column in QUANTITY_COLUMNS)]
            for name, each in expressions.items()
        ]
        return pd.DataFrame(rows, columns=["name", *QUANTITY_COLUMNS])

    def field_table(self, expressions: Mapping[str, sympy.Expr], points: Array) -> pd.DataFrame:
        """In the layout of `Posterior.predict`."""
        where, tables = pd.DataFrame(points, columns=list(self.posterior.columns)), []
        for name, expression in expressions.items():
            found = self.at(expression, points)
            is_placed = {*self.problem.space} <= {*self.axes(expression)}
            is_known = self.problem.contains(points) if is_placed else True
            columns = {column: np.where(is_known, getattr(found, column), np.nan) for column in QUANTITY_COLUMNS}
            tables.append(where.assign(unknown=name, **columns))
        return pd.concat(tables, ignore_index=True)


def _label(text: Any) -> str:
    """A spreadsheet would take a cell that begins with a sign for a formula."""
    label = " ".join(str(text).split())
    return f"({label})" if label.startswith(("-", "+")) else label


def _summary(values: Array, has_members: bool) -> Array:
    """The four QUANTITY_COLUMNS, from the central function's value and the draws'."""
    centre, draws = values[0], values[1:] if len(values) > 1 else values
    is_known = np.isfinite(draws)
    counts = is_known.sum(axis=0)
    if has_members:  # relative to one draw, so that equal draws give exactly their value
        origin = np.take_along_axis(draws, is_known.argmax(axis=0)[None], axis=0)[0]
        centre = np.where(counts > 0, origin + np.where(is_known, draws - origin, 0).sum(axis=0) / counts, origin)
    std = np.hypot.reduce(np.where(is_known, draws - centre, 0)) / np.sqrt(counts)
    std = np.abs(std) + ROUNDING * np.abs(centre) * (std != 0)
    is_hopeless = (counts < (1 - MOST_LOST) * len(draws)) | ~np.isfinite(centre)
    lower = np.quantile(np.where(np.isnan(draws), -np.inf, draws), TAIL, axis=0, method="nearest")
    upper = np.quantile(np.where(np.isnan(draws), np.inf, draws), 1 - TAIL, axis=0, method="nearest")
    if not has_members:  # few draws show the tails poorly, but they do show a skew
        reach = -special.ndtri(TAIL) * std
        lower = np.fmin(lower, np.clip(centre - reach, np.fmin.reduce(values), None))
        upper = np.fmax(upper, np.clip(centre + reach, None, np.fmax.reduce(values)))
    elif is_hopeless.any():  # the mean of some draws is not the mean
        centre = np.where(is_hopeless, np.nan, centre)
    return np.array([np.where(np.isfinite(centre), centre, np.nan), np.where(is_hopeless, np.inf, std), lower, upper])
