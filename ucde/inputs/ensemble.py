"""A distribution as weighted points, and what can be read from such points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from ucde.marginals import Array, Marginals
from ucde.neural.focus import Focus

SCORES = np.arange(-14, 15) * special.ndtri(0.975) / 8  # of the levels at which quantiles are kept


@dataclass(frozen=True)
class Ensemble:
    """Rows of the priors' standard coordinates: the uncertain parameters, then any unknown noise levels."""

    standard: Array
    weights: Array  # they sum to one
    chains: int = 0  # if the rows are Markov chains of one length, one after another

    @classmethod
    def of(cls, standard: Array, log_weights: Array) -> "Ensemble":
        return cls(standard, special.softmax(log_weights))

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def mean(self) -> Array:
        return self.weights @ self.standard

    @property
    def covariance(self) -> Array:
        offsets = self.standard - self.mean
        return offsets.T * self.weights @ offsets

    @cached_property
    def _order(self) -> Array:
        """It keeps neighbours together, so one member from each equal stretch of it makes an even spread."""
        scales = np.sqrt(np.diag(self.covariance))
        return KDTree((self.standard - self.mean) / np.where(scales > 0, scales, 1), leafsize=1).indices

    def resampled(self, count: int, is_allowed: Array, rng: np.random.Generator) -> Array:
        """Equally likely members in a random order, which together are spread more evenly than by chance."""
        totals = np.cumsum((self.weights * is_allowed)[self._order])
        # One offset for all would keep to one side of each branch of the tree, unless every member is taken anyway.
        offsets = rng.random(count if count < len(totals) else 1)
        places = (np.arange(count) + offsets) / max(count, 1) * totals[-1]
        return rng.permutation(self._order[totals[:-1].searchsorted(places, "right")])

    def thinned(self, count: int) -> "Ensemble":
        """At most `count` members. Heavy ones stay as they are; light ones are drawn and given a common weight."""
        if np.count_nonzero(self.weights > 1e-12) <= count:
            kept = self.weights > 1e-12
            return Ensemble(self.standard[kept], self.weights[kept] / self.weights[kept].sum())
        ordered = np.sort(self.weights)
        threshold = (np.cumsum(ordered)[-count:] / np.arange(1, count + 1)).min()
        order = self._order
        is_heavy = self.weights[order] >= threshold
        light, stretches = order[~is_heavy], count - is_heavy.sum()
        places = (np.arange(stretches) + np.random.default_rng(0).random(stretches)) * threshold
        kept = np.r_[order[is_heavy], light[np.cumsum(self.weights[light])[:-1].searchsorted(places)]]
        return Ensemble.of(self.standard[kept], np.log(np.maximum(self.weights[kept], threshold)))


def even_points(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol points inside the unit cube. On a line, the midpoints of equal cells do better."""
    if dimensions == 1:
        return rng.permutation(np.arange(count) + 0.5)[:, None] / count
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=rng).random_base2(int(np.ceil(np.log2(count))))[:count] + 2.0**-31


def prior_ensemble(focus: Focus, count: int, rng: np.random.Generator) -> Ensemble:
    """The priors, by importance sampling from the focus, so that the tails are well represented."""
    standard = focus.standard(even_points(count, len(focus.centre), rng))
    return Ensemble.of(standard, ((focus.whitened(standard) / focus.spread) ** 2 - standard**2).sum(axis=1) / 2)


def error_scores(count: int) -> Array:
    """One draw of a standard normal error for each member, spread evenly whatever the members' order."""
    return special.ndtri((0.5 + np.arange(count) * (np.sqrt(5) - 1) / 2) % 1)


def moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and variance along the first axis, without the members that are NaN. Equal values have no variance."""
    known = np.isfinite(values)
    shares = np.where(known, weights.reshape(-1, *[1] * (values.ndim - 1)), 0)
    with np.errstate(all="ignore"):
        origin = np.take_along_axis(values, shares.argmax(axis=0)[None], axis=0)[0]
        offsets, shares = np.where(known, values - origin, 0), shares / shares.sum(axis=0)
        shift = (shares * offsets).sum(axis=0)
        return origin + shift, (shares * (offsets - shift) ** 2).sum(axis=0)


def quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Along the first axis, as (levels, ...). A member stands at the middle of its weight; one that is NaN has none."""
    columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
    result = np.full((len(columns), len(levels)), np.nan)
    for row, column, order in zip(result, columns, np.argsort(columns, axis=1)):
        if len(known := order[~np.isnan(column[order])]):
            shares = weights[known]
            row[:] = np.interp(levels * shares.sum(), np.cumsum(shares) - shares / 2, column[known])
    return result.T.reshape(len(levels), *values.shape[1:])


@dataclass
class Tabulated(Marginals):
    """Any shape, by its quantiles at SCORES. Between and beyond them a value is linear in its normal score."""

    mean: Array
    std: Array
    table: Array  # (scores, points, unknowns)

    def quantile(self, level: float) -> Array:
        position = (special.ndtri(level) - SCORES[0]) / (SCORES[1] - SCORES[0])
        below = int(np.clip(position, 0, len(SCORES) - 2))
        low, high = self.table[below : below + 2]
        with np.errstate(invalid="ignore"):
            return np.where(
                np.isinf(self.std), np.copysign(np.inf, level - 0.5), low + (position - below) * (high - low)
            )

    def _score(self, values: Array) -> tuple[Array, Array]:
        """The normal score of the values, and how much they change per unit of it."""
        below = np.clip((self.table <= values).sum(axis=0) - 1, 0, len(SCORES) - 2)
        low, high = (np.take_along_axis(self.table, (below + step)[None], axis=0)[0] for step in (0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = np.where(np.isinf(self.std), np.inf, (high - low) / (SCORES[1] - SCORES[0]))
            score = SCORES[below] + (values - low) / slope
        return np.where(np.isnan(score) | np.isinf(slope), 0.0, score), slope

    def cdf(self, values: Array) -> Array:
        return special.ndtr(self._score(values)[0])

    def log_density(self, values: Array) -> Array:
        score, slope = self._score(values)
        with np.errstate(divide="ignore", invalid="ignore"):
            return -(score**2) / 2 - np.log(np.sqrt(2 * np.pi) * slope)

    def crps(self, values: Array) -> Array:
        """Twice the pinball loss, averaged over the levels."""
        levels = (np.arange(200) + 0.5) / 200
        gaps = (self.quantile(level) - values for level in levels)
        return 2 * np.mean([((gap > 0) - level) * gap for level, gap in zip(levels, gaps)], axis=0)
