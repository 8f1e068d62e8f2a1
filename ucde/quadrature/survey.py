"""Which terms of a formula may hide something between the nodes, and how much of it the nodes have not seen."""

from functools import cached_property, lru_cache

import numpy as np
import sympy

from ucde.problems import narrow
from ucde.problems.functions import Switch
from ucde.quadrature.measure import Array
from ucde.quadrature.rule import Values
from ucde.quadrature.strata import Strata, refined
from ucde.quadrature.terms import Term
from ucde.quadrature.unseen import Places, unseen_mass

FIRST_CUTS = {1: 8, 2: 4, 3: 2}  # of each axis, by their number, so that the first nodes put a few in every cell
TAILS = np.array([5.0, 10.0])  # further cuts of a normal axis, in deviations
MOST_CELLS = 1_500  # for the finder, and for following the mass where the finder runs out of cells
LEAST_SHARE = 1e-12  # of the integral, below which a narrow part is lost in rounding
LEVELLING = 16  # the first nodes, at which a plateau is read off
LOOSE = 0.5  # the slack, over the mass, at which cells show where the mass lies

Parts = tuple[sympy.Expr, sympy.Expr]  # background and features


class Survey:
    """The integrand is `background` + `features`. Only the second may be narrow, switch or have a pole."""

    def __init__(self, integrand: Term, values: Values) -> None:
        self._integrand, self._nodes, self.log_unit = integrand, values.nodes[:LEVELLING], values.scaled()[1]
        whole = integrand.formula.expression
        parts = self._whole(whole) if integrand.logarithmic else self._parted(whole)
        self.background, self.features = map(integrand.part, parts)

    def _parted(self, expression: sympy.Expr) -> Parts:
        """Sums are taken apart, within products too, so that exp(x)*(1 + spike) has a background."""
        if expression.is_Add:
            background, features = (sympy.Add(*terms) for terms in zip(*map(self._parted, expression.args)))
            level = self._level(features)
            return background + level, features - level
        if expression.is_Mul and any(factor.is_Add for factor in expression.args):
            suspects = [factor for factor in expression.args if self._is_suspect(factor)]
            if len(suspects) == 1:
                rest = sympy.Mul(*(factor for factor in expression.args if factor is not suspects[0]))
                background, features = self._parted(suspects[0])
                return rest * background, rest * features
        return self._whole(expression)

    def _whole(self, expression: sympy.Expr) -> Parts:
        return (sympy.S.Zero, expression) if self._is_suspect(expression) else (expression, sympy.S.Zero)

    def _level(self, features: sympy.Expr) -> sympy.Expr:
        """The plateau on which they stand, as -tanh(x)^2 does on -1, or zero."""
        if not features.free_symbols:
            return sympy.S.Zero
        values = self._integrand.part(features).at(self._nodes)
        level = np.median(values)
        return sympy.Float(level) if 10 * np.median(np.abs(values - level)) < abs(level) else sympy.S.Zero

    def _is_suspect(self, expression: sympy.Expr) -> bool:
        if not (term := self._integrand.part(expression)).may_be_narrow:
            return False
        if expression.has(Switch):
            return True
        cells = self._found(term, 0)
        hidden = _masses(term, cells, np.where(cells.steepness > narrow.STEEP, cells.effect, 0))
        seen = _masses(term, cells, np.nan_to_num(np.abs(cells.values[None]), posinf=0))
        return bool(cells.is_singular.any() or hidden.sum() > LEAST_SHARE * seen.sum())

    def _found(self, term: Term, limit: int) -> narrow.Cells:
        low, high = (term.measure.from_standard(corner).T for corner in _first_cells(term))
        return narrow.refine(term.plain(self.log_unit).formula, low, high, limit, _may_hide(term.formula.expression))

    @cached_property
    def _cells(self) -> narrow.Cells:
        return self._found(self.features, MOST_CELLS)

    @property
    def is_narrow(self) -> bool:
        """Whether there is more to the features than steps and kinks that lie well apart."""
        return bool(len(self._cells) > len(_first_cells(self.features)[0]) or self._cells.is_unresolved.any())

    @cached_property
    def _places(self) -> Places:
        """The finder's cells, or on many variables, where it runs out of them, cells that follow the mass."""
        cells, measure = self._cells, self.features.measure
        if not cells.is_unresolved.any() or len(self.features.axes) < 3:
            low, high = (measure.to_standard(corner.T) for corner in (cells.low, cells.high))
            return Places(low, high, measure.log_volume(low, high), cells.is_unresolved)
        strata = refined(Strata.whole(self.features), _shows_mass, MOST_CELLS, np.random.default_rng(0), power=0.5)
        is_coarse = np.full(len(strata), not _shows_mass(strata))
        return Places(strata.low, strata.high, strata.log_volume + strata.log_weight, is_coarse)

    def log_unseen(self, nodes: Array) -> float:
        """The logarithm of the features' mass that these nodes give no sign of."""
        mass = unseen_mass(self.features.plain(self.log_unit), self._places, nodes)
        return float(np.log(mass)) + self.features.logarithmic * self.log_unit if mass else -np.inf


@lru_cache(maxsize=256)
def _may_hide(expression: sympy.Expr) -> bool:
    """Whether its switches can undo each other or themselves. Straight ones in different variables cannot."""
    triggers = {switch.trigger for switch in expression.atoms(Switch)}
    used = [symbol for trigger in triggers for symbol in trigger.free_symbols]
    is_straight = all(not trigger.diff(x).free_symbols for trigger in triggers for x in trigger.free_symbols)
    return len(used) > len(set(used)) or not is_straight or any(trigger.has(Switch) for trigger in triggers)


def _first_cells(term: Term) -> tuple[Array, Array]:
    measure, cuts = term.measure, FIRST_CUTS.get(len(term.axes), 1)
    edges = [np.array(axis.limits) for axis in measure.axes]
    for index in term.axes if cuts > 1 else ():
        even = np.linspace(0, 1, cuts + 1)
        inner = even if measure.bounded[index] else np.r_[-TAILS, 6 * even - 3, TAILS]
        edges[index] = np.union1d(edges[index], inner)
    places = np.indices([len(edges[index]) - 1 for index in term.axes]).reshape(len(term.axes), -1)
    rows = dict(zip(term.axes, places))
    columns = [rows.get(index, np.zeros_like(places[0])) for index in range(measure.dimension)]
    low, high = (np.column_stack([own[column + end] for own, column in zip(edges, columns)]) for end in (0, 1))
    return low, high


def _masses(term: Term, cells: narrow.Cells, heights: Array) -> Array:
    """From the largest of the heights (rows, cells) on each cell."""
    measure = term.measure
    with np.errstate(all="ignore"):
        log_volumes = measure.log_volume(measure.to_standard(cells.low.T), measure.to_standard(cells.high.T))
        return np.fmax(heights.max(axis=0, initial=0) * np.exp(log_volumes), 0)


def _shows_mass(strata: Strata) -> bool:
    return bool(strata.slack.sum() < LOOSE * strata.least.sum())
