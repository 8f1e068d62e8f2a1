"""Rough short curves. A geodesic is only locally straight, so which one the solver finds depends on where it starts."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from ucde.geometry.metric import Metric, norms
from ucde.inputs.ensemble import even_points
from ucde.marginals import Array

NODES, NEIGHBOURS, MOST_SITES = 512, 14, 2_000
FEWEST_SEGMENTS, MOST_SEGMENTS = 12, 192
SMOOTH = 2.5  # the most that the speed may vary along a segment, which otherwise may have jumped a singularity
SETTLED, POLISHED = 3e-4, 1e-7  # of the energy that a further step may still promise; the solver does the rest
RIVAL = 1.3  # a route that starts this much longer than the best relaxed one is not worth relaxing


@dataclass(frozen=True)
class Route:
    """A polygon at about constant speed. Its length bounds the distance from above."""

    nodes: Array
    length: float  # infinite if it cannot be trusted

    def runs_beside(self, nodes: Array) -> bool:
        own = _at(self.nodes, np.linspace(0, 1, len(self.nodes)), np.linspace(0, 1, len(nodes)))
        spans = np.ptp(np.vstack([own, nodes]), axis=0)
        return bool((np.abs(own - nodes) <= 0.15 * spans + 1e-12 * np.abs(own)).all())


def images(start: Array, end: Array, periods: Array) -> list[Array]:
    """Copies of the end, whole periods apart: the nearest, and those that are not much farther."""
    choices = []
    for here, there, period in zip(start, end, periods):
        nearest = there - period * np.round((there - here) / period) if period else there
        other = nearest - np.sign(nearest - here) * period
        choices.append([nearest, other] if period and abs(nearest - here) > 0.25 * period else [nearest])
    return [np.array(choice) for choice in product(*choices)]


class Roadmap:
    """Shortest ways from one start through a graph on the ends, the data and points spread around them."""

    def __init__(self, metric: Metric, start: Array, ends: Array, data: Array) -> None:
        self.metric, self.start = metric, start
        sites = np.vstack([start, ends, data[:: len(data) // MOST_SITES + 1]])
        with np.errstate(all="ignore"):
            units = np.einsum("ii->i", metric(start[None])[0]) ** -0.5
        spans = np.ptp(sites, axis=0)
        spans = np.maximum(spans, np.nan_to_num(0.7 * units * (spans / units).max())) + 1e-300
        spread = 2.4 * (even_points(NODES, metric.size, np.random.default_rng(0)) - 0.5)
        nodes = np.vstack([sites, (sites.min(axis=0) + sites.max(axis=0)) / 2 + spans * spread])
        matrices, scaled = metric(nodes), (nodes - start) / spans
        self.nodes, self._tree = nodes, KDTree(scaled)
        self._spans = spans
        tails, heads = np.repeat(np.arange(len(nodes)), NEIGHBOURS), self._tree.query(scaled, NEIGHBOURS + 1)[1][:, 1:]
        heads = heads.ravel()
        speeds = np.array([norms(matrices[side], nodes[heads] - nodes[tails]) for side in (tails, heads)])
        usable = np.isfinite(speeds).all(axis=0)
        graph = csr_array((speeds.mean(axis=0)[usable] + 1e-300, (tails[usable], heads[usable])), (len(nodes),) * 2)
        self._before = dijkstra(graph, directed=False, indices=0, return_predecessors=True)[1]

    def way_to(self, end: Array) -> Array | None:
        node, way = self._tree.query((end - self.start) / self._spans)[1], [end]
        while node > 0:
            way.append(self.nodes[node])
            node = self._before[node]
        return np.array([self.start, *way[::-1]]) if node == 0 else None

    def routes(self, ends: list[Array], rival: Route | None = None) -> list[Route]:
        """To any of the ends, the shortest first, without those that run beside the `rival` or cannot beat it."""
        ways = [way for end in ends if (way := self.way_to(end)) is not None]
        ways += [] if rival else [np.array([self.start, end]) for end in ends]
        found: list[Route] = []
        for length, nodes in sorted((_evened(self.metric, way, FEWEST_SEGMENTS) for way in ways), key=lambda x: x[0]):
            rivals = [route for route in (rival, *found) if route and route.length < np.inf]
            if not any(length > RIVAL * route.length or route.runs_beside(nodes) for route in rivals):
                found.append(relaxed(self.metric, nodes))
        return sorted(found, key=lambda route: route.length)


def _evened(metric: Metric, way: Array, segments: int) -> tuple[float, Array]:
    """The length of a polygon, and new nodes at equal distances along it."""
    nodes = _at(
        way, np.arange(len(way)), np.linspace(0, len(way) - 1, (len(way) - 1) * -(-segments // (len(way) - 1)) + 1)
    )
    lengths = norms(metric((nodes[1:] + nodes[:-1]) / 2), np.diff(nodes, axis=0))
    distances = np.r_[0, np.cumsum(np.nan_to_num(lengths, nan=1.0) + 1e-300)]
    evened = _at(nodes, distances, np.linspace(0, distances[-1], segments + 1))
    evened[[0, -1]] = way[[0, -1]]
    return float(np.nan_to_num(lengths.sum(), nan=np.inf)), evened


def _at(nodes: Array, places: Array, wanted: Array) -> Array:
    return np.column_stack([np.interp(wanted, places, column) for column in nodes.T])


def relaxed(metric: Metric, nodes: Array) -> Route:
    """Lower the polygon's energy, with more nodes for as long as its segments are too coarse for the metric."""
    while True:
        nodes, matrices = _descend(metric, nodes)
        steps, middles = np.diff(nodes, axis=0), (nodes[1:] + nodes[:-1]) / 2
        speeds = np.array([norms(at, steps) for at in (matrices[:-1], metric(middles), matrices[1:])])
        length = float((np.array([1, 4, 1]) / 6 @ speeds).sum())
        bends = np.abs(np.array([1, -2, 1]) @ speeds).sum()
        if (speeds.max(axis=0) <= SMOOTH * speeds.min(axis=0)).all() and bends <= 0.05 * length:
            return Route(nodes, length)
        if len(steps) >= MOST_SEGMENTS or not np.isfinite(length):
            return Route(nodes, np.inf)
        nodes = _evened(metric, nodes, 2 * len(steps))[1]


