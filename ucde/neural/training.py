"""Stage 1: minimise the residual until the estimated error meets the tolerance."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from ucde.errors import InputError, SolveError
from ucde.neural.context import Context
from ucde.neural.domain.sampling import box_points
from ucde.neural.domain.space import Space, time_axis
from ucde.neural.error.base import Estimate
from ucde.neural.error.correction import refuse_narrow_features
from ucde.neural.error.estimate import fits_patches, saved_estimate
from ucde.neural.error.patches import PatchEstimate
from ucde.neural.focus import Focus
from ucde.neural.model import Model
from ucde.neural.models.building import build_network
from ucde.neural.optimizers.budget import GPU_SPEED, Budget
from ucde.neural.optimizers.descent import Training, finish
from ucde.neural.patches.adaptation import DEGREES, Adaptation
from ucde.neural.patches.basis import Units
from ucde.neural.patches.retraining import retrain_patches
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.refinement import Refinement
from ucde.neural.scaling import check_finite
from ucde.neural.solution import Solution
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import Window, whole_domain
from ucde.neural.windows.marching import Marching
from ucde.neural.windows.retraining import retrain
from ucde.neural.windows.two_point import TwoPoint
from ucde.posterior import State
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.settings.networks import Patches
from ucde.settings.train import FirstStageSettings, Optimizer

MAX_UNKNOWNS = 200
TOLERANCE = 1e-6
BUDGET, FIRST_ORDER_BUDGET, PDE_BUDGET, LONG_BUDGET = 40.0, 10.0, 80.0, 320.0
GPU_WEIGHTS = 10_000  # of a network on an ODE. A PDE has ten times the points. An assumption, not a measurement
SPENT = 0.8  # of the budget: training stops before a round that it cannot afford
USELESS_ERROR = 0.1  # beyond it the linearisation behind the estimate cannot be trusted either


@dataclass(frozen=True)
class FirstStage:
    solution: Model
    estimate: Estimate  # for a bundle, at the worst of the parameter values that were checked
    tolerance: float
    seconds: float
    failure: str | None = None  # why not even the estimate can be trusted

    @property
    def device(self) -> torch.device:
        return self.solution.device

    @property
    def patches(self) -> tuple[np.ndarray, np.ndarray] | None:
        is_plain = not self.solution.problem.priors
        return self.solution.fields[-1].cover.boxes if isinstance(self.solution, PatchSolution) and is_plain else None

    def points(self, count: int) -> np.ndarray:
        """Spread over the training domain, and the same at each call."""
        return _spread(self.solution, count)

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
        solution = saved_model(problem, state["solution"], device)
        estimate = saved_estimate(solution, state["estimate"])
        return cls(solution, estimate, state["tolerance"], state["seconds"], state.get("failure"))


def saved_model(problem: Problem, state: State, device: torch.device | str = "cpu") -> Model:
    return (PatchSolution if "patches" in state else Solution).from_state(problem, state, device)


def _spread(model: Model, count: int) -> np.ndarray:
    points = box_points(whole_domain(model.plan, model.focus), count, np.random.default_rng(0))
    return model.problem.on_shape(points)


def gains_from_gpu(problem: Problem, settings: FirstStageSettings) -> bool:
    """An ODE's windows, and patches in two variables, make matrices too small to repay a GPU's launches."""
    if source := settings.network_target:
        network, _ = build_network(source, len(problem.inputs), len(problem.unknowns), 0, torch.device("cpu"))
        return network.size >= GPU_WEIGHTS / (1 if problem.is_ode else 10)
    return not problem.is_ode and (len(problem.inputs) > 2 or not _takes_patches(problem, settings))


def default_budget(problem: Problem, settings: FirstStageSettings) -> float:
    if settings.optimizer.name != "gauss_newton":
        return FIRST_ORDER_BUDGET
    # Whoever asks a PDE for a tolerance is ready to wait for it.
    return BUDGET if problem.is_ode else LONG_BUDGET if settings.tolerance and not problem.priors else PDE_BUDGET


def train_first_stage(
    problem: Problem,
    settings: FirstStageSettings,
    device: torch.device,
    focus: Focus | None = None,
    is_varied: bool = False,
) -> Training[FirstStage]:
    """With `is_varied` a PDE's patches lie at random, as an ensemble's members need."""
    if len(problem.unknowns) > MAX_UNKNOWNS:
        raise InputError(
            f"the problem is too large for a network: the limit is {MAX_UNKNOWNS} unknowns; use `ucde solve`"
        )
    began, context = time.perf_counter(), _context(problem, settings, device)
    whole = whole_domain(plan_enforcement(problem, settings.transform.name, settings.scaling), focus)
    if _takes_patches(problem, settings):
        solution, estimate = yield from _on_patches(context, whole, is_varied)
    else:
        solution, estimate = yield from _on_windows(context, whole)
    is_useful = estimate.relative <= max(USELESS_ERROR, 3 * context.tolerance)
    failure = None if is_useful else _no_convergence(context, solution, estimate)
    return FirstStage(solution, estimate, context.tolerance, time.perf_counter() - began, failure)


def _context(problem: Problem, settings: FirstStageSettings, device: torch.device) -> Context:
    budget = Budget(settings.budget or default_budget(problem, settings), GPU_SPEED if device.type == "cuda" else 1.0)
    return Context(settings, settings.tolerance or TOLERANCE, budget, np.random.default_rng([settings.seed, 1]), device)


def _takes_patches(problem: Problem, settings: FirstStageSettings) -> bool:
    """A width or a depth asks for one deep network."""
    return not problem.is_ode and settings.network == Patches() and fits_patches(problem, len(problem.priors))


def _layout_context(context: Context, problem: Problem) -> Context | None:
    """Under any optimiser but the default, patches are first laid out by that."""
    settings = context.settings
    if settings.optimizer.name == "gauss_newton" and not settings.optimizer.epochs:
        return None
    return _context(problem, settings.model_copy(update={"optimizer": Optimizer(), "budget": None}), context.device)


def _on_patches(context: Context, whole: Window, is_varied: bool) -> Training[tuple[Model, Estimate]]:
    space, settings, layout = (
        Space(whole.problem, whole.focus),
        context.settings,
        _layout_context(context, whole.problem),
    )
    check_finite(whole, whole.problem.on_shape(box_points(whole, 64, context.rng)))
    basis = Units.drawn(len(space.box), DEGREES[len(space.box)][0], context.rng, context.device)

    def guess(positions: np.ndarray) -> np.ndarray:
        return whole.lift(space.inputs(positions), whole.value_terms)

    mesh = space.first_mesh(context.rng if is_varied else None)
    adaptation = Adaptation(space, basis, (layout or context).budget, guess, settings.transform.weight, mesh)
    passes = adaptation.run(context.tolerance)
    try:
        outcome = finish(passes) if layout else (yield from passes)
    except SolveError as error:
        error.patches = adaptation.fitter.reached and adaptation.fitter.reached.boxes
        raise
    solution = PatchSolution(whole.plan, space, outcome.fields, outcome.sizes)
    if not layout:
        return solution, PatchEstimate.of(solution, space, outcome)
    solution = yield from retrain_patches(solution, settings, context.budget, context.tolerance)
    return solution, PatchEstimate.of(solution, space, outcome).measured(outcome.lengths, np.empty(0))


def _on_windows(context: Context, whole: Window) -> Training[tuple[Model, Estimate]]:
    problem, settings = whole.problem, context.settings
    if not (problem.is_ode or fits_patches(problem)):
        refuse_narrow_features(problem)
    is_shallow = len(problem.inputs) == 1 and not settings.network_target and (settings.patches.depth or 1) == 1
    if settings.network_target or (problem.start is None and not is_shallow):
        return (yield from Refinement(context, whole).run(context.tolerance))
    windows = Marching if problem.start is not None else TwoPoint
    if not (layout := _layout_context(context, problem)):
        return (yield from windows(context, whole).run(context.tolerance))
    laid_out, estimate = finish(windows(layout, whole).run(context.tolerance))
    solution = yield from retrain(context, laid_out, estimate.sizes)
    return solution, context.estimate(solution)


def _no_convergence(context: Context, model: Model, estimate: Estimate) -> str:
    """A large estimate shows no cause: that of a poor fit may be vast on a well-posed problem."""
    problem, points = model.problem, _spread(model, 2048)
    shares = np.nan_to_num(estimate.deviation_at(points) / np.where(estimate.sizes > 0, estimate.sizes, np.inf))
    row, unknown = np.unravel_index(shares.argmax(), shares.shape)
    place = ", ".join(f"{name}={value:.3g}" for name, value in zip(problem.variables, points[row]))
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
        "check the signs and each condition's side": not (problem.is_ode or is_spent or epochs),
    }
    return (
        f"training did not converge: {ending} at an estimated "
        f"relative error of {estimate.relative:.1g}, largest in {problem.unknowns[unknown]} near {place}; "
        + ", or ".join(remedy for remedy, applies in remedies.items() if applies)
    )
