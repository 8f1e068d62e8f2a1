"""A starting level for nonlinear problems on a shape, where no transform carries the boundary's values inside."""

from dataclasses import replace

import numpy as np
import sympy

from ucde.problems.compiled import evaluate
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem, Relation
from ucde.problems.shapes.checks import holds_on
from ucde.problems.symbols import normal_symbol

NODES = 3  # along each axis of a facet


def with_start(problem: Problem) -> Problem:
    """Each unknown without a `guess` starts at the mean of the constants that would meet its linear conditions."""
    if not problem.geometry or problem.time is not None or is_linear((*problem.equations, *problem.conditions)):
        return problem
    totals, weights = np.zeros((2, len(problem.unknowns)))
    for condition in problem.conditions:
        values = [term for term in condition.terms if not any(term.orders)]
        if len(values) == 1 and len({term.unknown for term in condition.terms}) == 1 and is_linear([condition]):
            levels, areas = _levels(problem, condition, values[0].symbol)
            totals[values[0].unknown] += levels @ areas
            weights[values[0].unknown] += areas.sum()
    guess = {int(unknown): sympy.Float(totals[unknown] / weights[unknown]) for unknown in np.flatnonzero(weights)}
    return replace(problem, guess={**guess, **problem.guess})


def _levels(problem: Problem, condition: Relation, value: sympy.Symbol) -> tuple[np.ndarray, np.ndarray]:
    geometry = problem.geometry
    assert geometry
    boundary = geometry.whole[1]
    positions, areas, normals = geometry.rule_on(boundary[holds_on(geometry, boundary, condition)], NODES)
    at_rest = condition.residual.xreplace({term.symbol: sympy.S.Zero for term in condition.terms})
    symbols = [*geometry.symbols, *map(normal_symbol, geometry.axes), *problem.parameter_symbols]
    columns = [*np.moveaxis(positions, -1, 0), *np.moveaxis(normals, -1, 0), *problem.parameter_values()]
    levels = evaluate([-at_rest / condition.residual.diff(value)], symbols, columns)[..., 0]
    return levels[np.isfinite(levels)], areas[np.isfinite(levels)]