def polished(metric: Metric, route: Route) -> Array:
    """Nodes far closer to the geodesic, for where the solver does not converge from the route's own."""
    return _descend(metric, _evened(metric, route.nodes, 4 * (len(route.nodes) - 1))[1], POLISHED)[0]


def _descend(metric: Metric, nodes: Array, settled: float = SETTLED) -> tuple[Array, Array]:
    """Gauss-Newton on E = Σ Δᵢᵀ (gᵢ + gᵢ₊₁) Δᵢ / 2, whose curvature leaves out the metric's own derivatives."""

    def energy(nodes: Array) -> tuple[float, Array]:
        matrices = metric(nodes)
        return float((norms((matrices[1:] + matrices[:-1]) / 2, np.diff(nodes, axis=0)) ** 2).sum()), matrices

    size, (level, matrices), share = metric.size, energy(nodes), 1.0
    for _ in range(100 if 0 < level < np.inf else 0):
        steps, blends = np.diff(nodes, axis=0), (matrices[1:] + matrices[:-1]) / 2
        momenta = np.einsum("nij,nj->ni", blends, steps)
        pushes = metric.push(nodes[1:-1], np.array([steps[:-1], steps[1:]])).mean(axis=0)
        gradient = np.nan_to_num(momenta[:-1] - momenta[1:] + pushes / 2)
        columns = np.concatenate([blends[:-1] + blends[1:], -blends[1:]], axis=1)
        columns[-1, size:] = 0
        bands = np.stack([np.pad(columns[:, j:, j], ((0, 0), (0, j))) for j in range(size)], axis=1)
        direction = solveh_banded(bands.reshape(-1, 2 * size).T, gradient.ravel(), lower=True).reshape(-1, size)
        if (gradient * direction).sum() < settled * level:
            break
        share = min(1.0, 2 * share)
        while share > 1e-6:
            trial = nodes - share * np.pad(direction, ((1, 1), (0, 0)))
            if (reached := energy(trial))[0] < level:
                break
            share /= 3
        else:
            break
        nodes, (level, matrices) = trial, reached
    return nodes, matrices
