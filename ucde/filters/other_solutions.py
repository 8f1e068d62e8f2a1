"""Whether a two-point problem whose answer is a constant has another solution. Only one that was found is reported."""

from contextlib import suppress
from itertools import product

import numpy as np

from ucde.errors import UcdeError
from ucde.posterior import Posterior
from ucde.problems.build import build_problem
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.settings.solve import SolveSettings

SHARES = np.array([0.0, 0.13, 0.37, 0.59, 0.81, 1.0])  # of the domain: no low mode takes one value at them all
FLAT = 1e-6  # of an unknown's size
AMPLITUDES = (1, 3, -1, -3, 10, -10, 0.3, 0.1, 30, 100, 0.01)
SEARCH = SolveSettings(tolerance=1e-4, max_steps=300)  # a start that leads nowhere must be given up soon
DISTINCT = 100  # times the band, for a solution that was found to count as another


def warn_of_other_solutions(posterior: Posterior) -> None:
    problem = posterior.problem
    if not problem.is_ode or problem.start is not None or problem.guess or problem.priors:
        return
    low, high = problem.domain[0]
    points = (low + (high - low) * SHARES)[:, None]
    values = posterior.first_stage(points)
    values = posterior.marginals(points).mean if values is None else values
    if np.any(np.ptp(values, axis=0) > FLAT * np.abs(values).max(axis=0)):
        return
    if is_linear((*problem.equations, *problem.conditions)):
        return
    if guess := _guess_of_another(problem, points, values[0]):
        entries = ", ".join(f"{name}: {text}" for name, text in guess.items())
        posterior.report.warnings.append(
            f"this is the trivial solution, and there are others: `guess: {{{entries:.300}}}` finds one"
        )


def _guess_of_another(problem: Problem, points: np.ndarray, levels: np.ndarray) -> dict[str, str] | None:
    from ucde.filters.solver import Solver  # `train` seldom needs the compiled code

    (low, high), (x,) = problem.domain[0], problem.variables
    offset = f"({x} - {low:g})".replace("- -", "+ ") if low else x
    for amplitude, wave in product(AMPLITUDES, ("sin", "cos")):
        shape = f"{amplitude:g}*{wave}({np.pi / (high - low):.6g}*{offset})"
        guess = {name: f"{level:g} + {shape}" if level else shape for name, level in zip(problem.shown, levels)}
        source = {**problem.source, "guess": guess, "extrapolate": None}
        with suppress(UcdeError), np.errstate(all="ignore"):
            found = Solver(build_problem(source), SEARCH)()
            belief = found.marginals(points)
            apart = np.abs(belief.mean - levels).max(axis=0)
            noise = DISTINCT * belief.std.max(axis=0) + SEARCH.tolerance * (abs(amplitude) + np.abs(levels))
            if not found.report.warnings and np.any(apart > noise):
                return guess
    return None
