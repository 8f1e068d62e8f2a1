"""The range of the uncertain parameters over which a solution bundle is trained."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.problems.problem import Problem

REACH = 4.0  # deviations on each side of the centre


@dataclass(frozen=True)
class Focus:
    """A normal distribution over the priors' standard coordinates: the priors themselves, or a posterior within them."""

    centre: np.ndarray
    factor: np.ndarray  # of the covariance

    @classmethod
    def of_priors(cls, problem: Problem) -> "Focus":
        return cls(np.zeros(len(problem.priors)), np.eye(len(problem.priors)))

    def values(self, problem: Problem, unit: np.ndarray) -> np.ndarray:
        """Parameter values for points of the unit cube. The tails get more than their share, as moments need them."""
        spread = REACH / 2.5
        inside = special.ndtr(-REACH / spread)
        standard = self.centre + spread * special.ndtri(inside + (1 - 2 * inside) * unit) @ self.factor.T
        return np.array([prior.from_standard(z) for prior, z in zip(problem.priors.values(), standard.T)]).T

    def inputs(self, problem: Problem, values: np.ndarray) -> np.ndarray:
        """The network's inputs, mostly within [-1, 1]."""
        standard = np.array([prior.to_standard(value) for prior, value in zip(problem.priors.values(), values.T)])
        whitened = np.linalg.solve(self.factor, np.clip(standard, -8, 8) - self.centre[:, None])
        return whitened.T / REACH
