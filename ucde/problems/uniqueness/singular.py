"""Starts at a singular point, by Frobenius's exponents.

At the distance s from the start, a deviation obeys s e' = s J e. A mode whose components all vanish with s leaves the
initial values as they are, so any multiple of it can be added.
"""

import numpy as np
import sympy

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.problems.uniqueness.scalars import PRECISE, Scalar, Values
from ucde.problems.uniqueness.start import Start

NEAR, NEARER = 1e-30, 1e-40  # of the domain: the distances between which powers of s are measured
FAR = 1e-8  # of the domain: a numerator that vanishes but for rounding has long outgrown its rounding here
DIFFERENCE = 1e-200  # the step of the Jacobian's difference quotients
DEVIATION = 1e-20  # finite beside those distances, and small beside any unknown
NEGLIGIBLE = 1e-4  # of a power; a triple eigenvalue is computed little better
ROUNDING = 1e-9  # of the terms that cancel in a slope, or of a mode's largest component
MOST_COMPONENTS = 500  # the eigenvalues of more would take longer than solving


def refuse_singular_start(start: Start) -> None:
    denominators = start.vanishing(start.denominators)
    if not denominators or len(start.terms) > MOST_COMPONENTS:
        return
    singular = [symbol for symbol, slope in start.slopes.items() if slope.has(*denominators)]
    for reach in start.reaches:
        steps = [PRECISE.number(share * reach) for share in (NEAR, NEARER)]
        near, nearer = (_scaled_jacobian(start, start.stepped(start.time, step, singular), step) for step in steps)
        if not np.isfinite([near, nearer]).all():
            continue
        with np.errstate(all="ignore"):
            powers = np.log(np.abs(nearer / near)) / np.log(NEARER / NEAR)
        powers[(near == 0) | (nearer == 0)] = np.inf
        free = _free_component(nearer, powers)
        if free is None:
            free = _repelled_component(start, singular, steps)
        if free is not None:
            name = start.problem.unknowns[start.terms[free].unknown]
            raise SolveError(
                f"{NOT_UNIQUE}: the equations are singular at {start.describe(start.time)}, which leaves a mode "
                f"of {name} free that vanishes there; give the conditions at another point"
            )
        if np.all(powers > -NEGLIGIBLE):
            _refuse_poles(start, reach, singular, nearer)


def _scaled_jacobian(start: Start, point: Values, distance: Scalar) -> np.ndarray:
    index = {symbol: i for i, symbol in enumerate(start.slopes)}
    slopes = {symbol: PRECISE.value(slope, point) for symbol, slope in start.slopes.items()}
    matrix, difference = np.zeros((len(index), len(index))), PRECISE.number(DIFFERENCE)
    for symbol, column in index.items():
        moved = {**point, symbol: point[symbol] + difference}
        for reader in start.driven_by([symbol]):
            change = PRECISE.value(start.slopes[reader], moved) - slopes[reader]
            matrix[index[reader], column] = distance * change / difference
    # The quotient of a slope that is zero leaves its step.
    return np.where(np.abs(matrix) < DIFFERENCE**0.75, 0, matrix)


def _free_component(matrix: np.ndarray, powers: np.ndarray) -> int | None:
    """The largest component of a free mode. The entries of `matrix`, which is s J, go as these `powers` of s."""
    shears = _shears(powers)
    if shears is None:  # an irregular singular point: modes such as exp(-1/s) vanish faster than any power
        rates, modes = np.linalg.eig(matrix)
        is_free = rates.real > max(ROUNDING * np.abs(rates).max(), 1.0)
    else:
        lasting = powers + shears - shears[:, None] < NEGLIGIBLE
        rates, modes = np.linalg.eig(_balanced(np.where(lasting, matrix, 0), shears) - np.diag(shears))
        exponents = rates.real + shears[:, None]
        is_free = np.all((exponents > NEGLIGIBLE) | (np.abs(modes) < ROUNDING), axis=0)
    return int(np.abs(modes[:, is_free.argmax()]).argmax()) if is_free.any() else None


def _repelled_component(start: Start, singular: list[sympy.Symbol], steps: list[Scalar]) -> int | None:
    """Where the exponent is zero, as in s u' = u², a deviation that grows in log(s) has come from nothing."""
    for index, (symbol, slope) in enumerate(start.slopes.items()):
        inputs, readers = slope.free_symbols & start.slopes.keys(), set(start.driven_by([symbol])) & set(singular)
        if not inputs == readers == {symbol}:
            continue
        points = [start.stepped(start.time, step, singular) for step in steps]
        for deviation in map(PRECISE.number, (DEVIATION, -DEVIATION)):
            changes = [
                PRECISE.value(slope, {**at, symbol: at[symbol] + deviation}) - PRECISE.value(slope, at) for at in points
            ]
            near, nearer = (step * change / deviation for step, change in zip(steps, changes))
            if nearer > (1 - NEGLIGIBLE) * near > 0:
                return index
    return None


def _shears(powers: np.ndarray) -> np.ndarray | None:
    """Powers w for which e = s^w z gives z bounded coefficients, by Bellman and Ford. None if there are none."""
    shears = np.zeros(len(powers))
    for _ in range(len(powers) + 1):
        lowered = np.minimum(shears, (powers + shears).min(axis=1))
        if np.all(lowered > shears - NEGLIGIBLE):
            return shears
        shears = lowered
    return None


def _balanced(matrix: np.ndarray, shears: np.ndarray) -> np.ndarray:
    """The matrix for z, with s in units of the domain."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(matrix * NEARER ** (shears - shears[:, None]))


def _refuse_poles(start: Start, reach: float, singular: list[sympy.Symbol], matrix: np.ndarray) -> None:
    """While s J is bounded, no state near the initial one cancels a slope of 1/s, whose integral diverges."""
    steps = [PRECISE.number(share * reach) for share in (FAR, NEARER)]
    points = [start.stepped(start.time, step, singular) for step in steps]
    cancelling = np.abs(matrix) @ np.abs([float(points[1][symbol]) for symbol in start.slopes])
    for term, terms in zip(start.terms, cancelling):
        far, nearer = (abs(step * PRECISE.value(start.slopes[term.symbol], at)) for step, at in zip(steps, points))
        if nearer > (1 - NEGLIGIBLE) * far and nearer > ROUNDING * terms:
            raise SolveError(
                f"no solution meets the conditions: with them {start.problem.describe_term(term.derivative(0))} has a "
                f"pole at the singular point {start.describe(start.time)}; change them, or give them at another point"
            )
