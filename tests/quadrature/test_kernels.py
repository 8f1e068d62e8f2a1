import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucde.quadrature.kernels import LADDER, Polynomial, Wiener
from ucde.quadrature.measure import Interval, Normal

KERNELS = [*LADDER, Wiener(), Polynomial(5)]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
each_axis = pytest.mark.parametrize("axis", [Interval(), Normal()], ids=["interval", "normal"])


def against_density(axis, function, breaks):
    """Gauss-Legendre on fine panels that end at the breaks."""
    low, high = (0, 1) if isinstance(axis, Interval) else (-13, 13)
    edges = np.unique(np.clip(np.r_[np.linspace(low, high, 105), breaks], low, high))
    t, w = np.polynomial.legendre.leggauss(20)
    half = np.diff(edges)[:, None] / 2
    y = (edges[:-1, None] + half * (1 + t)).ravel()
    return (half * w).ravel() @ (function(y) * np.exp(axis.log_density(y)))


@each_kernel
@each_axis
@settings(max_examples=25)
@given(level=st.floats(1e-6, 1 - 1e-6), decade=st.floats(-3, 2))
def test_integral_matches_numerical_quadrature(kernel, axis, level, decade):
    x, length = axis.quantile(np.array([level])), 10**decade
    breaks = np.r_[0, x + length * np.linspace(-64, 64, 129)]
    expected = against_density(axis, lambda y: kernel.value(axis, x, y, length), breaks)
    assert kernel.integral(axis, x, length)[0] == pytest.approx(expected, rel=2e-12, abs=1e-20)


@each_kernel
@each_axis
@pytest.mark.parametrize("length", [0.02, 0.7, 30])
def test_double_integral_is_the_integral_of_the_integral(kernel, axis, length):
    expected = against_density(axis, lambda x: kernel.integral(axis, x, length), [0])
    assert kernel.double_integral(axis, length) == pytest.approx(expected, rel=1e-12)


@each_kernel
def test_slope_is_the_logarithmic_derivative(kernel):
    x, y, step = np.array([0.1, 0.4, 0.45]), np.array([0.3, 0.9, 0.45]), 1e-6
    up, down = (np.log(np.abs(kernel.value(Interval(), x, y, 0.4 * np.exp(s)))) for s in (step, -step))
    assert kernel.slope(Interval(), x, y, 0.4) == pytest.approx((up - down) / (2 * step), abs=1e-8)


def test_matern_kernels_have_their_textbook_forms():
    r = 0.5
    values = [kernel.value(Interval(), np.array([0.1]), np.array([0.3]), 0.4)[0] for kernel in LADDER[:3]]
    three, five = np.sqrt(3) * r, np.sqrt(5) * r
    assert values == pytest.approx([np.exp(-r), (1 + three) * np.exp(-three), (1 + five + five**2 / 3) * np.exp(-five)])
