"""A Gaussian process with given lengths, conditioned on the values at some nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ucde.quadrature.kernels import Kernel
from ucde.quadrature.measure import Array, Measure

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Sample:
    """Values of order one at standard nodes, in the order in which they were evaluated."""

    measure: Measure
    nodes: Array
    values: Array
    centred: bool = False  # the prior mean is zero; otherwise it is a constant with a flat prior
    nugget: float = 0.0  # the least relative variance added at each node

    @cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """A mask of the lower triangle, and the two nodes of each of its entries."""
        mask = np.tri(len(self.nodes), dtype=bool)
        rows, columns = np.nonzero(mask)
        return mask, self.nodes.T.take(rows, axis=1).T, self.nodes.T.take(columns, axis=1).T


class Process:
    """Covariances are those of a unit amplitude: multiply them by `scale`, the fitted variance."""

    def __init__(self, sample: Sample, kernel: Kernel, lengths: Array) -> None:
        self.sample, self.kernel, self.lengths = sample, kernel, lengths
        self.axes, self.nodes = sample.measure.axes, sample.nodes
        _, first, second = sample.pairs
        self.triangle = kernel.matrix(self.axes, first, second, lengths)
        self.factor = self._cholesky()
        count = len(self.nodes)
        ones, values = self.whiten(np.column_stack([np.ones(count), sample.values])).T
        # A flat prior on the constant is the limit of a large constant added to the kernel.
        self.ones = ones
        self.constant_variance = 0.0 if sample.centred else 1 / (ones @ ones)
        self.constant = self.constant_variance * (ones @ values)
        self.residuals = values - self.constant * ones
        self.freedom = count - (not sample.centred)
        self.scale = max(self.residuals @ self.residuals, EPSILON**2) / max(self.freedom, 1)
        log_determinant = 2 * np.log(self.factor.diagonal()).sum() - np.log(self.constant_variance or 1)
        self.log_evidence = -(self.freedom * np.log(self.scale) + log_determinant) / 2

    def _cholesky(self) -> Array:
        count = len(self.nodes)
        gram = np.zeros((count, count))
        gram[self.sample.pairs[0]] = self.triangle
        diagonal, nugget = gram.diagonal().copy(), max(self.sample.nugget, 2 * count * EPSILON)
        while True:
            np.fill_diagonal(gram, diagonal * (1 + nugget))
            factor, failed = lapack.dpotrf(gram, lower=True)
            if not failed:
                self.nugget = nugget
                return factor
            nugget *= 10

    def whiten(self, columns: Array) -> Array:
        """L⁻¹ columns, where K = L Lᵀ."""
        return lapack.dtrtrs(self.factor, columns, lower=True)[0]

    def unwhiten(self, columns: Array) -> Array:
        """L⁻ᵀ columns."""
        return lapack.dtrtrs(self.factor, columns, lower=True, trans=1)[0]

    @cached_property
    def coefficients(self) -> Array:
        """K⁻¹(f - constant)."""
        return self.unwhiten(self.residuals)

    @cached_property
    def precision(self) -> Array:
        """K⁻¹, less the part that the unknown constant explains."""
        lower = lapack.dpotri(self.factor, lower=True)[0]
        along = self.unwhiten(self.ones)
        return lower + np.tril(lower, -1).T - self.constant_variance * np.outer(along, along)

    def prior(self, x: Array, y: Array) -> Array:
        return self.kernel.matrix(self.axes, x[:, None], y[None], self.lengths)

    def prior_integral(self, x: Array) -> Array:
        factors = [self.kernel.integral(*each) for each in zip(self.axes, x.T, self.lengths)]
        return np.prod(factors, axis=0)

    def mean(self, x: Array) -> Array:
        return self.constant + self.prior(x, self.nodes) @ self.coefficients

    def at(self, x: Array) -> "Prediction":
        return Prediction(self, x)

    @cached_property
    def whitened_integral(self) -> Array:
        return self.whiten(self.prior_integral(self.nodes))

    @cached_property
    def weight_shortfall(self) -> float:
        """What the weights K⁻¹z lack of summing to one, which the constant makes up."""
        return 1 - self.ones @ self.whitened_integral

    @cached_property
    def weights(self) -> Array:
        """The quadrature rule: the integral's mean is weights · values."""
        return self.unwhiten(self.whitened_integral + self.constant_variance * self.weight_shortfall * self.ones)

    @cached_property
    def integral_mean(self) -> float:
        return float(self.constant + self.whitened_integral @ self.residuals)

    @cached_property
    def rounding(self) -> float:
        """The least variance of the integral that the subtraction below can resolve."""
        return 8 * EPSILON * self._prior_variance * max(np.abs(self.weights).sum(), 1)

    @cached_property
    def integral_variance(self) -> float:
        explained = self.whitened_integral @ self.whitened_integral
        variance = self._prior_variance - explained + self.constant_variance * self.weight_shortfall**2
        return float(abs(variance) + self.rounding)

    @cached_property
    def _prior_variance(self) -> float:
        return float(np.prod([self.kernel.double_integral(*each) for each in zip(self.axes, self.lengths)]))


class Prediction:
    """The posterior at some points. `observe` narrows it as a value at one of them would."""

    def __init__(self, process: Process, x: Array) -> None:
        self.process, self.x = process, x
        self.whitened = process.whiten(process.prior(x, process.nodes).T)
        self.shortfall = 1 - process.ones @ self.whitened
        self.mean = process.constant + process.residuals @ self.whitened
        prior = process.kernel.matrix(process.axes, x, x, process.lengths)
        self.noise = process.nugget * prior
        explained = np.einsum("ij,ij->j", self.whitened, self.whitened)
        self.variance = np.maximum(prior - explained + process.constant_variance * self.shortfall**2, 0)
        self._updates = np.empty((0, len(x)))

    def covariance(self, index: int) -> Array:
        """Between one of the points and all of them."""
        process = self.process
        return (
            process.prior(self.x[[index]], self.x)[0]
            - self.whitened[:, index] @ self.whitened
            + process.constant_variance * self.shortfall[index] * self.shortfall
            - self._updates[:, index] @ self._updates
        )

    def covariance_with_integral(self) -> Array:
        process = self.process
        return (
            process.prior_integral(self.x)
            - process.whitened_integral @ self.whitened
            + process.constant_variance * process.weight_shortfall * self.shortfall
        )

    def deviation(self, index: int) -> float:
        return float(np.sqrt(self.variance[index] + self.noise[index]))

    def observe(self, index: int) -> Array:
        """Returns each point's covariance with the value there, over that value's deviation."""
        update = self.covariance(index) / self.deviation(index)
        self.variance = np.maximum(self.variance - update**2, 0)
        self._updates = np.vstack([self._updates, update])
        return update


def mismatch(process: Process, x: Array, values: Array) -> float:
    """r = (f - μ)ᵀ K⁻¹ (f - μ) - N for new values, with μ and K from the posterior that has not seen them.

    Under a fitting prior it has mean 0 and variance 2N. It nears -N under one too rough, and soars under one too
    smooth.
    """
    prediction = process.at(x)
    offsets, total = values - prediction.mean, 0.0
    for index in range(len(x)):
        surprise = offsets[index] / prediction.deviation(index)
        offsets = offsets - surprise * prediction.observe(index)
        total += surprise**2
    return float(total / process.scale - len(x))
