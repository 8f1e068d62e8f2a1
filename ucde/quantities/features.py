"""The steps, kinks and pulses of a reduction's own body, found as those of an equation are."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import sympy

from ucde.marginals import Array
from ucde.problems.breaks import jumps, pulses
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.functionals import Reading, Reduction
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Term, variable_symbol

ELSEWHERE = sympy.Symbol("elsewhere")  # stands for any variable but the index


class Line:
    """A body as the equation of an ODE in its index, with one unknown for each of its readings."""

    def __init__(self, problem: Problem, body: sympy.Expr, index: sympy.Symbol) -> None:
        self.is_closed = not body.has(Reduction) and body.free_symbols <= {index, *problem.parameter_symbols}
        opened = body.replace(lambda part: isinstance(part, Reduction), lambda part: part.args[0])
        self.readings = sorted(opened.atoms(Reading), key=sympy.default_sort_key)
        names = dict.fromkeys(opened.free_symbols - set(problem.parameter_symbols), ELSEWHERE)
        names |= {index: variable_symbol(0)}
        names |= {reading: Term(number, (0,)).symbol for number, reading in enumerate(self.readings)}
        # The variables of the solution that the index runs along.
        self.axes = {axis for each in self.readings for axis, place in enumerate(each.coordinates) if place == index}
        self.name = problem.variables[min(self.axes, default=0)]
        self.problem = replace(
            problem, variables=(self.name,), equations=(Relation("", opened.xreplace(names)),), conditions=()
        )

    def jumps(self, low: float, high: float) -> Array:
        return jumps(self.problem, 0, low, high)

    def pulses(self, low: float, high: float) -> Array:
        return pulses(self.problem, 0, low, high)

    def crossings(self, mesh: Array, central: Callable[[Sequence[sympy.Expr], Array], Array]) -> Array:
        """Where the central function meets a feature. `central` gives expressions at positions, as (those, these)."""
        if not self.is_closed or not has_crossings(self.problem):
            return np.empty(0)

        def curve(positions: Array, terms: Sequence[Term]) -> Array:
            return central([self.readings[term.unknown] for term in terms], positions)

        found = Crossings(self.problem, curve, mesh, self.problem.parameter_values())
        return np.union1d(found.switches(), found.pulses())
