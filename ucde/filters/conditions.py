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

    def simplest_curve(self, tape: Tape, ends: tuple[float, float], offsets: Array) -> Array:
        """Polynomials in (x - low)/(high - low) of the least degree that, added to `offsets`, meet the conditions.

        They are (powers, unknowns), for the unknowns themselves. `offsets` are values of the terms.
        """
        size, span = self.equations.size, ends[1] - ends[0]
        orders = self.levels - self.equations.shifts[self.unknowns]
        powers = np.arange(len(self.relations) + orders.max() + 1)
        lowered = np.maximum(powers - orders[:, None], 0)
        sizes = factorials(len(powers))
        basis = np.zeros((len(orders), len(powers), size))
        basis[np.arange(len(orders)), :, self.unknowns] = (
            (powers >= orders[:, None]) * sizes / sizes[lowered] / span ** orders[:, None]
        ) * ((self.positions[:, None] - ends[0]) / span) ** lowered
        best, least = np.zeros((len(powers), size)), np.inf
        for count in range(1, len(powers) + 1):
            for constant in (0.0, 1.0):
                coefficients = np.zeros((len(powers), size))
                coefficients[0] = constant
                misfit = self._fit(tape, basis[:, :count].reshape(len(orders), -1), offsets, coefficients[:count])
                if misfit < 1e-9:
                    return coefficients
                if misfit < least / 2:
                    best, least = coefficients, misfit
        return best

    def _fit(self, tape: Tape, basis: Array, offsets: Array, coefficients: Array) -> float:
        """Gauss-Newton in place. Returns the worst residual, relative to the size of its own terms."""
        misfit = np.inf
        for _ in range(30):
            values = offsets + basis @ coefficients.ravel()
            residuals, slopes = self.linearised(tape, values)
            matrix = slopes @ basis
            if not np.isfinite(residuals).all() or not np.isfinite(matrix).all():
                return np.inf
            sizes = np.abs(slopes) @ (np.abs(offsets) + np.abs(basis) @ np.abs(coefficients.ravel())) + np.abs(
                residuals
            )
            norms = np.abs(matrix).max(axis=1)
            norms[norms == 0] = 1
            previous, misfit = (
                misfit,
                np.max(np.abs(residuals) / np.maximum(sizes + 1e-6 * norms * np.abs(coefficients).max(), 1e-300)),
            )
            if misfit < 1e-9 or abs(misfit - previous) < 1e-12:
                break
            coefficients -= np.linalg.lstsq(matrix / norms[:, None], residuals / norms)[0].reshape(coefficients.shape)
        return misfit
