"""A polygon's corners: whether they make one, and which points it holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ucde.errors import InputError

MAX_CORNERS = 2_000


@dataclass(frozen=True, eq=False)
class Polygon:
    corners: np.ndarray  # (corners, 2)

    @classmethod
    def through(cls, corners: np.ndarray, where: str) -> Self:
        """A corner that repeats the next one, as the last often does the first, is left out."""
        if len(corners) > MAX_CORNERS + 1:
            raise InputError(f"{where}: the polygon has {len(corners):,} corners; the limit is {MAX_CORNERS:,}")
        corners = corners[(corners != np.roll(corners, -1, axis=0)).any(axis=1)]
        if len(corners) < 3:
            raise InputError(f"{where}: a polygon needs three different corners")
        if crossing := _first_crossing(corners):
            first, second = ("({:g}, {:g})".format(*corners[edge]) for edge in crossing)
            raise InputError(
                f"{where}: the polygon crosses itself, in the edges that start at {first} and {second}; "
                "list the corners in their order around it"
            )
        return cls(corners)

    @property
    def edges(self) -> np.ndarray:
        """As (edges, start and end, 2)."""
        return np.stack([self.corners, np.roll(self.corners, -1, axis=0)], axis=1)

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """By the parity of the edges to a point's right."""
        is_inside = np.zeros(np.shape(x), bool)
        for (x0, y0), (x1, y1) in self.edges:
            if y0 != y1:
                is_inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        return is_inside


def _first_crossing(corners: np.ndarray) -> tuple[int, int] | None:
    """Two edges that meet elsewhere than at a shared corner."""
    ends = np.roll(corners, -1, axis=0)
    steps = ends - corners

    def side(points: np.ndarray) -> np.ndarray:
        offsets = points[None] - corners[:, None]
        return np.sign(steps[:, None, 0] * offsets[..., 1] - steps[:, None, 1] * offsets[..., 0])

    of_start, of_end = side(corners), side(ends)
    straddles = of_start * of_end <= 0
    low, high = np.minimum(corners, ends), np.maximum(corners, ends)
    reaches = (low[:, None] <= high[None]).all(axis=-1)
    follows = np.roll(np.eye(len(corners), dtype=bool), 1, axis=1)
    meets = straddles & straddles.T & reaches & reaches.T & ~(follows | follows.T)
    turns_back = follows & (of_end == 0) & (steps @ steps.T < 0)
    found = np.argwhere(np.triu(meets, 1) | turns_back)
    return (int(found[0, 0]), int(found[0, 1])) if len(found) else None
