"""Linear conditions on a box's sides, made exact on patches.

Training leaves each condition C_j[N] = g_j with a small misfit. A patch at that side takes it away:

    u = N + Σ φ_j (g_j - C_j[N]),    C_i[φ_j] = δ_ij,

where φ_j is a polynomial across the patch that vanishes at its far face. This holds for all weights.
The axes apply in turn.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from math import comb, factorial

import numpy as np
from numpy.polynomial import Polynomial

from ucde.neural.domain.space import Space
from ucde.neural.patches.field import Field
from ucde.neural.relations import at_points
from ucde.neural.window import LinearCondition, partial_derivative
from ucde.problems.symbols import Place, Term

FADE = 6  # the order to which a φ_j vanishes at the far face: high, so that it stays near the side


@cache
def _hermite(count: int, order: int) -> list[Polynomial]:
    """Derivatives of polynomials of which the k-th has a unit k-th derivative at 0, and no other below `count`."""
    fading = Polynomial([1, -1]) ** FADE
    inverse = Polynomial([comb(FADE - 1 + n, n) for n in range(count)])  # of `fading`, as a series
    return [
        (fading * (Polynomial.basis(k) * inverse).cutdeg(count - 1) / factorial(k)).deriv(order) for k in range(count)
    ]


def _anchor(condition: LinearCondition) -> Place:
    """A periodic condition is mended at its low end."""
    return min(term.at for term, _ in condition.coefficients if term.at)


def _across(term: Term, axis: int) -> Term:
    """Without its derivatives along the axis."""
    return term.derivative(axis, -term.orders[axis])


class Sides:
    def __init__(self, space: Space, conditions: Sequence[LinearCondition]) -> None:
        self.space = space
        self.by_side: dict[Place, dict[int, list[LinearCondition]]] = defaultdict(lambda: defaultdict(list))
        for condition in conditions:
            self.by_side[_anchor(condition)][condition.coefficients[0][0].unknown].append(condition)

    def evaluate(
        self, field: Field, positions: np.ndarray, patches: np.ndarray, terms: Sequence[Term], axis: int = 0
    ) -> np.ndarray:
        """With the conditions from `axis` on, as (terms, points)."""
        if axis == self.space.variables:
            return field.evaluate(positions, terms, patches)
        # The points and their projections onto the sides are evaluated in one call.
        cover, count, needed = field.cover, len(positions), dict.fromkeys(terms)
        everywhere, owners, mends = [positions], [patches], []
        for side, by_unknown in self.by_side.items():
            if side.axis != axis:
                continue
            rows = np.flatnonzero(
                (cover.low[patches, axis] == side.position) | (cover.high[patches, axis] == side.position)
            )
            readings = [reading for group in by_unknown.values() for c in group for reading, _ in c.coefficients]
            spans = {}
            for place in dict.fromkeys(reading.at for reading in readings if len(rows) and reading.at):
                spans[place] = slice(count, count + len(rows))
                everywhere.append(positions[rows])
                everywhere[-1][:, axis] = place.position
                owners.append(patches[rows] if place == side else cover.locate(everywhere[-1]))
                count += len(rows)
            if spans:
                needed |= dict.fromkeys(_shifted(r, t, axis) for r in readings for t in terms if t.unknown == r.unknown)
                mends.append((side, rows, spans))
        stacked = np.vstack(everywhere)
        values = dict(zip(needed, self.evaluate(field, stacked, np.concatenate(owners), list(needed), axis + 1)))
        result = np.array([values[term][: len(positions)] for term in terms])
        for side, rows, spans in mends:
            is_on = positions[rows, axis] == side.position
            for own in values.values():  # two rows with one point may round differently, and would not cancel
                own[spans[side]][is_on] = own[rows[is_on]]
            inputs = self.space.inputs(stacked[spans[side]])
            widths = 2 * cover.half_widths[patches[rows], axis]
            widths *= np.where(cover.low[patches[rows], axis] == side.position, 1, -1)
            for total, term in zip(result, terms):
                if conditions := self.by_side[side].get(term.unknown):
                    data = [partial_derivative(c.data, _across(term, axis).orders) for c in conditions]
                    gaps = at_points(self.space.problem, data, inputs)
                    for gap, condition in zip(gaps, conditions):
                        gap -= sum(c * values[_shifted(r, term, axis)][spans[r.at]] for r, c in condition.coefficients)  # type: ignore[index]
                    depths = (positions[rows, axis] - side.position) / widths
                    cardinals = _cardinals(conditions, side, widths, depths, term.orders[axis])
                    total[rows] += np.nan_to_num((cardinals * gaps).sum(axis=0), posinf=0, neginf=0)
        return result


def _shifted(reading: Term, term: Term, axis: int) -> Term:
    """What a condition reads, with the term's derivatives along the side."""
    return _across(term, axis).derivative(axis, reading.orders[axis])


def _cardinals(
    conditions: Sequence[LinearCondition], side: Place, widths: np.ndarray, depths: np.ndarray, order: int
) -> np.ndarray:
    """A derivative of each φ_j, as (conditions, points)."""
    count = 1 + max(term.orders[side.axis] for condition in conditions for term, _ in condition.coefficients)
    distinct, index = np.unique(widths, return_inverse=True)
    matrices = np.zeros((len(distinct), len(conditions), count))
    for row, condition in enumerate(conditions):
        for term, coefficient in condition.coefficients:
            matrices[:, row, term.orders[side.axis]] += (
                (term.at == side) * coefficient / distinct ** term.orders[side.axis]
            )
    norms = np.abs(matrices).max(axis=-1, keepdims=True).clip(min=1e-300)
    inverses = np.linalg.pinv(matrices / norms) / norms.mT
    shapes = np.array([shape(depths) for shape in _hermite(count, order)]) / widths**order
    return np.einsum("kp,pkj->jp", shapes, inverses[index])
