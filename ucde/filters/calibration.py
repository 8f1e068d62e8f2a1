"""The default band: the global error, measured against a finer solve and refined until it meets the tolerance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from ucde.errors import SolveError
from ucde.filters.attempt import Attempt, Method
from ucde.marginals import Array

GAIN = 1 / 40  # the check's error, relative to that of the solution it checks
MARGIN = 2  # for the check's own error
ROUNDS = 8
NEAR, FAR = 7, 41  # nodes of the check that the envelope looks across
LOST = 0.1  # a relative error at which a solution no longer tracks the true one
EPSILON = float(np.finfo(float).eps)


@dataclass
class Measured:
    """An attempt with its error at the nodes of a finer mesh."""

    attempt: Attempt
    mesh: Array
    errors: Array  # (nodes, unknowns), absolute
    peaks: Array
    relative: Array  # root mean square of each unknown's error over that of its value

    @property
    def worst(self) -> float:
        return float(self.relative.max())


def _widths(mesh: Array) -> Array:
    """The length of the steps on both sides of each node."""
    widths = np.empty(len(mesh))
    widths[1:-1], widths[0], widths[-1] = mesh[2:] - mesh[:-2], mesh[1] - mesh[0], mesh[-1] - mesh[-2]
    return widths


def measure(attempt: Attempt, check: Attempt) -> Measured:
    mesh, values = check.path.mesh, check.path.states[:, 0]
    errors = np.abs(attempt.path(mesh) - values)
    # An unknown without derivatives can jump, and a repeated node then holds its value from before.
    repeated = np.flatnonzero(mesh[1:] == mesh[:-1])
    errors[repeated] = errors[repeated + 1]
    weights, peaks = _widths(mesh), np.abs(values).max(axis=0)
    units = np.where(peaks > 0, peaks, 1.0)
    error, size = (np.sqrt(weights @ np.square(array / units) / weights.sum()) * units for array in (errors, values))
    # Relative accuracy cannot be had for an unknown that is rounding noise, or that the solution has hardly reached.
    is_noise = (error > 1e-3 * size) & (size < 1e-12 * size.max())
    size = np.maximum(size, size.max() * np.where(is_noise, 1.0, np.where(attempt.quiet, 1e-6, 0.0)))
    return Measured(attempt, mesh, errors, peaks, error / np.maximum(size, np.finfo(float).tiny))


def refine(method: Method, tolerance: float, is_fixed: bool, tell: Callable[[Measured], None]) -> tuple[Measured, str]:
    """The first attempt whose measured error is within the tolerance; or else the best, and why it is the best."""
    attempt, history = method.first(tolerance), []
    cause = "rounding errors, or the problem's sensitivity to them, allow no better"
    for _ in range(ROUNDS):
        try:
            if attempt is None:
                attempt = method.finer(check, 0.3 * tolerance / (GAIN * history[-1].worst))
            attempt.spread = None
            check = method.finer(attempt, GAIN)
        except SolveError as error:
            if not history or history[-1].worst > LOST:
                raise
            cause = str(error)
            break
        check.spread = None
        latest = measure(attempt, check)
        tell(latest)
        if latest.worst <= tolerance or is_fixed:
            return latest, ""
        history = [*history[-1:], latest]
        if len(history) == 2 and latest.worst > history[0].worst / 2 and (latest.worst < 1e-4 or check.is_finest):
            break
        attempt = check if GAIN * latest.worst <= 0.7 * tolerance or check.is_finest else None
    # Where refining no longer helps, the check errs as much as the solution, and one difference can be small by chance.
    best = min(history, key=lambda measured: measured.worst)
    for other in history:
        if other is not best and other.worst < 100 * best.worst:
            best.errors = np.maximum(best.errors, np.abs(best.attempt.path(best.mesh) - other.attempt.path(best.mesh)))
    return best, cause


def envelope(measured: Measured, origin: float | None) -> Array:
    """A deviation for each node: the largest error nearby, since the error's own zeros are not known exactly."""
    errors = measured.errors
    std = np.maximum(maximum_filter1d(errors, NEAR, axis=0), 0.1 * maximum_filter1d(errors, FAR, axis=0))
    # The error of a brief event is not spread over the long steps beside it.
    widths = _widths(measured.mesh)[:, None]
    np.minimum(std, maximum_filter1d(errors * widths, FAR, axis=0) * (4 / widths), out=std)
    std *= MARGIN
    if origin is not None and (lost := errors > LOST * measured.peaks).any():
        # Two solutions that have both left the true one may meet again by chance.
        split = measured.mesh.searchsorted(origin)
        for side in (slice(split, None), slice(split, None, -1)):
            beyond = np.logical_or.accumulate(lost[side], axis=0)
            std[side] = np.where(beyond, np.maximum(std[side], measured.peaks), std[side])
    return std
