"""Beliefs about single values, each scored as the distribution that it is. Arrays are (points, unknowns)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

Array = np.ndarray


class Marginals(ABC):
    """A spread may be zero, where a value is prescribed, or infinite, where nothing is known."""

    mean: Array
    std: Array

    @abstractmethod
    def quantile(self, level: float) -> Array: ...

    @abstractmethod
    def cdf(self, values: Array) -> Array: ...

    @abstractmethod
    def log_density(self, values: Array) -> Array: ...

    @abstractmethod
    def crps(self, values: Array) -> Array: ...


def _standardised(offset: Array, scale: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(offset == 0, 0.0, offset / scale)


def _mean_absolute(mean: Array, std: Array) -> Array:
    """E|X| for a normal X."""
    z = _standardised(mean, std)
    with np.errstate(over="ignore"):
        return mean * special.erf(z / np.sqrt(2)) + std * np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2)


@dataclass
class Normal(Marginals):
    mean: Array
    std: Array

    def quantile(self, level: float) -> Array:
        return self.mean + self.std * special.ndtri(level) if level != 0.5 else self.mean

    def cdf(self, values: Array) -> Array:
        return special.ndtr(_standardised(values - self.mean, self.std))

    def log_density(self, values: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return -(_standardised(values - self.mean, self.std) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * self.std)

    def crps(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            score = _mean_absolute(values - self.mean, self.std) - self.std / np.sqrt(np.pi)
        return np.where(np.isinf(self.std), np.inf, score)


class StudentT(Marginals):
    """With more than two degrees of freedom."""

    def __init__(self, mean: Array, scale: Array, freedom: Array) -> None:
        self.mean, self.scale, self.freedom = mean, scale, freedom
        self.std = scale * np.sqrt(freedom / (freedom - 2))

    def quantile(self, level: float) -> Array:
        return self.mean + self.scale * special.stdtrit(self.freedom, level)

    def cdf(self, values: Array) -> Array:
        return special.stdtr(self.freedom, _standardised(values - self.mean, self.scale))

    def _standard_log_density(self, z: Array) -> Array:
        nu = self.freedom
        return -special.betaln(0.5, nu / 2) - np.log(nu) / 2 - (nu + 1) / 2 * np.log1p(z**2 / nu)

    def log_density(self, values: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._standard_log_density(_standardised(values - self.mean, self.scale)) - np.log(self.scale)

    def crps(self, values: Array) -> Array:
        nu, offset = self.freedom, values - self.mean
        z = np.where(self.scale > 0, _standardised(offset, self.scale), 0.0)
        distance = z * (2 * special.stdtr(nu, z) - 1) + 2 * np.exp(self._standard_log_density(z)) * (nu + z**2) / (
            nu - 1
        )
        spread = 2 * np.sqrt(nu) / (nu - 1) * np.exp(special.betaln(0.5, nu - 0.5) - 2 * special.betaln(0.5, nu / 2))
        return np.where(self.scale > 0, self.scale * (distance - spread), np.abs(offset))


class Samples(Marginals):
    """Equally likely draws, as (draws, points, unknowns). Their density is a Gaussian kernel estimate."""

    def __init__(self, draws: Array) -> None:
        self.draws = np.sort(draws, axis=0)
        # Relative to one draw, so that identical draws give exactly that value and no spread.
        offsets = draws - draws[0]
        self.mean, self.std = draws[0] + offsets.mean(axis=0), offsets.std(axis=0, ddof=1)

    def quantile(self, level: float) -> Array:
        below, fraction = divmod(level * (len(self.draws) - 1), 1)
        low, high = self.draws[int(below)], self.draws[min(int(below) + 1, len(self.draws) - 1)]
        return low + fraction * (high - low)

    def cdf(self, values: Array) -> Array:
        return ((self.draws < values).mean(axis=0) + (self.draws <= values).mean(axis=0)) / 2

    def log_density(self, values: Array) -> Array:
        kernels = Normal(self.draws, 1.06 * self.std * len(self.draws) ** -0.2)
        return special.logsumexp(kernels.log_density(values), axis=0) - np.log(len(self.draws))

    def crps(self, values: Array) -> Array:
        count = len(self.draws)
        rank_weights = (2 * np.arange(count) + 1 - count) / count**2
        return np.abs(self.draws - values).mean(axis=0) - np.tensordot(rank_weights, self.draws - self.mean, axes=1)
