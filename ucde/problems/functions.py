"""The functions that an expression may call."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy

from ucde.problems.symbols import terms_in, variable_symbol


class Switch(sympy.Function):
    """A function that is smooth except where `trigger` changes sign.

    SymPy's own versions reason about complex arguments and differentiate into Dirac deltas.
    """

    value: Callable[..., Any]
    is_step = False

    @classmethod
    def eval(cls, *arguments: sympy.Expr) -> sympy.Expr | None:
        if not all(argument.is_comparable for argument in arguments):
            return None
        # SymPy gives up on the exact floor of a number such as exp(700).
        return cls.value(*(argument if argument.is_Number else argument.evalf() for argument in arguments))

    @property
    def trigger(self) -> sympy.Expr:
        return self.args[0]

    @property
    def triggers(self) -> tuple[sympy.Expr, ...]:
        """A table has one for each argument."""
        return (self.trigger,)

    @property
    def jump_triggers(self) -> tuple[sympy.Expr, ...]:
        """Those at which the value itself jumps."""
        return self.triggers if self.is_step else ()


class heaviside(Switch):
    value, is_step = staticmethod(sympy.Heaviside), True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero


class positive(heaviside):
    """The step of a comparison, which is 0 at a tie."""

    value = staticmethod(lambda x: sympy.Heaviside(x, 0))


class atan2(Switch):
    """Its cut lies where y changes sign."""

    value = staticmethod(lambda y, x: sympy.atan2(y, x) if x or y else sympy.S.Zero)

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        y, x = self.args
        return (x if argindex == 1 else -y) / (x**2 + y**2)

    @property
    def by_half_angle(self) -> sympy.Expr:
        """The same in functions of one argument, without cancellation."""
        y, x = self.args
        from_axis = 2 * sympy.atan(y / (sympy.sqrt(x**2 + y**2) + absolute(x)))
        return from_axis + positive(-x) * (sympy.pi * (1 - 2 * positive(-y)) - 2 * from_axis)


class floor(Switch):
    value, is_step = staticmethod(sympy.floor), True

    @property
    def trigger(self) -> sympy.Expr:
        return sympy.sin(sympy.pi * self.args[0])

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero


class absolute(Switch):
    value = staticmethod(sympy.Abs)

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return 2 * heaviside(self.args[0]) - 1


class maximum(Switch):
    value = staticmethod(sympy.Max)

    @property
    def trigger(self) -> sympy.Expr:
        return self.args[0] - self.args[1]

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return heaviside(self.trigger if argindex == 1 else -self.trigger)


class Opaque(sympy.Function):
    """A smooth function that SymPy works out for numbers, and otherwise only differentiates."""

    @classmethod
    def eval(cls, argument: sympy.Expr) -> sympy.Expr | None:
        return getattr(sympy, cls.__name__)(argument) if argument.is_number else None


class exp(Opaque):
    """SymPy's own splits exp(0.4*(t - 2020)) into a factor that underflows and one that overflows."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self


# SymPy's own hyperbolic functions split their argument into real and imaginary parts, which doubles at each nesting.


class sinh(Opaque):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return cosh(*self.args)


class cosh(Opaque):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sinh(*self.args)


class tanh(Opaque):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return 1 - self**2


class gate(sympy.Function):
    """An indicator times a value that need not be finite where the indicator is 0."""

    @classmethod
    def eval(cls, indicator: sympy.Expr, value: sympy.Expr) -> sympy.Expr | None:
        if indicator.is_zero:
            return sympy.S.Zero
        return indicator * value if indicator.is_number or value.is_Number and value.is_finite else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return gate(self.args[0], self.args[1].diff(symbol))


class dirac(sympy.Function):
    """It stays as written until `terms.impulses` turns it into a jump."""

    is_number = False


def gated(product: sympy.Expr, axes: int) -> sympy.Expr:
    """Hold the variable at the step while heaviside(t - t0) is shut, so that the other factors stay finite there."""
    factors = sympy.Mul.make_args(product)
    for gate in (factor for factor in factors if isinstance(factor, heaviside) and not terms_in([factor])):
        variables = [symbol for symbol in map(variable_symbol, range(axes)) if gate.has(symbol)]
        if len(variables) != 1 or (slope := gate.trigger.diff(variables[0])) not in (1, -1):
            continue
        held = {variables[0]: variables[0] + slope * (maximum(gate.trigger, 0) - gate.trigger)}
        factors = tuple(
            f if f.has(Switch) or not f.atoms(exp, sympy.log, sympy.Pow) else f.xreplace(held) for f in factors
        )
    return sympy.Mul(*factors)


TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
SMOOTH = (*TRIGONOMETRIC, "exp", "log", "erf", "erfc", *(f"a{name}" for name in TRIGONOMETRIC))

# By name: the function, and how many arguments it takes (None for two or more).
FUNCTIONS: dict[str, tuple[Callable[..., sympy.Expr], int | None]] = {
    **{name: (getattr(sympy, name), 1) for name in SMOOTH},
    **{f"arc{name}": (getattr(sympy, f"a{name}"), 1) for name in TRIGONOMETRIC[:3]},
    **{function.__name__: (function, 1) for function in (exp, sinh, cosh, tanh)},
    "ln": (sympy.log, 1),
    "log10": (lambda x: sympy.log(x) / sympy.log(10), 1),
    "log2": (lambda x: sympy.log(x) / sympy.log(2), 1),
    "sqrt": (sympy.sqrt, 1),
    "sec": (lambda x: 1 / sympy.cos(x), 1),
    "csc": (lambda x: 1 / sympy.sin(x), 1),
    "cot": (lambda x: sympy.cos(x) / sympy.sin(x), 1),
    "sech": (lambda x: 1 / cosh(x), 1),
    "coth": (lambda x: 1 / tanh(x), 1),
    "atan2": (atan2, 2),
    "arctan2": (atan2, 2),
    "abs": (absolute, 1),
    "heaviside": (heaviside, 1),
    "sign": (lambda x: 2 * heaviside(x) - 1, 1),
    "floor": (floor, 1),
    "mod": (lambda x, period: x - period * floor(x / period), 2),
    "max": (lambda *values: reduce(maximum, values), None),
    "min": (lambda *values: -reduce(maximum, (-value for value in values)), None),
}
