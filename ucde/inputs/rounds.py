"""Solve over the parameters, then see whether the solver was precise enough and looked in the right place."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ucde.errors import InputError, SolveError
from ucde.inputs.ensemble import even_points, moments, prior_ensemble
from ucde.inputs.family import MANY_SOLVES, Bundle, Family, Solutions, named
from ucde.inputs.importance import WANTED_SIZE
from ucde.inputs.inference import Inference, infer, require_fit, require_peak
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.parameters import WithParameters
from ucde.inputs.peaks import Peaks, find_peaks
from ucde.inputs.posterior import MOST_LOST, InputPosterior
from ucde.inputs.study import Study
from ucde.marginals import Array
from ucde.neural.focus import Focus
from ucde.problems.priors import declared_name, is_coefficient
from ucde.problems.problem import Problem
from ucde.report import Report

MAX_PARAMETERS = 50
ROUNDS, MOVING_ROUNDS, SHRINKINGS = 4, 8, 2
ERROR_TO_NOISE, ERROR_TO_SPREAD = 0.2, 0.3  # at which the numerics add 2% and 4% to a deviation
RIM, RIM_SHARE = 0.85, 0.06  # of the focus's reach, and the part of a variance that may come from beyond it
CHEAP_STEPS, FINE = 30, 1e-4  # a bundle that took fewer steps is made finer, for queries at given values
CHEAP_POINTS, CHEAP_DRAWS = (
    5000,
    4,
)  # up to so many, a quick solver's draws cost little, and so many times more are taken
MARGIN = 1.25  # of a focus around a posterior

Build = Callable[[Focus, float], Family]  # a solver for this range of the parameters, at this tolerance


@dataclass(frozen=True)
class Plan:
    focus: Focus
    tolerance: float
    tightest: float  # equal to the tolerance where the user has chosen it
    is_polish: bool = False  # the parameters are settled, and only the predictions can gain


@dataclass(frozen=True)
class Part:
    """How one experiment fared in a round."""

    plan: Plan
    posterior: InputPosterior
    error_to_noise: float | None  # if there are measurements
    excess: float  # of the numerical error over what would be negligible
    numerical_share: float  # of the variance, for the worst unknown
    warnings: list[str]
    moved: Focus | None  # a better range, if this one was too small

    def next_plan(self, refines: bool) -> Plan | None:
        """With `refines`, a bundle that was cheap is made finer than it need be."""
        plan, tolerance, error_to_noise = self.plan, self.plan.tolerance, self.error_to_noise
        report = self.posterior.family.report
        reached = report.metrics.get("stage1/estimated_error", tolerance)
        is_cheap = refines and 0 < len(report.curves.get("stage1/loss", ())) < CHEAP_STEPS
        if is_cheap and self.excess <= 1 and not self.moved and min(reached, tolerance) > max(3 * FINE, plan.tightest):
            return Plan(plan.focus, max(reached / 10, FINE), plan.tightest)
        focus = self.moved or (plan.focus if error_to_noise is None else focus_on(self.posterior))
        if self.excess > 1:
            tolerance = max(min(tolerance, reached * max(0.5 / self.excess, 0.01)), plan.tightest)
        # A solver that missed its tolerance gains nothing from a tighter one, but it does from a smaller range.
        is_narrower = np.linalg.slogdet(focus.factor)[1] < np.log(0.3) + np.linalg.slogdet(plan.focus.factor)[1]
        can_improve = is_narrower or (tolerance < plan.tolerance and reached <= plan.tolerance)
        if not (self.moved or (self.excess > 1 and can_improve)):
            return None
        is_settled = error_to_noise is not None and error_to_noise <= ERROR_TO_NOISE
        return Plan(focus, tolerance, plan.tightest, is_polish=is_settled and not self.moved)


@dataclass(frozen=True)
class Round:
    parts: list[Part]
    inference: Inference | None

    @property
    def excess(self) -> float:
        return max(part.excess for part in self.parts)

    @property
    def has_moved(self) -> bool:
        return any(part.moved for part in self.parts)


@dataclass(frozen=True)
class Rounds:
    """The lists have an entry for each experiment, or one if there are no measurements."""

    builds: Sequence[Build]
    study: Study | None
    seed: int
    polishes: Sequence[Build] = ()  # for the rounds that matter less

    def run(self, plans: Sequence[Plan], scouted: Peaks | None = None) -> tuple[WithParameters, list[Plan]]:
        """The posterior with its report, and the plans that gave it."""
        began, shrinkings = time.perf_counter(), SHRINKINGS if self.study else 0
        built = [_built(build, plan, shrinkings) for build, plan in zip(self.builds, plans)]
        is_cut = scouted is None and any(own is not plan for (_, own), plan in zip(built, plans))
        rounds = [self._play(built, scouted)]
        while len(rounds) < (MOVING_ROUNDS if self.study else ROUNDS) and (played := self._following(rounds[-1])):
            # A better range is worth some accuracy, and a posterior that has left the old range is worth any.
            allowed = 1.0 if not rounds[-1].has_moved else np.inf if self.study else 1 / ERROR_TO_SPREAD
            if played.excess > max(allowed, rounds[-1].excess):
                break
            rounds.append(played)
        last = rounds[-1]
        posterior = last.inference.posterior() if last.inference else last.parts[0].posterior
        posterior.report = _report(last, is_chosen=plans[0].tolerance == plans[0].tightest)
        if last.inference:  # a poor fit in a part of the priors says nothing of the rest
            unsearched = dict.fromkeys(map(declared_name, posterior.problem.priors), False) if is_cut else {}
            peaks = last.inference.peaks
            peaks = replace(peaks, winding=peaks.winding | unsearched) if peaks.is_poor else peaks
            replace(last.inference, peaks=peaks).conclude(posterior)
        posterior.report.metrics |= {"inputs/rounds": len(rounds), "time/inputs": time.perf_counter() - began}
        return posterior, [part.plan for part in last.parts]

    def _following(self, last: Round) -> Round | None:
        problem = last.parts[0].posterior.problem
        plans = [part.next_plan(refines=problem.is_ode and len(last.parts) == 1) for part in last.parts]
        if not any(plans):
            return None
        built = [(part.posterior.family, part.plan) for part in last.parts]
        try:
            for number, plan in ((number, plan) for number, plan in enumerate(plans) if plan):
                build = (self.polishes if plan.is_polish and self.polishes else self.builds)[number]
                built[number] = _built(build, plan, SHRINKINGS if self.study and not plan.is_polish else 0)
            earlier = last.inference.peaks if last.inference else None
            if earlier and earlier.is_poor and not problem.is_ode:  # a rough bundle may have hidden a better peak
                earlier = None
            return self._play(built, earlier)
        except SolveError:
            return None

    def _play(self, built: list[tuple[Family, Plan]], earlier: Peaks | None) -> Round:
        rng, (family, plan) = np.random.default_rng([self.seed, 3]), built[0]
        if sum(not is_coefficient(name) for name in family.problem.priors) > MAX_PARAMETERS:
            raise InputError(f"parameters: the limit is {MAX_PARAMETERS} uncertain ones; fix those that matter least")
        if self.study is None:
            count = min(family.most_members, {1: 512, 2: 1024}.get(len(family.problem.priors), 2048))
            return Round([_judged(plan, InputPosterior(family, prior_ensemble(plan.focus, count, rng)), None)], None)
        families, plans = zip(*built)
        likelihood = Likelihood.of(families, self.study.measurements, self.study.columns)
        peaks, is_bundle = earlier.under(likelihood) if earlier else None, isinstance(family, Bundle)
        if not (peaks and peaks.modes):
            peaks = find_peaks(likelihood, [plan.focus for plan in plans], not is_bundle, rng)
        require_peak(families, peaks)
        if not is_bundle:  # only a bundle may fit better once it is trained elsewhere
            require_fit(self.study, peaks)
        is_cheap = family.most_solves >= MANY_SOLVES // 2 and len(self.study.measurements.points) <= CHEAP_POINTS
        inference = infer(self.study, peaks, rng, WANTED_SIZE * (CHEAP_DRAWS if is_cheap else 1))
        parts = list(map(_judged, plans, inference.parts, errors := inference.errors_to_noise()))
        # To train again only to sharpen each experiment's predictions would cost many times the fit.
        if len(parts) > 1 and not isinstance(family, Solutions):
            parts = [replace(part, excess=error / ERROR_TO_NOISE) for part, error in zip(parts, errors)]
        return Round(parts, inference)


def _report(last: Round, is_chosen: bool) -> Report:
    """With the solver's figures of the experiment that fared worst."""
    worst = max(last.parts, key=lambda part: part.excess)
    own = worst.posterior.family.report
    is_binding = worst.excess > 1 or is_chosen  # otherwise a missed tolerance is of no account
    report = Report(dict(own.metrics), own.curves, list(own.warnings) if is_binding else [], own.steps)
    report.warnings += [warning for part in last.parts for warning in part.warnings]
    if worst.moved and not last.inference:
        report.warnings.append(
            "the solution's variance comes from far out in the priors' tails, so `std` may be too small; "
            "`lower` and `upper` are not affected"
        )
    report.metrics["inputs/members"] = len(worst.posterior.values)
    report.metrics["inputs/numerical_share"] = max(part.numerical_share for part in last.parts)
    return report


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


