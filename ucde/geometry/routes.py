"""Rough short curves. A geodesic is only locally straight, so which one the solver finds depends on where it starts."""

from functools import cache
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ucde.geometry import roads
from ucde.geometry.metric import Metric, norms
from ucde.geometry.polygons import Route, measured, relaxed
from ucde.inputs.ensemble import even_points
from ucde.marginals import Array

NODES, NEIGHBOURS, MOST_SITES = 512, 14, 2_000
MARGIN = 1.2  # half the first box, in spans of the sites
RIM = 0.9  # of half the box, beyond which a node counts as on its boundary
DOUBLINGS = (0, 1, 2, 4, 7, 10)  # of the box, tried in turn
RAMPS = 6  # edges from each node to the roads, and from each point on a road to the other nodes
MOST_DETOURS, APART = 6, 0.12  # and how far from each other they pass, in halves of the first box
SAME = 1.01  # the ratio of lengths within which routes side by side are one
RIVAL = 1.3  # a route that starts this much longer than the best relaxed one is not worth relaxing


def images(start: Array, end: Array, periods: Array) -> list[Array]:
    """Copies of the end, whole periods apart: the nearest, and those that are not much farther."""
    choices = []
    for here, there, period in zip(start, end, periods):
        nearest = there - period * np.round((there - here) / period) if period else there
        other = nearest - np.sign(nearest - here) * period
        choices.append([nearest, other] if period and abs(nearest - here) > 0.25 * period else [nearest])
    return [np.array(choice) for choice in product(*choices)]


@cache
def _spread(size: int, doublings: int) -> tuple[Array, Array]:
    """Points in [-1, 1] and in shells around it, each twice as wide, and the edges between neighbours."""
    cube = 2 * even_points(NODES, size, np.random.default_rng(0)) - 1
    shell = cube[np.abs(cube).max(axis=1) > 0.5]
    points = np.vstack([cube, *(2**level * shell for level in range(1, doublings + 1))])
    return points, np.unique(np.sort(_edges(points, points, NEIGHBOURS + 1), axis=0), axis=1)


def _edges(tails: Array, heads: Array, count: int) -> Array:
    """From each of the first points to the nearest of the second, as two rows of indices."""
    nearest = KDTree(heads).query(tails, np.arange(min(count, len(heads))) + 1)[1]
    return np.array([np.repeat(np.arange(len(tails)), nearest.shape[1]), nearest.ravel()])


def _chain(predecessors: Array, node: int) -> list[int]:
    """From a node back to the root of its tree."""
    chain = [node]
    while (node := predecessors[node]) >= 0:
        chain.append(node)
    return chain


