"""One network on the whole domain. In rounds, its points follow the residual and it may grow when progress slows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.resampling import Sampler
from ucde.neural.domain.sampling import box_points
from ucde.neural.loop import Adaptive, Trained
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
FIRST_ESTIMATE, FIRST_ERROR_PER_RESIDUAL = 6.0, 0.02  # in nominal seconds; what is assumed until then
STEPS_PER_ROUND = 8
SLOW_GAIN = 1.5
ROUNDS_TO_PAY_OFF = 16  # that the budget must still allow for growing to be worth it
STALLED_ROUNDS = 40
SHRINKS = 6  # of a network's output, each by ten, to find a start at which the equations are finite
WRONG_CURVE = 0.03  # an error this large under a far smaller residual is a false minimum


class Refinement(Adaptive[Trained]):
    """The estimate costs as much as many steps, so it waits for a residual that may pass, or for twice the work."""

    def __init__(self, context: Context, whole: Window) -> None:
        self.context, self.probe = context, box_points(whole, 512, context.rng)
        check_finite(whole, self.probe)
        self.whole = replace(whole, scales=natural_scales(whole, self.probe))
        self.is_linear = compiled(whole.problem, whole.problem.equations).is_linear
        self.recipe, self.has_epochs = LINEAR if self.is_linear else NONLINEAR, bool(context.settings.optimizer.epochs)
        self.due = FIRST_ESTIMATE
        self._start()

    def _start(self) -> None:
        """From new weights."""
        context, settings, whole = self.context, self.context.settings, self.whole
        self.sizes = np.maximum(rms(whole.lift(self.probe, whole.value_terms)), whole.scales)
        if source := settings.network_target:
            self.window, self.widths = _with_module(context, whole, source, self.probe), list[int]()
        else:
            first, *later = [settings.patches.width] if settings.patches.width else self.recipe.widths
            self.window, self.widths = (
                _widened(context, whole, self.recipe, first, self.probe),
                [] if self.has_epochs else later,
            )
        self.sampler, self.damping = Sampler(context, self.recipe.points_per_weight), Damping()
        self._new_descent()
        self.kept, self.checked = self.window, whole
        self.leasts, self.grown = (
            list[float](),
            0,
        )  # the least residual after each round; the rounds before it last grew
        self.error_per_residual, self.is_last = FIRST_ERROR_PER_RESIDUAL, False

    def _new_descent(self) -> None:
        self.descent = self.context.descent(self.window, self.damping)
        self.collocation = self.sampler.resample(self.window, self.sizes)[0]

    def fit(self, best: Trained | None) -> Training[Trained]:
        budget = self.context.budget
        aim = 0.0 if self.has_epochs else 0.8 * self.context.tolerance / self.error_per_residual
        while True:
            yield from self._round(aim)
            is_due = not self.has_epochs and (self.leasts[-1] <= aim or budget.spent > self.due)
            if self.is_last and best and self.kept is self.checked:
                return best
            if self.is_last or (is_due and self.kept is not self.checked):
                break
        solution, before, self.checked = Solution((self.kept,)), budget.spent, self.kept
        estimate = self.context.estimate(solution)
        self.due = max(2 * budget.spent, budget.spent + 8 * (budget.spent - before))
        self.error_per_residual = max(estimate.relative / max(self.leasts[-1], 1e-300), 1e-6)
        return Trained(solution, estimate)

    def adapt(self, latest: Trained, tolerance: float) -> bool:
        if self.descent.is_over or self.has_epochs:
            return False
        budget, is_wrong = self.context.budget, latest.relative > max(WRONG_CURVE, 10 * self.leasts[-1])
        if is_wrong and not self.is_linear and budget.left > budget.total / 2:
            self._start()
        return not self.is_last

    def _round(self, aim: float) -> Training[None]:
        budget, leasts, window = self.context.budget, self.leasts, self.window
        began, objective = budget.spent, objective_for(window, self.collocation, self.sizes)
        budget.spend_on(objective.cost, 12)
        weights, history = yield from self.descent.round(
            objective, window.weights, objective.initial, partial(_ends_round, aim=aim)
        )
        has_diverged = not (math.isfinite(history[-1]) and weights.isfinite().all())
        window = window if has_diverged else replace(window, weights=weights)
        if len(leasts) < 2:
            self.sizes, scales = measured(window, self.probe)
            window = rescaled(window, scales)
        self.window = window
        self.collocation, residual = self.sampler.resample(window, self.sizes, trained_to=history[-1])
        if len(leasts) < 2 or residual < leasts[-1]:
            self.kept = window
        leasts.append(residual if self.kept is window else leasts[-1])
        cost = budget.spent - began
        is_stalled = len(leasts) > STALLED_ROUNDS and not leasts[-1] < 0.98 * leasts[-STALLED_ROUNDS]
        self.is_last = (
            self.descent.is_over or has_diverged or (not self.has_epochs and (budget.left <= cost / 2 or is_stalled))
        )
        patience = self.recipe.patience
        is_slow = len(leasts) > self.grown + patience and SLOW_GAIN * leasts[-1] > leasts[-1 - patience]
        if is_slow and self.widths and not self.sampler.is_overfitted and budget.left > ROUNDS_TO_PAY_OFF * cost:
            self.window = _widened(self.context, window, self.recipe, self.widths.pop(0), self.collocation.points)
            self.grown = len(leasts)
            self._new_descent()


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
