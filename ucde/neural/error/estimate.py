"""Which estimate serves which problem."""

from dataclasses import replace

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.space import time_axis
from ucde.neural.error.base import Estimate
from ucde.neural.error.correction import CorrectionEstimate, estimate_by_correction
from ucde.neural.error.grid import GridEstimate, estimate_ode_error
from ucde.neural.error.patches import PatchEstimate, estimate_on_patches
from ucde.neural.model import Model
from ucde.neural.optimizers.budget import Budget
from ucde.neural.solution import Solution
from ucde.posterior import State
from ucde.problems.problem import Box, Problem

MAX_SPACE, MAX_AXES = 3, 4  # of patches: variables of space, and those with time and uncertain parameters
BUDGET = 20.0  # of one estimate of a PDE, in nominal seconds


def fits_patches(problem: Problem, parameters: int = 0) -> bool:
    """A steady problem in four variables would need too many patches."""
    variables = len(problem.variables)
    return variables - (time_axis(problem) is not None) <= MAX_SPACE and variables + parameters <= MAX_AXES


def estimate_error(
    model: Model, box: Box | None = None, uncertain: np.ndarray | None = None, budget: Budget | None = None
) -> Estimate:
    """On the domain or a wider box, at the given values of the uncertain parameters."""
    problem, uncertain = model.problem, np.empty(0) if uncertain is None else uncertain
    if problem.is_ode:
        assert isinstance(model, Solution)
        return estimate_ode_error(model, box, uncertain)
    own = replace(budget, total=min(BUDGET, budget.total), spent=0.0) if budget else Budget(BUDGET)
    with np.errstate(all="ignore"):
        estimate = (
            estimate_on_patches(model, uncertain, own) if fits_patches(problem) else estimate_by_correction(model, own)
        )
    if budget:
        budget.spent += own.spent
    return estimate if box in (None, problem.domain) else carried_on(estimate, box)  # type: ignore[arg-type]


def carried_on(estimate: Estimate, box: Box) -> Estimate:
    if not isinstance(estimate, PatchEstimate):
        raise SolveError("beyond the domain there is no estimate in so many variables")
    with np.errstate(all="ignore"):
        return estimate.beyond(box, Budget(BUDGET))


def serves_all_parameters(estimate: Estimate) -> bool:
    return isinstance(estimate, CorrectionEstimate) or (
        isinstance(estimate, PatchEstimate) and estimate.finer.problem is estimate.model.problem
    )


def saved_estimate(model: Model, state: State) -> Estimate:
    if "grid" in state:
        return GridEstimate.from_state(state)
    return (PatchEstimate if "finer" in state else CorrectionEstimate).from_state(model, state)
