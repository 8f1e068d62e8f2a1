"""Where the residual is sampled."""

from typing import TYPE_CHECKING

import numpy as np

from ucde.problems.symbols import Place

if TYPE_CHECKING:
    from ucde.neural.window import Window


def placed(points: np.ndarray, place: Place | None) -> np.ndarray:
    """The points projected onto a side."""
    if place is None:
        return points
    moved = points.copy()
    moved[:, place.axis] = place.position
    return moved


def distinct_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and each row's place among them."""
    order = np.lexsort(values.T)
    is_new = np.r_[True, np.diff(values[order], axis=0).any(axis=1)]
    index = np.empty(len(values), dtype=int)
    index[order] = np.cumsum(is_new) - 1
    return values[order[is_new]], index


def towards_ends(unit: np.ndarray) -> np.ndarray:
    """Crowd points of [0, 1] near the ends, where a fit to evenly spaced points strays most."""
    return 0.15 * unit + 0.85 * np.sin(np.pi * unit / 2) ** 2


def unit_points(count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """A randomly shifted low-discrepancy sequence, from the powers of the generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return (rng.random(dimensions) + np.arange(count)[:, None] * ratio ** -np.arange(1.0, dimensions + 1)) % 1


def box_points(window: "Window", count: int, rng: np.random.Generator) -> np.ndarray:
    """Points strictly inside a window, so that a coefficient may be singular at an end."""
    problem, axes = window.problem, len(window.origin)
    if len(problem.inputs) == 1:
        unit = (np.arange(count)[:, None] + 0.5) / count
    else:
        unit = unit_points(count, len(problem.inputs), rng)
    points = window.origin + window.length * towards_ends(unit[:, :axes])
    return np.hstack([points, window.focus.values(problem, unit[:, axes:])]) if problem.priors else points
