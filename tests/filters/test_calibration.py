import numpy as np
import pytest

import ucde
from ucde.filters.calibration import Measured, envelope

MESH = np.linspace(0, 1, 2001)


def band_of(differences):
    return envelope(Measured(None, MESH, np.abs(differences)[:, None], np.ones(1), np.zeros(1)), None)[:, 0]


@pytest.mark.parametrize("phase", np.linspace(1, 2, 5))
def test_the_band_covers_where_the_two_solves_cross(phase):
    error, check = np.sin(7 * MESH + phase), np.cos(7 * MESH) / 20
    assert np.all(np.abs(error) <= 1.96 * band_of(error - check))


def test_the_band_follows_an_error_that_only_falls():
    error = np.exp(-20 * MESH)
    assert np.all(band_of(error)[:-300] < 2.1 * error[:-300])


@pytest.mark.parametrize(
    ("equations", "start", "end", "tolerance"),
    [
        (
            [
                "a' = -1.46*a + 1.19*b - 0.62*tanh(d)",
                "b' = -1.96*b - 0.25*sin(b*d) - 0.01*c",
                "c' = -0.61*c + 0.37*b/(1 + b^2) - 1.39*tanh(b)",
                "d' = -0.51*d - 0.60*sin(d*d) - 0.55*exp(-0.89*t)",
            ],
            ["a(0) = -0.43", "b(0) = -2.71", "c(0) = -0.57", "d(0) = -1.05"],
            10.0,
            0.0001,
        ),
        (
            [
                "a' = -1.27*a + 0.24*cos(1.42*t) + 0.93*cos(4.68*t)",
                "b' = -1.61*b - 1.07*sin(b) - 1.13*exp(-1.26*t)",
                "c' = -0.82*c + 0.77*sin(a*c) + 0.89*cos(1.51*t)",
            ],
            ["a(0) = 0.31", "b(0) = -2.27", "c(0) = 1.93"],
            3.0,
            1e-06,
        ),
        (
            ["a' = a*(1.13-1.58*a-0.84*b - 0.01*tanh(a))", "b' = b*(1.34-0.24*b-0.51*b + 0.50*a)"],
            ["a(0) = 1.96", "b(0) = 0.54"],
            3.0,
            0.0001,
        ),
        (
            ["a' = -1.47*a + 1.16*exp(-1.90*t) - 0.97*sin(a*a)", "b' = -0.61*b + 0.88*b/(1 + b^2) - 0.55*tanh(a)"],
            ["a(0) = -3.58", "b(0) = -1.64"],
            10.0,
            0.001,
        ),
    ],
)
def test_the_band_of_a_coupled_system_is_not_pinched(equations, start, end, tolerance):
    names = "abcd"[: len(equations)]
    source = {"unknowns": list(names), "domain": {"t": [0, end]}, "equations": equations, "conditions": start}
    points = np.linspace(0, end, 801)[1:, None]
    found, tight = (ucde.solve(source, tolerance=asked).marginals(points) for asked in (tolerance, 1e-12))
    errors = np.abs(found.mean - tight.mean)
    assert np.all(errors <= 1.96 * (found.std + tight.std))
    assert np.linalg.norm(found.std) < 4 * np.linalg.norm(errors)


def test_an_unknown_that_grows_by_many_orders_keeps_its_early_digits():
    source = {"unknowns": "u", "domain": {"t": [0, 8]}, "equations": ["u' = 2*t*u"], "conditions": ["u(0) = 1"]}
    points = np.linspace(0, 8, 201)
    assert ucde.solve(source).mean(points).ravel() == pytest.approx(np.exp(points**2), rel=1e-5)
