"""The names that an expression may use, and advice on one that it may not."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import sympy

from ucde.problems.functions import FUNCTIONS
from ucde.problems.interpolation import Table

REDUCTIONS = ("integral", "maximum", "minimum", "argmax", "argmin", "first")
FRACTIONAL = re.compile(r"caputo\w*|riemann_?liouville|frac(tional|diff)\w*", re.IGNORECASE)
STOCHASTIC = re.compile(r"d[WB]\d?(_?t)?|wiener|brownian|(white_?)?noise|rand(n|om)?", re.IGNORECASE)
CALLS = (*FUNCTIONS, "where", *REDUCTIONS)


@dataclass(frozen=True)
class Flux:
    """A bracket that was differentiated along an axis, as k*T_x is in (k*T_x)_x."""

    axis: int
    content: sympy.Expr


@dataclass(frozen=True)
class Parsed:
    """An expression with its derivatives worked out, and the brackets that they were taken of."""

    expression: sympy.Expr
    fluxes: tuple[Flux, ...] = ()
    part: sympy.Expr | None = None  # of a condition that ends in `where ...`: 1 where it holds


@dataclass(frozen=True)
class Scope:
    variables: Sequence[str] = ()
    unknowns: Sequence[str] = ()
    parameters: Mapping[str, sympy.Expr] = field(default_factory=dict)
    fixed: Mapping[sympy.Symbol, float] = field(default_factory=dict)  # values for working out a place, as in u(L)
    reductions: bool = False  # of known functions: integral(f, z, a, b) and sum(f, n, a, b)
    definitions: Mapping[str, Parsed] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    functionals: bool = False  # of the solution: its values anywhere, and the REDUCTIONS
    domain: Sequence[tuple[float, float]] = ()  # over which those run
    extent: Sequence[tuple[float, float]] = ()  # on which the solution is known
    time: int | None = None  # the axis of a PDE that is not part of its space
    boundaries: Sequence[str] = ()  # the names of the shape's entries
    anchors: bool = False  # integral(u) is a `Total`, as in a PDE's equations and conditions
    sought: Sequence[str] = ()  # the names under `solve_for`
    polygon: Callable[[list[list[sympy.Expr]]], sympy.Expr] | None = None  # from its corners, where one may stand

    @property
    def space(self) -> list[int]:
        return [axis for axis in range(len(self.variables)) if axis != self.time]

    @property
    def names(self) -> list[str]:
        return [*self.unknowns, *self.variables, *self.parameters, *self.definitions, *self.tables]

    def axes(self, subscript: str) -> list[int]:
        """The axes that a subscript such as `xxt` names, or none."""
        variables = self.variables
        names = re.findall("|".join(map(re.escape, sorted(variables, key=len, reverse=True))), subscript)
        return [variables.index(name) for name in names if name] if "".join(names) == subscript.replace("_", "") else []

    def beyond_reach(self, tokens: Sequence[str]) -> str:
        """Empty unless an unknown name, or one after it, stands for a kind of term that is not solved."""
        strange = [token for token in tokens if token not in self.names]
        if any(map(STOCHASTIC.fullmatch, strange)):
            return "stochastic terms are not supported; declare it under `parameters` if it is a number"
        if any(map(FRACTIONAL.fullmatch, strange)) or (tokens[0] in ("D", "d") and tokens[-1] == "^"):
            return "fractional derivatives are not supported; write whole ones as u', u'' or u_t, u_xx"
        return "delays are not supported" if tokens[0] in ("delay", "lag") and tokens[-1] == "(" else ""

    def remedy(self, name: str, is_called: bool) -> str:
        if name in self.sought:
            return "a number under `solve_for` may stand only in equations, conditions, definitions and quantities"
        if name in REDUCTIONS and is_called:
            return f"{name}(...) cannot be used here; the larger or smaller of two values is max or min"
        if name == "polygon":
            return "polygon(...) belongs under `shape`"
        if name in self.boundaries:
            return f"a boundary's name stands alone in brackets, as in u({name})"
        if name in (*FUNCTIONS, "where"):
            return f"call it with brackets, as in {name}(x)"
        names = "|".join(map(re.escape, (*self.unknowns, *self.variables)))
        if re.fullmatch(rf"d\d?({names}|iff)?\d?|({names})_|({names})({names})+", name) and self.unknowns:
            return "write derivatives as u', u'' or u_t, u_xx, and products with `*`"
        if name in ("np", "numpy", "math", "torch"):
            return "write a function's bare name, as in sin(x)"
        if name.lower() in ("inf", "infinity", "oo"):
            return "every range must be finite; choose a value far enough away"
        if name in ("I", "j", "J"):
            return "declare it under `parameters`, or write i for the imaginary unit"
        if name.lower() == "delta" and is_called:
            return "write dirac(...) for an impulse or a point load"
        if name == "e":
            return "write exp(x) for e^x, or declare it under `parameters`"
        calls = CALLS if self.functionals else (*FUNCTIONS, "where")
        if close := get_close_matches(name, [*self.names, *calls], 1, 0.7):
            return f"did you mean {close[0]!r}? Otherwise declare it under `parameters`"
        return f"the functions are {' '.join(calls)}" if is_called else "declare it under `parameters`"
