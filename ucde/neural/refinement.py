"""One network on the whole domain. In rounds, its points follow the residual and it may grow when progress slows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.resampling import Sampler
from ucde.neural.domain.sampling import box_points
from ucde.neural.error.base import Estimate
from ucde.neural.models.building import build_network
from ucde.neural.models.jets import streams_for
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gauss_newton import Damping
from ucde.neural.optimizers.objective import objective_for
from ucde.neural.relations import compiled
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.settings.targets import Target


@dataclass(frozen=True)
class _Recipe:
    depth: int
    widths: tuple[int, ...]
    steepness: float  # of the first layer's units
    points_per_weight: float  # at least, once the residual is small
    patience: int  # the network grows once this many rounds gain less than `SLOW_GAIN`


# Depth pays where a solution steepens into fronts, which takes a nonlinear equation.
LINEAR = _Recipe(3, (12, 16, 21, 26, 32, 39, 48, 58, 70), 1.5, 1.5, 5)
NONLINEAR = _Recipe(5, (9, 12, 15, 18, 22, 27, 33, 40, 48), 0.8, 2.7, 10)
STEPS_PER_ROUND = 8
SLOW_GAIN = 1.5
ROUNDS_TO_PAY_OFF = 16  # that the budget must still allow for growing to be worth it
STALLED_ROUNDS = 40
SHRINKS = 6  # of a network's output, each by ten, to find a start at which the equations are finite
WRONG_CURVE = 0.03  # an error this large under a far smaller residual is a false minimum


@dataclass
class _Checks:
    """The estimate costs as much as many steps, so it waits for a residual that may pass, or for twice the work."""

    context: Context
    error_per_residual: float = 0.02
    due: float = 6.0  # in nominal seconds
    best: tuple[Solution, Estimate] | None = None

    @property
    def aim(self) -> float:
        return 0.8 * self.context.tolerance / self.error_per_residual

    def run(self, window: Window, residual: float) -> float:
        """The least error so far."""
        solution, budget = Solution((window,)), self.context.budget
        before, estimate = budget.spent, self.context.estimate(solution)
        self.due = max(2 * budget.spent, budget.spent + 8 * (budget.spent - before))
        self.error_per_residual = max(estimate.relative / max(residual, 1e-300), 1e-6)
        if self.best is None or estimate.relative < self.best[1].relative:
            self.best = solution, estimate
        return self.best[1].relative


def refine(context: Context, whole: Window) -> Training[tuple[Solution, Estimate]]:
    probe = box_points(whole, 512, context.rng)
    check_finite(whole, probe)
    checks = _Checks(context)
    while not (yield from _attempt(context, replace(whole, scales=natural_scales(whole, probe)), probe, checks)):
        checks.error_per_residual = _Checks.error_per_residual
    assert checks.best is not None
    return checks.best


def _attempt(context: Context, window: Window, probe: np.ndarray, checks: _Checks) -> Training[bool]:
    """Train from new weights. False if they settled on a wrong curve while there is budget for another try."""
    problem, settings, budget = window.problem, context.settings, context.budget
    is_linear, has_epochs = compiled(problem, problem.equations).is_linear, bool(settings.optimizer.epochs)
    recipe = LINEAR if is_linear else NONLINEAR
    sizes = np.maximum(rms(window.lift(probe, window.value_terms)), window.scales)
    if source := settings.network_target:
        window, widths = _with_module(context, window, source, probe), iter(list[int]())
    else:
        first, *later = [settings.patches.width] if settings.patches.width else recipe.widths
        window, widths = _widened(context, window, recipe, first, probe), iter([] if has_epochs else later)
    sampler, damping = Sampler(context, recipe.points_per_weight), Damping()
    descent, collocation = context.descent(window, damping), sampler.resample(window, sizes)[0]
    kept, checked, leasts, grown = window, None, list[float](), 0
    while True:
        began, objective = budget.spent, objective_for(window, collocation, sizes)
        budget.spend_on(objective.cost, 12)
        stop = partial(_ends_round, aim=0.0 if has_epochs else checks.aim)
        weights, history = yield from descent.round(objective, window.weights, objective.initial, stop)
        has_diverged = not (math.isfinite(history[-1]) and weights.isfinite().all())
        window = window if has_diverged else replace(window, weights=weights)
        if len(leasts) < 2:
            sizes, scales = measured(window, probe)
            window = rescaled(window, scales)
        collocation, residual = sampler.resample(window, sizes, trained_to=history[-1])
        if len(leasts) < 2 or residual < leasts[-1]:
            kept, least = window, residual
        leasts.append(least)
        cost = budget.spent - began
        is_stalled = len(leasts) > STALLED_ROUNDS and not least < 0.98 * leasts[-STALLED_ROUNDS]
        is_last = descent.is_over or has_diverged or (not has_epochs and (budget.left <= cost / 2 or is_stalled))
        is_due = not has_epochs and (least <= checks.aim or budget.spent > checks.due)
        if (is_due or is_last) and kept is not checked:
            checked, error = kept, checks.run(kept, least)
            if error <= context.tolerance or descent.is_over or has_epochs:
                return True
            if not is_linear and error > max(WRONG_CURVE, 10 * least) and budget.left > budget.total / 2:
                return False
        if is_last:
            return True
        is_slow = len(leasts) > grown + recipe.patience and SLOW_GAIN * least > leasts[-1 - recipe.patience]
        can_afford = not sampler.is_overfitted and budget.left > ROUNDS_TO_PAY_OFF * cost
        if is_slow and can_afford and (width := next(widths, 0)):
            window, grown = _widened(context, window, recipe, width, collocation.points), len(leasts)
            descent, collocation = context.descent(window, damping), sampler.resample(window, sizes)[0]


def _with_module(context: Context, window: Window, source: Target, probe: np.ndarray) -> Window:
    """It keeps its own first weights, unless they would hide the `guess` or leave the equations' range."""
    problem, seed = window.problem, int(context.rng.integers(2**63))
    network, weights = build_network(source, len(problem.inputs), len(problem.unknowns), seed, context.device)
    window, equations = replace(window, network=network, weights=weights), compiled(problem, problem.equations)
    for _ in range(SHRINKS):
        is_finite = np.isfinite(equations.linearise(probe, window.evaluate(probe, equations.terms))[0]).all()
        if network.has_linear_output and (problem.guess or not is_finite):
            weights[-network.counts[-1] :] = 0
            break
        if is_finite:
            break
        window = replace(window, scales=window.scales / 10)
    return window


def _ends_round(history: list[float], aim: float) -> bool:
    return len(history) > STEPS_PER_ROUND or history[-1] < aim / 3


def _widened(context: Context, window: Window, recipe: _Recipe, width: int, points: np.ndarray) -> Window:
    """New first-layer units turn at some of the points, which crowd where the residual is."""
    chosen = points[context.rng.choice(len(points), width)]
    centres = window.inputs(chosen, streams_for([(0,) * len(window.origin)]))[0, :, : points.shape[1]]
    slopes = context.rng.standard_normal(centres.shape) * math.sqrt(2 / max(centres.shape[1], 2))
    widths = [width] * (context.settings.patches.depth or recipe.depth)
    return context.with_network(window, widths, centres, recipe.steepness * slopes)
