"""The finder of narrow features: bound a formula on cells, and split those in which it has room to hide something.

Sums, products and waves hide nothing. A formula can change unseen between points only through a saturating function,
a power or a switch. Each of those is a source, and its steepness on a cell is how far its argument's bound runs there,
counted in the function's own scale. The same bounds give the most that a source can change the formula by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import sympy

from ucde.problems.compiled import evaluate
from ucde.problems.functions import heaviside
from ucde.problems.intervals import Array, Bound, Value, coordinates, enclose, sampled
from ucde.problems.random_fields import is_gentle

STEEP = 8.0  # e-folds within a cell, beyond which a few points no longer show a function's shape
TAIL_ORDER = 8  # a tail lower by a factor f may be f^(1/8) times as steep, as under a polynomial of that degree
NEGLIGIBLE = 1e-14  # of a source's largest effect: what is lost in rounding
HIGH_POWER = 12  # from which a whole power is a spike at the end of its range
POLE_DISTANCE = 1e-10  # of a cell: a zero this near is on its edge
SHORTEST = 2e-14  # of a cell, relative to its position: a hundred floating-point numbers
SHORTEST_AT_ZERO = 1e-24  # relative to the whole range
MAX_CELLS = 200_000
CELLS_PER_CHUNK = 8192
PIECES_ON_A_LINE, PIECES_IN_A_BOX = 16, 4  # on a line cells are cheap, and rounds are what costs
BRACKET_CUTS, BRACKET_ROUNDS = 32, 11  # 32^-11 is below the rounding of a position

SWITCHES = ("heaviside", "floor", "absolute", "ramp")
POWERS = ("power", "log")
# The coordinate in which each function changes by about a factor e per unit.
SCALES: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("exp", "sinh", "cosh"), lambda a: a),
    "tanh": lambda a: 2 * a,
    **dict.fromkeys(("erf", "erfc"), lambda a: a * (1 + np.abs(a))),
    **dict.fromkeys(("atan", "asinh"), lambda a: 2 * np.arcsinh(a)),
}


@dataclass(frozen=True)
class Formula:
    """An expression of some variables, of constants, and of smooth functions that are known by their values."""

    expression: sympy.Expr
    variables: Sequence[sympy.Symbol]
    constants: Mapping[sympy.Symbol, float] = field(default_factory=dict)
    functions: Sequence[sympy.Symbol] = ()
    functions_at: Callable[[Array], Array] | None = None  # from (variables, points) to (functions, points)

    def at(self, points: Array) -> Array:
        """Points are (variables, count)."""
        values = [*points, *self.constants.values(), *(self.functions_at(points) if self.functions_at else ())]
        return evaluate([self.expression], [*self.variables, *self.constants, *self.functions], values)[..., 0]

    def over(self, low: Array, high: Array) -> Bound:
        """On the cells with these corners, each (variables, cells)."""
        symbols: dict[sympy.Symbol, Value] = {symbol: np.float64(value) for symbol, value in self.constants.items()}
        symbols |= dict(zip(self.variables, coordinates(low, high)))
        if self.functions_at:
            shape = (5,) if len(low) == 1 else (3,) * len(low)
            lattice = np.indices(shape).reshape(len(low), 1, -1) / (shape[0] - 1)
            points = low[..., None] + (high - low)[..., None] * lattice
            values = self.functions_at(points.reshape(len(low), -1)).reshape(len(self.functions), -1, *shape)
            used = self.expression.free_symbols
            symbols |= {symbol: sampled(rows) for symbol, rows in zip(self.functions, values) if symbol in used}
        bound = enclose(self.expression, symbols)
        if isinstance(bound, Bound):
            return bound
        level = np.full(low.shape[1], bound)
        return Bound(level, level, level, np.zeros_like(low), np.zeros_like(low))


@lru_cache(maxsize=4096)
def may_be_narrow(expression: sympy.Expr) -> bool:
    """False for a polynomial in its symbols and their sines, which needs no search."""
    if not expression.free_symbols or is_gentle(expression):
        return False
    if expression.is_Pow and not (expression.exp.is_Integer and 0 < expression.exp < HIGH_POWER):
        return True
    if expression.is_Function and not isinstance(expression, sympy.sin | sympy.cos):
        return True
    return any(map(may_be_narrow, expression.args))


@dataclass(frozen=True)
class Cells:
    """What the bounds show of a formula. The last axis of each array runs over the cells."""

    low: Array  # (variables, cells)
    high: Array
    parent: Array  # the starting cell that holds each
    values: Array  # the formula at the centres
    steepness: Array  # (sources, cells). Infinite where a power's argument may vanish, or switches may hide each other
    effect: Array  # (sources, cells): the most that the source can change the formula by
    is_singular: Array  # (sources, cells): the argument of a power or a logarithm is known to vanish
    is_switch: Array  # (sources, cells)
    axis: Array  # (sources, cells): along which its argument changes most

    def __len__(self) -> int:
        return len(self.parent)

    def __getitem__(self, chosen: Array) -> Cells:
        return Cells(*(array[..., chosen] for array in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*(vars(part).values() for part in parts))))

    @property
    def volumes(self) -> Array:
        return (self.high - self.low).prod(axis=0)

    @property
    def peaks(self) -> Array:
        """Each source's largest effect where its bounds are tight, as (sources, 1)."""
        is_tight = (self.steepness <= STEEP) & np.isfinite(self.effect)
        return self.effect.max(axis=1, keepdims=True, initial=0, where=is_tight)

    def narrowness(self, peaks: Array) -> Array:
        """The steepness, discounted in the tails. A cell needs splitting where this is above `STEEP`."""
        with np.errstate(all="ignore"):
            height = np.fmin(self.effect / peaks, 1)
            return np.where(self.effect > NEGLIGIBLE * peaks, self.steepness * height ** (1 / TAIL_ORDER), 0)

    @property
    def is_unresolved(self) -> Array:
        return self.narrowness(self.peaks).max(axis=0, initial=0) > STEEP

    @property
    def unresolved_share(self) -> float:
        """What the cells that are still too wide may hide at most, over the integral of the formula's size."""
        effects = np.where(self.narrowness(self.peaks) > STEEP, self.effect, 0).max(axis=0, initial=0)
        hidden = float(effects @ self.volumes)
        seen = float(np.nan_to_num(np.abs(self.values), posinf=0) @ self.volumes)
        return hidden and (hidden / seen if seen else np.inf)


