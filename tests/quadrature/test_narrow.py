"""What a formula hides between the nodes is resolved, shown in the deviation, or refused by name."""

import numpy as np
import pytest
from scipy import special

from ucde import SolveError, integrate

from . import pulses

UNIT, NORMAL = [0, 1], {"mean": 0, "std": 1}
THIN_BOX = {"domain": {"x": UNIT}, "integrand": "x + 100*heaviside(x - 0.37)*heaviside(0.372 - x)"}
RULES = ["bq", "wsabi", "mc"]


def problem(integrand, *axes):
    return {"domain": dict(zip("xyz", axes)), "integrand": integrand}


@pytest.mark.parametrize("kind", pulses.KINDS)
@pytest.mark.parametrize(("seed", "rule"), [(14, "bq"), (6, "wsabi"), (11, "mc")])
def test_hidden_pulses_are_found(kind, seed, rule):
    hidden = kind(np.random.default_rng(seed))
    result = integrate(hidden.problem, rule=rule, seed=seed)
    assert abs(result.mean - hidden.truth) <= 3 * result.std < (0.5 if rule == "mc" else 0.1) * abs(hidden.truth)
    assert len(result.evaluations) == 100


@pytest.mark.parametrize(
    ("source", "truth"),
    [
        (problem("x + 1e4*heaviside(x - 0.9999)", UNIT), 1.5),
        (problem("x + 1e8*max(x - 0.9999, 0)", UNIT), 1),
        (problem("1 + 1e6*heaviside(x - 0.999)*heaviside(0.001 - y)", UNIT, UNIT), 2),
        (problem("1 + 1e7*heaviside(x - 5)", NORMAL), 1 + 1e7 * special.ndtr(-5)),
        (problem("1 + 1e4*heaviside(x + y - 1.99)", UNIT, UNIT), 1.5),
        (problem("1 + 1e4*heaviside(1e-4 - mod(x, 0.01))", UNIT), 101),
        (problem("exp(x)*(1 - heaviside(x - 0.3)*heaviside(0.301 - x))", UNIT), np.e - 1 - np.exp(0.301) + np.exp(0.3)),
        (problem("abs(x - 0.37)^-0.5", UNIT), 2 * (0.37**0.5 + 0.63**0.5)),
        (problem("1 + 1e-4*abs(x - 0.37)^-0.8", UNIT), 1 + 5e-4 * (0.37**0.2 + 0.63**0.2)),
        (problem("1/sqrt(x*y)", UNIT, UNIT), 4),
        (problem("1/(x + y)", UNIT, UNIT), 2 * np.log(2)),
    ],
)
def test_slivers_combs_holes_and_integrable_poles(source, truth):
    result = integrate(source)
    assert abs(result.mean - truth) <= 3 * result.std < 0.02 * truth


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (problem("1/abs(x - 0.37)", UNIT), "x = 0.37,"),
        (problem("1 + 1e-9/(x - 0.5)", UNIT), "x = 0.5,"),
        (problem("abs(x - 0.2)^-0.5 + 1/abs(x - 0.7)", UNIT), "x = 0.7,"),
        (problem("tan(x)", NORMAL), r"x = -?\d\.\d+,"),
        (problem("1/(x*log(x))", [0, 0.5]), "x = 0,"),
        (problem("1/((x - 0.3)^2 + (y - 0.6)^2)", UNIT, UNIT), "x = 0.3, y = 0.6,"),
        (problem("1/abs(x - y)", UNIT, UNIT), r"x = (0\.\d{5})\d*, y = \1"),
    ],
)
def test_a_divergent_integral_is_refused_before_any_evaluation(source, place):
    with pytest.raises(SolveError, match=f"infinite at {place}") as caught:
        integrate(source)
    assert caught.value.partial.empty


@pytest.mark.parametrize(
    ("integrand", "function"),
    [("sin(x)/x", lambda x: np.sin(x) / x), ("exp(-((x - 0.4)/0.05)^2)", lambda x: np.exp(-(((x - 0.4) / 0.05) ** 2)))],
)
def test_what_the_rule_resolves_is_left_to_it(integrand, function):
    formula, plain = integrate(problem(integrand, [-0.5, 1])), integrate(function, domain=[-0.5, 1])
    assert "integral/cells" not in formula.report.metrics
    assert formula.mean == pytest.approx(plain.mean, abs=3 * plain.std) and formula.std < 3 * plain.std


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("settings", [{"budget": 8}, {"budget": 2000, "tolerance": 0.03}])
def test_neither_a_small_budget_nor_a_tolerance_ends_the_run_before_the_check(rule, settings):
    result = integrate(THIN_BOX, rule=rule, **settings)
    assert abs(result.mean - 0.7) <= 3 * result.std < 0.6
    assert len(result.evaluations) <= min(settings["budget"], 500)


@pytest.mark.parametrize("rule", RULES)
def test_a_run_that_was_split_can_be_continued(rule):
    first = integrate(THIN_BOX, rule=rule, budget=60)
    more = integrate(THIN_BOX, rule=rule, budget=120, resume=first.evaluations_table())
    assert more.evaluations_table()[:60].equals(first.evaluations_table())
    assert abs(more.mean - 0.7) <= 3 * more.std < 3 * first.std


def test_the_integrands_posterior_shows_the_feature():
    mean, std = integrate(THIN_BOX).integrand([0.2, 0.371])
    assert mean == pytest.approx([0.2, 100.371], abs=1e-5) and std.max() < 1e-5
