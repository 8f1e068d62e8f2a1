"""What `solve` and `train` do with a problem that has uncertain parameters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ucde.errors import InputError, SolveError, UcdeError
from ucde.inputs.family import Bundle, Solutions
from ucde.inputs.inference import infer
from ucde.inputs.measurements import Measurements, read_measurements
from ucde.inputs.outputs import WithOutputs, output_equations, without
from ucde.inputs.posterior import InputPosterior
from ucde.inputs.rounds import ERROR_TO_NOISE, Plan, focus_on, run_rounds
from ucde.neural.focus import Focus
from ucde.posterior import Posterior
from ucde.problems.problem import Problem
from ucde.settings.methods import Residual
from ucde.settings.solve import SolveSettings
from ucde.settings.train import TrainSettings

TIGHTEST_SOLVE, TIGHTEST_BUNDLE = 1e-11, 1e-7
ROUGH_BUDGET = 10.0  # of a bundle that only has to show where the posterior is
POLISH_BUDGET = 10.0  # of an ODE's bundle that is to improve on one that already serves
MOST_BUNDLED = 12  # uncertain parameters


def solve_uncertain(problem: Problem, settings: SolveSettings) -> InputPosterior:
    """A tolerance that is left at its default is tightened until the numerics are negligible."""
    measurements = read_measurements(problem)
    families: dict[float, Solutions] = {}

    def build(_: Focus, tolerance: float) -> Solutions:
        if tolerance not in families:
            families[tolerance] = Solutions(problem, settings.model_copy(update={"tolerance": tolerance}))
        return families[tolerance]

    is_default = settings.tolerance == SolveSettings().tolerance and settings.steps is None
    plan = Plan(Focus.of_priors(problem), settings.tolerance, TIGHTEST_SOLVE if is_default else settings.tolerance)
    return run_rounds(build, plan, measurements, settings.seed)[0]


def train_uncertain(
    problem: Problem, settings: TrainSettings, train: Callable[[TrainSettings, Focus, Problem], Posterior]
) -> InputPosterior:
    """Parameters are inferred with the residual's error estimate. The chosen method then gives the numerical band."""
    measurements = read_measurements(problem)
    if len(problem.priors) > MOST_BUNDLED:
        raise InputError(f"a network takes at most {MOST_BUNDLED} uncertain parameters; use `ucde solve`, or fix some")
    focus, tolerance = Focus.of_priors(problem), _first_tolerance(problem)
    if measurements and problem.is_ode:
        focus, needed = _scouted(problem, measurements, settings.seed) or (focus, tolerance)
        tolerance = max(min(tolerance, needed), TIGHTEST_BUNDLE)
    plan = Plan(focus, settings.tolerance or tolerance, settings.tolerance or TIGHTEST_BUNDLE)
    if measurements and (outputs := output_equations(problem)):
        part = without(problem, outputs)

        def train_part(settings: TrainSettings, focus: Focus) -> Posterior:
            return WithOutputs(problem, outputs, train(settings, focus, part))

        with suppress(SolveError):  # the network's error may carry a formula out of its range, as log(A) near A = 0
            return _bundled(problem, settings, train_part, plan, measurements)
    return _bundled(problem, settings, lambda settings, focus: train(settings, focus, problem), plan, measurements)


def _bundled(
    problem: Problem,
    settings: TrainSettings,
    train: Callable[[TrainSettings, Focus], Posterior],
    plan: Plan,
    measurements: Measurements | None,
) -> InputPosterior:
    def build(focus: Focus, tolerance: float, budget: float | None = None) -> Bundle:
        is_rough = measurements is not None and tolerance >= _first_tolerance(problem) and not problem.is_ode
        budget = settings.budget or (ROUGH_BUDGET if is_rough and not settings.tolerance else budget)
        changes = {"tolerance": tolerance, "budget": budget, "method": Residual()}
        return Bundle(train(settings.model_copy(update=changes), focus))

    polish = partial(build, budget=POLISH_BUDGET) if problem.is_ode else None
    posterior, plan = run_rounds(build, plan, measurements, settings.seed, polish)
    if settings.method.name == "residual":
        return posterior
    family = Bundle(train(settings.model_copy(update={"tolerance": plan.tolerance}), plan.focus))
    chosen = replace(posterior, family=family)
    chosen.report = family.report
    chosen.report.metrics = posterior.report.metrics | family.report.metrics
    chosen.report.warnings = list(dict.fromkeys(posterior.report.warnings + family.report.warnings))
    return chosen


def _first_tolerance(problem: Problem) -> float:
    """Each further input makes accuracy dearer. Later rounds tighten it where that is needed, or cheap."""
    return {2: 2e-3, 3: 4e-3}.get(len(problem.inputs), 1e-2)


def _scouted(problem: Problem, measurements: Measurements, seed: int) -> tuple[Focus, float] | None:
    """Where the posterior lies, and the tolerance that the noise calls for, by quick Gauss-Markov solves.

    A network over all of a vague prior would spend its accuracy on values that the measurements rule out.
    """
    family, rng = Solutions(problem, SolveSettings()), np.random.default_rng([seed, 4])
    try:
        found = infer(family, measurements, Focus.of_priors(problem), rng, wanted=150)
    except UcdeError:  # a network may manage what the filter cannot
        return None
    found.require_fit()
    signal = np.linalg.norm(measurements.values / found.likelihood.noise(found.best.standard[None])[0])
    return focus_on(found.posterior), 0.5 * ERROR_TO_NOISE / max(float(signal), 1.0)
