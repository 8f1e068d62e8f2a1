"""A problem's space: which region holds a point, and the pieces of any box, of its faces and of its boundaries.

A point's label is the number of its region, or ~k where it breaks the k-th entry of the shape. Positions here have one
column for each variable of space.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product

import numpy as np
import sympy

from ucde.problems.compiled import evaluate
from ucde.problems.intervals import Array
from ucde.problems.shapes.levels import Curve, Edge, Level
from ucde.problems.shapes.pieces import NODES, Pieces, box_nodes, lobatto, near_middle
from ucde.problems.shapes.polygon import Polygon
from ucde.problems.shapes.tiling import Tiler
from ucde.problems.symbols import Place, polygon_symbol, variable_symbol

THINNEST = 2e-13  # of the largest coordinate: a thousand roundings
ON_BOUNDARY = 1e-9  # of the box: a point that is this near counts as inside, as one typed with few digits should
DIRECTIONS = 256  # in which the inside is sought from such a point: enough for a corner of two degrees
MAX_REMEMBERED = 20_000  # boxes
FLAT, INNER = -1, -1  # in place of a facet's level, and of its side of the box


@dataclass(frozen=True)
class Facets:
    """Pieces of surfaces, each within or on the box `owners`, with the labels behind and ahead of it."""

    nodes: Array
    owners: Array
    behind: Array
    ahead: Array
    directions: Array  # the normal at the centre
    levels: Array
    sides: Array  # twice the axis, plus one at its high end

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, chosen: Array) -> "Facets":
        return Facets(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Facets"]) -> "Facets":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces(self.nodes, self.nodes.shape[-1] - 1)


@dataclass(frozen=True)
class Solids:
    """The pieces that are inside the shape, each in the box `owners`."""

    pieces: Pieces
    owners: Array
    regions: Array
    is_whole: Array  # it fills its box


@dataclass(frozen=True, eq=False)
class Geometry:
    axes: tuple[int, ...]  # the variables of space
    box: Array  # (axes, 2)
    shape: Mapping[str, sympy.Expr]  # by the boundary's name, what is 1 inside
    polygons: Sequence[Polygon]
    interfaces: Sequence[sympy.Expr]  # their signs tell the regions apart
    curves: Sequence[sympy.Expr]  # all that may change sign at an edge of something, except planes
    planes: Sequence[Array]  # along each axis, with the box's ends. No box that is asked about may straddle one
    held: frozenset[Place]  # sides with conditions. Where another side lies on a named boundary, it belongs to that

    @cached_property
    def symbols(self) -> list[sympy.Symbol]:
        return list(map(variable_symbol, self.axes))

    @cached_property
    def tiler(self) -> Tiler:
        levels: list[Level] = [Curve(curve, self.symbols) for curve in self.curves]
        levels += [Edge(ends, len(self.axes)) for polygon in self.polygons for ends in polygon.edges]
        return Tiler(levels, THINNEST * np.abs(self.box).max())

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The low and high corners of the boxes between the planes."""
        lows, highs = product(*(edges[:-1] for edges in self.planes)), product(*(edges[1:] for edges in self.planes))
        return np.array(list(lows)), np.array(list(highs))

    def labels(self, points: Array) -> Array:
        holds = [polygon.holds(points[..., 0], points[..., 1]) for polygon in self.polygons]
        symbols = [*self.symbols, *map(polygon_symbol, range(len(holds)))]
        values = evaluate([*self.shape.values(), *self.interfaces], symbols, [*np.moveaxis(points, -1, 0), *holds])
        labels = (values[..., len(self.shape) :] > 0) @ (1 << np.arange(len(self.interfaces)))
        for entry in reversed(range(len(self.shape))):
            labels = np.where(values[..., entry] > 0, labels, ~entry)
        return labels

    def drawn_in(self, points: Array) -> Array:
        """Those on a boundary, moved just inside it."""
        reach = ON_BOUNDARY * np.ptp(self.box, axis=1).max() + 4 * self.tiler.thinnest
        rows = np.flatnonzero(self.labels(points) < 0)
        is_near = np.zeros(len(rows), bool)
        for level in self.tiler.levels if len(rows) else ():
            is_near |= ~(np.abs(level.offsets(points[rows])[0]) > reach)
        for axis, edges in enumerate(self.planes):
            is_near |= (np.abs(points[rows, axis, None] - edges) <= reach).any(axis=1)
        rows, points = rows[is_near], points.copy()
        if len(rows):
            steps = np.random.default_rng(0).standard_normal((DIRECTIONS, len(self.axes)))
            tried = points[rows, None] + reach * steps / np.linalg.norm(steps, axis=1, keepdims=True)
            tried = np.clip(tried, self.box[:, 0], self.box[:, 1])
            points[rows] = tried[np.arange(len(rows)), (self.labels(tried) >= 0).argmax(axis=1)]
        return points

    def contains(self, points: Array) -> Array:
        """The boundary included."""
        return self.labels(self.drawn_in(points)) >= 0

    def spread(self, count: int) -> Array:
        """Points inside, about evenly, and the same at each call."""
        positions, weights = self.whole[0].pieces.rule(NODES[len(self.axes)])
        chosen = np.random.default_rng(0).choice(weights.size, count, p=weights.ravel() / weights.sum())
        return positions.reshape(weights.size, -1)[chosen]

    @cached_property
    def _tiles(self) -> dict[bytes, Array]:
        return {}

    def _tiled(self, low: Array, high: Array, free: list[int]) -> tuple[Array, Array, Array]:
        """The nodes of the boxes' pieces, the box of each, and the levels that cross each box."""
        crosses = self.tiler.crossings(low, high) if len(low) else np.zeros((0, 0), bool)
        cut, whole = np.flatnonzero(crosses.any(axis=1)), np.flatnonzero(~crosses.any(axis=1))
        keys = {box: low[box].tobytes() + high[box].tobytes() for box in cut}
        if len(self._tiles) > MAX_REMEMBERED:
            self._tiles.clear()
        if new := list({key: box for box, key in keys.items() if key not in self._tiles}.values()):
            self._tiles.update(zip((keys[box] for box in new), self.tiler.tile(low[new], high[new], crosses[new])))
        parts = [self._tiles[key] for key in keys.values()]
        nodes = np.concatenate([box_nodes(low[whole], high[whole], free, lobatto(NODES[len(self.axes)])), *parts])
        return nodes, np.r_[whole, cut.repeat([len(part) for part in parts])], crosses

    def solids(self, low: Array, high: Array) -> tuple[Solids, Facets]:
        """And the boundaries and interfaces within the boxes, seen from the inside, or from the lower region."""
        nodes, owners, crosses = self._tiled(low, high, list(range(len(self.axes))))
        pieces = Pieces(nodes, len(self.axes))
        labels = self.labels(pieces.centres)
        is_mixed = np.bincount(owners, labels != labels[np.unique(owners, return_index=True)[1]][owners]) > 0
        is_inside, is_cut = labels >= 0, is_mixed[owners]
        solids = Solids(pieces[is_inside], owners[is_inside], labels[is_inside], ~is_cut[is_inside])
        return solids, self._within(pieces[is_inside & is_cut], owners[is_inside & is_cut], low, high, crosses)

    def _within(self, pieces: Pieces, owners: Array, low: Array, high: Array, crosses: Array) -> Facets:
        (faces, outwards), thinnest = pieces.faces(), self.tiler.thinnest
        owners, centres = np.tile(owners, 2 * pieces.dimension), faces.centres
        levels, normals = np.full(len(faces), FLAT), np.zeros_like(centres)
        for index in np.flatnonzero(crosses[owners].any(axis=0)).tolist():
            rows = np.flatnonzero(crosses[owners, index])
            distances, own = self.tiler.levels[index].offsets(centres[rows])
            is_on = (np.abs(distances) <= thinnest) & (levels[rows] == FLAT)
            levels[rows[is_on]], normals[rows[is_on]] = index, own[is_on]
        normals *= np.sign((normals * outwards).sum(axis=1, keepdims=True))
        behind, ahead = (self.labels(centres + sign * 2 * thinnest * normals) for sign in (-1, 1))
        gaps = np.minimum(centres - low[owners], high[owners] - centres).min(axis=1)
        is_kept = (behind >= 0) & ((ahead < 0) | (ahead > behind)) & (gaps > thinnest)
        facets = Facets(faces.nodes, owners, behind, ahead, normals, levels, np.full(len(faces), INNER))[is_kept]
        extents = np.ptp(facets.nodes, axis=1).max(axis=1)
        return facets[(extents > thinnest) & (facets.pieces.measures > thinnest * extents ** (len(self.axes) - 2))]

    def across(self, low: Array, high: Array, axis: int, sign: int = 1) -> Facets:
        """The pieces of boxes that are flat along an axis, facing up it or down it."""
        nodes, owners, _ = self._tiled(low, high, [each for each in range(len(self.axes)) if each != axis])
        directions = np.tile(sign * np.eye(len(self.axes))[axis], (len(nodes), 1))
        centres, step = near_middle(nodes, len(self.axes) - 1), 2 * self.tiler.thinnest * directions
        sides = np.where(low[owners, axis] == self.box[axis, int(sign > 0)], 2 * axis + (sign > 0), INNER)
        labels = self.labels(centres - step), self.labels(centres + step)
        return Facets(nodes, owners, *labels, directions, np.full(len(nodes), FLAT), sides)

    def boundary(self, low: Array, high: Array, within: Facets) -> Facets:
        """All of it, given boxes that cover the shape and the facets within them."""
        parts = [within[within.ahead < 0]]
        for axis, sign in product(range(len(self.axes)), (-1, 1)):
            first, last = low.copy(), high.copy()
            first[:, axis] = last[:, axis] = (high if sign > 0 else low)[:, axis]
            faces = self.across(first, last, axis, sign)
            parts.append(faces[(faces.behind >= 0) & ((faces.ahead < 0) | (faces.sides != INNER))])
        joined = Facets.joined(parts)
        is_named = (joined.ahead < 0) & ~np.isin(joined.sides, list(map(self._side_number, self.held)))
        return replace(joined, sides=np.where(is_named, INNER, joined.sides))

    def _side_number(self, place: Place) -> int:
        axis = self.axes.index(place.axis)
        return 2 * axis + int(place.position == self.box[axis, 1])

    def lies_on(self, boundary: Facets, place: Place) -> Array:
        if place.is_named:
            return (boundary.sides == INNER) & (boundary.ahead == ~int(place.position))
        return boundary.sides == self._side_number(place)

    @cached_property
    def whole(self) -> tuple[Solids, Facets, Facets]:
        """On the cells between the planes: the inside, the boundary, and the curved interfaces."""
        solids, within = self.solids(*self.cells)
        return solids, self.boundary(*self.cells, within), within[within.ahead >= 0]

    def onto(self, facets: Facets, positions: Array) -> tuple[Array, Array]:
        """Positions on the facets' maps moved onto the surfaces themselves, and the normals there."""
        positions, normals = positions.copy(), facets.directions[:, None].repeat(positions.shape[1], axis=1)
        for index in np.unique(facets.levels[facets.levels != FLAT]):
            rows, level = facets.levels == index, self.tiler.levels[index]
            for _ in range(len(self.axes)):  # Newton's steps: maps in more dimensions are rougher
                distances, own = level.offsets(positions[rows])
                positions[rows] -= np.nan_to_num(distances[..., None] * own, posinf=0, neginf=0)
            agreement = (level.gradient(facets.pieces.centres[rows]) * facets.directions[rows]).sum(axis=1)
            normals[rows] = np.where(np.isfinite(own), np.sign(agreement)[:, None, None] * own, normals[rows])
        return positions, normals

    def rule_on(self, facets: Facets, count: int) -> tuple[Array, Array, Array]:
        """Positions, weights and normals."""
        positions, weights = facets.pieces.rule(count)
        positions, normals = self.onto(facets, positions)
        return positions, weights, normals
