"""Stage 1: minimise the residual until the estimated error meets the tolerance."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ucde.errors import InputError
from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points
from ucde.neural.error.estimate import Estimate, why_no_estimate
from ucde.neural.error.pde import time_axis
from ucde.neural.focus import Focus
from ucde.neural.optimizers.budget import GPU_SPEED, Budget
from ucde.neural.optimizers.descent import Training, finish
from ucde.neural.patches.marching import march
from ucde.neural.patches.retraining import retrain
from ucde.neural.patches.two_point import solve_two_point
from ucde.neural.refinement import refine
from ucde.neural.solution import Solution
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import Window, whole_domain
from ucde.posterior import State
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.settings.train import FirstStageSettings, Optimizer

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
    failure: str | None = None  # why not even the estimate can be trusted

    @property
    def device(self) -> torch.device:
        return self.solution.windows[0].weights.device

    def points(self, count: int) -> np.ndarray:
        """Spread over the training domain, and the same at each call."""
        first = self.solution.windows[0]
        return box_points(whole_domain(first.plan, first.focus), count, np.random.default_rng(0))

    def state(self) -> State:
        return {
            "solution": self.solution.state(),
            "estimate": self.estimate.state(),
            "tolerance": self.tolerance,
            "seconds": self.seconds,
            "failure": self.failure,
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State, device: torch.device | str = "cpu") -> "FirstStage":
        solution = Solution.from_state(problem, state["solution"], device)
        estimate = Estimate.from_state(state["estimate"])
        return cls(solution, estimate, state["tolerance"], state["seconds"], state.get("failure"))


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
    began, context = time.perf_counter(), _context(problem, settings, device)
    whole = whole_domain(plan_enforcement(problem, settings.transform.name, settings.scaling), focus)
    adapt = _adaptation(problem, settings)
    if adapt is refine or (settings.optimizer.name == "gauss_newton" and not settings.optimizer.epochs):
        solution, estimate = yield from adapt(context, whole)
    else:
        plain = settings.model_copy(update={"optimizer": Optimizer(), "budget": None})
        laid_out, estimate = finish(adapt(_context(problem, plain, device), whole))
        solution = yield from retrain(context, laid_out, estimate.sizes)
        estimate = context.estimate(solution)
    is_useful = estimate.relative <= max(USELESS_ERROR, 3 * context.tolerance)
    failure = None if is_useful else why_no_estimate(solution) or _no_convergence(context, problem, estimate)
    return FirstStage(solution, estimate, context.tolerance, time.perf_counter() - began, failure)


def _context(problem: Problem, settings: FirstStageSettings, device: torch.device) -> Context:
    budget = Budget(settings.budget or default_budget(problem, settings), GPU_SPEED if device.type == "cuda" else 1.0)
    return Context(settings, settings.tolerance or TOLERANCE, budget, np.random.default_rng([settings.seed, 1]), device)


def _adaptation(
    problem: Problem, settings: FirstStageSettings
) -> Callable[[Context, Window], Training[tuple[Solution, Estimate]]]:
    if settings.network_target:
        return refine
    if problem.start is not None:
        return march
    return solve_two_point if len(problem.inputs) == 1 and (settings.patches.depth or 1) == 1 else refine


def _no_convergence(context: Context, problem: Problem, estimate: Estimate) -> str:
    """A large estimate shows no cause: that of a poor fit may be vast on a well-posed problem."""
    sizes = np.where(estimate.sizes > 0, estimate.sizes, np.inf)
    shares = np.nan_to_num((estimate.deviation.T / sizes).T)
    unknown, *nodes = np.unravel_index(shares.argmax(), shares.shape)
    place = ", ".join(f"{name}={axis[node]:.3g}" for name, axis, node in zip(problem.variables, estimate.grid, nodes))
    epochs = context.settings.optimizer.epochs
    is_spent = not epochs and context.budget.spent > SPENT * context.budget.total
    ending = "its epochs ended" if epochs else "the budget ran out" if is_spent else "progress stopped"
    remedies = {
        "raise `budget`": is_spent,
        "raise `optimizer.epochs`": bool(epochs),
        "change `network`": context.settings.network_target is not None,
        "change `optimizer`": context.settings.optimizer.name != "gauss_newton",
        "shorten the domain": time_axis(problem) is not None,
        "give a `guess`": problem.start is None and not is_linear(problem.equations),
        "use `ucde solve`": problem.is_ode,
        "check the signs and each condition's side": not problem.is_ode,
    }
    return (
        f"training did not converge: {ending} at an estimated "
        f"relative error of {estimate.relative:.1g}, largest in {problem.unknowns[unknown]} near {place}; "
        + ", or ".join(remedy for remedy, applies in remedies.items() if applies)
    )
