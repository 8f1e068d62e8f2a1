import numpy as np
import pytest

import ucde
from ucde.problems.build import build_problem
from ucde.problems.uniqueness import require_one_solution

ZERO, REST, BOTH = "u(0) = 0", "u(0) = 0; u'(0) = 0", "u(0) = 0; v(0) = 0"
SQUARE = {"x": [0, 1], "y": [0, 1]}
STOKES = "p_x = u_xx + u_yy; p_y = v_xx + v_yy; u_x + v_y = 0"
WALLS = "; ".join(f"{name}({side}) = 0" for name in "uv" for side in ("x=0", "y=0", "y=1"))
INSULATED = "u_x(x=0) = 0; u_x(x=1) = 0; u_y(y=0) = 0; u_y(y=1) = 0"


def source(equations, conditions, domain=None):
    equations = equations.split("; ")
    return {
        "unknowns": ["u", "v", "p"][: len(equations)],
        "domain": domain or {"t": [0, 1]},
        "equations": equations,
        "conditions": conditions.split("; "),
    }


def refusal(*text):
    try:
        require_one_solution(build_problem(source(*text)))
    except ucde.SolveError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("equations", "conditions", "cause"),
    [
        ("u' = sqrt(u) - 5*u", ZERO, "branch at t = 0"),
        ("u' = -sqrt(u)", "u(1) = 0", "branch at t = 1"),
        ("u' = heaviside(t - 0.5)*sqrt(u)", ZERO, "branch at t = 0.5"),
        ("u' = sqrt(u^2 - 0.01)", "u(0) = 0.1", "branch"),
        ("u' = 1 + sqrt(u - t)", ZERO, "branch"),
        ("u' = 2*t + sqrt(abs(u - t^2))", ZERO, "branch at t = 0"),
        ("u' = u + max(u - exp(t), 0)^(1/3)", "u(0) = 1", "branch"),
        ("u'' = -sin(t) + sqrt(u - sin(t))", "u(0) = 0; u'(0) = 1", "branch"),
        ("u' = -v + u*sqrt(abs(u^2 + v^2 - 1)); v' = u", "u(0) = 0.6; v(0) = 0.8", "branch"),
        ("u*u' = t", ZERO, "unique.* two solutions leave"),
        ("u' = 1/(u - 2)", "u(0) = 2", "unique.* two solutions leave"),
        ("u*u' = -t", ZERO, "no solution.* none goes on"),
        ("u*u' = 1", "u(1) = 0", "no solution.* none goes on"),
        ("u' = sign(u)", ZERO, "branch"),
        ("(u')^2 = 4*u", ZERO, "branch"),
        ("u'' = sqrt(u')", REST, "slope in u'"),
        ("u' = (u*v)^(1/3); v' = (u*v)^(1/3)", BOTH, "slope in u and v"),
        ("u' = sqrt(u); v' = u - sqrt(v)", BOTH, "slope in u;"),
        ("t^2*u' = u", ZERO, "mode of u"),
        ("t*u' = u^2", ZERO, "mode of u"),
        ("t^2*u'' + t*u' + (t^2 - 4)*u = 0", REST, "mode of u"),
        ("u' = -u; t*v' = v + t*u", BOTH, "mode of v"),
        ("t*u' = -u", "u(0) = 1", "no solution.* u' has a pole"),
        ("u'' + 2*u'/t + u = 0", "u(0) = 1; u'(0) = 1", "no solution.* u'' has a pole"),
        ("u' = v; u' = v + 1", ZERO, "dependent"),
        ("u' = v; exp(u') = exp(v)", ZERO, "dependent"),
        ("0.1*u' = 0.3*v; u' = 3*v", ZERO, "dependent"),
        ("u'' = v; t*u'' = t*v", "u(0) = 0; u(1) = 1", "dependent"),
    ],
)
def test_many_solutions_or_none_are_refused_by_name(equations, conditions, cause):
    with pytest.raises(ucde.SolveError, match=cause):
        require_one_solution(build_problem(source(equations, conditions)))


@pytest.mark.parametrize(
    ("equations", "conditions"),
    [
        ("u' = sqrt(u) + t^20", ZERO),
        ("u' = sqrt(u)", "u(1) = 0"),
        ("u' = -u*log(u)", ZERO),
        ("u' = sqrt(1 - cos(u))", ZERO),
        ("u' = 1 + t + sqrt(abs(u - t))", ZERO),
        ("u' = 2*t + t^9 + sqrt(abs(u - t^2))", ZERO),
        ("u' = 2*t - sqrt(max(u - t^2, 0))", ZERO),
        ("u'' = 2 + t + sqrt(abs(u - t^2))", REST),
        ("u' = sqrt(v); v' = t^3", BOTH),
        ("u' = sin(u)/u", ZERO),
        ("u*u' = t", "u(0) = 1"),
        ("u'' = -sign(u)*sqrt(abs(u))", REST),
        ("u'' = sqrt(u)", "u(0) = 0; u'(0) = 1"),
        ("u' = sqrt(v); v' = -v", BOTH),
        ("u' = sqrt(v) - u^0.25; v' = u", BOTH),
        ("u' = u/t^0.9", ZERO),
        ("t^2*u' = t - u", ZERO),
        ("t*u' = 1 - 3*u", "u(0) = 1/3"),
        ("u' = 0.5*u/t; v' = u/t^2", BOTH),
        ("(1 - t^2)*u'' - 2*t*u' + 6*u = 0", "u(1) = 1; u'(1) = 3"),
        ("u' - v' = -1e12*u; v' - u' = 1 - 1e-9*v", BOTH),
        ("u' = v; u' = 2*v + u", ZERO),
    ],
)
def test_one_solution_is_let_through(equations, conditions):
    assert refusal(equations, conditions) == ""


