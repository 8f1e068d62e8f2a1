"""Complex expressions. Every symbol is real but `IMAGINARY`, so a derivative of one needs no rules of its own."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce

import sympy

from ucde.problems.divergence import Divergence
from ucde.problems.functionals import Integral, SpaceIntegral, Total
from ucde.problems.functions import absolute, atan2, cosh, exp, gate, sinh, tanh

IMAGINARY = sympy.Symbol("imaginary")  # SymPy's own I marks the root of a negative number, which is a fault
LINEAR = (Divergence, Integral, SpaceIntegral, Total, sympy.Integral, sympy.Sum)  # in their first argument
Parts = tuple[sympy.Expr, sympy.Expr]


class NotReal(Exception):
    """A complex value stands where only a real one has a meaning."""


def part_names(name: str) -> tuple[str, str]:
    return f"re({name})", f"im({name})"


def complex_names(rows: Iterable[str]) -> list[str]:
    """Those whose parts are among the rows."""
    return [row[3:-1] for row in rows if row.startswith("re(")]


def joined(real: sympy.Expr, imaginary: sympy.Expr) -> sympy.Expr:
    return real + IMAGINARY * imaginary


def _product(a: Parts, b: Parts) -> Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _reciprocal(z: Parts) -> Parts:
    square = z[0] ** 2 + z[1] ** 2
    return z[0] / square, -z[1] / square


def _power(z: Parts, exponent: int) -> Parts:
    if exponent < 0:
        return _reciprocal(_power(z, -exponent))
    if exponent == 1:
        return z
    half = _power(z, exponent // 2)
    return _product(_product(half, half), z) if exponent % 2 else _product(half, half)


def _exp(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return exp(x) * sympy.cos(y), exp(x) * sympy.sin(y)


def _log(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return sympy.log(x**2 + y**2) / 2, atan2(y, x)


def _sin(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return sympy.sin(x) * cosh(y), sympy.cos(x) * sinh(y)


def _cos(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return sympy.cos(x) * cosh(y), -sympy.sin(x) * sinh(y)


def _sinh(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return _sin(y, x)[::-1]


def _cosh(x: sympy.Expr, y: sympy.Expr) -> Parts:
    return _cos(-y, x)


ANALYTIC: dict[type, Callable[[sympy.Expr, sympy.Expr], Parts]] = {
    exp: _exp,
    sympy.log: _log,
    sympy.sin: _sin,
    sympy.cos: _cos,
    sympy.tan: lambda x, y: _product(_sin(x, y), _reciprocal(_cos(x, y))),
    sinh: _sinh,
    cosh: _cosh,
    tanh: lambda x, y: _product(_sinh(x, y), _reciprocal(_cosh(x, y))),
}


def parts(expression: sympy.Expr) -> Parts:
    """The real and the imaginary part. Roots and logarithms take their principal values."""

    @cache
    def split(node: sympy.Expr) -> Parts:
        if not node.has(IMAGINARY):
            return node, sympy.S.Zero
        if node == IMAGINARY:
            return sympy.S.Zero, sympy.S.One
        if node.is_Add:
            real, imaginary = zip(*map(split, node.args))
            return sympy.Add(*real), sympy.Add(*imaginary)
        if node.is_Mul:
            return reduce(_product, map(split, node.args))
        first, *others = node.args
        if node.is_Pow:
            if node.exp.is_Integer:
                return _power(split(first), int(node.exp))
            return _exp(*_product(split(node.exp), _log(*split(first))))
        if type(node) in ANALYTIC:
            return ANALYTIC[type(node)](*split(first))
        if isinstance(node, gate) and not first.has(IMAGINARY):
            real, imaginary = (gate(first, part) for part in split(others[0]))
        elif isinstance(node, LINEAR) and not any(other.has(IMAGINARY) for other in others):
            real, imaginary = (part if part == 0 else node.func(part, *others) for part in split(first))
        else:
            raise NotReal
        return real, imaginary

    return split(expression)


def in_real_rows(quantities: Mapping[str, sympy.Expr]) -> dict[str, sympy.Expr]:
    """A complex one becomes re(NAME) and im(NAME)."""
    rows: dict[str, sympy.Expr] = {}
    for name, expression in quantities.items():
        rows |= dict(zip(part_names(name), parts(expression))) if expression.has(IMAGINARY) else {name: expression}
    return rows


def _modulus(z: sympy.Expr) -> sympy.Expr:
    real, imaginary = parts(z)
    return absolute(real + imaginary) if 0 in (real, imaginary) else sympy.sqrt(real**2 + imaginary**2)


def _conjugate(z: sympy.Expr) -> sympy.Expr:
    real, imaginary = parts(z)
    return joined(real, -imaginary)


# They are not analytic, so they are worked out before anything is differentiated.
OF_PARTS: dict[str, Callable[[sympy.Expr], sympy.Expr]] = {
    "re": lambda z: parts(z)[0],
    "im": lambda z: parts(z)[1],
    "conj": _conjugate,
    "abs": _modulus,
    "arg": lambda z: atan2(*parts(z)[::-1]),
}
