"""Systems in which an equation follows from the others, or contradicts them."""

from collections import Counter

import numpy as np
import sympy
from scipy import sparse
from scipy.sparse.linalg import lsqr, splu

from ucde.errors import SolveError
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.problems.uniqueness.scalars import FLOATS, Values, random_point

POINTS = 3  # one alone may lie where a common factor vanishes
RATES = (1.0, 1e4, 1e-4, 1e8, 1e-8, 1e12, 1e-12)  # one of them balances the terms, whatever the units
PROJECTIONS = 12
SHIFT = 1e-15j  # lets a singular matrix be factored; rounding could cancel a real one
SINGULAR = 1e13  # the growth under the inverse that only rounding and that shift limit
PRESENT = 1e-6  # of a null vector's largest entry
MOST_NAMED = 6


def refuse_dependent_equations(problem: Problem) -> None:
    """They are dependent if their linearisation takes some mode exp(k·x) to zero, whatever k is."""
    if len(problem.equations) == 1 or (problem.is_ode and _fixes_highest(problem)):
        return
    rng = np.random.default_rng(0)
    for _ in range(POINTS):
        jacobian = _jacobian_on_equations(problem, rng)
        for rate in RATES:
            if (null := _null_vectors(jacobian @ _modes(problem, rate, rng), rng)) is None:
                return
    assert null is not None
    rows, columns = (np.flatnonzero(vector > PRESENT * vector.max())[:MOST_NAMED] for vector in null)
    raise SolveError(
        f"the equations do not determine a unique solution: they are dependent (see "
        f"{' and '.join(f'`{problem.equations[row].text:.50}`' for row in rows)}), which leaves "
        f"{' and '.join(problem.unknowns[column] for column in columns)} free or allows no solution; replace one"
    )


def _fixes_highest(problem: Problem) -> bool:
    """Whether an ODE's highest derivatives follow from the lower ones. It spares most systems the full test."""
    highest = [Term(i, (order,)) for i, order in enumerate(problem.orders[:, 0].tolist())]
    is_highest = set(highest)
    present = [is_highest.intersection(equation.terms) for equation in problem.equations]
    if all(len(terms) == 1 for terms in present):
        return max(Counter(term for terms in present for term in terms).values()) == 1
    rng = np.random.default_rng(0)
    slopes = _slopes(problem, highest)
    if any(slope.has(highest[column].symbol) for (_, column), slope in slopes.items()):
        return False
    point = random_point(problem, [term.symbol for term in problem.terms], rng)
    return _null_vectors(_matrix(slopes, point, (len(highest),) * 2), rng) is None


def _slopes(problem: Problem, terms: list[Term]) -> dict[tuple[int, int], sympy.Expr]:
    columns = {term: column for column, term in enumerate(terms)}
    return {
        (row, columns[term]): equation.residual.diff(term.symbol)
        for row, equation in enumerate(problem.equations)
        for term in equation.terms
        if term in columns
    }


def _matrix(slopes: dict[tuple[int, int], sympy.Expr], point: Values, shape: tuple[int, ...]) -> sparse.csr_array:
    return sparse.csr_array(([FLOATS.value(slope, point) for slope in slopes.values()], np.transpose([*slopes])), shape)


def _jacobian_on_equations(problem: Problem, rng: np.random.Generator) -> sparse.csr_array:
    """By all the terms, at values of them that meet the equations: only there is u u' = u v a multiple of u' = v."""
    symbols = [term.symbol for term in problem.terms]
    slopes, point = _slopes(problem, list(problem.terms)), random_point(problem, symbols, rng)
    jacobian = _matrix(slopes, point, (len(problem.equations), len(symbols)))
    if not any(slope.has(*symbols) for slope in slopes.values()):
        return jacobian
    for _ in range(PROJECTIONS):
        residuals = np.array([FLOATS.value(equation.residual, point) for equation in problem.equations])
        if not (residuals.any() and np.isfinite(residuals).all() and np.isfinite(jacobian.data).all()):
            break
        step = lsqr(jacobian, residuals, atol=0, btol=0)[0]
        point |= {symbol: point[symbol] - change for symbol, change in zip(symbols, step.tolist())}
        jacobian = _matrix(slopes, point, jacobian.shape)
    return jacobian


def _modes(problem: Problem, rate: float, rng: np.random.Generator) -> sparse.csr_array:
    """From the unknowns' amplitudes in exp(k·x) to their terms, for a random k."""
    rates = rate * rng.uniform(1, 2, len(problem.variables)) / np.ptp(problem.domain, axis=1)
    factors = np.prod(rates ** np.array([term.orders for term in problem.terms]), axis=1)
    return sparse.csr_array((factors, (np.arange(len(factors)), [term.unknown for term in problem.terms])))


def _null_vectors(matrix: sparse.csr_array, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
    """The sizes of the left and the right one's entries. None if the matrix is regular, or shows nothing."""
    entries, size = matrix.tocoo(), matrix.shape[0]
    values = entries.data.copy()
    for lines in (entries.row, entries.col):
        norms = np.bincount(lines, np.abs(values), size)
        if not (norms.all() and np.isfinite(norms).all()):  # a coefficient is off or undefined at this point
            return None
        values /= norms[lines]
    diagonal = np.arange(size)
    positions = np.r_[entries.row, diagonal], np.r_[entries.col, diagonal]
    factors = splu(sparse.csc_array((np.r_[values, SHIFT * rng.uniform(1, 4, size)], positions)))
    left, right = (np.abs(factors.solve(rng.uniform(1, 9, size), side)) for side in "TN")
    return (left, right) if max(left.max(), right.max()) > SINGULAR else None
