"""Derivatives of functions that offer only their values."""

from collections.abc import Callable, Sequence
from itertools import product
from math import comb, prod

import numpy as np

from ucde.marginals import Array
from ucde.problems.problem import Box
from ucde.problems.symbols import Term

EPSILON = float(np.finfo(float).eps)


def differences(
    values: Callable[[Array], Array], points: Array, terms: Sequence[Term], box: Box, lengths: Array
) -> Array:
    """From `values` (..., points, unknowns) that vary over these `lengths`, the terms as (..., points, terms).

    A stencil in the `box` is moved so as to stay there. Its few digits are enough for a spread, but not for a mean.
    """
    positions, others = np.hsplit(points, [len(box)])
    low, high = np.transpose(box)
    is_inside = (low <= positions) & (positions <= high)

    def derivative(orders: tuple[int, ...]) -> Array:
        steps = lengths * EPSILON ** (1 / (sum(orders) + 2))  # which balances rounding against truncation
        corner = positions - steps * orders / 2
        corner = np.where(is_inside, np.clip(corner, low, high - steps * orders), corner)
        total = 0
        for offsets in product(*(range(order + 1) for order in orders)):
            weight = prod((-1) ** (order - k) * comb(order, k) for order, k in zip(orders, offsets))
            total = total + weight * values(np.hstack([corner + steps * offsets, others]))
        return total / np.prod(steps**orders)

    by_orders = {orders: derivative(orders) for orders in {term.orders for term in terms}}
    return np.stack([by_orders[term.orders][..., term.unknown] for term in terms], axis=-1)
