"""The state from which a filter starts, with the sizes and the time scale that it reveals."""

from dataclasses import dataclass

import numpy as np

from ucde.errors import SolveError
from ucde.filters.equations import Equations
from ucde.filters.kernels.interpreter import CLOCK, INPUTS, TIME, Tape, expand
from ucde.filters.kernels.stepping import SMALLEST
from ucde.filters.prior import factorials
from ucde.filters.tape import evaluate
from ucde.marginals import Array

QUIET = 1e-6  # the size taken for an unknown that shows none, relative to the others
ASIDE = 1e-4  # of the range: where the scales are read if the start itself is singular


@dataclass(frozen=True)
class Start:
    coefficients: Array  # (derivatives, unknowns), as y^(j) unit^j / j!
    unit: float
    duration: float  # within which the solution changes much
    is_exact: bool  # otherwise the higher derivatives do not exist, and are zero here
    levels: Array  # the size of each unknown's derivative below the highest
    quiet: Array  # the unknowns whose size is only assumed
    sides: float  # the step loop's digest of the switches


def start(equations: Equations, tape: Tape, order: int, ends: tuple[float, float], clock: float, known: Array) -> Start:
    """`known` holds the derivatives up to the highest, for which it is a first guess."""
    top, (time, end) = equations.top, ends
    unit, levels = end - time, np.arange(order + 1)[:, None]
    probed = coefficients = _taylor(equations, tape, order, time, clock, unit, known)
    is_exact = bool(np.isfinite(coefficients).all())
    sides = sides_of(tape)
    if not is_exact:
        probed = _taylor(equations, tape, order, time + ASIDE * unit, clock, unit, known)
        coefficients = np.where(np.cumsum(~np.isfinite(coefficients), axis=0) > 0, 0.0, coefficients)
    sizes = np.where(np.isfinite(probed), np.abs(probed), 0.0)
    # The radius at which one of the last two terms overtakes all those before it.
    radius = 1.0
    for last in range(max(order - 1, top), order + 1):
        with np.errstate(all="ignore"):
            radii = ((sizes[:last] / sizes[last]) ** (1 / (last - levels[:last]))).max(axis=0)
        radius = radii.min(initial=radius, where=radii > 0)
    held = (sizes * radius**levels).max(axis=0) / abs(radius * unit) ** (top - 1)
    quiet = held == 0
    if quiet.any():
        held[quiet] = max(QUIET * (held.max() or _forced_size(tape, ends, known)), SMALLEST)
    return Start(coefficients, unit, radius * abs(unit), is_exact, np.maximum(held, SMALLEST), quiet, sides)


def sides_of(tape: Tape) -> float:
    """The step loop's digest of the switches, as last evaluated."""
    return float(tape.registers[tape.switches] @ np.arange(1, len(tape.switches) + 1))


def _forced_size(tape: Tape, ends: tuple[float, float], known: Array) -> float:
    """How far the forcing could move a system that is at rest."""
    times = np.linspace(*ends, 101)[1:-1]
    values, _ = evaluate(tape, times, times, known.ravel())
    return np.abs(values).max(initial=0, where=np.isfinite(values)) * abs(ends[1] - ends[0])


def _taylor(
    equations: Equations, tape: Tape, order: int, time: float, clock: float, unit: float, known: Array
) -> Array:
    top, size = equations.top, equations.size
    derivatives = np.full((order + 1, size), np.nan)
    derivatives[: top + 1] = known
    inverse = np.empty((0, 0))
    if equations.is_explicit:
        derivatives[top] = 0
        derivatives[top] -= evaluate(tape, np.array([time]), np.array([clock]), derivatives[: top + 1].ravel())[0][0]
    else:
        derivatives[top], inverse = _solve_for_highest(equations, tape, time, clock, known)
    tape.registers[TIME], tape.registers[CLOCK] = time, clock
    tape.registers[INPUTS : INPUTS + known.size] = derivatives[: top + 1].ravel()
    expand(tape, unit, inverse, np.zeros((len(tape.registers), order - top + 1)), derivatives)
    return derivatives * (unit ** np.minimum(np.arange(order + 1), top) / factorials(order + 1))[:, None]


def _solve_for_highest(
    equations: Equations, tape: Tape, time: float, clock: float, known: Array
) -> tuple[Array, Array]:
    """Newton's method, and the inverse of its matrix. Both are NaN where the equations are singular."""
    size, state = equations.size, known.copy()

    def linearised(highest: Array) -> tuple[Array, Array]:
        state[-1] = highest
        values, slopes = evaluate(tape, np.array([time]), np.array([clock]), state.ravel(), equations.inputs[-size:])
        return values[0], slopes[0]

    is_regular = False
    for guess in (known[-1], *(np.full(size, value) for value in (1.0, -1.0, 1e-6, 1e6))):
        values, matrix = linearised(guess)
        for _ in range(200):
            if not np.isfinite(values).all() or not np.isfinite(matrix).all() or np.linalg.slogdet(matrix)[0] == 0:
                break
            is_regular, inverse = True, np.linalg.inv(matrix)
            step = inverse @ values
            if np.abs(step).max() <= 1e-13 * np.abs(guess).max():
                return guess - step, inverse
            for damping in 0.5 ** np.arange(40):
                values, matrix = linearised(guess - damping * step)
                if np.abs(inverse @ values).max() < np.abs(step).max():
                    break
            guess = guess - damping * step
    if is_regular and known[-1].any() or not is_regular:
        return np.full(size, np.nan), np.full((size, size), np.nan)
    raise SolveError(
        f"the equations could not be solved for their highest derivatives at {equations.problem.variables[0]} = "
        f"{time:.6g}; check the conditions, give a `guess`, or write the equations explicitly"
    )
