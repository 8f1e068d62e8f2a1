"""Narrow peaks, by a scan of each parameter across its whole prior.

A frequency or an arrival time has a peak about as wide as the step that changes the shape of the predictions. So a line
is cut until neighbours have nearly the same shape, and no peak on it can lie between two of them.
"""

from dataclasses import dataclass

import numpy as np

from ucde.inputs.likelihood import Likelihood
from ucde.inputs.modes import Mode, heights
from ucde.marginals import Array

REACH = 4.0  # deviations of the prior
FIRST_POINTS, HALVINGS = 49, 10
SOLVES_PER_POINT = 12  # of those that inference can afford, since there are many lines
SHAPE_MEASUREMENTS = 128  # of each name
ALIKE = 0.7  # radians between the shapes of neighbours
JUMPS = 8  # so many gaps may remain, where an amplitude changes its sign
SUMMITS = 12  # of each line
MOST_REFITTED = 8  # other parameters


@dataclass(frozen=True)
class Line:
    """One on which the predictions turn more than once, so that it may hold many peaks."""

    coordinate: int
    points: Array
    is_resolved: bool


def winding_line(likelihood: Likelihood, base: Array, coordinate: int, rng: np.random.Generator) -> Line | None:
    few = likelihood.subset(likelihood.measurements.sampled(SHAPE_MEASUREMENTS, rng))
    most = likelihood.families[0].most_solves // SOLVES_PER_POINT

    def through(places: Array) -> Array:
        return np.where(np.arange(likelihood.size) == coordinate, places[:, None], base[: likelihood.size])

    places = np.linspace(-REACH, REACH, FIRST_POINTS)
    shapes = _shapes(few, through(places))
    for _ in range(HALVINGS):
        gaps = np.flatnonzero(_angles(shapes) > ALIKE)
        if not len(gaps) or len(places) + len(gaps) > most:
            break
        middles = (places[gaps] + places[gaps + 1]) / 2
        places = np.insert(places, gaps + 1, middles)
        shapes = np.insert(shapes, gaps + 1, _shapes(few, through(middles)), axis=0)
    angles = _angles(shapes)
    if np.minimum(angles, ALIKE).sum() < 2 * np.pi:
        return None
    return Line(coordinate, through(places), bool(np.count_nonzero(angles > ALIKE) <= JUMPS))


def _shapes(likelihood: Likelihood, points: Array) -> Array:
    """Unit vectors. They are NaN where there is no solution, or a level one."""
    predictions, measurements = likelihood.predictions(points), likelihood.measurements
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(predictions / measurements.spreads[measurements.unknowns], axis=1, keepdims=True)
        for unknown, rows in measurements.by_name.items():
            predictions[:, rows] -= predictions[:, rows].mean(axis=1, keepdims=True)
            predictions[:, rows] /= measurements.spreads[unknown]
        lengths = np.linalg.norm(predictions, axis=1, keepdims=True)
        return predictions / np.where(lengths > 1e-5 * sizes, lengths, np.nan)


def _angles(shapes: Array) -> Array:
    return np.nan_to_num(np.arccos(np.clip((shapes[1:] * shapes[:-1]).sum(axis=1), -1, 1)))


def summits(likelihood: Likelihood, line: Line, mode: Mode, refits: bool) -> Array:
    """The best starts on a line. With `refits`, an amplitude or a phase that is wrong at its base hides no peak."""
    points = line.points
    if refits and 1 < likelihood.size <= 1 + MOST_REFITTED:
        parts = [_refitted(likelihood, *chunk, line.coordinate, mode) for chunk in likelihood.chunks(points)]
        points, height = map(np.concatenate, zip(*parts))
    else:
        height = heights(likelihood, points)
    padded = np.r_[-np.inf, height, -np.inf]
    found = np.flatnonzero((height > padded[:-2]) & (height >= padded[2:]))
    return points[found[np.argsort(-height[found])][:SUMMITS]]


def _refitted(
    likelihood: Likelihood, points: Array, predictions: Array, coordinate: int, mode: Mode
) -> tuple[Array, Array]:
    """The points after one Gauss-Newton step in the other parameters, and the heights that it expects."""
    others, values = np.delete(np.arange(likelihood.size), coordinate), likelihood.measurements.values
    weights = np.sqrt(likelihood.influences(mode.standard, mode.predictions)[1])
    steps = 1e-4 * np.eye(likelihood.size)[others]
    with np.errstate(all="ignore"):
        slopes = np.stack([likelihood.predictions(points + step) - predictions for step in steps], axis=1)
        slopes, residuals = slopes * weights / steps.max(), (predictions - values) * weights
        is_lost = ~(np.abs(slopes).max(axis=(1, 2)) + np.abs(residuals).max(axis=1) < 1e7)
    slopes[is_lost], residuals[is_lost] = 0, 0
    gradients = np.einsum("cpn,cn->cp", slopes, residuals) + points[:, others]
    changes = np.linalg.pinv(slopes @ slopes.transpose(0, 2, 1) + np.eye(len(others))) @ gradients[..., None]
    moved = points.copy()
    moved[:, others] -= changes[..., 0]
    squares = ((residuals - (slopes * changes).sum(axis=1)) ** 2).sum(axis=1) + (moved**2).sum(axis=1)
    return moved, np.where(is_lost, -np.inf, -squares / 2)
