"""A file's `exact` entry. It is read only to score a result, and no solver may import this module."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.build import read_functions, scope_of
from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem

PANELS, NODES_PER_PANEL = 64, 12
MAX_SUMMANDS = 10_000
POINTS_PER_CHUNK = 256


def exact_solution(source: Mapping[str, Any], problem: Problem) -> dict[int, Callable[[np.ndarray], np.ndarray]]:
    """By the unknown's index, a function from (count, variables) to (count,)."""
    expressions = read_functions(source.get("exact"), "exact", replace(scope_of(problem), reductions=True))
    constants = dict(zip(problem.parameter_symbols, map(sympy.Float, problem.parameter_values())))
    for expression in expressions.values():
        for reduction in expression.atoms(sympy.Integral, sympy.Sum):
            ends = [end.xreplace(constants) for end in reduction.limits[0][1:]]
            if len(reduction.limits) > 1 or reduction.function.has(sympy.Integral, sympy.Sum):
                raise InputError("exact: a sum or integral may not hold another")
            if isinstance(reduction, sympy.Sum) and not (
                all(end.is_number for end in ends) and 0 <= ends[1] - ends[0] < MAX_SUMMANDS
            ):
                raise InputError(f"exact: a sum needs fixed limits and 1 to {MAX_SUMMANDS:,} terms")
    return {unknown: partial(_values, problem, expression) for unknown, expression in expressions.items()}


def _values(problem: Problem, expression: sympy.Expr, points: np.ndarray) -> np.ndarray:
    chunks = np.split(points, range(POINTS_PER_CHUNK, len(points), POINTS_PER_CHUNK))
    return np.concatenate([_chunk(problem, expression, chunk) for chunk in chunks])


def _chunk(problem: Problem, expression: sympy.Expr, points: np.ndarray) -> np.ndarray:
    symbols = [*problem.variable_symbols, *problem.parameter_symbols]
    values = [*points.T[:, :, None], *problem.parameter_values()]
    index = sympy.Symbol("index")
    for number, reduction in enumerate(sorted(expression.atoms(sympy.Integral, sympy.Sum), key=str)):
        dummy, *ends = reduction.limits[0]
        low, high = np.moveaxis(evaluate(ends, symbols, values), -1, 0)
        if isinstance(reduction, sympy.Sum):
            nodes, weights = np.arange(low.flat[0], high.flat[0] + 0.5), 1.0
        else:
            unit_nodes, unit_weights = np.polynomial.legendre.leggauss(NODES_PER_PANEL)
            nodes = low + (high - low) * (np.arange(PANELS)[:, None] + (unit_nodes + 1) / 2).ravel() / PANELS
            weights = (high - low) * np.tile(unit_weights, PANELS) / (2 * PANELS)
        summands = evaluate([reduction.function.xreplace({dummy: index})], [*symbols, index], [*values, nodes])[..., 0]
        symbols.append(sympy.Symbol(f"total{number}"))
        values.append((summands * weights).sum(axis=1, keepdims=True))
        expression = expression.xreplace({reduction: symbols[-1]})
    return evaluate([expression], symbols, values)[:, 0, 0]
