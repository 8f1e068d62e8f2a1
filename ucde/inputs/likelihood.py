"""How probable the measurements are, as a function of the priors' standard coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ucde.inputs.family import Family
from ucde.inputs.measurements import Measurements
from ucde.inputs.noise import DISTRIBUTIONS, POISSON, Distribution
from ucde.inputs.observables import observed, solver_errors
from ucde.marginals import Array
from ucde.neural.focus import from_standard
from ucde.problems.priors import Prior
from ucde.problems.problem import Problem

VALUES_PER_CHUNK = 2_000_000
DIFFERENCE = 1e-3  # of a measurement's deviation: the step for the derivatives of its log density
LEVEL_STEP = 0.01  # the same in a noise level's coordinate


@dataclass(frozen=True)
class Series:
    """The measurements of one name."""

    name: str
    rows: Array
    distribution: Distribution
    level: Array  # of each, if it is known
    prior: Prior | None  # if it is not
    coordinate: int

    def levels(self, standard: Array) -> Array:
        return self.prior.from_standard(standard[:, self.coordinate, None]) if self.prior else self.level


@dataclass(frozen=True)
class Likelihood:
    """Coordinates are rows: the parameters of all experiments, and then the noise levels that are inferred.

    The solver errs smoothly, so its errors at n measurements do not average out. Whatever their correlation, their
    covariance is at most n diag(deviation²), and that bound is `numerics`.
    """

    families: Sequence[Family]  # one for each experiment
    columns: Array  # the coordinates of each one's parameters, as (experiments, parameters)
    measurements: Measurements
    numerics: Array

    @classmethod
    def of(cls, families: Sequence[Family], measurements: Measurements, columns: Array | None = None) -> Self:
        columns = np.arange(len(families[0].problem.priors))[None] if columns is None else columns
        return cls(families, columns, measurements, np.zeros(len(measurements.values)))

    def near(self, standard: Array) -> Self:
        """With the solver's error as it is at these parameters."""
        errors, quick = np.empty(len(self.numerics)), self.predictions(standard[None])[0]
        for experiment, (rows, own) in self.measurements.by_experiment.items():
            family, names = self.families[experiment], list(own.by_name)
            values = from_standard(family.problem, standard[None, self.columns[experiment]])
            entries = own.rows, np.searchsorted(names, own.unknowns)
            means = observed(family, family.derivatives, names, own.points, values)[0][entries]
            errors[rows] = np.hypot(solver_errors(family, names, own.points, values[0])[entries], quick[rows] - means)
        return replace(self, numerics=len(errors) * np.fmin(errors, np.abs(self.measurements.values).max()) ** 2)

    @property
    def problem(self) -> Problem:
        return self.families[0].problem

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return int(self.columns.max()) + 1

    @cached_property
    def is_shared(self) -> Array:
        """For each of the problem's parameters."""
        return self.columns[0] == self.columns[-1]

    def subset(self, chosen: Array) -> Self:
        return replace(self, measurements=self.measurements.subset(chosen), numerics=self.numerics[chosen])

    def alone(self, experiment: int) -> "Likelihood":
        rows, own = self.measurements.by_experiment[experiment]
        return replace(Likelihood.of([self.families[experiment]], own), numerics=self.numerics[rows])

    @cached_property
    def series(self) -> list[Series]:
        data, measurements, found = self.problem.data, self.measurements, []
        assert data is not None
        priors = dict(zip(measurements.unsure(self.problem), measurements.noise_priors(self.problem).values()))
        coordinates = {unknown: self.size + place for place, unknown in enumerate(priors)}
        for unknown in sorted({*measurements.by_name, *priors}):
            noise, rows = data.noise[unknown], measurements.by_name.get(unknown, np.empty(0, int))
            level = measurements.deviations[rows] if noise.column else np.full(len(rows), noise.level or POISSON)
            inferred = priors.get(unknown), coordinates.get(unknown, -1)
            found.append(Series(data.names[unknown], rows, DISTRIBUTIONS[noise.distribution], level, *inferred))
        return found

    @property
    def unsure(self) -> list[Series]:
        return [series for series in self.series if series.prior]

    def predictions(self, standard: Array) -> Array:
        """The true values of what was measured, as (rows, measurements)."""
        result = np.empty((len(standard), len(self.numerics)))
        for experiment, (rows, own) in self.measurements.by_experiment.items():
            family, names = self.families[experiment], list(own.by_name)
            distinct, copies = standard[:, self.columns[experiment]], np.arange(len(standard))
            if len(self.families) > 1 and len(standard) == self.size:  # most differences leave an experiment alone
                distinct, copies = np.unique(distinct, axis=0, return_inverse=True)
            found = observed(family, family.quick, names, own.points, from_standard(family.problem, distinct))
            result[:, rows] = found[:, own.rows, np.searchsorted(names, own.unknowns)][copies]
        return result

    def chunks(self, standard: Array) -> Iterator[tuple[Array, Array]]:
        """As many rows at a time as memory allows, with their predictions."""
        size = max(1, VALUES_PER_CHUNK // (len(self.numerics) * len(self.problem.unknowns)))
        return ((chunk, self.predictions(chunk)) for chunk in np.split(standard, range(size, len(standard), size)))

    def noise(self, standard: Array, predictions: Array) -> Array:
        """Each measurement's deviation."""
        result = np.empty(predictions.shape)
        for series in self.series:
            result[:, series.rows] = series.distribution.deviation(predictions[:, series.rows], series.levels(standard))
        return result

    def with_best_noise(self, standard: Array, predictions: Array) -> Array:
        """The parameters, followed by about the noise levels that explain their residuals best."""
        result = np.hstack([standard[:, : self.size], np.zeros((len(standard), len(self.unsure)))])
        for series in self.unsure:
            if series.prior and len(rows := series.rows[self.measurements.sides[series.rows] == 0]):
                with np.errstate(all="ignore"):
                    known = self.measurements.values[rows], predictions[:, rows], self.numerics[rows]
                    result[:, series.coordinate] = series.prior.to_standard(series.distribution.rough_level(*known))
                result[:, series.coordinate] = np.clip(result[:, series.coordinate], -8, 8)
        return result

    def log_densities(self, standard: Array, predictions: Array) -> Array:
        """Of each measurement."""
        result, values, sides = np.empty(predictions.shape), self.measurements.values, self.measurements.sides
        for series in self.series:
            rows, distribution = series.rows, series.distribution
            arguments = values[rows], predictions[:, rows], series.levels(standard), self.numerics[rows]
            with np.errstate(all="ignore"):
                result[:, rows] = distribution.log_density(*arguments)
                if (is_censored := sides[rows] != 0).any():
                    censored = (each[..., is_censored] for each in np.broadcast_arrays(sides[rows], *arguments))
                    result[:, rows[is_censored]] = distribution.log_tail(*censored)
        return np.where(np.isfinite(result), result, -np.inf)

    def log_likelihood(self, standard: Array, predictions: Array | None = None) -> Array:
        if predictions is None:
            return np.concatenate([self.log_likelihood(*chunk) for chunk in self.chunks(standard)])
        return self.log_densities(standard, predictions).sum(axis=1)

    def log_joint(self, standard: Array, predictions: Array | None = None) -> Array:
        """Of the measurements and the coordinates. Its integral is the evidence."""
        return self.log_likelihood(standard, predictions) - (standard**2 + np.log(2 * np.pi)).sum(axis=1) / 2

    def scores(self, standard: Array, predictions: Array) -> Array:
        """At one point, residuals that are standard normal if the model is right. A censored one is NaN."""
        result, values = np.empty(len(predictions)), self.measurements.values
        for series in self.series:
            rows, levels = series.rows, series.levels(standard[None])
            with np.errstate(all="ignore"):
                result[rows] = series.distribution.scores(values[rows], predictions[rows], levels, self.numerics[rows])
        return np.where(self.measurements.sides == 0, result, np.nan)

    def influences(self, standard: Array, predictions: Array) -> tuple[Array, Array]:
        """At one point, the slope of each measurement's negative log density by its prediction, and its weight."""
        with np.errstate(all="ignore"):
            deviations = np.sqrt(self.noise(standard[None], predictions[None])[0] ** 2 + self.numerics)
            steps = DIFFERENCE * deviations
            below, at, above = self.log_densities(standard[None], predictions + np.outer([-1, 0, 1], steps))
            bends = np.maximum(2 * at - below - above, 0) / steps**2
            found = (below - above) / (2 * steps), np.where(self.measurements.sides == 0, deviations**-2, bends)
        pulls, weights = np.where(np.isfinite(found).all(axis=0), found, 0)
        return pulls, weights

    def slopes(self, standard: Array, predictions: Array, steps: Array) -> tuple[Array, Array]:
        """Of the predictions at one point, as (parameters, measurements), and the steps that gave them.

        A prior's width says nothing of the solution's sensitivity, so a step is sized by the change that it makes.
        """
        weights = np.sqrt(self.influences(standard, predictions)[1])
        wanted = 1e-4 * np.linalg.norm(weights * np.abs(predictions) + 1)
        wanted = max(wanted, 10 * np.sqrt(np.mean(self.numerics * weights**2)))
        for _ in range(4):
            changes = self.predictions(standard[: self.size] + np.diag(steps)) - predictions
            slopes = np.nan_to_num(changes / steps[:, None], nan=0, posinf=0, neginf=0)
            with np.errstate(all="ignore"):
                gains = np.nan_to_num(wanted / np.linalg.norm(changes * weights, axis=1), nan=-0.1)
            before, steps = steps, np.clip(steps * np.clip(gains, -1, 1e3), -0.05, 0.05)
            if (np.abs(np.log(np.abs(steps / before) + 1e-300)) < np.log(20)).all() and (steps * before > 0).all():
                break
            steps = np.copysign(np.maximum(np.abs(steps), 1e-5 * np.abs(before)), steps)
        return slopes, steps

    def linearised(self, standard: Array, predictions: Array, slopes: Array) -> tuple[Array, Array]:
        """At one point, the negative log joint density's gradient by the parameters, and Fisher's information.

        The priors add the identity to the information.
        """
        pulls, weights = self.influences(standard, predictions)
        information = np.zeros((len(standard), len(standard)))
        with np.errstate(all="ignore"):
            information[: self.size, : self.size] = slopes * weights @ slopes.T
            for place in range(self.size, len(standard)):
                moved = standard + LEVEL_STEP * np.outer([-1, 0, 1], np.arange(len(standard)) == place)
                below, at, above = self.log_likelihood(moved, np.tile(predictions, (3, 1)))
                information[place, place] = max(2 * at - below - above, 0) / LEVEL_STEP**2
            return slopes @ pulls + standard[: self.size], information
