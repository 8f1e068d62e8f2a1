"""How a measurement is distributed about its true value.

Arguments broadcast. `level` is the deviation or the dispersion, and `numerics` the variance that the solver adds.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from ucde.marginals import Array
from ucde.problems.priors import Prior

FEWEST_COUNTS = 1e-10  # stands for a mean of zero or less, so that a search can leave it
POISSON = 1e15  # a dispersion that adds nothing to the variance
MOST_SCORE = 37.0  # beyond it a tail's probability underflows


class Distribution(ABC):
    level = "noise"  # what an inferred level is called
    is_positive = True

    @abstractmethod
    def prior(self, spread: float) -> Prior:
        """A vague one for the level, given the spread of the measured values."""

    @abstractmethod
    def deviation(self, mean: Array, level: Array) -> Array:
        """Of a measurement, to first order."""

    @abstractmethod
    def log_density(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array: ...

    @abstractmethod
    def log_tail(self, side: Array, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        """The probability of a measurement below the value if `side` is -1, or above it if 1."""

    @abstractmethod
    def scores(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        """Residuals that are standard normal if the model is right."""

    @abstractmethod
    def rough_level(self, value: Array, mean: Array, numerics: Array) -> Array:
        """About the one that explains the residuals along the last axis best."""

    @abstractmethod
    def draw(self, mean: Array, level: Array, rng: np.random.Generator) -> Array:
        """As (draws, points). The points may share their randomness, which makes quantiles smooth."""


class Normal(Distribution):
    is_positive = False

    def prior(self, spread: float) -> Prior:
        return Prior("lognormal", np.log(0.03 * spread), 4.0)

    def deviation(self, mean: Array, level: Array) -> Array:
        return level + 0 * mean

    def _residuals(self, value: Array, mean: Array, numerics: Array) -> tuple[Array, Array]:
        """On the scale where the noise is normal, with `numerics` on that scale."""
        return value - mean, numerics

    def log_density(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        residuals, numerics = self._residuals(value, mean, numerics)
        variances = level**2 + numerics
        return -(residuals**2 / variances + np.log(2 * np.pi * variances)) / 2

    def log_tail(self, side: Array, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        return special.log_ndtr(-side * self.scores(value, mean, level, numerics))

    def scores(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        residuals, numerics = self._residuals(value, mean, numerics)
        return residuals / np.sqrt(level**2 + numerics)

    def rough_level(self, value: Array, mean: Array, numerics: Array) -> Array:
        residuals, numerics = self._residuals(value, mean, numerics)
        own = numerics.mean(axis=-1)
        return np.sqrt(np.maximum((residuals**2).mean(axis=-1) - own, 0.1 * own))

    def draw(self, mean: Array, level: Array, rng: np.random.Generator) -> Array:
        return mean + level * rng.standard_normal((len(mean), 1))


class LogNormal(Normal):
    is_positive = True

    def prior(self, spread: float) -> Prior:
        return Prior("lognormal", np.log(0.1), 3.0)

    def deviation(self, mean: Array, level: Array) -> Array:
        return level * np.maximum(mean, 0)

    def _residuals(self, value: Array, mean: Array, numerics: Array) -> tuple[Array, Array]:
        """A mean that is lost in the solver's error counts as being of that size."""
        error = np.sqrt(numerics)
        mean = np.maximum(mean, error + np.finfo(float).tiny)
        return np.log(value) - np.log(mean), (error / mean) ** 2

    def log_density(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        return super().log_density(value, mean, level, numerics) - np.log(value)

    def draw(self, mean: Array, level: Array, rng: np.random.Generator) -> Array:
        return np.maximum(mean, 0) * np.exp(level * rng.standard_normal((len(mean), 1)))


class Counts(Distribution):
    """Negative binomial, which is Poisson at an infinite dispersion. The solver's error lowers the dispersion."""

    level = "dispersion"

    def prior(self, spread: float) -> Prior:
        return Prior("lognormal", np.log(10.0), 3.0)

    def deviation(self, mean: Array, level: Array) -> Array:
        mean = np.maximum(mean, FEWEST_COUNTS)
        return np.sqrt(mean + mean**2 / level)

    def _parameters(self, mean: Array, level: Array, numerics: Array) -> tuple[Array, Array]:
        mean = np.maximum(mean, np.sqrt(numerics) + FEWEST_COUNTS)
        return mean, 1 / (1 / level + numerics / mean**2)

    def log_density(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        mean, size = self._parameters(mean, level, numerics)
        ways = -special.betaln(size, value + 1) - np.log(size + value)
        return ways - size * np.log1p(mean / size) - value * np.log1p(size / mean)

    def log_tail(self, side: Array, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        mean, size = self._parameters(mean, level, numerics)
        share = mean / (mean + size)
        below = np.where(value > 0, special.betaincc(np.maximum(value, 1), size, share), 0)
        tail = np.where(side < 0, below, special.betainc(value + 1, size, share))
        # Where the tail underflows, its nearest count is nearly all of it.
        return np.where(tail > 0, np.log(tail + (tail == 0)), self.log_density(value + side, mean, size, 0 * numerics))

    def scores(self, value: Array, mean: Array, level: Array, numerics: Array) -> Array:
        """A count stands at the middle of its own probability."""
        half = np.exp(self.log_density(value, mean, level, numerics)) / 2
        below, above = (
            np.nan_to_num(np.exp(self.log_tail(np.array(s), value, mean, level, numerics))) for s in (-1, 1)
        )
        scores = np.where(below < above, special.ndtri(below + half), -special.ndtri(above + half))
        return np.clip(scores, -MOST_SCORE, MOST_SCORE)

    def rough_level(self, value: Array, mean: Array, numerics: Array) -> Array:
        middle = (value + np.maximum(mean, 0)) / 2 + 1
        weights = middle / (middle + 10)  # small counts say little of it
        excess = (weights * ((value - mean) ** 2 - middle) / middle**2).sum(axis=-1) / weights.sum(axis=-1)
        return 1 / np.maximum(excess, 0.3 / middle.max(axis=-1))

    def draw(self, mean: Array, level: Array, rng: np.random.Generator) -> Array:
        sizes = np.broadcast_to(level, mean.shape)[:, :1]
        rates = np.clip(np.nan_to_num(mean), 0, POISSON) * rng.gamma(sizes, 1 / sizes)
        return np.where(np.isnan(mean), np.nan, rng.poisson(rates))


DISTRIBUTIONS = {"normal": Normal(), "lognormal": LogNormal(), "poisson": Counts(), "negative_binomial": Counts()}
