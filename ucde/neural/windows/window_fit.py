"""Training one window of an initial-value ODE until its residual meets a target."""

from dataclasses import dataclass, replace

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points, unit_points
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gauss_newton import Damping
from ucde.neural.optimizers.objective import Collocation, Objective, objective_for
from ucde.neural.scaling import measured, natural_scales, rescaled, rms, strictest_sizes
from ucde.neural.solution import Solution
from ucde.neural.window import Window


@dataclass(frozen=True)
class Fit:
    window: Window
    sizes: np.ndarray  # of the unknowns
    residual: float
    is_accepted: bool
    steps_used: float = 1.0  # the share of the allowed steps that it took


class WindowFitter:
    """One hidden layer of units that are laid across the window and stay there. The output layer is trained."""

    first_target = 5.0  # over the tolerance: the error is far smaller than the residual, which oscillates
    tightening = 0.2  # a later pass aims at this share of the tolerance
    patience = 4  # passes that may bring no progress
    max_steps, trial_steps = 16, 5

    def __init__(self, context: Context) -> None:
        self.context = context

    def points(self, window: Window) -> int:
        return 56

    def damping(self, target: float) -> Damping:
        return Damping(min(1e-7, 2e-3 * target), floor=(0.003 * target) ** 2, output_only=True)

    def with_network(self, window: Window) -> Window:
        # Each derivative magnifies what steep units leave over.
        return self._with_units(window, 32, 1, steepness=min(2.0, 6.0 / window.problem.orders.max() ** 1.3))

    def accepts_miss(self, window: Window, check: Objective, cost: float) -> bool:
        return False

    def _with_units(self, window: Window, width: int, depth: int, steepness: float) -> Window:
        rng, chosen = self.context.rng, self.context.settings.patches
        width, depth = chosen.width or width, chosen.depth or depth
        centres = 1.1 * (2 * unit_points(width, len(window.problem.inputs), rng) - 1)
        slopes = rng.standard_normal(centres.shape) * 0.5
        slopes[:, 0] = rng.choice([-1, 1], width) * rng.uniform(0.5, 1.5, width) * steepness
        return self.context.with_network(window, [width] * depth, centres, slopes)

    def _collocation(self, window: Window, count: int) -> Collocation:
        points, shares = box_points(window, count, self.context.rng), np.full(count, 1 / count)
        side = (points, shares) if window.problem.priors else (points[:1], np.ones(1))
        weight = self.context.settings.transform.weight
        return Collocation(points, shares, ((side[0], weight * side[1]),) * len(window.soft_conditions))

    def fit(self, window: Window, target: float, floors: np.ndarray) -> Training[Fit]:
        """The target is checked on points that training has not seen. If only those fail, they are trained on next."""
        context, previous = self.context, window.previous
        count = context.settings.collocation.points or self.points(window)
        training, fresh = (self._collocation(window, n) for n in (count, count * 3 // 2 + 1))
        if window.network.size:
            sizes = measured(window, fresh.points)[0]
        else:
            scales = natural_scales(window, training.points)
            if previous:
                scales = np.maximum(scales, previous.scales * min(1, abs(window.length[0] / previous.length[0])))
            else:  # down a chain of unknowns at rest, t^30 is as hard to fit relative to itself on any short window
                floors = np.maximum(floors, 1e-3 * scales)
            window = self.with_network(replace(window, scales=scales))
            sizes = np.maximum(rms(window.lift(training.points, window.value_terms)), scales)
        steps, aim, spent, damping = 0, 0.7 * target, context.budget.spent, self.damping(target)

        def stop(history: list[float]) -> bool:
            left = self.max_steps - steps - len(history)
            hopeless = (
                len(history) > self.trial_steps and history[-1] * (history[-1] / history[-3]) ** (left / 1.5) > aim
            )
            return not history[-1] > aim or left <= 0 or hopeless

        demanded = np.maximum(strictest_sizes(window, training.points, sizes), floors)
        for _ in range(3):
            window, history = yield from context.fit(window, training, demanded, damping, stop)
            steps += len(history) - 1
            if not np.isfinite(history[-1]):
                return Fit(window, sizes, np.inf, False)
            sizes, scales = measured(window, fresh.points)
            window = rescaled(window, scales)
            demanded = np.maximum(strictest_sizes(window, fresh.points, sizes), floors)
            if not window.problem.priors:
                fresh = _with_crossings(window, fresh)
            check = objective_for(window, fresh, demanded)
            if check.initial <= 1.5 * target:
                return Fit(window, sizes, check.initial, True, steps / self.max_steps)
            if history[-1] > aim:
                break
            training, fresh = fresh, self._collocation(window, len(fresh.points) * 3 // 2)
        return Fit(window, sizes, check.initial, self.accepts_miss(window, check, context.budget.spent - spent))


def _with_crossings(window: Window, collocation: Collocation) -> Collocation:
    """With points inside any narrow feature that the window's own curve runs through."""
    edges = np.sort(window.origin + window.length * np.linspace(0, 1, 17))
    found = np.union1d(*Solution((window,)).crossings(edges, np.empty(0)))
    if not len(found):
        return collocation
    found = np.r_[edges[0], found, edges[-1]]
    between = (found[1:] + found[:-1])[:, None] / 2
    shares = np.r_[collocation.shares, np.full(len(between), collocation.shares[0])]
    return replace(collocation, points=np.vstack([collocation.points, between]), shares=shares)


class DeepFitter(WindowFitter):
    """Every layer is trained, which takes many more steps."""

    max_steps, trial_steps = 150, 40

    def damping(self, target: float) -> Damping:
        return Damping()


class BundleFitter(DeepFitter):
    """With uncertain parameters as further inputs, a window needs a deep network."""

    first_target, tightening, patience = 0.3, 0.5, 1
    max_steps, trial_steps = 48, 11
    quiet = 0.4  # activity below which the parameters limit the fit, so that a shorter window would not help

    def points(self, window: Window) -> int:
        return 200 * len(window.problem.inputs)

    def with_network(self, window: Window) -> Window:
        if not (window.previous and window.previous.previous):
            return self._with_units(window, 14 + 2 * len(window.problem.priors), 2, steepness=1.0)
        # The flow from a state is much the same in the next window, so the hidden layers are worth keeping.
        network, weights = window.previous.network, window.previous.weights.clone()
        weights[-network.counts[-1] :] = 0
        return replace(window, network=network, weights=weights)

    def accepts_miss(self, window: Window, check: Objective, cost: float) -> bool:
        """If a shorter window would not help, or would cost too much."""
        activity, (length,) = np.linalg.norm(check.groups[0].activity), window.length
        lengths_left = (window.problem.domain[0][int(length > 0)] - window.origin[0]) / length
        is_last_affordable = 2 * lengths_left * cost > self.context.budget.left
        return bool(10 * check.initial < activity and (activity < self.quiet or is_last_affordable))
