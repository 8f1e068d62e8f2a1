"""Whole runs against closed forms: the truth lies within three deviations, and the deviation is of use."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, exp, log, pi, sin, sqrt
from scipy import special, stats

from ucde import integrate

UNIT, NORMAL = [0, 1], {"mean": 0, "std": 1}


def holds(result, truth, widest):
    assert abs(result.mean - truth) <= 3 * result.std
    assert 0 < result.std <= widest * abs(truth)


ONE_VARIABLE = {
    "smooth": (lambda x: 1 / (1 + 25 * x**2), [-1, 1], 0.4 * np.arctan(5), 1e-6),
    "kink": (lambda x: abs(x - 0.41), UNIT, (0.41**2 + 0.59**2) / 2, 1e-4),
    "jump": (lambda x: exp(x) * (x > 0.62), UNIT, exp(1) - exp(0.62), 2e-2),
    "small jump": (lambda x: sin(3 * x) + 1e-3 * (x > 0.2), UNIT, (1 - cos(3)) / 3 + 8e-4, 1e-3),
    "jump near an end": (lambda x: 1 + x + (x > 0.997), UNIT, 1.503, 1e-2),
    "logarithm": (log, UNIT, -1, 1e-2),
    "pole at the far end": (lambda x: (3 - x) ** -0.5, [2, 3], 2, 0.5),
    "strong pole": (lambda x: (1 - x) ** -0.9, UNIT, 10, 5),
    "pole inside": (lambda x: abs(x - 0.32) ** -0.5, UNIT, 2 * (0.32**0.5 + 0.68**0.5), 1),
    "hole in the middle": (lambda x: sin(x) / x, [-1, 1], 2 * special.sici(1)[0], 1e-6),
    "narrow peak": (lambda x: exp(-((400 * (x - 0.71)) ** 2)), UNIT, sqrt(pi) / 400, 0.1),
    "flank at an end": (lambda x: exp(5 * x), [-800, 0], 0.2, 1e-2),
    "oscillation": (lambda x: 2 + cos(70 * x), UNIT, 2 + sin(70) / 70, 1e-5),
    "oscillation in step with the first nodes": (lambda x: cos(30 * pi * x) ** 2, UNIT, 0.5, 0.1),
    "far from zero": (lambda x: x - 1e9, [1e9, 1e9 + 2], 2, 1e-5),
    "large offset": (lambda x: 1e12 + sin(x), UNIT, 1e12 + 1 - cos(1), 1e-12),
    "moment": (lambda x: x**4, {"x": {"mean": 1, "std": 2}}, 73, 1e-4),
    "undefined in the far tail": (lambda x: sqrt(x) ** 4, {"x": {"mean": 7, "std": 1}}, 50, 1e-5),
    "payoff": (lambda x: max(x - 1.47, 0), {"x": NORMAL}, stats.norm.pdf(1.47) - 1.47 * special.ndtr(-1.47), 0.05),
    "tail": (lambda x: float(x > 2.57), {"x": NORMAL}, special.ndtr(-2.57), 0.1),
}


@pytest.mark.parametrize("name", ONE_VARIABLE)
def test_one_variable(name):
    function, domain, truth, widest = ONE_VARIABLE[name]
    result = integrate(function, domain=domain)
    holds(result, truth, widest)
    table = result.evaluations_table()
    assert len(table) == table["x"].nunique() == 100


@settings(max_examples=15)
@given(place=st.floats(0.05, 0.95), budget=st.integers(12, 90), seed=st.integers(0, 99))
def test_a_jump_anywhere_at_any_budget(place, budget, seed):
    result = integrate(lambda x: exp(-x) * (x > place), domain=UNIT, budget=budget, seed=seed)
    assert abs(result.mean - (exp(-place) - exp(-1))) <= 3 * result.std


def test_the_data_choose_a_kernel_as_rough_as_the_integrand():
    kernels = [integrate(f, domain=UNIT, budget=40).kernel for f in (lambda x: x > 0.3, lambda x: sin(9 * x))]
    assert kernels == ["ou", "se"]


@pytest.mark.parametrize(
    ("function", "domain", "truth", "widest"),
    [
        (lambda x: cos(x[0] + 2 * x[1]), [[0, 2], NORMAL], sin(2) * exp(-2), 1e-4),
        (lambda x: float(x @ x < 1), [[-1, 1]] * 2, pi, 0.2),
        (lambda x: exp(-3 * np.abs(x - 0.5).sum()), [UNIT] * 4, (2 / 3 * (1 - exp(-1.5))) ** 4, 0.3),
        (lambda x: exp(x.mean()), [UNIT] * 10, (10 * np.expm1(0.1)) ** 10, 1e-3),
        (lambda x: x @ x, [NORMAL] * 10, 10, 1e-2),
    ],
)
def test_several_variables(function, domain, truth, widest):
    holds(integrate(function, domain=domain), truth, widest)


@pytest.mark.parametrize("rule", ["bq", "wsabi", "mc"])
@pytest.mark.parametrize("size", [1e-290, 1e290])
def test_the_integrands_size_does_not_matter(rule, size):
    plain, scaled = (
        integrate(lambda x, s=s: s * (2 + sin(9 * x)), domain=UNIT, rule=rule, budget=16) for s in (1, size)
    )
    assert scaled.mean / size == pytest.approx(plain.mean, rel=1e-7)
    assert scaled.std / size == pytest.approx(plain.std, rel=0.5)


@pytest.mark.parametrize("rule", ["bq", "wsabi", "mc"])
@pytest.mark.parametrize("level", [0.0, 3.0])
def test_a_flat_integrand_gets_no_certainty(rule, level):
    result = integrate(lambda x: level * (sin(x) ** 2 + cos(x) ** 2), domain=[0, 2], rule=rule, budget=40, tolerance=1)
    assert (result.mean, result.std) == (pytest.approx(2 * level), np.inf)
    assert len(result.evaluations) == 40
    assert "flat" in result.report.warnings[0]


@pytest.mark.parametrize("rule", ["bq", "wsabi", "mc"])
def test_a_peak_seen_only_from_afar_gets_no_certainty(rule):
    result = integrate(lambda x: exp(-300 * ((x - 0.37) ** 2).sum()), domain=[UNIT] * 4, rule=rule, budget=20)
    assert result.std == np.inf
    assert "peak" in result.report.warnings[0]


def test_a_divergent_integral_gets_no_certainty():
    result = integrate(lambda x: 1 / x, domain=UNIT, budget=60)
    assert result.std == np.inf


@pytest.mark.parametrize("budget", [2, 3])
def test_a_handful_of_nodes_gets_no_certainty(budget):
    assert integrate(exp, domain=UNIT, budget=budget).std == np.inf


@pytest.mark.parametrize("form", ["linearised", "moment_matched"])
def test_wsabi_on_a_mixture(form):
    truth = 0.5 / 1.16 * exp(-0.89 / 2.32) + 0.3 / 1.09 * exp(-0.9 / 2.18) + 0.2 / 1.25 * exp(-1 / 2.5)
    holds(integrate("mixture", rule="wsabi", form=form), truth, 0.03)


def test_wsabi_finds_a_narrow_correlated_likelihood_far_below_underflow():
    centre, covariance = np.array([1.2, -0.7, 0.4]), 1e-3 * (0.05 * np.eye(3) + 0.95)
    likelihood = stats.multivariate_normal(centre, covariance)
    result = integrate(lambda x: likelihood.logpdf(x) - 5000, domain=[NORMAL] * 3, log=True, rule="wsabi", budget=150)
    truth = stats.multivariate_normal(centre, covariance + np.eye(3)).logpdf(np.zeros(3)) - 5000
    assert abs(result.log_mean - truth) <= 3 * result.relative_std <= 0.3
    assert result.report.metrics["integral/log_mean"] == result.log_mean
    assert result.std > 0 and "log_mean" in result.report.warnings[0]


def test_wsabi_takes_minus_infinity_for_zero():
    result = integrate(lambda x: -x if x > 0.3 else -np.inf, domain=UNIT, log=True, rule="wsabi", budget=50)
    holds(result, exp(-0.3) - exp(-1), 0.1)


def test_monte_carlo_gives_the_mean_and_its_standard_error():
    result = integrate(lambda x: x**2, domain=[0, 3], rule="mc", budget=500)
    terms = 3 * result.evaluations_table()["integrand"]
    assert (result.mean, result.std) == pytest.approx((terms.mean(), terms.sem()))
    holds(result, 9, 0.05)


@pytest.mark.parametrize(
    ("domain", "integrand", "proposal", "truth"),
    [
        (NORMAL, "heaviside(x - 4)", {"mean": 4, "std": 1}, special.ndtr(-4)),
        (NORMAL, "heaviside(x - 4)", [4, 9], special.ndtr(-4)),
        ([2, 102], "exp(2 - x)", {"mean": 2, "std": 2}, 1),
        ([0, 1], "x", [0.2, 0.3], 0.5),  # a proposal that misses most of the integral
    ],
)
def test_importance_sampling(domain, integrand, proposal, truth):
    problem = {"domain": {"x": domain, "y": [0, 2]}, "integrand": f"{integrand}*y/2"}
    holds(integrate(problem, rule="mc", budget=4000, proposal={"x": proposal}), truth, 0.1)
