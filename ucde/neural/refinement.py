"""One network on the whole domain. In rounds, its points follow the residual and it grows when progress slows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ucde.neural.context import Context, Training
from ucde.neural.error.estimate import Estimate
from ucde.neural.error.sources import check_sources
from ucde.neural.jets import streams_for
from ucde.neural.optimizers import Damping
from ucde.neural.relations import compiled
from ucde.neural.resampling import Sampler
from ucde.neural.sampling import box_points
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window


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
        solution, effort = Solution((window,)), self.context.effort
        before, estimate = effort.spent, self.context.estimate(solution)
        self.due = max(2 * effort.spent, effort.spent + 8 * (effort.spent - before))
        self.error_per_residual = max(estimate.relative / max(residual, 1e-300), 1e-6)
        if self.best is None or estimate.relative < self.best[1].relative:
            self.best = solution, estimate
        return self.best[1].relative


def refine(context: Context, whole: Window) -> Training[tuple[Solution, Estimate]]:
    probe = box_points(whole, 512, context.rng)
    check_finite(whole, probe)
    checks = _Checks(context)
    if not whole.problem.is_ode:
        check_sources(whole.plan)
    while not (yield from _attempt(context, replace(whole, scales=natural_scales(whole, probe)), probe, checks)):
        checks.error_per_residual = _Checks.error_per_residual
    assert checks.best is not None
    return checks.best


def _attempt(context: Context, window: Window, probe: np.ndarray, checks: _Checks) -> Training[bool]:
    """Train from new weights. False if they settled on a wrong curve while there is budget for another try."""
    problem, settings, effort = window.problem, context.settings, context.effort
    is_linear = compiled(problem, problem.equations).is_linear
    recipe = LINEAR if is_linear else NONLINEAR
    widths = iter([settings.network.width] if settings.network.width else recipe.widths)
    sizes = np.maximum(rms(window.lift(probe, window.value_terms)), window.scales)
    window = _widened(context, window, recipe, next(widths), probe)
    sampler, damping = Sampler(context, recipe.points_per_weight), Damping()
    collocation, residual = sampler.resample(window, sizes)
    kept, checked, leasts, grown = window, None, list[float](), 0
    while True:
        began = effort.spent
        window, history = yield from context.fit(
            window, collocation, sizes, damping, partial(_ends_round, aim=checks.aim)
        )
        if len(leasts) < 2:
            sizes, scales = measured(window, probe)
            window = rescaled(window, scales)
        collocation, residual = sampler.resample(window, sizes, trained_to=history[-1])
        if len(leasts) < 2 or residual < leasts[-1]:
            kept, least = window, residual
        leasts.append(least)
        cost = effort.spent - began
        is_stalled = len(leasts) > STALLED_ROUNDS and not least < 0.98 * leasts[-STALLED_ROUNDS]
        is_last = effort.left <= cost / 2 or is_stalled
        if (least <= checks.aim or effort.spent > checks.due or is_last) and kept is not checked:
            checked, error = kept, checks.run(kept, least)
            if error <= context.tolerance:
                return True
            if not is_linear and error > max(WRONG_CURVE, 10 * least) and effort.left > effort.budget / 2:
                return False
        if is_last:
            return True
        is_slow = len(leasts) > grown + recipe.patience and SLOW_GAIN * least > leasts[-1 - recipe.patience]
        if (
            is_slow
            and not sampler.is_overfitted
            and effort.left > ROUNDS_TO_PAY_OFF * cost
            and (width := next(widths, 0))
        ):
            window, grown = _widened(context, window, recipe, width, collocation.points), len(leasts)
            collocation = sampler.resample(window, sizes)[0]


def _ends_round(history: list[float], aim: float) -> bool:
    return len(history) > STEPS_PER_ROUND or history[-1] < aim / 3


def _widened(context: Context, window: Window, recipe: _Recipe, width: int, points: np.ndarray) -> Window:
    """New first-layer units turn at some of the points, which crowd where the residual is."""
    chosen = points[context.rng.choice(len(points), width)]
    centres = window.inputs(chosen, streams_for([(0,) * len(window.origin)]))[0, :, : points.shape[1]]
    slopes = context.rng.standard_normal(centres.shape) * math.sqrt(2 / max(centres.shape[1], 2))
    widths = [width] * (context.settings.network.depth or recipe.depth)
    return context.with_network(window, widths, centres, recipe.steepness * slopes)
