"""Definitions, choices and tables mean the same in every back end."""

import math
import time

import numpy as np
import pytest
import torch

import ucde
from ucde.filters.tape import Program
from ucde.filters.tape import evaluate as run_tape
from ucde.problems.build import build_problem, read_scope
from ucde.problems.compiled import compile_expressions, evaluate
from ucde.problems.describe import describe
from ucde.problems.narrow import Formula
from ucde.problems.parser import parse
from ucde.problems.scalars import FLOATS, PRECISE
from ucde.problems.symbols import Term, variable_symbol

KNOTS, HEIGHTS = np.array([-2, -0.7, 0.1, 0.4, 2]), np.array([1, -1, 3, 0.5, 2])
GRID_A, GRID_B = (axis.ravel() for axis in np.meshgrid(KNOTS, [-2, 0.3, 1, 2]))
DECAY = {"unknowns": ["u"], "domain": {"t": [0, 2]}, "equations": ["u' = -u"], "conditions": ["u(0) = 1"]}
WALL = {
    "unknowns": ["T"],
    "domain": {"t": [0, 1], "x": [0, 2]},
    "parameters": {"h": 3},
    "definitions": {"q": "-k*T_x", "k": "1 + x"},
    "equations": ["T_t = -q_x"],
    "conditions": ["T(t=0) = k", "q(x=0) = h*T(x=0)", "q(x=2) = t"],
}


def line(between, values=HEIGHTS):
    return {"of": ["a"], "between": between, "values": {"a": KNOTS.tolist(), between: values.tolist()}}


def sheet(name, between, values):
    return {"of": ["a", "b"], "between": between, "values": {"a": GRID_A, "b": GRID_B, name: values}}


TABLES = {
    "linear": line("linear"),
    "step": line("step"),
    "smooth": line("smooth", KNOTS**3),
    "plane": sheet("plane", "linear", np.interp(GRID_A, KNOTS, HEIGHTS) * (1 + GRID_B)),
    "bowl": sheet("bowl", "smooth", GRID_A**2 * GRID_B**3),
}
SCOPE = read_scope(build_problem({**DECAY, "tables": TABLES}).source)
T, U = variable_symbol(0), Term(0, (0,)).symbol
MEANINGS = {
    "where(t < u, t, 2*u)": lambda t, u: t if t < u else 2 * u,
    "where(u > 0, sqrt(u), log(-u))": lambda t, u: math.sqrt(u) if u > 0 else math.log(-u),
    "where(-1 < t <= 1 and not u >= 0.5 or t*u > 1, 1/(2 + t), u)": (
        lambda t, u: 1 / (2 + t) if (-1 < t <= 1 and not u >= 0.5) or t * u > 1 else u
    ),
    "where((t + 1)*2 ≥ u and (u < 0 or (t < 0)), 1, 2)": lambda t, u: 1 if 2 * t + 2 >= u and min(t, u) < 0 else 2,
    "atan2(u, t)": lambda t, u: math.atan2(u, t),
    "atan2(1, u)": lambda t, u: math.atan2(1, u),
    "linear(u)*t": lambda t, u: np.interp(u, KNOTS, HEIGHTS) * t,
    "step(t)*u": lambda t, u: HEIGHTS[KNOTS.searchsorted(t) - 1] * u,
    "smooth(t*u/2)": lambda t, u: (t * u / 2) ** 3,
    "plane(u, t)": lambda t, u: np.interp(u, KNOTS, HEIGHTS) * (1 + t),
    "plane(0.2, u)": lambda t, u: np.interp(0.2, KNOTS, HEIGHTS) * (1 + u),
    "bowl(t, u)": lambda t, u: t**2 * u**3,
}


@pytest.mark.parametrize("text", MEANINGS)
def test_every_back_end_agrees_on_the_value_and_the_slope(text):
    expression, (t, u) = parse(text, SCOPE, "test"), np.random.default_rng(0).uniform(-2, 2, (2, 60))
    meaning = np.vectorize(MEANINGS[text], otypes=[float])
    expected, slope = meaning(t, u), (meaning(t, u + 1e-7) - meaning(t, u - 1e-7)) / 2e-7
    on_tape, tape_slope = run_tape(Program([expression], {U: 0}, 1, []).bind(np.empty(0)), t, t, u[:, None], range(1))
    (by_torch,) = compile_expressions([expression], [T, U], "torch")(torch.tensor(t), torch.tensor(u))
    by_numpy = evaluate([expression, expression.diff(U)], [T, U], [t, u])
    scalars = [
        [float(kind.value(expression, {T: kind.number(a), U: kind.number(b)})) for a, b in zip(t, u)]
        for kind in (FLOATS, PRECISE)
    ]
    for values in (by_numpy[:, 0], by_torch.numpy(), on_tape[:, 0], *scalars):
        assert values == pytest.approx(expected, abs=1e-12)
    for slopes in (by_numpy[:, 1], tape_slope[:, 0, 0]):
        assert slopes == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("text", MEANINGS)
def test_bounds_hold_every_value_in_their_cells(text):
    rng, formula = np.random.default_rng(1), Formula(parse(text, SCOPE, "test"), [T, U])
    low = rng.uniform(-2, 1, (2, 300))
    high = low + 10 ** rng.uniform(-3, 0, low.shape)
    with np.errstate(all="ignore"):
        bound = formula.over(low, high)
    for share in rng.random((20, 2, 1)):
        values = formula.at(low + share * (high - low))
        assert np.all((bound.low - 1e-12 <= values) & (values <= bound.high + 1e-12))


