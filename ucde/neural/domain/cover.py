"""The patches that cover a box, and the points on them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.quadrature import Points, gauss_points
from ucde.problems.problem import Relation
from ucde.problems.symbols import Place

COMMON = 3  # pieces of one shape


class Cover:
    """Patch k lies in the mesh's leaf `leaves[k]`, and its own coordinates span `low[k]` to `high[k]`."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.leaves, self.low, self.high = mesh, np.arange(len(mesh)), mesh.low, mesh.high
        self.is_cut = np.zeros(len(mesh), bool)  # by a shape or an interface

    def __len__(self) -> int:
        return len(self.leaves)

    @cached_property
    def half_widths(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @property
    def centres(self) -> np.ndarray:
        """A point well inside each patch."""
        return (self.low + self.high) / 2

    @property
    def leaf_widths(self) -> np.ndarray:
        """Of the box that each patch lies in. A cut patch is narrower."""
        return (self.mesh.high - self.mesh.low)[self.leaves]

    @property
    def shares(self) -> np.ndarray:
        """Each patch's box over the whole mesh's."""
        return (2 * self.half_widths / (self.mesh.high[-1] - self.mesh.low[0])).prod(axis=1)

    @property
    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The low and high corners of the leaves that hold a patch."""
        leaves = np.unique(self.leaves)
        return self.mesh.low[leaves], self.mesh.high[leaves]

    def local(self, patches: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """`patches` broadcasts against the positions' leading axes."""
        return (positions - self.low[patches]) / self.half_widths[patches] - 1

    def locate(self, positions: np.ndarray) -> np.ndarray:
        return self.mesh.locate(positions)

    def span(self, axis: int) -> tuple[float, float]:
        return self.mesh.low[0, axis], self.mesh.high[-1, axis]

    def spanning(self, axis: int, ends: tuple[float, float]) -> "Cover":
        return Cover(self.mesh.spanning(axis, ends))

    def insides(self, count: int, is_exact: bool = False) -> list[Points]:
        """Unless `is_exact`, small pieces of a cut patch have too few points for an accurate integral."""
        positions, weights = gauss_points(self.low, self.high, count)
        return [Points((np.arange(len(self)),), (positions,), weights, fills_patches=True)]

    def faces(self, axis: int, count: int, is_periodic: bool = False) -> list[Points]:
        """Between neighbours along an axis. With `is_periodic`, between its high end and its low end."""
        ends = (self.mesh.high[:, axis].max(), self.mesh.low[:, axis].min()) if is_periodic else ()
        first, second, low, high = self.mesh.facing(axis, *ends)
        low[:, axis] = high[:, axis] = self.mesh.high[first, axis]
        return [self._between(axis, count, first, second, low, high)]

    def _between(
        self, axis: int, count: int, first: np.ndarray, second: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Points:
        """Two whole patches each, on the faces with these corners."""
        positions, weights = gauss_points(low, high, count, axis)
        beyond = positions.copy()
        beyond[..., axis] = self.low[second, axis, None]
        boxes = (high - low, 2 * self.half_widths[first], 2 * self.half_widths[second])
        shared, *own = (np.delete(widths, axis, axis=1).prod(axis=1) for widths in boxes)
        return Points((first, second), (positions, beyond), weights * (shared / np.minimum(*own))[:, None], flat=axis)

    def interfaces(self, count: int) -> list[Points]:
        """Between the patches of one leaf."""
        return []

    def boundary(self, condition: Relation, count: int) -> list[Points]:
        """Where a condition holds."""
        place, *others = condition.places
        return self.faces(place.axis, count, is_periodic=True) if others else self.side(place, count)

    def leaves_under(self, condition: Relation) -> np.ndarray:
        place = condition.places[0]
        is_there = (self.mesh.low[:, place.axis] == place.position) | (self.mesh.high[:, place.axis] == place.position)
        return np.intersect1d(np.flatnonzero(is_there), self.leaves)

    def side(self, place: Place, count: int) -> list[Points]:
        axis = place.axis
        patches = np.flatnonzero((self.low[:, axis] == place.position) | (self.high[:, axis] == place.position))
        low, high = self.low[patches], self.high[patches]
        low[:, axis] = high[:, axis] = place.position
        positions, weights = gauss_points(low, high, count, axis)
        return [Points((patches,), (positions,), weights, flat=axis)]

    def even_where_cut(self, wavenumbers: np.ndarray) -> np.ndarray:
        return wavenumbers

    def norms(self, exponents: np.ndarray) -> np.ndarray:
        """For each cut patch, from coefficients of these polynomials to those of ones that are orthonormal on it."""
        return np.empty((0, len(exponents), len(exponents)))

    def shapes(self, points: Points) -> np.ndarray:
        """A number for each piece, the same for those that lie alike in their patches."""
        corners = [self.local(own[:, None], x[:, [0, -1]]) for own, x in zip(points.patches, points.positions)]
        return np.unique(np.hstack(corners).round(12).reshape(len(points), -1), axis=0, return_inverse=True)[1]

    def by_shape(self, points: Points) -> list[Points]:
        """The common shapes each by themselves, and then the rest."""
        if points.fills_patches or points.is_cut or not len(points):
            return [points]
        shapes = self.shapes(points)
        groups = np.where(np.bincount(shapes)[shapes] >= COMMON, shapes, -1)
        return [replace(points[groups == group], is_alike=group >= 0) for group in np.unique(groups)]
