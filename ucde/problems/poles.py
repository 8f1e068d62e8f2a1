"""Whether a curve passes through a pole of its equations.

An iteration can leap over one, as from y > 0 to y < -K in y/(y + K). The curve that it then settles on meets the
equations at every node, and is no solution.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import sympy

from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in


@lru_cache(maxsize=16)
def _denominators(problem: Problem) -> list[sympy.Expr]:
    powers = set().union(*(equation.residual.atoms(sympy.Pow) for equation in problem.equations))
    bases = {power.base for power in powers if power.exp.is_negative and power.exp.is_Integer}
    return sorted((base for base in bases if terms_in([base])), key=sympy.default_sort_key)


def crosses_pole(
    problem: Problem, parameters: np.ndarray, nodes: np.ndarray, terms_at: Callable[[np.ndarray], np.ndarray]
) -> bool:
    """`terms_at` gives `problem.terms` as (terms, points). A zero that the numerator shares is no pole."""
    if not (denominators := _denominators(problem)):
        return False
    symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in problem.terms)]

    def along(expressions: list[sympy.Expr], x: np.ndarray) -> np.ndarray:
        return evaluate(expressions, symbols, [x, *parameters, *terms_at(x)])

    signs = np.sign(along(denominators, nodes))
    cells, columns = np.nonzero(signs[:-1] * signs[1:] < 0)
    if not len(cells):
        return False
    low, high = nodes[cells], nodes[cells + 1]
    width = high - low
    for _ in range(30):
        middle = (low + high) / 2
        is_before = np.sign(along(denominators, middle))[np.arange(len(cells)), columns] == signs[cells, columns]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    residuals = [equation.residual for equation in problem.equations]
    far, near = (np.abs(along(residuals, low - share * width)).max(axis=1) for share in (1e-3, 1e-6))
    return bool(np.any(near > 300 * far))
