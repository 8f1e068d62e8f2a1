"""Whether a curve passes through a pole of its equations.

An iteration can leap over one, as from y > 0 to y < -K in y/(y + K). The curve that it then settles on meets the
equations at every node, and is no solution.
"""

from functools import lru_cache

import numpy as np
import sympy

from ucde.problems.crossings import Curve, on_curve
from ucde.problems.narrow import bracketed_zeros
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

FAR, NEAR = 1e-3, 1e-6  # distances from a zero of a denominator, in cells
GROWTH = 300  # of the residual from far to near. At a simple pole it is 1,000


@lru_cache(maxsize=16)
def _denominators(problem: Problem) -> list[sympy.Expr]:
    powers = set().union(*(equation.residual.atoms(sympy.Pow) for equation in problem.equations))
    bases = {power.base for power in powers if power.exp.is_negative and power.exp.is_Integer}
    return sorted((base for base in bases if terms_in([base])), key=sympy.default_sort_key)


def crosses_pole(problem: Problem, parameters: np.ndarray, nodes: np.ndarray, curve: Curve) -> bool:
    """A zero that the numerator shares is no pole."""
    if not (denominators := _denominators(problem)):
        return False
    formulas = [on_curve(problem, denominator, curve, parameters) for denominator in denominators]
    residuals = [on_curve(problem, equation.residual, curve, parameters) for equation in problem.equations]
    for formula in formulas:
        signs = np.sign(formula.at(nodes[None]))
        if not len(cells := np.flatnonzero(signs[:-1] * signs[1:] < 0)):
            continue
        zeros, widths = bracketed_zeros(formula, nodes[cells], nodes[cells + 1]), np.diff(nodes)[cells]
        far, near = (np.abs([part.at(zeros[None] - share * widths) for part in residuals]) for share in (FAR, NEAR))
        if np.any(near.max(axis=0) > GROWTH * far.max(axis=0)):
            return True
    return False
