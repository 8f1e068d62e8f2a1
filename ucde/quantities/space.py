"""The integral and the maximum of every drawn function over a shape or a named boundary.

Pieces are halved until their error is small beside the spread of the draws. What error is left joins the draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ucde.marginals import Array
from ucde.problems.shapes.geometry import Facets, Geometry
from ucde.problems.shapes.pieces import Pieces, lobatto
from ucde.problems.symbols import NAMED, Place

Integrand = Callable[[Array], Array]  # from positions beside their normals, if any, to values (rows, points)
COUNTS = {1: (10, 7), 2: (8, 6), 3: (6, 4)}  # by the pieces' dimension: the points of a rule, and of its check
FIRST_PIECES, MAX_POINTS, MAX_ROUNDS = 32, 60_000, 30
SHARE = 0.3  # of the spread, that the rule may add
ROUNDING = 1e-13


@dataclass(frozen=True)
class Region:
    """Pieces of the inside, or of a boundary."""

    geometry: Geometry
    pieces: Pieces
    facets: Facets | None

    @classmethod
    def of(cls, geometry: Geometry, boundary: int) -> "Region":
        solids, facets, _ = geometry.whole
        facets = facets[geometry.lies_on(facets, Place(NAMED, boundary))]
        region = cls(geometry, solids.pieces, None) if boundary < 0 else cls(geometry, facets.pieces, facets)
        while 0 < len(region.pieces) < FIRST_PIECES:
            region = region.halved(np.ones(len(region.pieces), bool))
        return region

    def halved(self, chosen: Array) -> "Region":
        """Only the parts of those."""
        parts = self.pieces[chosen].halved()
        if self.facets is None:
            return replace(self, pieces=parts)
        facets = replace(self.facets[np.flatnonzero(chosen).repeat(2**parts.dimension)], nodes=parts.nodes)
        return replace(self, pieces=parts, facets=facets)

    def values(self, integrand: Integrand, positions: Array) -> Array:
        """As (rows, pieces, points)."""
        places = (
            positions if self.facets is None else np.concatenate(self.geometry.onto(self.facets, positions), axis=-1)
        )
        return integrand(places.reshape(-1, places.shape[-1])).reshape(-1, *positions.shape[:2])

    def integrals(self, integrand: Integrand, count: int) -> tuple[Array, Array]:
        """On each piece: of every row, and of the first one's size."""
        positions, weights = self.pieces.rule(count)
        parts = self.values(integrand, positions) * weights
        return parts.sum(axis=-1), np.abs(parts[0]).sum(axis=-1)


def integral_over(region: Region, integrand: Integrand, scores: Array) -> Array:
    """For each row. `scores` are standard normals, and 0 in the first row."""
    if not len(region.pieces):
        return np.zeros(len(scores))
    dimension = region.pieces.dimension
    fine, coarse = COUNTS[dimension]
    room = MAX_POINTS // (fine**dimension + coarse**dimension)
    # A map that is off moves the boundary. Its highest coefficients, squared, are about what that costs an integral.
    misplaced = (region.pieces.roughness / np.ptp(region.geometry.box, axis=1)).max() ** 2
    total, doubt, size = np.zeros(len(scores)), 0.0, 0.0
    for rounds_left in reversed(range(MAX_ROUNDS)):
        values, sizes = region.integrals(integrand, fine)
        errors, room = np.abs(values[0] - region.integrals(integrand, coarse)[0][0]), room - len(sizes)
        whole = total + values.sum(axis=1)
        allowed = SHARE * np.sqrt(np.mean((whole - whole[0]) ** 2)) + (ROUNDING + misplaced) * (size + sizes.sum())
        is_open = errors > max(allowed - doubt, allowed / 2) / len(errors)
        is_open[np.argsort(-errors)[max(room, 0) // 2 ** (dimension + 1) :]] = False
        is_open &= bool(rounds_left) and doubt + errors.sum() > allowed
        total, doubt, size = (
            total + values[:, ~is_open].sum(axis=1),
            doubt + errors[~is_open].sum(),
            size + sizes[~is_open].sum(),
        )
        if not is_open.any():
            break
        region = region.halved(is_open)
    return total + (doubt + (ROUNDING + misplaced) * size) * scores


def maximum_over(region: Region, integrand: Integrand, scores: Array) -> Array:
    """A piece stays open while its own range of values could lift it above the best, for any row."""
    if not len(region.pieces):
        return np.full(len(scores), np.nan)
    dimension, best, gains = region.pieces.dimension, np.full(len(scores), -np.inf), np.zeros(len(scores))
    reference = lobatto(COUNTS[dimension][1] | 1)
    most = max(MAX_POINTS // MAX_ROUNDS // (2 * len(reference)) ** dimension, 2) * 4
    for _ in range(MAX_ROUNDS):
        values = region.values(integrand, region.pieces.at(reference))
        tops = np.fmax.reduce(values, axis=-1)
        best = np.fmax(best, np.fmax.reduce(tops, axis=-1))
        grid = values.reshape(*tops.shape, *(len(reference),) * dimension)
        steps = (np.abs(np.diff(grid, axis=2 + axis)).reshape(*tops.shape, -1) for axis in range(dimension))
        room = np.nan_to_num(
            tops + sum(np.fmax.reduce(step, axis=-1) for step in steps) / 2 - best[:, None], nan=-np.inf
        )
        gains = room.max(axis=1).clip(min=0)
        if gains[0] <= SHARE * np.sqrt(np.mean((best - best[0]) ** 2)) + ROUNDING * abs(best[0]):
            break
        region = region.halved(
            np.isin(np.arange(tops.shape[1]), np.argsort(-room[0])[: min(most, (room[0] > 0).sum())])
        )
    return best + gains[0] * scores
