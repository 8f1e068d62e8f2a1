"""Boundary-value ODEs: one network, laid out afresh in each round by what the last round showed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import torch

from ucde.errors import SolveError
from ucde.neural.context import Context
from ucde.neural.error.cells import gauss
from ucde.neural.error.grid import GridEstimate
from ucde.neural.loop import Adaptive, Trained
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gauss_newton import Damping
from ucde.neural.optimizers.objective import Collocation
from ucde.neural.relations import compiled
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.neural.windows.layout import Layout
from ucde.problems.poles import crosses_pole
from ucde.problems.symbols import Term
from ucde.problems.terms.sketch import Sketch

FIRST_WIDTH, MAX_WIDTH = 40, 700
UNITS_PER_LENGTH = 4.0  # at first; each round adds a quarter
MAX_STEPS = 40
RIGHT_CURVE = 0.05  # an error below which a round is worth building on
SKETCHED = 0.02  # how far a network may stay from a sketch, whose ripples would swamp its high derivatives
SOLVED = 1e-5  # a residual at which a curve is taken to solve the equations


class TwoPoint(Adaptive[Trained]):
    patience = 6

    def __init__(self, context: Context, whole: Window) -> None:
        problem = whole.problem
        self.context, self.layout, self.target, self.rounds = context, Layout.of(problem), context.tolerance, count()
        self.probe = gauss(2).points(self.layout.positions)[:, None]
        check_finite(whole, self.probe)
        self.start = replace(whole, scales=_first_scales(whole, self.probe))
        self.sizes = self.first_sizes = np.maximum(rms(whole.lift(self.probe, whole.value_terms)), self.start.scales)
        self.is_linear = all(compiled(problem, part).is_linear for part in (problem.equations, problem.conditions))
        self.residual = np.inf

    def fit(self, best: Trained | None) -> Training[Trained | None]:
        context, layout, number, problem = self.context, self.layout, next(self.rounds), self.start.problem
        wanted = FIRST_WIDTH * (1 + len(self.start.ramps) / 2) + UNITS_PER_LENGTH * 1.25**number * (
            layout.distance[-1] - 1
        )
        window = layout.with_units(context, self.start, context.settings.patches.width or int(min(wanted, MAX_WIDTH)))
        collocation = layout.collocation(context, window)
        if best and best.relative < RIGHT_CURVE and not self.is_linear:
            window = _continuing(window, best.solution.windows[0], collocation.points)
        elif problem.sketch:
            window = _continuing(window, problem.sketch, collocation.points)
        elif number % 3 and not self.is_linear:
            window = yield from _from_simplest(context, window, collocation, self.sizes, ratio=2 ** (1 / number))
        for _ in range(2):  # again if the unknowns turn out far smaller than assumed
            damping, assumed = Damping(1e-6, floor=(1e-4 * self.target) ** 2, output_only=True), self.sizes
            window, history = yield from context.fit(
                window, collocation, assumed, damping, partial(_is_done, aim=self.target)
            )
            self.sizes, scales = measured(window, self.probe)
            window, self.residual = rescaled(window, scales), history[-1]
            if np.all(self.sizes > 0.3 * assumed):
                break
        solution = Solution((window,))
        try:
            estimate = context.estimate(solution)
        except SolveError:
            if self.is_linear or self.residual < SOLVED:
                raise
            return None  # singular at a curve that solves nothing, which says nothing about the problem
        assert isinstance(estimate, GridEstimate)
        if crosses_pole(problem, problem.parameter_values(), layout.positions, partial(_terms_at, window)):
            estimate = replace(estimate, relative=np.inf)
        return Trained(solution, estimate)

    def adapt(self, latest: Trained, tolerance: float) -> bool:
        assert isinstance(latest.estimate, GridEstimate)
        if self.residual <= self.target:
            self.target = max(self.residual * max(0.3 * tolerance / latest.relative, 1e-3), 1e-13)
        self.layout = self.layout.following(latest.solution, latest.estimate)
        if latest.relative < RIGHT_CURVE:
            self.start = replace(self.start, scales=latest.solution.windows[0].scales)
        else:
            self.sizes = self.first_sizes
        return self.context.budget.left > 0


def _first_scales(whole: Window, probe: np.ndarray) -> np.ndarray:
    problem = whole.problem
    if problem.sketch:
        return rms(problem.sketch.evaluate(probe, whole.value_terms))
    scales = natural_scales(whole, probe)
    if not problem.hidden:
        return scales
    # An unknown that rests in its own equation may still have to move, to meet a condition on a hidden one.
    sizes = np.maximum(rms(whole.lift(probe, whole.value_terms)), scales)
    return np.where(scales > 0, scales, np.where(sizes > 0, sizes, sizes.max() or 1.0))


def _terms_at(window: Window, x: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    return window.evaluate(x[:, None], terms)


def _from_simplest(
    context: Context, window: Window, collocation: Collocation, sizes: np.ndarray, ratio: float
) -> Training[Window]:
    """With the highest derivatives weighted heavily, the solution is the simplest curve. Follow it from there."""
    relations, points = compiled(window.problem, window.problem.equations), collocation.points
    slopes = relations.linearise(points, window.evaluate(points, relations.terms))[1]
    shares = (
        np.abs(slopes).mean(axis=1)
        * relations.term_sizes(np.where(sizes > 0, sizes, 1), window.length)[relations.columns]
    )
    orders = np.array([term.orders[0] for term in relations.terms])[relations.columns]
    stiffening = 100 * float(np.clip(np.nan_to_num(shares.max() / shares[orders == orders.max()].max()), 1, 1e8))
    while (stiffening := stiffening / ratio) > 1 and context.budget.left > 0:
        damping, eased = Damping(1e-8, floor=1e-14, output_only=True), replace(collocation, stiffening=stiffening)
        window, _ = yield from context.fit(window, eased, sizes, damping, lambda h: len(h) > 6 or h[-1] < h[0] / 300)
    return window


def _continuing(window: Window, earlier: Window | Sketch, points: np.ndarray) -> Window:
    """The window with the output weights that come nearest to an earlier round's network, or to a sketch."""
    stencil, trained = window.stencil(points, window.value_terms), window.network.counts[-1]
    units = window.weights.new_tensor(np.where(window.scales > 0, window.scales, 1))[:, None]
    wanted = (window.weights.new_tensor(earlier.evaluate(points, window.value_terms)) - stencil.offset) / units
    design = (stencil.jacobian(window.network, window.weights)[..., -trained:] / units[..., None]).flatten(0, 1)
    for cutoff in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8) if isinstance(earlier, Sketch) else (1e-8,):
        output = torch.linalg.pinv(design, rtol=cutoff) @ wanted.flatten()
        if (design @ output - wanted.flatten()).square().mean() < SKETCHED**2:
            break
    return replace(window, weights=torch.cat([window.weights[:-trained], output]))


def _is_done(history: list[float], aim: float) -> bool:
    return not history[-1] > aim or len(history) > MAX_STEPS or (len(history) > 9 and history[-1] > 0.9 * history[-4])
