"""Narrow features that depend on the unknowns. Only a computed curve shows where they lie."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import sympy
from scipy.ndimage import maximum_filter1d

from ucde.errors import SolveError
from ucde.marginals import Array
from ucde.problems.breaks import Curve, features_of
from ucde.problems.compiled import compile_expressions
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

MAX_ROUNDS = 400  # each settles at least the first feature that was missed
SHORTEST = 1e-10  # of a step that can still be divided, relative to its position
UNSEEN, NEGLIGIBLE = 3, 30  # exponents: a dip that the nodes do not show, and a pulse that stays too low to count
WIDTHS = np.array([-4, -1, 0, 1, 4])
SHRINK = sympy.Symbol("shrink")

Along = Callable[[Array], Array]  # positions as (rows, count) to values of the same shape


class Lookout:
    """Watches `levels`: the triggers of switches, then the inner expressions at whose zeros a function may peak."""

    def __init__(self, problem: Problem, triggers: list[sympy.Expr], peaks: list[tuple[sympy.Expr, sympy.Expr]]):
        self.problem, self.switches = problem, len(triggers)
        symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in problem.terms)]
        self.levels = compile_expressions([*triggers, *(inner for inner, _ in peaks)], symbols)
        shapes = [function.xreplace({inner: SHRINK * inner}) for inner, function in peaks]
        self.shapes = compile_expressions(shapes, [*symbols, SHRINK])

    def missed(self, mesh: Array, terms: Array, curve: Curve, parameters: Array) -> Array:
        """Positions inside the features that hold no node. The mesh ascends, and `terms` is the curve at its nodes."""

        def along(rows: Array) -> Along:
            def values(x: Array) -> Array:
                levels = np.array(self.levels(x, *parameters, *curve(x.ravel()).reshape(-1, *x.shape)))
                return levels[rows, np.arange(len(rows))]

            return values

        with np.errstate(all="ignore"):
            levels = np.array(self.levels(mesh, *parameters, *terms))
            rows, steps = np.nonzero(levels[:, :-1] * levels[:, 1:] < 0)
            is_long = mesh[steps + 1] - mesh[steps] > SHORTEST * np.abs(mesh[steps])
            found = [np.empty(0)]
            if self.switches:
                chosen = is_long & (rows < self.switches)
                found.append(_between_switches(along, mesh, rows[chosen], steps[chosen]))
            if (chosen := is_long & (rows >= self.switches)).any():
                rows, steps = rows[chosen], steps[chosen]
                ends = np.stack([steps, steps + 1])
                if (hidden := self._is_flat(rows, (mesh[ends], *parameters, *terms[:, ends])).all(axis=0)).any():
                    found.append(
                        self._across(along(rows[hidden]), rows[hidden], mesh[ends[:, hidden]], curve, parameters)
                    )
            positions, dips = np.concatenate(found), _dips(along, mesh, levels, self.switches)
        if len(dips):  # one feature may show in both ways, and two stops at its centre would make a tiny step
            positions = np.append(positions, dips[~np.isin(mesh.searchsorted(dips), mesh.searchsorted(positions))])
        return np.unique(positions)

    def _is_flat(self, rows: Array, arguments: tuple) -> Array:
        """Whether each function makes half of its change within a quarter of the way from its centre to here."""
        shapes = np.array(self.shapes(*arguments, np.array([0, 0.25, 1])[:, None, None]))
        centre, near, here = np.moveaxis(shapes[rows - self.switches, ..., np.arange(len(rows))], 0, -1)
        return np.abs(near - centre) > np.abs(here - centre) / 2

    def _across(self, level: Along, rows: Array, ends: Array, curve: Curve, parameters: Array) -> Array:
        centres = _zeros(level, *ends)[:, None]
        distances = (ends[1] - ends[0])[:, None] * 2.0 ** -np.arange(40)
        x = centres + np.copysign(distances, ends.mean(axis=0)[:, None] - centres) / 2
        is_flat = self._is_flat(rows, (x.T, *parameters, *curve(x.T.ravel()).reshape(-1, *x.T.shape)))
        widths = distances[np.arange(len(rows)), is_flat.argmin(axis=0)] / 4
        positions = centres + widths[:, None] * WIDTHS
        return positions[(ends[0, :, None] < positions) & (positions < ends[1, :, None])]


def unsettled(problem: Problem, missed: Array, remedy: str = "widen it, or shorten the domain") -> SolveError:
    return SolveError(
        "the steps keep passing over a narrow feature that depends on the unknowns, near "
        f"{problem.variables[0]} = {missed[0]:.7g}; {remedy}"
    )


@lru_cache(maxsize=64)
def lookout_for(problem: Problem) -> Lookout | None:
    """None if the equations have nothing that a step could pass over unseen."""

    def is_on_curve(expression: sympy.Expr) -> bool:
        return bool(terms := terms_in([expression])) and not any(term.at for term in terms)

    features = features_of(problem)
    poles = set(filter(_is_pole, {function for _, function in features.peaks}))
    triggers = list(filter(is_on_curve, features.triggers))
    peaks = [
        (inner, function)
        for inner, function in features.peaks
        if function not in poles and is_on_curve(inner) and is_on_curve(function)
    ]
    return Lookout(problem, triggers, peaks) if triggers or peaks else None


def _is_pole(function: sympy.Expr) -> bool:
    """Such as 1/(1 + u) or (x^2 + y^2)^-1.5. With no width of its own, it is felt from afar."""
    if not function.is_Pow or not function.exp.is_number or function.base.has(sympy.Function):
        return False
    return not function.base.has(sympy.Pow) or all(terms_in([part]) for part in sympy.Add.make_args(function.base))


def with_stops(stops: Array, missed: Array, origin: float) -> Array:
    """Stops beyond the first missed feature, on either side of the origin, were placed on a wrong curve."""
    low, high = missed[missed < origin].max(initial=-np.inf), missed[missed > origin].min(initial=np.inf)
    return np.union1d(stops[(low < stops) & (stops < high)], missed)


def _zeros(level: Along, low: Array, high: Array) -> Array:
    rows = np.arange(len(low))
    for _ in range(8):
        cuts = np.linspace(low, high, 33, axis=1)
        signs = np.sign(level(cuts))
        first = (signs[:, 1:] != signs[:, :1]).argmax(axis=1)
        low, high = cuts[rows, first], cuts[rows, first + 1]
    return high


def _between_switches(along: Callable[[Array], Along], mesh: Array, rows: Array, steps: Array) -> Array:
    """Midway between switches that share a step, and may undo each other."""
    if not (shared := np.bincount(steps)[steps] > 1).any():
        return np.empty(0)
    zeros = np.sort(_zeros(along(rows[shared]), mesh[steps[shared]], mesh[steps[shared] + 1]))
    steps = np.sort(steps[shared])
    apart = (steps[1:] == steps[:-1]) & (np.diff(zeros) > 1e-11 * np.diff(mesh)[steps[1:]] + 1e-14 * np.abs(zeros[1:]))
    return (zeros[1:] + zeros[:-1])[apart] / 2


def _dips(along: Callable[[Array], Along], mesh: Array, levels: Array, switches: int) -> Array:
    """Where, within one step, a trigger passes zero and comes back, or the exponent of a pulse comes near it."""
    distinct = np.flatnonzero(np.diff(mesh, prepend=-np.inf) > 0)
    mirrored = np.r_[distinct[1], distinct, distinct[-2]]  # so that an end can come closest too
    sizes = np.abs(levels[:, mirrored])
    is_closest = (sizes[:, 1:-1] < sizes[:, :-2]) & (sizes[:, 1:-1] <= sizes[:, 2:])
    is_closest[switches:] &= sizes[switches:, 1:-1] > UNSEEN
    if not is_closest.any():
        return np.empty(0)
    rows, nodes = np.nonzero(is_closest)
    before, nearest, after = (levels[rows, mirrored[nodes + shift]] for shift in range(3))
    left, middle, right = (mesh[mirrored[nodes + shift]] for shift in range(3))
    low, high = np.minimum(left, middle), np.maximum(middle, right)
    # A step that straddles the dip evenly shows no slope, but the next one does.
    slope = maximum_filter1d(np.abs(np.diff(levels[:, mirrored]) / np.diff(mesh[mirrored])), 4)[rows, nodes + 1]
    chosen = (before * nearest > 0) & (after * nearest > 0) & (np.abs(nearest) < 2 * slope * (high - low))
    if not (chosen := chosen & (high - low > SHORTEST * np.abs(low))).any():
        return np.empty(0)
    level, low, high, nearest = along(rows[chosen]), low[chosen], high[chosen], nearest[chosen]
    each, outer = np.arange(len(low)), np.maximum(np.abs(before), np.abs(after))[chosen]
    for _ in range(7):
        cuts = np.linspace(low, high, 65, axis=1)
        heights = level(cuts) * np.sign(nearest)[:, None]
        lowest = np.clip(heights.argmin(axis=1), 1, 63)
        low, high = cuts[each, lowest - 1], cuts[each, lowest + 1]
    needed = np.where(rows[chosen] < switches, -1e-14 * outer, np.minimum(np.abs(nearest) - UNSEEN, NEGLIGIBLE))
    return cuts[each, lowest][heights[each, lowest] < needed]
