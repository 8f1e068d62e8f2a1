"""A state carried to other times by SciPy: an explicit method of order 8, or LSODA where the problem is stiff."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.integrate import DOP853, LSODA, DenseOutput, OdeSolver

from ucde.evaluation.first_order import MAX_WORK, FirstOrder, NoReference
from ucde.marginals import Array
from ucde.problems.crossings import MAX_ROUNDS, has_crossings, with_stops

ROUGH, TIGHTEST = 1e-6, 1e-13
ROUGH_SHARE = 0.1  # of the work allowed
REPEATS = 3  # times the work allowed, for all passes together

Steps = list[tuple[float, DenseOutput]]  # each in the distance from its own origin


@dataclass(frozen=True)
class Scheme:
    """Errors in a component count relative to its value, or to its `floor` if that is larger."""

    method: type[OdeSolver]
    tolerance: float
    floor: Array


def carry_twice(system: FirstOrder, start: float, states: Sequence[Array], times: Array) -> list[Array]:
    """A good and a better solution, from a good and a better state. NaN where they could not get to.

    `times` lie on one side of `start` and lead away from it.
    """
    scheme = _explore(system, start, states[-1], times)
    schemes = [replace(scheme, tolerance=tolerance) for tolerance in (10 * TIGHTEST, TIGHTEST)]
    return [_carry(system, start, state, times, scheme) for state, scheme in zip(states, schemes)]


def _explore(system: FirstOrder, start: float, state: Array, times: Array) -> Scheme:
    """Rough passes find the method that gets furthest, and the size of each component that starts at zero."""
    first = np.abs(state)
    largest = np.full(len(state), first.max() or 1.0)
    relative = np.where(first > 0, first, 1e-20 * largest)
    attempts = []
    # Rounding noise in a component that should stay zero stalls relative control, hence the second floor.
    for scheme in (Scheme(method, ROUGH, floor) for floor in (relative, largest) for method in (DOP853, LSODA)):
        attempts.append((scheme, _carry(system, start, state, times, scheme, ROUGH_SHARE)))
        if np.isfinite(attempts[-1][1]).all():
            break
    scheme, rough = max(attempts, key=lambda attempt: np.isfinite(attempt[1]).sum())
    if scheme.floor is largest:
        return scheme
    # Early sizes, since an error made while a solution is still small grows with it.
    peaks = np.fmax.accumulate(np.abs(np.c_[first, rough]), axis=1)
    early = [max(np.quantile(peak[peak > 0], 0.1), 1e-12 * peak[-1]) if peak[-1] else largest[0] for peak in peaks]
    return replace(scheme, floor=1e-2 * np.where(first > 0, first, early))


def _carry(system: FirstOrder, start: float, state: Array, times: Array, scheme: Scheme, share: float = 1) -> Array:
    """Again and again, with stops inside the features that the steps passed over. NaN from one that remains."""
    direction, forced, work = np.sign(times[-1] - start), np.empty(0), 0.0
    for _ in range(MAX_ROUNDS):
        system.restart(share)
        states, steps = _pass(system, start, state, times, scheme, forced)
        work += share - system.work_left / MAX_WORK
        mesh = np.unique([start, *(origin + direction * step.t for origin, step in steps)])
        if not len(missed := system.missed(mesh, partial(_states_at, steps, direction))):
            return states
        if work > REPEATS * share:
            break
        forced = with_stops(forced, missed, start)
    trusted = (direction * mesh)[direction * mesh < (direction * missed).min()].max()
    return np.where(direction * times <= trusted, states, np.nan)


def _pass(
    system: FirstOrder, start: float, state: Array, times: Array, scheme: Scheme, forced: Array
) -> tuple[Array, Steps]:
    states, steps = np.full((len(state), len(times)), np.nan), []
    direction, done = np.sign(times[-1] - start), 0
    breaks = np.union1d(system.breaks(*sorted((start, times[-1]))), forced)
    ends = [start, *(breaks if direction > 0 else breaks[::-1]), times[-1]]
    with suppress(NoReference):
        for origin, end in zip(ends, ends[1:]):
            solver = _stretch(system, origin, end, state, scheme)
            distances = direction * (times - origin)
            while solver.status == "running":
                solver.step()
                if solver.status == "failed" or solver.t == solver.t_old or not np.isfinite(solver.y).all():
                    raise NoReference
                if has_crossings(system.problem):
                    steps.append((origin, solver.dense_output()))
                if done < len(times) and distances[done] <= solver.t:
                    reached = int(np.searchsorted(distances, solver.t, side="right"))
                    states[:, done:reached] = solver.dense_output()(distances[done:reached])
                    done = reached
            state = solver.y
    return states, steps


def _states_at(steps: Steps, direction: float, times: Array) -> Array:
    ends = [direction * origin + step.t for origin, step in steps]
    holders = np.searchsorted(ends[:-1], direction * times)
    order = np.argsort(holders, kind="stable")
    used, firsts = np.unique(holders[order], return_index=True)
    groups = zip(used, np.split(times[order], firsts[1:]))
    return np.hstack([steps[i][1](direction * (t - steps[i][0])) for i, t in groups])[:, np.argsort(order)]


def _stretch(system: FirstOrder, origin: float, end: float, state: Array, scheme: Scheme) -> OdeSolver:
    """In the distance from `origin`, where the first steps can be as small as they like.

    The slope is never taken at an end, where it may jump or be singular. The margin follows the tolerance, so that
    two tolerances disagree if it matters.
    """
    direction, length = np.sign(end - origin), abs(end - origin)
    widening = min(scheme.tolerance / TIGHTEST, 10)
    near, far = (widening * max(8 * np.spacing(abs(x)), 1e-26 * length) for x in (origin, end))

    def slope(distance: float, state: Array) -> Array:
        return direction * system.slope(origin + direction * min(max(distance, near), length - far), state)

    first_step = None if np.isfinite(system.slope(origin, state)).all() else near
    tolerances = {"rtol": scheme.tolerance, "atol": scheme.tolerance * scheme.floor}
    return scheme.method(slope, 0.0, state, length, first_step=first_step, **tolerances)
