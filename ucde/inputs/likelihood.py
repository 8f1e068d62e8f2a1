"""How probable the measurements are, as a function of the priors' standard coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ucde.inputs.family import Family
from ucde.inputs.measurements import Measurements
from ucde.marginals import Array
from ucde.neural.focus import from_standard
from ucde.problems.priors import Prior

VALUES_PER_CHUNK = 2_000_000


@dataclass(frozen=True)
class Likelihood:
    """A measurement is normal about the solution, with the variance of its noise plus `numerics`.

    The solver errs smoothly, so its errors at n measurements do not average out. Whatever their correlation, their
    covariance is at most n diag(deviation²), and that bound is `numerics`.
    """

    family: Family
    measurements: Measurements
    numerics: Array
    noise_priors: tuple[Prior, ...]
    unsure: tuple[int, ...]  # the unknowns that they belong to

    @classmethod
    def near(cls, family: Family, measurements: Measurements, standard: Array) -> "Likelihood":
        """With the solver's error as it is at these parameters."""
        problem = family.problem
        deviations = measurements.pick(family.deviations(measurements.points, from_standard(problem, standard[None])))[
            0
        ]
        size = np.abs(measurements.values).max()
        numerics = len(deviations) * np.minimum(np.nan_to_num(deviations, nan=size), size) ** 2
        priors = tuple(measurements.noise_priors(problem).values())
        return cls(family, measurements, numerics, priors, tuple(measurements.unsure(problem)))

    @property
    def size(self) -> int:
        """The number of parameters. The noise levels come after them."""
        return len(self.family.problem.priors)

    def subset(self, chosen: Array) -> "Likelihood":
        return replace(self, measurements=self.measurements.subset(chosen), numerics=self.numerics[chosen])

    @cached_property
    def groups(self) -> list[Array]:
        """The measurements that share each unknown noise level."""
        return [self.measurements.unknowns == unknown for unknown in self.unsure]

    def residuals(self, standard: Array) -> Array:
        """As (rows, measurements)."""
        values = from_standard(self.family.problem, standard)
        return self.measurements.pick(self.family.means(self.measurements.points, values)) - self.measurements.values

    def noise(self, standard: Array) -> Array:
        """Each measurement's deviation, as (rows, measurements)."""
        assert self.family.problem.data is not None
        levels = np.tile(np.array(self.family.problem.data.noise, dtype=float), (len(standard), 1))
        for unknown, prior, z in zip(self.unsure, self.noise_priors, standard.T[self.size :]):
            levels[:, unknown] = prior.from_standard(z)
        return levels[:, self.measurements.unknowns]

    def variances(self, standard: Array) -> Array:
        return self.noise(standard) ** 2 + self.numerics

    def with_best_noise(self, standard: Array, residuals: Array) -> Array:
        """The parameters, followed by about the noise levels that explain their residuals best."""
        columns = [standard[:, : self.size]]
        for prior, rows in zip(self.noise_priors, self.groups):
            with np.errstate(all="ignore"):
                numerics, count = self.numerics[rows].sum(), max(rows.sum(), 1)
                variance = np.maximum((residuals[:, rows] ** 2).sum(axis=1) - numerics, 0.1 * numerics) / count
                columns.append(np.clip(prior.to_standard(np.sqrt(variance)), -8, 8)[:, None])
        return np.hstack(columns)

    def log_likelihood(self, standard: Array, residuals: Array | None = None) -> Array:
        if residuals is None:
            size = max(1, VALUES_PER_CHUNK // (len(self.measurements.points) * len(self.family.problem.unknowns)))
            chunks = np.split(standard, range(size, len(standard), size))
            return np.concatenate([self.log_likelihood(chunk, self.residuals(chunk)) for chunk in chunks])
        with np.errstate(all="ignore"):
            variances = self.variances(standard)
            total = -(residuals**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    def log_joint(self, standard: Array, residuals: Array | None = None) -> Array:
        """Of the measurements and the coordinates. Its integral is the evidence."""
        return self.log_likelihood(standard, residuals) - (standard**2 + np.log(2 * np.pi)).sum(axis=1) / 2

    def slopes(self, standard: Array, residuals: Array, steps: Array) -> tuple[Array, Array]:
        """Of the residuals at one point, as (parameters, measurements), and the steps that gave them.

        A prior's width says nothing of the solution's sensitivity, so a step is sized by the change that it makes.
        """
        weights = self.variances(standard[None])[0] ** -0.5
        wanted = 1e-4 * np.linalg.norm(weights * (np.abs(self.measurements.values) + np.abs(residuals)))
        wanted = max(wanted, 10 * np.sqrt(np.mean(self.numerics * weights**2)))
        for _ in range(4):
            changes = self.residuals(standard[: self.size] + np.diag(steps)) - residuals
            slopes = np.nan_to_num(changes / steps[:, None], nan=0, posinf=0, neginf=0)
            with np.errstate(all="ignore"):
                gains = np.nan_to_num(wanted / np.linalg.norm(changes * weights, axis=1), nan=-0.1)
            before, steps = steps, np.clip(steps * np.clip(gains, -1, 1e3), -0.05, 0.05)
            if (np.abs(np.log(np.abs(steps / before) + 1e-300)) < np.log(20)).all() and (steps * before > 0).all():
                break
            steps = np.copysign(np.maximum(np.abs(steps), 1e-5 * np.abs(before)), steps)
        return slopes, steps

    def information(self, standard: Array, slopes: Array) -> Array:
        """Fisher's, at one point. The priors add the identity to it."""
        variances, noise = self.variances(standard[None])[0], self.noise(standard[None])[0]
        shares = noise**2 / variances
        levels = [2 * prior.scale**2 * (shares[rows] ** 2).sum() for prior, rows in zip(self.noise_priors, self.groups)]
        matrix = np.diag(np.r_[np.zeros(self.size), levels])
        matrix[: self.size, : self.size] = slopes / variances @ slopes.T
        return matrix
