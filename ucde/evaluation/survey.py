"""A posterior beside its reference on a grid: all that the table, the scores and the figures need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ucde.evaluation.reference import Reference
from ucde.marginals import Array
from ucde.posterior import POINTS_PER_CHUNK, Posterior
from ucde.problems.problem import Problem

POINTS_PER_AXIS = {1: 201, 2: 81, 3: 19, 4: 9}  # across the domain, by the number of variables
INNER_VALUES, VARIED_OTHERS = (0.3, 0.62), 6  # in more variables: shares of an axis, and how many axes take both
FEWEST_ON_SHAPE = 200
MAX_ROWS = 200_000
MAX_CURVE_POINTS = 13_000
SMOOTH = 0.02  # the largest second difference of a curve, against its range, that needs no finer grid


@dataclass
class Survey:
    """Arrays are (points, shown unknowns). Where the reference is not known, it and what follows from it are NaN."""

    problem: Problem
    axes: Sequence[Array]
    mean: Array
    std: Array
    lower: Array
    upper: Array
    reference: Array
    accuracy: Array  # of the reference
    cdf: Array
    log_density: Array
    crps: Array

    @cached_property
    def points(self) -> Array:
        return _product(self.axes)

    @cached_property
    def inside(self) -> Array:
        low, high = np.array(self.problem.domain).T
        return ((low <= self.points) & (self.points <= high)).all(axis=1) & self.on_shape

    @cached_property
    def on_shape(self) -> Array:
        return self.problem.contains(self.points)

    @cached_property
    def regions(self) -> dict[str, Array]:
        regions = {"train": self.inside, "extrapolation": self.on_shape & ~self.inside}
        return {name: rows for name, rows in regions.items() if rows.any()}

    @cached_property
    def error(self) -> Array:
        return np.abs(self.mean - self.reference)

    @cached_property
    def has_reference(self) -> bool:
        return bool(np.isfinite(self.reference).any())

    def table(self, fields: pd.DataFrame | None = None) -> pd.DataFrame:
        """`fields` are further rows for the same points."""
        problem = self.problem
        columns = {name: getattr(self, name) for name in ("mean", "std", "lower", "upper")}
        table = pd.DataFrame(np.tile(self.points, (len(problem.shown), 1)), columns=list(problem.variables))
        table["unknown"] = np.repeat(problem.shown, len(self.points))
        table = table.assign(**{name: values.T.ravel() for name, values in columns.items()})
        table = table if fields is None else pd.concat([table, fields], ignore_index=True)
        table["region"] = np.resize(
            np.select([self.inside, self.on_shape], ["train", "extrapolation"], "outside"), len(table)
        )
        return table.assign(reference=pd.Series(self.reference.T.ravel())) if self.has_reference else table


def survey_solution(posterior: Posterior, reference: Reference | None) -> Survey:
    problem = posterior.problem
    if len(problem.variables) not in POINTS_PER_AXIS:
        return survey_on(posterior, reference, _sparse_axes(problem))
    count = POINTS_PER_AXIS[len(problem.variables)]
    if problem.is_ode:
        count = _resolving_count(posterior, count)
    while problem.boundaries and _is_too_sparse(problem, count):
        count = 2 * count - 1
    return survey_on(
        posterior, reference, [axis_points(problem, axis, count) for axis in range(len(problem.variables))]
    )


def curve_points(posterior: Posterior) -> Array:
    """Enough to draw an ODE's solution."""
    return axis_points(posterior.problem, 0, _resolving_count(posterior, POINTS_PER_AXIS[1]))


def _is_too_sparse(problem: Problem, count: int) -> bool:
    """A thin shape may slip between the points of a grid."""
    grid = _product([np.linspace(*ends, count) for ends in problem.domain])
    return problem.contains(grid).sum() < FEWEST_ON_SHAPE and len(grid) * 2 ** grid.shape[1] <= 4 * MAX_ROWS


def _sparse_axes(problem: Problem) -> list[Array]:
    """A full grid over the first two variables, and a few inner values of each of the others."""
    axes = [axis_points(problem, axis, POINTS_PER_AXIS[4]) for axis in (0, 1)]
    for axis, (low, high) in enumerate(problem.domain[2:]):
        axes.append(low + (high - low) * np.array(INNER_VALUES[: 2 if axis < VARIED_OTHERS else 1]))
    return axes


def survey_on(posterior: Posterior, reference: Reference | None, axes: Sequence[Array]) -> Survey:
    grid = _product(axes)
    is_inside = posterior.problem.contains(grid)
    points = grid[is_inside] if is_inside.any() else grid[:1]
    unknown = np.full((len(points), len(posterior.problem.unknowns)), np.nan)
    values, accuracy = reference(points) if reference else (unknown, unknown)
    parts = []
    for start in range(0, len(points), POINTS_PER_CHUNK):
        rows = slice(start, start + POINTS_PER_CHUNK)
        belief, truth, scored = posterior.marginals(points[rows]), values[rows], [unknown[rows]] * 3
        with np.errstate(all="ignore"):
            if np.isfinite(truth).any():
                scored = [belief.cdf(truth), belief.log_density(truth), belief.crps(truth)]
            parts.append((belief.mean, belief.std, belief.quantile(0.025), belief.quantile(0.975), *scored))
    mean, std, lower, upper, *scores = map(np.concatenate, zip(*parts))
    columns = np.full((6 + len(scores), len(grid), mean.shape[1]), np.nan)
    columns[:, is_inside] = mean, std, lower, upper, values, accuracy, *scores
    return Survey(posterior.problem, axes, *columns[..., : len(posterior.problem.shown)])


def axis_points(problem: Problem, axis: int, count: int) -> Array:
    """`count` points across the domain, and beyond each end the same spacing unless that would take more than twice."""
    (low, high), (far_low, far_high) = problem.domain[axis], problem.extent[axis]

    def beyond(end: float, far: float) -> Array:
        steps = int(np.clip(round((count - 1) * abs(far - end) / (high - low)), count // 8, 2 * count))
        return np.linspace(end, far, steps + 1)[1:] if far != end else np.empty(0)

    return np.r_[beyond(low, far_low)[::-1], np.linspace(low, high, count), beyond(high, far_high)]


def _resolving_count(posterior: Posterior, count: int) -> int:
    """Enough points for a long oscillation or a thin layer to be drawn and scored as it is."""
    problem = posterior.problem
    most = min(MAX_CURVE_POINTS, MAX_ROWS // len(problem.unknowns))
    while 4 * count <= most:
        points = np.linspace(*problem.domain[0], count)[:, None]
        mean = posterior.first_stage(points)
        mean = posterior.marginals(points).mean if mean is None else mean
        spread = np.ptp(mean, axis=0) + 1e-9 * np.abs(mean).max()
        if not (np.abs(np.diff(mean, 2, axis=0)) > SMOOTH * spread).any():
            break
        count = 4 * count - 3
    return count


def _product(axes: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
