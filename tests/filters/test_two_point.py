import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import ucde
from ucde.filters.solver import Solver
from ucde.problems.build import build_problem


def bvp(equations, conditions, unknowns="u", ends=(0, 1), **more):
    return {"unknowns": unknowns, "domain": {"x": list(ends)}, "equations": equations, "conditions": conditions, **more}


def bratu(bracket):
    theta = optimize.brentq(lambda z: z - 2 * np.cosh(z / 4), *bracket, xtol=1e-15)
    return lambda x: 2 * np.log(np.cosh(theta / 4) / np.cosh((x - 0.5) * theta / 2))


PINNED = ["u(0) = 0", "u(1) = 0"]
KNOWN = {
    "boundary layer": (bvp(["u''/1000 = u'"], ["u(0) = 1", "u(1) = 0"]), lambda x: -np.expm1(1000 * (x - 1))),
    "turning point": (
        bvp(["u''/2e4 + x*u' = 0"], ["u(-1) = -1", "u(1) = 1"], ends=(-1, 1)),
        lambda x: special.erf(100 * x),
    ),
    "corner layer": (
        bvp(["u''/50 + (u')^2 = 1"], ["u(0) = log(cosh(35))/50", "u(1) = log(cosh(15))/50"]),
        lambda x: np.log(np.cosh(50 * (x - 0.7))) / 50,
    ),
    "oscillation": (bvp(["u'' + 3600*u = 0"], ["u(0) = 0", "u(1) = sin(60)"]), lambda x: np.sin(60 * x)),
    "nearly resonant": (bvp(["u'' + 3.141^2*u = 0"], ["u(0) = 0", "u(1) = sin(3.141)"]), lambda x: np.sin(3.141 * x)),
    "nearest the simplest curve": (bvp(["u'' + 2*exp(u) = 0"], PINNED), bratu((0, 4))),
    "nearest the guess": (bvp(["u'' + 2*exp(u) = 0"], PINNED, guess="12*x*(1 - x)"), bratu((5, 20))),
    "cantilever": (
        bvp(["1e6*u'''' = -24"], ["u(0) = 0", "u'(0) = 0", "u''(1) = 0", "u'''(1) = 0"]),
        lambda x: -1e-6 * x**2 * (6 - 4 * x + x**2),
    ),
    "periodic": (
        bvp(["u'' - u = -(1 + 4*pi^2)*cos(2*pi*x)"], ["u(0) = u(1)", "u'(0) = u'(1)"]),
        lambda x: np.cos(2 * np.pi * x),
    ),
    "interior": (
        bvp(["u''' + 9*u' = 0"], ["u(0) = 1", "u(0.4) = cos(1.2)", "u'(0.9) + u(0.2) = cos(0.6) - 3*sin(2.7)"]),
        lambda x: np.cos(3 * x),
    ),
    "radiating end": (bvp(["u'' = u"], ["u(0) = 1", "u'(1) = -exp(3)*u(1)^4"]), lambda x: np.exp(-x)),
    "singular end": (bvp(["u'' + 2*u'/x = 9*u"], ["u'(0) = 0", "u(1) = sinh(3)"]), lambda x: np.sinh(3 * x) / x),
    "step in the load": (bvp(["u'' = 2*heaviside(x - 0.3)"], PINNED), lambda x: np.maximum(x - 0.3, 0) ** 2 - 0.49 * x),
    "eigenvalue": (
        bvp(["u'' + k*u = 0", "k' = 0"], [*PINNED, "u'(0) = pi"], "u k", guess={"u": "x*(1 - x)", "k": 8}),
        lambda x: [np.sin(np.pi * x), np.full_like(x, np.pi**2)],
    ),
}


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("name", KNOWN)
def test_the_tolerance_is_met_and_the_band_covers(name, tolerance):
    source, truth = KNOWN[name]
    posterior = ucde.solve(source, tolerance=tolerance)
    points = np.linspace(*posterior.problem.domain[0], 2003)[1:-1]
    found, expected = posterior.marginals(points[:, None]), np.atleast_2d(truth(points)).T
    errors = np.abs(found.mean - expected)
    size = np.sqrt(np.mean(expected**2, axis=0))
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) <= 2 * tolerance * size)
    assert np.mean(errors <= 1.96 * found.std + 1e-11 * size) >= 0.98
    assert np.linalg.norm(found.std / size) <= 30 * np.linalg.norm(errors / size + 1e-11)


