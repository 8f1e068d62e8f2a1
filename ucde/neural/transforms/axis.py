"""One construction that makes any linear conditions C_j[u] = g_j along an axis hold for all weights:

    u = v + Σ φ_j (g_j - C_j[v]),    v = B·N,    C_i[φ_j] = δ_ij.

B vanishes where a value and its first derivatives are prescribed one by one. There C_j[v] = 0 and need not be
evaluated, which leaves the familiar A + B·N. B and the φ_j are polynomials in τ(s), where s runs from 0 to 1 along
the axis: τ = s for `polynomial`, and τ = 1 - exp(-rate·s) for `exp`. On a box, the axes apply one after another.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from math import comb

import numpy as np
from numpy.polynomial import polynomial

from ucde.errors import InputError

RATE = 2.0  # of the exponential, per length of the axis
LARGEST_EXPONENT = 40.0  # only keeps values finite far behind a window's start
Sample = tuple[int, int, float]  # an unknown, the order of its derivative in s, and a position s
Functional = tuple[tuple[Sample, float], ...]  # C_j as samples and their coefficients
Entry = tuple[float | None, int, int, np.ndarray]  # where (None: at the point itself), unknown, order, weights


class AxisTransform:
    def __init__(self, functionals: Sequence[Functional], unknowns: int, rate: float, hidden: int = 0) -> None:
        """The last `hidden` unknowns are the first to bend to a condition, so that the others keep their guess."""
        self.functionals, self.unknowns, self.rate, self.hidden = functionals, unknowns, rate, hidden
        self.pins = _pins(functionals)
        self.degree = max(len(self._involving(unknown)) for unknown in range(unknowns))
        self.degree += max((order for functional in functionals for (_, order, _), _ in functional), default=0) + 2

    def _involving(self, unknown: int) -> list[Functional]:
        return [functional for functional in self.functionals if any(sample[0] == unknown for sample, _ in functional)]

    def _tau(self, s: np.ndarray) -> np.ndarray:
        return -np.expm1(np.minimum(-self.rate * s, LARGEST_EXPONENT)) if self.rate else s

    def powers(self, s: np.ndarray, highest: int) -> np.ndarray:
        """Derivatives in s of the powers of τ, as (orders, points, powers)."""
        exponents = np.arange(self.degree)
        derive = np.diag(exponents[1:], 1).astype(float)
        if self.rate:  # dτ/ds = rate (1 - τ)
            derive = self.rate * (derive - np.diag(exponents))
        result = [np.vander(self._tau(s), self.degree, increasing=True)]
        for _ in range(highest):
            result.append(result[-1] @ derive)
        return np.stack(result)

    @cached_property
    def _pinned_polynomials(self) -> np.ndarray:
        """B's coefficients, as (powers, unknowns). Unless its roots are all at the start, it has a height of 1."""
        coefficients = np.zeros((self.degree, self.unknowns))
        for unknown in range(self.unknowns):
            roots = [s for (u, s), count in self.pins.items() if u == unknown for _ in range(count)]
            values = polynomial.polyfromroots(self._tau(np.array(roots, dtype=float)))
            if any(roots):
                values /= np.abs(polynomial.polyval(self._tau(np.linspace(0, 1, 33)), values)).max()
            coefficients[: len(values), unknown] = values
        return coefficients

    @cached_property
    def cardinals(self) -> np.ndarray:
        """The φ_j of lowest degree, as (powers, unknowns, conditions)."""
        count = len(self.functionals)
        matrix = np.zeros((count, self.degree, self.unknowns))
        for row, functional in enumerate(self.functionals):
            for (unknown, order, s), coefficient in functional:
                matrix[row, :, unknown] += coefficient * self.powers(np.array([s]), order)[order, 0]
        columns = np.roll(np.arange(self.degree * self.unknowns).reshape(self.degree, -1), self.hidden, axis=1).ravel()
        chosen = columns[_independent_columns(np.roll(matrix, self.hidden, axis=2))]
        cardinals = np.zeros((self.degree * self.unknowns, count))
        cardinals[chosen] = np.linalg.inv(matrix.reshape(count, self.degree * self.unknowns)[:, chosen])
        return cardinals.reshape(self.degree, self.unknowns, count)

    @cached_property
    def _corrections(self) -> Mapping[Sample, np.ndarray]:
        """For each sample of N that Σ φ_j C_j[B·N] reads, its polynomial (powers, unknowns)."""
        corrections: dict[Sample, np.ndarray] = defaultdict(lambda: np.zeros((self.degree, self.unknowns)))
        for j, functional in enumerate(self.functionals):
            for (unknown, order, s), coefficient in functional:
                multiplier = self.powers(np.array([s]), order)[:, 0] @ self._pinned_polynomials[:, unknown]
                for lower in range(order - self.pins.get((unknown, s), 0) + 1):
                    leibniz = comb(order, lower) * multiplier[order - lower]
                    corrections[unknown, lower, s] += coefficient * leibniz * self.cardinals[:, :, j]
        return corrections

    def readings(self, s: np.ndarray, wanted: Sequence[tuple[int, int]]) -> dict[tuple[int, int], list[Entry]]:
        """How each wanted (unknown, order) of the homogeneous part v - Σ φ_j C_j[v] reads the network."""
        powers = self.powers(s, max(order for _, order in wanted))
        multiplier = powers @ self._pinned_polynomials
        result = {}
        for unknown, order in wanted:
            leibniz = [(k, comb(order, k) * multiplier[order - k, :, unknown]) for k in range(order + 1)]
            readings: list[Entry] = [(None, unknown, k, weights) for k, weights in leibniz]
            for (source, lower, place), correction in self._corrections.items():
                readings.append((place, source, lower, -powers[order] @ correction[:, unknown]))
            for (pinned, place), count in self.pins.items():
                if pinned == unknown and order < count:  # exactly, whatever the rounding in the polynomials
                    readings = [(*reading[:3], np.where(s == place, 0.0, reading[3])) for reading in readings]
            result[unknown, order] = [reading for reading in readings if reading[3].any()]
        return result


