"""Starts at a singular point, by Frobenius's exponents.

At the distance s from the start, a deviation obeys s e' = s J e. A mode whose components all vanish with s leaves the
initial values as they are, so any multiple of it can be added.
"""

from dataclasses import dataclass

import numpy as np
import sympy

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.problems.scalars import PRECISE, Scalar, Values
from ucde.problems.uniqueness.start import Start

NEAR, NEARER = 1e-30, 1e-40  # of the domain: the distances between which powers of s are measured
FAR = 1e-8  # of the domain: a numerator that vanishes but for rounding has long outgrown its rounding here
DIFFERENCE = 1e-200  # the step of the Jacobian's difference quotients
LEFT_BY_DIFFERENCE = 1e-150  # an entry below this is zero but for that step
DEVIATION = 1e-20  # finite beside those distances, and small beside any unknown
NEGLIGIBLE = 1e-4  # of a power; a triple eigenvalue is computed little better
ROUNDING = 1e-9  # of the terms that cancel in a slope, or of a mode's largest component
MOST_COMPONENTS = 500  # the eigenvalues of more would take longer than solving


@dataclass(frozen=True)
class _Probe:
    """The equations at one distance s from the start."""

    start: Start
    distance: Scalar
    point: Values
    slopes: Values

    @classmethod
    def at(cls, start: Start, distance: float, singular: list[sympy.Symbol]) -> "_Probe":
        step = PRECISE.number(distance)
        point = start.stepped(start.time, step, held=singular)
        return cls(start, step, point, {symbol: PRECISE.value(slope, point) for symbol, slope in start.slopes.items()})

    def quotient(self, row: sympy.Symbol, column: sympy.Symbol, deviation: float) -> float:
        """An entry of s J, by a difference of this size."""
        moved = {**self.point, column: self.point[column] + PRECISE.number(deviation)}
        change = PRECISE.value(self.start.slopes[row], moved) - self.slopes[row]
        return float(change * self.distance * PRECISE.number(1 / deviation))

    def matrix(self) -> np.ndarray:
        index = {symbol: i for i, symbol in enumerate(self.slopes)}
        matrix = np.zeros((len(index), len(index)))
        for column in index:
            for row in self.start.driven_by([column]):
                matrix[index[row], index[column]] = self.quotient(row, column, DIFFERENCE)
        return np.where(np.abs(matrix) < LEFT_BY_DIFFERENCE, 0, matrix)

    def residues(self) -> np.ndarray:
        """The size of s f."""
        return np.abs([float(self.distance * slope) for slope in self.slopes.values()])


def refuse_singular_start(start: Start) -> None:
    denominators = start.vanishing(start.denominators)
    if not denominators or len(start.terms) > MOST_COMPONENTS:
        return
    singular = [symbol for symbol, slope in start.slopes.items() if slope.has(*denominators)]
    for reach in start.reaches:
        near, nearer = (_Probe.at(start, share * reach, singular) for share in (NEAR, NEARER))
        outer, inner = near.matrix(), nearer.matrix()
        if not np.isfinite([outer, inner]).all():
            continue
        with np.errstate(all="ignore"):
            powers = np.log(np.abs(inner / outer)) / np.log(NEARER / NEAR)
        powers[(outer == 0) | (inner == 0)] = np.inf
        if free := _free_components(inner, powers) or _repelled_components(near, nearer, singular):
            name = start.problem.unknowns[start.terms[free[0]].unknown]
            raise SolveError(
                f"{NOT_UNIQUE}: the equations are singular at {start.describe(start.time)}, which leaves a mode of "
                f"{name} free that vanishes there; give the conditions at another point"
            )
        # While s J is bounded, no state near the initial one cancels a slope of 1/s, whose integral diverges.
        cancelling = np.abs(inner) @ np.abs([float(nearer.point[symbol]) for symbol in start.slopes])
        is_pole = _lasts(near.residues(), nearer.residues()) & (nearer.residues() > ROUNDING * cancelling)
        if is_pole.any() and np.all(powers > -NEGLIGIBLE):
            is_pole &= _lasts(_Probe.at(start, FAR * reach, singular).residues(), nearer.residues())
            _refuse_poles(start, is_pole)


def _lasts(outer: np.ndarray | float, inner: np.ndarray | float) -> np.ndarray:
    """Whether a positive quantity keeps its size on the way to the start."""
    return np.logical_and(inner > (1 - NEGLIGIBLE) * outer, outer > 0)


def _refuse_poles(start: Start, is_pole: np.ndarray) -> None:
    if is_pole.any():
        name = start.problem.describe_term(start.terms[is_pole.argmax()].derivative(0))
        raise SolveError(
            f"no solution meets the conditions: with them {name} has a pole at the singular point "
            f"{start.describe(start.time)}; change them, or give them at another point"
        )


def _free_components(matrix: np.ndarray, powers: np.ndarray) -> list[int]:
    """The largest component of each free mode. The entries of `matrix`, which is s J, go as these `powers` of s."""
    shears = _shears(powers)
    if shears is None:  # an irregular singular point: modes such as exp(-1/s) vanish faster than any power
        rates, modes = np.linalg.eig(matrix)
        is_free = rates.real > max(ROUNDING * np.abs(rates).max(), 1.0)
    else:
        gains = shears - shears[:, None]
        limit = matrix * NEARER ** np.where(powers + gains < NEGLIGIBLE, gains, np.inf)
        rates, modes = np.linalg.eig(limit - np.diag(shears))
        exponents = rates.real + shears[:, None]
        is_free = np.all((exponents > NEGLIGIBLE) | (np.abs(modes) < ROUNDING), axis=0)
    return np.abs(modes[:, is_free]).argmax(axis=0).tolist()


def _shears(powers: np.ndarray) -> np.ndarray | None:
    """Powers w for which e = s^w z gives z bounded coefficients, by Bellman and Ford. None if there are none."""
    shears = np.zeros(len(powers))
    for _ in range(len(powers) + 1):
        lowered = np.minimum(shears, (powers + shears).min(axis=1))
        if np.all(lowered > shears - NEGLIGIBLE):
            return shears
        shears = lowered
    return None


def _repelled_components(near: _Probe, nearer: _Probe, singular: list[sympy.Symbol]) -> list[int]:
    """Where the exponent is zero, as in s u' = u², a deviation that grows with log(s) has come from nothing."""
    start, found = near.start, []
    for index, (symbol, slope) in enumerate(start.slopes.items()):
        inputs, readers = slope.free_symbols & start.slopes.keys(), set(start.driven_by([symbol])) & set(singular)
        if inputs == readers == {symbol} and any(
            _lasts(near.quotient(symbol, symbol, deviation), nearer.quotient(symbol, symbol, deviation))
            for deviation in (DEVIATION, -DEVIATION)
        ):
            found.append(index)
    return found
