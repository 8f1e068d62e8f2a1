"""The Gauss-Markov solution of an ODE."""

import time
from typing import Any

from ucde.filters.other_solutions import warn_of_other_solutions
from ucde.filters.solver import Solver
from ucde.posterior import Posterior
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.problems.problem import Problem
from ucde.problems.terms.spectrum import aimed
from ucde.problems.uniqueness import require_one_solution
from ucde.problems.uniqueness.passages import refuse_branching_on_the_way
from ucde.quantities.checks import with_quantities_checked
from ucde.report import Observer
from ucde.settings.solve import SolveSettings


def solve(problem: Any, *, observer: Observer | None = None, **settings: Any) -> Posterior:
    """Solve a problem file, a built-in or a dict. The settings are those of `SolveSettings`."""
    checked = SolveSettings.of(settings)
    built = problem if isinstance(problem, Problem) else build_problem(find_source(problem))
    began = time.perf_counter()
    require_one_solution(built)
    aim = aimed(built)
    built = aim.problem
    posterior: Posterior
    if built.priors or built.data:
        from ucde.inputs.jobs import solve_uncertain

        posterior = solve_uncertain(built, checked)
        posterior.check_quantities()
    else:
        solver = Solver(built, checked)
        solved = solver(observer=observer)
        is_adaptive = checked.calibration == "error" and checked.steps is None
        posterior = with_quantities_checked(
            solved,
            checked.tolerance if is_adaptive else None,
            lambda tighter: solver(tolerance=tighter, start=solved, observer=observer),
            solved.report.metrics.get("solve/error", 0.0),
        )
    posterior.report.metrics["time/solve"] = time.perf_counter() - began
    aim.require_met(lambda points: posterior.marginals(points).mean)
    refuse_branching_on_the_way(built, lambda points: posterior.marginals(points).mean)
    warn_of_other_solutions(posterior)
    posterior.report.announce()
    return posterior
