"""What was measured, an unknown or a definition, for many values of the parameters at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy

from ucde.functions import Functions
from ucde.inputs.family import Family, pairs
from ucde.marginals import Array
from ucde.problems.build import quantity_scope
from ucde.problems.definitions import parse_quantity
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.quantities.evaluator import Evaluator

Derivatives = Callable[[Array, Array, Sequence[Term]], Array]  # as `Family.derivatives`


def observed(family: Family, derivatives: Derivatives, names: Sequence[int], points: Array, values: Array) -> Array:
    """Some of `data.names`, in ascending order, as (members, points, names)."""
    problem = family.problem
    own = [Term(name, (0,) * len(problem.variables)) for name in _unknowns(problem, names)]
    parts = [derivatives(points, values, own)] if own else []
    if defined := [_definition(problem, name) for name in names[len(own) :]]:
        evaluator = Evaluator(_Members(family, derivatives, values), len(values) - 1, 0)
        with np.errstate(all="ignore"):
            found = evaluator.values(defined, dict(zip(problem.variable_symbols, points.T)))
        parts += [np.broadcast_to(each[..., None], (len(values), len(points), 1)) for each in found]
    return np.concatenate(parts, axis=-1)


def solver_errors(family: Family, names: Sequence[int], points: Array, values: Array) -> Array:
    """The deviations of those at one row of values, as (points, names)."""
    own = _unknowns(family.problem, names)
    parts = [family.deviations(points, values[None])[0][:, own]] if own else []
    for name in names[len(own) :]:
        parts.append(family.estimates.at(_definition(family.problem, name), pairs(points, values[None])).std[:, None])
    return np.hstack(parts)


def _unknowns(problem: Problem, names: Sequence[int]) -> list[int]:
    """They come before the definitions, in their own order."""
    assert problem.data is not None
    return [name for name in names if problem.data.names[name] in problem.unknowns[name : name + 1]]


@lru_cache(maxsize=1024)
def _definition(problem: Problem, name: int) -> sympy.Expr:
    assert problem.data is not None
    return parse_quantity(problem.data.names[name], quantity_scope(problem), "data")


@dataclass(eq=False)
class _Members:
    """Given members in the place of draws, for the evaluator of quantities."""

    family: Family
    derivatives: Derivatives
    values: Array

    def __post_init__(self) -> None:
        self.problem = self.family.problem

    def functions(self, count: int, seed: int) -> Functions:
        values = self.values[: 1 + count]
        parameters = self.problem.parameter_values(values)
        return Functions(lambda points, terms: self.derivatives(points, values, terms), self.family.joins, parameters)
