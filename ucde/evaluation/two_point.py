"""Boundary-value problems by SciPy's collocation solver.

Conditions and jumps cut the range into pieces. Each is mapped to [0, 1] and all are solved side by side as one
system, so that interior conditions become boundary conditions and no cell of the mesh holds a jump.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.integrate import solve_bvp
from scipy.optimize import OptimizeResult

from ucde.evaluation.first_order import FirstOrder, NoReference
from ucde.marginals import Array
from ucde.problems.compiled import compile_expressions
from ucde.problems.symbols import Term, terms_in

MAX_NUMBERS = 400_000  # mesh points times the square of the system's size
TOLERANCES = (1e-4, 1e-6, 1e-8)
SINGULAR_GAP = 1e-5  # of a piece's length, left out beside a singular end

States = Callable[[Array], Array]  # times -> (state, times)


class TwoPoint:
    def __init__(self, system: FirstOrder, guess: States) -> None:
        self.system, self.guess, self.size = system, guess, len(system.terms)
        problem = system.problem
        places = sorted({place.position for condition in problem.conditions for place in condition.places})
        self.edges = np.union1d(places, system.breaks(places[0], places[-1]))
        self.pieces = len(self.edges) - 1
        residuals = [condition.residual for condition in problem.conditions]
        self.condition_terms = terms_in(residuals)
        if any(term.orders > system.highest[term.unknown].orders for term in self.condition_terms):
            raise NoReference
        symbols = [*problem.parameter_symbols, *(term.symbol for term in self.condition_terms)]
        self.conditions = compile_expressions(residuals, symbols)
        self.rows = system.rows
        sizes = np.abs(guess(np.linspace(places[0], places[-1], 401))).max(axis=1)
        self.scale = np.where(sizes > 0, sizes, 1.0)

    def solutions(self) -> tuple[States, States]:
        """A solution on an adapted mesh, and a better one with every cell halved."""
        mesh = np.linspace(0, 1, 201)
        self._place_ends(SINGULAR_GAP)
        values = np.concatenate([self.guess(times) / self.scale[:, None] for times in self._times(mesh)])
        solution = None
        for tolerance in TOLERANCES:
            if not (attempt := self._solve(mesh, values, tolerance)).success:
                break
            solution, mesh, values = attempt, attempt.x, attempt.y
            reached = tolerance
        if solution is None:
            raise NoReference
        coarse = self._states(solution.sol)
        self._place_ends(SINGULAR_GAP / 4)
        mesh = np.union1d(mesh, (mesh[1:] + mesh[:-1]) / 2)
        if not (fine := self._solve(mesh, solution.sol(mesh), reached / 8, 3)).success:
            raise NoReference
        better = self._states(fine.sol)
        if len(self.system.missed(self._times(fine.x).ravel(), better)):
            raise NoReference
        return coarse, better

    def _place_ends(self, gap: float) -> None:
        lengths = np.diff(self.edges)
        singular = ~np.isfinite(self.system.slope(self.edges, self.guess(self.edges))).all(axis=0)
        self.is_singular = singular.any()
        rounding = 16 * np.spacing(np.abs(self.edges))  # keeps each piece on its own side of a jump
        self.lows = self.edges[:-1] + np.where(singular[:-1], gap * lengths, rounding[:-1])
        self.highs = self.edges[1:] - np.where(singular[1:], gap * lengths, rounding[1:])

    def _times(self, mesh: Array) -> Array:
        return self.lows[:, None] + (self.highs - self.lows)[:, None] * mesh

    def _solve(self, mesh: Array, values: Array, tolerance: float, room: int = 1) -> OptimizeResult:
        most = room * MAX_NUMBERS // max((self.size * self.pieces) ** 2, 16)
        if most < len(mesh):
            raise NoReference
        return solve_bvp(self._slope, self._mismatch, mesh, values, tol=tolerance, bc_tol=1e-12, max_nodes=most)

    def _slope(self, mesh: Array, values: Array) -> Array:
        scale = self.scale[:, None]
        pieces = zip(self._times(mesh), np.split(values, self.pieces), self.highs - self.lows)
        return np.concatenate([length * self.system.slope(t, part * scale) / scale for t, part, length in pieces])

    def _mismatch(self, left: Array, right: Array) -> Array:
        starts, ends = (side.reshape(self.pieces, -1) * self.scale for side in (left, right))
        if self.is_singular:  # an Euler step spans each gap, which picks the solution that is regular there
            starts = starts + ((self.edges[:-1] - self.lows) * self.system.slope(self.lows, starts.T)).T
            ends = ends + ((self.edges[1:] - self.highs) * self.system.slope(self.highs, ends.T)).T
        values = self._values(np.vstack([starts, ends[-1]]))
        residuals = np.array(self.conditions(*self.system.parameters, *values)) / self._condition_scale
        return np.concatenate([residuals, ((ends[:-1] - starts[1:]) / self.scale).ravel()])

    def _values(self, states: Array) -> Array:
        """The terms of the conditions, from the state at each edge."""
        return np.array([self._value(term, states) for term in self.condition_terms])

    def _value(self, term: Term, states: Array) -> float:
        assert term.at is not None
        edge, row = int(np.searchsorted(self.edges, term.at.position)), self.rows[term.moved(None)]
        if row < self.size:
            return states[edge, row]
        return self.system.highest_derivatives(np.r_[self.lows, self.highs[-1]][edge], states[edge])[row - self.size]

    @cached_property
    def _condition_scale(self) -> Array:
        """How far each condition moves when the solution moves by its own size."""
        values = self._values(self.guess(self.edges).T)
        sizes = np.r_[self.scale, np.ones(len(self.system.highest))]
        steps = 1e-3 * np.diag([sizes[self.rows[term.moved(None)]] for term in self.condition_terms])
        results = np.array([self.conditions(*self.system.parameters, *row) for row in (values, *(values + steps))])
        return 1e3 * np.abs(results[1:] - results[0]).max(axis=0)

    def _states(self, spline: States) -> States:
        lows, highs = self.lows, self.highs

        def states(times: Array) -> Array:
            piece = np.clip(np.searchsorted(self.edges, times) - 1, 0, self.pieces - 1)
            values = spline((times - lows[piece]) / (highs - lows)[piece]).reshape(self.pieces, self.size, -1)
            return (values[piece, :, np.arange(len(times))] * self.scale).T

        return states
