import numpy as np
import pytest
from scipy import integrate, optimize, special

import ucde
from ucde.errors import SolveError
from ucde.evaluation.reference import reference_solution
from ucde.filters import initial_value


def particle(force, conditions=("x(0) = 0", "x'(0) = 1"), ends=(0, 10)):
    return {
        "unknowns": "x",
        "domain": {"t": list(ends)},
        "equations": [f"x'' = {force}"],
        "conditions": list(conditions),
    }


def slab(height, width):
    return lambda x: height * np.clip(x - 3.3, 0, width)


def bump(height, width):
    return lambda x: height * width * np.sqrt(np.pi) / 2 * special.erfc((3.3 - x) / width)


def time_to(end, potential, speed=1):
    points = 3.3 + np.array([-0.1, -0.02, -0.005, 0, 0.005, 0.02, 0.1])
    slowness = lambda x: (speed**2 - 2 * potential(x)) ** -0.5  # noqa: E731
    return integrate.quad(slowness, 0, end, points=points, epsabs=1e-12, epsrel=1e-12, limit=200)[0]


def assert_both_reach(source, time, expected):
    posterior, points = ucde.solve(source), np.linspace(*source["domain"]["t"], 101)[:, None]
    found, row = posterior.marginals(points), np.abs(points - time).argmin()
    assert abs(found.mean[row, 0] - expected) <= 1.96 * found.std[row, 0] + 1e-10 < 1e-3
    assert reference_solution(source, posterior)(points)[0][row, 0] == pytest.approx(expected, rel=1e-7)


FORCES = {
    "-2*(heaviside(x - 3.3) - heaviside(x - 3.4))": slab(2, 0.1),
    "-10*(heaviside(x - 3.3) - heaviside(x - 3.32))": slab(10, 0.02),
    "-10*heaviside((x - 3.3)*(3.32 - x))": slab(10, 0.02),
    "-10*heaviside(0.01 - abs(x - 3.31))": slab(10, 0.02),
    "-20*exp(-((x - 3.3)/0.01)^2)": bump(20, 0.01),
    "-100*exp(-((x - 3.3)/0.002)^2)": bump(100, 0.002),
    "-20*exp(-1e4*(x^2 - 6.6*x + 10.89))": bump(20, 0.01),
    "2e5*(x - 3.3)*exp(-((x - 3.3)/0.002)^2)": lambda x: 0.4 * np.exp(-(((x - 3.3) / 0.002) ** 2)),
    "-50*sech((x - 3.3)/0.002)^2": lambda x: 0.1 * (1 + np.tanh((x - 3.3) / 0.002)),
}


@pytest.mark.parametrize("force", FORCES)
def test_a_narrow_barrier_slows_a_particle_as_its_energy_says(force):
    assert_both_reach(particle(force), 10, optimize.brentq(lambda x: time_to(x, FORCES[force]) - 10, 4, 11))


def test_a_barrier_is_found_backwards():
    force = "-10*(heaviside(x - 3.3) - heaviside(x - 3.32))"
    expected = optimize.brentq(lambda x: time_to(x, FORCES[force]) - 10, 4, 11)
    assert_both_reach(particle(force, ["x(10) = 0", "x'(10) = -1"]), 0, expected)


def test_thin_walls_reflect_a_particle_every_time():
    source = particle("-100*heaviside(0.01 - abs(x - 1.01)) + 100*heaviside(0.01 - abs(x + 1.01))", ends=(0, 40.9))
    assert_both_reach(source, 40.9, 0.5)  # ten periods of 4.04, and a half


def test_a_two_point_problem_feels_a_narrow_bump():
    potential = bump(2, 0.002)
    speed = optimize.brentq(lambda v: time_to(10, potential, v) - 10, 0.9, 2)
    source = particle("-2*exp(-((x - 3.3)/0.002)^2)", ["x(0) = 0", "x(10) = 10"])
    assert ucde.solve(source).mean(np.array([2.0]))[0] == pytest.approx(2 * speed, rel=1e-6)


def test_steps_that_cannot_be_forced_are_refused(monkeypatch):
    source = particle("-1e4*(heaviside(x - 3.30001) - heaviside(x - 3.30002))")
    with pytest.raises(SolveError, match="narrow feature"):
        ucde.solve(source, scheme="runge_kutta")
    monkeypatch.setattr(initial_value, "MAX_ROUNDS", 1)
    with pytest.raises(SolveError, match="narrow feature"):
        ucde.solve(source)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5, 1e-7])
def test_a_switch_is_not_taken_for_rounding(tolerance):
    source = particle("100*heaviside(-1 - x) - 100*heaviside(x - 1)", ends=(0, 40.9))
    assert ucde.solve(source, tolerance=tolerance).mean(np.array([40.9]))[0] == pytest.approx(0.5, abs=2 * tolerance)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-4, 1e-5, 1e-6])
def test_a_wall_within_the_first_step_is_found_without_a_second_solve(tolerance):
    source = particle("-100*heaviside(0.01 - abs(x - 1.01))", ends=(0, 40.9))
    posterior = ucde.solve(source, tolerance=tolerance, calibration="local")
    assert 1 < posterior.mean(np.r_[np.linspace(0, 2, 401), 40.9]).max() < 1.02


@pytest.mark.parametrize(
    "settings",
    [{"scheme": "runge_kutta", "order": 1}, {"scheme": "runge_kutta"}, {"linearization": "first"}, {"order": 2}],
)
def test_every_method_crosses_an_ordinary_switch(settings):
    posterior = ucde.solve(particle("-sign(x)", ends=(0, 3)), tolerance=1e-2, **settings)
    assert posterior.mean(np.array([3.0]))[0] == pytest.approx(-0.5, abs=1e-2)


def test_equal_steps_that_miss_a_barrier_say_so_in_their_band():
    force = "-100*exp(-((x - 3.3)/0.002)^2)"
    found = ucde.solve(particle(force), steps=20).marginals(np.array([[10.0]]))
    expected = optimize.brentq(lambda x: time_to(x, FORCES[force]) - 10, 4, 11)
    assert abs(found.mean[0, 0] - expected) < 1.96 * found.std[0, 0]


@pytest.mark.parametrize("seed", range(24))
def test_the_time_beyond_a_grazed_switch_is_accurate_and_in_the_band(seed):
    rng = np.random.default_rng(seed)
    rate, level = round(10 ** rng.uniform(0.4, 1.7), 2), 1 - 10 ** rng.uniform(-7.5, -1)
    wave = [f"x'' = -{rate}^2*x", f"x' = {rate}*cos({rate}*t)"][seed % 2]
    source = {
        "unknowns": ["u", "x"],
        "domain": {"t": [0, 1]},
        "equations": [f"u' = heaviside(x - {level})", wave],
        "conditions": ["u(0) = 0", "x(0) = 0", f"x'(0) = {rate}"][: 3 - seed % 2],
    }
    points, half = np.linspace(0, 1, 201), np.arccos(level)
    turns, phase = np.divmod(rate * points, 2 * np.pi)
    truth = (2 * half * turns + np.clip(phase - np.pi / 2 + half, 0, 2 * half)) / rate
    found = ucde.solve(source).marginals(points[:, None])
    errors = np.abs(found.mean[:, 0] - truth)
    assert np.mean(errors <= 1.96 * found.std[:, 0]) > 0.95
    assert errors.max() < 2e-5 * truth[-1]
