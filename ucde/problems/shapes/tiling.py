"""Boxes cut into pieces in which no level changes sign, by dimension reduction as in Saye (2015).

In a box where every level is monotone along one axis, each line along it meets each level once at most. The base is
then cut in the same way, wherever a level leaves through the top or the bottom or meets another. Interval bounds decide
where that holds, so no hole or wall is too small to be seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from ucde.errors import InputError
from ucde.problems.intervals import Array
from ucde.problems.shapes.levels import Function, Level, moved, root_along
from ucde.problems.shapes.pieces import NODES, Pieces, box_nodes, lobatto, near_middle

MAX_HALVINGS = 22  # near a point where no axis will do, such as a cusp. What is left there is 1e-13 of an area
BASE_HALVINGS = 2
MAX_CELLS = 20_000
MOST_LEVELS = 3  # in a cell, unless they meet in one point: the base is cut for each pair
BEND = 3.0  # how much a level's slopes may vary in a cell, over its least slope along the height
SAMPLES = np.linspace(-1, 1, 17)  # of a base, on which the bounds have left little to hide
NOISE = 1e-10  # of a level's change across its cell
# By the dimension of space: how rough a map may be, relative to its box, and how often a cell is halved for that.
SMOOTHNESS = {2: (1e-8, 6), 3: (2e-3, 1)}


@dataclass(frozen=True)
class Tiler:
    levels: Sequence[Level]
    thinnest: float  # piece that is kept

    def crossings(self, low: Array, high: Array) -> Array:
        """Whether each level may pass through each box, as (boxes, levels)."""
        with np.errstate(all="ignore"):
            return np.array([level.over(low, high).crosses for level in self.levels], bool).reshape(-1, len(low)).T

    def tile(self, low: Array, high: Array, crosses: Array) -> list[Array]:
        """For each box the nodes of its pieces. All are flat along the same axis, or along none."""
        free, found = np.flatnonzero(high[0] > low[0]).tolist(), [list[Array]() for _ in low]
        roughest, retries = SMOOTHNESS[low.shape[1]]
        owners, widths, retried = np.arange(len(low)), high - low, np.zeros(len(low), int)
        with np.errstate(all="ignore"):
            for halvings in range(MAX_HALVINGS + 1):
                crosses, heights, is_simple, ranges = self._survey(low, high, crosses, free)
                is_last = (halvings == MAX_HALVINGS) | ((high - low).max(axis=1) < 16 * self.thinnest)
                is_done = is_simple | is_last
                for cell in np.flatnonzero(is_done):
                    functions = [
                        _scaled(self.levels[i], ranges[cell, i]) for i in np.flatnonzero(crosses[cell]).tolist()
                    ]
                    nodes = self._columns(functions, low[cell], high[cell], free, heights[cell])
                    if functions and len(free) > 1 and retried[cell] < retries and not is_last[cell]:
                        allowed = roughest * widths[owners[cell]] + self.thinnest
                        is_done[cell] = (Pieces(nodes, len(free)).roughness <= allowed).all()
                        retried[cell] += 1
                    if is_done[cell]:
                        found[owners[cell]].append(nodes)
                if is_done.all():
                    break
                low, high = halves(low[~is_done], high[~is_done], free)
                owners, retried, crosses = (a[~is_done].repeat(2 ** len(free), 0) for a in (owners, retried, crosses))
                if len(low) > MAX_CELLS:
                    place = ", ".join(f"{x:.4g}" for x in low[len(low) // 2])
                    raise InputError(f"a boundary or an interface is too intricate near ({place}); simplify it")
        return [np.concatenate(parts) for parts in found]

    def _survey(self, low: Array, high: Array, candidates: Array, free: list[int]) -> tuple[Array, ...]:
        """Which levels cross each cell, its best height, whether that will do, and the levels' changes across it."""
        crosses, ranges = np.zeros_like(candidates), np.ones(candidates.shape)
        merits = np.ones((len(low), len(free)))
        for index in np.flatnonzero(candidates.any(axis=0)).tolist():
            cells = np.flatnonzero(candidates[:, index])
            survey = self.levels[index].over(low[cells], high[cells])
            cells, slope, slack = (part[survey.crosses] for part in (cells, np.abs(survey.slope), survey.slack))
            slope, slack = slope[:, free], slack[:, free]
            change, least = (slope + slack).sum(axis=1), slope - slack
            own = np.where(BEND * least > slack.sum(axis=1, keepdims=True), least, least - change[:, None])
            own = np.where(slope + slack == 0, 1.0, np.nan_to_num(own / change[:, None], nan=-1.0))
            merits[cells] = np.minimum(merits[cells], own)
            crosses[cells, index], ranges[cells, index] = True, np.where(np.isfinite(change) & (change > 0), change, 1)
        is_simple = (merits.max(axis=1) > 0) & (crosses.sum(axis=1) <= MOST_LEVELS)
        return crosses, np.array(free)[merits.argmax(axis=1)], is_simple, ranges

    def _columns(self, functions: list[Function], low: Array, high: Array, free: list[int], height: int) -> Array:
        """The pieces of one cell, which stand on those of its base."""
        reference = lobatto(NODES[len(low)])
        if not functions:
            return box_nodes(low[None], high[None], free, reference)
        if len(free) == 1:
            return self._segments(functions, low, high, height)
        ends, rest = (low[height], high[height]), [axis for axis in free if axis != height]
        lattice = box_nodes(low[None], high[None], rest, SAMPLES)[0]
        rises = [
            np.abs(f(moved(lattice, height, ends[1])) - f(moved(lattice, height, ends[0]))).max() for f in functions
        ]
        rising = [function for function, rise in zip(functions, rises) if rise > NOISE]
        below = [function for function in functions if function not in rising]
        below += [_on_face(function, height, end) for function in rising for end in ends]
        below += [_on_level(first, second, height, *ends) for first, second in combinations(rising, 2)]
        base = np.concatenate(list(self._base(below, low, high, rest, BASE_HALVINGS)))
        roots = [root_along(function, base, height, *ends) for function in rising]
        cuts = np.sort([*(np.full(base.shape[:2], end) for end in ends), *roots], axis=0)
        layer, piece = np.nonzero(near_middle(np.diff(cuts, axis=0).swapaxes(1, 2), len(rest)) > self.thinnest)
        bottom, top = cuts[layer, piece, :, None], cuts[layer + 1, piece, :, None]
        nodes = base[piece, :, None].repeat(len(reference), axis=2)
        nodes[..., height] = bottom + (top - bottom) * (reference + 1) / 2
        return nodes.reshape(len(nodes), base.shape[1] * len(reference), len(low))

    def _base(
        self, functions: list[Function], low: Array, high: Array, free: list[int], halvings: int
    ) -> Iterator[Array]:
        """The same one dimension down, judged from samples."""
        if len(free) == 1:
            yield self._segments(functions, low, high, free[0])
            return
        lattice = box_nodes(low[None], high[None], free, SAMPLES)[0].reshape(len(SAMPLES), len(SAMPLES), -1)
        crossing, merits = list[Function](), np.ones(len(free))
        for function in functions:
            values = function(lattice)
            if values.min() < -NOISE and values.max() > NOISE:
                steps = [np.diff(values, axis=axis) for axis in range(len(free))]
                own = [max(s.min(), -s.max()) / np.ptp(values) if np.abs(s).max() > NOISE else 1 for s in steps]
                crossing, merits = [*crossing, function], np.minimum(merits, own)
        if merits.max() > 0 or not halvings:
            yield self._columns(crossing, low, high, free, free[merits.argmax()])
            return
        for corners in zip(*halves(low[None], high[None], free)):
            yield from self._base(crossing, corners[0], corners[1], free, halvings - 1)

    def _segments(self, functions: list[Function], low: Array, high: Array, axis: int) -> Array:
        line, roots = box_nodes(low[None], high[None], [axis], SAMPLES)[0], [np.empty(0)]
        for function in functions:
            values = function(line)
            clear = np.flatnonzero(np.abs(values) > NOISE)
            changes = np.flatnonzero(values[clear[:-1]] * values[clear[1:]] < 0)
            if len(changes):
                before, after = line[clear[changes]], line[clear[changes + 1]]
                roots.append(root_along(function, before, axis, before[:, axis], after[:, axis]))
        inner = np.sort(np.concatenate(roots))
        inner = inner[(np.diff(inner, prepend=low[axis]) > self.thinnest) & (inner < high[axis] - self.thinnest)]
        starts, stops = (np.tile(low, (len(inner) + 1, 1)) for _ in range(2))
        starts[1:, axis], stops[:, axis] = inner, [*inner, high[axis]]
        return box_nodes(starts, stops, [axis], lobatto(NODES[len(low)]))


def halves(low: Array, high: Array, free: list[int]) -> tuple[Array, Array]:
    is_upper = np.zeros((2 ** len(free), low.shape[1]), bool)
    is_upper[:, free] = list(product((False, True), repeat=len(free)))
    middle = (low + high)[:, None] / 2
    lows, highs = np.where(is_upper, middle, low[:, None]), np.where(is_upper, high[:, None], middle)
    return lows.reshape(-1, low.shape[1]), highs.reshape(-1, low.shape[1])


def _scaled(level: Level, change: float) -> Function:
    return lambda points: level.at(points) / change


def _on_face(function: Function, axis: int, position: float) -> Function:
    return lambda points: function(moved(points, axis, position))


def _on_level(function: Function, level: Function, axis: int, low: float, high: float) -> Function:
    return lambda points: function(moved(points, axis, root_along(level, points, axis, low, high)))
