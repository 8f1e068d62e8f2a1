"""Systems in which an equation follows from the others, or contradicts them."""

from collections.abc import Sequence

import numpy as np
import sympy

from ucde.errors import SolveError
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.problems.scalars import FLOATS, Values, random_point
from ucde.problems.symbols import Term

Slopes = dict[tuple[int, int], sympy.Expr]  # by equation and term

MOST_EQUATIONS = 500  # the singular values of more would take longer than solving
POINTS = 3  # one alone may lie where a common factor vanishes
RATES = (1.0, 1e4, 1e-4, 1e8, 1e-8, 1e12, 1e-12)  # one of them balances the terms, whatever the units
PROJECTIONS = 12  # Newton's steps towards values that meet the equations
ROUNDING = 1e-14  # of the largest singular value
PRESENT = 1e-6  # of an entry of a unit null vector
MOST_NAMED = 6


def refuse_dependent_equations(problem: Problem) -> None:
    """They are dependent if their linearisation takes some mode exp(k·x) to zero, whatever k is."""
    if not 1 < len(problem.equations) <= MOST_EQUATIONS or (problem.is_ode and _fixes_highest(problem)):
        return
    rng = np.random.default_rng(0)
    for _ in range(POINTS):
        jacobian = _jacobian_on_equations(problem, rng)
        matrices = [jacobian @ _modes(problem, rate, rng) for rate in RATES]
        if not all(map(_is_singular, matrices)):
            return
    left, _, right = np.linalg.svd(_equilibrated(matrices[0]))
    rows, columns = (np.flatnonzero(np.abs(vector) > PRESENT)[:MOST_NAMED] for vector in (left[:, -1], right[-1]))
    texts = " and ".join(f"`{problem.equations[row].text:.50}`" for row in rows)
    names = " and ".join(problem.unknowns[column] for column in columns)
    raise SolveError(
        f"the equations do not determine a unique solution: {texts} are dependent, which leaves {names} free or allows "
        "no solution; replace one of them"
    )


def _fixes_highest(problem: Problem) -> bool:
    """Whether an ODE's highest derivatives follow from the lower ones. It spares most systems the full test."""
    highest = [Term(i, (order,)) for i, order in enumerate(problem.orders[:, 0].tolist())]
    unfixed = set(highest)
    for equation in sorted(problem.equations, key=lambda equation: len(unfixed.intersection(equation.terms))):
        if len(present := unfixed.intersection(equation.terms)) == 1:
            unfixed -= present
    if not unfixed:
        return True
    slopes = _slopes(problem, highest)
    if any(highest[column].symbol in slope.free_symbols for (_, column), slope in slopes.items()):
        return False
    point = random_point(problem, [term.symbol for term in problem.terms], np.random.default_rng(0))
    return not _is_singular(_matrix(slopes, point, (len(highest), len(highest))))


def _slopes(problem: Problem, terms: Sequence[Term]) -> Slopes:
    columns = {term: column for column, term in enumerate(terms)}
    return {
        (row, columns[term]): equation.residual.diff(term.symbol)
        for row, equation in enumerate(problem.equations)
        for term in equation.terms
        if term in columns
    }


def _matrix(slopes: Slopes, point: Values, shape: tuple[int, ...]) -> np.ndarray:
    matrix = np.zeros(shape)
    for position, slope in slopes.items():
        matrix[position] = FLOATS.value(slope, point)
    return matrix


def _jacobian_on_equations(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """By all the terms, at values of them that meet the equations: only there is u u' = u v a multiple of u' = v."""
    symbols = [term.symbol for term in problem.terms]
    slopes, point = _slopes(problem, problem.terms), random_point(problem, symbols, rng)
    jacobian = _matrix(slopes, point, (len(problem.equations), len(symbols)))
    for _ in range(0 if is_linear(problem.equations) else PROJECTIONS):
        residuals = np.array([FLOATS.value(equation.residual, point) for equation in problem.equations])
        if not (residuals.any() and np.isfinite(residuals).all() and np.isfinite(jacobian).all()):
            break
        step = np.linalg.lstsq(jacobian, residuals)[0]
        point |= {symbol: point[symbol] - change for symbol, change in zip(symbols, step.tolist())}
        jacobian = _matrix(slopes, point, jacobian.shape)
    return jacobian


def _modes(problem: Problem, rate: float, rng: np.random.Generator) -> np.ndarray:
    """From the unknowns' amplitudes in exp(k·x) to their terms, for a random k."""
    rates = rate * rng.uniform(1, 2, len(problem.variables)) / np.ptp(problem.domain, axis=1)
    modes = np.zeros((len(problem.terms), len(problem.unknowns)))
    for row, term in enumerate(problem.terms):
        modes[row, term.unknown] = np.prod(rates**term.orders)
    return modes


def _equilibrated(matrix: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        matrix = matrix / np.abs(matrix).max(axis=1, keepdims=True)
        return matrix / np.abs(matrix).max(axis=0)


def _is_singular(matrix: np.ndarray) -> bool:
    """A coefficient that is off or undefined at this point shows nothing."""
    matrix = _equilibrated(matrix)
    if not np.isfinite(matrix).all():
        return False
    values = np.linalg.svd(matrix, compute_uv=False)
    return bool(values[-1] < ROUNDING * values[0])
