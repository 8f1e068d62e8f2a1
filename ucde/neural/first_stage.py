"""Stage 1: minimise the residual until the estimated error meets the tolerance."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from ucde.errors import InputError, SolveError
from ucde.neural.context import Context, Training
from ucde.neural.effort import GPU_SPEED, Effort
from ucde.neural.enforcement import plan_enforcement
from ucde.neural.error.estimate import Estimate
from ucde.neural.error.pde import time_axis
from ucde.neural.focus import Focus
from ucde.neural.marching import march
from ucde.neural.refinement import refine
from ucde.neural.solution import Solution
from ucde.neural.two_point import solve_two_point
from ucde.neural.window import whole_domain
from ucde.posterior import State
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.settings.train import FirstStageSettings

MAX_UNKNOWNS = 200
TOLERANCE = 1e-6
BUDGET, FIRST_ORDER_BUDGET, PDE_BUDGET, LONG_BUDGET = 40.0, 10.0, 55.0, 320.0
SPENT = 0.8  # of the budget: training stops before a round that it cannot afford
USELESS_ERROR = 0.1  # beyond it the linearisation behind the estimate cannot be trusted either


@dataclass(frozen=True)
class FirstStage:
    solution: Solution
    estimate: Estimate  # for a bundle, at the worst of the parameter values that were checked
    tolerance: float
    seconds: float

    def state(self) -> State:
        return {
            "solution": self.solution.state(),
            "estimate": self.estimate.state(),
            "tolerance": self.tolerance,
            "seconds": self.seconds,
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State, device: torch.device | str = "cpu") -> "FirstStage":
        solution = Solution.from_state(problem, state["solution"], device)
        return cls(solution, Estimate.from_state(state["estimate"]), state["tolerance"], state["seconds"])


def default_budget(problem: Problem, settings: FirstStageSettings) -> float:
    if settings.optimizer.name != "gauss_newton":
        return FIRST_ORDER_BUDGET
    # Whoever asks a PDE for a tolerance is ready to wait for it.
    return BUDGET if problem.is_ode else LONG_BUDGET if settings.tolerance and not problem.priors else PDE_BUDGET


def train_first_stage(
    problem: Problem, settings: FirstStageSettings, device: torch.device, focus: Focus | None = None
) -> Training[FirstStage]:
    if len(problem.unknowns) > MAX_UNKNOWNS:
        raise InputError(
            f"the problem is too large for a network: the limit is {MAX_UNKNOWNS} unknowns; use `ucde solve`"
        )
    began = time.perf_counter()
    tolerance = settings.tolerance or TOLERANCE
    effort = Effort(settings.budget or default_budget(problem, settings), GPU_SPEED if device.type == "cuda" else 1.0)
    context = Context(settings, tolerance, effort, np.random.default_rng([settings.seed, 1]), device)
    whole = whole_domain(plan_enforcement(problem, settings.transform.name), focus)
    # Windows adapt by missing their target, which a first-order optimiser always does.
    marches = problem.start is not None and settings.optimizer.name == "gauss_newton"
    is_two_point = (
        len(problem.inputs) == 1 and settings.optimizer.name == "gauss_newton" and (settings.network.depth or 1) == 1
    )
    solution, estimate = yield from (march if marches else solve_two_point if is_two_point else refine)(context, whole)
    if not estimate.relative <= max(USELESS_ERROR, 3 * tolerance):
        raise SolveError(_no_convergence(context, problem, estimate))
    return FirstStage(solution, estimate, tolerance, time.perf_counter() - began)


def _no_convergence(context: Context, problem: Problem, estimate: Estimate) -> str:
    """A large estimate shows no cause: that of a poor fit may be vast on a well-posed problem."""
    sizes = np.where(estimate.sizes > 0, estimate.sizes, np.inf)
    shares = np.nan_to_num((estimate.deviation.T / sizes).T)
    unknown, *nodes = np.unravel_index(shares.argmax(), shares.shape)
    place = ", ".join(f"{name}={axis[node]:.3g}" for name, axis, node in zip(problem.variables, estimate.grid, nodes))
    is_spent = context.effort.spent > SPENT * context.effort.budget
    remedies = {
        "raise `budget`": is_spent,
        "change `optimizer`": context.settings.optimizer.name != "gauss_newton",
        "shorten the domain": time_axis(problem) is not None,
        "give a `guess`": problem.start is None and not is_linear(problem.equations),
        "use `ucde solve`": problem.is_ode,
        "check the signs and each condition's side": not problem.is_ode,
    }
    return (
        f"training did not converge: {'the budget ran out' if is_spent else 'progress stopped'} at an estimated "
        f"relative error of {estimate.relative:.1g}, largest in {problem.unknowns[unknown]} near {place}; "
        + ", or ".join(remedy for remedy, applies in remedies.items() if applies)
    )
