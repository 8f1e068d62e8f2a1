"""Departures from the first stage that run on across the joins between windows.

A window's transform pins its own departure d_k to zero where it starts. So the last window's is handed over there,
and fades as this window's data take charge:

    d(t) = d_k(t) + f(s) (d_(k-1)(t_k) - d_k(t_k)),    f(s) = (1 - s)^4 on [0, 1].

A PDE's patches are blended instead.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ucde.marginals import Array
from ucde.neural.model import Model
from ucde.neural.patches.solution import PatchSolution

FADE = 4
BLEND = 0.15  # of a patch's width
POINTS_PER_CHUNK = 1024

Departure = Callable[[int, Array], Array]  # of one window at some points, as (..., points, unknowns)


def pieces(solution: Model, points: Array, most: int = POINTS_PER_CHUNK) -> Iterator[tuple[int, Array]]:
    """A window's index and some of the rows that it holds."""
    for index, rows in solution.split(points):
        for begin in range(0, len(rows), most):
            yield index, rows[begin : begin + most]


def distinct_parameters(points: Array) -> tuple[Array, Array]:
    """The values of a bundle's parameters among an ODE's points, and each point's row in them."""
    if points.shape[1] == 1:
        return points[:1, 1:], np.zeros(len(points), dtype=int)
    return np.unique(points[:, 1:], axis=0, return_inverse=True)


def joined(solution: Model, points: Array, departure: Departure) -> Iterator[tuple[Array, Array, Array]]:
    """Rows of the points, and their departure in two independent parts: their window's and its predecessor's."""
    if isinstance(solution, PatchSolution):
        yield from _blended(solution, points, departure)
        return
    windows = solution.windows
    for index, rows in pieces(solution, points):
        if not index:
            own = departure(index, points[rows])
            yield rows, own, np.zeros_like(own[..., :1, :])
            continue
        window = windows[index]
        # Where the start is inside the domain, the first window of the second direction meets the very first.
        before = windows.index(window.previous) if window.previous else 0
        parameters, which = distinct_parameters(points[rows])
        starts = np.insert(parameters, 0, window.origin[0], axis=1)
        fade = np.clip(1 - (points[rows, :1] - window.origin[0]) / window.length[0], 0, 1) ** FADE
        own, at_start = np.split(departure(index, np.vstack([points[rows], starts])), [len(rows)], axis=-2)
        yield rows, own - fade * at_start[..., which, :], fade * departure(before, starts)[..., which, :]


def _blended(solution: PatchSolution, points: Array, departure: Departure) -> Iterator[tuple[Array, Array, Array]]:
    """Each patch's departure fades out beside it. The squares of the shares sum to one, which keeps the variance."""
    space, patches = solution.space, solution.windows
    positions, reaches, totals = np.clip(space.positions(points), *space.box.T), [], np.zeros(len(points))
    order = np.argsort(positions[:, 0])
    along = positions[order, 0]
    for patch in patches:
        margin = BLEND * (patch.high - patch.low)
        rows = order[slice(*along.searchsorted([patch.low[0] - margin[0], patch.high[0] + margin[0]]))]
        depths = np.minimum(positions[rows] - patch.low, patch.high - positions[rows]) / margin
        shares = (np.cos(np.pi / 2 * np.clip(depths, -1, 0)) ** 2 * (depths > -1)).prod(axis=1)
        reaches.append((rows[shares > 0], shares[shares > 0]))
        totals[rows] += shares**2
    for index, (rows, shares) in enumerate(reaches):
        for part in (slice(begin, begin + POINTS_PER_CHUNK) for begin in range(0, len(rows), POINTS_PER_CHUNK)):
            own = departure(index, points[rows[part]]) * (shares[part] / np.sqrt(totals[rows[part]]))[:, None]
            yield rows[part], own, np.zeros_like(own[..., :1, :])


def joined_draws(solution: Model, points: Array, count: int, departure: Departure) -> Array:
    draws = np.tile(solution.values(points), (count, 1, 1))
    for rows, own, carried in joined(solution, points, departure):
        draws[:, rows] += own + carried
    return draws


def joined_moments(solution: Model, points: Array, departure: Departure) -> tuple[Array, Array]:
    """The mean and the deviation, for a departure whose first row is its mean and whose others are a factor."""
    mean = solution.values(points)
    std = np.zeros_like(mean)
    for rows, own, carried in joined(solution, points, departure):
        mean[rows] += own[0] + carried[0]
        std[rows] = np.hypot(std[rows], np.hypot(norm(own[1:]), norm(carried[1:])))
    return mean, std


def norm(values: Array) -> Array:
    """Down the first axis, in any units."""
    peak = np.abs(values).max(axis=0)
    return peak * np.linalg.norm(values / np.where(peak > 0, peak, 1), axis=0)
