"""The smoother against dense Gaussian conditioning, in exact enough arithmetic."""

from math import factorial

import mpmath
import numpy as np
import pytest

import ucde
from ucde.filters import marching
from ucde.filters.prior import bridge_basis, bridge_variance, noise_factor

MATRIX = np.array([[-0.5, 1.0], [-2.0, -0.1]])
LINEAR = {
    "unknowns": ["x", "y"],
    "domain": {"t": [0, 2]},
    "equations": ["x' = -0.5*x + y", "y' = -2*x - 0.1*y"],
    "conditions": ["x(0) = 1", "y(0) = 0.5"],
}
POINTS = np.array([0.1, 0.5, 0.77, 1.3, 2.0])


def wiener(order, s, i, t, j):
    """Cov(y^(i)(s), y^(j)(t)) for unit diffusion, from its defining integral."""
    a, b, s, t = order - i, order - j, mpmath.mpf(s), mpmath.mpf(t)
    integral = mpmath.quad(lambda r: (s - r) ** a * (t - r) ** b, [0, min(s, t)], method="gauss-legendre")
    return integral / (factorial(a) * factorial(b))


def conditioned(order, nodes, amplitudes):
    """The mean and covariance at POINTS, given y' = MATRIX y at the nodes and the exact derivatives at 0."""
    # A functional is a list of (time, derivative, unknown, weight).
    rows = [[(t, 1, i, 1.0), (t, 0, 0, -MATRIX[i, 0]), (t, 0, 1, -MATRIX[i, 1])] for t in nodes for i in range(2)]
    queries = [[(t, 0, i, 1.0)] for t in POINTS for i in range(2)]
    start = [np.linalg.matrix_power(MATRIX, k) @ [1, 0.5] for k in range(order + 1)]

    def mean(f):
        return sum(w * start[k][i] * t ** (k - j) / factorial(k - j) for t, j, i, w in f for k in range(j, order + 1))

    def covariance(left, right):
        def entry(f, g):
            pairs = ((v * w * amplitudes[i] ** 2, s, j, t, k) for s, j, i, v in f for t, k, m, w in g if i == m)
            return sum(weight * wiener(order, *places) for weight, *places in pairs)

        return mpmath.matrix([[entry(f, g) for g in right] for f in left])

    cross, inverse = covariance(queries, rows), covariance(rows, rows) ** -1
    residuals = mpmath.matrix([mean(f) for f in rows])
    scale = (residuals.T * inverse * residuals)[0] / len(rows)
    means = mpmath.matrix([mean(f) for f in queries]) - cross * inverse * residuals
    joint = scale * (covariance(queries, queries) - cross * inverse * cross.T)
    return np.array(means.tolist(), float).reshape(-1, 2), np.array(joint.tolist(), float)


@pytest.mark.parametrize("order", [1, 2, 4, 7])
def test_the_smoother_is_gaussian_conditioning(order):
    posterior = ucde.solve(LINEAR, order=order, steps=4, calibration="global", linearization="first")
    with mpmath.workdps(40):
        mean, covariance = conditioned(
            order, posterior.path.mesh[1:], posterior.spread.pieces[0].parts[0].amplitudes[1]
        )
    found, std = posterior.marginals(POINTS[:, None]), np.sqrt(np.diag(covariance))
    assert found.mean == pytest.approx(mean, abs=1e-11)
    assert found.std.ravel() == pytest.approx(std, rel=1e-6)
    draws = posterior.spread.deviations(POINTS, 20_000, seed=1).reshape(-1, len(std))
    assert np.cov(draws.T) / np.outer(std, std) == pytest.approx(covariance / np.outer(std, std), abs=0.04)


def test_a_shared_covariance_equals_the_joint_one_where_the_jacobian_vanishes():
    source = {"unknowns": ["u"], "domain": {"t": [0, 2]}, "equations": ["u'' = sin(3*t)"]}
    source["conditions"] = ["u(0) = 1", "u'(0) = 0"]
    shared, joint = (
        ucde.solve(source, order=4, steps=9, calibration="global", linearization=name).marginals(POINTS[:, None])
        for name in ("zeroth", "first")
    )
    assert shared.mean == pytest.approx(joint.mean, rel=1e-12)
    assert shared.std == pytest.approx(joint.std, rel=1e-8)


def test_records_that_are_computed_again_change_nothing(monkeypatch):
    def solved():
        posterior = ucde.solve(LINEAR, calibration="local", linearization="first")
        return posterior, posterior.predict(POINTS)[["mean", "std"]].to_numpy()

    _, whole = solved()
    monkeypatch.setattr(marching, "RECORD_BYTES", 1)
    monkeypatch.setattr(marching, "KEPT_BYTES", 1)
    posterior, again = solved()
    assert len(posterior.spread.pieces[0].parts) > 3
    assert all(map(callable, posterior.spread.pieces[0].parts))
    assert again == pytest.approx(whole, rel=1e-3)
    assert again[:, 0] == pytest.approx(whole[:, 0], rel=1e-8)


@pytest.mark.parametrize("order", range(1, 9))
def test_the_noise_and_the_bridge_are_those_of_the_prior(order):
    held = [
        [wiener(order, 1, i, 1, j) / factorial(i) / factorial(j) for j in range(order + 1)] for i in range(order + 1)
    ]
    factor, fractions = noise_factor(order), np.array([0.2, 0.5, 0.7])
    assert factor @ factor.T == pytest.approx(np.array(held, float) * factorial(order) ** 2, rel=1e-12)
    assert np.square(bridge_basis(order, fractions)).sum(axis=1) == pytest.approx(
        bridge_variance(order, fractions), rel=0.01
    )
