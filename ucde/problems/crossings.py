"""Narrow features that depend on an ODE's unknowns. Only a computed curve shows where they lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import sympy

from ucde.errors import SolveError
from ucde.problems.breaks import constants_of, distinct, features_of, inside, stops_across
from ucde.problems.intervals import Array
from ucde.problems.narrow import STEEP, Formula, bracketed_zeros, refine, sign_changes
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term, terms_in

MAX_ROUNDS = 400  # of solving again. Each settles at least the first feature that was missed
SHORTEST_STEP = 1e-10  # that can still be divided, relative to its position
ROUNDING = 2e-14  # of a trigger's range: what a curve gathers over some thousand steps
STEPS_PER_CELL = 4  # whose five nodes are the samples that bound the curve
NODE = sympy.Symbol("node")

Curve = Callable[[Array, Sequence[Term]], Array]  # some terms at positions, as (terms, positions)
Nodal = Callable[[Sequence[Term]], Array]  # the same at the nodes of a mesh


def has_crossings(problem: Problem) -> bool:
    return not problem.is_surveyed and bool(features_of(problem).moving)


@lru_cache(maxsize=64)
def _expressions(problem: Problem) -> tuple[sympy.Expr, tuple[Term, ...], list[sympy.Expr]]:
    """All that may be narrow as one sum, its terms, and the triggers of the switches in it."""
    features = features_of(problem)
    whole = sympy.Add(*features.moving, evaluate=False)
    triggers = (trigger for trigger in features.triggers if trigger.free_symbols <= whole.free_symbols)
    return whole, terms_in([whole]), [trigger for trigger in triggers if terms_in([trigger])]


def on_curve(problem: Problem, expression: sympy.Expr, curve: Curve, parameters: Array | None) -> Formula:
    terms, constants = terms_in([expression]), constants_of(problem, parameters)
    symbols = [term.symbol for term in terms]
    return Formula(expression, problem.variable_symbols, constants, symbols, lambda points: curve(points[0], terms))


class Crossings:
    """Along a curve that is smooth on each step of an ascending mesh. `at_nodes` gives terms on that mesh."""

    def __init__(
        self, problem: Problem, curve: Curve, mesh: Array, parameters: Array, at_nodes: Nodal | None = None
    ) -> None:
        self.problem, self.curve, self.mesh, self.parameters = problem, curve, mesh, parameters
        self.whole, self.terms, self.triggers = _expressions(problem)
        self.at_nodes = at_nodes(self.terms) if at_nodes else curve(mesh, self.terms)
        self.is_long = np.diff(mesh) > SHORTEST_STEP * np.abs(mesh[1:])

    def _formula(self, expression: sympy.Expr) -> Formula:
        return on_curve(self.problem, expression, self.curve, self.parameters)

    def _on_nodes(self, expression: sympy.Expr) -> Formula:
        """As a function of the node's number, which takes no evaluation of the curve."""
        table = np.vstack([self.mesh, self.at_nodes])
        symbols = [*self.problem.variable_symbols, *(term.symbol for term in self.terms)]
        constants = constants_of(self.problem, self.parameters)
        return Formula(expression, [NODE], constants, symbols, lambda n: table.take(n[0].astype(int), 1, mode="clip"))

    @cached_property
    def _suspects(self) -> tuple[Array, Array]:
        """The steps whose nodes leave room for an unseen pulse, and those that do for an unseen switch."""
        steps = len(self.mesh) - 1
        if steps < STEPS_PER_CELL:
            return self.is_long, self.is_long
        firsts = np.minimum(np.arange(0.0, steps, STEPS_PER_CELL), steps - STEPS_PER_CELL)[None]
        cells = refine(self._on_nodes(self.whole), firsts, firsts + STEPS_PER_CELL, limit=0)
        is_steep = (cells.steepness > STEEP) & (cells.effect > 0)
        kinds = np.array([(is_steep & ~cells.is_switch).any(axis=0), (is_steep & cells.is_switch).any(axis=0)])
        pulse, switch = kinds.repeat(STEPS_PER_CELL, axis=1)[:, :steps] & self.is_long
        return pulse, switch

    def _cells(self, chosen: Array) -> tuple[Array, Array]:
        return inside(self.mesh[:-1][chosen], self.mesh[1:][chosen])

    def pulses(self) -> Array:
        """Positions across the smooth features that the steps are too long for."""
        if not self._suspects[0].any():
            return np.empty(0)
        # The whole mesh, since a tail can be told from a pulse only beside its peak.
        low, high = self._cells(self.is_long)
        cells = refine(self._formula(self.whole), low[None], high[None], switches=False)
        return distinct(stops_across(cells), *self.mesh[[0, -1]]) if len(cells) > len(low) else np.empty(0)

    def _brackets(self, trigger: sympy.Expr) -> tuple[Array, Array]:
        """Of its zeros inside the suspect steps."""
        brackets = sign_changes(self._formula(trigger), *self._cells(self._suspects[1]))
        if brackets is None:
            raise unsettled(self.problem, self.mesh[:-1][self._suspects[1]])
        return brackets

    @cached_property
    def _nodal_triggers(self) -> list[Array]:
        return [self._on_nodes(trigger).at(np.arange(len(self.mesh))[None]) for trigger in self.triggers]

    @cached_property
    def _zeros(self) -> list[Array]:
        """Of each trigger."""
        zeros = []
        for trigger, values in zip(self.triggers, self._nodal_triggers):
            steps = np.flatnonzero(np.abs(np.diff(np.sign(values))) > 0)
            found = bracketed_zeros(self._formula(trigger), self.mesh[steps], self.mesh[steps + 1])
            if self._suspects[1].any():
                found = np.append(found, bracketed_zeros(self._formula(trigger), *self._brackets(trigger)))
            zeros.append(distinct(found, *self.mesh[[0, -1]]))
        return zeros

    def switches(self) -> Array:
        """Every position at which the curve meets a step or a kink."""
        return distinct(np.concatenate([[], *self._zeros]), *self.mesh[[0, -1]])

    def grazing_error(self) -> float:
        """The share of the time spent beyond a switch that rounding decides. It is large if the curve barely passes."""
        shares = [0.0]
        for trigger, values, zeros in zip(self.triggers, self._nodal_triggers, self._zeros):
            if len(zeros) < 2:
                continue
            edges = np.r_[self.mesh[0], zeros, self.mesh[-1]]
            spans = np.diff(edges)
            depths = self._formula(trigger).at((edges[:-1] + spans / 2)[None])
            rounding = ROUNDING * np.abs(values).max()
            in_doubt = spans * rounding / np.maximum(np.abs(depths), rounding)
            rarer_side = min(spans[depths > 0].sum(), spans[depths < 0].sum())
            shares.append(in_doubt[1:-1].sum() / rarer_side if rarer_side else 0.0)
        return float(np.nanmax(shares))

    def _between_switches(self) -> Array:
        """Midway between switches that share a step, and may undo each other."""
        if not (self.triggers and self._suspects[1].any()):
            return np.empty(0)
        brackets = [self._brackets(trigger) for trigger in self.triggers]
        steps = [self.mesh.searchsorted(low) for low, _ in brackets]
        is_shared = np.bincount(np.concatenate(steps), minlength=len(self.mesh)) > 1
        if not is_shared.any():
            return np.empty(0)
        zeros = [
            bracketed_zeros(self._formula(trigger), low[is_shared[step]], high[is_shared[step]])
            for trigger, (low, high), step in zip(self.triggers, brackets, steps)
        ]
        ordered = distinct(np.concatenate(zeros), *self.mesh[[0, -1]])
        after = self.mesh.searchsorted(ordered)
        lengths = self.mesh[after] - self.mesh[after - 1]
        is_pair = (after[1:] == after[:-1]) & (np.diff(ordered) > SHORTEST_STEP * lengths[1:])
        return (ordered[1:] + ordered[:-1])[is_pair] / 2

    def missed(self) -> Array:
        """Positions inside the features that the steps passed over."""
        return np.sort(np.append(self.pulses(), self._between_switches()))


def with_stops(stops: Array, missed: Array, origin: float) -> Array:
    """Stops beyond the first missed feature, on either side of the origin, were placed on a wrong curve."""
    low, high = missed[missed < origin].max(initial=-np.inf), missed[missed > origin].min(initial=np.inf)
    return distinct([*stops[(low < stops) & (stops < high)], *missed], -np.inf, np.inf)


def unsettled(problem: Problem, missed: Array, remedy: str = "widen it, or shorten the domain") -> SolveError:
    return SolveError(
        "the steps keep passing over a narrow feature that depends on the unknowns, near "
        f"{problem.variables[0]} = {missed[0]:.7g}; {remedy}"
    )
