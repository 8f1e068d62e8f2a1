"""Narrow features of a metric: points on its fast roads, and lengths that step over no wall or road."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy

from ucde.geometry.metric import Metric, norms
from ucde.marginals import Array
from ucde.problems import narrow
from ucde.problems.manifold import coordinate_symbols
from ucde.problems.symbols import parameter_symbol, variable_symbol

FIRST_CELLS = 150  # so that each holds a few nodes of the graph
MOST_CELLS = 16_000  # in one round of the finder
FOLLOWED, MOST_ROUNDS = 1_000, 12  # unresolved cells that go on to a further round
TRIED = 40_000  # points in the finder's cells
FASTER = 0.02  # in the logarithm of the metric's determinant, from which a point counts as on a road
MOST_POINTS, FINEST_SPACING = 3_000, 1 / 512  # on the roads, as a share of the box
FLOOR_STEPS = 24  # of a random search, for the floor of a road
GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)


def formula_of(metric: Metric) -> narrow.Formula | None:
    """One that is narrow wherever an entry is. None for a learned metric, which turns quickly only at its points."""
    if metric.is_learned or not (expression := _of_all_entries(metric.parts[0][1])).free_symbols:
        return None
    constants = {parameter_symbol(index): value for index, value in enumerate(metric.values)}
    return narrow.Formula(expression, coordinate_symbols(metric.size), constants)


@lru_cache(maxsize=16)
def _of_all_entries(matrix: sympy.ImmutableMatrix) -> sympy.Expr:
    """The diagonal enters by its logarithms, since a dip towards zero is a fast road however gentle its flanks."""
    entries = {sympy.log(matrix[i, i]) for i in range(matrix.rows)}
    entries |= {matrix[i, j] for i in range(matrix.rows) for j in range(i)}
    return sympy.Add(*(rank * entry for rank, entry in enumerate(sorted(entries, key=sympy.default_sort_key), 1)))


def suspect_cells(formula: narrow.Formula, low: Array, high: Array) -> tuple[Array, Array]:
    """The corners (axes, cells) of those cells of an even grid on a box that may hide something, other than a pole."""
    cuts = max(int(FIRST_CELLS ** (1 / len(low))), 1)
    widths = ((high - low) / cuts)[:, None]
    corners = low[:, None] + widths * np.indices((cuts,) * len(low)).reshape(len(low), -1)
    cells = narrow.refine(formula, corners, corners + widths, limit=0)
    is_regular = ~(cells.is_singular | np.isinf(cells.steepness) & cells.is_singular.any(axis=0)).any(axis=1)
    chosen = (cells.narrowness(cells.peaks)[is_regular] > narrow.STEEP).any(axis=0)
    return cells.low[:, chosen], cells.high[:, chosen]


def road_points(metric: Metric, formula: narrow.Formula, low: Array, high: Array) -> Array:
    """Evenly spaced points where the metric is smaller than around them, within the cells with these corners."""
    rng, spans = np.random.default_rng(0), high.max(axis=1) - low.min(axis=1)
    lows, highs, origins = _leaves(formula, low, high, rng)
    chosen = rng.integers(len(origins), size=TRIED)
    widths = (highs - lows)[chosen]
    points = lows[chosen] + widths * rng.random(widths.shape)
    around = low.T + (high - low).T * rng.random((9, *low.T.shape))
    usual = np.sort(_slowness(metric, around.reshape(-1, len(low))).reshape(9, -1), axis=0)[-3]
    slowness = _slowness(metric, points)
    fast = np.flatnonzero(slowness < usual[origins[chosen]] - FASTER)
    fast, spacing = fast[np.argsort(slowness[fast])], FINEST_SPACING
    while len(fast := fast[_first_in_each_cell(points[fast] / (spacing * spans))]) > MOST_POINTS:
        spacing *= 1.5
    return _to_floor(metric, points[fast], np.minimum(widths[fast], spacing * spans), rng)


def _leaves(formula: narrow.Formula, low: Array, high: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """The finder's cells as (cells, axes), and the first cell that holds each.

    A thin, slanted road needs too many, so a sample of the unresolved ones is followed further.
    """
    found, origins = [], np.arange(low.shape[1])
    for _ in range(MOST_ROUNDS):
        cells = narrow.refine(formula, low, high, MOST_CELLS)
        origins = origins[cells.parent]
        found.append((cells.low.T, cells.high.T, origins))
        followed = rng.permutation(np.flatnonzero(cells.is_unresolved))[:FOLLOWED]
        if not len(followed) or len(cells) == low.shape[1]:
            break
        low, high, origins = cells.low[:, followed], cells.high[:, followed], origins[followed]
    lows, highs, origins = map(np.concatenate, zip(*found))
    return lows, highs, origins


def _slowness(metric: Metric, points: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.linalg.slogdet(metric(points))[1], nan=np.inf, posinf=np.inf)


def _first_in_each_cell(scaled: Array) -> Array:
    return np.sort(np.unique(np.floor(scaled), axis=0, return_index=True)[1])


def _to_floor(metric: Metric, points: Array, reach: Array, rng: np.random.Generator) -> Array:
    slowness = _slowness(metric, points)
    for shrink in 0.85 ** np.arange(FLOOR_STEPS):
        trials = points + shrink * reach * rng.uniform(-1, 1, points.shape)
        is_better = (reached := _slowness(metric, trials)) < slowness
        points, slowness = np.where(is_better[:, None], trials, points), np.minimum(reached, slowness)
    return points


def pieces(formula: narrow.Formula, tails: Array, heads: Array) -> tuple[Array, Array, Array]:
    """Pieces in which nothing is narrow: the segment of each, and the shares at which it starts and ends."""

    def positions(s: Array) -> Array:
        segment = (s[0] // 2).astype(int)  # segment i is s in [2i, 2i + 1]
        return (tails[segment] + (s[0] - 2 * segment)[:, None] * (heads - tails)[segment]).T

    along = replace(formula, variables=[variable_symbol(0)], functions=formula.variables, functions_at=positions)
    starts = 2.0 * np.arange(len(tails))[None]
    cells = narrow.refine(along, starts, starts + 1)
    order = np.argsort(cells.low[0])
    segments = cells.parent[order]
    return segments, cells.low[0, order] - 2 * segments, cells.high[0, order] - 2 * segments


def resolved_lengths(metric: Metric, formula: narrow.Formula, tails: Array, heads: Array) -> Array:
    segments, starts, ends = pieces(formula, tails, heads)
    steps = (heads - tails)[segments]
    shares = starts + GAUSS[:, None] * (ends - starts)
    speeds = [norms(metric(tails[segments] + share[:, None] * steps), steps) for share in shares]
    return np.bincount(segments, np.mean(speeds, axis=0) * (ends - starts), len(tails))


def resolved_polygon(formula: narrow.Formula, nodes: Array) -> Array:
    segments, starts, _ = pieces(formula, nodes[:-1], nodes[1:])
    return np.vstack([nodes[segments] + starts[:, None] * np.diff(nodes, axis=0)[segments], nodes[-1]])
