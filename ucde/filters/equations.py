"""A problem's equations as the filter reads them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import sympy
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching, reverse_cuthill_mckee

from ucde.filters.path import Path, terms_from, terms_on
from ucde.filters.tape import Program
from ucde.marginals import Array
from ucde.problems.breaks import jumps, pulses
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.functions import Switch
from ucde.problems.initial import explicit_form
from ucde.problems.narrow import may_be_narrow
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term, terms_in

SWITCHING_ERROR = 2e-10  # of one switch


class Equations:
    """Residuals F(t, Y, Y', ..., Y^(top)), where input j * size + i is derivative j of Y_i.

    An unknown of a lower order than `top` is held as a derivative of its Y, `shifts` deep. So every Y has the same
    order, converges at the same rate, and can share a covariance.
    """

    def __init__(self, problem: Problem, solve_for_highest: bool) -> None:
        self.problem, self.size = problem, len(problem.unknowns)
        orders = problem.orders[:, 0]
        self.top = int(orders.max())
        self.shifts = self.top - orders
        slopes = explicit_form(problem) if solve_for_highest else None
        self.is_explicit = slopes is not None
        self.residuals: Sequence[sympy.Expr] = [equation.residual for equation in problem.equations]
        if slopes is not None:
            highest = (Term(i, (order,)).symbol for i, order in enumerate(orders.tolist()))
            self.residuals = [
                sympy.Add(symbol, sympy.Mul(-1, slope, evaluate=False), evaluate=False)
                for symbol, slope in zip(highest, slopes)
            ]
        self.inputs = range((self.top + 1) * self.size)
        slots = {term.symbol: self.slot(term) for term in problem.terms}
        self.program = Program(self.residuals, slots, len(self.inputs), problem.parameter_symbols)
        self._breaks: tuple[bytes, Array, Array] | None = None

    def slot(self, term: Term) -> int:
        return (term.orders[0] + int(self.shifts[term.unknown])) * self.size + term.unknown

    def breaks(self, parameters: Array) -> tuple[Array, Array]:
        """Where the equations jump, and positions across their narrow pulses."""
        if not self.program.is_timed:
            return np.empty(0), np.empty(0)
        key = parameters[self.timing_parameters].tobytes()
        if self._breaks is None or self._breaks[0] != key:
            where = (self.problem, 0, *self.problem.extent[0], parameters)
            self._breaks = key, jumps(*where), pulses(*where)
        return self._breaks[1:]

    def missed(self, path: Path, parameters: Array) -> Array:
        """Positions inside narrow features of the unknowns that the path's steps passed over."""
        return self._crossings(path, parameters).missed() if has_crossings(self.problem) else np.empty(0)

    def _crossings(self, path: Path, parameters: Array) -> Crossings:
        at_nodes = partial(terms_from, path, path.at_nodes)
        return Crossings(self.problem, partial(terms_on, path), path.mesh, parameters, at_nodes)

    def switching_error(self, path: Path, parameters: Array) -> float:
        """Relative. Each solve locates a jump in the unknowns to the same rounding, so no finer one shows this."""
        if not self._jumps_with_unknowns:
            return 0.0
        crossings = self._crossings(path, parameters)
        return SWITCHING_ERROR * len(crossings.switches()) ** 1.5 + crossings.grazing_error()

    @cached_property
    def _jumps_with_unknowns(self) -> bool:
        switches = (switch for residual in self.residuals for switch in residual.atoms(Switch))
        return bool(terms_in(trigger for switch in switches for trigger in switch.jump_triggers))

    @cached_property
    def timing_parameters(self) -> list[int]:
        """The parameters that can move a break: those that share a function of no unknown with the variable."""
        problem, found = self.problem, set()
        known = {*problem.variable_symbols, *problem.parameter_symbols}
        for equation in problem.equations:
            for function in equation.residual.atoms(sympy.Function, sympy.Pow):
                symbols = function.free_symbols
                if problem.variable_symbols[0] in symbols and symbols <= known and may_be_narrow(function):
                    found |= symbols
        return [i for i, symbol in enumerate(problem.parameter_symbols) if symbol in found]

    @cached_property
    def ordering(self) -> tuple[Array, Array, int]:
        """Orders of the equations and of the unknowns that keep the Jacobian in a band, and its half-width."""
        pairs = {(row, term.unknown) for row, residual in enumerate(self.residuals) for term in terms_in([residual])}
        rows, columns = np.array(sorted(pairs), dtype=np.int32).T
        pattern = csr_array((np.ones(len(rows)), (rows, columns)), (self.size, self.size))
        matched = np.arange(self.size) if self.is_explicit else maximum_bipartite_matching(pattern)
        unknowns = reverse_cuthill_mckee(pattern[matched]).astype(np.int64)
        equations = matched[unknowns].astype(np.int64)
        return equations, unknowns, int(np.abs(np.argsort(equations)[rows] - np.argsort(unknowns)[columns]).max())
