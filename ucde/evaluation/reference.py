"""The solution that a result is scored against: the file's `exact`, or else SciPy's where that can be trusted."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import maximum_filter1d

from ucde.evaluation.first_order import FirstOrder, NoReference
from ucde.evaluation.initial_value import TIGHTEST, carry_twice
from ucde.evaluation.two_point import States, TwoPoint
from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.breaks import jumps
from ucde.problems.exact import exact_solution
from ucde.problems.initial import initial_state

ROUNDING = 1e-14  # the accuracy of a formula, relative to its largest value
TRUSTED = 1e-6  # two numerical solutions must agree this well, relative to the unknown's size
NEIGHBOURS = 25
MOST_BREAKS = 4_000  # the work allowed pays for no more restarts, and a reference on part of the domain scores nothing

# Points to (values, their accuracy), both (points, unknowns). A value that is not known is NaN.
Reference = Callable[[Array], tuple[Array, Array]]


def reference_solution(source: Mapping[str, Any], posterior: Posterior) -> Reference | None:
    """The posterior only tells which solution is meant, where there are several, and where to look for pulses."""
    problem = posterior.problem
    if problem.priors:
        return None
    formulas = exact_solution(source, problem)
    numerical = problem.is_ode and not problem.kernels and len(formulas) < len(problem.shown)
    if not formulas and not numerical:
        return None

    def reference(points: Array) -> tuple[Array, Array]:
        values, accuracy = np.full((2, len(points), len(problem.unknowns)), np.nan)
        if numerical:
            with suppress(NoReference), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                times, (low, high) = points[:, 0], problem.domain[0]
                values, accuracy = _agreed(*_two_solutions(posterior, times), (low <= times) & (times <= high))
        for unknown, formula in formulas.items():
            column = formula(points)
            values[:, unknown] = np.where(np.isfinite(column), column, np.nan)
            accuracy[:, unknown] = ROUNDING * np.nanmax(np.abs(values[:, unknown]), initial=0)
        return values, accuracy

    return reference


def _two_solutions(posterior: Posterior, times: Array) -> tuple[Array, Array]:
    """A good solution and a better one, at increasing times."""
    problem, system = posterior.problem, FirstOrder(posterior.problem)
    if len(jumps(problem, 0, *problem.domain[0])) > MOST_BREAKS:
        raise NoReference
    guess = _as_states(posterior, system)
    system.probe(guess)
    inner: list[States]
    if problem.start is None:
        two_point = TwoPoint(system, guess)
        low, high, inner = two_point.edges[0], two_point.edges[-1], list(two_point.solutions())
    else:
        state = initial_state(problem)
        low, high, inner = problem.start, problem.start, [lambda t: np.tile(state[:, None], len(t))] * 2
    solutions = [states_at(np.clip(times, low, high)) for states_at in inner]
    for start, rows in ((low, np.flatnonzero(times < low)[::-1]), (high, np.flatnonzero(times > high))):
        if len(rows):
            states = [states_at(np.array([start]))[:, 0] for states_at in inner]
            for solution, carried in zip(solutions, carry_twice(system, start, states, times[rows])):
                solution[:, rows] = carried
    system.restart()
    good, better = (system.unknowns(times, solution).T for solution in solutions)
    return good, better


def _as_states(posterior: Posterior, system: FirstOrder) -> States:
    """The posterior's mean with its derivatives. An implicit equation is set to follow the same branch."""
    problem = posterior.problem
    times = np.linspace(*problem.domain[0], 401)
    mean = posterior.marginals(times[:, None]).mean
    spline = make_interp_spline(times, np.nan_to_num(mean), k=max(5, int(problem.orders.max()) + 1))
    anchor = times[0] if problem.start is None else problem.start
    system.first_branch = np.array([spline(anchor, term.orders[0])[term.unknown] for term in system.highest])
    system.restart()
    return lambda t: np.array([spline(t, term.orders[0])[:, term.unknown] for term in system.terms])


def _agreed(rough: Array, fine: Array, inside: Array) -> tuple[Array, Array]:
    """Their difference, widened over its neighbours so that a chance crossing does not count as agreement."""
    difference = np.abs(rough - fine)
    known = np.isfinite(difference)
    size = maximum_filter1d(np.where(known, np.abs(fine), 0), NEIGHBOURS, axis=0)
    accuracy = maximum_filter1d(np.where(known, difference, 0), NEIGHBOURS, axis=0) + TIGHTEST * size
    typical = size[inside].mean(axis=0)
    typical = np.maximum(typical, 1e-6 * typical.max())
    return np.where(known & (accuracy <= TRUSTED * np.maximum(size, typical)), fine, np.nan), accuracy
