"""Cells that are halved until a formula's bounds on them are tight, wherever that matters to its integral."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ucde.quadrature.measure import Array
from ucde.quadrature.terms import Term

FAMILIES = 32  # groups of cells, whose spread shows what thinning has cost
MOST_ROUNDS = 100  # for each variable
CHOSEN = (0.5, 0.85)  # cells above the mean are halved, but between a half and about a seventh of them all
WIDEST = 0.02  # of a cell's slack: the bonus for halving its longest side, which decides where no halving gains


@dataclass(frozen=True)
class Strata:
    """Boxes in standard coordinates, with a term's bounds. After thinning, one box stands for several."""

    term: Term
    low: Array
    high: Array
    lower: Array
    upper: Array
    log_volume: Array
    log_weight: Array
    family: Array

    @classmethod
    def of(cls, term: Term, low: Array, high: Array) -> "Strata":
        zeros = np.zeros(len(low))
        bound = term.over(low, high)
        return cls(term, low, high, bound.low, bound.high, term.measure.log_volume(low, high), zeros, zeros - 1)

    @classmethod
    def whole(cls, term: Term) -> "Strata":
        return cls.of(term, term.measure.low[None], term.measure.high[None])

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Array | slice) -> "Strata":
        return Strata(self.term, *(array[rows] for array in self._arrays))

    def __add__(self, other: "Strata") -> "Strata":
        return Strata(self.term, *map(np.concatenate, zip(self._arrays, other._arrays)))

    @property
    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    @cached_property
    def unbounded(self) -> Array:
        return self.term.is_unbounded(self.lower, self.upper)

    @cached_property
    def _masses(self) -> tuple[Array, float]:
        signs, logs = self.term.finite_logs(self.lower, self.upper)
        logs = logs + self.log_volume + self.log_weight
        log_unit = float(np.max(logs, initial=-1e300))
        return signs * np.exp(logs - log_unit), log_unit

    @property
    def masses(self) -> Array:
        """The least and the most that each cell adds to the integral, in units of exp(log_unit)."""
        return self._masses[0]

    @property
    def log_unit(self) -> float:
        return self._masses[1]

    @cached_property
    def slack(self) -> Array:
        """Half the difference between those."""
        return (self.masses[1] - self.masses[0]) / 2

    @cached_property
    def most(self) -> Array:
        """Of the integral of the term's absolute value, as is `least`."""
        return np.abs(self.masses).max(axis=0)

    @cached_property
    def least(self) -> Array:
        return np.maximum(np.maximum(self.masses[0], -self.masses[1]), 0)

    @property
    def thinning_error(self) -> float:
        """The deviation that thinning has added to the sum of the masses."""
        members = self.family >= 0
        sums = np.bincount(self.family[members].astype(int), self.masses.mean(axis=0)[members], FAMILIES)
        return float(sums.std(ddof=1) * np.sqrt(FAMILIES))

    def halved(self) -> "Strata":
        """Each along the axis that leaves the least slack."""
        axes, count = self.term.axes, len(self)
        parents = np.tile(np.arange(count), 2 * len(axes))
        low, high = (corner[parents].reshape(2, len(axes), count, -1) for corner in (self.low, self.high))
        for index, axis in enumerate(axes):
            high[0, index, :, axis] = low[1, index, :, axis] = (self.low[:, axis] + self.high[:, axis]) / 2
        halves = Strata.of(self.term, low.reshape(len(parents), -1), high.reshape(len(parents), -1))
        halves = replace(halves, log_weight=self.log_weight[parents], family=self.family[parents])
        if len(axes) == 1:
            return halves
        slack = halves.slack.reshape(2, len(axes), count).sum(axis=0)
        widths = ((self.high - self.low) / self.term.measure.span)[:, axes].T
        scores = slack / (slack.max(axis=0) + 1e-300) - WIDEST * widths / widths.max(axis=0)
        scores[~self.term.can_halve(self.low, self.high).T] = np.inf
        best = scores.argmin(axis=0) * count + np.arange(count)
        return halves[np.r_[best, best + len(axes) * count]]

    def thinned(self, sizes: Array, count: int, rng: np.random.Generator) -> "Strata":
        """Russian roulette: about `count` cells survive, by their sizes, with weights that keep sums unbiased."""
        ranked = np.sort(sizes)[::-1]
        levels = np.cumsum(ranked[::-1])[::-1][:count] / (count - np.arange(count))
        chances = np.minimum(sizes / max(levels.min(), 1e-300), 1)
        order = np.lexsort(self.low.T)  # neighbours take turns
        survives = np.diff(np.floor(rng.random() + np.r_[0, np.cumsum(chances[order])])) > 0
        kept, chances = self[order[survives]], chances[order[survives]]
        founders = (kept.family < 0) & (chances < 1)
        family = np.where(founders, np.cumsum(founders) % FAMILIES, kept.family)
        return replace(kept, log_weight=kept.log_weight - np.log(chances), family=family)


def refined(
    cells: Strata, is_done: Callable[[Strata], bool], most: int, rng: np.random.Generator, power: float = 1.0
) -> Strata:
    """Halve the cells with the most slack, and keep them under `most`. A `power` below 1 favours the light ones."""
    for _ in range(MOST_ROUNDS * len(cells.term.axes)):
        if not cells.slack.any() or is_done(cells):
            break
        if len(cells) > most:
            cells = cells.thinned(cells.most**power, most // 2, rng)
        priority = cells.slack * (cells.most + 1e-300) ** (power - 1)
        priority *= cells.term.can_halve(cells.low, cells.high).any(axis=1)
        if not priority.any():
            break
        chosen = priority >= np.clip(priority.mean(), *np.quantile(priority[priority > 0], CHOSEN))
        cells = cells[~chosen & (cells.most > 0)] + cells[chosen].halved()
    return cells
