"""From an ODE's error on a grid to a band, and to one figure for the whole solution."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from ucde.errors import SolveError
from ucde.neural.error.base import Estimate
from ucde.neural.error.field import SINGULAR_RESPONSE, ErrorField, interpolate
from ucde.neural.error.ode import Linearisation, solve_ode_error
from ucde.neural.error.signed import CellPolynomials
from ucde.neural.kernels.error import KernelLinearisation
from ucde.neural.solution import Solution
from ucde.posterior import State
from ucde.problems.diagnoses import singular_linearisation
from ucde.problems.problem import Box, Problem
from ucde.problems.symbols import Term
from ucde.signed_error import SignedError

REACH = 3  # nodes on each side over which the envelope takes its maximum
ROUNDING = 1e-15
NONLINEAR_SHARE = 0.15  # of the second-order part in the error, at which the linearisation has failed


@dataclass(frozen=True)
class GridEstimate(Estimate):
    """`deviation` and `error` are (unknowns, *grid)."""

    grid: list[np.ndarray]
    deviation: np.ndarray
    error: np.ndarray
    relative: float  # the L2 error of the worst unknown, over that unknown's size
    sizes: np.ndarray
    signed: CellPolynomials | None = None  # None where the band is infinite, and in a run from before it was kept

    def deviation_at(self, points: np.ndarray) -> np.ndarray:
        return interpolate(self.grid, self.deviation, points).T

    def error_at(self, points: np.ndarray) -> np.ndarray:
        return interpolate(self.grid, self.error, points).T

    def draws(self, points: np.ndarray, terms: Sequence[Term], scores: np.ndarray) -> np.ndarray | None:
        if not (signed := self.signed):
            return None
        meshes = [np.union1d(nodes, edges[[0, -1]]) for nodes, edges in zip(signed.grid, signed.edges)]
        return SignedError(signed.at, self.deviation_at, meshes).draws(points, terms, scores) * signed.rim_factors(
            points, terms
        )

    @property
    def joins(self) -> list[np.ndarray]:
        return self.signed.edges if self.signed else self.grid

    def state(self) -> State:
        return {**vars(self), "signed": self.signed and asdict(self.signed)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**{**state, "signed": CellPolynomials(**state["signed"]) if state.get("signed") else None})


def estimate_ode_error(solution: Solution, box: Box | None = None, uncertain: np.ndarray | None = None) -> GridEstimate:
    """On the domain or a wider box, at the given values of the uncertain parameters."""
    problem = solution.problem
    box, uncertain = box or problem.domain, np.empty(0) if uncertain is None else uncertain
    scales = problem.pooled(np.max([window.scales for window in solution.windows], axis=0))
    typical = np.where(scales > 0, scales, scales.max() or 1.0)
    try:
        with np.errstate(all="ignore"):
            field = solve_ode_error(
                solution, *box[0], uncertain, typical, KernelLinearisation if problem.kernels else Linearisation
            )
    except SolveError:
        raise
    except (RuntimeError, np.linalg.LinAlgError):  # an exactly singular matrix
        raise SolveError(singular_linearisation(problem)) from None
    if box == problem.domain and field.response > SINGULAR_RESPONSE:
        raise SolveError(singular_linearisation(problem))
    with np.errstate(all="ignore"):
        bound = np.nan_to_num(_bound(field, problem, box != problem.domain), nan=np.inf, posinf=np.inf)
        sizes = problem.pooled(field.rms(field.values))
        relative = np.nan_to_num(field.rms(bound) / np.maximum(sizes, 1e-9 * typical), nan=np.inf, posinf=np.inf).max()
    envelope = ndimage.maximum_filter(
        bound + ROUNDING * np.abs(field.values), [1] + [2 * REACH + 1] * len(box), mode="nearest"
    )
    # This irons out the nodes' uneven spacing. A mean of those maxima is still above the bound.
    envelope = ndimage.convolve1d(envelope, np.full(2 * REACH + 1, 1 / (2 * REACH + 1)), mode="nearest")
    grid, deviation, error = _with_pins(
        solution, field.grid, np.nan_to_num(envelope, nan=np.inf, posinf=np.inf), field.error
    )
    terms = np.array([(term.unknown, *term.orders) for term in field.terms])
    signed = CellPolynomials(list(map(np.sort, field.edges)), field.grid, terms, field.derivatives)
    return GridEstimate(grid, deviation, error, float(relative), sizes, signed)


def _bound(field: ErrorField, problem: Problem, is_wider: bool) -> np.ndarray:
    first, second = np.abs(field.error), np.abs(field.second_order)
    if is_wider:  # a second-order part that opposes a large error holds it back, and says little of its size
        second = np.where(field.error * field.second_order < 0, np.minimum(second, first), second)
    bound = first + second + field.doubt
    if not is_wider:  # a sizeable error with a sizeable second-order part may be only the first step of many
        errors, seconds = field.rms(first), field.rms(second)
        if np.any((seconds > NONLINEAR_SHARE * errors) & (errors > 1e-3 * field.rms(field.values))):
            bound *= 4
    (nodes,), (low, high) = field.grid, problem.domain[0]
    trained = field.values[:, (low <= nodes) & (nodes <= high)]
    for outwards in (np.flatnonzero(nodes > high), np.flatnonzero(nodes < low)[::-1]):
        parts = (part[:, outwards] for part in (field.values, field.error, field.second_order))
        bound[:, outwards] = np.maximum(bound[:, outwards], _past_linearity(trained, *parts))
    return bound


def _past_linearity(trained: np.ndarray, values: np.ndarray, error: np.ndarray, second_order: np.ndarray) -> np.ndarray:
    """A floor under the band outside the domain, where errors outgrow the linearisation. Arrays run outwards."""
    lowest, highest = trained.min(axis=1, keepdims=True), trained.max(axis=1, keepdims=True)
    first, second = (np.abs(part) / np.maximum(highest - lowest, 1e-300) for part in (error, second_order))
    # From where it fails, the solution may be at least anywhere that it has been.
    allowed = np.clip(NONLINEAR_SHARE * np.maximum.accumulate(first, axis=1), 0.01, 0.05)
    lost = np.logical_or.accumulate(~(second <= allowed).all(axis=0))
    anywhere = np.where(lost, np.maximum(values - lowest, highest - values) / 1.5, 0)
    # A nonlinearity that only feeds the error, as it leaves that range, sums like a geometric series, to a blow-up.
    # Its later ratios are larger than the first, hence the margin.
    ratio = np.nan_to_num(second_order / error)
    feeding = (ratio > 0) & (np.diff(first, prepend=0) > 0) & ((values + error > highest) | (values + error < lowest))
    escaping = np.logical_and.accumulate(feeding | (first < 0.05), axis=1) & (first >= 0.05)
    series = np.where(escaping, np.abs(error) / np.maximum(1 - 1.3 * ratio, 0), 0)
    return np.where(np.logical_or.accumulate(np.isinf(series).any(axis=0)), np.inf, np.maximum(anywhere, series))


def _with_pins(
    solution: Solution, grid: list[np.ndarray], deviation: np.ndarray, error: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Add the places where a value is prescribed to the grid, and make the band vanish there."""
    grid, pins = list(grid), solution.plan.pinned
    for axis, nodes in enumerate(grid):
        grid[axis] = np.union1d(nodes, [place.position for _, place in pins if place.axis == axis])
        nearest = np.minimum(np.searchsorted(nodes, grid[axis]), len(nodes) - 1)
        deviation, error = deviation.take(nearest, axis + 1), error.take(nearest, axis + 1)
    for unknown, place in pins:
        for array in (deviation, error):
            np.moveaxis(array[unknown], place.axis, 0)[grid[place.axis] == place.position] = 0
    return grid, deviation, error
