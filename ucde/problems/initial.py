"""An initial-value ODE as a state and its slope."""

from functools import lru_cache

import numpy as np
import sympy
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from sympy.matrices import dotprodsimp

from ucde.errors import InputError
from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem
from ucde.problems.symbols import Place, Term

MAX_COUPLED = 4  # symbolic elimination swells beyond this


def state_terms(problem: Problem) -> tuple[Term, ...]:
    """Each unknown's derivatives below its order: u, u', v, ..."""
    return tuple(Term(i, (n,)) for i, (order,) in enumerate(problem.orders.tolist()) for n in range(order))


@lru_cache(maxsize=256)
def _conditions_on_state(problem: Problem) -> tuple[list[sympy.Symbol], list[sympy.Expr], np.ndarray]:
    assert problem.start is not None
    columns = {term.moved(Place(0, problem.start)): i for i, term in enumerate(state_terms(problem))}
    entries = [(row, term) for row, condition in enumerate(problem.conditions) for term in condition.terms]
    slopes = [problem.conditions[row].residual.diff(term.symbol) for row, term in entries]
    expressions = [condition.residual for condition in problem.conditions] + slopes
    return [term.symbol for term in columns], expressions, np.array([(row, columns[term]) for row, term in entries]).T


def initial_state(problem: Problem, parameters: np.ndarray | None = None) -> np.ndarray:
    """The values of `state_terms` at `problem.start`, by Newton's method on the conditions."""
    values = problem.parameter_values() if parameters is None else parameters
    return _initial_state(problem, tuple(values)).copy()


def initial_states(problem: Problem, parameters: np.ndarray) -> np.ndarray:
    """For rows of parameters at once. NaN unless each value is given by a linear condition of its own."""
    symbols, expressions, (rows, columns) = _conditions_on_state(problem)
    size, states = len(symbols), np.full((len(parameters), len(symbols)), np.nan)
    if len(rows) == len(set(columns)) == size and _is_linear(problem):
        results = evaluate(expressions, [*symbols, *problem.parameter_symbols], [*np.zeros(size), *parameters.T])
        with np.errstate(all="ignore"):
            states[:, columns] = -results[:, rows] / results[:, size:]
    return states


@lru_cache(maxsize=256)
def _is_linear(problem: Problem) -> bool:
    symbols, expressions, _ = _conditions_on_state(problem)
    return not any(slope.free_symbols & set(symbols) for slope in expressions[len(symbols) :] if not slope.is_number)


@lru_cache(maxsize=256)
def _initial_state(problem: Problem, values: tuple[float, ...]) -> np.ndarray:
    symbols, expressions, positions = _conditions_on_state(problem)
    size, linear = len(symbols), _is_linear(problem)
    state = np.zeros(size) if linear else np.ones(size)
    for _ in range(200):
        results = evaluate(expressions, [*symbols, *problem.parameter_symbols], [*state, *values])
        if not np.isfinite(results).all():
            raise InputError("conditions: they are not finite for these parameters; check for a division by zero")
        if (step := _newton_step(results[:size], results[size:], positions)) is None:
            break
        state = state - step
        if linear or np.all(np.abs(step) <= 1e-14 * np.abs(state)):
            return state
    raise InputError("conditions: they do not determine one initial value for each unknown and lower derivative")


def _newton_step(residuals: np.ndarray, slopes: np.ndarray, positions: np.ndarray) -> np.ndarray | None:
    """None if the matrix with these entries is singular."""
    size, (rows, columns) = len(residuals), positions
    if len(slopes) == len(set(rows)) == len(set(columns)) == size and slopes.all():  # each value is given by itself
        return (residuals[rows] / slopes)[columns.argsort()]
    try:
        return splu(csc_array((slopes, positions), (size, size))).solve(residuals)
    except RuntimeError:
        return None


@lru_cache(maxsize=256)
def explicit_form(problem: Problem) -> tuple[sympy.Expr, ...] | None:
    """Each unknown's highest derivative in terms of the lower ones, or None if the equations are implicit."""
    highest = [Term(i, (order,)).symbol for i, (order,) in enumerate(problem.orders.tolist())]
    is_highest = set(highest)
    solved, coupled = {}, []
    for equation in problem.equations:
        present = equation.residual.free_symbols & is_highest
        slopes = {symbol: equation.residual.diff(symbol) for symbol in present}
        if any(slope == 0 or slope.free_symbols & is_highest for slope in slopes.values()):
            return None
        rest = equation.residual.xreplace(dict.fromkeys(present, sympy.S.Zero))
        if len(present) == 1 and (symbol := present.pop()) not in solved:
            solved[symbol] = -rest / slopes[symbol]
        else:
            coupled.append(equation.residual)
    if len(coupled) > MAX_COUPLED:
        return None
    if coupled:
        remaining = [symbol for symbol in highest if symbol not in solved]
        system = sympy.Matrix([residual.xreplace(solved) for residual in coupled])
        matrix, rest = system.jacobian(remaining), system.xreplace(dict.fromkeys(remaining, sympy.S.Zero))
        with dotprodsimp(False):  # SymPy would spend minutes simplifying large entries
            if (determinant := matrix.det(method="laplace")) == 0:
                return None
            solved |= dict(zip(remaining, -matrix.adjugate(method="laplace") * rest / determinant))
    return tuple(solved[symbol] for symbol in highest)
