"""The `data` of a problem: one entry for each cell that holds a measurement."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ucde.inputs.noise import DISTRIBUTIONS
from ucde.marginals import Array
from ucde.problems.priors import Prior
from ucde.problems.problem import Problem

PER_MEASUREMENT = ("unknowns", "values", "experiments", "sides", "deviations", "lines")


@dataclass(frozen=True)
class Measurements:
    points: Array  # distinct, as (points, variables)
    rows: Array  # of `points`, for each measurement
    unknowns: Array  # what each measures, as its place in `data.names`
    values: Array
    experiments: Array
    sides: Array  # -1 if the measurement is only known to be below its value, 1 if above, and else 0
    deviations: Array  # each row's own, or NaN
    lines: Array  # of the file
    spreads: Array  # of all the values of each name, so that a subset keeps the priors of the noise

    @classmethod
    def of(cls, points: Array, rows: Array, unknowns: Array, values: Array, **more: Any) -> Self:
        """What is not given is that of one experiment with plain values."""
        zeros = np.zeros(len(rows), int)
        columns = [values[unknowns == unknown] for unknown in range(unknowns.max() + 1)]
        spreads = [(max(each.std(), 1e-3 * np.abs(each).max()) or 1.0) if len(each) else np.nan for each in columns]
        plain = {"experiments": zeros, "sides": zeros, "deviations": zeros + np.nan, "lines": zeros}
        return cls(points, rows, unknowns, values, **{**plain, "spreads": np.array(spreads), **more})

    def subset(self, chosen: Array) -> Self:
        used, rows = np.unique(self.rows[chosen], return_inverse=True)
        own = {name: getattr(self, name)[chosen] for name in PER_MEASUREMENT}
        return replace(self, points=self.points[used], rows=rows, **own)

    def of_experiment(self, experiment: int) -> Self:
        own = self.subset(np.flatnonzero(self.experiments == experiment))
        return replace(own, experiments=np.zeros_like(own.experiments))

    @cached_property
    def by_experiment(self) -> dict[int, tuple[Array, Self]]:
        """The indices of each one's measurements, and those alone."""
        present = np.unique(self.experiments).tolist()
        return {each: (np.flatnonzero(self.experiments == each), self.of_experiment(each)) for each in present}

    @cached_property
    def by_name(self) -> dict[int, Array]:
        return {unknown: np.flatnonzero(self.unknowns == unknown) for unknown in np.unique(self.unknowns).tolist()}

    def sampled(self, count: int, rng: np.random.Generator) -> Array:
        """The indices of at most `count` for each name. They are random, since even steps could alias a wave."""
        groups = self.by_name.values()
        kept = [group if len(group) <= count else rng.choice(group, count, replace=False) for group in groups]
        return np.sort(np.concatenate(kept))

    def unsure(self, problem: Problem) -> list[int]:
        """The measured names whose noise is to be inferred."""
        assert problem.data is not None
        return [i for i in np.flatnonzero(np.isfinite(self.spreads)).tolist() if problem.data.noise[i].is_inferred]

    def noise_priors(self, problem: Problem) -> dict[str, Prior]:
        assert problem.data is not None
        priors = {}
        for unknown in self.unsure(problem):
            distribution = DISTRIBUTIONS[problem.data.noise[unknown].distribution]
            priors[f"{distribution.level}.{problem.data.names[unknown]}"] = distribution.prior(self.spreads[unknown])
        return priors
