"""Arrays that vary smoothly with a few parameters, as polynomials through some of them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np

from ucde.inputs.ensemble import even_points
from ucde.marginals import Array
from ucde.neural.focus import Focus

DEGREES, MOST_TERMS = (2, 3, 4, 5), 60
POINTS_PER_TERM = 2
ACCURACY = 0.02  # of the spread, for each point when it is left out of the fit


@dataclass(frozen=True)
class Surface:
    degree: int
    coefficients: Array  # (terms, patches, unknowns, modes)

    @classmethod
    def through(cls, exact: Callable[[Array], Array], focus: Focus) -> Self | None:
        """Of the lowest degree that serves the focus, if any does. `exact` takes one row of standard coordinates."""
        size, found = len(focus.centre), list[Array]()
        standard = focus.standard(even_points(POINTS_PER_TERM * MOST_TERMS, size, np.random.default_rng(0)))
        for degree in (degree for degree in DEGREES if comb(size + degree, size) <= MOST_TERMS):
            count = POINTS_PER_TERM * comb(size + degree, size) + 2
            found += map(exact, standard[len(found) : count])
            whitened, values = focus.whitened(standard[: len(found)]), np.array(found)
            if not np.isfinite(values).all():
                return None
            design = _monomials(whitened, degree)
            inverse = np.linalg.pinv(design)
            coefficients = np.tensordot(inverse, values, axes=1)
            misses, leverages = values - np.tensordot(design, coefficients, axes=1), np.diag(design @ inverse)
            weights = np.exp(-(whitened**2).sum(axis=1) * (1 - focus.spread**-2) / 2)  # back to the focus itself
            errors = weights / (1 - leverages) ** 2 @ (misses**2).sum(axis=(1, 3))
            spreads = weights @ ((values - values.mean(axis=0)) ** 2 + 1e-10 * values**2).sum(axis=(1, 3))
            if (errors <= ACCURACY**2 * spreads).all():
                return cls(degree, coefficients)
        return None

    def weights(self, whitened: Array) -> Array:
        """Of the `coefficients`, as (rows, terms)."""
        return _monomials(whitened, self.degree)


def _monomials(points: Array, degree: int) -> Array:
    factors = np.c_[np.ones(len(points)), points]
    return factors[:, list(combinations_with_replacement(range(factors.shape[1]), degree))].prod(axis=2)
