"""Where iterations start: the curve for a two-point problem, and the branch of an implicit equation."""

import numpy as np
from numpy.polynomial import polynomial

from ucde.errors import SolveError
from ucde.filters.conditions import Conditions
from ucde.filters.iterated import units_of
from ucde.filters.kernels.interpreter import Tape
from ucde.filters.path import Path
from ucde.filters.prior import factorials
from ucde.marginals import Array
from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

MET = 1e-9  # a condition's residual, relative to its terms


def first_guess(
    problem: Problem, conditions: Conditions, tape: Tape, parameters: Array, mesh: Array, order: int
) -> Path:
    """The problem's guess or zero, plus the polynomials of the least degree with which that meets the conditions."""
    equations, units, span = conditions.equations, units_of(mesh), mesh[-1] - mesh[0]
    states = np.zeros((len(mesh), order + 1, equations.size))
    for unknown in range(equations.size) if problem.sketch else problem.guess:
        for j, values in enumerate(_guessed(problem, unknown, parameters, mesh)[: order + 1]):
            states[:, j, unknown] = values * units**j / factorials(order + 1)[j]
    if problem.sketch:  # its high derivatives are rough, and to mend their conditions would spoil its values
        return Path(mesh, units, states)
    nodes, orders = mesh.searchsorted(conditions.positions), conditions.levels - equations.shifts[conditions.unknowns]
    offsets = states[nodes, orders, conditions.unknowns] * factorials(order + 1)[orders] / units[nodes] ** orders
    # What each power of (x - low) / span, for each unknown, adds to each term of the conditions.
    powers = np.arange(len(conditions.relations) + orders.max() + 1)
    lowered, sizes = np.maximum(powers - orders[:, None], 0), factorials(len(powers))
    slopes = (powers >= orders[:, None]) * sizes / sizes[lowered] / span ** orders[:, None]
    basis = np.zeros((len(orders), len(powers), equations.size))
    basis[np.arange(len(orders)), :, conditions.unknowns] = slopes * ((mesh[nodes, None] - mesh[0]) / span) ** lowered
    coefficients = _simplest(conditions, tape, basis, offsets)
    for j in range(min(order + 1, len(coefficients))):
        states[:, j] += polynomial.polyval((mesh - mesh[0]) / span, coefficients).T * (units[:, None] / span) ** j
        coefficients = polynomial.polyder(coefficients) / (j + 1)
    return Path(mesh, units, states)


def guessed_highest(problem: Problem, parameters: Array) -> Array:
    """Each unknown's highest derivative at the start, by the file's guess; zero where that says nothing."""
    highest, symbols = np.zeros(len(problem.unknowns)), [*problem.variable_symbols, *problem.parameter_symbols]
    for unknown, guess in problem.guess.items():
        derivative = guess.diff(symbols[0], int(problem.orders[unknown, 0]))
        highest[unknown] = evaluate([derivative], symbols, [problem.start, *parameters])[0]
    return np.where(np.isfinite(highest), highest, 0)


def _guessed(problem: Problem, unknown: int, parameters: Array, mesh: Array) -> list[Array]:
    """The guess and its derivatives on the mesh, through a spline so that a kink does no harm."""
    from scipy.interpolate import make_interp_spline  # slow to import, and few problems have a guess

    nodes, symbols = np.unique(mesh), [*problem.variable_symbols, *problem.parameter_symbols]
    if problem.sketch:
        (values,) = problem.sketch.evaluate(nodes[:, None], [Term(unknown, (0,))])
    else:
        values = evaluate([problem.guess[unknown]], symbols, [nodes, *parameters])[:, 0]
    if not np.isfinite(values).all():
        raise SolveError(f"guess.{problem.unknowns[unknown]}: it is not finite everywhere in the domain")
    spline = make_interp_spline(nodes, values, min(5, len(nodes) - 1))
    return [spline(mesh, j) for j in range(spline.k + 1)]


def _simplest(conditions: Conditions, tape: Tape, basis: Array, offsets: Array) -> Array:
    """Coefficients as (powers, unknowns), or the best fit if no polynomial meets the conditions."""
    best, least = np.zeros(basis.shape[1:]), np.inf
    for count in range(1, basis.shape[1] + 1):
        for constant in (0.0, 1.0):  # a nonlinear condition may be flat or undefined at zero
            coefficients = np.zeros_like(best)
            coefficients[0] = constant
            misfit = _fit(conditions, tape, basis[:, :count].reshape(len(basis), -1), offsets, coefficients[:count])
            if misfit < MET:
                return coefficients
            if misfit < least / 2:
                best, least = coefficients, misfit
    return best


def _fit(conditions: Conditions, tape: Tape, basis: Array, offsets: Array, coefficients: Array) -> float:
    """Gauss-Newton in place. Returns the worst residual, relative to the size of its own terms."""
    misfit, flat = np.inf, coefficients.reshape(-1)
    for _ in range(30):
        residuals, slopes = conditions.linearised(tape, offsets + basis @ flat)
        matrix = slopes @ basis
        if not np.isfinite(residuals).all() or not np.isfinite(matrix).all():
            return np.inf
        norms = np.abs(matrix).max(axis=1)
        norms[norms == 0] = 1
        terms = np.abs(slopes) @ (np.abs(offsets) + np.abs(basis) @ np.abs(flat)) + 1e-6 * norms * np.abs(flat).max()
        previous, misfit = misfit, np.max(np.abs(residuals) / (terms + np.abs(residuals) + 1e-300))
        if misfit < MET or abs(misfit - previous) < 1e-12:
            break
        flat -= np.linalg.lstsq(matrix / norms[:, None], residuals / norms)[0]
    return misfit
