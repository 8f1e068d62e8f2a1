"""The parts of an expression that look beyond one point: values at places, integrals, extremes and crossings."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import sympy

from ucde.errors import InputError
from ucde.problems.symbols import Place, Term, normal_symbol, terms_in, variable_symbol


class Functional(sympy.Function):
    """SymPy must not take one for a number, even if all its arguments are."""

    is_number = False

    @classmethod
    def _should_evalf(cls, argument: sympy.Expr) -> int:
        return -1

    def _eval_evalf(self, precision: int) -> None:
        return None


class Reading(Functional):
    """A term at coordinates that are expressions. The arguments are the unknown, its orders, and the coordinates."""

    @classmethod
    def of(cls, term: Term) -> "Reading":
        coordinates = list(map(variable_symbol, range(len(term.orders))))
        if term.at and term.at.is_named:
            raise InputError("a value on a named boundary belongs in a condition, or within integral(f, NAME)")
        if term.at is not None:
            coordinates[term.at.axis] = sympy.Float(term.at.position)
        return cls(term.unknown, *term.orders, *coordinates)

    @property
    def coordinates(self) -> tuple[sympy.Expr, ...]:
        return self.args[1 + len(self.args) // 2 :]

    @property
    def term(self) -> Term:
        unknown, *orders = map(int, self.args[: 1 + len(self.coordinates)])
        return Term(unknown, tuple(orders))

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        term = self.term.derivative(argindex - 2 - len(self.coordinates))
        return Reading(term.unknown, *term.orders, *self.coordinates)

    def moved(self, axis: int, position: sympy.Expr) -> "Reading":
        coordinates = (position if each == axis else old for each, old in enumerate(self.coordinates))
        return Reading(self.term.unknown, *self.term.orders, *coordinates)


class Reduction(Functional):
    """Of a body, as an index runs from low to high. The arguments are those four."""

    gives_position: ClassVar[bool] = False

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        body, index, low, high = self.args
        return (body.free_symbols - {index}) | low.free_symbols | high.free_symbols


class Integral(Reduction):
    pass


class Maximum(Reduction):
    pass


class Argmax(Reduction):
    gives_position = True


class First(Reduction):
    """Where its body becomes positive."""

    gives_position = True


class OverSpace(Functional):
    """Of a body, over a shape or a named boundary.

    The arguments are the body, the number of the boundary or -1, the coordinates, and the normal's components.
    """

    @classmethod
    def of(cls, body: sympy.Expr, boundary: Place | None, axes: Sequence[int]) -> "OverSpace":
        there = {term.symbol: term.moved(None).symbol for term in terms_in([body]) if term.at == boundary}
        bound = {symbol: sympy.Dummy("index") for symbol in map(variable_symbol, axes)}
        bound |= {normal_symbol(axis): sympy.Dummy("normal") for axis in axes if boundary}
        body = with_readings(body.xreplace(there)).xreplace(bound)
        return cls(body, int(boundary.position) if boundary else -1, *bound.values())

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        return self.args[0].free_symbols - set(self.args[2:])


class SpaceIntegral(OverSpace):
    pass


class SpaceMaximum(OverSpace):
    pass


class Total(Functional):
    """The integral over space, in a condition."""


def reduced(name: str, body: sympy.Expr, index: sympy.Symbol, low: sympy.Expr, high: sympy.Expr) -> sympy.Expr:
    """By its name in the language. The index gets a symbol of its own, which no later substitution can reach."""
    bound = sympy.Dummy("index")
    body = with_readings(body).xreplace({index: bound})
    limits = bound, with_readings(low), with_readings(high)
    if name == "minimum":
        return -Maximum(-body, *limits)
    if name == "argmin":
        return Argmax(-body, *limits)
    return {"integral": Integral, "maximum": Maximum, "argmax": Argmax, "first": First}[name](body, *limits)


def nesting(expression: sympy.Expr, outer: frozenset[sympy.Symbol] | None = None) -> int:
    """How many reductions run within each other. One that needs no `outer` index is worked out beforehand."""
    if isinstance(expression, OverSpace):
        return 2 * bool(outer is None or outer & expression.free_symbols)
    if not isinstance(expression, Reduction):
        return max((nesting(part, outer) for part in expression.args), default=0)
    body, index, *_ = expression.args
    if outer is not None and not outer & expression.free_symbols:
        return 0
    return 1 + nesting(body, frozenset({index, *(outer or ())}))


def replaced(expression: sympy.Expr, kind: type, function: Callable[[sympy.Expr], sympy.Expr]) -> sympy.Expr:
    """Each outermost part of that kind."""
    if isinstance(expression, kind):
        return function(expression)
    if not expression.has(kind):
        return expression
    return expression.func(*(replaced(part, kind, function) for part in expression.args))


def with_readings(expression: sympy.Expr) -> sympy.Expr:
    """Every term as a `Reading`, so that the expression shows which variables it depends on."""
    return expression.xreplace({term.symbol: Reading.of(term) for term in terms_in([expression])})


def free_axes(expression: sympy.Expr, axes: int) -> list[int]:
    symbols = with_readings(expression).free_symbols
    return [axis for axis in range(axes) if variable_symbol(axis) in symbols]


def taken_at(expression: sympy.Expr, positions: Mapping[int, sympy.Expr]) -> sympy.Expr:
    """With these variables replaced. On one side of the domain a term remains a `Term`, as conditions need it."""
    terms, replacements = terms_in([expression]), {variable_symbol(axis): at for axis, at in positions.items()}
    (axis, position), *others = positions.items()
    if others or not position.is_number or any(term.at for term in terms):
        return with_readings(expression).xreplace(replacements)
    place = Place(axis, float(position))
    return expression.xreplace(replacements | {term.symbol: term.moved(place).symbol for term in terms})
