import numpy as np
import pytest
from scipy import special

import ucde
from ucde.neural.kernels.integrals import SCHEME, Integrals
from ucde.problems.build import build_problem

UNIT, ENDS = {"x": [0, 1]}, ["u(0) = 0", "u(1) = 0"]
LOCAL = {
    "running": ("u' + 2*u + 5*integral(u(s), s, 0, x) = 1", ["u(0) = 0"], lambda x: np.exp(-x) * np.sin(2 * x) / 2),
    "fading": ("u' + u = integral(exp(-s)*u(x - s), s, 0, x)", ["u(0) = 1"], lambda x: np.exp(-x) * np.cosh(x)),
    "no derivative": ("u = x - integral((x - s)*u(s), s, 0, x)", [], np.sin),
    "backwards": ("u' = integral(u(s), s, x, 1)", ["u(1) = 1"], lambda x: np.cos(1 - x)),
    "nested": ("u' = -integral(integral(u'(r), r, 0, s) + 1, s, 0, x)", ["u(0) = 1"], np.cos),
    "whole": ("-(1 + integral((u')^2))*u'' = 156", ENDS, lambda x: 6 * x * (1 - x)),
    "vanishing": ("u'' + u(0.5) + integral(u) = -4*pi^2*sin(2*pi*x)", ENDS, lambda x: np.sin(2 * np.pi * x)),
}
KERNELS = {
    "fredholm": ("u = exp(x) - (exp(x + 1) - 1)/(2*x + 2) + integral(exp(x*s)*u(s), s, 0, 1)/2", [], np.exp),
    "kinked": (
        "u = sin(pi*x) + 5*integral(min(x, s)*(1 - max(x, s))*u(s), s, 0, 1)",
        [],
        lambda x: np.sin(np.pi * x) / (1 - 5 / np.pi**2),
    ),
    "singular": ("u = x^2 + 16/15*x^2.5 - integral(u(s)/sqrt(x - s), s, 0, x)", [], np.square),
    "nonlinear": (
        "u'' = exp(x) - (exp(x + 2) - 1)/(x + 2) + integral(exp(x*s)*u(s)^2, s, 0, 1)",
        ["u(0) = 1", "u(1) = exp(1)"],
        np.exp,
    ),
    "swinging": (
        "u' = -50*integral(cos(5*(x - s))*u(s), s, 0, x)",
        ["u(0) = 1"],
        lambda x: (1 + 2 * np.cos(75**0.5 * x)) / 3,
    ),
    "half way": ("u' = exp(x) - exp(x/2) + 1 + integral(u(s), s, 0, x/2)", ["u(0) = 1"], np.exp),
}


@pytest.mark.parametrize("name", LOCAL)
def test_both_solvers(name, solver, problem, holds):
    equation, conditions, truth = LOCAL[name]
    holds(solver(problem("u", UNIT, equation, conditions)), truth)


def test_an_integral_in_a_condition(solver, problem, holds):
    conditions = ["u(0) = 1", "integral(u^2) = u(1) + 4/3"]
    holds(solver(problem("u", UNIT, "u'' = 0", conditions, guess="1 + 3*x")), lambda x: 1 + 2 * x)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_of_both_variables(name, problem, holds):
    equation, conditions, truth = KERNELS[name]
    holds(ucde.train(problem("u", UNIT, equation, conditions)), truth)


@pytest.mark.parametrize(
    ("kernel", "exact"),
    [
        ("exp(-1e6*(x - s)^2)", lambda x: (special.erf(1e3 * x) + special.erf(1e3 * (1 - x))) * np.pi**0.5 / 2e3),
        ("where(abs(x - s) < 0.2, 1, 0)", lambda x: np.minimum(x + 0.2, 1) - np.maximum(x - 0.2, 0)),
        ("log(abs(x - s))", lambda x: x * np.log(x) + (1 - x) * np.log(1 - x) - 1),
    ],
)
def test_the_rule_sees_pulses_steps_and_singular_points(kernel, exact, problem):
    built = build_problem(problem("u", UNIT, f"u = 1 + integral({kernel}*u(s), s, 0, 1)"))
    x, edges = np.array([1e-3, 0.3, 0.77]), np.linspace(0, 1, 6)
    found = Integrals(built, built.kernels[0], x, edges).values(np.ones((1, len(SCHEME.points(edges)))))
    assert np.allclose(found, exact(x), rtol=1e-7, atol=0)


def test_the_band_of_a_loaded_kernel_follows_the_error_beyond_the_domain(tmp_path, problem):
    equation, conditions, truth = KERNELS["swinging"]
    ucde.train(problem("u", UNIT, equation, conditions, extrapolate={"x": [0, 1.3]})).save(tmp_path)
    x = np.linspace(1.05, 1.3, 9)
    table = ucde.load(tmp_path).predict(x)
    assert np.allclose(np.linalg.norm(table["mean"] - truth(x)), np.linalg.norm(table["std"]), rtol=0.5)


@pytest.mark.parametrize("term", ["integral(u)", "u(x=0.5)"])
def test_a_rod_that_is_cooled_by_its_mean_or_its_middle(term, problem, holds):
    conditions = ["u_x(x=0) = 0", "u_x(x=1) = 0", "u(t=0) = 1 + cos(pi*x)"]
    rod = problem("u", {"t": [0, 1], "x": [0, 1]}, f"u_t = u_xx/pi^2 - 2*{term}", conditions)
    holds(ucde.train(rod), lambda t, x: np.exp(-2 * t) + np.cos(np.pi * x) * np.exp(-t))


def test_memory_in_a_pde(problem, holds):
    conditions = ["u(x=0) = 0", "u(x=1) = 0", "u(t=0) = sin(pi*x)"]
    rod = problem("u", {"t": [0, 1], "x": [0, 1]}, "u_t = integral(u_xx(t=s), s, 0, t)", conditions)
    holds(ucde.train(rod), lambda t, x: np.sin(np.pi * x) * np.cos(np.pi * t))


def test_a_membrane_that_stiffens_with_its_volume(problem, holds):
    conditions = ["u(x=0) = 0", "u(x=1) = 0", "u(y=0) = 0", "u(y=1) = 0"]
    equation = "-(1 + integral(u))*(u_xx + u_yy) = (2*pi^2 + 8)*sin(pi*x)*sin(pi*y)"
    membrane = problem("u", {"x": [0, 1], "y": [0, 1]}, equation, conditions)
    holds(ucde.train(membrane), lambda x, y: np.sin(np.pi * x) * np.sin(np.pi * y))
