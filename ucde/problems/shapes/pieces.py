"""Curved cells, each the image of a cube under a polynomial map, and Gauss rules on them."""

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev, legendre

from ucde.problems.intervals import Array

NODES = {2: 13, 3: 7}  # along each axis of a map, by the dimension of space


@cache
def lobatto(count: int) -> Array:
    return np.sin(np.pi / 2 * np.linspace(-1, 1, count))


@cache
def _to_series(count: int) -> Array:
    return np.linalg.inv(chebyshev.chebvander(lobatto(count), count - 1))


@cache
def _interpolation(count: int, positions: tuple[float, ...], derivative: int = 0) -> Array:
    return chebyshev.chebval(np.array(positions), chebyshev.chebder(_to_series(count), derivative)).T


def near_middle(at_nodes: Array, dimension: int) -> Array:
    """Of values (pieces, nodes, ...). The middle itself is where symmetry makes a boundary touch another."""
    count = round(at_nodes.shape[1] ** (1 / dimension))
    return at_nodes[
        :, np.ravel_multi_index([count // 2 - 1 + 2 * (axis == 1) for axis in range(dimension)], (count,) * dimension)
    ]


def box_nodes(low: Array, high: Array, free: list[int], reference: Array) -> Array:
    """Boxes (boxes, axes) at a grid of `reference` positions along their `free` axes, as (boxes, points, axes)."""
    shares = np.zeros((len(reference) ** len(free), low.shape[1]))
    shares[:, free] = (reference[np.indices((len(reference),) * len(free)).reshape(len(free), -1).T] + 1) / 2
    return low[:, None] + (high - low)[:, None] * shares


@dataclass(frozen=True, eq=False)
class Pieces:
    nodes: Array  # (pieces, nodes, axes): the maps' values on a grid of Lobatto's points
    dimension: int  # of the cube

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, chosen: Array) -> "Pieces":
        return Pieces(self.nodes[chosen], self.dimension)

    @property
    def count(self) -> int:
        return NODES[self.nodes.shape[-1]]

    @property
    def grid(self) -> Array:
        return self.nodes.reshape(len(self), *(self.count,) * self.dimension, self.nodes.shape[-1])

    @property
    def centres(self) -> Array:
        return near_middle(self.nodes, self.dimension)

    def _mapped(self, matrices: list[Array]) -> Array:
        """Of the offsets from the centres, which keeps small pieces exact."""
        values = self.grid - self.centres.reshape(len(self), *(1,) * self.dimension, self.nodes.shape[-1])
        for axis, matrix in enumerate(matrices, 1):
            values = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
        return values.reshape(len(self), np.prod(values.shape[1:-1], dtype=int), values.shape[-1])

    def at(self, reference: Array) -> Array:
        """On the grid of these positions between -1 and 1."""
        return self.centres[:, None] + self._mapped([_interpolation(self.count, tuple(reference))] * self.dimension)

    def rule(self, count: int) -> tuple[Array, Array]:
        """Positions (pieces, points, axes), and weights that sum to each piece's length, area or volume."""
        reference, weights = legendre.leggauss(count)
        matrices = [_interpolation(self.count, tuple(reference), order) for order in (0, 1)]
        axes = range(self.dimension)
        tangents = [self._mapped([matrices[axis == along] for axis in axes]) for along in axes]
        if self.dimension == self.nodes.shape[-1]:
            density = np.abs(np.linalg.det(np.stack(tangents, axis=-1)))
        else:
            density = np.linalg.norm(reduce(np.cross, tangents), axis=-1)
        return self.at(reference), density * np.prod(np.meshgrid(*[weights] * self.dimension), axis=0).ravel()

    @cached_property
    def measures(self) -> Array:
        return self.rule(self.count // 2)[1].sum(axis=1)

    @property
    def roughness(self) -> Array:
        """How far each map may be off along each axis, from its two highest coefficients."""
        tails = (np.tensordot(_to_series(self.count)[-2:], self.grid, (1, axis + 1)) for axis in range(self.dimension))
        return np.max([np.abs(tail).max(axis=(0, *range(2, tail.ndim - 1))) for tail in tails], axis=0)

    def halved(self) -> "Pieces":
        """Along every axis of the cube. The parts of one piece stay together."""
        halves = [_interpolation(self.count, tuple((lobatto(self.count) + end) / 2)) for end in (-1, 1)]
        parts = [self.centres[:, None] + self._mapped(list(each)) for each in product(halves, repeat=self.dimension)]
        return Pieces(np.stack(parts, axis=1).reshape(-1, *self.nodes.shape[1:]), self.dimension)

    def faces(self) -> tuple["Pieces", Array]:
        """Every face of every piece, and a direction in which its centre leads out of that piece."""
        shape = (-1, self.count ** (self.dimension - 1), self.nodes.shape[-1])
        outer, inner = (
            np.concatenate(
                [self.grid.take(layer, axis + 1).reshape(shape) for axis in range(self.dimension) for layer in ends]
            )
            for ends in ((0, -1), (1, -2))
        )
        return Pieces(outer, self.dimension - 1), near_middle(outer - inner, self.dimension - 1)
