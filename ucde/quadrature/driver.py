"""The loop that every rule runs in: propose, evaluate, update, until the budget or the tolerance is met."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ucde.errors import InputError
from ucde.quadrature.bayes import Bayes, Cutting, Turning
from ucde.quadrature.evaluations import Evaluations
from ucde.quadrature.kernels import kernels_named
from ucde.quadrature.measure import Measure
from ucde.quadrature.montecarlo import MonteCarlo
from ucde.quadrature.poles import pole_power
from ucde.quadrature.process import EPSILON
from ucde.quadrature.region import Region
from ucde.quadrature.result import IntegralResult, in_plain_numbers
from ucde.quadrature.rule import Estimate, Rule, Values
from ucde.quadrature.splitting import Splitting
from ucde.quadrature.terms import Term
from ucde.quadrature.wsabi import Wsabi
from ucde.report import Observer, Report, Step
from ucde.settings.integrate import IntegrateSettings

FEWEST_TO_STOP = 16  # evaluations


def run(
    evaluations: Evaluations,
    settings: IntegrateSettings,
    proposal: Measure | None = None,
    observer: Observer | None = None,
    integrand: Term | None = None,
) -> IntegralResult:
    """Adds to `evaluations`, which the caller still has if this raises. `integrand` is its formula, if it has one."""
    began, report = time.perf_counter(), Report()
    plain = rule = _rule(evaluations.measure, settings, proposal)
    if integrand is not None and integrand.may_be_narrow:
        rule = _watched(rule, integrand, evaluations, settings)
    if isinstance(plain, MonteCarlo) and len(evaluations):
        _continue_draws(plain, rule, evaluations.values())
    history: list[tuple[int, Estimate]] = []
    checks: list[tuple[float, int]] = []
    grown = len(evaluations) > 0 or _extend(evaluations, rule, settings)
    while grown:
        history.append((len(evaluations), _update(evaluations, rule, settings)))
        mean, std = in_plain_numbers(history[-1][1])
        values = {"evaluations": float(len(evaluations)), "mean": mean, "std": std}
        for key, value in values.items():
            report.curves.setdefault(f"integral/{key}", []).append(value)
        if rule.mismatch is not None:
            checks.append(rule.mismatch)
            values["mismatch"] = rule.mismatch[0]
            report.curves.setdefault("integral/mismatch", []).append(rule.mismatch[0])
        if observer is not None:
            observer(Step("integral", len(history) - 1, values))
        grown = not _settled(history, settings) and _extend(evaluations, rule, settings)
    result = IntegralResult(history, evaluations, rule, report)
    _summarise(result, settings, checks)
    report.metrics["time/solve"] = time.perf_counter() - began
    return result


def _watched(rule: Rule, integrand: Term, evaluations: Evaluations, settings: IntegrateSettings) -> Rule:
    measure = evaluations.measure

    def background_rule() -> Rule:
        """What is left of a non-negative integrand may be negative, and has no peak for WSABI to gain on."""
        return rule if settings.rule == "mc" else _rule(measure, settings.model_copy(update={"rule": "bq"}), None)

    def is_enough(estimate: Estimate) -> bool:
        return _within_tolerance(_in_user_units(estimate, measure), settings)

    integrand = replace(integrand, pole_power=pole_power(integrand, evaluations.names))
    return Splitting(rule, background_rule, integrand, settings, is_enough)


def _continue_draws(sampler: MonteCarlo, rule: Rule, values: Values) -> None:
    """Pass over the draws that an earlier run has made, among which some may have been guided by the bounds."""
    nodes = values.nodes
    if isinstance(rule, Splitting):
        nodes = nodes[~rule.resume(values)]
    if not np.allclose(sampler.draw(len(nodes)), nodes, atol=1e-6):
        raise InputError("resume: Monte Carlo continues only its own draws; use the first run's seed and proposal")


def _rule(measure: Measure, settings: IntegrateSettings, proposal: Measure | None) -> Rule:
    rng = np.random.default_rng(settings.seed)
    if settings.rule == "mc":
        return MonteCarlo(measure, proposal, rng)
    prior: dict[str, Any] = {
        "kernels": kernels_named(settings.kernel, settings.degree),
        "length": settings.length_scale,
    }
    free = settings.kernel == "auto" and settings.length_scale is None  # a prior that the user states is kept
    if settings.rule == "wsabi":
        layout = Turning if free and measure.dimension > 1 and not measure.bounded.any() else Bayes
        matched = settings.form == "moment_matched"
        return layout(partial(Wsabi, **prior, rng=rng, matched=matched), measure, settings.budget)
    layout = Cutting if free and measure.dimension == 1 else Bayes
    return layout(partial(Region, **prior, rng=rng), measure, settings.budget)


def _extend(evaluations: Evaluations, rule: Rule, settings: IntegrateSettings) -> bool:
    """Whether there was budget left, and a new point to spend it on."""
    before = len(evaluations)
    if before < settings.budget:
        points = evaluations.measure.from_standard(rule.propose(settings.budget - before))
        evaluations.evaluate(points if settings.rule == "mc" else evaluations.unseen(points))
    return len(evaluations) > before


def _update(evaluations: Evaluations, rule: Rule, settings: IntegrateSettings) -> Estimate:
    values = evaluations.values()
    if settings.rule == "wsabi" and not values.logarithmic and values.raw.min() < 0:
        place = evaluations.place(evaluations.points[values.raw.argmin()])
        raise InputError(f"rule=wsabi needs a non-negative integrand, and it is negative at {place}; use rule=bq")
    return _in_user_units(rule.update(values), evaluations.measure)


def _in_user_units(estimate: Estimate, measure: Measure) -> Estimate:
    log_unit = estimate.log_unit + measure.log_mass
    rounding = EPSILON * (8 + abs(estimate.log_unit) + abs(log_unit)) * abs(estimate.mean)
    return replace(estimate, std=float(np.hypot(estimate.std, rounding)), log_unit=log_unit)


def _within_tolerance(estimate: Estimate, settings: IntegrateSettings) -> bool:
    relative = estimate.std <= (settings.tolerance or 0) * abs(estimate.mean)
    return relative or in_plain_numbers(estimate)[1] <= (settings.absolute_tolerance or 0)


def _settled(history: list[tuple[int, Estimate]], settings: IntegrateSettings) -> bool:
    """Stopping at the first small deviation would favour lucky fits, so the estimate before must bear it out."""
    if len(history) < 2:
        return False
    (_, before), (count, latest) = history[-2:]
    mean, std = before.in_unit(latest.log_unit)
    foreseen = abs(mean - latest.mean) <= 2 * std < np.inf
    return foreseen and count >= FEWEST_TO_STOP and _within_tolerance(latest, settings)


def _summarise(result: IntegralResult, settings: IntegrateSettings, checks: list[tuple[float, int]]) -> None:
    metrics, warnings, estimate = result.report.metrics, result.report.warnings, result.estimate
    metrics["integral/mean"], metrics["integral/std"] = result.mean, result.std
    metrics["integral/evaluations"] = len(result.evaluations)
    if isinstance(result.rule, Splitting) and result.rule.is_split:
        metrics["integral/cells"] = len(result.rule.guided.strata)
    unwritable = estimate.mean != 0 and abs(result.log_mean) > 700
    if result.evaluations.logarithmic or unwritable:
        metrics["integral/log_mean"], metrics["integral/relative_std"] = result.log_mean, result.relative_std
    if unwritable:
        warnings.append("the integral is beyond the range of floating-point numbers; read log_mean and relative_std")
    if checks:
        statistic, count = checks[-1]
        metrics["integral/mismatch"], metrics["integral/mismatch_nodes"] = statistic, count
        if settings.kernel != "auto" and statistic > 10 * count:
            warnings.append(
                f"kernel={settings.kernel} misjudged the last values (mismatch {statistic:.3g}); try kernel=auto"
            )
    if estimate.doubt:
        warnings.append(
            f"no finite deviation: {estimate.doubt}; raise the budget, or narrow the domain to where it matters"
        )
    elif settings.rule == "bq" and result.relative_std > 0.5 and result.evaluations.values().scaled()[0].min() >= 0:
        warnings.append("the deviation is over half the mean; for a peaked, non-negative integrand try rule=wsabi")
    elif (settings.tolerance or settings.absolute_tolerance) and not _within_tolerance(estimate, settings):
        warnings.append(f"the deviation is still above the tolerance after {len(result.evaluations)} evaluations")