def refine(
    formula: Formula, low: Array, high: Array, limit: int = MAX_CELLS, switches: bool = True, rounds: float = np.inf
) -> Cells:
    """Split the cells until no source is narrow in any, down to rounding or up to `limit` new cells or `rounds`.

    With `switches`, a cell is also split until its corners show every step and kink in it.
    """
    pieces = PIECES_ON_A_LINE if len(low) == 1 else PIECES_IN_A_BOX
    spans = high.max(axis=1) - low.min(axis=1)
    active = _inspect(formula, low, high, np.arange(low.shape[1]), spans, switches)
    leaves, peaks = list[Cells](), active.peaks
    while len(peaks) and limit > 0 and len(leaves) < rounds and (active.steepness > STEEP).any():
        narrowness = active.narrowness(peaks)
        each = np.arange(len(active))
        axis = active.axis[narrowness.argmax(axis=0), each]
        is_divisible = _is_divisible(active.low[axis, each], active.high[axis, each], spans[axis])
        chosen = (narrowness.max(axis=0) > STEEP) & is_divisible
        limit -= pieces * int(chosen.sum())
        if not chosen.any() or limit < 0:
            break
        leaves.append(active[~chosen])
        corners = _split(active.low[:, chosen], active.high[:, chosen], axis[chosen], pieces)
        active = _inspect(formula, *corners, np.repeat(active.parent[chosen], pieces), spans, switches)
        peaks = np.maximum(peaks, active.peaks)
    return Cells.joined([*leaves, active])


def _is_divisible(low: Array, high: Array, span: Array | float) -> Array:
    return high - low > np.maximum(SHORTEST * np.maximum(np.abs(low), np.abs(high)), SHORTEST_AT_ZERO * span)


def _split(low: Array, high: Array, axis: Array, pieces: int) -> tuple[Array, Array]:
    is_cut = (np.arange(len(low))[:, None] == axis)[..., None]
    edges = np.linspace(low, high, pieces + 1, axis=-1)
    lows, highs = np.where(is_cut, edges[..., :-1], low[..., None]), np.where(is_cut, edges[..., 1:], high[..., None])
    return lows.reshape(len(low), -1), highs.reshape(len(low), -1)


def _inspect(formula: Formula, low: Array, high: Array, parent: Array, spans: Array, switches: bool) -> Cells:
    if len(parent) > CELLS_PER_CHUNK:
        chunks = (slice(start, start + CELLS_PER_CHUNK) for start in range(0, len(parent), CELLS_PER_CHUNK))
        return Cells.joined([_inspect(formula, low[:, c], high[:, c], parent[c], spans, switches) for c in chunks])
    with np.errstate(all="ignore"):
        bound = formula.over(low, high)
        sources = [(node, effect) for node, effect in _effects(bound, 1.0, np.nan) if _is_source(node, switches)]
        is_crowded = _is_crowded([node for node, _ in sources if node.operation in SWITCHES])
        shape = (len(sources), len(parent))
        steepness, effects = np.zeros(shape), np.zeros(shape)
        is_singular, is_switch, axes = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape, int)
        for row, (node, effect) in enumerate(sources):
            argument, is_switch[row] = node.operands[0], node.operation in SWITCHES
            if len(low) > 1:
                axes[row] = _busiest_axis(argument, high - low)
            if node.operation in POWERS and node.exponent < HIGH_POWER and argument.straddles_zero.any():
                is_point = ~np.take_along_axis(_is_divisible(low, high, spans[:, None]), axes[[row]], 0)[0]
                is_singular[row] = argument.straddles_zero & (is_point | _vanishes(argument))
            steepness[row] = np.where(is_singular[row], 0, _steepness(node, is_crowded))
            effects[row] = np.where(np.isnan(effect), node.width, effect)
    steepness, effects = np.fmax(steepness, 0), np.fmax(effects, 0)
    return Cells(low, high, parent, bound.centre, steepness, effects, is_singular, is_switch, axes)


