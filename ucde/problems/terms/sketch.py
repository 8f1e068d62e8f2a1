"""A rough curve at which a two-point problem's iteration starts. Unlike a `guess`, it is no part of the solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ucde.problems.symbols import Term

if TYPE_CHECKING:
    from scipy.interpolate import CubicSpline

GRADE = 0.3  # how fast the local length may grow with the distance from a layer
SHORTEST = 1e-4  # of the domain
FEWEST_PIECES = 8


@dataclass(frozen=True)
class Sketch:
    """A spline through about one point for each length over which the unknowns turn."""

    spline: "CubicSpline"

    @classmethod
    def of(cls, x: np.ndarray, curves: np.ndarray, leading: int) -> "Sketch":
        """`curves` are (unknowns, points), and the `leading` ones place the points."""
        from scipy.interpolate import CubicSpline  # slow to import, and few problems have a sketch

        sizes = np.abs(curves[:leading]).max(axis=1, keepdims=True)
        distance = _distance(x, curves[:leading] / np.maximum(sizes, SHORTEST**2 * sizes.max()))
        marks = np.linspace(0, distance[-1], max(int(distance[-1]), FEWEST_PIECES) + 1)
        chosen = np.unique(distance.searchsorted(marks).clip(max=len(x) - 1))
        return cls(CubicSpline(x[chosen], curves[:, chosen], axis=1))

    @property
    def stops(self) -> np.ndarray:
        return self.spline.x[2:-2:2]

    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """The terms' unknowns as (terms, points), level beyond the ends."""
        return self.spline(points[:, 0].clip(*self.spline.x[[0, -1]]))[[term.unknown for term in terms]]


def _distance(x: np.ndarray, units: np.ndarray) -> np.ndarray:
    """From the first point, counted in the lengths over which the curves turn."""
    slopes = np.gradient(units, x, axis=1)
    turns = np.hypot(slopes, np.sqrt(np.abs(np.gradient(slopes, x, axis=1)))).max(axis=0)
    lengths = graded(x, 1 / np.clip(turns, 1 / np.ptp(x), 1 / (SHORTEST * np.ptp(x))))
    return np.r_[0, np.cumsum(np.diff(x) * 2 / (lengths[1:] + lengths[:-1]))]


def graded(positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The largest lengths below these that grow by at most `GRADE` per unit of distance."""
    slope = GRADE * (positions - positions[0])
    rising = np.minimum.accumulate(lengths - slope) + slope
    return np.minimum.accumulate((rising + slope)[::-1])[::-1] - slope
