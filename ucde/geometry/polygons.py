"""Polygons that are relaxed towards a geodesic, with nodes as dense as the metric needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solveh_banded

from ucde.geometry.metric import Metric, norms
from ucde.marginals import Array

FEWEST_SEGMENTS, MOST_SEGMENTS = 12, 2_000
MOST_SPLITS = 40  # in a row; a segment that is still rough then lies across a singularity
NEGLIGIBLE = 1e-7  # of the length: rough segments this short, as at a jump, do no harm
NEEDLESS = 0.4  # the roughness of two segments together, below which one will do
STEPS_PER_MESH = 12  # of the descent; nodes drift along the polygon, and leave the places that need them
NUDGE = 1e-4  # of a segment, for the metric's curvature by differences


@dataclass(frozen=True)
class Precision:
    variation: float  # the most that the logarithm of the speed may vary along a segment
    segments: int  # the fewest
    settled: float  # the share of the length that a further step may still promise
    meshes: int  # the most


ROUGH = Precision(0.7, FEWEST_SEGMENTS, 3e-4, 30)  # enough to rank routes; the solver does the rest
POLISHED = Precision(0.1, 4 * FEWEST_SEGMENTS, 1e-8, 60)


@dataclass(frozen=True)
class Route:
    """A polygon. Its length bounds the distance from above."""

    nodes: Array
    places: Array  # the share of the length that lies before each node
    length: float  # infinite if it cannot be trusted

    @classmethod
    def evenly(cls, nodes: Array, length: float) -> "Route":
        return cls(nodes, np.linspace(0, 1, len(nodes)), length)

    @classmethod
    def through(cls, nodes: Array, lengths: Array) -> "Route":
        """From the length of each segment."""
        known = np.nan_to_num(lengths, nan=1.0)
        distances = np.r_[0, np.cumsum(known + 1e-12 * known.sum() + 1e-300)]
        return cls(nodes, distances / distances[-1], float(np.nan_to_num(lengths.sum(), nan=np.inf)))

    def at(self, places: Array) -> Array:
        return np.column_stack([np.interp(places, self.places, column) for column in self.nodes.T])

    def runs_beside(self, other: "Route") -> bool:
        own = self.at(other.places)
        spans = np.ptp(np.vstack([own, other.nodes]), axis=0)
        return bool((np.abs(own - other.nodes) <= 0.15 * spans + 1e-12 * np.abs(own)).all())


def _speeds_along(metric: Metric, nodes: Array) -> Array:
    """The length that each segment would have with the metric at its tail, its middle and its head."""
    matrices = metric(np.vstack([nodes, (nodes[1:] + nodes[:-1]) / 2]))
    corners, middles = matrices[: len(nodes)], matrices[len(nodes) :]
    return norms(np.array([corners[:-1], middles, corners[1:]]), np.diff(nodes, axis=0))


def _simpson(speeds: Array) -> Array:
    return (speeds[0] + 4 * speeds[1] + speeds[2]) / 6


def measured(metric: Metric, nodes: Array, precision: Precision = ROUGH) -> Route:
    """The same polygon, with its rough segments halved."""
    for _ in range(MOST_SPLITS):
        speeds = _speeds_along(metric, nodes)
        lengths, rough = _simpson(speeds), np.flatnonzero(_roughness(speeds, precision) > 1)
        route = Route.through(nodes, lengths)
        if lengths[rough].sum() <= NEGLIGIBLE * route.length:
            return route
        if len(nodes) + len(rough) > MOST_SEGMENTS:
            break
        nodes = np.insert(nodes, rough + 1, (nodes[rough] + nodes[rough + 1]) / 2, axis=0)
    return replace(route, length=np.inf)


def relaxed(metric: Metric, nodes: Array, precision: Precision = ROUGH) -> Route:
    """Shorten the polygon until that gains little, on a mesh that suits the metric."""
    route = measured(metric, nodes, precision)
    for _ in range(precision.meshes):
        if not 0 < route.length < np.inf:
            break
        nodes, is_settled = _descend(metric, route.nodes, precision.settled)
        if is_settled and nodes is route.nodes:
            break
        route = measured(metric, _thinned(metric, nodes, precision), precision)
        if is_settled and len(route.nodes) <= len(nodes):
            break
    return route


def polished(metric: Metric, route: Route) -> Route:
    """Far closer to the geodesic. A coordinate that may as well be constant is made so, or it would be all noise."""
    route = relaxed(metric, route.nodes, POLISHED)
    for axis in np.flatnonzero(route.nodes[0] == route.nodes[-1]):
        nodes = route.nodes.copy()
        nodes[:, axis] = nodes[0, axis]
        if (level := measured(metric, nodes, POLISHED)).length <= (1 + NEGLIGIBLE) * route.length:
            route = level
    return route


def _thinned(metric: Metric, nodes: Array, precision: Precision) -> Array:
    if len(nodes) <= 3 * precision.segments:
        return nodes
    roughness = _roughness(_speeds_along(metric, nodes), precision)
    return np.delete(nodes, 2 * np.flatnonzero(roughness[:-1:2] + roughness[1::2] < NEEDLESS) + 1, axis=0)


def _roughness(speeds: Array, precision: Precision) -> Array:
    """Over 1 for a segment that is too long, or along which the speed varies or bends too much."""
    lengths = _simpson(speeds)
    with np.errstate(all="ignore"):
        shares = lengths / np.nansum(lengths)
        tail, middle, head = np.log(speeds)
        variation = np.abs(head - tail) + 4 * np.abs(tail - 2 * middle + head)
        return np.fmax(variation / precision.variation, 0.7 * precision.segments * shares)


def _descend(metric: Metric, nodes: Array, settled: float) -> tuple[Array, bool]:
    """Newton's method on Σ ℓᵢ, where ℓᵢ² = Δᵢᵀ (gᵢ + gᵢ₊₁) Δᵢ / 2. Also whether it has settled."""

    def sizes(nodes: Array) -> tuple[Array, Array]:
        matrices = metric(nodes)
        blends = (matrices[1:] + matrices[:-1]) / 2
        return norms(blends, np.diff(nodes, axis=0)), blends

    (lengths, blends), share = sizes(nodes), 1.0
    for _ in range(STEPS_PER_MESH):
        try:
            with np.errstate(all="ignore"):
                gradient, direction = _newton_step(metric, nodes, blends, lengths)
        except ValueError:  # a node has run off to where the metric is degenerate
            return nodes, True
        if not (gradient * direction).sum() > settled * lengths.sum():
            return nodes, True
        share = min(1.0, 2 * share)
        while share > 1e-6:
            trial = nodes.copy()
            trial[1:-1] -= share * direction
            if (reached := sizes(trial))[0].sum() < lengths.sum():
                break
            share /= 3
        else:
            return nodes, True
        nodes, (lengths, blends) = trial, reached
    return nodes, False