@pytest.mark.parametrize("order", [3, 4, 5, 6])
def test_the_error_falls_at_the_order_of_the_prior(order):
    source, truth = KNOWN["nearest the guess"]
    points, counts = np.linspace(0, 1, 201), [40, 80]
    errors = [np.abs(ucde.solve(source, order=order, steps=n).mean(points)[:, 0] - truth(points)).max() for n in counts]
    assert np.log2(errors[0] / errors[1]) > order - 1.2


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.integers(-20, 20), st.integers(-20, 20))
def test_units_scale_the_answer_and_nothing_else(length, first, second):
    L, A, B = 10.0**length, 10.0**first, 10.0**second
    equations, conditions = ["L*a'/A = b/B", "L*b'/B = 4*a/A"], ["a(0) = 0", "b(L) = 2*B*cosh(2)"]
    source = bvp(equations, conditions, "a b", (0, L), parameters={"L": L, "A": A, "B": B})
    x = np.linspace(0, 1, 11)
    expected = np.column_stack([np.sinh(2 * x), 2 * np.cosh(2 * x)])
    assert ucde.solve(source).mean(x * L) / [A, B] == pytest.approx(expected, abs=1e-7)


def test_an_unknown_that_is_zero_does_not_refine_the_mesh():
    equations = ["u'' = 4*u + v", "v'' = u*v + u'*v'"]
    posterior = ucde.solve(bvp(equations, ["u(0) = 0", "u(1) = 1", "v(0) = 0", "v(1) = 0"], "u v"))
    assert posterior.report.metrics["solve/steps"] < 50
    assert not posterior.report.warnings
    assert posterior.mean(np.array([0.5]))[0] == pytest.approx([np.sinh(1) / np.sinh(2), 0], abs=1e-8)


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("u'' + pi^2*u = 0", PINNED),
        ("u'' + 25*pi^2*u = 0", ["u(0) = 1", "u(1) = -1"]),
        ("u'' + pi^2*u = 0", ["u(0) = 1", "u(1) = 1"]),
        ("u'' = cos(pi*x)", ["u'(0) = 0", "u'(1) = 0"]),
        ("u'' = sin(2*pi*x)", ["u(0) = u(1)", "u'(0) = u'(1)"]),
    ],
)
@pytest.mark.parametrize("tolerance", [1e-2, 1e-6])
def test_many_solutions_or_none_are_refused(equation, conditions, tolerance):
    with pytest.raises(ucde.SolveError, match="do not determine a unique solution"):
        ucde.solve(bvp([equation], conditions), tolerance=tolerance)


def test_a_nonlinear_problem_without_a_solution_is_refused():
    with pytest.raises(ucde.SolveError, match="did not converge"):
        ucde.solve(bvp(["u'' + 4*exp(u) = 0"], PINNED))


def test_a_failure_beyond_the_domain_leaves_the_answer_inside():
    posterior = ucde.solve(bvp(["u'' = 6*u^2"], ["u(0) = 1/4", "u(1) = 1"], extrapolate={"x": [0, 3]}))
    found = posterior.marginals(np.array([[0.5], [2.5]]))
    assert found.mean[0, 0] == pytest.approx(4 / 9, rel=1e-6)
    assert found.std[1, 0] == np.inf
    assert "solved on [0, 1] only" in posterior.report.warnings[0]


def test_a_warm_start_and_a_loose_tolerance_save_evaluations():
    solver = Solver(build_problem(bvp(["u'' = 3*sinh(3*u)"], ["u(0) = 0", "u(1) = b"], parameters={"b": 1})))
    cold, loose = solver(np.array([1.01])), solver(np.array([1.01]), tolerance=1e-2)
    warm = solver(np.array([1.01]), start=solver())
    assert warm.mean(np.array([0.5])) == pytest.approx(cold.mean(np.array([0.5])), rel=1e-6)
    assert warm.report.metrics["solve/evaluations"] < cold.report.metrics["solve/evaluations"]
    assert loose.report.metrics["solve/evaluations"] < cold.report.metrics["solve/evaluations"]
