"""The symbols inside a problem's expressions. Their names are generated, so a user's text never reaches code."""

import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import sympy

NAMED = 9  # in place of an axis. The position is then the number of an entry of the shape


@dataclass(frozen=True, order=True)
class Place:
    """A point of an ODE's domain, or a side or a named boundary of a PDE's."""

    axis: int
    position: float

    @property
    def is_named(self) -> bool:
        return self.axis == NAMED


@dataclass(frozen=True)
class Term:
    """A derivative of an unknown, with its order along each axis. In a condition it is taken `at` a place."""

    unknown: int
    orders: tuple[int, ...]
    at: Place | None = None

    @property
    def symbol(self) -> sympy.Symbol:
        name = "_".join(map(str, (f"u{self.unknown}", *self.orders)))
        if self.at is not None:
            name += f"_at{self.at.axis}_{struct.pack('>d', self.at.position + 0.0).hex()}"
        return sympy.Symbol(name)

    def derivative(self, axis: int, times: int = 1) -> "Term":
        return Term(self.unknown, tuple(n + times * (a == axis) for a, n in enumerate(self.orders)), self.at)

    def moved(self, at: Place | None) -> "Term":
        return Term(self.unknown, self.orders, at)


def variable_symbol(axis: int) -> sympy.Symbol:
    return sympy.Symbol(f"x{axis}")


def parameter_symbol(index: int) -> sympy.Symbol:
    return sympy.Symbol(f"p{index}")


def normal_symbol(axis: int) -> sympy.Symbol:
    return sympy.Symbol(f"n{axis}")


def polygon_symbol(index: int) -> sympy.Symbol:
    """It is 1 inside that polygon, and 0 outside."""
    return sympy.Symbol(f"g{index}")


def has_normals(expression: sympy.Expr, axes: int) -> bool:
    return not expression.free_symbols.isdisjoint(map(normal_symbol, range(axes)))


def normal_of_side(place: Place, domain: Sequence[tuple[float, float]]) -> dict[sympy.Symbol, sympy.Expr]:
    sign = 1 if place.position > sum(domain[place.axis]) / 2 else -1
    return {normal_symbol(axis): sympy.Integer(sign * (axis == place.axis)) for axis in range(len(domain))}


@cache
def term_of(symbol: sympy.Symbol) -> Term | None:
    if not symbol.name.startswith("u"):
        return None
    head, _, place = symbol.name[1:].partition("_at")
    unknown, *orders = map(int, head.split("_"))
    axis, _, position = place.partition("_")
    at = Place(int(axis), struct.unpack(">d", bytes.fromhex(position))[0]) if place else None
    return Term(unknown, tuple(orders), at)


def terms_in(expressions: Iterable[sympy.Expr]) -> tuple[Term, ...]:
    """Every term that occurs, in a fixed order."""
    found = {term for expression in expressions for term in map(term_of, expression.free_symbols) if term}
    return tuple(sorted(found, key=lambda term: (term.at or Place(-1, 0), term.unknown, term.orders)))


def count_parts(expression: sympy.Expr) -> int:
    """The size of an expression written out. A part that recurs is visited once."""

    @cache
    def count(part: sympy.Basic) -> int:
        return 1 + sum(map(count, part.args))

    return count(expression)


def count_levels(expression: sympy.Expr) -> int:
    levels, parts = 0, {expression}
    while parts:
        levels, parts = levels + 1, {inner for part in parts for inner in part.args}
    return levels


def with_values(expression: sympy.Expr, values: Mapping[sympy.Symbol, float]) -> sympy.Expr:
    """NaN where a function's argument overflows, since SymPy would try to work out sin(exp(exp(99)))."""
    if not expression.args:
        return sympy.Float(values[expression]) if expression in values else expression
    parts = [with_values(part, values) for part in expression.args]
    arguments = parts if expression.is_Function else parts[1:] if expression.is_Pow else []
    if any(argument.is_number and not abs(complex(argument)) <= sys.float_info.max for argument in arguments):
        return sympy.nan
    try:
        return expression.func(*parts)
    except OverflowError:
        return sympy.nan


def total_derivative(expression: sympy.Expr, axis: int) -> sympy.Expr:
    """The derivative along an axis, through the unknowns too."""
    moving = [term for term in terms_in([expression]) if term.at is None or term.at.axis != axis]
    chain = (expression.diff(term.symbol) * term.derivative(axis).symbol for term in moving)
    return sympy.Add(expression.diff(variable_symbol(axis)), *chain)
