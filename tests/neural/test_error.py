"""For a linear equation the estimate is the true error of any network, trained or not."""

from dataclasses import replace

import numpy as np
import pytest

from ucde.neural.error.estimate import estimate_error
from ucde.neural.solution import Solution

STRIP, SQUARE = {"t": [0, 1], "x": [0, 1]}, {"x": [0, 1], "y": [0, 1]}
ENDS = ["u(x=0) = 0", "u(x=1) = 0"]
CASES = {
    "middle": ((["u'' + u = 0"], ["u(0) = 0", "u'(0) = 1"], {"x": [-3, 5]}), np.sin),
    "beam": (
        (["u'''' = u"], ["u(0) = 1", "u'(0) = 1", "u''(1) = exp(1)", "u(0.5) = exp(0.5)"], {"x": [0, 1]}),
        np.exp,
    ),
    "layer": ((["u'' = -1000*u'"], ["u(0) = 1", "u(1) = 0"], {"x": [0, 1]}), lambda x: np.exp(-1000 * x)),
    "step": ((["u' = heaviside(x - 0.3)"], ["u(0) = 0"], {"x": [0, 1]}), lambda x: np.maximum(x - 0.3, 0)),
    "heat": (
        (["u_t = u_xx/4"], ["u(t=0) = cos(x)", "u_x(x=0) = 0", "u_x(x=1) + tan(1)*u(x=1) = 0"], STRIP),
        lambda t, x: np.exp(-t / 4) * np.cos(x),
    ),
    "backwards": (
        (["u_t = -u_xx/pi^2"], ["u(t=1) = sin(pi*x)", *ENDS], {"x": [0, 1], "t": [0, 1]}),
        lambda x, t: np.exp(t - 1) * np.sin(np.pi * x),
    ),
    "wave": (
        (["u_tt = u_xx"], ["u(t=0) = sin(pi*x)", "u_t(t=0) = 0", *ENDS], STRIP),
        lambda t, x: np.cos(np.pi * t) * np.sin(np.pi * x),
    ),
    "laplace": (
        (["u_xx + u_yy = 0"], [*ENDS, "u(y=0) = sin(pi*x)", "u_y(y=1) + pi*u(y=1) = 0"], SQUARE),
        lambda x, y: np.exp(-np.pi * y) * np.sin(np.pi * x),
    ),
}


@pytest.mark.parametrize("transform", ["exp", "penalty"])
@pytest.mark.parametrize("name", CASES)
def test_the_estimate_is_the_true_error(problem, untrained, name, transform):
    text, truth = CASES[name]
    solution = Solution((untrained(problem(*text), transform),))
    estimate = estimate_error(solution)
    points = np.random.default_rng(0).uniform(*np.transpose(solution.problem.domain), (400, len(text[2])))
    points = estimate.grid[0][:, None] if solution.problem.is_ode else points
    error = truth(*points.T) - solution.values(points)[:, 0]
    assert np.linalg.norm(estimate.error_at(points)[:, 0] - error) < 0.01 * np.linalg.norm(error)
    assert np.all(estimate.deviation_at(points)[:, 0] >= 0.9 * np.abs(error) - 1e-13)


def test_a_turn_between_the_nodes_is_not_missed(problem, untrained):
    window = untrained(problem(["u' = 0"], ["u(0) = 0"], {"t": [0, 1]}))
    weights = window.weights * 0
    (first, bias), (second, _), (last, _) = window.network.layers(weights)
    first[0, 0], bias[0, 0], second[0, 0], last[0, 0] = 2e4, -2e4 * 0.1234, 1, 1
    solution = Solution((replace(window, weights=weights),))
    end = np.array([[0.99]])
    assert estimate_error(solution).error_at(end) == pytest.approx(-solution.values(end), rel=0.02)
