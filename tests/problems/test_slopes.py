import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from ucde.problems.slopes import slope

X, Y = sympy.symbols("x y")
EXPRESSIONS = st.recursive(
    st.sampled_from([X, Y, sympy.Float(1.5)]),
    lambda inner: st.one_of(
        st.builds(sympy.Add, inner, inner),
        st.builds(sympy.Mul, inner, inner, inner),
        st.builds(sympy.Pow, inner, st.sampled_from([-1, 2, 0.5, sympy.S.Half, X])),
        st.builds(sympy.tanh, inner),
    ),
    max_leaves=8,
)


@given(EXPRESSIONS)
def test_a_slope_is_sympys_derivative(expression):
    ours, theirs = (float(part.subs({X: 0.7, Y: 0.4})) for part in (slope(expression, X), expression.diff(X)))
    assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-12)
