"""What `solve` and `train` do with a problem that has uncertain parameters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ucde.errors import InputError, SolveError, UcdeError
from ucde.inputs.experiments import Experiments
from ucde.inputs.family import FEW_SOLVES, Bundle, Solutions
from ucde.inputs.inference import infer, require_fit, require_peak
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.outputs import WithOutputs, output_equations, without
from ucde.inputs.parameters import WithParameters
from ucde.inputs.peaks import Peaks, find_peaks
from ucde.inputs.posterior import InputPosterior
from ucde.inputs.rounds import ERROR_TO_NOISE, Plan, Rounds, focus_around, focus_on
from ucde.inputs.study import Study, read_study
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
# A bundle's tolerance holds at the rim of its range. Each of many starts this much looser, and only some need more.
LOOSER_FOR_MANY = 10.0
RETRAINED_TOLERANCES = {1: 1e-5, 2: 1e-4, 3: 1e-3}  # to start from, by the number of variables
SCOUTING_DRAWS = 150  # effective

Train = Callable[[TrainSettings, Focus, Problem], Posterior]


def solve_uncertain(problem: Problem, settings: SolveSettings) -> WithParameters:
    """A tolerance that is left at its default is tightened until the numerics are negligible."""
    study = read_study(problem)

    @cache
    def family(experiment: Problem, tolerance: float) -> Solutions:
        return Solutions(experiment, settings.model_copy(update={"tolerance": tolerance}))

    def build(experiment: Problem, _: Focus, tolerance: float) -> Solutions:
        return family(experiment, tolerance)

    is_default = settings.tolerance == SolveSettings().tolerance and settings.steps is None
    plan = Plan(Focus.of_priors(problem), settings.tolerance, TIGHTEST_SOLVE if is_default else settings.tolerance)
    builds = [partial(build, experiment) for experiment in _experiments(problem, study)]
    return Rounds(builds, study, settings.seed).run([plan] * len(builds))[0]


def train_uncertain(problem: Problem, settings: TrainSettings, train: Train) -> WithParameters:
    """Parameters are inferred with the residual's error estimate. The chosen method then gives the numerical band."""
    study = read_study(problem)
    focuses, tolerance = [Focus.of_priors(problem)] * len(_experiments(problem, study)), _first_tolerance(problem)
    if problem.functions:
        return _retrained(problem, settings, focuses, study, None)
    if len(problem.priors) > MOST_BUNDLED:
        raise InputError(f"a network takes at most {MOST_BUNDLED} uncertain parameters; use `ucde solve`, or fix some")
    rng = np.random.default_rng([settings.seed, 4])
    scouted = _scouted(study, rng) if study and problem.is_ode else None
    if study and scouted:
        if len(focuses) > 1 and _spares_bundles(scouted, settings):
            return _retrained(problem, settings, _around_peak(scouted), study, scouted)
        focuses = list(map(focus_on, infer(study, scouted, rng, SCOUTING_DRAWS).parts))
        needed = _needed_tolerance(scouted) * (1 if len(focuses) == 1 else LOOSER_FOR_MANY)
        tolerance = max(min(tolerance, needed), TIGHTEST_BUNDLE)
    plans = [Plan(focus, settings.tolerance or tolerance, settings.tolerance or TIGHTEST_BUNDLE) for focus in focuses]
    bundled = partial(_bundled, problem, settings, plans, study, scouted)
    if study and (outputs := output_equations(problem)):

        def train_part(settings: TrainSettings, focus: Focus, experiment: Problem) -> Posterior:
            return WithOutputs(experiment, outputs, train(settings, focus, without(experiment, outputs)))

        with suppress(SolveError):  # the network's error may carry a formula out of its range, as log(A) near A = 0
            return bundled(train_part)
    return bundled(train)


def _spares_bundles(scouted: Peaks, settings: TrainSettings) -> bool:
    """Each would take seconds to a minute. Whoever has chosen a network or a method gets them all the same."""
    default, problem = TrainSettings(), scouted.likelihood.problem
    is_default = all(getattr(settings, key) == getattr(default, key) for key in ("method", "network", "optimizer"))
    is_quick = all(family.most_solves > FEW_SOLVES for family in scouted.likelihood.families)
    return is_default and not settings.is_watched and is_quick and problem.start == problem.domain[0][0]


