"""Initial-value ODEs: windows are trained one after another, each as long as its network can manage."""

from dataclasses import dataclass, replace

import numpy as np

from ucde.errors import SolveError
from ucde.neural.context import Context, Training
from ucde.neural.error.estimate import Estimate
from ucde.neural.objective import Collocation, Objective, objective_for
from ucde.neural.optimizers import Damping
from ucde.neural.sampling import box_points, unit_points
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.problems.breaks import jumps, pulses

WIDTH, DEPTH, POINTS = 32, 1, 56
BUNDLE_WIDTH, BUNDLE_DEPTH, BUNDLE_POINTS = 14, 2, 200
BUNDLE_QUIET = 0.4  # activity below which the parameters limit the fit, so that a shorter window would not help
MAX_STEPS, EASY_STEPS = 16, 8
MIN_TARGET = 3e-12  # rounding stops the residual near here
NEGLIGIBLE = 1e-6  # of an unknown's size so far: smaller values need no relative accuracy
MAX_PASSES = 5


@dataclass(frozen=True)
class _Demand:
    target: float  # of each window's residual
    floors: np.ndarray  # under the unknowns' sizes


def march(context: Context, whole: Window) -> Training[tuple[Solution, Estimate]]:
    """Local residuals cannot show how errors grow later on, so the estimate decides whether to pass again, stricter."""
    problem = whole.problem
    breaks = np.union1d(jumps(problem, 0, *problem.domain[0]), pulses(problem, 0, *problem.domain[0]))
    demand = _Demand(
        (0.3 if problem.priors else 5.0) * context.tolerance, NEGLIGIBLE * _forced_sizes(context, whole, breaks)
    )
    best: tuple[Solution, Estimate] | None = None
    for _ in range(MAX_PASSES):
        windows: list[Window] = []
        for end in problem.domain[0][::-1]:
            earlier = [w for w in best[0].windows if w.length[0] * (end - problem.start) > 0] if best else []
            try:
                windows += yield from _march_to(context, whole, end, breaks, demand, earlier)
            except SolveError:
                if best is None:
                    raise
                return best
        solution = Solution(tuple(windows))
        estimate = context.estimate(solution)
        is_stalled = bool(problem.priors and best and estimate.relative > best[1].relative / 2)
        if best is None or estimate.relative < best[1].relative:
            best = solution, estimate
        if (
            estimate.relative <= context.tolerance
            or context.effort.left <= 0
            or demand.target <= MIN_TARGET
            or is_stalled
        ):
            break
        tightening = max((0.5 if problem.priors else 0.2) * context.tolerance / estimate.relative, 1e-4)
        demand = _Demand(
            max(demand.target * tightening, MIN_TARGET), np.minimum(demand.floors, NEGLIGIBLE * estimate.sizes)
        )
    assert best is not None
    return best


def _forced_sizes(context: Context, whole: Window, breaks: np.ndarray) -> np.ndarray:
    """What a forcing will make of unknowns that start from rest. Until it arrives they have no size of their own."""
    problem = whole.problem
    if not any(equation.residual.has(problem.variable_symbols[0]) for equation in problem.equations):
        return np.zeros(len(problem.unknowns))
    points = box_points(whole, 64 + 2 * len(breaks), context.rng)
    points[: len(breaks), 0] = (breaks + np.r_[breaks[1:], problem.domain[0][1]]) / 2
    return natural_scales(whole, points) * ~whole.lift(points, whole.value_terms).any(axis=1)


def _march_to(
    context: Context, whole: Window, end: float, breaks: np.ndarray, demand: _Demand, earlier: list[Window]
) -> Training[list[Window]]:
    problem = whole.problem
    assert problem.start is not None
    position, length, failures = problem.start, end - problem.start, 0
    starts = {window.origin[0]: window for window in earlier}
    # A window may not cross a break, nor a join of the last pass, whose windows are then trained on.
    stops = np.union1d(breaks, [*starts, end])
    windows: list[Window] = []
    floors, peaks = demand.floors, []
    while position != end:
        stop = stops[stops > position][0] if end > position else stops[stops < position][-1]
        known = starts.pop(position, None)
        pieces = 1 if known else np.ceil((stop - position) / length / 1.2)
        if is_last_resort := context.effort.left <= 0 and not known:
            if earlier or abs(end - position) > 30 * abs(length):
                raise SolveError(_out_of_budget(whole, position, len(windows)))
            pieces = 1
        reach = (stop if pieces <= 1 else position + (stop - position) / pieces) - position
        frame = replace(
            whole, origin=np.array([position]), length=np.array([reach]), previous=windows[-1] if windows else None
        )
        if known:
            frame = replace(frame, scales=known.scales, network=known.network, weights=known.weights)
        window, sizes, steps = yield from _train(context, frame, demand.target, floors)
        if steps is None and not (context.effort.left <= 0 and is_last_resort):
            failures += 1
            length = reach / (2 if failures < 3 else 6)
            if abs(length) < max(1e-12 * abs(position), 1e-30 * abs(end - problem.start)):
                check_finite(frame, box_points(frame, 8, context.rng))
                raise SolveError(_collapsed(whole, position, peaks))
            continue
        windows.append(window)
        peaks.append(sizes)
        floors = np.maximum(floors, NEGLIGIBLE * sizes)
        growth = (
            1.0
            if failures or steps is None
            else 2.0
            if steps <= EASY_STEPS / 2
            else 1.3
            if steps <= EASY_STEPS
            else 1.0
        )
        length = reach * growth if pieces > 1 or abs(reach * growth) > abs(length) else length
        position, failures = stop if pieces <= 1 else position + reach, 0
    return windows


