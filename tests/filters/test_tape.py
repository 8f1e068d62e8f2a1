import numpy as np
import pytest
import sympy

from ucde.filters.equations import Equations
from ucde.filters.starting import start
from ucde.filters.tape import evaluate
from ucde.problems import compiled
from ucde.problems.build import build_problem
from ucde.problems.functions import FUNCTIONS
from ucde.problems.symbols import Term, total_derivative

ARGUMENTS = {"acosh": "1 + u + t"}
SLOPES = [f"{name}({ARGUMENTS.get(name, 'u*t + 0.1')})" for name, (_, count) in FUNCTIONS.items() if count == 1]
SLOPES += ["u^k", "k^u", "u^t", "u^7/t^2.5", "-u - t", "max(u, t^2)", "min(u, t, k)", "mod(3*u, 1)", "k", "u/(t - u)"]


def problem_with(equation):
    source = {"unknowns": ["u"], "domain": {"t": [0.5, 1.5]}, "parameters": {"k": 1.7}, "conditions": ["u(0.5) = 0.4"]}
    return build_problem({**source, "equations": [equation]})


def value_of(problem, expression, *derivatives):
    symbols = [*problem.variable_symbols, *problem.parameter_symbols, Term(0, (0,)).symbol, Term(0, (1,)).symbol]
    return compiled.evaluate([expression], symbols[: 2 + len(derivatives)], [0.5, 1.7, *derivatives])[0]


@pytest.mark.parametrize("slope", SLOPES)
def test_values_slopes_and_taylor_coefficients_match_sympy(slope):
    problem = problem_with(f"u' = {slope}")
    equations, (u, rate) = Equations(problem, solve_for_highest=True), (Term(0, (n,)).symbol for n in (0, 1))
    tape, field = equations.program.bind(problem.parameter_values()), rate - problem.equations[0].residual
    values, slopes = evaluate(tape, np.array([0.5]), np.array([0.5]), np.array([0.4, 2.0]), range(2))
    assert values[0, 0] == pytest.approx(2 - value_of(problem, field, 0.4), rel=1e-13)
    assert slopes[0, 0] == pytest.approx([-value_of(problem, field.diff(u), 0.4), 1], rel=1e-13)

    coefficients = start(equations, tape, 3, (0.5, 1.5), 0.5, np.array([[0.4], [0.0]])).coefficients[:, 0]
    derivative = field
    for order in range(1, 4):
        expected = value_of(problem, derivative, 0.4) / float(sympy.factorial(order))
        assert coefficients[order] == pytest.approx(expected, rel=1e-11, abs=1e-14)
        derivative = total_derivative(derivative, 0).xreplace({rate: field})


def test_an_implicit_equation_is_expanded_to_the_highest_order():
    problem = problem_with("exp(u') = exp(u)")
    equations = Equations(problem, solve_for_highest=True)
    tape = equations.program.bind(problem.parameter_values())
    found = start(equations, tape, 8, (0.5, 1.5), 0.5, np.array([[0.4], [0.0]]))
    assert not equations.is_explicit
    assert found.coefficients[:, 0] == pytest.approx([0.4 / float(sympy.factorial(n)) for n in range(9)], rel=1e-10)


@pytest.mark.parametrize(
    ("equation", "is_linear"),
    [
        ("t^2*u' = k*u/t + sin(t)", True),
        ("u*u' = 1", False),
        ("u' = t/u", False),
        ("u' = u^k", False),
        ("u' = abs(u)", False),
    ],
)
def test_linear_equations_are_told_from_others(equation, is_linear):
    assert Equations(problem_with(equation), solve_for_highest=False).program.is_linear == is_linear
