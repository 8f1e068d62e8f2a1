"""Whole functions drawn from a posterior, with their derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import comb, prod

import numpy as np

from ucde.errors import InputError
from ucde.marginals import Array
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

Derivatives = Callable[[Array, Sequence[Term]], Array]  # some terms at points, as (..., points, terms)

EPSILON = float(np.finfo(float).eps)
STEP_SHARE = 0.1  # of the step that is best for a function as wide as the domain; most have finer features


class NoFunctions(InputError):
    """The posterior has marginals only."""


@dataclass(frozen=True)
class Functions:
    """The central function, followed by equally likely draws. Each is the same function in every call."""

    derivatives: Derivatives  # as (1 + draws, points, terms); not finite where nothing is known
    joins: Sequence[Array]  # along each variable: between neighbours, the functions are smooth and turn little
    parameters: Array  # as (1 + draws, parameters), or one row for all


def value_terms(problem: Problem) -> list[Term]:
    return [Term(unknown, (0,) * len(problem.variables)) for unknown in range(len(problem.unknowns))]


def by_differences(problem: Problem, values: Callable[[Array], Array]) -> Derivatives:
    """For functions that offer only their values, as (..., points, unknowns). Stencils stay inside the extent."""
    low, high = np.transpose(problem.extent)

    def derivative(points: Array, orders: tuple[int, ...]) -> Array:
        if not any(orders):
            return values(points)
        steps = STEP_SHARE * np.ptp(problem.domain, axis=1) * EPSILON ** (1 / (sum(orders) + 2))
        positions, reach = points[:, : len(orders)], steps * orders
        is_inside = (low <= positions) & (positions <= high)
        corner = np.where(is_inside, np.clip(positions - reach / 2, low, high - reach), positions - reach / 2)
        total = 0
        for offsets in product(*(range(order + 1) for order in orders)):
            weight = prod((-1) ** (order - k) * comb(order, k) for order, k in zip(orders, offsets))
            total = total + weight * values(np.hstack([corner + steps * offsets, points[:, len(orders) :]]))
        return total / np.prod(steps**orders)

    def derivatives(points: Array, terms: Sequence[Term]) -> Array:
        by_orders = {orders: derivative(points, orders) for orders in {term.orders for term in terms}}
        return np.stack([by_orders[term.orders][..., term.unknown] for term in terms], axis=-1)

    return derivatives