def _train(
    context: Context, window: Window, target: float, floors: np.ndarray
) -> Training[tuple[Window, np.ndarray, int | None]]:
    """The window, its unknowns' sizes, and the steps that it took, or None if it missed the target."""
    problem, settings = window.problem, context.settings
    count = settings.collocation.points or (BUNDLE_POINTS * (1 + len(problem.priors)) if problem.priors else POINTS)
    training, fresh = (_collocation(context, window, n) for n in (count, count * 3 // 2 + 1))
    damping = Damping() if problem.priors else Damping(1e-7, (0.003 * target) ** 2, 0.01, 1e-6)
    if not window.network.sizes:
        window = _with_new_network(context, window, training.points)
        sizes = np.maximum(rms(window.lift(training.points, window.value_terms)), window.scales)
    else:
        sizes = measured(window, fresh.points)[0]
    steps, aim, spent = 0, 0.7 * target, context.effort.spent

    def stop(history: list[float]) -> bool:
        left = MAX_STEPS * (3 if problem.priors else 1) - steps - len(history)
        hopeless = len(history) > 5 and history[-1] * (history[-1] / history[-3]) ** (left / 1.5) > aim
        hopeless &= not problem.priors or len(history) > 11
        return not history[-1] > aim or left <= 0 or hopeless

    for attempt in range(3):
        window, history = yield from context.fit(window, training, np.maximum(sizes, floors), damping, stop)
        steps += len(history) - 1
        if not (history[-1] <= aim or (problem.priors and np.isfinite(history[-1]))):
            break
        sizes, scales = measured(window, fresh.points)
        check = objective_for(window, fresh, np.maximum(sizes, floors))
        if check.initial <= 1.5 * target:
            return rescaled(window, scales), sizes, steps // 2 if problem.priors else steps
        if problem.priors and (history[-1] > aim or attempt == 2):
            is_enough = _is_short_enough(context, window, check, context.effort.spent - spent)
            return rescaled(window, scales), sizes, MAX_STEPS if is_enough else None
        training, fresh = fresh, _collocation(context, window, len(fresh.points) * 3 // 2)
    return window, sizes, None


def _is_short_enough(context: Context, window: Window, check: Objective, cost: float) -> bool:
    """Whether a bundle's window must do although it missed its target: a shorter one would not help, or cost too much."""
    activity, (length,) = np.linalg.norm(check.groups[0].activity), window.length
    lengths_left = (window.problem.domain[0][int(length > 0)] - window.origin[0]) / length
    is_last_affordable = 2 * lengths_left * cost > context.effort.left
    return bool(10 * check.initial < activity and (activity < BUNDLE_QUIET or is_last_affordable))


def _collocation(context: Context, window: Window, count: int) -> Collocation:
    points, shares = box_points(window, count, context.rng), np.full(count, 1 / count)
    side = (points, shares) if window.problem.priors else (points[:1], np.ones(1))
    weight = context.settings.transform.weight
    return Collocation(points, shares, tuple((side[0], weight * side[1]) for _ in window.soft_conditions))


def _with_new_network(context: Context, window: Window, points: np.ndarray) -> Window:
    problem, rng, chosen = window.problem, context.rng, context.settings.network
    width = chosen.width or (BUNDLE_WIDTH + 2 * len(problem.priors) if problem.priors else WIDTH)
    depth = chosen.depth or (BUNDLE_DEPTH if problem.priors else DEPTH)
    scales = natural_scales(window, points)
    if window.previous:
        scales = np.maximum(scales, window.previous.scales * min(1, abs(window.length[0] / window.previous.length[0])))
    if problem.priors and window.previous and window.previous.previous:
        # The flow from a state is much the same in the next window, so the hidden layers are worth keeping.
        network, weights = window.previous.network, window.previous.weights.clone()
        weights[-network.counts[-1] :] = 0
        return replace(window, scales=scales, network=network, weights=weights)
    centres = 1.1 * (2 * unit_points(width, len(problem.inputs), rng) - 1)
    slopes = rng.standard_normal(centres.shape) * 0.5
    slopes[:, 0] = rng.choice([-1, 1], width) * rng.uniform(0.5, 1.5, width) * 2.0 / (2 if problem.priors else 1)
    return context.with_network(replace(window, scales=scales), [width] * depth, centres, slopes)


def _out_of_budget(whole: Window, position: float, windows: int) -> str:
    return (
        f"the budget ran out at {whole.problem.variables[0]}={position:.6g}, after {windows} windows: the problem is too "
        "stiff or oscillates too often for a network; use `ucde solve`, or raise `budget` or `tolerance`"
    )


def _collapsed(whole: Window, position: float, peaks: list[np.ndarray]) -> str:
    problem = whole.problem
    where = f"{problem.variables[0]}={position:.6g}"
    if len(peaks) > 3 and (growing := (np.diff(peaks[-4:], axis=0) > 0.01 * peaks[-1]).all(axis=0)).any():
        name = problem.unknowns[int(growing.argmax())]
        return f"the solution blows up: {name} is unbounded near {where}; end the domain before it, or check the signs"
    return f"the equations are singular or too stiff for a network near {where}; end the domain before it, or use `ucde solve`"
