"""An ODE as a first-order system, for SciPy, with a limit on the work spent on it."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import sympy

from ucde.evaluation.probes import probed_pulses
from ucde.marginals import Array
from ucde.problems.breaks import jumps, pulses
from ucde.problems.compiled import compile_expressions
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.initial import explicit_form, state_terms
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

MAX_WORK = 8e7  # for one solution, in operations on one number: a second or two
PROBING_WORK = 2e7
CALL_COST = 300  # of one evaluation, with the integrator's share


class NoReference(Exception):
    """The work ran out, or an iteration failed."""


class FirstOrder:
    """y' = slope(t, y). A state is a vector, or a matrix with a column for each of several times."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.terms = problem, state_terms(problem)
        self.highest = [Term(unknown, (order,)) for unknown, (order,) in enumerate(problem.orders.tolist())]
        self.rows = position = {term: index for index, term in enumerate((*self.terms, *self.highest))}
        self.slope_rows = np.array([position[term.derivative(0)] for term in self.terms])
        self.unknown_rows = np.array([position[Term(unknown, (0,))] for unknown in range(len(self.highest))])
        self.parameters = list(problem.parameter_values())
        arguments = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in self.terms)]
        expressions = explicit_form(problem)
        self.is_explicit = expressions is not None
        if expressions is None:
            symbols = [term.symbol for term in self.highest]
            residuals = [equation.residual for equation in problem.equations]
            expressions = (*residuals, *sympy.Matrix(residuals).jacobian(symbols))
            arguments += symbols
        self.function = compile_expressions(expressions, arguments)
        self.cost = sum(1 for expression in expressions for _ in sympy.preorder_traversal(expression))
        self.first_branch = np.zeros(len(self.highest))  # an implicit equation may have several roots to follow
        self.breaks, self.probed = cache(self._breaks), list[Array]()
        self.restart()

    def restart(self, share: float = 1) -> None:
        self.work_left, self.branch = share * MAX_WORK, self.first_branch

    def _breaks(self, low: float, high: float) -> Array:
        found = np.union1d(jumps(self.problem, 0, low, high), pulses(self.problem, 0, low, high))
        for pulse in self.probed:
            if not ((pulse[0] <= found) & (found <= pulse[-1])).any():
                found = np.union1d(found, pulse[(low < pulse) & (pulse < high)])
        return found

    def probe(self, states_at: Callable[[Array], Array]) -> None:
        """Look for pulses along a curve that is known on the domain."""
        problem = self.problem
        places = [place.position for condition in problem.conditions for place in condition.places]
        cost = (self.cost + 20 * len(self.terms)) * (1 if self.is_explicit else 10)

        def slope(t: Array) -> Array:
            return self.highest_derivatives(t, states_at(np.clip(t, *problem.domain[0])))

        self.restart(np.inf)
        self.probed = probed_pulses(slope, np.unique([*problem.extent[0], *places]), int(PROBING_WORK / cost))
        self.restart()

    def missed(self, mesh: Array, states_at: Callable[[Array], Array]) -> Array:
        """Positions inside narrow features of the unknowns that hold no node of a solution's mesh."""
        if not has_crossings(self.problem) or len(mesh) < 2:
            return np.empty(0)

        def curve(t: Array, terms: Sequence[Term]) -> Array:
            states = states_at(t)
            return np.concatenate([states, self.highest_derivatives(t, states)])[[self.rows[term] for term in terms]]

        self.restart(np.inf)
        return Crossings(self.problem, curve, mesh, np.array(self.parameters)).missed()

    def slope(self, t: float | Array, state: Array) -> Array:
        return np.concatenate([state, self.highest_derivatives(t, state)])[self.slope_rows]

    def unknowns(self, t: Array, states: Array) -> Array:
        """An algebraic unknown is not in the state."""
        if self.unknown_rows.max() >= len(states):
            states = np.concatenate([states, self.highest_derivatives(t, states)])
        return states[self.unknown_rows]

    def highest_derivatives(self, t: float | Array, state: Array) -> Array:
        if self.is_explicit:
            return self._evaluate(t, state)
        size = len(self.highest)
        values = self.branch if self.branch.shape[1:] == state.shape[1:] else self.branch.reshape(size, -1)[:, 0]
        values = (values.T + np.zeros((*state.shape[1:], size))).T
        for _ in range(50):
            results = self._evaluate(t, np.concatenate([state, values])).T
            self.work_left -= 4 * CALL_COST
            try:
                step = np.linalg.solve(
                    results[..., size:].reshape(*state.shape[1:], size, size), results[..., :size, None]
                )
            except np.linalg.LinAlgError:
                break
            values = values - step[..., 0].T
            if not np.abs(step).max() > 1e-12 * np.abs(values).max():
                self.branch = values if np.isfinite(values).all() else self.branch
                return values
        return np.full_like(values, np.nan)

    def _evaluate(self, t: float | Array, values: Array) -> Array:
        self.work_left -= (CALL_COST + self.cost) * (1 + np.size(t) / 50)
        if self.work_left < 0:
            raise NoReference
        results = self.function(np.float64(t), *self.parameters, *values)
        return np.array(results if values.ndim == 1 else np.broadcast_arrays(t, *results)[1:], dtype=float)