@lru_cache(maxsize=64)
def axis_transform(functionals: tuple[Functional, ...], unknowns: int, rate: float, hidden: int = 0) -> AxisTransform:
    return AxisTransform(functionals, unknowns, rate, hidden)


def _pins(functionals: Sequence[Functional]) -> dict[tuple[int, float], int]:
    """For each (unknown, position), how many of u, u', u'', ... in a row are prescribed there."""
    singles = {functional[0][0] for functional in functionals if len(functional) == 1}
    pins = {}
    for unknown, _, s in sorted(sample for sample in singles if sample[1] == 0):
        count = 1
        while (unknown, count, s) in singles:
            count += 1
        pins[unknown, s] = count
    return pins


def _independent_columns(matrix: np.ndarray) -> list[int]:
    """As many columns as there are conditions, preferring low powers unless they are nearly dependent."""
    if not len(matrix):
        return []
    balanced = matrix / np.maximum(np.abs(matrix).max(axis=(0, 1)), 1e-300)
    remainder = balanced.reshape(len(matrix), -1)
    remainder = remainder / np.maximum(np.abs(remainder).max(axis=1, keepdims=True), 1e-300)
    chosen = []
    for _ in matrix:
        lengths = np.linalg.norm(remainder, axis=0)
        if lengths.max() < 1e-11:
            raise InputError(
                "conditions: one follows from the others or contradicts them, so no unique solution exists"
            )
        chosen.append(int(np.argmax(lengths > 0.01 * lengths.max())))
        direction = remainder[:, chosen[-1]] / lengths[chosen[-1]]
        remainder = remainder - np.outer(direction, direction @ remainder)
    return chosen
