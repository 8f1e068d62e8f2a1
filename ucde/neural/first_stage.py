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
from ucde.neural.focus import Focus
from ucde.neural.marching import march
from ucde.neural.refinement import refine
from ucde.neural.solution import Solution
from ucde.neural.two_point import solve_two_point
from ucde.neural.window import whole_domain
from ucde.posterior import State
from ucde.problems.problem import Problem
from ucde.settings.train import FirstStageSettings

MAX_UNKNOWNS = 200
TOLERANCE = 1e-6
BUDGET, FIRST_ORDER_BUDGET, PDE_BUDGET, LONG_BUDGET = 40.0, 10.0, 55.0, 320.0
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
        if marches and effort.left <= 0:
            cause = "the budget ran out; raise `budget`, or shorten the domain if the equations are chaotic or unstable"
        elif marches:
            cause = "the equations amplify the smallest errors, as chaotic or unstable ones do; shorten the domain"
        elif not problem.is_ode and estimate.relative > 1e6:
            cause = "errors grow without bound, as in an ill-posed problem; check the signs, and each condition's side"
        else:
            cause = "the problem may be too stiff for a network, or have no solution; raise `budget` or give a `guess`"
        raise SolveError(f"training did not converge (estimated relative error {estimate.relative:.1g}): {cause}")
    return FirstStage(solution, estimate, tolerance, time.perf_counter() - began)
