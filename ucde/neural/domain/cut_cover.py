"""Patches on a shape, or in several regions: one for each region that a leaf of the mesh holds a part of."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, reduce
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.polynomial import legendre

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.quadrature import Points, by_pair, gauss_points
from ucde.problems.problem import Relation
from ucde.problems.shapes.checks import holds_on
from ucde.problems.shapes.geometry import Facets, Geometry
from ucde.problems.symbols import Place

THINNING = np.array(
    [0.35, 0.5, 0.75, 1.0]
)  # shares of a patch's points along an axis, of which a small piece takes fewer
RIDGE = 1e-13  # under a Gram matrix of modes that are orthonormal on the whole box
MOST_PIECES = {2: (6, 8), 3: (30, 2)}  # by dimension: in a leaf of the first mesh, and the rounds of splitting for it


class CutCover(Cover):
    """A cut patch spans the bounding box of its part. Time and parameters are never cut."""

    def __init__(self, mesh: Mesh, geometry: Geometry) -> None:
        self.mesh, self.geometry, self.axes = mesh, geometry, list(geometry.axes)
        self.others = [axis for axis in range(mesh.low.shape[1]) if axis not in self.axes]
        self.solids, self._within = geometry.solids(mesh.low[:, self.axes], mesh.high[:, self.axes])
        pairs = np.column_stack([self.solids.owners, self.solids.regions])
        pairs, self._firsts, self._owners = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        self.leaves, self.regions = pairs.T
        self.is_cut = ~self.solids.is_whole[self._firsts]
        self.low, self.high = mesh.low[self.leaves], mesh.high[self.leaves]
        for ends, extreme, start in ((self.low, np.minimum, np.inf), (self.high, np.maximum, -np.inf)):
            own = np.full((len(self), len(self.axes)), start)
            extreme.at(own, self._owners, extreme.reduce(self.solids.pieces.nodes, axis=1))
            ends[:, self.axes] = np.where(self.is_cut[:, None], own, ends[:, self.axes])
        self._known: dict[Any, Any] = {}  # what depends on space alone, for all slabs

    def _once(self, key: Any, work: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def spanning(self, axis: int, ends: tuple[float, float]) -> Self:
        moved = copy(self)
        vars(moved).pop("half_widths", None)
        moved.mesh, moved.low, moved.high = self.mesh.spanning(axis, ends), self.low.copy(), self.high.copy()
        moved.low[:, axis], moved.high[:, axis] = sorted(ends)
        return moved

    @property
    def centres(self) -> np.ndarray:
        centres = super().centres
        centres[:, self.axes] = self.solids.pieces.centres[self._firsts]
        return centres

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The regions that occur, and a number for each patch that rises as they do."""
        regions, ranks = np.unique(self.regions, return_inverse=True)
        return regions, self.leaves * len(regions) + ranks

    def _patches(self, leaves: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of these leaves and regions, or others nearby, and whether each is the right one."""
        regions, numbers = self._numbers
        patches = numbers.searchsorted(leaves * len(regions) + regions[:-1].searchsorted(labels)).clip(
            max=len(self) - 1
        )
        return patches, (self.leaves[patches] == leaves) & (self.regions[patches] == labels)

    def locate(self, positions: np.ndarray) -> np.ndarray:
        """Outside the shape, any patch."""
        geometry, positions = self.geometry, positions.copy()
        # A point on a face belongs to the leaf above it, and so must be judged there.
        inner = np.minimum(
            positions[:, self.axes] + geometry.tiler.thinnest, geometry.box[:, 1] - geometry.tiler.thinnest
        )
        positions[:, self.axes] = geometry.drawn_in(inner)
        labels = geometry.labels(positions[:, self.axes])
        patches, is_found = self._patches(self.mesh.locate(positions), labels)
        for row in np.flatnonzero(~is_found & (labels >= 0)):  # in a sliver that was too thin to keep
            gaps = np.maximum(self.low - positions[row], positions[row] - self.high).max(axis=1)
            patches[row] = gaps.argmin()
        return patches

    def _extruded(
        self, on_space: Points, count: int, ends: tuple[np.ndarray, np.ndarray] | None = None, side: Place | None = None
    ) -> Points:
        """Along time and the parameters: between the `ends` or those of the patches, and only at a `side` of time."""
        if not self.others:
            return on_space
        patches = on_space.patches
        low, high = (part[:, self.others] for part in ends or (self.low[patches[0]], self.high[patches[0]]))
        flat = self.others.index(side.axis) if side else None
        if side:
            low[:, flat] = high[:, flat] = side.position
        along, weights = (
            (low[:, None], np.ones((len(low), 1)))
            if side and low.shape[1] == 1
            else gauss_points(low, high, count, flat)
        )

        def joined(spatial: np.ndarray, other: np.ndarray) -> np.ndarray:
            whole = np.empty((*spatial.shape[:2], other.shape[1], self.low.shape[1]))
            whole[..., self.axes], whole[..., self.others] = spatial[:, :, None], other[:, None]
            return whole.reshape(len(whole), -1, whole.shape[-1])

        return Points(
            patches,
            tuple(joined(each, along) for each in on_space.positions),
            (on_space.weights[:, :, None] * weights[:, None]).reshape(len(low), -1),
            flat=side.axis if side else on_space.flat,
            is_cut=True,
            normals=None if on_space.normals is None else joined(on_space.normals, 0 * along),
        )

    def _parts(self, count: int, is_exact: bool = False) -> list[Points]:
        """The insides of the cut patches, in space."""

        def work() -> Iterator[Points]:
            chosen = np.flatnonzero(self.is_cut[self._owners])
            pieces, owners = self.solids.pieces[chosen], self._owners[chosen]
            shares = pieces.measures / np.bincount(owners, pieces.measures)[owners] if not is_exact else 1 + 0 * owners
            for rows, own in _by_count(shares, pieces.dimension, count):
                positions, weights = pieces[rows].rule(own)
                volumes = (2 * self.half_widths[owners[rows]][:, self.axes]).prod(axis=1, keepdims=True)
                yield Points((owners[rows],), (positions,), weights / volumes, is_cut=True)

        return self._once((count, is_exact), lambda: list(work()))

    def insides(self, count: int, is_exact: bool = False) -> list[Points]:
        whole = [points[~self.is_cut] for points in super().insides(count) if not self.is_cut.all()]
        return whole + [self._extruded(points, count) for points in self._parts(count, is_exact)]

    def _on_facets(
        self, facets: Facets, patches: tuple[np.ndarray, ...], count: int, flat: int | None = None
    ) -> Iterator[tuple[np.ndarray, Points]]:
        """In space. A face across the whole of the smaller patch has the weight one."""
        widths = [2 * self.half_widths[own][:, self.axes] for own in patches]
        per_area = np.max([each / each.prod(axis=1, keepdims=True) for each in widths], axis=0)
        shares = facets.pieces.measures * (np.abs(facets.directions) * per_area).sum(axis=1)
        for rows, own in _by_count(shares, len(self.axes) - 1, count):
            positions, weights, normals = self.geometry.rule_on(facets[rows], own)
            weights = weights * (np.abs(normals) * per_area[rows, None]).sum(axis=-1)
            owners = tuple(each[rows] for each in patches)
            yield rows, Points(owners, (positions,) * len(owners), weights, flat=flat, is_cut=True, normals=normals)

    def faces(self, axis: int, count: int, is_periodic: bool = False) -> list[Points]:
        mesh, column = self.mesh, self.axes.index(axis)
        ends = (mesh.high[:, axis].max(), mesh.low[:, axis].min()) if is_periodic else ()
        first, second, low, high = mesh.facing(axis, *ends)
        low[:, axis] = high[:, axis] = mesh.high[first, axis]
        is_whole = np.isin(np.arange(len(mesh)), self.leaves[~self.is_cut])
        is_plain = is_whole[first] & is_whole[second]
        plain = [self.leaves.searchsorted(leaves[is_plain]) for leaves in (first, second)]
        whole, found = self._between(axis, count, plain[0], plain[1], low[is_plain], high[is_plain]), []
        chosen = np.flatnonzero(~is_plain & np.isin(first, self.leaves) & np.isin(second, self.leaves))
        facets = self.geometry.across(low[chosen][:, self.axes], high[chosen][:, self.axes], column)
        pairs, centres = chosen[facets.owners], facets.pieces.centres.copy()
        centres[:, column] = mesh.low[second[pairs], axis] + 2 * self.geometry.tiler.thinnest
        (below, is_below), (above, is_above) = (
            self._patches(first[pairs], facets.behind),
            self._patches(second[pairs], self.geometry.labels(centres)),
        )
        is_kept = is_below & is_above
        for rows, points in self._on_facets(facets[is_kept], (below[is_kept], above[is_kept]), count, axis):
            own = pairs[is_kept][rows]
            points = self._extruded(points, count, (low[own], high[own]))
            beyond = points.positions[1].copy()
            beyond[..., axis] = mesh.low[second[own], axis, None]
            found.append(Points(points.patches, (points.positions[0], beyond), points.weights, flat=axis, is_cut=True))
        return [whole, *by_pair(found)]

    def interfaces(self, count: int) -> list[Points]:
        facets = self._within[self._within.ahead >= 0]
        (first, is_first), (second, is_second) = (
            self._patches(facets.owners, each) for each in (facets.behind, facets.ahead)
        )
        is_kept = is_first & is_second
        sets = self._on_facets(facets[is_kept], (first[is_kept], second[is_kept]), count)
        return [self._extruded(points, count) for _, points in sets]

    def _holding(self, condition: Relation) -> tuple[Facets, np.ndarray]:
        """The facets on which a condition holds, and their patches."""
        corners = self.mesh.low[:, self.axes], self.mesh.high[:, self.axes]
        boundary = self._once("boundary", lambda: self.geometry.boundary(*corners, self._within))
        patches, is_found = self._patches(boundary.owners, boundary.behind)
        is_kept = is_found & holds_on(self.geometry, boundary, condition)
        return boundary[is_kept], patches[is_kept]

    def leaves_under(self, condition: Relation) -> np.ndarray:
        if condition.places[0].axis in self.others:
            return super().leaves_under(condition)
        return np.unique(self.leaves[self._holding(condition)[1]])

    def boundary(self, condition: Relation, count: int) -> list[Points]:
        place = condition.places[0]
        if len(condition.places) > 1 or place.axis in self.others:
            return super().boundary(condition, count)
        facets, patches = self._holding(condition)
        sets = self._on_facets(facets, (patches,), count, None if place.is_named else place.axis)
        return [self._extruded(points, count) for _, points in sets]

    def side(self, place: Place, count: int) -> list[Points]:
        """Of time."""
        whole = [points[~self.is_cut[points.patches[0]]] for points in super().side(place, count)]
        is_there = (self.low[:, place.axis] == place.position) | (self.high[:, place.axis] == place.position)
        parts = (points[is_there[points.patches[0]]] for points in self._parts(count))
        return whole + [self._extruded(points, count, side=place) for points in parts if len(points)]

    def even_where_cut(self, wavenumbers: np.ndarray) -> np.ndarray:
        """Its modes say little of directions in space, so a cut patch is split to be square."""
        cut, even = np.ix_(self.is_cut, np.array(self.axes)), wavenumbers.copy()
        widths = self.half_widths[cut]
        even[cut] = wavenumbers[cut].sum(axis=1, keepdims=True) * widths / widths.sum(axis=1, keepdims=True)
        return even

    def norms(self, exponents: np.ndarray) -> np.ndarray:
        degree = int(exponents.max())

        def work() -> np.ndarray:
            powers, index = np.unique(exponents[:, self.axes], axis=0, return_inverse=True)
            cut, scales = np.flatnonzero(self.is_cut), np.sqrt(2 * np.arange(degree + 1) + 1)
            grams = np.zeros((len(cut), len(powers), len(powers)))
            for points in self._parts(degree + 2):
                patches = points.patches[0]
                local = (points.positions[0] - self.low[patches][:, None, self.axes]) / self.half_widths[patches][
                    :, None, self.axes
                ] - 1
                along = legendre.legvander(local, degree) * scales
                along[..., 0, :] *= np.sqrt(points.weights)[..., None]
                for row, values in zip(cut.searchsorted(patches), np.moveaxis(along, 1, -1).copy()):
                    table = reduce(np.multiply, (values[axis, own] for axis, own in enumerate(powers.T)))
                    grams[row] += table @ table.T
            rest = exponents[:, self.others]
            grams = grams[:, index[:, None], index] * (rest[:, None] == rest).all(axis=-1)
            ridges = RIDGE * np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(len(exponents))
            return np.linalg.cholesky(grams + ridges).mT

        return self._once(("norms", degree), work)


def _by_count(shares: np.ndarray, dimension: int, count: int) -> Iterator[tuple[np.ndarray, int]]:
    """Groups of pieces, and their points along each axis. Together the pieces of a patch have more than a whole one."""
    grades = THINNING[:-1].searchsorted(1.1 * shares ** (1 / dimension)).clip(min=dimension < 3)
    for grade in np.unique(grades):
        yield np.flatnonzero(grades == grade), ceil(THINNING[grade] * count)


def fitted_to(mesh: Mesh, geometry: Geometry) -> Mesh:
    """Split where a leaf holds so much of the boundary that one patch could not serve it."""
    axes, (most, rounds) = list(geometry.axes), MOST_PIECES[len(geometry.axes)]
    for _ in range(rounds):
        solids, _ = geometry.solids(mesh.low[:, axes], mesh.high[:, axes])
        is_crowded = np.bincount(solids.owners[~solids.is_whole], minlength=len(mesh)) > most
        if not is_crowded.any():
            break
        along, widths = np.zeros(mesh.low.shape, bool), (mesh.high - mesh.low)[:, axes]
        along[:, axes] = is_crowded[:, None] & (widths > widths.max(axis=1, keepdims=True) / 2**0.5)
        mesh = mesh.split(along)
    return mesh