def _retrained(
    problem: Problem, settings: TrainSettings, focuses: list[Focus], study: Study | None, peaks: Peaks | None
) -> WithParameters:
    from ucde.inputs.retrained import Retrained
    from ucde.neural.patches.fixed import require_patches

    require_patches(problem)
    if settings.is_watched:
        raise InputError("an unknown function is trained without Lightning; leave out callbacks, trainer and ckpt_path")

    def build(experiment: Problem, focus: Focus, tolerance: float) -> Retrained:
        return Retrained.around(experiment, settings.model_copy(update={"tolerance": tolerance}).first_stage(), focus)

    first = settings.tolerance or RETRAINED_TOLERANCES[min(len(problem.variables), 3)]
    builds = [partial(build, experiment) for experiment in _experiments(problem, study)]
    plans = [Plan(focus, first, settings.tolerance or TIGHTEST_BUNDLE) for focus in focuses]
    return Rounds(builds, study, settings.seed).run(plans, peaks)[0]


def _experiments(problem: Problem, study: Study | None) -> list[Problem]:
    return list(study.experiments.values()) if study else [problem]


def _bundled(
    problem: Problem, settings: TrainSettings, plans: list[Plan], study: Study | None, peaks: Peaks | None, train: Train
) -> WithParameters:
    def build(experiment: Problem, focus: Focus, tolerance: float, budget: float | None = None) -> Bundle:
        is_rough = study is not None and tolerance >= _first_tolerance(problem) and not problem.is_ode
        budget = settings.budget or (ROUGH_BUDGET if is_rough and not settings.tolerance else budget)
        changes = {"tolerance": tolerance, "budget": budget, "method": Residual()}
        return Bundle(train(settings.model_copy(update=changes), focus, experiment))

    builds = [partial(build, experiment) for experiment in _experiments(problem, study)]
    polishes = [partial(each, budget=POLISH_BUDGET) for each in builds] if problem.is_ode else []
    posterior, plans = Rounds(builds, study, settings.seed, polishes).run(plans, peaks)
    if settings.method.name == "residual":
        return posterior

    def with_method(part: InputPosterior, plan: Plan) -> InputPosterior:
        family = Bundle(train(settings.model_copy(update={"tolerance": plan.tolerance}), plan.focus, part.problem))
        report.metrics |= family.report.metrics
        report.curves, report.steps = family.report.curves, family.report.steps
        report.warnings = list(dict.fromkeys(report.warnings + family.report.warnings))
        return replace(part, family=family)

    report = posterior.report
    if isinstance(posterior, Experiments):
        posterior.parts = dict(zip(posterior.parts, map(with_method, posterior.parts.values(), plans)))
        return posterior
    assert isinstance(posterior, InputPosterior)
    chosen = with_method(posterior, plans[0])
    chosen.report = report
    return chosen


def _first_tolerance(problem: Problem) -> float:
    """Each further input makes accuracy dearer. Later rounds tighten it where that is needed, or cheap."""
    return {2: 2e-3, 3: 4e-3}.get(len(problem.inputs), 1e-2)


def _scouted(study: Study, rng: np.random.Generator) -> Peaks | None:
    """Where the posterior lies, by quick solves.

    A network over all of a vague prior would spend its accuracy on values that the measurements rule out.
    """
    families = [Solutions(each, SolveSettings()) for each in study.experiments.values()]
    likelihood = Likelihood.of(families, study.measurements, study.columns)
    try:
        peaks = find_peaks(likelihood, [Focus.of_priors(study.problem)] * len(families), True, rng)
        require_peak(families, peaks)
    except UcdeError:  # a network may manage what the filter cannot
        return None
    require_fit(study, peaks)
    return peaks


def _around_peak(scouted: Peaks) -> list[Focus]:
    """For each experiment, from the normal that fits the best peak."""
    best = scouted.modes[0]
    factor = best.factor()
    return [focus_around(best.standard[own], factor[own] @ factor[own].T) for own in scouted.likelihood.columns]


def _needed_tolerance(scouted: Peaks) -> float:
    """The one at which the numerics are negligible beside the noise."""
    likelihood, best = scouted.likelihood, scouted.modes[0]
    weights, values = likelihood.influences(best.standard, best.predictions)[1], likelihood.measurements.values
    # Near a value that is prescribed as zero the weight may be vast, and the error is nothing.
    names = likelihood.measurements.by_name.values()
    squares = sum(np.sum(values[rows] ** 2) * np.median(weights[rows]) for rows in names)
    return 0.5 * ERROR_TO_NOISE / max(float(np.sqrt(squares)), 1.0)
