"""Problems with many solutions or none."""

from ucde.problems.problem import Problem
from ucde.problems.uniqueness.branching import refuse_branching
from ucde.problems.uniqueness.dependence import refuse_dependent_equations
from ucde.problems.uniqueness.folds import refuse_fold
from ucde.problems.uniqueness.free_modes import refuse_free_modes
from ucde.problems.uniqueness.singular import refuse_singular_start
from ucde.problems.uniqueness.start import starts_of


def require_one_solution(problem: Problem) -> None:
    """As far as that can be told before solving. Uncertain parameters stand at their medians."""
    refuse_dependent_equations(problem)
    if not problem.is_ode:
        refuse_free_modes(problem)
    for start in starts_of(problem):
        refuse_branching(start)
        refuse_fold(start)
        refuse_singular_start(start)
