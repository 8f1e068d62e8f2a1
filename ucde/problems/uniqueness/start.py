"""An initial-value problem as y' = f(t, y), and the expressions at whose zeros f is not Lipschitz."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import sympy

from ucde.problems.functions import floor, heaviside
from ucde.problems.initial import explicit_form, initial_state, state_terms
from ucde.problems.problem import Problem
from ucde.problems.scalars import FLOATS, PRECISE, Arithmetic, Scalar, Values
from ucde.problems.symbols import Term, terms_in


@dataclass(frozen=True)
class Start:
    problem: Problem
    time: float
    reaches: list[float]  # from there to each end of the domain, with a sign
    highest: Sequence[sympy.Expr]
    roots: list[sympy.Expr]  # f has an infinite slope in y where one of these is zero
    denominators: list[sympy.Expr]
    passing: list[float] | None = None  # a state on the way, in place of the initial one

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return state_terms(self.problem)

    @cached_property
    def slopes(self) -> dict[sympy.Symbol, sympy.Expr]:
        """f, by the components of y."""
        following = {term.symbol: term.derivative(0).symbol for term in self.terms}
        orders = self.problem.orders[:, 0].tolist()
        solved = {Term(i, (order,)).symbol: self.highest[i] for i, order in enumerate(orders)}
        return {symbol: solved.get(slope, slope) for symbol, slope in following.items()}

    @cached_property
    def _readers(self) -> dict[sympy.Symbol, list[sympy.Symbol]]:
        readers: dict[sympy.Symbol, list[sympy.Symbol]] = {symbol: [] for symbol in self.slopes}
        for reader, slope in self.slopes.items():
            for symbol in slope.free_symbols & readers.keys():
                readers[symbol].append(reader)
        return readers

    def driven_by(self, symbols: Iterable[sympy.Symbol]) -> list[sympy.Symbol]:
        """The components whose slope depends on any of these."""
        return list(dict.fromkeys(reader for symbol in symbols for reader in self._readers[symbol]))

    @cached_property
    def _state(self) -> list[float]:
        return self.passing or initial_state(self.problem).tolist()

    def point(self, time: float, arithmetic: Arithmetic) -> dict[sympy.Symbol, Scalar]:
        """The initial state, at this time."""
        problem = self.problem
        symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in self.terms)]
        return dict(zip(symbols, map(arithmetic.number, [time, *problem.parameters.values(), *self._state])))

    def vanishing(self, expressions: list[sympy.Expr]) -> list[sympy.Expr]:
        if not expressions:
            return []
        point = self.point(self.time, FLOATS)
        return [expression for expression in expressions if FLOATS.value(expression, point) == 0]

    def stepped(self, time: float, step: Scalar, held: Iterable[sympy.Symbol] = ()) -> Values:
        """A step from the initial state, in which every component moves that anything drives, however weakly."""
        before, (variable,) = self.point(time, PRECISE), self.problem.variable_symbols
        free = [symbol for symbol in self.slopes if symbol not in held]

        def moved(symbols: Iterable[sympy.Symbol], point: Values) -> dict[sympy.Symbol, Scalar]:
            slopes = {symbol: PRECISE.value(self.slopes[symbol], point) for symbol in symbols}
            return {s: before[s] + step * slope for s, slope in slopes.items() if PRECISE.library.isfinite(slope)}

        after, waiting = before | moved(free, before) | {variable: before[variable] + step}, free
        resting = {symbol for symbol in free if after[symbol] == before[symbol]}
        while waiting:
            after |= moved(waiting, after)
            started = [symbol for symbol in waiting if symbol in resting and after[symbol] != before[symbol]]
            resting -= set(started)
            waiting = [symbol for symbol in self.driven_by(started) if symbol not in held]
        return after

    def describe(self, time: float) -> str:
        return f"{self.problem.variables[0]} = {time:.7g}"


def starts_of(problem: Problem) -> Iterator[Start]:
    """One for each way to solve an initial-value problem for its highest derivatives."""
    if problem.start is None:
        return
    reaches = [end - problem.start for end in problem.domain[0] if end != problem.start]
    for highest in _branches(problem):
        parts = _functions_in(highest)
        roots = [root for root in map(_root_of, parts) if root is not None and terms_in([root])]
        denominators = [part.base for part in parts if part.is_Pow and not part.exp.is_positive]
        yield Start(problem, problem.start, reaches, highest, roots, denominators)


def _branches(problem: Problem) -> list[tuple[sympy.Expr, ...]]:
    """A single equation may hold a power of its highest derivative. There a `guess` would choose the solution."""
    if (solved := explicit_form(problem)) is not None:
        return [solved]
    if problem.guess or len(problem.equations) > 1:
        return []
    highest, residual = problem.terms[-1].symbol, problem.equations[0].residual
    rest, varying = residual.as_independent(highest, as_Add=True)
    factor, power = varying.as_independent(highest, as_Add=False)
    base, exponent = power.as_base_exp()
    if base != highest or not exponent.is_Integer:
        return []
    return [(sign * (sign**exponent * -rest / factor) ** (1 / exponent),) for sign in (1, -1)]


def _functions_in(expressions: Sequence[sympy.Expr]) -> list[sympy.Expr]:
    """Each power and call, once."""
    seen: dict[sympy.Expr, None] = {}
    waiting = list(expressions)
    while waiting:
        part = waiting.pop()
        if part.args and part not in seen:
            seen[part] = None
            waiting += part.args
    return [part for part in seen if not (part.is_Add or part.is_Mul)]


def _root_of(part: sympy.Expr) -> sympy.Expr | None:
    argument = part.args[0]
    if part.is_Pow:
        is_lipschitz = part.exp.is_Integer or (part.exp.is_Number and part.exp >= 1)
        return None if is_lipschitz else argument
    if isinstance(part, sympy.log | heaviside):
        return argument
    if isinstance(part, sympy.asin | sympy.acos | sympy.acosh):
        return 1 - argument**2
    return argument - part if isinstance(part, floor) else None
