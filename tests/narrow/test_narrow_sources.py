"""Narrow sources in PDEs reach the band, however poor the network, or are refused."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import erfc

import ucde
from ucde.neural.error.estimate import estimate_error
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.solution import Solution
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import whole_domain
from ucde.problems.build import build_problem

COUNT = int(os.environ.get("HIDDEN_PULSES", 0))
MODES = np.pi * np.arange(1, 1500)[:, None]
SQUARE = {
    "unknowns": "u",
    "domain": {"x": [0, 1], "y": [0, 1]},
    "conditions": [f"u({v}={e}) = 0" for v in "xy" for e in "01"],
}
STRIP = {
    "unknowns": "u",
    "domain": {"t": [0, 1], "x": [0, 1]},
    "conditions": ["u(t=0) = 0", "u(x=0) = 0", "u(x=1) = 0"],
}
# Of unit mass, in the squared radius R.
SPOTS = ["exp(-R)/pi", "heaviside(1 - R)/pi", "2/(pi*(1 + R)^3)", "2*max(0, 1 - R)/pi", "sech(R)^2/pi"]


def band_around_zero(source, points):
    """The band of a network that has learnt nothing, so that its error is the solution itself."""
    window = whole_domain(plan_enforcement(build_problem(source), "exp"))
    network = TanhNetwork((2 + len(window.ramps), 2, 1))
    window = replace(window, network=network, weights=torch.zeros(network.size, dtype=torch.float64))
    return estimate_error(Solution((window,))).deviation_at(points)[:, 0]


def assert_holds_and_is_sharp(band, truth):
    assert np.mean(np.abs(truth) <= 1.96 * band + 1e-4 * np.abs(truth).max()) >= 0.95
    assert np.linalg.norm(band) < 10 * np.linalg.norm(truth)


def spot(rng, seed, names, centre):
    angle, long, short = rng.uniform(0, np.pi), *(10 ** rng.uniform(-5, -4) * np.array([rng.uniform(1, 5), 1]))
    a, b = (f"({name} - {place})" for name, place in zip(names, centre))
    along, across = f"({a}*cos({angle}) + {b}*sin({angle}))", f"({b}*cos({angle}) - {a}*sin({angle}))"
    return f"{SPOTS[seed % len(SPOTS)]}/{long * short}".replace("R", f"(({along}/{long})^2 + ({across}/{short})^2)")


@pytest.mark.parametrize("seed", range(COUNT or 3))
def test_a_slanted_spot_in_a_plate_shows_in_the_band(seed):
    rng = np.random.default_rng(seed)
    (a, b), (x, y) = rng.uniform(0.1, 0.9, 2), rng.random((2, 300))
    low, high = np.minimum(y, b), np.maximum(y, b)
    decay = np.exp(MODES * (low - high)) * np.expm1(-2 * MODES * low) * np.expm1(2 * MODES * (high - 1))
    green = (np.sin(MODES * x) * np.sin(MODES * a) * decay / (-MODES * np.expm1(-2 * MODES))).sum(axis=0)
    source = {**SQUARE, "equations": [f"u_xx + u_yy + {spot(rng, seed, 'xy', (a, b))} = 0"]}
    assert_holds_and_is_sharp(band_around_zero(source, np.c_[x, y]), green)


@pytest.mark.parametrize("seed", range(3, 3 + (COUNT or 2)))
def test_a_flash_in_a_rod_shows_in_the_band(seed):
    rng = np.random.default_rng(seed)
    (start, a), (t, x) = rng.uniform(0.1, 0.8, 2), rng.random((2, 300))
    modes = 2 * np.sin(MODES * x) * np.sin(MODES * a) * np.exp(-0.1 * MODES**2 * np.abs(t - start))
    source = {**STRIP, "equations": [f"u_t = 0.1*u_xx + {spot(rng, seed, 'tx', (start, a))}"]}
    assert_holds_and_is_sharp(band_around_zero(source, np.c_[t, x]), (t > start) * modes.sum(axis=0))


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_march_from_rest_skips_the_tail_of_a_later_pulse(width):
    t, x = np.random.default_rng(0).random((2, 300))
    rate = 0.1 * np.pi**2
    mass = np.sqrt(np.pi) * width * erfc((0.5 - t) / width + rate * width / 2) / 2
    truth = mass * np.exp((rate * width / 2) ** 2 - rate * (t - 0.5)) * np.sin(np.pi * x)
    source = {**STRIP, "equations": [f"u_t = 0.1*u_xx + exp(-((t - 0.5)/{width})^2)*sin(pi*x)"]}
    marginals = ucde.train(source, budget=8).marginals(np.c_[t, x])
    error = marginals.mean[:, 0] - truth
    assert np.linalg.norm(error) < 3e-6 * np.linalg.norm(truth)
    assert np.mean(np.abs(error) <= 1.96 * marginals.std[:, 0]) >= 0.95


@pytest.mark.parametrize("width", [5e-3])
def test_a_moving_source_shows_in_the_band(width):
    t, x = np.random.default_rng(0).random((2, 300))
    rate, turn = MODES**2, 0.6j * MODES
    modes = (np.exp(0.2j * MODES) * (np.exp(turn * t) - np.exp(-rate * t)) / (rate + turn)).imag
    truth = 2 * np.sqrt(np.pi) * (modes * np.exp(-((MODES * width) ** 2) / 4) * np.sin(MODES * x)).sum(axis=0)
    source = {**STRIP, "equations": [f"u_t = u_xx + exp(-((x - 0.2 - 0.6*t)/{width})^2)/{width}"]}
    assert_holds_and_is_sharp(band_around_zero(source, np.c_[t, x]), truth)


@pytest.mark.parametrize("needle", ["exp(-((x - 0.2 - 0.6*t)/1e-6)^2)", "heaviside(1e-7 - abs(x - t^2 - 0.1))"])
def test_a_needle_that_no_mesh_can_follow_is_refused(needle):
    with pytest.raises(ucde.SolveError, match="too narrow"):
        ucde.train({**STRIP, "equations": [f"u_t = u_xx + 1e6*{needle}"]}, budget=4)


@pytest.mark.parametrize("width", [0.1, 1e-4])
def test_a_spot_in_five_variables_is_refused(width):
    laplacian, radius = (" + ".join(part.format(v) for v in "abcde") for part in ("u_{0}{0}", "({} - 0.4)^2"))
    source = {
        "unknowns": "u",
        "domain": {v: [0, 1] for v in "abcde"},
        "conditions": [f"u({v}={e}) = 0" for v in "abcde" for e in "01"],
    }
    with pytest.raises(ucde.SolveError, match="too narrow to be resolved in 5 variables"):
        ucde.train({**source, "equations": [f"{laplacian} = 1 + exp(-({radius})/{width}^2)/{width}^5"]})
