"""Patches under an optimiser of the user's choice. They keep their places and units, and are trained from zero."""

from dataclasses import replace

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.objective import Collocation, objective_for
from ucde.neural.solution import Solution
from ucde.neural.window import Window

POINTS_PER_INPUT = 100


def retrain(context: Context, laid_out: Solution, sizes: np.ndarray) -> Training[Solution]:
    windows: dict[Window | None, Window] = {}
    for old in laid_out.windows:
        share = replace(context.budget, total=context.budget.total / len(laid_out.windows), spent=0.0)
        weights = old.weights.clone()
        weights[-old.network.counts[-1] :] = 0
        window = replace(old, previous=windows.get(old.previous), weights=weights)
        windows[old] = yield from _trained(replace(context, budget=share), window, sizes)
        context.budget.spent += share.spent
    return Solution(tuple(windows.values()))


def _trained(context: Context, window: Window, sizes: np.ndarray) -> Training[Window]:
    def stop(history: list[float]) -> bool:
        return not context.settings.optimizer.epochs and (history[-1] < context.tolerance or context.budget.left <= 0)

    objective = objective_for(window, _collocation(context, window), sizes)
    weights, _ = yield from context.descent(window).round(objective, window.weights, objective.initial, stop)
    return replace(window, weights=weights if weights.isfinite().all() else window.weights)


def _collocation(context: Context, window: Window) -> Collocation:
    inputs, settings = len(window.problem.inputs), context.settings
    points = box_points(window, settings.collocation.points or POINTS_PER_INPUT * inputs, context.rng)
    if inputs == 1 and not settings.collocation.points and isinstance(window.network, TanhNetwork):
        turns = window.network.turns(window.weights)  # which crowd in layers
        points = np.vstack([points, window.origin + window.length * (1 + turns[np.abs(turns) < 1, None]) / 2])
    shares = np.full(len(points), 1 / len(points))
    return Collocation(points, shares, ((points, settings.transform.weight * shares),) * len(window.soft_conditions))
