"""Bounds of a formula over many boxes at once, in interval arithmetic.

Each bound is the tighter of the natural extension and the mean-value form, so terms that cancel cost only the square
of a box's width. Rounding is not directed: these bounds steer a search, and prove nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import sympy

from ucde.problems.compiled import compile_expressions, namespace
from ucde.problems.functions import FUNCTIONS, atan2, gate
from ucde.problems.interpolation import Lookup, Table
from ucde.problems.random_fields import Realisation

Array = np.ndarray
BESIDE_ZERO = np.array([-5e-324, 5e-324])[:, None]  # where most functions and their slopes turn, or have their pole
BESIDE_ONE = np.array([-1.0, 0.0, 1.0])[:, None]  # the same for those that are defined only up to ±1
ROUNDING_MARGIN = 1.01  # keeps the mean-value form from undercutting a natural bound that is already exact
SLOPE_MARGIN = 3.0  # differences of three samples span half the slopes of a parabola; the rest is for higher terms


@dataclass(slots=True, eq=False)
class Bound:
    """A function on each of many cells. It also records how it was computed, from `operands`."""

    low: Array  # (cells,)
    high: Array
    centre: Array  # the value at the cell's centre
    slope: Array  # (axes, cells). The derivative times half the cell's width lies within slope ± slack
    slack: Array
    operation: str = "input"
    operands: tuple[Bound, ...] = ()
    gains: tuple[Array | float, ...] = ()  # bounds on the size of the derivative by each operand
    exponent: float = 1.0  # of a power

    @property
    def width(self) -> Array:
        return self.high - self.low

    @property
    def magnitude(self) -> Array:
        return np.maximum(-self.low, self.high)

    @property
    def change(self) -> Array:
        """The most that it can move from the centre along each axis."""
        return np.abs(self.slope) + self.slack

    @property
    def is_monotone(self) -> Array:
        """Along some axis."""
        return (np.abs(self.slope) > self.slack).any(axis=0)

    @property
    def straddles_zero(self) -> Array:
        return (self.low <= 0) & (self.high >= 0) & (self.low < self.high)


Value = Bound | float


def coordinates(low: Array, high: Array) -> list[Bound]:
    """The variables themselves, on cells with the corners (axes, cells)."""
    slopes = np.eye(len(low))[:, :, None] * (high - low) / 2
    slack = np.zeros_like(low)
    return [Bound(a, b, (a + b) / 2, slope, slack) for a, b, slope in zip(low, high, slopes)]


def sampled(values: Array) -> Bound:
    """A function that is smooth on each cell, from an even lattice on it: (cells, odd count, odd count, ...)."""
    cells, count = values.shape[:2]
    lattice = values.reshape(cells, -1)
    steps = np.array([np.diff(values, axis=axis).reshape(cells, -1) for axis in range(1, values.ndim)])
    least, most = steps.min(axis=2) * (count // 2), steps.max(axis=2) * (count // 2)
    slope, slack = (least + most) / 2, SLOPE_MARGIN * (most - least) / 2
    centre = lattice[:, lattice.shape[1] // 2]
    reach = (np.abs(slope) + slack).sum(axis=0)
    bulge = slack.sum(axis=0) / count
    low = np.maximum(centre - reach, lattice.min(axis=1) - bulge)
    high = np.minimum(centre + reach, lattice.max(axis=1) + bulge)
    return Bound(low, high, centre, slope, slack)


def enclose(expression: sympy.Expr, symbols: Mapping[sympy.Symbol, Value]) -> Value:
    """A number if the expression holds only constants. A bound leaves out the places where it is undefined."""
    known: dict[sympy.Expr, Value] = dict(symbols)

    def value_of(node: sympy.Expr) -> Value:
        if isinstance(node, atan2):
            return value_of(node.by_half_angle)
        if isinstance(node, Realisation):
            return value_of(node.written_out)
        if node not in known:
            known[node] = _apply(node, [value_of(argument) for argument in node.args])
        return known[node]

    with np.errstate(all="ignore"):
        return value_of(expression)


def _apply(node: sympy.Expr, arguments: list[Value]) -> Value:
    if not arguments:
        return np.float64(node if node.is_extended_real else np.nan)
    if node.is_Add:
        return _sum(arguments)
    if node.is_Mul:
        return reduce(_product, arguments)
    if node.is_Pow:
        return _power(*arguments)
    if isinstance(node, gate):
        return _gate(*arguments)
    if isinstance(node, Lookup):
        return _looked_up(node.table, arguments)
    if type(node).__name__ == "maximum":
        return _maximum(*arguments)
    return _function(type(node).__name__, arguments[0])


def _tightened(bound: Bound) -> Bound:
    reach = ROUNDING_MARGIN * bound.change.sum(axis=0)
    bound.low, bound.high = np.fmax(bound.low, bound.centre - reach), np.fmin(bound.high, bound.centre + reach)
    return bound


def _sum(values: Sequence[Value]) -> Value:
    constant = sum(value for value in values if not isinstance(value, Bound))
    bounds = tuple(value for value in values if isinstance(value, Bound))
    if not bounds:
        return constant
    first = bounds[0]
    total = Bound(first.low + constant, first.high + constant, first.centre + constant, first.slope, first.slack)
    total.operation, total.operands, total.gains = "sum", bounds, (1.0,) * len(bounds)
    for bound in bounds[1:]:
        total.low, total.high, total.centre = (
            total.low + bound.low,
            total.high + bound.high,
            total.centre + bound.centre,
        )
        total.slope, total.slack = total.slope + bound.slope, total.slack + bound.slack
    return _tightened(total) if len(bounds) > 1 else total


def _chain(inner: Bound, least: Array, most: Array) -> tuple[Array, Array]:
    """The slope and slack of a function of `inner` whose own derivative lies between `least` and `most`."""
    middle, radius = (least + most) / 2, (most - least) / 2
    return middle * inner.slope, np.abs(middle) * inner.slack + radius * inner.change


def _product(a: Value, b: Value) -> Value:
    if not isinstance(b, Bound):
        return _product(b, a) if isinstance(a, Bound) else a * b
    if not isinstance(a, Bound):
        low, high = (b.low, b.high) if a >= 0 else (b.high, b.low)
        return Bound(a * low, a * high, a * b.centre, a * b.slope, abs(a) * b.slack, "product", (b,), (abs(a),))
    corners = np.array([a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high])
    corners[np.isnan(corners) & ~np.isnan(a.low) & ~np.isnan(b.low)] = 0  # zero times an infinite end
    (slope_a, slack_a), (slope_b, slack_b) = _chain(a, b.low, b.high), _chain(b, a.low, a.high)
    values = corners.min(axis=0), corners.max(axis=0), a.centre * b.centre
    return _tightened(
        Bound(*values, slope_a + slope_b, slack_a + slack_b, "product", (a, b), (b.magnitude, a.magnitude))
    )


def _composed(
    name: str, function: Callable[[Array], Array], derivative: Callable[[Array], Array], inner: Bound, turns: Array
) -> Bound:
    """Between `turns` the function and its derivative are monotone, so both take their extremes there."""
    points = np.vstack([inner.low, inner.high, np.minimum(np.maximum(turns, inner.low), inner.high)])
    values, slopes = function(points), derivative(points)
    least, most = np.fmin.reduce(slopes), np.fmax.reduce(slopes)
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    gain = np.maximum(-least, most)
    return Bound(*ends, function(inner.centre), *_chain(inner, least, most), name, (inner,), (gain,))


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Bound):
        return _function("exp", _product(exponent, _function("log", base)))
    if not isinstance(base, Bound):
        return base**exponent
    # Only a whole power is defined on both sides of zero.
    turns = BESIDE_ZERO if exponent % 1 == 0 else np.zeros((1, 1))
    power = _composed("power", lambda x: x**exponent, lambda x: exponent * x ** (exponent - 1), base, turns)
    power.exponent = exponent
    return power


def _maximum(a: Value, b: Value) -> Value:
    if not isinstance(a, Bound) and not isinstance(b, Bound):
        return max(a, b)
    return _sum([_function("ramp", _sum([a, _product(-1.0, b)])), b])


def _gate(indicator: Value, value: Value) -> Value:
    if not isinstance(indicator, Bound):
        return _product(indicator, value) if indicator else 0.0
    result = _product(indicator, value)
    assert isinstance(result, Bound)
    for name in ("low", "high", "slope", "slack"):
        setattr(result, name, np.where(indicator.magnitude == 0, 0.0, getattr(result, name)))
    result.centre = np.where(indicator.centre == 0, 0.0, result.centre)
    return result


def _looked_up(table: Table, arguments: Sequence[Value]) -> Value:
    """Its kinks show as those of a floor, of the function that counts the pieces."""
    bounds = {axis: argument for axis, argument in enumerate(arguments) if isinstance(argument, Bound)}
    if not bounds:
        return np.float64(table.at(*arguments))
    lows, highs, centres = (
        np.broadcast_arrays(*(np.asarray(getattr(argument, name, argument)) for argument in arguments))
        for name in ("low", "high", "centre")
    )
    slope, slack, operands, gains = 0.0, 0.0, [], []
    for axis, argument in bounds.items():
        derivative = table.slopes[axis]
        least, most = derivative.bounds(lows, highs) if derivative else np.zeros((2, len(argument.low)))
        own_slope, own_slack = _chain(argument, least, most)
        slope, slack = slope + own_slope, slack + own_slack
        operands.append(argument)
        gains.append(np.maximum(-least, most))
        if table.has_kinks:
            piece = _function("floor", _looked_up(table.counters[axis], [argument]))
            assert isinstance(piece, Bound)
            slack = slack + (piece.slack if table.smoothness[axis] < 0 else 0)
            operands.append(piece)
            gains.append(np.full(len(least), np.inf))
    values = *table.bounds(lows, highs), table.at(*centres)
    return _tightened(Bound(*values, np.asarray(slope), np.asarray(slack), "table", tuple(operands), tuple(gains)))


def _function(name: str, inner: Value) -> Value:
    if not isinstance(inner, Bound):
        return namespace("numpy")[name](inner)
    if name == "tan":
        return _product(_function("sin", inner), _power(_function("cos", inner), -1.0))
    if name in ("heaviside", "positive", "floor"):
        return _step(name, inner)
    if name in ("sin", "cos"):
        turns = np.pi / 2 * (np.ceil(inner.low / (np.pi / 2)) + np.arange(4)[:, None])
        turns = np.where(np.isfinite(inner.low), turns, np.pi / 2 * np.arange(4)[:, None])
    else:
        turns = BESIDE_ONE if name in ("asin", "acos", "acosh", "atanh", "log", "absolute") else BESIDE_ZERO
    return _composed(name, *_with_derivative(name), inner, turns)


def _step(name: str, inner: Bound) -> Bound:
    low, high, centre = map(namespace("numpy")[name], (inner.low, inner.high, inner.centre))
    gain = np.where(low == high, 0.0, np.inf)
    slack = np.where(inner.change > 0, gain, 0.0)
    return Bound(
        low, high, centre, np.zeros_like(slack), slack, "floor" if name == "floor" else "heaviside", (inner,), (gain,)
    )


@cache
def _with_derivative(name: str) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    if name == "ramp":
        return lambda x: np.maximum(x, 0), lambda x: np.heaviside(x, 0.5)
    x = sympy.Symbol("x")
    derivative = compile_expressions([FUNCTIONS["abs" if name == "absolute" else name][0](x).diff(x)], [x])
    return namespace("numpy")[name], lambda points: derivative(points)[0]