def _judged(plan: Plan, posterior: InputPosterior, error_to_noise: float | None) -> Part:
    problem = posterior.problem
    points = probes(problem)
    warnings = _lost_members(posterior)
    mean, inputs, numerics = posterior.variances(points)
    # Where the spread all but vanishes, or an unknown has none, no accuracy could make the numerics negligible.
    floor = np.maximum(1e-5 * inputs.mean(axis=0), 1e-10 * (mean**2).mean(axis=0)) + 1e-300
    excess = float(np.quantile(np.sqrt(np.minimum(numerics / (inputs + floor), 1e20)), 0.98, axis=0).max())
    excess /= ERROR_TO_SPREAD
    with np.errstate(invalid="ignore"):
        share = np.nan_to_num(numerics.mean(axis=0) / ((inputs + numerics).mean(axis=0) + floor), nan=1.0).max()
    if error_to_noise is None:  # a function's many coefficients put most draws near the rim
        matters = (inputs > 10 * numerics + floor) & (not problem.functions)
        moved = _towards_tails(posterior, plan.focus, points, matters)
        return Part(plan, posterior, None, excess, float(share), warnings, moved)
    radii = np.linalg.norm(plan.focus.whitened(posterior.ensemble.standard[:, : len(problem.priors)]), axis=1)
    has_left = isinstance(posterior.family, Bundle) and posterior.ensemble.weights @ (radii > plan.focus.reach) > 0.01
    excess, moved = max(excess, error_to_noise / ERROR_TO_NOISE), focus_on(posterior) if has_left else None
    return Part(plan, posterior, error_to_noise, excess, float(share), warnings, moved)


def probes(problem: Problem) -> Array:
    """Points across the domain at which the result is judged."""
    low, high = np.transpose(problem.domain)
    if problem.is_ode:
        return np.linspace(low, high, 49)
    return problem.on_shape(low + (high - low) * even_points(128, len(low), np.random.default_rng(0)))


def focus_on(posterior: InputPosterior) -> Focus:
    size, ensemble = len(posterior.problem.priors), posterior.ensemble
    return focus_around(ensemble.mean[:size], ensemble.covariance[:size, :size])


def focus_around(mean: Array, covariance: Array) -> Focus:
    variances, directions = np.linalg.eigh(covariance + 1e-14 * np.eye(len(mean)))
    widths = np.sqrt(np.maximum(variances, 1e-14))
    return Focus(mean, directions * np.minimum(MARGIN * widths, np.maximum(widths, 1)) @ directions.T)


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
