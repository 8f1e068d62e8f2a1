"""Whether relations are linear in the unknowns."""

from collections.abc import Sequence

import sympy

from ucde.problems.functions import Switch
from ucde.problems.problem import Problem, Relation
from ucde.problems.random_fields import Realisation
from ucde.problems.slopes import slope
from ucde.problems.symbols import terms_in


def is_linear(relations: Sequence[Relation]) -> bool:
    slopes = [slope(relation.residual, term.symbol) for relation in relations for term in relation.terms]
    switches = [switch for relation in relations for switch in relation.residual.atoms(Switch)]
    return not terms_in([*slopes, *switches])


def keeps_operator(problem: Problem) -> bool:
    """Whether the problem is linear, and no uncertain parameter multiplies an unknown."""
    relations = (*problem.equations, *problem.conditions)
    slopes = (slope(relation.residual, term.symbol) for relation in relations for term in relation.terms)
    return is_linear(relations) and all(each.free_symbols.isdisjoint(_uncertain(problem)) for each in slopes)


def is_affine(problem: Problem) -> bool:
    """Whether the solution is a constant plus a linear function of the uncertain parameters, as under a source."""
    for relation in (*problem.equations, *problem.conditions):
        series = {part: sympy.Dummy() for part in relation.residual.atoms(Realisation)}
        residual, moving = relation.residual.xreplace(series), {*_uncertain(problem), *series.values()}
        slopes = [slope(residual, symbol) for symbol in residual.free_symbols & moving]
        if any(part.free_symbols & moving for part in (*slopes, *residual.atoms(Switch))):
            return False
    return keeps_operator(problem)


def _uncertain(problem: Problem) -> list[sympy.Symbol]:
    return [symbol for symbol, name in zip(problem.parameter_symbols, problem.parameters) if name in problem.priors]
