"""Boxes that tile a box, as the leaves of a tree of cuts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Mesh:
    """Leaves are in the tree's order. Cut i parts the subtree that ends with leaf i from the one that follows."""

    low: np.ndarray  # (leaves, axes)
    high: np.ndarray
    depth: np.ndarray  # of each cut
    axis: np.ndarray
    is_fixed: np.ndarray  # whether a cut must stay

    @classmethod
    def through(cls, edges: Sequence[np.ndarray]) -> Self:
        """The grid with these edges along each axis, as a balanced tree."""
        lows, highs, cuts = [], [], []

        def add(parts: list[np.ndarray], depth: int) -> None:
            axis = int(np.argmax([len(part) for part in parts]))
            if len(parts[axis]) == 2:
                lows.append([part[0] for part in parts])
                highs.append([part[1] for part in parts])
                return
            middle = len(parts[axis]) // 2
            add([*parts[:axis], parts[axis][: middle + 1], *parts[axis + 1 :]], depth + 1)
            cuts.append((depth, axis))
            add([*parts[:axis], parts[axis][middle:], *parts[axis + 1 :]], depth + 1)

        add(list(edges), 0)
        depth, axis = np.array(cuts, dtype=int).reshape(-1, 2).T
        return cls(np.array(lows, float), np.array(highs, float), depth, axis, np.ones(len(cuts), bool))

    def __len__(self) -> int:
        return len(self.low)

    def spanning(self, axis: int, ends: Sequence[float]) -> Self:
        """Moved and stretched along an axis that no cut crosses."""
        low, high = self.low.copy(), self.high.copy()
        low[:, axis], high[:, axis] = sorted(ends)
        return replace(self, low=low, high=high)

    def repeats(self, other: "Mesh", axis: int) -> bool:
        """Whether it is the other one moved along an axis, but for rounding."""
        if len(self) != len(other):
            return False
        gaps = np.vstack([self.low - other.low, self.high - other.high])
        rounding = 1e-11 * (self.high - self.low)[:, axis].min() + 4 * np.spacing(np.abs(self.high[:, axis]).max())
        return not np.delete(gaps, axis, axis=1).any() and bool(np.ptp(gaps[:, axis]) <= rounding)

    def split(self, along: np.ndarray) -> Self:
        """Each leaf halved along the axes that are true in its row."""
        mesh = self
        for axis in np.flatnonzero(along.any(axis=0)):
            chosen = np.flatnonzero(along[:, axis])
            counts = 1 + along[:, axis]
            low, high, along = (np.repeat(array, counts, axis=0) for array in (mesh.low, mesh.high, along))
            firsts = chosen + np.arange(len(chosen))
            high[firsts, axis] = low[firsts + 1, axis] = (low[firsts, axis] + high[firsts, axis]) / 2
            around = np.r_[-1, mesh.depth, -1]
            depth = np.insert(mesh.depth, chosen, np.maximum(around[chosen], around[chosen + 1]) + 1)
            mesh = type(self)(low, high, depth, np.insert(mesh.axis, chosen, axis), np.insert(mesh.is_fixed, chosen, 0))
        return mesh

    @property
    def twins(self) -> np.ndarray:
        """The cuts that part two leaves and may be undone."""
        around = np.r_[-1, self.depth, -1]
        return np.flatnonzero((self.depth > around[:-2]) & (self.depth > around[2:]) & ~self.is_fixed)

    def merged(self, cuts: np.ndarray) -> Self:
        low, high = np.delete(self.low, cuts + 1, axis=0), np.delete(self.high, cuts, axis=0)
        return type(self)(low, high, *(np.delete(array, cuts) for array in (self.depth, self.axis, self.is_fixed)))

    def cut_between(self, first: int, last: int) -> int:
        """The first cut of the subtree with these leaves."""
        return first + int(self.depth[first:last].argmin())

    @cached_property
    def _children(self) -> tuple[int, np.ndarray]:
        """The root, and each cut's two children. Leaf i is written ~i."""
        children = np.empty((len(self.depth), 2), dtype=int)

        def subtree(first: int, last: int) -> int:
            if first == last:
                return ~first
            cut = self.cut_between(first, last)
            children[cut] = subtree(first, cut), subtree(cut + 1, last)
            return cut

        return subtree(0, len(self) - 1), children

    def locate(self, points: np.ndarray) -> np.ndarray:
        """The leaf that holds each point, or is next to it."""
        root, children = self._children
        nodes = np.full(len(points), root)
        while len(rows := np.flatnonzero(nodes >= 0)):
            cuts = nodes[rows]
            is_above = points[rows, self.axis[cuts]] >= self.high[cuts, self.axis[cuts]]
            nodes[rows] = children[cuts, is_above.astype(int)]
        return ~nodes

    def facing(self, axis: int, below: float | None = None, above: float | None = None) -> tuple[np.ndarray, ...]:
        """Pairs of leaves that meet across an axis: anywhere, or the first ending and the second starting as given."""
        if below is None:
            first, second = np.nonzero(self.high[:, None, axis] == self.low[:, axis])
        else:
            first, second = np.nonzero((self.high[:, None, axis] == below) & (self.low[:, axis] == above))
        low, high = np.maximum(self.low[first], self.low[second]), np.minimum(self.high[first], self.high[second])
        do_overlap = np.delete(low < high, axis, axis=1).all(axis=1)
        return first[do_overlap], second[do_overlap], low[do_overlap], high[do_overlap]
