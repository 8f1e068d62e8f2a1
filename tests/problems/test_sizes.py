"""Work grows with the size of a problem's text, and no faster. It is counted in calls."""

import contextlib
import math
import sys

import pytest
import sympy

import ucde
from ucde.errors import InputError
from ucde.problems.build import build_problem
from ucde.problems.compiled import evaluate
from ucde.problems.fields import read_number, read_parameters
from ucde.problems.functions import FUNCTIONS
from ucde.problems.parser import parse
from ucde.problems.scope import Scope
from ucde.problems.symbols import variable_symbol

LINE, T = Scope(["t"], ["u"]), variable_symbol(0)


@contextlib.contextmanager
def at_most(calls):
    """Fails at the call that is one too many, so that runaway work ends."""

    def count(frame, event, argument):
        nonlocal calls
        calls -= 1
        if calls == 0:
            pytest.fail("it took too many calls")

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(previous)


def nested(form, depth, inner):
    for _ in range(depth):
        inner = form.replace("@", inner)
    return inner


def ode(equations, **more):
    return {"unknowns": ["u"], "domain": {"t": [0, 1]}, "equations": equations, "conditions": ["u(0) = 1"], **more}


@pytest.mark.parametrize("inner", ["t", "1/2"])
def test_every_function_nested_deeply_is_read_or_refused_at_once(inner):
    for name, (_, arity) in FUNCTIONS.items():
        with at_most(20_000_000), contextlib.suppress(InputError):
            parse(nested(f"{name}(@)" if arity == 1 else f"{name}(@, t)", 20, inner), LINE, name)


@pytest.mark.parametrize(
    ("name", "function"), [("tanh", math.tanh), ("sinh", math.sinh), ("sech", lambda x: 1 / math.cosh(x))]
)
def test_nested_hyperbolic_functions_have_their_values_and_slopes(name, function):
    def direct(x):
        for _ in range(20):
            x = function(x)
        return x

    with at_most(5_000_000):
        expression = parse(nested(f"{name}(@)", 20, "t"), LINE, name)
        value, slope = evaluate([expression, expression.diff(T)], [T], [0.2])
    assert value == pytest.approx(direct(0.2), rel=1e-12)
    assert slope == pytest.approx((direct(0.2001) - direct(0.1999)) / 2e-4, rel=1e-4, abs=1e-11)


def test_an_equation_of_twenty_nested_tanh_is_solved():
    equation = f"u' = {nested('tanh(@)', 20, 'u')} - {nested('tanh(@)', 20, 'exp(t)')} + exp(t)"
    assert ucde.solve(ode([equation])).predict([1])["mean"][0] == pytest.approx(math.e, rel=1e-5)


@pytest.mark.parametrize("key", ["equations", "conditions"])
def test_too_many_relations_are_refused_unread(key):
    long = "u' = " + " + ".join(f"sin({k}*u)" for k in range(1000))
    with at_most(20_000), pytest.raises(InputError, match=f"{key}: there are 41 for 1 unknown"):
        build_problem({**ode(["u' = u"]), key: [long] * 41})


def test_chained_parameters_take_a_fixed_number_of_calls_each():
    chain = {f"k{i}": f"k{i - 1} + 1" for i in range(1000, 0, -1)}
    with at_most(1000 * 2000):
        assert read_parameters({**chain, "k0": 0}).values["k1000"] == 1000


def test_parameters_keep_the_order_in_which_results_were_saved():
    assert list(read_parameters({"d": "c", "b": "z", "c": "a", "a": 1, "z": 2}).values) == ["a", "z", "b", "c", "d"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("floor(exp(700))", math.exp(700)),
        ("floor(exp(k))", math.exp(700)),
        ("floor(pi*k^90)", math.pi * 700.0**90),
        ("floor(log10(1000))", 3),
        ("floor(log2(8)) + floor(sqrt(2)^2)", 5),
    ],
)
def test_the_floor_of_any_number(text, expected):
    assert read_number(text, "test", read_parameters({"k": 700}).scope) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("text", ["sin(exp(exp(k)))", "k^k^k^k", "floor(exp(exp(k)))", "erfc(exp(k))"])
def test_a_parameter_that_overflows_inside_a_function_is_refused(text):
    with at_most(100_000), pytest.raises(InputError, match="too large"):
        read_number(text, "test", read_parameters({"k": 700}).scope)


@pytest.mark.parametrize("number", ["1e308", "-1e308", "exp(700)", "-pi^60*pi^60*pi^60", "1e-308"])
def test_every_function_of_an_extreme_number_is_a_number_or_refused(number):
    for name, (_, arity) in FUNCTIONS.items():
        with at_most(1_000_000), contextlib.suppress(InputError):
            value = parse(f"{name}({number})" if arity == 1 else f"{name}({number}, pi)", LINE, name)
            assert isinstance(value, sympy.Expr) and math.isfinite(value)
