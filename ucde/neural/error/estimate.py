"""From the error on a grid to a band, and to one figure for the whole solution."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from ucde.errors import SolveError
from ucde.neural.error.field import SINGULAR_RESPONSE, ErrorField, interpolate
from ucde.neural.error.ode import solve_ode_error
from ucde.neural.error.pde import solve_pde_error
from ucde.neural.solution import Solution
from ucde.posterior import State
from ucde.problems.problem import Box, Problem

REACH = 3  # nodes on each side over which the envelope takes its maximum
ROUNDING = 1e-15
NONLINEAR_SHARE = 0.15  # of the second-order part in the error, at which the linearisation has failed
UNDETERMINED = (
    "the conditions do not determine a unique solution: a multiple of some mode can be added freely, as at a "
    "resonance or with only derivatives prescribed; change a condition or a parameter"
)


@dataclass(frozen=True)
class Estimate:
    """`deviation` and `error` are (unknowns, *grid)."""

    grid: list[np.ndarray]
    deviation: np.ndarray
    error: np.ndarray
    relative: float  # the L2 error of the worst unknown, over that unknown's size
    sizes: np.ndarray
    mesh: np.ndarray  # the edges along the first axis

    def deviation_at(self, points: np.ndarray) -> np.ndarray:
        return interpolate(self.grid, self.deviation, points).T

    def error_at(self, points: np.ndarray) -> np.ndarray:
        return interpolate(self.grid, self.error, points).T

    def state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**state)


def estimate_error(solution: Solution, box: Box | None = None, uncertain: np.ndarray | None = None) -> Estimate:
    """On the domain or a wider box, at the given values of the uncertain parameters."""
    problem = solution.problem
    box, uncertain = box or problem.domain, np.empty(0) if uncertain is None else uncertain
    scales = np.max([window.scales for window in solution.windows], axis=0)
    typical = np.where(scales > 0, scales, scales.max() or 1.0)
    try:
        with np.errstate(all="ignore"):
            if problem.is_ode:
                field, mesh = solve_ode_error(solution, *box[0], uncertain, typical)
            else:
                field, mesh = solve_pde_error(solution, box, uncertain, typical)
    except (RuntimeError, np.linalg.LinAlgError):  # an exactly singular matrix
        raise SolveError(UNDETERMINED) from None
    if box == problem.domain and field.response > SINGULAR_RESPONSE:
        raise SolveError(UNDETERMINED)
    with np.errstate(all="ignore"):
        bound = np.nan_to_num(_bound(field, problem), nan=np.inf, posinf=np.inf)
        sizes = field.rms(field.values)
        relative = np.nan_to_num(field.rms(bound) / np.maximum(sizes, 1e-9 * typical), nan=np.inf, posinf=np.inf).max()
    envelope = ndimage.maximum_filter(
        bound + ROUNDING * np.abs(field.values), [1] + [2 * REACH + 1] * len(box), mode="nearest"
    )
    grid, deviation, error = _with_pins(
        solution, field.grid, np.nan_to_num(envelope, nan=np.inf, posinf=np.inf), field.error
    )
    return Estimate(grid, deviation, error, float(relative), sizes, mesh)


def _bound(field: ErrorField, problem: Problem) -> np.ndarray:
    first, second = np.abs(field.error), np.abs(field.second_order)
    # A second-order part that opposes a large error is a nonlinearity that holds it back, and says little of its size.
    second = np.where(field.error * field.second_order < 0, np.minimum(second, first), second)
    bound = first + second + field.doubt
    return np.maximum(bound, _once_lost(field, problem)) if problem.is_ode else bound


def _once_lost(field: ErrorField, problem: Problem) -> np.ndarray:
    """Outwards from where the linearisation fails, the solution may be at least anywhere that it has been."""
    (nodes,), (low, high) = field.grid, problem.domain[0]
    trained = field.values[:, (low <= nodes) & (nodes <= high)]
    ranges = np.maximum(np.ptp(trained, axis=1, keepdims=True), 1e-300)
    first, second = (np.abs(part / ranges).max(axis=0) for part in (field.error, field.second_order))
    failed = ~(second <= np.maximum(NONLINEAR_SHARE * first, 0.01))
    lost = (
        np.logical_or.accumulate(failed & (nodes > high))
        | np.logical_or.accumulate((failed & (nodes < low))[::-1])[::-1]
    )
    farthest = np.maximum(
        field.values - trained.min(axis=1, keepdims=True), trained.max(axis=1, keepdims=True) - field.values
    )
    return np.where(lost, farthest / 1.5, 0)


def _with_pins(
    solution: Solution, grid: list[np.ndarray], deviation: np.ndarray, error: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Add the places where a value is prescribed to the grid, and make the band vanish there."""
    grid, pins = list(grid), solution.windows[0].pinned()
    for axis, nodes in enumerate(grid):
        grid[axis] = np.union1d(nodes, [place.position for _, place in pins if place.axis == axis])
        nearest = np.minimum(np.searchsorted(nodes, grid[axis]), len(nodes) - 1)
        deviation, error = deviation.take(nearest, axis + 1), error.take(nearest, axis + 1)
    for unknown, place in pins:
        for array in (deviation, error):
            np.moveaxis(array[unknown], place.axis, 0)[grid[place.axis] == place.position] = 0
    return grid, deviation, error
