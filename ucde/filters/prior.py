"""The integrated Wiener process of order q over one step, with derivative j held as y^(j) step^j / j!."""

from fractions import Fraction
from functools import cache
from math import comb, factorial

import numpy as np
from scipy import special

from ucde.marginals import Array

BRIDGE_TERMS = 12


@cache
def factorials(count: int) -> Array:
    return np.array([factorial(j) for j in range(count)], float)


@cache
def binomials(order: int) -> Array:
    """The transition: a polynomial's coefficients, moved on by one step."""
    return np.array([[comb(k, j) for k in range(order + 1)] for j in range(order + 1)], float)


@cache
def noise_factor(order: int) -> Array:
    """The Cholesky factor of the noise, C(q, i) C(q, j) / (2q + 1 - i - j), which is too ill-conditioned for floats."""
    levels = range(order + 1)
    rest = [[Fraction(comb(order, i) * comb(order, j), 2 * order + 1 - i - j) for j in levels] for i in levels]
    factor = np.zeros((order + 1, order + 1))
    for k in levels:
        for i in levels[k:]:
            multiple = rest[i][k] / rest[k][k]
            factor[i, k] = float(multiple) * float(rest[k][k]) ** 0.5
            for j in levels[k + 1 : i + 1]:
                rest[i][j] -= multiple * rest[j][k]
    return factor


def hermite_weights(order: int, fractions: Array, ratios: Array) -> Array:
    """The mean within a step, given the states at its ends, as weights (points, 2 ends, derivatives).

    It is the two-point Taylor polynomial. At a fraction s of the step from one end, derivative j of that end weighs
    (ratio s)^j (1 - s)^(q + 1) sum over m <= q - j of C(q + m, m) s^m, where `ratios`, as (2, points), are the way to
    the other end in each end's own unit.
    """
    sides = np.stack([fractions, 1 - fractions])
    weights = np.empty((order + 1, *sides.shape))
    term = weights[order] = sides[::-1] ** (order + 1)
    for m in range(1, order + 1):
        term = term * sides
        np.add(weights[order - m + 1], comb(order + m, m) * term, out=weights[order - m])
    power = offsets = sides * ratios
    for j in range(1, order + 1):
        weights[j] *= power
        power = power * offsets
    return np.ascontiguousarray(weights.T)


def bridge_variance(order: int, fractions: Array) -> Array:
    """The variance within a step, given the states at its ends."""
    return (fractions * (1 - fractions)) ** (2 * order + 1) / (2 * order + 1)


def bridge_basis(order: int, fractions: Array) -> Array:
    """Functions, as (points, terms), whose sum with standard normal coefficients is a path between given ends.

    The ends fix the driving noise's first q + 1 Legendre coefficients. These are the next ones, integrated q + 1 times.
    """
    k, s = np.arange(BRIDGE_TERMS), fractions[:, None]
    size = np.sqrt(2 * (k + order) + 3) * special.beta(order + 1, k + 1)
    return size * (s * (1 - s)) ** (order + 1) * special.eval_jacobi(k, order + 1, order + 1, 2 * s - 1)
