import re

import numpy as np
import pytest
from scipy import special

import ucde
from ucde.problems.build import build_problem
from ucde.problems.diagnoses import blow_up

both_solvers = pytest.mark.parametrize("job", [ucde.solve, ucde.train])


def ode(equation, conditions, length, **more):
    return {"unknowns": "u", "domain": {"x": [0, length]}, "equations": [equation], "conditions": conditions, **more}


@both_solvers
@pytest.mark.parametrize(("charge", "length"), [(8, 30), (40, 25), (-5, 300)])
def test_a_charged_wall_needs_no_guess(job, charge, length, tmp_path):
    job(ode("u'' = sinh(u)", [f"u'(0) = {-charge}", f"u'({length}) = 0"], length)).save(tmp_path)
    x = np.linspace(0, 10, 50)
    found = ucde.load(tmp_path).marginals(x[:, None])
    errors = np.abs(found.mean[:, 0] - 4 * np.arctanh(np.tanh(np.arcsinh(charge / 2) / 2) * np.exp(-x)))
    assert errors.max() < 1e-4
    assert np.all(errors <= 1.96 * found.std[:, 0] + 1e-12)


@both_solvers
def test_a_diode_that_is_off_on_a_flat_curve_needs_no_guess(job):
    posterior = job(ode("u'' = 1e-9*exp(u/0.026)", ["u'(0) = -5", "u'(1) = 0"], 1))
    wall, far = posterior.predict([0, 1])["mean"]
    # The first integral gives the slope at the wall.
    assert 2e-9 * 0.026 * (np.exp(wall / 0.026) - np.exp(far / 0.026)) == pytest.approx(25, rel=2e-3)


@both_solvers
def test_the_trivial_solution_comes_with_a_guess_that_finds_another(job):
    pendulum = ode("u'' + 20*sin(u) = 0", ["u(0) = 0", "u(1) = 0"], 1)
    with pytest.warns(ucde.UcdeWarning, match="trivial solution") as caught:
        job(pendulum)
    guess = re.search(r"guess: \{u: (.*)\}", str(caught[0].message))[1]
    swing = job({**pendulum, "guess": guess}).predict([0.5])["mean"][0]
    assert special.ellipk(np.sin(swing / 2) ** 2) == pytest.approx(20**0.5 / 2, rel=1e-5)


def test_a_trivial_solution_that_is_the_only_one_comes_with_no_warning():
    assert ucde.solve(ode("u'' + 9*sin(u) = 0", ["u(0) = 0", "u(1) = 0"], 1)).report.warnings == []


@both_solvers
def test_a_flame_too_sharp_to_follow_is_not_said_to_blow_up(job):
    with pytest.raises(ucde.SolveError, match="however short") as caught:
        job(ode("u' = u^2 - u^3", ["u(0) = 1e-17"], 2e17))
    assert "blows" not in str(caught.value)


@pytest.mark.parametrize(("slope", "is_blow_up"), [("1", False), ("u^2", True)])
def test_growth_under_shrinking_steps_is_a_blow_up_only_if_the_slope_grows_too(slope, is_blow_up):
    problem = build_problem(ode(f"u' = {slope}", ["u(0) = 0"], 1))
    steps, states = np.array([1e-9, 1e-12, 1e-15]), np.array([[1e-14], [1e-13], [1e-12]])
    assert bool(blow_up(problem, np.empty(0), 0.5, "x = 0.5", steps, states)) == is_blow_up


@both_solvers
def test_a_singular_linearisation_of_a_nonlinear_problem_claims_no_second_solution(job):
    with pytest.raises(ucde.SolveError, match="singular when linearised"):
        job(ode("u'' = u^3", ["u'(0) = 0", "u'(1) = 0"], 1))


def test_a_slow_learning_rate_is_not_blamed_on_the_problem():
    with pytest.warns(ucde.UcdeWarning, match="the budget ran out.*`optimizer`") as caught:
        ucde.train(ode("u' = -u", ["u(0) = 1"], 20), optimizer={"name": "adam", "learning_rate": 1e-7}, budget=0.1)
    assert not re.search("stiff|no solution|ill-posed", str(caught[0].message))
