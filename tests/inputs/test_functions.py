"""Unknown functions, against the closed forms of Gaussian processes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import ucde
from ucde.inputs.family import Solutions
from ucde.problems.build import build_problem
from ucde.problems.linearity import is_affine
from ucde.problems.random_fields import OMITTED, SineSeries

FUNCTION = {"of": ["x"], "mean": 1, "std": 0.5, "length": 0.25}
SOURCE = {
    "unknowns": ["u"],
    "domain": {"x": [0, 1]},
    "parameters": {"f": FUNCTION},
    "equations": ["-u'' = f(x)"],
    "conditions": ["u(0) = 0", "u(1) = 0"],
}
NODES, SENSORS = (np.arange(1000) + 0.5) / 1000, np.linspace(0.1, 0.9, 8)
GREEN = np.minimum.outer(SENSORS, NODES) * (1 - np.maximum.outer(SENSORS, NODES)) / len(NODES)
PRIOR = 0.25 * np.exp(-((NODES[:, None] - NODES) ** 2) / (2 * 0.25**2))


def conditioned(readings, noise):
    """The function's mean and variance at the nodes, and the log evidence."""
    covariance, misfit = GREEN @ PRIOR @ GREEN.T + noise**2 * np.eye(len(SENSORS)), readings - GREEN.sum(axis=1)
    gain = np.linalg.solve(covariance, GREEN @ PRIOR).T
    evidence = -(misfit @ np.linalg.solve(covariance, misfit) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    return 1 + gain @ misfit, 0.25 - (gain * (GREEN @ PRIOR).T).sum(axis=1), evidence


def assert_moments(rows, mean, variance, tolerance):
    assert ((rows["mean"] - mean) / np.sqrt(variance)).to_numpy() == pytest.approx(0, abs=1.5 * tolerance)
    assert rows["std"].to_numpy() == pytest.approx(np.sqrt(variance), rel=tolerance)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(-50, 50), st.floats(0.1, 20), st.floats(0.15, 5)), min_size=1, max_size=2))
def test_a_series_has_the_covariance_that_was_asked_for(axes):
    lows, widths, shares = np.transpose(axes)
    series = SineSeries("f", tuple(zip(lows, lows + widths)), tuple(widths * shares), (0,) * len(axes))
    unit = np.vstack([0 * lows, 0 * lows + 1, np.random.default_rng(0).random((20, len(axes)))])
    modes = series.at(*(lows + widths * unit).T, *np.eye(len(series.amplitudes))[..., None])
    expected = np.exp(-(((unit[:, None] - unit) / shares) ** 2).sum(axis=2) / 2)
    assert modes.T @ modes == pytest.approx(expected, abs=10 * OMITTED[len(axes)])


def test_a_source_is_recovered_and_saved(normals, tmp_path):
    readings = GREEN @ (1 + 0.5 * np.sin(6 * NODES)) + 1e-3 * normals(8)
    ucde.train({**SOURCE, "data": {"file": pd.DataFrame({"x": SENSORS, "u": readings}), "noise": 1e-3}}).save(tmp_path)
    posterior, (mean, variance, evidence) = ucde.load(tmp_path), conditioned(readings, 1e-3)
    assert_moments(posterior.predict(NODES[::111]).query("unknown == 'f'"), mean[::111], variance[::111], 0.03)
    assert posterior.report.metrics["inference/log_evidence"] == pytest.approx(evidence, abs=0.01)
    assert posterior.parameters().empty and not posterior.report.warnings


def test_an_unknown_noise_is_summed_over_by_the_chains(normals):
    readings, scores = GREEN @ (1 + 0.5 * np.sin(6 * NODES)) + 1e-3 * normals(8), np.linspace(-2, 2, 60)
    posterior = ucde.train({**SOURCE, "data": pd.DataFrame({"x": SENSORS, "u": readings})})
    levels = posterior.priors["noise.u"].from_standard(scores)
    means, variances, evidences = map(np.array, zip(*(conditioned(readings, level) for level in levels)))
    weights = special.softmax(evidences - scores**2 / 2)
    mean, variance = weights @ means, weights @ (variances + (means - weights @ means) ** 2)
    assert_moments(posterior.predict(NODES[::111]).query("unknown == 'f'"), mean[::111], variance[::111], 0.1)
    assert posterior.parameters()["mean"][0] == pytest.approx(weights @ levels, rel=0.05)


def test_a_random_rate_makes_the_solution_log_normal(monkeypatch):
    monkeypatch.setattr(Solutions, "most_members", 512)
    row = ucde.solve({**SOURCE, "equations": ["u' = -f*u"], "conditions": ["u(0) = 1"]}).predict([1.0]).iloc[:1]
    mean = np.exp(-1 + PRIOR.mean() / 2)
    assert_moments(row, mean, mean**2 * np.expm1(PRIOR.mean()), 0.05)


def test_a_random_start_of_a_pde_decays_mode_by_mode():
    problem = {**SOURCE, "domain": {"t": [0, 0.1], "x": [0, 1]}, "equations": ["u_t = u_xx"]}
    problem["conditions"] = ["u(t=0) = f(x)*sin(pi*x)^3", "u(x=0) = 0", "u(x=1) = 0"]
    waves = np.pi * np.arange(1, 20)
    kernel = 2 * np.exp(-0.1 * waves**2) * np.sin(0.3 * waves) @ np.sin(np.outer(waves, NODES))
    kernel *= np.sin(np.pi * NODES) ** 3 / len(NODES)
    row = ucde.train(problem, tolerance=1e-2).predict([[0.1, 0.3]]).iloc[:1]
    assert_moments(row, kernel.sum(), kernel @ PRIOR @ kernel, 0.04)


@pytest.mark.parametrize(
    ("equation", "expected"),
    [("-u'' = x*f + 1", True), ("-u'' = f^2", False), ("-u'' = f*u", False), ("-u'' = abs(f)", False)],
)
def test_only_an_affine_problem_is_superposed(equation, expected):
    assert is_affine(build_problem({**SOURCE, "equations": [equation]})) == expected


@pytest.mark.parametrize(
    ("function", "term", "cause"),
    [
        ({"length": 1e-9}, "f", "over 600 coefficients"),
        ({"length": 0}, "f", "positive number"),
        ({"of": ["u"]}, "f", "not a variable"),
        ({}, "f(2*x)", "only at its own variables"),
        ({}, "f(u)", "only at its own variables"),
    ],
)
def test_an_unusable_function_is_refused(function, term, cause):
    with pytest.raises(ucde.InputError, match=cause):
        build_problem({**SOURCE, "parameters": {"f": FUNCTION | function}, "equations": [f"-u'' = {term}"]})
