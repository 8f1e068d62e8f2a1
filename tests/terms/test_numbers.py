import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import ucde
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.problems.terms.spectrum import Aim, aimed

UNIT, SQUARE = {"x": [0, 1]}, {"x": [0, 1], "y": [0, 1]}
SIDES = ["u(x=0) = 0", "u(x=1) = 0", "u(y=0) = 0", "u(y=1) = 0"]


@settings(max_examples=10)
@given(st.floats(0, 14).filter(lambda start: abs(start / 2 - round(start / 2)) > 0.01))
def test_the_nearest_level_is_chosen(start):
    aim = aimed(build_problem(find_source("quantum_well") | {"solve_for": {"E": start}}))
    assert aim.value == pytest.approx(2 * (start // 2) + 1, rel=1e-6)


def test_a_level_and_its_function(solver, holds, tmp_path):
    solver("quantum_well").save(tmp_path)
    scale = (4 * np.pi) ** -0.25
    holds(ucde.load(tmp_path), lambda x: scale * (2 * x**2 - 1) * np.exp(-(x**2) / 2), E=5, spread=2.5)


@pytest.mark.parametrize(("start", "waves"), [(4.6, 1), (4.8, 2), (31, 10)])
def test_the_nearest_is_judged_by_the_number_itself(start, waves, solver, problem, holds):
    string = problem("u", UNIT, "u'' + k^2*u = 0", ["u(0) = 0", "u(1) = 0", "u'(0) = -1"], solve_for={"k": start})
    holds(solver(string), lambda x: -np.sin(waves * np.pi * x) / (waves * np.pi), k=waves * np.pi)


def test_a_buckling_load(solver, problem, holds):
    conditions = ["w(0) = 0", "w'(0) = 0", "w(4) = 0", "w'(4) = 0", "w(2) = 0.01"]
    column = problem("w", {"x": [0, 4]}, "2e6*w'''' + P*w'' = 0", conditions, solve_for={"P": 1e6})
    holds(solver(column), lambda x: 0.01 * np.sin(np.pi * x / 4) ** 2, P=5e5 * np.pi**2)


def test_a_higher_mode_of_a_cantilever(solver, problem, holds):
    conditions = ["w(0) = 0", "w'(0) = 0", "w''(1) = 0", "w'''(1) = 0", "integral(w^2) = 1"]
    root = optimize.brentq(lambda b: np.cos(b) + 1 / np.cosh(b), 7, 8.5, xtol=1e-14)
    holds(solver(problem("w", UNIT, "w'''' = b^4*w", conditions, solve_for={"b": 8})), b=root)


def test_an_eigenvalue_of_zero(solver, problem, holds):
    free = problem("u", UNIT, "-u'' = E*u", ["u'(0) = 0", "u'(1) = 0", "integral(u^2) = 1"], solve_for={"E": 1})
    holds(solver(free), np.ones_like, E=0)


def test_a_bent_rod_is_a_nonlinear_eigenproblem(solver, problem, holds):
    rod = problem("a", UNIT, "a'' + P*sin(a) = 0", ["a'(0) = 0", "a'(1) = 0", "a(0) = 1"], solve_for={"P": 10})
    holds(solver(rod), P=4 * special.ellipk(np.sin(0.5) ** 2) ** 2)


def test_a_bloch_wave(solver, problem, holds):
    conditions = ["u(1) = exp(i)*u(0)", "u'(1) = exp(i)*u'(0)", "integral(abs(u)^2) = 1", "im(u(0)) = 0"]
    wave, k = problem("u", UNIT, "-u'' = E*u", conditions, solve_for={"E": 25}), 1 - 2 * np.pi
    holds(solver(wave), lambda x: [np.cos(k * x), np.sin(k * x)], **{"re(E)": k**2, "im(E)": 0})


def test_a_chain_of_given_length(solver, holds):
    chain = find_source("chain") | {"parameters": {"length": "sinh(2)"}}
    holds(solver(chain), lambda x: (np.cosh(2 * x) - np.cosh(2)) / 2, a=0.5)


def test_ending_at_another_eigenvalue_is_an_error():
    problem = build_problem(find_source("quantum_well"))
    with pytest.raises(ucde.SolveError, match="lies near 5, but the iteration ended at 3"):
        Aim(problem, 5.0, 1.0).require_met(lambda points: np.full((1, 3), 3.0))


def test_a_round_drum(holds):
    k = special.jn_zeros(0, 1)[0]
    holds(ucde.train("drum"), lambda x, y: special.j0(k * np.hypot(x, y)) / special.j1(k) / np.sqrt(np.pi), k=k)


def test_a_double_eigenvalue(problem, holds):
    square = problem("u", SQUARE, "-u_xx - u_yy = E*u", [*SIDES, "integral(u^2) = 1"], solve_for={"E": 45})
    holds(ucde.train(square), E=5 * np.pi**2)


def test_two_eigenvalues_that_nearly_agree_are_told_apart(problem, holds):
    conditions, b = [*SIDES[:3], "u(y=1.0001) = 0", "u(x=0.25, y=0.50005) = 1"], 1.0001
    plate = problem("u", SQUARE | {"y": [0, b]}, "-u_xx - u_yy = E*u", conditions, solve_for={"E": 50})
    holds(ucde.train(plate), lambda x, y: np.sin(2 * np.pi * x) * np.sin(np.pi * y / b), E=np.pi**2 * (4 + b**-2))


def test_a_constraint_that_reads_a_narrow_spot(problem, holds):
    spot = "integral(u*exp(-1e5*((x - 0.4)^2 + (y - 0.4)^2))) = pi/1e5"
    plate = problem("u", SQUARE, "-u_xx - u_yy = G*sin(pi*x)*sin(pi*y)", [*SIDES, spot], solve_for={"G": 1})
    holds(ucde.train(plate), G=2 * np.pi**2 / np.sin(0.4 * np.pi) ** 2 * np.exp(np.pi**2 / 2e5))


def test_the_pressure_that_drives_a_given_flow(problem, holds):
    equation = "-u_xx - u_yy = G*sin(pi*x)*sin(pi*y)"
    duct = problem("u", SQUARE, equation, [*SIDES, "integral(u) = 4"], solve_for={"G": 1})
    holds(ucde.train(duct), lambda x, y: np.pi**2 * np.sin(np.pi * x) * np.sin(np.pi * y), G=2 * np.pi**4)


@pytest.mark.parametrize(("reach", "level"), [(9, 3), (10, 2), (8, 5), (12, 0)])
def test_a_bound_state_in_a_wide_box_does_not_shrink_to_zero(reach, level, problem):
    conditions = [f"u({-reach}) = 0", f"u({reach}) = 0", "integral(u^2) = 1"]
    well = problem("u", {"x": [-reach, reach]}, "x^2*u - u'' = 2*E*u", conditions, solve_for={"E": level + 0.4})
    assert ucde.solve(well).quantities()["mean"][0] == pytest.approx(level + 0.5, rel=1e-7)
