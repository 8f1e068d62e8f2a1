"""Whether an integral converges where its formula is unbounded.

Cells close in on the poles. Those that come clear on the way form shells, whose masses must shrink geometrically.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import sympy

from ucde.errors import SolveError
from ucde.problems.narrow import SHORTEST
from ucde.quadrature.measure import Array
from ucde.quadrature.strata import Strata
from ucde.quadrature.terms import Term

FARTHEST = 10.0  # deviations of a normal; farther out, an overflow would pass for a pole
NEAREST = 1e-12  # of the domain, for the innermost shell
SHELL = 16  # the ratio of a shell's outer and inner distance
COMPARED = 3  # shells on either side of a ratio, on several variables, where thinning blurs a single one
POLE_GROWTH = 3.0  # over the inner half of the shells, where a logarithm only doubles
SLOWEST, SLOWEST_STEADY = 0.06, 0.015  # the least powers of the distance that are known to be above zero
SLOWING = 0.75  # of the power halfway in: it is then on its way to zero, as for 1/(x log x)
FEWEST_KEPT, MOST_KEPT = 128, 2048


def pole_power(integrand: Term, names: Sequence[str]) -> float | None:
    """As in `Term`, where a logarithm counts as no pole. A divergent integral is refused."""
    measure = integrand.measure
    limits = np.maximum(measure.low, -FARTHEST)[None], np.minimum(measure.high, FARTHEST)[None]
    summands = sympy.Add.make_args(integrand.formula.expression)
    unbounded = [summand for summand in summands if Strata.of(integrand.part(summand), *limits).unbounded.any()]
    term = integrand.part(sympy.Add(*unbounded))
    if not term.axes or (found := _shells(Strata.of(term, *limits), limits, names)) is None:
        return None
    near, log_masses, log_heights = found
    if not log_heights[-1] > log_heights[len(log_heights) // 2] + np.log(POLE_GROWTH):
        return None
    is_line = len(term.axes) == 1
    power = _power(log_masses, 1 if is_line else COMPARED)
    is_slowing = power < SLOWING * _power(log_masses[: len(log_masses) // 2 + 1], 1)
    if power < (SLOWEST_STEADY if is_line and not is_slowing else SLOWEST):
        raise SolveError(
            f"the integrand is infinite at {_place(near, names)}, and its mass hardly shrinks on closing in: the "
            "integral diverges, or converges too slowly to compute; leave that place out, or substitute it away"
        )
    return float(np.fmin(power, 1))


def _shells(near: Strata, limits: tuple[Array, Array], names: Sequence[str]) -> tuple[Strata, Array, Array] | None:
    """The cells left at the poles, and the logarithms of each shell's least mass and of the height reached within it.

    None if the formula is bounded after all.
    """
    term, rng = near.term, np.random.default_rng(0)
    nearest = max(NEAREST, SHORTEST * np.abs(term.measure.origin / term.measure.scale)[term.axes].max())
    kept = int(np.clip(4 ** (len(term.axes) + 1), FEWEST_KEPT, MOST_KEPT))
    cuts = [SHELL] if len(term.axes) == 1 else [round(SHELL**0.5)] * 2
    log_masses, log_heights = np.full((2, max(round(-np.log(nearest) / np.log(SHELL)), 3)), -np.inf)
    for shell, pieces, axis in product(range(len(log_masses)), cuts, term.axes):
        near, log_mass = _closer(near, axis, pieces, limits)
        if not len(near):
            return None
        log_masses[shell] = np.logaddexp(log_masses[shell], log_mass)
        log_heights[shell] = term.log_least(near.lower, near.upper).max()
        if log_heights[shell] == np.inf:
            raise SolveError(
                f"the integrand is infinite in floating-point numbers near {_place(near, names)}; "
                "keep the domain to where it is finite, or give a very large integrand as its logarithm"
            )
        if len(near) > kept:
            near = near.thinned(np.sqrt(near.most) * (1 + near.unbounded), kept, rng)
    return near, log_masses, log_heights


def _power(log_masses: Array, count: int) -> float:
    """From the innermost `count` shells, and as many before them."""
    count = min(count, len(log_masses) // 2)
    outer, inner = np.logaddexp.reduce(log_masses[-2 * count :].reshape(2, count), axis=1)
    return (float(outer) - float(inner)) / (count * np.log(SHELL)) if outer > -np.inf else np.inf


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