@pytest.mark.parametrize("seed", range(25))
def test_a_loop_of_powers_branches_if_their_product_is_below_one(seed):
    rng = np.random.default_rng(seed)
    (p, q), (a, b) = rng.choice([0.2, 0.5, 0.9, 1, 1.5, 2, 3], 2), 10 ** rng.uniform(-6, 6, 2)
    found = refusal(f"u' = {a}*v^{p}; v' = {b}*u^{q}", BOTH, {"t": [0, 10 ** rng.uniform(-6, 6)]})
    assert ("branch" in found) == (p * q < 1)


@pytest.mark.parametrize("seed", range(25))
def test_an_euler_equation_is_free_if_an_exponent_is_above_one(seed):
    rng = np.random.default_rng(seed)
    (p, q), start = rng.integers(-12, 10, 2) / 4, int(rng.integers(-3, 4))
    equation = f"(t - ({start}))^2*u'' + ({1 - p - q})*(t - ({start}))*u' + ({p * q})*u = 0"
    domain = sorted([start, start + rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 3)])
    found = refusal(equation, f"u({start}) = 0; u'({start}) = 0", {"t": domain})
    assert ("mode of u" in found) == (max(p, q) > 1)


@pytest.mark.parametrize(
    ("equations", "conditions", "cause"),
    [
        (STOKES, f"{WALLS}; u(x=1) = 0; v(x=1) = y*(1 - y)", "the level of p is free"),
        (STOKES, f"{WALLS}; p(x=1) = u_x(x=1); v(x=1) = 0", ""),
        ("u_xx + u_yy = 0", INSULATED, "the level of u is free"),
        ("u_xx + u_yy = 1e-20*u", INSULATED, ""),
        ("u_xx + u_yy = u*heaviside(x - 0.999)", INSULATED, ""),
        ("u_xx + u_yy = 0", "u(x=0) = 0; u(x=1) = u_x(x=1); u_y(y=0) = 0; u_y(y=1) = 0", "a tilt"),
    ],
)
def test_a_free_level_or_tilt_of_a_pde_is_named(equations, conditions, cause):
    found = refusal(equations, conditions, SQUARE)
    assert cause in found
    assert bool(found) == bool(cause)


@pytest.mark.parametrize("job", [ucde.solve, ucde.train])
@pytest.mark.parametrize("equations", ["u' = sqrt(u)", "t*u' = 2*u", "u' = v; 2*u' = 2*v"])
def test_both_solvers_refuse_before_their_first_step(job, equations):
    steps = []
    with pytest.raises(ucde.SolveError, match="do not determine a unique solution"):
        job(source(equations, ZERO), observer=steps.append)
    assert not steps


@pytest.mark.parametrize("job", [ucde.solve, ucde.train])
@pytest.mark.parametrize(
    ("equation", "conditions", "at_one"),
    [
        ("u' = sqrt(u)", "u(0) = 1", 2.25),
        ("u' = -sqrt(max(u, 0))", ZERO, 0),
        ("t*u' = t - u", ZERO, 0.5),
        ("u'' + 2*u'/t + u^5 = 0", "u(0) = 1; u'(0) = 0", 0.75**0.5),
    ],
)
def test_both_solvers_solve_the_neighbours_that_have_one_solution(job, equation, conditions, at_one):
    assert job(source(equation, conditions)).predict([1.0])["mean"][0] == pytest.approx(at_one, rel=1e-5)


@pytest.mark.parametrize("equation", ["u' = 3*abs(u)^(2/3)", "u' = 3*(u^2)^(1/3)"])
def test_a_solution_is_refused_once_it_passes_a_point_of_branching(equation):
    with pytest.raises(ucde.SolveError, match=r"branch near t = (0\.99|1)"):
        ucde.solve(source(equation, "u(0) = -1", {"t": [0, 2]}))
    before = ucde.solve(source(equation, "u(0) = -1", {"t": [0, 0.99]}))
    assert before.predict([0.5])["mean"][0] == pytest.approx(-0.125, rel=1e-5)


def test_a_solution_that_is_driven_through_a_root_is_solved():
    posterior = ucde.solve(source("u' = 1 + sqrt(abs(u))", "u(0) = -1", {"t": [0, 2]}))
    assert posterior.predict([4 - 4 * np.log(2)])["mean"][0] == pytest.approx(1, rel=1e-5)
