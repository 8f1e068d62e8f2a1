"""Solve over the parameters, then see whether the solver was precise enough and looked in the right place."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ucde.errors import InputError, SolveError
from ucde.inputs.ensemble import even_points, moments, prior_ensemble
from ucde.inputs.family import Bundle, Family, named
from ucde.inputs.importance import WANTED_SIZE
from ucde.inputs.inference import Inference, infer
from ucde.inputs.measurements import Measurements
from ucde.inputs.posterior import MOST_LOST, InputPosterior
from ucde.marginals import Array
from ucde.neural.focus import Focus
from ucde.problems.problem import Problem
from ucde.report import Report

MAX_PARAMETERS = 50
ROUNDS, MOVING_ROUNDS, SHRINKINGS = 4, 8, 2
ERROR_TO_NOISE, ERROR_TO_SPREAD = 0.2, 0.3  # at which the numerics add 2% and 4% to a deviation
RIM, RIM_SHARE = 0.85, 0.06  # of the focus's reach, and the part of a variance that may come from beyond it
CHEAP_STEPS, FINE = 30, 1e-4  # a bundle that took fewer steps is made finer, for queries at given values
CHEAP_POINTS = 5000  # up to which a network's draws cost next to nothing, so that more are taken
MARGIN = 1.25  # of a focus around a posterior

Build = Callable[[Focus, float], Family]  # a solver for this range of the parameters, at this tolerance


@dataclass(frozen=True)
class Plan:
    focus: Focus
    tolerance: float
    tightest: float  # equal to the tolerance where the user has chosen it
    is_polish: bool = False  # the parameters are settled, and only the predictions can gain


@dataclass(frozen=True)
class Round:
    plan: Plan
    posterior: InputPosterior
    inference: Inference | None
    excess: float  # of the numerical error over what would be negligible
    numerical_share: float  # of the variance, for the worst unknown
    warnings: list[str]
    moved: Focus | None  # a better range, if this one was too small

    def next_plan(self) -> Plan | None:
        plan, tolerance = self.plan, self.plan.tolerance
        report = self.posterior.family.report
        reached = report.metrics.get("stage1/estimated_error", tolerance)
        is_cheap = 0 < len(report.curves.get("stage1/loss", ())) < CHEAP_STEPS and self.posterior.problem.is_ode
        if is_cheap and self.excess <= 1 and not self.moved and min(reached, tolerance) > max(3 * FINE, plan.tightest):
            return Plan(plan.focus, max(reached / 10, FINE), plan.tightest)
        focus = self.moved or (focus_on(self.posterior) if self.inference else plan.focus)
        if self.excess > 1:
            tolerance = max(min(tolerance, reached * max(0.5 / self.excess, 0.01)), plan.tightest)
        # A solver that missed its tolerance gains nothing from a tighter one, but it does from a smaller range.
        is_narrower = np.linalg.det(focus.factor) < 0.3 * np.linalg.det(plan.focus.factor)
        can_improve = is_narrower or (tolerance < plan.tolerance and reached <= plan.tolerance)
        if not (self.moved or (self.excess > 1 and can_improve)):
            return None
        is_settled = self.inference is not None and self.inference.error_to_noise <= ERROR_TO_NOISE
        return Plan(focus, tolerance, plan.tightest, is_polish=is_settled and not self.moved)


def run_rounds(
    build: Build, plan: Plan, measurements: Measurements | None, seed: int, polish: Build | None = None
) -> tuple[InputPosterior, Plan]:
    """The posterior with its report, and the plan that gave it. `polish` builds for the rounds that matter less."""
    if len(plan.focus.centre) > MAX_PARAMETERS:
        raise InputError(f"parameters: the limit is {MAX_PARAMETERS} uncertain ones; fix those that matter least")
    began, rounds = time.perf_counter(), [_play(build, plan, measurements, seed)]
    while len(rounds) < (MOVING_ROUNDS if measurements else ROUNDS) and (following := rounds[-1].next_plan()):
        try:
            played = _play(polish if polish and following.is_polish else build, following, measurements, seed)
        except SolveError:
            break
        # A better range is worth some accuracy, and a posterior that has left the old range is worth any.
        allowed = 1.0 if not rounds[-1].moved else np.inf if measurements else 1 / ERROR_TO_SPREAD
        if played.excess > max(allowed, rounds[-1].excess):
            break
        rounds.append(played)
    last = rounds[-1]
    posterior, own = last.posterior, last.posterior.family.report
    is_binding = last.excess > 1 or plan.tolerance == plan.tightest  # otherwise a missed tolerance is of no account
    posterior.report = Report(dict(own.metrics), own.curves, list(own.warnings) if is_binding else [], own.steps)
    posterior.report.warnings += last.warnings
    if last.inference:
        last.inference.conclude()
    elif last.moved:
        posterior.report.warnings.append(
            "the solution's variance comes from far out in the priors' tails, so `std` may be too small; "
            "`lower` and `upper` are not affected"
        )
    posterior.report.metrics |= {
        "inputs/members": len(posterior.values),
        "inputs/numerical_share": last.numerical_share,
        "inputs/rounds": len(rounds),
        "time/inputs": time.perf_counter() - began,
    }
    return posterior, last.plan


def _built(build: Build, plan: Plan, shrinkings: int) -> tuple[Family, Plan]:
    """A vague prior may hold values that no network can fit. Measurements lead on from any part of it that one can."""
    try:
        return build(plan.focus, plan.tolerance), plan
    except SolveError as error:
        if not shrinkings:
            raise SolveError(
                f"{error}; with uncertain parameters, also narrow the priors or make a positive one log-normal"
            ) from None
    return _built(build, replace(plan, focus=Focus(plan.focus.centre, plan.focus.factor / 4)), shrinkings - 1)


def _play(build: Build, plan: Plan, measurements: Measurements | None, seed: int) -> Round:
    family, plan = _built(build, plan, SHRINKINGS if measurements and not plan.is_polish else 0)
    rng = np.random.default_rng([seed, 3])
    problem, inference, is_bundle = family.problem, None, isinstance(family, Bundle)
    if measurements:
        is_cheap = is_bundle and len(measurements.points) <= CHEAP_POINTS
        inference = infer(family, measurements, plan.focus, rng, WANTED_SIZE * (4 if is_cheap else 1))
        if not is_bundle:  # only a bundle may fit better once it is trained elsewhere
            inference.require_fit()
        posterior = inference.posterior
    else:
        count = min(family.most_members, {1: 512, 2: 1024}.get(len(problem.priors), 2048))
        posterior = InputPosterior(family, prior_ensemble(plan.focus, count, rng))
    points = probes(problem)
    warnings = _lost_members(posterior)
    mean, inputs, numerics = posterior.variances(points)
    # Where the spread all but vanishes, or an unknown has none, no accuracy could make the numerics negligible.
    floor = np.maximum(1e-5 * inputs.mean(axis=0), 1e-10 * (mean**2).mean(axis=0)) + 1e-300
    excess = float(np.quantile(np.sqrt(np.minimum(numerics / (inputs + floor), 1e20)), 0.98, axis=0).max())
    excess /= ERROR_TO_SPREAD
    with np.errstate(invalid="ignore"):
        share = np.nan_to_num(numerics.mean(axis=0) / ((inputs + numerics).mean(axis=0) + floor), nan=1.0).max()
    if inference is None:
        moved = _towards_tails(posterior, plan.focus, points, inputs > 10 * numerics + floor)
        return Round(plan, posterior, None, excess, float(share), warnings, moved)
    radii = np.linalg.norm(plan.focus.whitened(posterior.ensemble.standard[:, : len(problem.priors)]), axis=1)
    has_left = is_bundle and posterior.ensemble.weights @ (radii > plan.focus.reach) > 0.01
    excess = max(excess, inference.error_to_noise / ERROR_TO_NOISE)
    return Round(plan, posterior, inference, excess, float(share), warnings, focus_on(posterior) if has_left else None)


def probes(problem: Problem) -> Array:
    """Points across the domain at which the result is judged."""
    low, high = np.transpose(problem.domain)
    if problem.is_ode:
        return np.linspace(low, high, 49)
    return problem.on_shape(low + (high - low) * even_points(128, len(low), np.random.default_rng(0)))


def focus_on(posterior: InputPosterior) -> Focus:
    size, ensemble = len(posterior.problem.priors), posterior.ensemble
    covariance = ensemble.covariance[:size, :size]
    variances, directions = np.linalg.eigh(covariance + 1e-14 * np.eye(size))
    widths = np.sqrt(np.maximum(variances, 1e-14))
    return Focus(ensemble.mean[:size], directions * np.minimum(MARGIN * widths, np.maximum(widths, 1)) @ directions.T)


def _towards_tails(posterior: InputPosterior, focus: Focus, points: Array, matters: Array) -> Focus | None:
    """A wider focus, if much of some variance comes from the rim of this one and so more lies beyond it."""
    ensemble, means = posterior.ensemble, posterior.family.means(points, posterior.values)
    if not matters.any() or not np.isfinite(means).all():
        return None
    mean, variance = moments(means[:, matters], ensemble.weights)
    shares = ensemble.weights[:, None] * (means[:, matters] - mean) ** 2 / variance
    at_rim = np.linalg.norm(focus.whitened(ensemble.standard), axis=1) > RIM * focus.reach
    worst = shares[:, shares[at_rim].sum(axis=0).argmax()]
    if worst[at_rim].sum() <= RIM_SHARE:
        return None
    source = worst @ ensemble.standard
    along = np.outer(source, source) / max(source @ source, 1e-300)
    return Focus(0.25 * source, focus.factor + (0.25 * np.linalg.norm(source) / focus.reach + 0.05) * along)


def _lost_members(posterior: InputPosterior) -> list[str]:
    """Refuse priors under which the problem often has no solution. A rare failure is left out, with a warning."""
    family, weights, points = posterior.family, posterior.ensemble.weights, probes(posterior.problem)
    lost, seen = np.zeros(len(weights)), 0
    while seen < len(weights) and lost.sum() <= MOST_LOST:  # a solve that fails is slow, so stop at the first few
        rows, seen = slice(seen, seen + seen // 4 + 4), seen + seen // 4 + 4
        lost[rows] = weights[rows] * ~np.isfinite(family.means(points, posterior.values[rows])).all(axis=(1, 2))
    share, example = lost.sum() / weights[:seen].sum(), named(posterior.problem, posterior.values[lost.argmax()])
    if lost.sum() > MOST_LOST:
        raise SolveError(
            f"there is no solution for about {share:.0%} of the parameters' range, as at {example:.120}; narrow the "
            f"priors, or make a positive parameter log-normal ({family.failure})"
        )
    if share < 1e-5:
        return []
    return [f"{share:.2g} of the parameters' probability has no solution, as at {example:.120}, and is left out"]
