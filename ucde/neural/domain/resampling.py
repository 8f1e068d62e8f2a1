"""Collocation points that move to where the residual is."""

import math
from dataclasses import dataclass

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points
from ucde.neural.optimizers.objective import Collocation, Rows
from ucde.neural.relations import compiled
from ucde.neural.window import Window
from ucde.problems.problem import Relation

FEWEST = 200
ON_A_LINE = 0.1  # of the points for each weight: in one variable, few combinations of the weights matter
GRADIENT_POINTS = 4096  # more would not improve a gradient
JACOBIAN_ENTRIES = 2e8
POOL = 4  # candidates for each point of the set
RENEWAL = 0.3  # the share replaced in a round. Replacing all would let the network forget what old points taught it
SIDE_SHARE = 4  # points inside for each one on a penalised side
FEWEST_PER_WEIGHT, MOST_PER_WEIGHT = 1.5, 6.0
FINE = 1e-4  # a residual below which more points for each weight repay their cost
SETTLED = 3e-3  # a residual at which the solution has its final shape
OVERFITTED = 4.0  # the residual at new points over that at the training points


@dataclass(frozen=True)
class _Set:
    points: np.ndarray
    crowding: np.ndarray  # how many times more likely than a uniform draw each point was

    def shares(self, power: float) -> np.ndarray:
        weights = self.crowding**-power
        return weights / weights.sum()


class Sampler:
    def __init__(self, context: Context, when_fine: float) -> None:
        self.context, self.when_fine, self.per_weight = context, when_fine, FEWEST_PER_WEIGHT
        self.is_overfitted = self.is_settled = False
        self.sets: dict[tuple[Relation, ...], _Set] = {}

    def resample(self, window: Window, sizes: np.ndarray, trained_to: float = math.inf) -> tuple[Collocation, float]:
        """The next points, and the root-mean-square residual on a pool that training has not seen."""
        problem, settings = window.problem, self.context.settings
        share = ON_A_LINE if len(problem.inputs) == 1 else 1.0
        wanted = FEWEST + share * self.per_weight * window.network.size / math.sqrt(len(sizes))
        is_newton = settings.optimizer.name == "gauss_newton"
        most = max(JACOBIAN_ENTRIES / window.network.size / len(sizes), FEWEST) if is_newton else GRADIENT_POINTS
        count = settings.collocation.points or int(min(wanted, most))
        # Crowded points keep some extra weight until fronts are in place; after that the error is made elsewhere.
        # Beside penalised sides they never do, since corners there may be singular.
        self.is_settled |= trained_to < SETTLED
        power = 1.0 if window.soft_conditions or self.is_settled else 0.5
        inside, square = self._renew(window, problem.equations, sizes, count)
        sides = []
        for condition in window.soft_conditions:
            side, side_square = self._renew(
                window, (condition,), sizes, 1 if len(problem.inputs) == 1 else count // SIDE_SHARE
            )
            sides.append((side.points, settings.transform.weight * side.shares(power)))
            square += settings.transform.weight * side_square
        self.is_overfitted = math.sqrt(square) > OVERFITTED * trained_to
        fewest = self.when_fine if trained_to < FINE else FEWEST_PER_WEIGHT
        self.per_weight = float(
            np.clip(self.per_weight * (1.15 if self.is_overfitted else 0.93), fewest, MOST_PER_WEIGHT)
        )
        return Collocation(inside.points, inside.shares(power), tuple(sides)), math.sqrt(square)

    def _renew(
        self, window: Window, relations: tuple[Relation, ...], sizes: np.ndarray, count: int
    ) -> tuple[_Set, float]:
        context, old = self.context, self.sets.get(relations)
        pool = box_points(window, POOL * count, context.rng)
        rows = Rows.at(window, compiled(window.problem, relations), pool, sizes, np.ones(len(pool)))
        context.budget.spend(values=4 * rows.stencil.jet_points * sum(window.network.widths))
        squares = np.nan_to_num(rows.initial**2, nan=1e30, posinf=1e30).mean(axis=0)
        density = np.ones(len(pool))
        if old and context.settings.collocation.adaptive:
            for sign in (np.sqrt(squares), rows.activity):
                density += sign / max(sign.mean(), 1e-300)
        old = old or _Set(pool[:0], np.ones(0))
        kept = context.rng.permutation(len(old.points))[: int((1 - RENEWAL) * min(count, len(old.points)))]
        # Systematic sampling along the low-discrepancy pool. A point that is due more than once is taken once.
        fresh = count - len(kept)
        chances = np.minimum(fresh * density / density.sum(), 1)
        chosen = np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(chances)] + context.rng.random())))
        crowding = chances[chosen] * len(pool) / fresh
        self.sets[relations] = _Set(np.vstack([old.points[kept], pool[chosen]]), np.r_[old.crowding[kept], crowding])
        return self.sets[relations], float(squares.mean())
