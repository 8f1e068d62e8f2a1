"""Where a problem reads its tables, and whether that is within their ranges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.breaks import constants_of, jumps
from ucde.problems.compiled import evaluate
from ucde.problems.functions import gate
from ucde.problems.interpolation import Lookup, Table
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

GRID_POINTS = 20_000  # at which an argument is checked


@dataclass(frozen=True)
class Argument:
    table: Table
    axis: int
    expression: sympy.Expr  # the middle of the range wherever a choice leaves the table unread

    def require_in_range(self, values: np.ndarray, slack: float = 0.0) -> None:
        """`slack` is a share of the range."""
        excess = np.where(np.isfinite(values), self.table.excess(self.axis, values), -1).ravel()
        if excess.max() > slack * np.ptp(self.table.ranges[self.axis]):
            raise InputError(self.table.out_of_range(self.axis, values.ravel()[excess.argmax()]))


def table_arguments(expression: sympy.Expr, is_read: sympy.Expr = sympy.S.One) -> Iterator[Argument]:
    if isinstance(expression, gate):
        indicator, value = expression.args
        yield from table_arguments(indicator, is_read)
        yield from table_arguments(value, is_read * indicator)
        return
    if isinstance(expression, Lookup):
        for axis, (argument, ends) in enumerate(zip(expression.args, expression.table.ranges)):
            yield Argument(expression.table, axis, gate(is_read, argument) + (1 - is_read) * np.mean(ends))
    for part in expression.args:
        yield from table_arguments(part, is_read)


@lru_cache(maxsize=16)
def arguments_of(problem: Problem) -> list[Argument]:
    relations = (*problem.equations, *problem.conditions, *problem.constraints) if problem.source.get("tables") else ()
    return list(dict.fromkeys(argument for relation in relations for argument in table_arguments(relation.residual)))


def require_known_arguments_in_range(problem: Problem, points: np.ndarray | None = None) -> None:
    """At these points, or over the whole extent. Arguments that hold an unknown must wait for the solution."""
    constants = constants_of(problem, None)
    for argument in arguments_of(problem):
        if terms_in([argument.expression]):
            continue
        coordinates = _grid(problem, argument.expression) if points is None else points.T[: len(problem.variables)]
        symbols, values = [*problem.variable_symbols, *constants], [*coordinates, *constants.values()]
        argument.require_in_range(evaluate([argument.expression], symbols, values))


def _grid(problem: Problem, expression: sympy.Expr) -> list[np.ndarray]:
    """Over the variables that it depends on. It may be farthest out at a switch."""
    used = [axis for axis, symbol in enumerate(problem.variable_symbols) if expression.has(symbol)]
    axes = [np.array(ends[:1]) for ends in problem.extent]
    for axis in used:
        even = np.linspace(*problem.extent[axis], int(GRID_POINTS ** (1 / len(used))))
        axes[axis] = np.union1d(even, jumps(problem, axis, *problem.extent[axis])) if len(used) == 1 else even
    return list(np.meshgrid(*axes, indexing="ij", sparse=True))
