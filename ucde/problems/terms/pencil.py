"""A rough collocation of an ODE's equations, linearised at zero, from which to choose among its eigenvalues."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse

from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem, Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import Term, terms_in

NODES = 8  # in each cell
POINTS, WEIGHTS = legendre.leggauss(NODES)


class Pencil:
    """An unknown is a Legendre series on each cell, with one coefficient for each node and each order of its own.

    The rows are the equations at the nodes, the conditions, and the continuity between cells. The problem's numbers
    are no part of it: their values are given.
    """

    def __init__(
        self, problem: Problem, equations: Sequence[Relation], conditions: Sequence[Relation], edges: np.ndarray
    ) -> None:
        self.problem, self.equations, self.conditions, self.edges = problem, equations, conditions, edges
        self.halves = np.diff(edges) / 2
        self.nodes = (edges[:-1, None] + self.halves[:, None] * (POINTS + 1)).ravel()
        self.unknowns = [each for each in range(len(problem.unknowns)) if each not in problem.numbers]
        sizes = [len(self.halves) * (NODES + int(problem.orders[each, 0])) for each in self.unknowns]
        self.blocks = {each: slice(*ends) for each, ends in zip(self.unknowns, pairwise(np.cumsum([0, *sizes])))}
        self.size = sum(sizes)
        self._readers: dict[Term, sparse.csr_array] = {}

    def reader(self, term: Term) -> sparse.csr_array:
        """From the coefficients to the term at the nodes, or at its place."""
        if term not in self._readers:
            x = np.array([term.at.position]) if term.at else self.nodes
            cells = self.edges[1:-1].searchsorted(x, "right")
            self._readers[term] = self._at(term, cells, (x - self.edges[cells]) / self.halves[cells] - 1)
        return self._readers[term]

    def _at(self, term: Term, cells: np.ndarray, local: np.ndarray) -> sparse.csr_array:
        count, (order,) = NODES + int(self.problem.orders[term.unknown, 0]), term.orders
        values = legendre.legval(local, legendre.legder(np.eye(count), order)).T / self.halves[cells, None] ** order
        columns = self.blocks[term.unknown].start + count * cells[:, None] + np.arange(count)
        starts = np.arange(0, values.size + 1, count)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(cells), self.size))

    @cached_property
    def _joins(self) -> list[sparse.csr_array]:
        cells, ends = np.arange(len(self.halves) - 1), np.ones(len(self.halves) - 1)
        state = [Term(each, (n,)) for each in self.unknowns for n in range(self.problem.orders[each, 0])]
        return [self._at(term, cells, ends) - self._at(term, cells + 1, -ends) for term in state]

    def values(self, expressions: Sequence, vector: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Of expressions in terms, as (expressions, nodes), for these coefficients and values of the numbers."""
        problem, terms = self.problem, terms_in(expressions)
        known = [self._term(term, vector, numbers) for term in terms]
        symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in terms)]
        return evaluate(expressions, symbols, [self.nodes, *problem.parameter_values(), *known]).T

    def _term(self, term: Term, vector: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        problem = self.problem
        if term.unknown not in problem.numbers:
            return self.reader(term) @ vector
        (x,), (low, _) = problem.variable_symbols, problem.domain[0]
        tilt = float(problem.guess[term.unknown].diff(x))
        value = numbers[problem.numbers.index(term.unknown)] + tilt * (
            (term.at.position if term.at else self.nodes) - low
        )
        return np.asarray(tilt if term.orders[0] else value)

    def matrix(self, numbers: np.ndarray) -> sparse.csr_array:
        relations = (*self.equations, *self.conditions)
        pairs = [(row, t) for row, each in enumerate(relations) for t in each.terms if t.unknown in self.blocks]
        slopes = [slope(relations[row].residual, term.symbol) for row, term in pairs]
        rows = [sparse.csr_array((1 if each.places else len(self.nodes), self.size)) for each in relations]
        for (row, term), factor in zip(pairs, np.nan_to_num(self.values(slopes, np.zeros(self.size), numbers))):
            rows[row] = rows[row] + self.reader(term) * factor[: rows[row].shape[0], None]
        return sparse.vstack([*rows, *self._joins], format="csr")

    def roughness(self, vector: np.ndarray) -> np.ndarray:
        """For each cell, the last two coefficients of the shown unknowns, over the largest of all."""
        series = [
            np.abs(vector[self.blocks[each]]).reshape(len(self.halves), -1) for each in range(len(self.problem.shown))
        ]
        return np.max([own[:, -2:].max(axis=1) for own in series], axis=0) / max(own.max() for own in series)
