"""Whole functions drawn from a posterior, with their derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ucde.errors import InputError
from ucde.marginals import Array
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

Derivatives = Callable[[Array, Sequence[Term]], Array]  # some terms at points, as (..., points, terms)


class NoFunctions(InputError):
    """Raised with the kind of a posterior that has marginals only."""

    def __str__(self) -> str:
        return f"the {self.args[0]} posterior has marginals only; choose another method to draw functions"


@dataclass(frozen=True)
class Functions:
    """The central function, followed by equally likely draws. Each is the same function in every call."""

    derivatives: Derivatives  # as (1 + draws, points, terms); not finite where nothing is known
    joins: Sequence[Array]  # along each variable: between neighbours, the functions are smooth and turn little
    parameters: Array  # as (1 + draws, parameters), or one row for all


class Drawable(Protocol):
    """All that the evaluation of an expression needs of a posterior."""

    problem: Problem

    def functions(self, count: int, seed: int) -> Functions: ...


def value_terms(problem: Problem) -> list[Term]:
    return [Term(unknown, (0,) * len(problem.variables)) for unknown in range(len(problem.unknowns))]
