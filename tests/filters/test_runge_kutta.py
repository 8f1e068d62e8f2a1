from math import comb

import mpmath
import numpy as np
import pytest

import ucde
from ucde.filters.runge_kutta import NODES, mean_weights, step_covariance

SOURCE = {"unknowns": ["u"], "domain": {"t": [0, 2]}, "equations": ["u' = cos(3*t) - u^2"], "conditions": ["u(0) = 1"]}
# Euler's method, the midpoint rule and Heun's third-order method: stage weights, then final weights.
TABLEAUS = {
    1: ([[]], [1]),
    2: ([[], [1 / 2]], [0, 1]),
    3: ([[], [1 / 3], [0, 2 / 3]], [1 / 4, 0, 3 / 4]),
}


def classical(order, steps):
    (rows, final), u, h = TABLEAUS[order], 1.0, 2 / steps
    for t in h * np.arange(steps):
        slopes = []
        for row in rows:
            slopes.append(np.cos(3 * (t + h * sum(row))) - (u + h * np.dot(row, slopes)) ** 2)
        u += h * np.dot(final, slopes)
    return u


def conditioned(order, nodes, fraction, scale):
    """The weights of y(0) and the slopes, and the variance, under a prior that began 1e12 steps earlier."""

    def kernel(s, i, t, j):
        a, b, gap = order - i, order - j, mpmath.mpf(s) - t
        if gap > 0:
            return kernel(t, j, s, i)
        age = mpmath.mpf(s) + 10**12
        terms = (comb(b, m) * (-gap) ** (b - m) * age ** (a + m + 1) / (a + m + 1) for m in range(b + 1))
        return scale**2 * order ** (i + j) * sum(terms)

    with mpmath.workdps(150):
        seen = [(0, 0), *((node, 1) for node in nodes)]
        cross = mpmath.matrix([[kernel(fraction, 0, *other) for other in seen]])
        weights = cross * mpmath.matrix([[kernel(*one, *other) for other in seen] for one in seen]) ** -1
        return np.array(weights.tolist(), float)[0], float(kernel(fraction, 0, fraction, 0) - (weights * cross.T)[0])


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("steps", [1, 7])
def test_the_posterior_mean_is_the_runge_kutta_solution(order, steps):
    posterior = ucde.solve(SOURCE, scheme="runge_kutta", order=order, steps=steps, calibration="local")
    assert posterior.mean(np.array([2.0]))[0, 0] == pytest.approx(classical(order, steps), rel=1e-13)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_conditioning_a_diffuse_prior_gives_the_tableau(order):
    nodes, (rows, final) = NODES[order], TABLEAUS[order]
    for stage, (fraction, row) in enumerate(zip([*nodes[1:], 1.0], [*rows[1:], final]), 1):
        assert conditioned(order, nodes[:stage], fraction, 1)[0] == pytest.approx([1, *row], abs=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("fraction", [0.4, 1.0])
def test_rescaling_the_prior_changes_the_covariance_and_leaves_the_mean(order, fraction):
    nodes, at = NODES[order], np.array([fraction])
    for scale in (1, 30):
        weights, variance = conditioned(order, nodes, fraction, scale)
        assert mean_weights(nodes, at)[0] == pytest.approx(weights[1:], abs=1e-9)
        assert step_covariance(nodes, at, scale)[0, 0] == pytest.approx(variance, rel=1e-8)
        assert variance == pytest.approx(scale**2 * step_covariance(nodes, at)[0, 0], rel=1e-8)


@pytest.mark.parametrize(("order", "tolerance"), [(1, 1e-3), (2, 1e-6), (3, 1e-8)])
def test_the_default_band_covers_the_error(order, tolerance):
    source = {**SOURCE, "equations": ["u'' + u = heaviside(t - 1.5)"], "conditions": ["u(1) = 1", "u'(1) = 0"]}
    points = np.linspace(0, 2, 50)
    found = ucde.solve(source, scheme="runge_kutta", order=order, tolerance=tolerance).marginals(points[:, None])
    errors = np.abs(found.mean[:, 0] - np.cos(points - 1) - (points > 1.5) * (1 - np.cos(points - 1.5)))
    assert errors.max() < 3 * tolerance
    assert np.all(errors <= 1.96 * found.std[:, 0])
    assert found.std.max() < 10 * errors.max()
