"""The range of the uncertain parameters over which a solution bundle is trained."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.problems.problem import Problem

LEFT_OUT = 3e-5  # of the probability: with one parameter, what lies beyond 4.2 deviations


@dataclass(frozen=True)
class Focus:
    """A normal distribution over the priors' standard coordinates: the priors themselves, or a part of their range."""

    centre: np.ndarray
    factor: np.ndarray  # of the covariance

    @classmethod
    def of_priors(cls, problem: Problem) -> "Focus":
        return cls(np.zeros(len(problem.priors)), np.eye(len(problem.priors)))

    @property
    def reach(self) -> float:
        """The radius of the ball that is covered, in deviations."""
        return float(np.sqrt(special.chdtri(len(self.centre), LEFT_OUT)))

    @property
    def spread(self) -> float:
        """Points are this much wider than the distribution, since moments need its tails."""
        return float(np.sqrt(1 + 3 / len(self.centre)))

    def standard(self, unit: np.ndarray) -> np.ndarray:
        """Points of the unit cube, carried to a normal of deviation `spread` that is cut off at `reach`."""
        count, normal = len(self.centre), special.ndtri(np.clip(unit, 1e-15, 1 - 1e-15))
        squares = np.maximum((normal**2).sum(axis=1, keepdims=True), 1e-30)
        levels = special.chdtr(count, squares) * special.chdtr(count, (self.reach / self.spread) ** 2)
        shrunk = normal * np.sqrt(2 * special.gammaincinv(count / 2, levels) / squares)
        return self.centre + self.spread * shrunk @ self.factor.T

    def whitened(self, standard: np.ndarray) -> np.ndarray:
        return (standard - self.centre) @ np.linalg.inv(self.factor).T

    def values(self, problem: Problem, unit: np.ndarray) -> np.ndarray:
        """Parameter values for points of the unit cube."""
        return from_standard(problem, self.standard(unit))

    def weights(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        """What nearly undoes the excess of points in the tails, where a fit would otherwise spend all its effort."""
        squares = ((4 * self.inputs(problem, values)) ** 2).sum(axis=1)
        weights = np.exp(-0.45 * (1 - self.spread**-2) * squares)
        return weights / weights.mean()

    def inputs(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        """The network's inputs, mostly within [-1, 1]: linear in each parameter, or in a log-normal's logarithm."""
        coordinates = np.empty_like(values)
        for i, prior in enumerate(problem.priors.values()):
            if prior.family == "uniform":
                steps = self.centre[i] + 3 * np.linalg.norm(self.factor[i]) * np.array([-1, 1])
                low, high = prior.from_standard(steps)
                coordinates[:, i] = steps[0] + (values[:, i] - low) * np.ptp(steps) / (high - low)
            else:
                coordinates[:, i] = prior.to_standard(values[:, i])
        return self.whitened(coordinates) / 4


def from_standard(problem: Problem, standard: np.ndarray) -> np.ndarray:
    """The uncertain parameters' values for rows of standard coordinates."""
    return np.array([prior.from_standard(z) for prior, z in zip(problem.priors.values(), standard.T)]).T
