"""The default band: the global error, measured against a finer solve and refined until it meets the tolerance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from ucde.errors import SolveError
from ucde.filters.attempt import Attempt, Method
from ucde.filters.path import Path
from ucde.marginals import Array

GAIN = 1 / 20  # the check's error, relative to that of the solution it checks
MARGIN = 2  # for the check's own error
ROUNDS = 8
NEAR, FAR = 5, 41  # nodes of the check that the envelope looks across
VALLEY = 0.25  # of the nodes: a dip of the difference that is narrower than this is put down to chance
RIM_SHARE = 0.7  # of a valley's lower rim, to which it is filled
DEEPEST = 6  # times its floor, at most: between two bursts the error is truly far smaller
LOOSEST = 1e-2  # the check of a coarser solution is not to be trusted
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
    check: Path | None = None  # the finer solve

    @property
    def worst(self) -> float:
        return float(self.relative.max())


def _widths(mesh: Array) -> Array:
    """The length of the steps on both sides of each node."""
    widths = np.empty(len(mesh))
    widths[1:-1], widths[0], widths[-1] = mesh[2:] - mesh[:-2], mesh[1] - mesh[0], mesh[-1] - mesh[-2]
    return widths


def measure(attempt: Attempt, check: Attempt, domain: tuple[float, float]) -> Measured:
    mesh, values = check.path.mesh, check.path.states[:, 0]
    errors = np.abs(attempt.path(mesh) - values)
    # An unknown without derivatives can jump, and a repeated node then holds its value from before.
    repeated = np.flatnonzero(mesh[1:] == mesh[:-1])
    errors[repeated] = errors[repeated + 1]
    weights, peaks = _widths(mesh)[None], np.abs(values).max(axis=0)
    if mesh[0] < domain[0] or domain[1] < mesh[-1]:  # large values beyond the domain must not excuse errors in it
        weights = np.stack([weights[0], _widths(np.clip(mesh, *domain))])
    units, shares = np.where(peaks > 0, peaks, 1.0), weights / weights.sum(axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        error, size = (np.sqrt(shares @ np.square(array / units)) * units for array in (errors, values))
    # Relative accuracy cannot be had for an unknown that is rounding noise, or that the solution has hardly reached.
    largest = size.max(axis=1, keepdims=True)
    is_noise = (error > 1e-3 * size) & (size < 1e-12 * largest)
    size = np.maximum(size, largest * np.where(is_noise, 1.0, attempt.quiet * 1e-6) + 1e-9 * peaks + 1e-300)
    return Measured(attempt, mesh, errors, peaks, (error / size).max(axis=0), check.path)


def refine(
    method: Method, tolerance: float, domain: tuple[float, float], is_fixed: bool, tell: Callable[[Measured], None]
) -> tuple[Measured, str]:
    """The first attempt whose measured error is within the tolerance; or else the best, and why it is the best."""

    def checked(attempt: Attempt) -> tuple[Measured, Attempt]:
        attempt.spread = None
        check = method.finer(attempt, GAIN)
        check.spread = None
        measured = measure(attempt, check, domain)
        tell(measured)
        return measured, check

    tolerance = min(tolerance, LOOSEST)
    latest, check = checked(method.first(tolerance))
    previous, cause = latest, "shorter steps did not bring it within that"
    for _ in range(ROUNDS):
        if latest.worst <= tolerance or is_fixed:
            return latest, "these steps are too few to follow the solution" if latest.worst > LOST else ""
        has_stalled = previous is not latest and latest.worst > previous.worst / 2
        if has_stalled and (latest.worst < 1e-4 or latest.attempt.is_finest):
            break
        # Past the point where the solution is lost, the size of its error says little.
        gain = 0.5 * tolerance / (GAIN * min(latest.worst, 1.0))
        try:
            result = checked(check if gain > 0.5 or check.is_finest else method.finer(check, min(gain, GAIN)))
        except SolveError as error:
            if latest.worst > LOST:
                raise
            cause = str(error)
            break
        previous, (latest, check) = latest, result
    if latest.worst <= tolerance:
        return latest, ""
    # Where refining no longer helps, the check errs as much as the solution, and one difference can be small by chance.
    best, other = sorted((latest, previous), key=lambda measured: measured.worst)
    if other.worst < best.worst / GAIN:
        best.errors = np.maximum(best.errors, np.abs(best.attempt.path(best.mesh) - other.attempt.path(best.mesh)))
    return best, cause


def envelope(measured: Measured, origin: float | None) -> Array:
    """A deviation for each node: the largest error nearby, since the error's own zeros are not known exactly.

    From an `origin` outwards, the deviation stays as large as the solution once that is lost.
    """
    errors = measured.errors
    far = min(max(len(errors) // 16 * 2 + 1, NEAR), FAR)
    std = np.maximum(maximum_filter1d(errors, NEAR, axis=0), 0.1 * maximum_filter1d(errors, far, axis=0))
    # The error of a brief event is not spread over the long steps beside it.
    widths = _widths(measured.mesh)[:, None]
    np.minimum(std, maximum_filter1d(errors * widths, far, axis=0) * (4 / widths), out=std)
    std = MARGIN * _with_valleys_filled(std)
    if origin is not None and (lost := errors > LOST * measured.peaks).any():
        # Two solutions that have both left the true one may meet again by chance.
        split = measured.mesh.searchsorted(origin)
        for side in (slice(split, None), slice(split, None, -1)):
            beyond = np.logical_or.accumulate(lost[side], axis=0)
            std[side] = np.where(beyond, np.maximum(std[side], measured.peaks), std[side])
    return std


def _with_valleys_filled(levels: Array) -> Array:
    """Where the two solves cross or touch, their difference dips and the check's own error does not.

    That can last for many steps, however short they are. A level that only rises or only falls is left as it is.
    """
    width = int(VALLEY * len(levels)) | 1
    rims = minimum_filter1d(maximum_filter1d(levels, width, axis=0), width, axis=0)
    return np.clip(RIM_SHARE * rims, levels, DEEPEST * levels)
