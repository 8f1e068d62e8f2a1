"""Whether relations are linear in the unknowns."""

from collections.abc import Sequence

from ucde.problems.functions import Switch
from ucde.problems.problem import Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import terms_in


def is_linear(relations: Sequence[Relation]) -> bool:
    slopes = [slope(relation.residual, term.symbol) for relation in relations for term in relation.terms]
    switches = [switch for relation in relations for switch in relation.residual.atoms(Switch)]
    return not terms_in([*slopes, *switches])
