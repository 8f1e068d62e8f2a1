"""Boundary-value ODEs: one network, whose units and points crowd where the solution turns quickly."""

from dataclasses import replace
from functools import partial

import numpy as np

from ucde.neural.context import Context, Training
from ucde.neural.error.cells import gauss
from ucde.neural.error.estimate import Estimate
from ucde.neural.objective import Collocation
from ucde.neural.optimizers import Damping
from ucde.neural.sampling import towards_ends
from ucde.neural.scaling import check_finite, measured, natural_scales, rescaled, rms
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.problems.breaks import jumps, pulses

FIRST_WIDTH, MAX_WIDTH = 40, 700
BROAD_UNITS = 12  # span the whole domain, for the smooth part of the solution
MAX_STEPS = 40
PATIENCE = 6  # rounds that may pass without halving the error
UNITS_PER_LENGTH = 4.0  # at first; each round adds a quarter
GRADE = 0.3  # how fast the local length may grow with the distance from a layer
UNITS_PER_TURN = 5.0  # how many neighbours a unit's turn spans


def solve_two_point(context: Context, whole: Window) -> Training[tuple[Solution, Estimate]]:
    problem, settings = whole.problem, context.settings
    low, high = problem.domain[0]
    breaks = np.union1d(jumps(problem, 0, low, high), pulses(problem, 0, low, high))
    positions = np.union1d(np.linspace(low, high, 65), breaks)
    probe = gauss(2).points(positions)[:, None]
    check_finite(whole, probe)
    start = replace(whole, scales=natural_scales(whole, probe))
    sizes = np.maximum(rms(start.lift(probe, start.value_terms)), start.scales)
    gaps = np.diff(np.r_[low, breaks, high])
    lengths = _graded(
        positions, np.where(np.isin(positions, breaks), np.interp(positions, np.r_[low, breaks], gaps), gaps.max())
    )
    best: tuple[Solution, Estimate] | None = None
    target, stale, units_per_length = context.tolerance, 0, UNITS_PER_LENGTH
    while True:
        # Distance counted in local lengths: units and points are evenly spread in it.
        distance = np.r_[0, np.cumsum(np.diff(positions) * 2 / (lengths[1:] + lengths[:-1]))]
        wanted = FIRST_WIDTH * (1 + len(whole.ramps) / 2) + units_per_length * (distance[-1] - 1)
        width = settings.network.width or int(min(wanted, MAX_WIDTH))
        window = _with_units(context, start, width, positions, distance)
        collocation = _collocation(context, window, positions, distance, breaks)
        for _ in range(2):
            damping = Damping(1e-6, floor=(1e-4 * target) ** 2, output_only=True)
            window, history = yield from context.fit(window, collocation, sizes, damping, partial(_is_done, aim=target))
            assumed, (sizes, scales) = sizes, measured(window, probe)
            window = rescaled(window, scales)
            if np.all(sizes > 0.3 * assumed):
                break
        solution = Solution((window,))
        estimate = context.estimate(solution)
        stale = 0 if best is None or estimate.relative < best[1].relative / 2 else stale + 1
        if best is None or estimate.relative < best[1].relative:
            best = solution, estimate
        if estimate.relative <= context.tolerance or context.effort.left <= 0 or stale >= PATIENCE:
            return best
        if history[-1] <= target:
            target = max(history[-1] * max(0.3 * context.tolerance / estimate.relative, 1e-3), 1e-13)
        nodes, needed = _local_lengths(solution, estimate)
        positions, lengths = nodes, _graded(nodes, np.minimum(needed, 2 * np.interp(nodes, positions, lengths)))
        units_per_length *= 1.25
        if estimate.relative < 0.3:
            start = replace(start, scales=scales)


def _is_done(history: list[float], aim: float) -> bool:
    return not history[-1] > aim or len(history) > MAX_STEPS or (len(history) > 9 and history[-1] > 0.9 * history[-4])


def _local_lengths(solution: Solution, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """Over what distance the solution turns, place by place. Its error shows the layers that it has missed."""
    low, high = solution.problem.domain[0]
    (nodes,) = estimate.grid
    inner = (low < nodes) & (nodes < high)
    nodes = nodes[inner]
    curves = np.nan_to_num(solution.values(nodes[:, None]).T + estimate.error[:, inner], posinf=0, neginf=0)
    curves /= np.maximum(np.ptp(curves, axis=1, keepdims=True), 1e-300)
    slopes = np.gradient(curves, nodes, axis=1)
    bends = np.abs(np.gradient(slopes, nodes, axis=1))
    # A kink is sharp although the curve hardly moves: there the slope changes by much of itself.
    rates = np.maximum(np.sqrt(bends), bends / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300) / 2).max(
        axis=0
    )
    positions = np.r_[low, nodes, high]
    return positions, 1 / np.maximum(np.interp(positions, nodes, rates), 1 / (high - low))


def _graded(positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The largest lengths below these that grow by at most `GRADE` per unit of distance."""
    slope = GRADE * (positions - positions[0])
    rising = np.minimum.accumulate(lengths - slope) + slope
    return np.minimum.accumulate((rising + slope)[::-1])[::-1] - slope


def _collocation(
    context: Context, window: Window, positions: np.ndarray, distance: np.ndarray, breaks: np.ndarray
) -> Collocation:
    scheme = gauss(3)
    cells = (context.settings.collocation.points or 2.0 * window.network.sizes[1]) // len(scheme.nodes)
    even = np.linspace(0, 1, int(cells) + 1)
    edges = np.union1d(np.interp(distance[-1] * (even + towards_ends(even)) / 2, distance, positions), breaks)
    shares = (np.diff(edges)[:, None] * scheme.weights).ravel()
    points = scheme.points(edges)[:, None]
    side = points[:1], np.full(1, context.settings.transform.weight)
    return Collocation(points, shares / shares.sum(), (side,) * len(window.soft_conditions))


def _with_units(context: Context, window: Window, width: int, positions: np.ndarray, distance: np.ndarray) -> Window:
    """Each local unit's turn spans a fixed number of its neighbours."""
    rng, inputs = context.rng, 2 * (positions - window.origin[0]) / window.length[0] - 1
    broad = min(BROAD_UNITS, width // 2)
    local = width - broad
    places, reach = distance[-1] * (np.arange(local) + rng.random(local)) / local, distance[-1] / local
    ahead, behind = np.minimum(places + reach, distance[-1]), np.maximum(places - reach, 0)
    spacing = (
        np.abs(np.interp(ahead, distance, inputs) - np.interp(behind, distance, inputs)) * reach / (ahead - behind)
    )
    centres = np.r_[np.interp(places, distance, inputs), np.linspace(-1.2, 1.2, broad)]
    slopes = (
        np.r_[1 / (UNITS_PER_TURN * spacing), np.ones(broad)]
        * rng.choice([-1, 1], width)
        * rng.uniform(0.6, 1.4, width)
    )
    return context.with_network(window, [width], centres[:, None], slopes[:, None])
