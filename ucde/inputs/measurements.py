"""The `data` of a problem: one entry for each cell that holds a number."""

from dataclasses import dataclass

import numpy as np

from ucde.errors import InputError
from ucde.marginals import Array
from ucde.problems.priors import Prior
from ucde.problems.problem import Problem
from ucde.problems.tables import read_table

NOISE_SHARE, NOISE_WIDTH = 0.03, 4.0  # an unknown noise is log-normal about this share of its column's spread


@dataclass(frozen=True)
class Measurements:
    points: Array  # distinct, as (points, variables)
    rows: Array  # of `points`, for each measurement
    unknowns: Array
    values: Array

    def pick(self, fields: Array) -> Array:
        """The measured entries of an array that ends in (points, unknowns)."""
        return fields[..., self.rows, self.unknowns]

    def subset(self, chosen: Array) -> "Measurements":
        used, rows = np.unique(self.rows[chosen], return_inverse=True)
        return Measurements(self.points[used], rows, self.unknowns[chosen], self.values[chosen])

    def sampled(self, count: int, rng: np.random.Generator) -> Array:
        """The indices of at most `count` for each unknown. They are random, since even steps could alias a wave."""
        groups = (np.flatnonzero(self.unknowns == unknown) for unknown in np.unique(self.unknowns))
        kept = [group if len(group) <= count else rng.choice(group, count, replace=False) for group in groups]
        return np.sort(np.concatenate(kept))

    def unsure(self, problem: Problem) -> list[int]:
        """The measured unknowns whose noise is to be inferred."""
        assert problem.data is not None
        return [i for i in np.unique(self.unknowns).tolist() if problem.data.noise[i] is None]

    def noise_priors(self, problem: Problem) -> dict[str, Prior]:
        priors = {}
        for unknown in self.unsure(problem):
            column = self.values[self.unknowns == unknown]
            size = max(column.std(), 1e-3 * np.abs(column).max()) or 1.0
            priors[f"noise.{problem.unknowns[unknown]}"] = Prior("lognormal", np.log(NOISE_SHARE * size), NOISE_WIDTH)
        return priors


def read_measurements(problem: Problem) -> Measurements | None:
    if problem.data is None:
        return None
    if not problem.priors:
        raise InputError(
            "data: no parameter is uncertain, so there is nothing to infer; "
            "give one a prior, as in `k: {mean: 1, std: 0.2}`, or remove `data`"
        )
    path = problem.data.file
    table = read_table(path, required=problem.variables, optional=problem.unknowns)
    cells = table.reindex(columns=list(problem.unknowns)).to_numpy(float)
    lines, unknowns = np.nonzero(np.isfinite(cells))
    if not len(lines):
        raise InputError(f"{path}: it holds no measurement; add a column for one of {', '.join(problem.unknowns)}")
    positions, (low, high) = table[list(problem.variables)].to_numpy(float)[lines], np.transpose(problem.extent)
    slack = 1e-6 * (high - low)  # an end such as 2*pi is rounded in a file
    for entry, axis in np.argwhere((positions < low - slack) | (positions > high + slack))[:1]:
        raise InputError(
            f"{path}: line {table.index[lines[entry]]} has {problem.variables[axis]} = {positions[entry, axis]:g}, "
            f"outside [{low[axis]:g}, {high[axis]:g}]; widen `domain` or remove the row"
        )
    for entry in np.flatnonzero(~problem.contains(np.clip(positions, low, high)))[:1]:
        raise InputError(f"{path}: line {table.index[lines[entry]]} is outside the shape; move or remove the row")
    points, rows = np.unique(np.clip(positions, low, high), axis=0, return_inverse=True)
    found = Measurements(points, rows, unknowns, cells[lines, unknowns])
    for unknown in found.unsure(problem):
        if np.count_nonzero(unknowns == unknown) < 4 or len(rows) < len(problem.priors) + 3:
            raise InputError(
                f"{path}: there are too few measurements of {problem.unknowns[unknown]} to infer their noise; "
                "give its deviation as `data.noise`"
            )
    return found
