"""One network on the whole domain. In rounds, its points follow the residual and it grows when progress slows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ucde.neural.context import Context, Training
from ucde.neural.error.estimate import Estimate
from ucde.neural.objective import Collocation, Rows
from ucde.neural.optimizers import Damping
from ucde.neural.relations import compiled
from ucde.neural.sampling import box_points, placed, unit_points
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.problems.problem import Relation
import os

E = lambda k, d: type(d)(os.environ.get(k, d))

DEPTH = E("PD", 2)
WIDTHS = eval(E("PW", "(12, 16, 22, 28, 36, 46)"))
STEPS_PER_ROUND = E("SR", 15)
POINTS_PER_WEIGHT = E("PP", 1.5)
POOL = 4  # candidates for each point that is kept
SIDE_SHARE = 4  # points inside for each one on a penalised side


@dataclass
class _Check:
    """The estimate costs as much as many steps, so it waits until the residual suggests that it will pass."""

    error_per_residual: float = E("EPR", 0.05)
    best: tuple[Solution, Estimate] | None = None


def refine(context: Context, whole: Window) -> Training[tuple[Solution, Estimate]]:
    problem, settings, effort = whole.problem, context.settings, context.effort
    probe = box_points(whole, 512, context.rng)
    check_finite(whole, probe)
    window = replace(whole, scales=natural_scales(whole, probe))
    sizes = np.maximum(rms(window.lift(probe, window.value_terms)), window.scales)
    widths = iter([settings.network.width] if settings.network.width else WIDTHS)
    window = _widened(context, window, next(widths), probe)
    damping, check, rates = Damping(), _Check(), list[float]()
    damping.hidden_mobility = E("PK", 1.0)
    collocation, residual = _resample(context, window, sizes, follow=False)
    kept, least, checked = window, residual, None
    while True:
        spent, aim = effort.spent, 0.7 * context.tolerance / check.error_per_residual
        window, history = yield from context.fit(
            window, collocation, sizes, damping, lambda h, aim=aim: len(h) > STEPS_PER_ROUND or h[-1] < aim / 2
        )
        if not rates:
            sizes, scales = measured(window, probe)
            window = rescaled(window, scales)
        before = least
        collocation, residual = _resample(context, window, sizes, follow=settings.collocation.adaptive)
        if residual < least or not rates:
            kept, least = window, residual
        rates.append(math.log(max(before, 1e-300) / max(least, 1e-300)))
        if os.environ.get("V"):
            print(
                f"{effort.spent:.1f}",
                window.network.sizes,
                len(collocation.points),
                f"{history[0]:.1e} {history[-1]:.1e} res {residual:.1e} damp {damping.value:.0e}",
                context.debug(window),
                flush=True,
            )
        is_last = effort.left < (effort.spent - spent) / 3 + 1e-9 or (len(rates) > 12 and sum(rates[-12:]) < 0.02)
        if (least <= aim or is_last) and kept is not checked:
            solution, checked = Solution((kept,)), kept
            estimate = context.estimate(solution)
            if os.environ.get("V"):
                print("est", estimate.relative, effort.spent)
            check.error_per_residual = estimate.relative / max(least, 1e-300)
            if check.best is None or estimate.relative < check.best[1].relative:
                check.best = solution, estimate
        if check.best and (is_last or check.best[1].relative <= context.tolerance):
            return check.best
        is_slow = len(rates) > 1 and sum(rates[-2:]) < E("SLOW", 0.7) and history[-1] > residual / 4
        if is_slow and effort.left > E("LEFT", 12) * (effort.spent - spent) and (width := next(widths, None)):
            window = _widened(context, window, width, collocation.points)
            collocation, rates[-1] = (
                _resample(context, window, sizes, follow=settings.collocation.adaptive)[0],
                math.inf,
            )


def _widened(context: Context, window: Window, width: int, points: np.ndarray) -> Window:
    """New first-layer units turn at some of the points, which crowd where the residual is."""
    rng = context.rng
    from ucde.neural.jets import streams_for

    inputs = window.inputs(points[rng.choice(len(points), width)], streams_for([(0,) * len(window.origin)]))[0]
    centres = inputs[:, : points.shape[1]]
    slopes = rng.standard_normal(centres.shape) * E("PS", 1.0)
    return context.with_network(window, [width] * (context.settings.network.depth or DEPTH), centres, slopes)


def _resample(context: Context, window: Window, sizes: np.ndarray, follow: bool) -> tuple[Collocation, float]:
    """New points, and the root-mean-square residual on a pool that training has not seen."""
    problem, settings = window.problem, context.settings
    count = settings.collocation.points or int(200 + POINTS_PER_WEIGHT * window.network.size / math.sqrt(len(sizes)))
    pool = box_points(window, POOL * count, context.rng)
    points, shares, square = _select(context, window, problem.equations, pool, count, sizes, follow)
    sides = []
    for condition in window.soft_conditions:
        along = 1 if len(problem.inputs) == 1 else count // SIDE_SHARE
        side = _select(context, window, (condition,), pool[: POOL * along], along, sizes, follow)
        weight = settings.transform.weight * E("SW", 1.0)
        sides.append((side[0], weight * side[1]))
        square += weight * side[2]
    return Collocation(points, shares, tuple(sides)), math.sqrt(square)


def _select(
    context: Context,
    window: Window,
    relations: tuple[Relation, ...],
    pool: np.ndarray,
    count: int,
    sizes: np.ndarray,
    follow: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    rows = Rows.at(window, compiled(window.problem, relations), pool, sizes, np.ones(len(pool)))
    squares = np.nan_to_num(rows.initial**2, nan=1e30, posinf=1e30).mean(axis=0)
    context.effort.spend(
        values=6 * sum(tap.inputs[..., 0].numel() for tap in rows.stencil.taps) * sum(window.network.sizes)
    )
    density = np.ones(len(pool))
    if follow and squares.any():
        size = squares ** E("RP", 0.5)
        density += size / size.mean()
    # Systematic sampling along the low-discrepancy pool. A point that is due more than once is taken once.
    chances = np.minimum(count * density / density.sum(), 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(chances)] + context.rng.random())))
    shares = chances[chosen] ** -E("IW", 0.5)
    return pool[chosen], shares / shares.sum(), float(squares.mean())
