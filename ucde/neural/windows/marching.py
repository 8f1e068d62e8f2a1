"""Initial-value ODEs: windows are trained one after another, each as long as its network can manage."""

from dataclasses import dataclass, replace

import numpy as np

from ucde.errors import SolveError
from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points
from ucde.neural.loop import Adaptive, Trained
from ucde.neural.optimizers.descent import Training
from ucde.neural.scaling import check_finite, natural_scales, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.neural.windows.window_fit import BundleFitter, DeepFitter, WindowFitter
from ucde.problems.breaks import jumps, pulses
from ucde.problems.diagnoses import blow_up
from ucde.problems.initial import state_terms

MIN_TARGET = 1e-12
ROUNDING_ZONE = 1e-7  # below it, a residual that a shorter window does not lower is put down to rounding
NEGLIGIBLE = 1e-6  # of an unknown's size so far: smaller values need no relative accuracy
CRAWL = 400  # windows over which a hopeless pace is judged


@dataclass(frozen=True)
class _Pass:
    fitter: WindowFitter
    breaks: np.ndarray
    target: float  # of each window's residual
    floors: np.ndarray  # under the unknowns' sizes


class Marching(Adaptive[Trained]):
    """Each round is a pass over the domain, stricter than the last."""

    def __init__(self, context: Context, whole: Window) -> None:
        problem, is_deep = whole.problem, (context.settings.patches.depth or 1) > 1
        fitter = (BundleFitter if problem.priors else DeepFitter if is_deep else WindowFitter)(context)
        breaks = np.union1d(jumps(problem, 0, *problem.domain[0]), pulses(problem, 0, *problem.domain[0]))
        floors = NEGLIGIBLE * _expected_sizes(context, whole, breaks)
        self.context, self.whole, self.patience = context, whole, fitter.patience
        self.plan = _Pass(fitter, breaks, fitter.first_target * context.tolerance, floors)

    def fit(self, best: Trained | None) -> Training[Trained]:
        problem, windows = self.whole.problem, list[Window]()
        assert problem.start is not None
        for end in problem.domain[0][::-1]:
            earlier = [w for w in best.solution.windows if w.length[0] * (end - problem.start) > 0] if best else []
            windows += yield from _march_to(self.whole, end, self.plan, earlier)
        solution = Solution(tuple(windows))
        return Trained(solution, self.context.estimate(solution))

    def adapt(self, latest: Trained, tolerance: float) -> bool:
        plan = self.plan
        target = max(plan.target * max(plan.fitter.tightening * tolerance / latest.relative, 1e-4), MIN_TARGET)
        self.plan = replace(plan, target=target, floors=np.minimum(plan.floors, NEGLIGIBLE * latest.estimate.sizes))
        return self.context.budget.left > 0 and plan.target > MIN_TARGET


def _expected_sizes(context: Context, whole: Window, breaks: np.ndarray) -> np.ndarray:
    """What will become of unknowns that start from rest, and until then have no size of their own.

    The balance of terms can overshoot by far, so the other unknowns cap it. Too small a value only costs time.
    """
    points = box_points(whole, 64 + 2 * len(breaks), context.rng)
    points[: len(breaks), 0] = (breaks + np.r_[breaks[1:], whole.problem.domain[0][1]]) / 2
    sizes = rms(whole.lift(points, whole.value_terms))
    return sizes * 0 if sizes.all() else np.minimum(natural_scales(whole, points), sizes.max() or np.inf) * (sizes == 0)


def _march_to(whole: Window, end: float, plan: _Pass, earlier: list[Window]) -> Training[list[Window]]:
    problem, context = whole.problem, plan.fitter.context
    assert problem.start is not None
    position, length = problem.start, end - problem.start
    starts = {window.origin[0]: window for window in earlier}
    # A window may not cross a break, nor a join of the last pass, whose windows are then trained on.
    stops = np.union1d(plan.breaks, [*starts, end])
    windows, misses = list[Window](), list[float]()
    floors, target = plan.floors, plan.target
    while position != end:
        stop = stops[stops > position][0] if end > position else stops[stops < position][-1]
        known = starts.pop(position, None)
        is_last_resort = context.budget.left <= 0
        pace = abs(position - windows[-CRAWL].origin[0]) / CRAWL if len(windows) >= CRAWL else np.inf
        if abs(end - position) > 1e6 * pace or (is_last_resort and (earlier or abs(end - position) > 30 * abs(length))):
            raise SolveError(_out_of_budget(whole, position, len(windows)))
        pieces = 1 if known or is_last_resort else np.ceil((stop - position) / length / 1.2)
        reached = stop if pieces <= 1 else position + (stop - position) / pieces
        reach, previous = reached - position, windows[-1] if windows else None
        frame = replace(known or whole, origin=np.array([position]), length=np.array([reach]), previous=previous)
        fit = yield from plan.fitter.fit(frame, target, floors)
        if misses and misses[-1] / 3 < fit.residual < ROUNDING_ZONE:
            target, fit = max(target, 2 * fit.residual), replace(fit, is_accepted=True)
        if not (fit.is_accepted or is_last_resort):
            misses.append(fit.residual)
            length = reach / (2 if len(misses) < 3 else 6)
            if abs(length) < max(1e-12 * abs(position), 1e-30 * abs(end - problem.start)):
                check_finite(frame, box_points(frame, 8, context.rng))
                raise SolveError(_collapsed(whole, position, windows))
            continue
        windows.append(fit.window)
        growth = 1.0 if misses or fit.steps_used > 0.5 else 1.3 if fit.steps_used > 0.25 else 2.0
        if pieces > 1 or abs(reach * growth) > abs(length):  # a window that a break cut short says little
            length = reach * growth
        floors, target = np.maximum(floors, NEGLIGIBLE * fit.sizes), max(0.8 * target, plan.target)
        position, misses = reached, []
    return windows


def _out_of_budget(whole: Window, position: float, windows: int) -> str:
    return (
        f"the budget will not reach the end: {windows} windows came only to {whole.problem.variables[0]}="
        f"{position:.6g}; use `ucde solve` or raise `budget`, and give a `guess` if the equations leave a slope open"
    )


def _collapsed(whole: Window, position: float, windows: list[Window]) -> str:
    problem, recent = whole.problem, windows[-CRAWL:]
    medians = [problem.parameters[name] for name in problem.priors]
    lengths = np.array([window.length[0] for window in recent])
    states = [w.evaluate(np.array([[*w.origin + w.length, *medians]]), state_terms(problem))[:, 0] for w in recent]
    place = f"{problem.variables[0]}={position:.6g}"
    remedy = "stop before it" if windows else "start later, give a `guess` of the slope"
    return blow_up(problem, problem.parameter_values(), position, place, lengths, np.array(states)) or (
        f"training did not converge on any window from {place}, however short; look for a singular point or a sharp "
        f"turn there, and {remedy}, or use `ucde solve`"
    )
