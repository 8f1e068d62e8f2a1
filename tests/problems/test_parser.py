import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ucde import InputError
from ucde.problems.compiled import evaluate
from ucde.problems.parser import parse, parse_relation
from ucde.problems.scope import Scope
from ucde.problems.symbols import Place, Term, terms_in, variable_symbol

LINE = Scope(["t"], ["u", "T_air"])
PLANE = Scope(["t", "x"], ["u"])


def value(text, t=0.7):
    return evaluate([parse(text, LINE, "test")], [variable_symbol(0)], [t])[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-t^2", -0.49),
        ("2^-t", 2**-0.7),
        ("2^3^2", 512),
        ("2**t*3", 3 * 2**0.7),
        ("1/2/t", 1 / 1.4),
        ("1 - t - 1", -0.7),
        ("(-2*t)^3", -(1.4**3)),
        ("1/t^2", 1 / 0.49),
        ("1/sqrt(1 + t)", 1.7**-0.5),
        ("t^(1/3)", 0.7 ** (1 / 3)),
        ("-.5e1*t", -3.5),
        ("0.12345678901234568*t", 0.12345678901234568 * 0.7),
        ("min(t, 1, 0.2) + max(t, 0)", 0.9),
        ("abs(-t) + heaviside(t - 1) + sign(-t)", -0.3),
        ("mod(t, 0.25)", 0.2),
        ("erf(t)*log10(t)", math.erf(0.7) * math.log10(0.7)),
        ("10⁻³*t", 7e-4),
        ("heaviside(t - 1)*sqrt(t - 1) + heaviside(0.2 - t)*log(1.2 - 2*t) + heaviside(t)*exp(t)", math.exp(0.7)),
        ("−2·π×t²", -2 * math.pi * 0.49),
        ("(t*sin(t))''", 2 * math.cos(0.7) - 0.7 * math.sin(0.7)),
    ],
)
def test_arithmetic_means_what_it_does_on_paper(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-14)


def combine(parts):
    return st.tuples(parts, st.sampled_from("+-*"), parts).map(" ".join) | st.tuples(
        st.sampled_from(["", "-", "sin", "tanh"]), parts, st.sampled_from(["", "**2"])
    ).map(lambda p: f"{p[0]}({p[1]}){p[2]}")


@given(st.recursive(st.sampled_from(["t", "2", "0.3", "pi"]), combine, max_leaves=8))
def test_any_expression_agrees_with_python(text):
    expected = eval(text, {"t": 0.7, "pi": math.pi, "sin": math.sin, "tanh": math.tanh})
    assert value(text) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@given(st.lists(st.sampled_from([*"ut'()+-*/^=,._09 ", "sin", "max", "1e308", "_t", "heaviside"]), max_size=14))
def test_any_text_is_understood_or_refused(pieces):
    with contextlib.suppress(InputError):
        assert parse_relation("".join(pieces), LINE, "test").expression.free_symbols is not None


@pytest.mark.parametrize(
    ("scope", "text", "term"),
    [
        (LINE, "u''", Term(0, (2,))),
        (LINE, "u″", Term(0, (2,))),
        (LINE, "u_tt(t)", Term(0, (2,))),
        (LINE, "T_air_t", Term(1, (1,))),
        (LINE, "u'(-1/2)", Term(0, (1,), Place(0, -0.5))),
        (PLANE, "u_xtx", Term(0, (1, 2))),
        (PLANE, "u_x(x=1)", Term(0, (0, 1), Place(1, 1.0))),
        (PLANE, "u(0, x)", Term(0, (0, 0), Place(0, 0.0))),
    ],
)
def test_derivatives_and_places(scope, text, term):
    assert terms_in([parse(text, scope, "test")]) == (term,)


def test_a_bracket_is_differentiated_through_the_unknowns():
    assert (parse("(u^2*u_x)_x", PLANE, "test") - parse("2*u*u_x^2 + u^2*u_xx", PLANE, "test")).expand() == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u' = 2u", r"write products with `\*`"),
        ("du/dt = u", "write derivatives"),
        ("u' = (u", "unbalanced bracket"),
        ("u' + u", "no `=`"),
        ("u' = u = 1", "too many"),
        ("u' = (t/1e9)^40", "too small"),
        ("u' = 1/0", "finite"),
        ("u' = sqrt(-1)*u", "finite"),
        ("u' = 9^9^9^9", "too large"),
        ("u' = " + "(" * 12 + "2*u" + ")^60" * 12, "too large"),
        ("u' = exp(exp(exp(99)))", "too large"),
        ("u' = " + "(" * 500 + "u" + ")" * 500, "nested too deeply"),
        ("u' = " + "u+" * 20_000 + "u", "too large"),
        ("u" + "'" * 20 + " = 0", "order"),
        ("(heaviside(u)*u')' = 0", "step has no derivative"),
        ("u' = __import__('os')", "unexpected"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_relation(text, LINE, "equation 1")


def test_an_exponent_in_years_neither_overflows_nor_underflows():
    assert value("1/(1 + exp(0.36*(t - 2020)))", 2021) == pytest.approx(1 / (1 + math.exp(0.36)))


def test_arithmetic_faults_become_nan():
    assert np.isnan(value("sqrt(t)", -1.0))
