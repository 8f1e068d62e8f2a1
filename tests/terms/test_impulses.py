import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ucde

UNIT, SUPPORTS = {"x": [0, 1]}, ["w(0) = 0", "w''(0) = 0", "w(1) = 0", "w''(1) = 0"]
STRIP, ENDS = {"t": [0, 1], "x": [0, 1]}, ["u(x=0) = 0", "u(x=1) = 0"]


def deflection(x, a):
    near, far = np.minimum(x, a), 1 - np.maximum(x, a)
    return near * far * (1 - near**2 - far**2) / 6


@settings(max_examples=8)
@given(loads=st.dictionaries(st.integers(1, 19), st.sampled_from([-2, -1, 1, 3]), min_size=1, max_size=3))
def test_any_loads_on_a_beam(loads):
    sources = " + ".join(f"{size}*dirac(x - {place / 20})" for place, size in loads.items())
    beam = {"unknowns": "w", "domain": UNIT, "equations": [f"w'''' = {sources}"], "conditions": SUPPORTS}
    x = np.linspace(0, 1, 11)
    exact = sum(size * deflection(x, place / 20) for place, size in loads.items())
    assert np.allclose(ucde.solve(beam).predict(x)["mean"], exact, atol=1e-8)


def test_loads_that_balance(solver, problem, holds):
    beam = problem("w", UNIT, "w'''' = dirac(x - 0.25) - 2*dirac(x - 0.5) + dirac(x - 0.75)", SUPPORTS)
    holds(solver(beam), lambda x: deflection(x, 0.25) - 2 * deflection(x, 0.5) + deflection(x, 0.75))


def test_a_beam_under_compression_has_unknowns_of_two_orders(solver, problem, holds):
    def truth(x):
        near, far = np.minimum(x, 0.3), 1 - np.maximum(x, 0.3)
        return np.sin(2 * near) * np.sin(2 * far) / (8 * np.sin(2)) - near * far / 4

    holds(solver(problem("w", UNIT, "w'''' + 4*w'' = dirac(x - 0.3)", SUPPORTS)), truth)


def test_a_load_at_the_tip_counts_in_full(solver, problem, holds):
    conditions = ["w(0) = 0", "w'(0) = 0", "w''(1) = 0", "w'''(1) = 0"]
    holds(solver(problem("w", UNIT, "2*w'''' = -dirac(x - 1)", conditions)), lambda x: x**2 * (x - 3) / 12)


def test_a_spring_at_a_point(solver, problem, holds):
    string = problem("u", UNIT, "u'' = 4*u*dirac(x - 0.5) - 2", ["u(0) = 0", "u(1) = 0"])
    holds(solver(string), lambda x: x * (1 - x) - np.minimum(x, 1 - x) / 4)


def test_doses_from_the_start(solver, problem, holds):
    doses = problem("C", {"t": [0, 9]}, "C' = -C + dirac(mod(t, 4)) + 6*dirac(2*t - 10)", ["C(0) = 1"])
    given = {0: 2, 4: 1, 8: 1, 5: 3}
    holds(solver(doses), lambda t: sum(size * (t > at) * np.exp(at - t) for at, size in given.items()))


def test_coupled_masses_share_a_kick(solver, problem, holds):
    conditions = ["x(0) = 0", "x'(0) = 0", "y(0) = 0", "y'(0) = 0"]
    masses = problem("x y", {"t": [0, 3]}, ["2*x'' + y'' = dirac(t - 1)", "x'' + y'' = 0"], conditions)
    holds(solver(masses), lambda t: np.outer([1, -1], np.maximum(t - 1, 0)))


def test_an_uncertain_dose(problem):
    parameters = {"D": {"mean": 3, "std": 0.1}}
    posterior = ucde.solve(problem("C", {"t": [0, 4]}, "C' = D*dirac(t - 2) - C", ["C(0) = 0"], parameters=parameters))
    assert np.allclose(posterior.predict([3])[["mean", "std"]], np.array([3, 0.1]) / np.e, rtol=1e-2)
    assert posterior.sample([3], 2).shape == (2, 1, 1) and len(posterior.variance_split([3])) == 1


def test_a_source_on_a_plane_and_a_flash(problem, holds):
    equation = "u_t = u_xx + dirac(x - 0.5) + sin(pi*x)*dirac(t - 0.4)"
    rod = problem("u", STRIP, equation, [*ENDS, "u(t=0) = min(x, 1 - x)/2"])

    def truth(t, x):
        return np.minimum(x, 1 - x) / 2 + (t > 0.4) * np.sin(np.pi * x) * np.exp(np.pi**2 * (0.4 - t))

    holds(ucde.train(rod), truth)


def test_a_source_on_a_slanted_line(problem, holds):
    conditions = [f"u({side}) = -abs(x + 2*y - 1.2)/10" for side in ("x=0", "x=1", "y=0", "y=1")]
    plate = problem("u", {"x": [0, 1], "y": [0, 1]}, "u_xx + u_yy = -dirac(x + 2*y - 1.2)", conditions)
    holds(ucde.train(plate), lambda x, y: -np.abs(x + 2 * y - 1.2) / 10)


@pytest.mark.parametrize("name", ["point_load", "doses"])
def test_the_built_ins_meet_their_tolerance(name):
    assert not ucde.solve(name).report.warnings


@pytest.mark.parametrize("level", ["sqrt(x^2 + y^2) - 1", "sqrt(x^2 + y^2)"])
def test_a_source_on_the_rim_or_at_a_point_is_not_dropped(level, problem):
    square, disc = {"x": [-1, 1], "y": [-1, 1]}, {"rim": "x^2 + y^2 < 1"}
    with pytest.raises(ucde.InputError, match="does not change its sign"):
        ucde.train(problem("u", square, f"u - u_xx - u_yy = dirac({level})", ["u_n(rim) = 0"], shape=disc))
