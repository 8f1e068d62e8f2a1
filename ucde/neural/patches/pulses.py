"""How large a later pulse will make the unknowns. A march from rest would else resolve its tail down to 1e-300."""

import numpy as np
import sympy

from ucde.neural.domain.space import Space
from ucde.problems.breaks import constants_of, inside
from ucde.problems.narrow import Cells, Formula, may_be_narrow, refine
from ucde.problems.problem import Problem, Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import terms_in

TAIL = 1e-6  # of the response: small enough to allow for a guess that is wrong by orders of magnitude
MOST_CELLS = 20_000  # a pulse takes a few thousand; what needs more is seen in part, which only lowers the floor


def pulse_cells(problem: Problem, formula: Formula) -> Cells:
    """The whole domain, split where the formula is narrow."""
    low, high = np.array(problem.domain, float).T[..., None]
    return refine(formula, *inside(low, high), limit=MOST_CELLS)


def pulse_floors(space: Space) -> np.ndarray:
    problem = space.problem
    floors = np.zeros(len(problem.unknowns))
    if space.time is None:
        return floors
    for relation in (*problem.equations, *problem.conditions):
        unknown, response = _response(problem, relation, space.time)
        floors[unknown] = max(floors[unknown], TAIL * response)
    return floors


def _response(problem: Problem, relation: Relation, time: int) -> tuple[int, float]:
    """The leading unknown, and its size if each of its terms resists the source at the scale of the source's cells."""
    terms, constants = terms_in([relation.residual]), constants_of(problem, None)
    unknown = max(terms, key=lambda term: (term.orders[time], sum(term.orders))).unknown
    own = [term for term in terms if term.unknown == unknown]
    at_rest = {term.symbol: sympy.S.Zero for term in terms}
    parts = [relation.residual, *(slope(relation.residual, term.symbol) for term in own)]
    source, *factors = (Formula(part.xreplace(at_rest), problem.variable_symbols, constants) for part in parts)
    symbols = source.expression.free_symbols
    is_known = all(f.expression.free_symbols <= {*problem.variable_symbols, *constants} for f in (source, *factors))
    is_finite = not any(f.expression.has(sympy.zoo, sympy.nan) for f in (source, *factors))
    if not (is_known and is_finite and problem.variable_symbols[time] in symbols and may_be_narrow(source.expression)):
        return unknown, 0.0
    cells = pulse_cells(problem, source)
    centres, widths = (cells.low + cells.high) / 2, cells.high - cells.low
    shares = np.delete(widths / np.ptp(problem.domain, axis=1)[:, None], time, axis=0).prod(axis=0)
    with np.errstate(all="ignore"):
        resistance = sum(
            np.abs(factor.at(centres)) / (widths ** np.array(term.orders)[:, None]).prod(axis=0)
            for term, factor in zip(own, factors)
        )
        responses = np.abs(cells.values) / resistance * np.sqrt(shares)
    return unknown, float(responses.max(initial=0, where=np.isfinite(responses)))