def _newton_step(metric: Metric, nodes: Array, blends: Array, lengths: Array) -> tuple[Array, Array]:
    """The gradient of the length at the inner nodes, and the step against it.

    The Hessian is that of Σ ℓᵢ² / 2ℓ̂ᵢ with the ℓ̂ᵢ held, which stays positive along the polygon. Of the metric's own
    curvature it keeps the part that holds a node on the floor of a valley.
    """
    size, steps = metric.size, np.diff(nodes, axis=0)
    weights = 1 / (lengths + 1e-9 * lengths.sum())
    blends = blends * weights[:, None, None]
    momenta = np.einsum("nij,nj->ni", blends, steps)
    stiffness = blends[:-1] + blends[1:]
    units = np.einsum("nii->ni", stiffness) ** -0.5
    nudges = NUDGE * units * np.minimum(lengths[:-1], lengths[1:])[:, None] ** 0.5
    points = nodes[1:-1] + np.eye(size + 1, size, -1)[:, None] * nudges
    scaled = steps * np.sqrt(weights)[:, None]
    pushes = metric.push(points, np.array([scaled[:-1], scaled[1:]])[:, None]).sum(axis=0) / 4
    gradient = np.nan_to_num(momenta[:-1] - momenta[1:] + pushes[0])
    curvature = (pushes[1:] - pushes[0]).transpose(1, 0, 2) / nudges[..., None]
    outer = units[:, None] * units[..., None]
    curvature = np.nan_to_num(curvature * outer, posinf=0, neginf=0)
    rates, axes = np.linalg.eigh((curvature + curvature.transpose(0, 2, 1)) / 2)
    stiffness += np.einsum("nik,nk,njk->nij", axes, np.maximum(rates, 0), axes) / outer
    columns = np.concatenate([stiffness, -blends[1:]], axis=1)
    columns[-1, size:] = 0
    bands = np.zeros((len(columns), size, 2 * size))
    for j in range(size):
        bands[:, j, : 2 * size - j] = columns[:, j:, j]
    return gradient, solveh_banded(bands.reshape(-1, 2 * size).T, gradient.ravel(), lower=True).reshape(-1, size)
