"""In more variables than patches can cover, the error is a second network, trained on what the first leaves over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ucde.errors import SolveError
from ucde.functions import value_terms
from ucde.neural.error.base import Estimate
from ucde.neural.model import Model
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import finish
from ucde.neural.optimizers.gauss_newton import Damping, GaussNewtonDescent
from ucde.neural.optimizers.objective import Collocation, objective_for
from ucde.neural.patches.outcome import UNSEEN
from ucde.neural.patches.patch import taper
from ucde.neural.scaling import natural_scales, rms
from ucde.neural.window import Window, whole_domain
from ucde.posterior import State
from ucde.problems.breaks import constants_of, features_of
from ucde.problems.narrow import Formula, refine
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.signed_error import SignedError

WIDTH = 26  # of its two layers
POINTS_PER_WEIGHT, SIDE_SHARE = 2.5, 8  # points inside for each one on a penalised side
ENOUGH = 0.1  # of the residual: what may be left
STALLED = 0.8  # of the residual, after a round
MOST_CELLS, SEEN = 20_000, 5e-3  # of the finder; the share of the domain that holds about ten points
STEPS_PER_ROUND = 12
CELLS = 16  # along an axis


@dataclass(frozen=True, eq=False)
class CorrectionEstimate(Estimate):
    model: Model
    correction: Window  # with no base, so that its network's part is the error
    floors: np.ndarray
    stretch: float
    relative: float
    sizes: np.ndarray

    def _terms(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        return self.correction.evaluate(points, terms).T

    def error_at(self, points: np.ndarray) -> np.ndarray:
        return self._terms(points, value_terms(self.model.problem))

    def deviation_at(self, points: np.ndarray) -> np.ndarray:
        near = taper(self.model.plan, points, 1e-2)
        return np.where(near > 0, np.hypot(self.stretch * self.error_at(points), near * self.floors), 0)

    def draws(self, points: np.ndarray, terms: Sequence[Term], scores: np.ndarray) -> np.ndarray:
        return SignedError(self._terms, self.deviation_at, self.joins).draws(points, terms, scores)

    @property
    def joins(self) -> list[np.ndarray]:
        return [np.linspace(*ends, CELLS + 1) for ends in self.model.problem.domain]

    def state(self) -> State:
        own = {key: getattr(self, key) for key in ("floors", "stretch", "relative", "sizes")}
        return {**own, "correction": self.correction.weights.cpu().numpy(), "scales": self.correction.scales}

    @classmethod
    def from_state(cls, model: Model, state: State) -> Self:
        weights = torch.tensor(state["correction"], device=model.device)
        correction = replace(_untrained(model), weights=weights, scales=state["scales"], base=_nothing)
        return cls(model, correction, state["floors"], state["stretch"], state["relative"], state["sizes"])


def _nothing(points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    return np.zeros((len(terms), len(points)))


def _untrained(model: Model) -> Window:
    rng, inputs = np.random.default_rng(0), len(model.problem.inputs)
    network = TanhNetwork((inputs, WIDTH, WIDTH, len(model.problem.unknowns)))
    slopes = rng.standard_normal((WIDTH, inputs)) * 1.5 / np.sqrt(inputs)
    weights = network.initial_weights(rng.uniform(-1, 1, slopes.shape), slopes, rng).to(model.device)
    whole = whole_domain(replace(model.plan, scaling=True), model.focus)
    return replace(whole, network=network, weights=weights, base=model.evaluate)


def refuse_narrow_features(problem: Problem) -> None:
    """Scattered points would pass over a term whose mass lies in a small part of the domain."""
    low, high = np.transpose(problem.domain)[..., None]
    for part in features_of(problem).known:
        cells = refine(Formula(part, problem.variable_symbols, constants_of(problem, None)), low, high, MOST_CELLS)
        heights, shares = np.nan_to_num(np.abs(cells.values), posinf=0), cells.volumes / cells.volumes.sum()
        is_concentrated = (heights @ shares) ** 2 < SEEN * (heights**2 @ shares)
        if is_concentrated or cells.unresolved_share > 1:
            raise SolveError(
                f"the problem has a feature that is too narrow to be resolved in {len(low)} variables; widen it"
            )


def estimate_by_correction(model: Model, budget: Budget) -> CorrectionEstimate:
    window, rng = _untrained(model), np.random.default_rng(1)
    count = int(POINTS_PER_WEIGHT * window.network.size)
    probe = window.points(1024, rng)
    sizes = rms(model.values(probe).T)
    units = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    window = replace(window, scales=natural_scales(window, probe) / 10)

    def fresh() -> Collocation:
        side = count // SIDE_SHARE
        sides = tuple((window.points(side, rng), np.full(side, 1 / side)) for _ in window.soft_conditions)
        return Collocation(window.points(count, rng), np.full(count, 1 / count), sides)

    # Each round is judged on the points of the next, which it has not seen.
    objective, descent = objective_for(window, fresh(), units), GaussNewtonDescent(window.weights, budget, Damping())
    first, best, least = objective.initial, window, objective.initial
    while least > max(ENOUGH * first, 1e-13) and budget.left > 0:
        steps = descent.round(
            objective,
            window.weights,
            objective.initial,
            lambda h: len(h) > STEPS_PER_ROUND or h[-1] < ENOUGH * first / 3,
        )
        window = replace(window, weights=finish(steps)[0])
        objective = objective_for(window, fresh(), units)
        budget.spend_on(objective.cost, 12)
        has_stalled = objective.initial > STALLED * least and least < first / 2
        if objective.initial < least:
            best, least = window, objective.initial
        if has_stalled:
            break
    correction, unseen = replace(best, base=_nothing), min(least / first, UNSEEN) if first else 0.0
    errors = rms(correction.evaluate(probe, correction.value_terms))
    # If it hardly learnt, only the residual itself says how large the error may be.
    floors = (0.5 + unseen) * errors / (1 - unseen) + (least * unseen**4 + 1e-14) * units
    relative = (np.hypot(errors / (1 - unseen), least * unseen**4 * units) / units).max()
    return CorrectionEstimate(
        model, correction, floors, 1 / (1 - unseen), float(np.nan_to_num(relative, nan=np.inf)), sizes
    )