def _effects(node: Bound, gain: Array | float, most: Array | float) -> Iterator[tuple[Bound, Array]]:
    """Each part of a formula, with the most that it can change the whole by: no more than any part around it can."""
    effect = np.fmin(most, gain * node.width)
    yield node, effect
    for operand, factor in zip(node.operands, node.gains):
        if operand.operands:
            yield from _effects(operand, gain * factor, effect)


def _is_source(node: Bound, switches: bool) -> bool:
    if node.operation == "power":
        return not (node.exponent % 1 == 0 and 0 <= node.exponent < HIGH_POWER)
    return node.operation in SCALES or node.operation == "log" or (switches and node.operation in SWITCHES)


def _steepness(node: Bound, is_crowded: Array | bool) -> Array:
    argument = node.operands[0]
    if node.operation in SCALES:
        scale = SCALES[node.operation]
        return scale(argument.high) - scale(argument.low)
    if node.operation in POWERS:
        e_folds = np.where(argument.straddles_zero, np.inf, np.abs(np.log(argument.high / argument.low)))
        return (abs(node.exponent) + 1) * e_folds
    is_hidden = ~argument.is_monotone | is_crowded | (node.operation == "floor") & (node.width > 1)
    return np.where(_does_switch(node) & is_hidden, np.inf, 0)


def _does_switch(node: Bound) -> Array:
    argument = node.operands[0]
    return node.width > 0 if node.operation == "floor" else (argument.low < 0) & (argument.high > 0)


def _is_crowded(switches: Sequence[Bound]) -> Array | bool:
    """Whether two of them switch at different places in a cell, where they may undo each other."""
    if len(switches) < 2:
        return False
    distances = []
    for node in switches:
        argument = node.operands[0]
        level = node.high if node.operation == "floor" else 0
        distance = np.abs(argument.centre - level) / np.abs(argument.slope).sum(axis=0)
        distances.append(np.where(_does_switch(node), distance, np.nan))
    return np.fmax.reduce(distances) - np.fmin.reduce(distances) > POLE_DISTANCE


def _vanishes(node: Bound) -> Array:
    """Whether it surely reaches zero in a cell. A power of it then has no width of its own, and is felt from afar."""
    surely_moves = np.maximum(np.abs(node.slope) - node.slack, 0).sum(axis=0)
    vanishes = np.abs(node.centre) <= (1 + POLE_DISTANCE) * surely_moves
    keeps_zeros = node.operation in ("absolute", "ramp", "product") or (node.operation == "power" and node.exponent > 0)
    is_renamed = node.operation == "sum" and len(node.operands) == 1 and (node.low == node.operands[0].low).all()
    for operand in node.operands if keeps_zeros or is_renamed else ():
        vanishes |= _vanishes(operand)
    return vanishes


def _busiest_axis(argument: Bound, widths: Array) -> Array:
    """Where the change is unbounded along several axes, the longest of them."""
    change = np.nan_to_num(argument.change, nan=np.inf, posinf=np.inf)
    is_unbounded = np.isinf(change)
    return np.where(is_unbounded.any(axis=0), is_unbounded * widths, change).argmax(axis=0)


def sign_changes(formula: Formula, low: Array, high: Array) -> tuple[Array, Array] | None:
    """Brackets of all its zeros in these cells of a line, or None if they are too many to isolate.

    Reaching or leaving zero counts as a change.
    """
    cells = refine(replace(formula, expression=heaviside(formula.expression)), low[None], high[None])
    if (cells.is_unresolved & _is_divisible(cells.low[0], cells.high[0], high.max() - low.min())).any():
        return None
    before, after = np.sign(formula.at(np.hstack([cells.low, cells.high]))).reshape(2, -1)
    has_changed = np.abs(after - before) > 0
    return cells.low[0, has_changed], cells.high[0, has_changed]


def bracketed_zeros(formula: Formula, low: Array, high: Array) -> Array:
    """In each bracket, the first position at which the sign is no longer that at `low`."""
    rows = np.arange(len(low))
    for _ in range(BRACKET_ROUNDS if len(low) else 0):
        cuts = np.linspace(low, high, BRACKET_CUTS + 1, axis=1)
        signs = np.sign(formula.at(cuts.reshape(1, -1))).reshape(cuts.shape)
        has_changed = signs[:, 1:] != signs[:, :1]
        has_changed[:, -1] = True
        first = has_changed.argmax(axis=1)
        low, high = cuts[rows, first], cuts[rows, first + 1]
    return high
