"""An expression at one point, in floats or in many digits. For a few values, compiling would cost far more."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy

from ucde.problems.functions import gate
from ucde.problems.interpolation import Lookup, Table
from ucde.problems.problem import Problem
from ucde.problems.random_fields import Realisation

Scalar = Any  # a float or an mpmath number
Values = Mapping[sympy.Symbol, Scalar]

DIGITS = 500  # the square of the smallest perturbation must still show beside 1
LARGEST_ARGUMENT = 1e300  # mpmath would try to write out the exponential of a larger one
SWITCHES: dict[str, Callable[..., Scalar]] = {
    "absolute": abs,
    "maximum": max,
    "heaviside": lambda x: 0.5 if x == 0 else float(x > 0),
    "positive": lambda x: float(x > 0),
}


@dataclass(frozen=True)
class Arithmetic:
    library: Any
    rounding: Scalar  # a sum below this share of its largest term is zero
    number: Callable[[Any], Scalar]  # converts a float, or one of SymPy's numbers

    def value(self, expression: sympy.Expr, values: Values) -> Scalar:
        """NaN where the expression is not real and finite."""
        try:
            result = self._value(expression, values)
        except (ArithmeticError, ValueError, TypeError):
            return math.nan
        return result if self.library.isfinite(result) else math.nan

    def _value(self, expression: sympy.Expr, values: Values) -> Scalar:
        if expression.is_Symbol:
            return values[expression]
        if not expression.args:
            return self.number(expression)
        if isinstance(expression, gate):
            return self._value(expression.args[0], values) and self._value(expression.args[1], values)
        if isinstance(expression, Realisation):
            return self._value(expression.written_out, values)
        parts = [self._value(part, values) for part in expression.args]
        if isinstance(expression, Lookup):
            return self._looked_up(expression.table, parts)
        if expression.is_Add:
            total = sum(parts[1:], parts[0])
            return 0 * total if abs(total) < self.rounding * max(map(abs, parts)) else total
        if expression.is_Mul:
            return math.prod(parts[1:], start=parts[0])
        result = parts[0] ** parts[1] if expression.is_Pow else self._call(type(expression).__name__, parts)
        if result.imag:
            raise ValueError("not real")
        return result

    def _looked_up(self, table: Table, arguments: list[Scalar]) -> Scalar:
        """The slopes carry the digits that a float cannot hold."""
        rounded = list(map(float, arguments))
        rests = (argument - self.number(value) for argument, value in zip(arguments, rounded))
        changes = (rest * float(slope.at(*rounded)) for rest, slope in zip(rests, table.slopes) if slope)
        return self.number(float(table.at(*rounded))) + sum(changes)

    def _call(self, name: str, arguments: list[Scalar]) -> Scalar:
        if name in SWITCHES:
            return SWITCHES[name](*arguments)
        if abs(arguments[0]) > LARGEST_ARGUMENT:
            raise OverflowError
        return getattr(self.library, name)(*arguments)


def _many_digits() -> Arithmetic:
    context = mpmath.MPContext()
    context.dps = DIGITS

    @lru_cache(maxsize=1024, typed=True)
    def number(value: Any) -> Scalar:
        """The decimal that was typed, so that 0.1^2 is 0.01."""
        if isinstance(value, sympy.Rational):
            return context.mpf(value.p) / value.q
        return context.mpf(repr(float(value)))

    return Arithmetic(context, 1e10 * context.eps, number)


FLOATS = Arithmetic(math, 4 * math.ulp(1.0), float)
PRECISE = _many_digits()


def random_point(problem: Problem, symbols: list[sympy.Symbol], rng: np.random.Generator) -> dict[sympy.Symbol, float]:
    """In the domain. The `symbols` lie between 0 and 1, where roots, logarithms and arcsines are all real."""
    low, high = np.transpose(problem.domain)
    values = [
        *(low + (high - low) * rng.random(len(low))),
        *problem.parameters.values(),
        *rng.uniform(0.2, 0.8, len(symbols)),
    ]
    return dict(zip([*problem.variable_symbols, *problem.parameter_symbols, *symbols], map(float, values)))
