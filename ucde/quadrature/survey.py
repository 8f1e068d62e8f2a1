"""Which terms of a formula may hide something between the nodes, and how much of it the nodes have not seen."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import sympy
from scipy.spatial import KDTree

from ucde.problems import narrow
from ucde.problems.functions import Switch
from ucde.problems.intervals import Bound
from ucde.quadrature.measure import Array
from ucde.quadrature.rule import Values
from ucde.quadrature.strata import Strata, refined
from ucde.quadrature.terms import Term

FIRST_CUTS = {1: 8, 2: 4, 3: 2}  # of each axis, by their number, so that the first nodes put a few in every cell
TAILS = np.array([5.0, 10.0])  # further cuts of a normal axis, in deviations
MOST_CELLS = 1_500  # for the finder, and for following the mass where the finder runs out of cells
MOST_NODES = 2_000  # that the cells are compared with
SURPRISE = 3.0  # times its range at the nearest nodes, by which a part must leave that range to count as unseen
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
        corners = (term.measure.from_standard(corner).T for corner in _first_cells(term))
        return narrow.refine(term.plain(self.log_unit).formula, *corners, limit)

    @cached_property
    def _cells(self) -> narrow.Cells:
        return self._found(self.features, MOST_CELLS)

    @property
    def is_narrow(self) -> bool:
        """Whether there is more to the features than steps and kinks that lie well apart."""
        return bool(len(self._cells) > len(_first_cells(self.features)[0]) or self._cells.is_unresolved.any())

    @cached_property
    def _places(self) -> tuple[Array, Array, Array, Array]:
        """Cells by their corners, their weighted volumes, and whether each is too wide for its centre to speak for it."""
        cells, measure = self._cells, self.features.measure
        if not cells.is_unresolved.any() or len(self.features.axes) < 3:
            low, high = (measure.to_standard(corner.T) for corner in (cells.low, cells.high))
            return low, high, np.exp(measure.log_volume(low, high)), cells.is_unresolved
        strata = refined(Strata.whole(self.features), _shows_mass, MOST_CELLS, np.random.default_rng(0), power=0.5)
        volumes = np.exp(strata.log_volume + strata.log_weight)
        return strata.low, strata.high, volumes, np.full(len(strata), not _shows_mass(strata))

    def unseen(self, nodes: Array) -> float:
        """The mass that parts of the features add where they are far from their values at the nearest nodes.

        It is in the survey's unit for a logarithm, and in plain numbers otherwise.
        """
        low, high, volumes, is_coarse = self._places
        term, nodes = self.features.plain(self.log_unit), nodes[-MOST_NODES:]
        span, axes, count = term.measure.span, term.axes, len(low)
        ranks = np.arange(min(2 * len(axes) + 2, len(nodes))) + 1
        nearest = KDTree((nodes / span)[:, axes]).query(((low + high) / (2 * span))[:, axes], ranks)[1].T
        whole, heights = term.over(np.vstack([low, nodes]), np.vstack([high, nodes])), np.zeros(count)
        with np.errstate(all="ignore"):
            for part, gain in _parts(whole, np.ones(len(whole.low))):
                seen = part.centre[count:][nearest]
                least, most = seen.min(axis=0), seen.max(axis=0)
                jumps = is_coarse | ~np.isfinite(part.slack[:, :count]).all(axis=0)
                lower, upper = (np.where(jumps, end[:count], part.centre[:count]) for end in (part.low, part.high))
                departure = np.maximum(upper - most, least - lower)
                is_unseen = departure > SURPRISE * (most - least) + narrow.NEGLIGIBLE * np.abs(most)
                # A pole has no height, and `pole_power` speaks for it.
                height = np.where(is_unseen & ~(jumps & np.isinf(departure)), gain[:count] * departure, 0)
                heights = np.fmax(heights, height if part is whole else np.minimum(height, whole.magnitude[:count]))
            return float(np.nansum(volumes * heights))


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


def _parts(bound: Bound, gain: Array) -> Iterator[tuple[Bound, Array]]:
    """Each with a bound on the derivative of the whole by it."""
    yield bound, gain
    for operand, factor in zip(bound.operands, bound.gains):
        if operand.operands:
            yield from _parts(operand, gain * factor)
