"""PDEs that hold just as well once a level, a tilt or a rotation is added to their unknowns."""

import numpy as np
from scipy.linalg import null_space

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.problems.functions import Switch
from ucde.problems.problem import Problem, Relation
from ucde.problems.scalars import FLOATS, Values, random_point
from ucde.problems.symbols import Term, terms_in

SPARE_POINTS = 4  # for each relation, beyond one for each variable: more than an affine function has coefficients
ROUNDING = 1e-12
PRESENT = 1e-6  # of an entry of a unit null vector


def refuse_free_modes(problem: Problem) -> None:
    """An affine mode is free if it changes no equation and no condition, whatever the unknowns' values are."""
    rng = np.random.default_rng(0)
    changes = np.vstack([_changes(problem, relation, rng) for relation in (*problem.equations, *problem.conditions)])
    if names := _free_unknowns(problem, changes[..., :1]):
        side = problem.describe_place(problem.conditions[-1].places[0])
        raise SolveError(
            f"{NOT_UNIQUE}: the level of {' and '.join(names)} is free, since adding a constant changes no equation "
            f"and no condition; let a condition give the value of {names[0]} on a side, such as {side}"
        )
    if names := _free_unknowns(problem, changes):
        raise SolveError(
            f"{NOT_UNIQUE}: adding a tilt or a rotation to {' and '.join(names)} changes no equation and no "
            "condition; let a condition hold it"
        )


def _changes(problem: Problem, relation: Relation, rng: np.random.Generator) -> np.ndarray:
    """What each mode changes, as (rows, unknowns, 1 + axes)."""
    symbols = [term.symbol for term in relation.terms]
    slopes = [relation.residual.diff(symbol) for symbol in symbols]
    switched = terms_in(relation.residual.atoms(Switch))
    rows = []
    for _ in range(SPARE_POINTS + len(problem.variables)):
        point = random_point(problem, symbols, rng)
        total = np.zeros((len(problem.unknowns), 1 + len(problem.variables)))
        sizes = np.zeros_like(total)
        for term, slope in zip(relation.terms, slopes):
            modes, value = _modes(problem, term, point), FLOATS.value(slope, point)
            # A slope that shows nothing here may be large elsewhere, so the mode must leave that term alone.
            is_off_here = value == 0 and slope.has(*problem.variable_symbols, *symbols)
            if is_off_here or np.isnan(value) or term in switched:
                rows.append(modes)
            else:
                total += value * modes
                sizes += np.abs(value * modes)
        rows.append(np.where(np.abs(total) > ROUNDING * sizes, total, 0))
    return np.array(rows)


def _modes(problem: Problem, term: Term, point: Values) -> np.ndarray:
    """The term's value for the modes 1, x, y, ... of each unknown, with each variable running from 0 to 1."""
    low, high = np.transpose(problem.domain)
    modes = np.zeros((len(problem.unknowns), 1 + len(low)))
    if sum(term.orders) == 1:
        modes[term.unknown, 1:] = term.orders / (high - low)
    elif not any(term.orders):
        position = np.array([point[variable] for variable in problem.variable_symbols])
        if term.at:
            position[term.at.axis] = term.at.position
        modes[term.unknown] = [1, *(position - low) / (high - low)]
    return modes


def _free_unknowns(problem: Problem, changes: np.ndarray) -> list[str]:
    matrix = changes.reshape(len(changes), -1)
    for axis in (1, 0):
        norms = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(norms > 0, norms, 1)
    free = null_space(np.linalg.qr(matrix, mode="r"), ROUNDING)
    shares = np.abs(free).max(axis=1, initial=0).reshape(changes.shape[1:]).max(axis=1)
    return [name for name, share in zip(problem.unknowns, shares) if share > PRESENT]
