"""The conditions of a two-point problem, as observations at nodes of the mesh."""

import numpy as np

from ucde.filters.equations import Equations
from ucde.filters.kernels.interpreter import Tape
from ucde.filters.prior import factorials
from ucde.filters.tape import Program, evaluate
from ucde.marginals import Array
from ucde.problems.symbols import terms_in

Observation = tuple[int, Array, float]  # a node, slopes as (derivatives, block), and the residual


class Conditions:
    """A filter sees one node at a time. A condition that joins several places therefore gets a constant unknown for
    each place but its last: that place fixes the constant to its share of the condition, and the last reads them all.
    """

    def __init__(self, equations: Equations) -> None:
        problem = equations.problem
        self.equations, self.relations = equations, problem.conditions
        residuals = [condition.residual for condition in problem.conditions]
        self.terms = terms_in(residuals)
        slots = {term.symbol: i for i, term in enumerate(self.terms)}
        self.program = Program(residuals, slots, len(slots), problem.parameter_symbols)
        self.is_linear = self.program.is_linear and equations.program.is_linear
        self.positions = np.array([term.at.position for term in self.terms if term.at])
        self.levels, self.unknowns = np.divmod([equations.slot(term) for term in self.terms], equations.size)
        self.carried = sum(len(condition.places) - 1 for condition in problem.conditions)
        self.block = equations.size + self.carried
        self.reach = max(equations.top, int(self.levels.max())) + 1
        self._members = [
            [[slots[term.symbol] for term in condition.terms if term.at == place] for place in condition.places]
            for condition in problem.conditions
        ]
        # Nothing else pins the integrals in which an unknown of a lower order is held.
        self.integrals = [(j, i) for i, shift in enumerate(equations.shifts.tolist()) for j in range(shift)]

    def linearised(self, tape: Tape, values: Array) -> tuple[Array, Array]:
        residuals, slopes = evaluate(tape, np.zeros(1), np.zeros(1), values, range(len(values)))
        return residuals[0], slopes[0]

    def observations(self, tape: Tape, mesh: Array, units: Array, states: Array) -> list[Observation]:
        nodes = mesh.searchsorted(self.positions)
        raw = factorials(self.reach)[self.levels] / units[nodes] ** self.levels
        residuals, slopes = self.linearised(tape, states[nodes, self.levels, self.unknowns] * raw)
        found, constant = [], self.equations.size
        for residual, row, members in zip(residuals, slopes * raw, self._members):
            shares = np.zeros((len(members), self.reach, self.block))
            for share, terms in zip(shares, members):
                share[self.levels[terms], self.unknowns[terms]] = row[terms]
            for share, terms in zip(shares[:-1], members):
                share[0, constant], shares[-1, 0, constant] = -1, 1
                found.append((nodes[terms[0]], share, 0.0))
                constant += 1
            found.append((nodes[members[-1][0]], shares[-1], residual))
        return found
