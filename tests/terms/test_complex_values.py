import cmath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ucde
from ucde.evaluation.figures import solution_figures
from ucde.evaluation.reference import reference_solution
from ucde.evaluation.scores import scores
from ucde.evaluation.survey import survey_solution
from ucde.problems.build import build_problem
from ucde.problems.compiled import evaluate
from ucde.problems.complex_values import parts
from ucde.problems.files import find_source
from ucde.problems.parser import parse
from ucde.problems.scope import Scope
from ucde.problems.symbols import variable_symbol

UNIT = {"x": [0, 1]}
NAMES = {name: getattr(cmath, name) for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "log")}
NAMES |= {"re": np.real, "im": np.imag, "conj": np.conj, "abs": abs, "arg": cmath.phase, "i": 1j}


def value(text, t=0.7):
    expression = parse(text, Scope(variables=["t"]), "test", may_be_complex=True)
    return complex(*evaluate(parts(expression), [variable_symbol(0)], [t]))


def combine(inner):
    joined = st.tuples(inner, st.sampled_from("+-*"), inner).map(lambda p: f"({' '.join(p)})")
    functions = st.sampled_from(["sin", "cos", "re", "im", "conj"])
    return joined | st.tuples(functions, inner).map(lambda p: f"{p[0]}({p[1]}/4)")


@given(st.recursive(st.sampled_from(["t", "i", "(t + 2*i)", "0.3"]), combine, max_leaves=6))
def test_any_expression_agrees_with_python(text):
    assert value(text) == pytest.approx(eval(text, NAMES | {"t": 0.7}), abs=1e-12)


@pytest.mark.parametrize("form", [*(f"{name}(@)" for name in NAMES if name != "i"), "@**-3", "@**(t + i)", "2**@"])
def test_each_function_and_its_derivative(form):
    text = form.replace("@", "(2*i*t - t**2)")
    exact = [eval(text, NAMES | {"t": 0.7 + step}) for step in (0, 1e-6, -1e-6)]
    assert value(text) == pytest.approx(exact[0], rel=1e-13)
    assert value(f"({text})'") == pytest.approx((exact[1] - exact[2]) / 2e-6, rel=1e-7)


def test_an_absorbing_end(solver, problem, holds):
    conditions = ["u(0) = 1", "u'(1) = Z*u(1)"]
    wave = problem(
        "u", UNIT, "u'' + k^2*u = 0", conditions, parameters={"k": 9, "Z": "i*k"}, quantities={"end": "u(1)"}
    )
    holds(solver(wave), lambda x: [np.cos(9 * x), np.sin(9 * x)], **{"re(end)": np.cos(9), "im(end)": np.sin(9)})


@pytest.mark.parametrize(
    ("equation", "conditions"),
    [
        ("u' + i*u = pi*cos(pi*x) + i*sin(pi*x)", ["u(0) = 0"]),
        ("u' + i*integral(u(s), s, 0, x) = pi*cos(pi*x) + i*(1 - cos(pi*x))/pi", ["u(0) = 0"]),
        ("u'' + i*u = (i - pi^2)*sin(pi*x)", ["u(0) = 0", "u(1) = 0"]),
    ],
)
def test_a_part_that_cancels(equation, conditions, solver, problem, holds):
    holds(solver(problem("u", UNIT, equation, conditions)), lambda x: [np.sin(np.pi * x), 0 * x])


def test_a_nonlinear_schroedinger_wave(problem, holds):
    conditions = ["h(t=0) = 2*exp(i*x)", "h(x=0) = h(x=2*pi)"]
    wave = problem("h", {"t": [0, 0.3], "x": [0, "2*pi"]}, "i*h_t + h_xx - abs(h)^2*h = 0", conditions)
    holds(ucde.train(wave), lambda t, x: [2 * np.cos(x - 5 * t), 2 * np.sin(x - 5 * t)])


def test_only_what_must_be_complex_is(problem):
    equations = ["h' = i*V*h", "V' = conj(h)*h", "g' = h", "w' = -w"]
    source = problem("h V g w", UNIT, equations, ["h(0) = 1", "V(0) = 0", "g(0) = 0", "w(0) = 1"])
    assert build_problem(source).unknowns == ("re(h)", "im(h)", "V", "re(g)", "im(g)", "w")


def test_a_declared_i_is_the_users(problem, holds):
    holds(ucde.solve(problem("i", UNIT, "i' = -i", ["i(0) = 1"])), lambda x: np.exp(-x))
    holds(ucde.solve(problem("u", UNIT, "u' = i*u", ["u(0) = 1"], parameters={"i": 2})), lambda x: np.exp(2 * x))


def test_the_built_in_is_scored_drawn_and_saved(tmp_path):
    posterior = ucde.solve("rabi")
    reference = reference_solution(find_source("rabi"), posterior)
    survey = survey_solution(posterior, reference)
    assert scores(survey)["train/rel_l2"] < 1e-6
    panels = solution_figures(posterior, reference, survey)["complex"].axes
    assert [axes.get_ylabel() for axes in panels[:3]] == ["re(g)", "im(g)", "abs(g)"]
    posterior.save(tmp_path)
    assert ucde.load(tmp_path).predict([1, 2], "g*e").equals(posterior.predict([1, 2], "g*e"))
