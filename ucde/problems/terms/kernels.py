"""Integrals whose kernel does not part into its two variables. No differential equation stands for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NoReturn

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.breaks import features_of, jumps, pulses
from ucde.problems.compiled import evaluate
from ucde.problems.definitions import END_SLACK
from ucde.problems.functions import dirac
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem, Relation
from ucde.problems.ranges import table_arguments
from ucde.problems.slopes import slope
from ucde.problems.symbols import Term, terms_in, variable_symbol, with_values

X, OFFSET = variable_symbol(0), sympy.Symbol("offset")  # the index less the variable, which is exact near zero
PROBES = np.array([0.0, 0.13, 0.37, 0.59, 0.81, 1.0])  # shares of the domain
MAX_KERNELS = 8
LIMIT_POINTS = 257  # at which an integral's limits are looked at
CLOSING, CLOSING_STEPS = 0.4, 56  # the ratio of the cells towards a singular diagonal, and how many there are


@dataclass(frozen=True)
class Kernel:
    """The slope of the hidden `unknown` equals the integral of `body` over the offset, from `low` to `high`.

    The problem's equations hold that slope alone in its place, so only a solver that reads `Problem.kernels` may run.
    The body's terms are read at the index.
    """

    text: str
    unknown: int
    body: sympy.Expr
    low: sympy.Expr
    high: sympy.Expr

    @classmethod
    def of(
        cls,
        text: str,
        term: Term,
        body: sympy.Expr,
        index: sympy.Symbol,
        low: sympy.Expr,
        high: sympy.Expr,
        fixed: Mapping[sympy.Symbol, float],
    ) -> "Kernel":
        return cls(text, term.unknown, with_values(body, fixed).xreplace({index: X + OFFSET}), low - X, high - X)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return terms_in([self.body])

    @cached_property
    def slopes(self) -> list[sympy.Expr]:
        return [slope(self.body, term.symbol) for term in self.terms]

    @cached_property
    def parts(self) -> dict[str, list[sympy.Expr]]:
        """Its factors and switches that hold no unknown, by what they vary with. Each is written in X."""
        found: dict[str, list[sympy.Expr]] = {"line": [self.low, self.high], "offset": [], "both": []}

        def sort(part: sympy.Expr) -> None:
            at_index = part.xreplace({OFFSET: OFFSET - X})
            if terms_in([part]) or (part.is_Mul or part.is_Add) and part.has(X) and part.has(OFFSET):
                for each in part.args:
                    sort(each)
            elif not part.has(OFFSET) or not at_index.has(X):
                found["line"].append(at_index.xreplace({OFFSET: X}) if part.has(OFFSET) else part)
            elif not part.has(X):
                found["offset"].append(part.xreplace({OFFSET: X}))
            else:
                found["both"].append(part)

        sort(self.body)
        return found

    @property
    def along_line(self) -> list[sympy.Expr]:
        """The parts that vary with the variable alone, or with the index alone."""
        return self.parts["line"]

    @cached_property
    def is_linear(self) -> bool:
        return is_linear([Relation(self.text, self.body)])

    def row(self, problem: Problem) -> int:
        """Of the equation that holds its place."""
        return [each.residual for each in problem.equations].index(Term(self.unknown, (1,)).symbol)

    def offsets(self, problem: Problem, depth: int) -> np.ndarray:
        """Zero, and those of its steps, kinks and narrow pulses. They close in on a singular zero, by `depth`."""
        return np.r_[0, _offsets(self, problem), np.outer([-1, 1], self._closing_in(problem, depth)).ravel()]

    def _closing_in(self, problem: Problem, depth: int) -> np.ndarray:
        """Only if the kernel or its slope is not finite at zero."""
        (low, high), symbols = problem.domain[0], [X, OFFSET, *(term.symbol for term in self.terms)]
        point = [low + (high - low) * PROBES[1:-1], 0.0, *(1.0 for _ in self.terms)]
        if np.isfinite(evaluate([self.body, slope(self.body, OFFSET)], symbols, point)).all():
            return np.empty(0)
        return (high - low) * CLOSING ** np.arange(1, depth * CLOSING_STEPS)


@lru_cache(maxsize=16)
def _offsets(kernel: Kernel, problem: Problem) -> np.ndarray:
    ends = evaluate([kernel.low, kernel.high], [X], [np.linspace(*problem.extent[0], LIMIT_POINTS)])
    return _breaks(problem, kernel.parts["offset"], np.nanmin(ends), np.nanmax(ends))


def _breaks(problem: Problem, parts: list[sympy.Expr], low: float, high: float) -> np.ndarray:
    """Each side of zero is searched by itself, since a kernel may be singular there."""
    alone = replace(problem, equations=tuple(Relation("", part) for part in parts), conditions=(), kernels=())
    if not features_of(alone).known:
        return np.empty(0)
    gap = END_SLACK * (high - low)
    sides = [(first, last) for first, last in ((low, min(high, -gap)), (max(low, gap), high)) if first < last]
    return np.concatenate([search(alone, 0, *side) for search in (jumps, pulses) for side in sides])


def check_kernel(problem: Problem, kernel: Kernel, fail: Callable[[str], NoReturn]) -> None:
    if problem.priors or problem.data:
        fail("a kernel of both variables is not supported with uncertain parameters or data")
    if len(problem.kernels) >= MAX_KERNELS:
        fail(f"there are too many kernels of both variables; the limit is {MAX_KERNELS}")
    if kernel.body.has(dirac):
        fail("dirac(...) cannot stand in a kernel of both variables; read the unknown at its place instead")
    low, high = problem.domain[0]
    x = np.linspace(low, high, LIMIT_POINTS)
    ends = evaluate([kernel.low, kernel.high], [X], [x]) + x[:, None]
    if not (np.abs(ends - np.clip(ends, low, high)) <= END_SLACK * (high - low)).all():
        fail(f"the limits of an integral leave the domain [{low:g}, {high:g}]; delays are not supported")
    for argument in table_arguments(kernel.body):
        if terms_in([argument.expression]):
            fail("a table within a kernel of both variables cannot be read at an unknown")
        offsets = np.linspace(ends[:, 0] - x, ends[:, 1] - x, LIMIT_POINTS)
        argument.require_in_range(evaluate([argument.expression], [X, OFFSET], [x, offsets]), END_SLACK)
    for position in low + (high - low) * PROBES if kernel.parts["both"] else ():
        parts = [part.xreplace({X: sympy.Float(position), OFFSET: X}) for part in kernel.parts["both"]]
        first, last = sorted(float(with_values(end, {X: position})) for end in (kernel.low, kernel.high))
        if first < last and len(_breaks(problem, parts, first, last)):
            fail("a step or a narrow pulse in a kernel must depend on one variable, or on the difference of the two")


def require_local_orders(problem: Problem) -> None:
    """Outside its integrals, the equations must have each derivative that a kernel reads."""
    present = {term.unknown for term in problem.terms}
    for kernel in problem.kernels:
        for term in kernel.terms:
            if term.unknown not in present or term.orders[0] > problem.orders[term.unknown, 0]:
                raise InputError(
                    f"equation `{kernel.text:.70}`: {problem.describe_term(term)} is needed outside the integral too; "
                    "equations of the first kind and fractional derivatives are not supported"
                )