@pytest.mark.parametrize(("sign", "expected"), [("<", 2), ("<=", 1), (">", 2), (">=", 1)])
def test_a_tie_goes_as_the_sign_says(sign, expected):
    assert evaluate([parse(f"where(t {sign} 3, 1, 2)", SCOPE, "test")], [T], [3.0]) == expected
    assert parse(f"where(3 {sign} 3, 1, 2)", SCOPE, "test") == expected


def test_a_definition_stands_for_its_expression_in_equations_and_on_sides():
    written_out = {
        **WALL,
        "definitions": None,
        "equations": ["T_t = T_x + (1 + x)*T_xx"],
        "conditions": ["T(t=0) = 1 + x", "-T_x(x=0) = h*T(x=0)", "-3*T_x(x=2) = t"],
    }
    named, plain = build_problem(WALL), build_problem(written_out)
    for a, b in zip((*named.equations, *named.conditions), (*plain.equations, *plain.conditions)):
        assert (a.residual - b.residual).expand().nsimplify() == 0


def test_an_equation_keeps_the_bracket_that_it_differentiates():
    (flux,) = build_problem(WALL).equations[0].fluxes
    assert (flux.axis, flux.content) == (1, parse("q", read_scope(WALL), "test"))


def test_a_declared_name_wins_over_the_new_words():
    source = {**DECAY, "definitions": {"where": "2*t", "first": "where(3)"}, "parameters": {"not": 1, "maximum": 2}}
    assert parse("first", read_scope(source), "test") == 6
    assert evaluate([parse("where(1)", read_scope(source), "test")], [], []) == 2


def test_what_was_understood_is_printed_in_the_users_names():
    source = {
        **DECAY,
        "tables": TABLES,
        "equations": ["u' = where(t < 1, linear(t), 0)"],
        "quantities": {"end": "u(2)"},
    }
    text = "\n".join(describe(build_problem(source)))
    assert "linear(t)" in text and "linear(a in [-2, 2])" in text and "reporting end" in text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"definitions": {"a": "b", "b": "a_t"}}, "defined by each other"),
        ({"definitions": {"a": "a + 1"}}, "defined by itself"),
        ({"definitions": {"u": "t"}}, "declared twice"),
        ({"definitions": {"a": "u"}, "guess": "a"}, "depends on the unknowns"),
        ({"definitions": {"a": "integral(u)"}, "guess": "a"}, "cannot be used here"),
        ({"definitions": {"a": "u"}, "equations": ["u' = a(t - 1)"]}, "delays"),
        ({"definitions": {"k": "where(t < 1, 1, 2)"}, "equations": ["(k*u)' = 1"]}, "jumps inside a derivative"),
        ({"tables": TABLES, "equations": ["(step(t)*u)' = 1"]}, "jumps inside a derivative"),
        ({"equations": ["u' = maximum(u)"]}, "belongs under `quantities`"),
        ({"equations": ["u' = where(t, 1, 2)"]}, "expected a comparison"),
        ({"equations": ["u' = where(t < 1, 1)"]}, "write where"),
        ({"equations": ["u' = (t < 1)*u"]}, "belongs in a choice"),
        ({"equations": ["u' = where(" + "not " * 900 + "t < 1, 1, 2)"]}, "nested too deeply"),
        ({"equations": ["u' = where(" + " or ".join(["t < u"] * 900) + ", 1, 2)"]}, "too many comparisons"),
        ({"quantities": {"u": "2*u"}}, "is an unknown"),
        ({"quantities": {"late": "u(3)"}}, "t = 3 is outside"),
        ({"quantities": {"late": "integral(u, t, 0, 5)"}}, "t = 5 is outside"),
        ({"quantities": {"flow": "integral(u, rim)"}}, "no boundary is named 'rim'"),
        ({"quantities": {"rate": "(integral(u(s), s, 0, t))'"}}, "derivative of an integral"),
        ({**WALL, "quantities": {"spot": "argmax(T)"}}, "one free variable"),
        ({**WALL, "quantities": {"lost": "integral(q(x=0))"}}, "does not vary over the whole space"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(changes, cause):
    with pytest.raises(ucde.InputError, match=cause):
        build_problem({**DECAY, **changes})


@pytest.mark.parametrize("form", ["sin(@) + cos(@)", "where(@ < 1, @, 1/@)", "@(t=@)"])
def test_definitions_that_double_at_each_step_are_refused_quickly(form):
    definitions = {"a0": "t + sin(t)"} | {f"a{n + 1}": form.replace("@", f"a{n}") for n in range(200)}
    began = time.process_time()
    with pytest.raises(ucde.InputError, match="too large|too deep"):
        build_problem({**DECAY, "definitions": definitions})
    assert time.process_time() - began < 10


def test_a_long_chain_of_definitions_is_refused_by_its_depth():
    definitions = {"a0": "u"} | {f"a{n + 1}": f"sin(1 + a{n})" for n in range(3000)}
    with pytest.raises(ucde.InputError, match="too deep"):
        build_problem({**DECAY, "definitions": definitions, "equations": ["u' = a3000"]})