class Roadmap:
    """Shortest ways from one start through a graph on the ends, the data and points spread around them.

    A path that leaves the graph's box is at least as long as the ways from both its ends to the boundary, whatever the
    metric is outside. The box grows until those add up to more than the way within. Narrow features are looked into on
    the same condition.
    """

    def __init__(self, metric: Metric, start: Array, ends: list[list[Array]], data: Array, periods: Array) -> None:
        """`ends` holds the images of each end."""
        self.metric, self.start, self._periods = metric, start, periods
        self._groups = np.cumsum([1, *map(len, ends)])
        self._sites = np.vstack([start, *ends, data[:: len(data) // MOST_SITES + 1]])
        with np.errstate(all="ignore"):
            units = np.einsum("ii->i", metric(start[None])[0]) ** -0.5
        spans = np.ptp(self._sites, axis=0)
        self._half = MARGIN * np.maximum(spans, np.nan_to_num(0.7 * units * (spans / units).max())) + 1e-300
        self._centre = (self._sites.min(axis=0) + self._sites.max(axis=0)) / 2
        self._formula, self._roads = roads.formula_of(metric), self._sites[:0]
        self.is_narrow = False  # whether a narrow feature is within reach
        self._trees: list[tuple[Array, Array, Array]] = []  # nodes, distances and predecessors, of each graph
        self._reach = 0 * self._half
        for doublings in DOUBLINGS:
            self._search(doublings)
            if not self._may_gain(np.abs(self._scaled(self._nodes)).max(axis=1) > RIM * 2**doublings):
                break

    def _scaled(self, points: Array) -> Array:
        return (points - self._centre) / self._half

    def _search(self, doublings: int) -> None:
        spread, among = _spread(self.metric.size, doublings)
        searched = self._reach
        nodes, self._reach = np.vstack([self._sites, self._centre + self._half * spread]), self._half * 2**doublings
        scaled = self._scaled(nodes)
        edges = np.hstack([_edges(scaled[: len(self._sites)], scaled, NEIGHBOURS + 1), among + len(self._sites)])
        self._trees = []
        self._connect(nodes, edges, self._trapezoid(nodes, edges))
        if self._formula is None:
            return
        low, high = roads.suspect_cells(self._formula, self._centre - self._reach, self._centre + self._reach)
        is_new = (np.abs(np.array([low.T, high.T]) - self._centre) > 1.001 * searched).any(axis=(0, 2))
        low, high = low[:, is_new], high[:, is_new]
        is_near = (np.abs(nodes[..., None] - (low + high) / 2) <= high - low).all(axis=1).any(axis=1)
        if low.size and (self.is_narrow or self._may_gain(is_near)):
            self._roads = np.vstack([self._roads, roads.road_points(self.metric, self._formula, low, high)])
            self.is_narrow = True
        if self.is_narrow:
            self._connect_roads(nodes, edges)

    def _connect_roads(self, nodes: Array, edges: Array) -> None:
        """A road may bend away from a short chord between two of its points, so that is measured at its ends."""
        assert self._formula is not None
        count, chords = len(nodes), edges[:, :0]
        if len(self._roads):
            scaled, on_roads = self._scaled(nodes), self._scaled(self._roads)
            chords = count + _edges(on_roads, on_roads, NEIGHBOURS + 1)
            ramps = np.hstack([_edges(scaled, on_roads, RAMPS), _edges(on_roads, scaled, RAMPS)[::-1]])
            edges = np.hstack([edges, np.unique(ramps, axis=1) + np.array([[0], [count]])])
        nodes = np.vstack([nodes, self._roads])
        lengths = roads.resolved_lengths(self.metric, self._formula, *nodes[edges])
        self._connect(nodes, np.hstack([edges, chords]), np.r_[lengths, self._trapezoid(nodes, chords)])

    def _trapezoid(self, nodes: Array, edges: Array) -> Array:
        tails, heads = nodes[edges]
        return norms(self.metric(nodes)[edges], heads - tails).mean(axis=0)

    def _connect(self, nodes: Array, edges: Array, lengths: Array) -> None:
        usable = np.isfinite(lengths)
        self._nodes = nodes
        self._graph = csr_array((lengths[usable] + 1e-300, tuple(edges[:, usable])), (len(nodes),) * 2)
        distances, before = dijkstra(self._graph, directed=False, indices=0, return_predecessors=True)
        self._trees.append((nodes, distances, before))

    def _may_gain(self, is_marked: Array) -> bool:
        """Whether the way to some end would be shorter if travel between the marked nodes were free."""
        if not is_marked.any():
            return False
        escapes = dijkstra(self._graph, directed=False, indices=np.flatnonzero(is_marked), min_only=True)
        to_marks, within = (
            np.minimum.reduceat(lengths[: self._groups[-1]], self._groups[:-1])
            for lengths in (escapes, self._trees[-1][1])
        )
        return bool((escapes[0] + to_marks < within).any())

    def _ways(self, ends: list[Array]) -> list[Array]:
        """Through each graph, to the ends and to their further images, unless those are much farther."""
        turns = np.array(list(product(*([0, -period, period] if period else [0] for period in self._periods))))
        others = [end for end in ends[0] + turns if not any(np.allclose(end, known) for known in ends)]
        ends = ends + [end for end in others if (np.abs(end - self._centre) < self._reach).all()]
        ways = []
        for nodes, distances, before in self._trees:
            nearest = [int((((nodes - end) / self._half) ** 2).sum(axis=1).argmin()) for end in ends]
            for end, node in zip(ends, nearest):
                if distances[node] <= RIVAL * distances[nearest].min() < np.inf:
                    ways.append(np.array([self.start, *nodes[_chain(before, node)[-2:0:-1]], end]))
        return ways

    def _detours(self, end: Array) -> list[Array]:
        """Ways through other nodes, each far from those before. The graph is too coarse to rank near rivals."""
        nodes, distances, before = self._trees[-1]
        scaled = self._scaled(nodes)
        last = int(np.linalg.norm(scaled - self._scaled(end), axis=1).argmin())
        remaining, after = dijkstra(self._graph, directed=False, indices=last, return_predecessors=True)
        totals, ways = distances + remaining, list[Array]()
        is_open = totals < RIVAL * totals[last]
        while is_open.any() and len(ways) <= MOST_DETOURS:
            via = int(np.where(is_open, totals, np.inf).argmin())
            way = _chain(before, via)[::-1] + _chain(after, via)[1:]
            is_open &= KDTree(scaled[way]).query(scaled)[0] > APART
            ways.append(nodes[way])
        return ways[1:]

    def routes(self, ends: list[Array], rival: Route | None = None) -> list[Route]:
        """To any of the ends, the shortest first, without those that run beside the `rival` or cannot beat it."""
        ways = self._ways(ends)
        if not rival:
            ways += [np.array([self.start, end]) for end in ends]
            ways += self._detours(ends[0]) if self.is_narrow or self.metric.is_learned else []
        found: list[Route] = []
        for way in sorted(map(self._measured, ways), key=lambda way: way.length):
            rivals = [route for route in (rival, *found) if route and route.length < np.inf]
            if self.is_narrow:  # a way may be far from its best, and run beside another on a different road
                found.append(self._measured(relaxed(self.metric, way.nodes).nodes))
            elif not any(way.length > RIVAL * route.length or route.runs_beside(way) for route in rivals):
                found.append(relaxed(self.metric, way.nodes))
        return _distinct(sorted(found, key=lambda route: route.length))

    def _measured(self, nodes: Array) -> Route:
        if self._formula is not None and self.is_narrow:
            nodes = roads.resolved_polygon(self._formula, nodes)
        return measured(self.metric, nodes)


def _distinct(routes: list[Route]) -> list[Route]:
    """Without those that have relaxed to an earlier one."""
    return [
        route
        for index, route in enumerate(routes)
        if not any(route.length < SAME * other.length and route.runs_beside(other) for other in routes[:index])
    ]
