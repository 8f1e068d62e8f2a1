"""Meshes for a PDE's linearised equation: each is finer than the last and follows its roughness, until two agree."""

from dataclasses import replace

import numpy as np

from ucde.neural.error.cells import gauss
from ucde.neural.error.field import ErrorField, grid_points, interpolate
from ucde.neural.error.slabs import TensorMesh
from ucde.neural.solution import Solution
from ucde.problems.breaks import jumps, pulses
from ucde.problems.problem import Box, Problem

# By the number of spatial axes: nodes per cell, the cells along each axis of successive meshes, and their time steps.
STEADY = {2: (4, (8, 13, 20, 30), ()), 3: (4, (2, 3, 4), ()), 4: (6, (1,), ())}
EVOLVING = {
    1: (4, (20, 40, 64, 100, 150, 220), (8, 14, 22, 32, 46, 64)),
    2: (4, (3, 5, 7), (4, 7, 10)),
    3: (4, (1, 2), (4, 6)),
}
AGREEMENT = 0.35  # of two meshes' errors, relative to the finer one's
MAX_STEPS_OUTSIDE = 4  # times those inside


def time_axis(problem: Problem) -> int | None:
    """An axis with all its conditions at one end. Of several, the one that is extrapolated."""
    one_sided = [axis for axis in range(len(problem.variables)) if problem.origin(axis) is not None]
    return min(one_sided, key=lambda axis: problem.extent[axis] == problem.domain[axis], default=None)


def reachable(problem: Problem, box: Box) -> Box:
    """The part of a box in which the conditions determine the solution: a PDE's only grows forwards in time."""
    if problem.is_ode:
        return box
    ends, time = list(problem.domain), time_axis(problem)
    if time is not None:
        low, high = problem.domain[time]
        ends[time] = (low, box[time][1]) if problem.origin(time) == low else (box[time][0], high)
    return tuple(ends)


def solve_pde_error(solution: Solution, box: Box, uncertain: np.ndarray, sizes: np.ndarray) -> ErrorField:
    problem = solution.problem
    time = time_axis(problem)
    nodes, cell_counts, step_counts = STEADY[len(box)] if time is None else EVOLVING[len(box) - 1]
    space = [axis for axis in range(len(box)) if axis != time]
    # A condition that is only penalised may disagree with its neighbour, which leaves a singular corner.
    grading = 0.3 ** np.arange(1, 1 + bool(solution.windows[0].plan.soft) * {1: 6, 2: 3}.get(len(space), 0))
    if time is not None and len(space) == 2:
        grading = grading[:1]
    edges, field, residuals = [np.array(ends) for ends in box], None, np.empty(0)
    for level, cells in enumerate(cell_counts):
        for axis in space:
            density = _density(field, residuals, axis, edges[axis], nodes) if field else np.ones(1)
            spread = _equidistributed(edges[axis], density, cells)
            graded = np.r_[
                spread[0] + (spread[1] - spread[0]) * grading, spread[-1] + (spread[-2] - spread[-1]) * grading
            ]
            edges[axis] = _with_breaks(problem, axis, np.union1d(spread, graded), uncertain)
        if time is not None:
            edges[time] = _time_edges(problem, time, box, step_counts[level], grading, uncertain)
        coarser, (field, residuals) = field, TensorMesh(solution, edges, time, nodes, uncertain, sizes).solve()
        if coarser is None:  # nothing to compare with yet
            field = replace(field, doubt=field.doubt + field.rms(field.error).reshape(-1, *[1] * len(box)))
            continue
        earlier = interpolate(coarser.grid, coarser.error, grid_points(field.grid, np.empty(0)))
        change = np.abs(earlier.reshape(field.error.shape) - field.error)
        # On a wider box the large errors far out dominate the norm, so an early agreement says little.
        if level > (box != problem.domain) and np.all(
            field.rms(change) <= AGREEMENT * field.rms(field.error) + 1e-14 * sizes
        ):
            return replace(field, doubt=field.doubt + change / 4)  # what change is left is mostly the interpolation's
        field = replace(field, doubt=field.doubt + change / 2)
    assert field is not None
    return field


def _density(field: ErrorField, residuals: np.ndarray, axis: int, edges: np.ndarray, nodes: int) -> np.ndarray:
    """The share of the next mesh that each cell gets: half by its width, half by how rough things are in it."""
    shares = np.zeros(len(edges) - 1)
    for array in (*field.error, *field.values, *residuals):
        cells = np.moveaxis(np.nan_to_num(array, posinf=0, neginf=0), axis, -1).reshape(-1, len(shares), nodes)
        rough = np.abs(cells @ gauss(nodes).roughness[-1]).max(axis=0)
        shares = np.maximum(shares, (rough / max(rough.max(), 1e-300)) ** (1 / 3))
    return np.diff(edges) / np.ptp(edges) + shares / max(shares.sum(), 1e-300)


def _equidistributed(edges: np.ndarray, shares: np.ndarray, cells: int) -> np.ndarray:
    cumulative = np.r_[0, np.cumsum(shares)]
    return np.interp(np.linspace(0, cumulative[-1], cells + 1), cumulative, edges)


def _with_breaks(problem: Problem, axis: int, edges: np.ndarray, uncertain: np.ndarray) -> np.ndarray:
    span, parameters = (edges[0], edges[-1]), problem.parameter_values(uncertain)
    breaks = np.union1d(jumps(problem, axis, *span, parameters), pulses(problem, axis, *span, parameters))
    apart = np.abs(edges[:, None] - breaks).min(axis=1, initial=np.inf) > 1e-6 * np.ptp(edges)
    return np.union1d(edges[apart], np.r_[span, breaks])


def _time_edges(
    problem: Problem, time: int, box: Box, steps: int, grading: np.ndarray, uncertain: np.ndarray
) -> np.ndarray:
    direction = 1 if problem.origin(time) == problem.domain[time][0] else -1
    (start, trained), end = problem.domain[time][::direction], box[time][::direction][1]
    width = (trained - start) / steps
    beyond = min(int(np.ceil((end - trained) / width - 1e-9)), MAX_STEPS_OUTSIDE * steps)
    early = start + width * np.r_[grading, grading[-1:] * grading[:3]]
    # Outside, the error starts small and grows fast, so the steps do too.
    outside = trained + (end - trained) / max(beyond, 1) * np.r_[0.25, 0.5, 0.75, 1.5, 0:beyond]
    edges = np.unique(np.r_[np.linspace(start, trained, steps + 1), np.clip(outside, *box[time]), end, early])
    return _with_breaks(problem, time, edges, uncertain)[::direction]
