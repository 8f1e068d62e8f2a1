"""Whether an integral converges where its formula is unbounded.

Cells close in on the poles. Those that come clear on the way form shells, whose masses must shrink geometrically.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ucde.errors import SolveError
from ucde.problems.narrow import SHORTEST
from ucde.quadrature.measure import Array
from ucde.quadrature.strata import Strata
from ucde.quadrature.terms import Term

FARTHEST = 10.0  # deviations of a normal; farther out, an overflow would pass for a pole
NEAREST = 1e-12  # of the domain, for the innermost shell
SHELL = 16  # the ratio of a shell's outer and inner distance
COMPARED = 3  # shells, of which the innermost are set against as many before them
# The least power of the distance with which the masses can be seen to shrink. Thinning blurs it on several variables.
SLOWEST_ON_A_LINE, SLOWEST_IN_A_BOX = 0.015, 0.06
FEWEST_KEPT, MOST_KEPT = 128, 2048


def pole_power(term: Term, names: Sequence[str]) -> float:
    """As in `Term`. A divergent integral is refused."""
    measure, rng = term.measure, np.random.default_rng(0)
    limits = np.maximum(measure.low, -FARTHEST)[None], np.minimum(measure.high, FARTHEST)[None]
    near, is_line = Strata.of(term, *limits), len(term.axes) == 1
    if not near.unbounded.any():
        return 1.0
    nearest = max(NEAREST, SHORTEST * np.abs(measure.origin / measure.scale)[term.axes].max())
    kept = int(np.clip(4 ** (len(term.axes) + 1), FEWEST_KEPT, MOST_KEPT))
    shells = np.full(max(round(-np.log(nearest) / np.log(SHELL)), 2), -np.inf)
    for shell in range(len(shells)):
        for axis in term.axes * (1 if is_line else 2):
            near, log_mass = _closer(near, axis, SHELL if is_line else int(SHELL**0.5), limits)
            shells[shell] = np.logaddexp(shells[shell], log_mass)
            if not len(near):
                return 1.0
            if np.isposinf(term.log_least(near.lower, near.upper)).any():
                raise SolveError(
                    f"the integrand is beyond the range of floating-point numbers near {_place(near, names)}; "
                    "keep the domain to where it is finite, or give a very large integrand as its logarithm"
                )
            if len(near) > kept:
                near = near.thinned(np.sqrt(near.most) * (1 + near.unbounded), kept, rng)
    count = min(COMPARED, len(shells) // 2)
    outer, inner = special.logsumexp(shells[-2 * count :].reshape(2, count), axis=1)
    if not np.isfinite(outer + inner):
        return 1.0
    power = (outer - inner) / (count * np.log(SHELL))
    if power < (SLOWEST_ON_A_LINE if is_line else SLOWEST_IN_A_BOX):
        raise SolveError(
            f"the integrand is infinite at {_place(near, names)}, and its mass hardly shrinks on closing in: the "
            "integral diverges, or converges too slowly to compute; leave that place out, or substitute it away"
        )
    return min(power, 1.0)


def _closer(near: Strata, axis: int, pieces: int, limits: tuple[Array, Array]) -> tuple[Strata, float]:
    """The pieces that are within their own width of a pole, and the logarithm of the least mass of the others."""
    term, parents = near.term, np.repeat(np.arange(len(near)), pieces)
    low, high = near.low[parents], near.high[parents]
    edges = np.linspace(near.low[:, axis], near.high[:, axis], pieces + 1, axis=1)
    low[:, axis], high[:, axis] = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    widened = np.maximum(2 * low - high, limits[0]), np.minimum(2 * high - low, limits[1])
    both = Strata.of(term, np.vstack([low, widened[0]]), np.vstack([high, widened[1]]))
    cells, is_near = replace(both[: len(low)], log_weight=near.log_weight[parents]), both.unbounded[len(low) :]
    log_masses = term.log_least(cells.lower, cells.upper) + cells.log_volume + cells.log_weight
    return cells[is_near], float(np.logaddexp.reduce(log_masses[~is_near], initial=-np.inf))


def _place(near: Strata, names: Sequence[str]) -> str:
    """Of the cell where the integrand is surely largest, without the digits that are finer than the cell."""
    term = near.term
    cell = int(term.log_least(near.lower, near.upper).argmax())
    centre = term.measure.from_standard((near.low[cell] + near.high[cell]) / 2)
    digits = -np.ceil(np.log10(10 * term.measure.scale * (near.high[cell] - near.low[cell]))).astype(int)
    return ", ".join(f"{names[axis]} = {round(centre[axis], digits[axis]) + 0.0:.10g}" for axis in term.axes)
