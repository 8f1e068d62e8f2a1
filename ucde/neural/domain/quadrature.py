"""Points with weights on parts of patches: their insides, the faces between them, and the boundary."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import legendre


@dataclass(frozen=True)
class Points:
    """The same number of points on each of some pieces. A piece belongs to one patch, or lies between two."""

    patches: tuple[np.ndarray, ...]  # for each side, (pieces,)
    positions: tuple[np.ndarray, ...]  # for each side, (pieces, points, axes). They differ across a periodic end
    weights: np.ndarray  # (pieces, points). Those of a patch's whole inside, or whole face, sum to one
    fills_patches: bool = False  # they are each patch's own Gauss points
    flat: int | None = None  # the axis along which the pieces have no extent
    is_alike: bool = False  # they lie in the same way in each of their patches
    is_cut: bool = False  # by a shape or an interface
    normals: np.ndarray | None = None  # out of the first side, as the positions

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, pieces: np.ndarray) -> "Points":
        patches, positions = (tuple(side[pieces] for side in sides) for sides in (self.patches, self.positions))
        normals = None if self.normals is None else self.normals[pieces]
        return replace(self, patches=patches, positions=positions, weights=self.weights[pieces], normals=normals)


def by_pair(sets: list[Points]) -> list[Points]:
    """All the pieces between two patches as one, padded with points of no weight. Pairs of like size stay together."""
    if not sets:
        return []
    pairs = np.hstack([np.repeat(each.patches, each.weights.shape[1], axis=1) for each in sets])
    positions = np.hstack([np.reshape(each.positions, (2, each.weights.size, -1)) for each in sets])
    weights = np.concatenate([each.weights.ravel() for each in sets])
    pairs, index, counts = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
    order, starts, grades = np.argsort(index, kind="stable"), np.cumsum(counts) - counts, np.log2(counts).round()
    joined = []
    for chosen in (grades == grade for grade in np.unique(grades)):
        slots = np.arange(counts[chosen].max())
        rows = order[starts[chosen, None] + slots % counts[chosen, None]]
        own = weights[rows] * (slots < counts[chosen, None])
        joined.append(
            replace(sets[0], patches=tuple(pairs[:, chosen]), positions=tuple(positions[:, rows]), weights=own)
        )
    return joined


@cache
def gauss_grid(axes: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (points, axes) in the cube from -1 to 1, and weights that sum to one."""
    nodes, weights = legendre.leggauss(count)
    index = np.indices((count,) * axes).reshape(axes, count**axes).T
    return nodes[index], (weights[index] / 2).prod(axis=1)


def gauss_points(low: np.ndarray, high: np.ndarray, count: int, flat: int | None = None) -> tuple[np.ndarray, ...]:
    """In boxes (boxes, axes) that may be flat along one axis: positions, and weights that sum to one in each."""
    nodes, weights = gauss_grid(low.shape[1] - (flat is not None), count)
    if flat is not None:
        nodes = np.insert(nodes, flat, 0, axis=1)
    return (low + high)[:, None] / 2 + (high - low)[:, None] / 2 * nodes, np.tile(weights, (len(low), 1))
