"""The steps, kinks and pulses of a reduction's own body, found as those of an equation are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy

from ucde.marginals import Array
from ucde.problems.breaks import constants_of, features_of, jumps, pulses
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.functionals import OverSpace, Reading, Reduction
from ucde.problems.functions import Switch
from ucde.problems.narrow import Formula, refine
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Term, parameter_symbol, terms_in, variable_symbol, with_values

SEARCH_CELLS = 20_000  # for a feature of several variables
MOST_SHADOW_EDGES = 48


class Line:
    """A body as the equation of an ODE in its index, with one unknown for each of its readings.

    The `outer` variables, which stay free, are further parameters of that ODE.
    """

    def __init__(self, problem: Problem, body: sympy.Expr, index: sympy.Symbol, outer: Sequence[sympy.Symbol]) -> None:
        opened = body.replace(lambda part: isinstance(part, Reduction), lambda part: part.args[0])
        sums = {part: sympy.Dummy() for part in opened.atoms(OverSpace)}  # each is read as a whole
        self.readings = sorted({*opened.xreplace(sums).atoms(Reading), *sums}, key=sympy.default_sort_key)
        inner = sorted(body.atoms(Reduction), key=sympy.default_sort_key)
        self.outer = {parameter_symbol(len(problem.parameters) + number): each for number, each in enumerate(outer)}
        names = {index: variable_symbol(0)} | {each: symbol for symbol, each in self.outer.items()}
        names |= {part.args[1]: variable_symbol(axis) for axis, part in enumerate(inner, 1)}
        names |= {reading: Term(number, (0,)).symbol for number, reading in enumerate(self.readings)}
        self.inner_limits = {names[part.args[1]]: [end.xreplace(names) for end in part.args[2:]] for part in inner}
        # The variables of the solution that the index runs along.
        self.axes = {
            axis for each in opened.atoms(Reading) for axis, place in enumerate(each.coordinates) if place == index
        }
        self.name = problem.variables[min(self.axes, default=0)]
        self.problem = replace(
            problem,
            variables=(self.name,),
            parameters={**problem.parameters, **dict.fromkeys(map(str, range(len(outer))), 0.0)},
            equations=(Relation("", opened.xreplace(names)),),
            conditions=(),
        )

    @cached_property
    def moves(self) -> bool:
        """Whether a feature that could hide between nodes lies elsewhere for each value of the outer variables."""
        features, index = features_of(self.problem), variable_symbol(0)
        known = (part for part in (*features.triggers, *features.known) if not terms_in([part]))
        steps = (
            trigger for part in features.moving for switch in part.atoms(Switch) for trigger in switch.jump_triggers
        )
        return any(part.has(index) and part.has(*self.outer) for part in known) or bool(terms_in(steps))

    def jumps(self, low: float, high: float, parameters: Array) -> Array:
        return jumps(self.problem, 0, low, high, parameters)

    def pulses(self, low: float, high: float, parameters: Array) -> Array:
        return np.union1d(pulses(self.problem, 0, low, high, parameters), self._shadows(low, high, parameters))

    def _shadows(self, low: float, high: float, parameters: Array) -> Array:
        """Positions across the features that also depend on an inner reduction's index, as a small spot does."""
        features, constants, index = (
            features_of(self.problem),
            constants_of(self.problem, parameters),
            variable_symbol(0),
        )
        found = [np.empty(0)]
        for part in (part for part in features.known if part.has(index) and part.has(*self.inner_limits)):
            ranges = {index: (low, high)}
            for symbol in part.free_symbols & set(self.inner_limits):
                ends = [
                    with_values(end, {**constants, index: at})
                    for end in self.inner_limits[symbol]
                    for at in (low, high)
                ]
                numbers = [float(end) for end in ends if end.is_comparable] or [low, high]
                ranges[symbol] = min(numbers), max(numbers)
            corners = np.array(list(ranges.values())).T[:, :, None]
            cells = refine(Formula(part, list(ranges), constants), corners[0], corners[1], limit=SEARCH_CELLS)
            edges = np.unique(cells.low[0])
            found.append(edges[:: len(edges) // MOST_SHADOW_EDGES + 1])
        return np.concatenate(found)

    def crossings(self, mesh: Array, parameters: Array, central: Callable[[list[Reading], Array], Array]) -> Array:
        """Where the central function meets a feature. `central` gives readings at positions, as (those, these)."""
        if self.inner_limits or not has_crossings(self.problem):
            return np.empty(0)

        def curve(positions: Array, terms: Sequence[Term]) -> Array:
            return central([self.readings[term.unknown] for term in terms], positions)

        found = Crossings(self.problem, curve, mesh, parameters)
        return np.union1d(found.switches(), found.pulses())
