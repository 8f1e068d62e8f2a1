"""Expressions as fast functions of arrays."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
import sympy
from scipy import special
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from ucde.problems.functions import SMOOTH
from ucde.problems.interpolation import Lookup
from ucde.problems.random_fields import Realisation

Library = Literal["numpy", "torch"]


class _Printer(StrPrinter):
    def _print(self, expr: Any, **options: Any) -> str:
        if isinstance(expr, sympy.Expr) and expr.is_number:
            return repr(float(expr))  # SymPy's own printers drop the last two digits
        return super()._print(expr, **options)

    def _print_Pow(self, expr: sympy.Pow, rational: bool = False) -> str:
        base, exponent = (self.parenthesize(part, PRECEDENCE["Pow"]) for part in expr.args)
        if expr.exp == sympy.S.Half:
            return f"sqrt({base})"
        return f"{base}**({expr.exp if expr.exp.is_Integer else exponent})"


def python_source(expression: sympy.Expr) -> str:
    """Python for an expression: generated symbols, floats, and calls to the names in `namespace`."""
    return _Printer({"order": "none"}).doprint(expression)


@cache
def namespace(library: Library) -> dict[str, Callable[..., Any]]:
    names = (*SMOOTH, "sqrt", "floor", "absolute")
    if library == "numpy":
        functions = {name: getattr(np, name, None) or getattr(special, name) for name in names}
        return functions | {
            "heaviside": lambda x: np.heaviside(x, 0.5),
            "positive": lambda x: np.heaviside(x, 0.0),
            "gate": lambda indicator, value: np.where(indicator == 0, 0.0, indicator * value),
            "maximum": np.maximum,
            "atan2": np.arctan2,
        }
    import torch

    def maximum(a: Any, b: Any) -> Any:
        return a.clamp(min=b) if torch.is_tensor(a) else b.clamp(min=a)

    def atan2(y: Any, x: Any) -> Any:
        zero = torch.zeros_like(y + x)
        return torch.atan2(y + zero, x + zero)

    functions = {name: getattr(torch, name) for name in names}
    return functions | {
        "heaviside": lambda x: (torch.sign(x) + 1) / 2,
        "positive": lambda x: torch.sign(x).clamp(min=0),
        "gate": lambda indicator, value: torch.where(indicator == 0, 0.0, indicator * value),
        "maximum": maximum,
        "atan2": atan2,
    }


def compile_expressions(
    expressions: Sequence[sympy.Expr], arguments: Sequence[sympy.Symbol], library: Library = "numpy"
) -> Callable[..., list[Any]]:
    """A function of one array per argument. It returns one array per expression, or a float for a constant one."""
    return _compile(tuple(map(sympy.sympify, expressions)), tuple(arguments), library)


def _with_constants_folded(expression: sympy.Expr) -> sympy.Expr:
    parts = expression.atoms(sympy.Function, sympy.Pow)
    return expression.xreplace({part: part.evalf(17) for part in parts if part.is_number})


@lru_cache(maxsize=512)
def _compile(
    expressions: tuple[sympy.Expr, ...], arguments: tuple[sympy.Symbol, ...], library: Library
) -> Callable[..., list[Any]]:
    # A shared constant would reach torch's functions as a plain float, which they refuse.
    folded = map(_with_constants_folded, expressions) if library == "torch" else expressions
    shared, results = sympy.cse(list(folded), sympy.numbered_symbols("s"), order="none")
    lines = [f"def function({', '.join(symbol.name for symbol in arguments)}):"]
    lines += [f"    {symbol} = {python_source(value)}" for symbol, value in shared]
    lines.append(f"    return [{', '.join(map(python_source, results))}]")
    names: dict[str, Any] = dict(namespace(library))
    for function in {type(lookup) for expression in expressions for lookup in expression.atoms(Lookup)}:
        names[function.__name__] = function.table.at if library == "numpy" else function.table.at_tensors
    for kind in {type(part) for expression in expressions for part in expression.atoms(Realisation)}:
        names[kind.__name__] = kind.series.at if library == "numpy" else kind.series.at_tensors
    exec("\n".join(lines), names)  # only generated names and numbers: the parser lets no text through
    return names["function"]


def evaluate(expressions: Sequence[sympy.Expr], arguments: Sequence[sympy.Symbol], values: Sequence[Any]) -> np.ndarray:
    """The expressions along a new last axis, with NaN and infinity in place of arithmetic errors."""
    arrays = [np.asarray(value, dtype=float) for value in values]
    results = np.empty((*np.broadcast_shapes(*{array.shape for array in arrays}), len(expressions)))
    with np.errstate(all="ignore"):
        for column, result in enumerate(compile_expressions(expressions, arguments)(*arrays)):
            results[..., column] = result
    return results
