"""One solve on one mesh, and what a method must offer to have its error measured."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ucde.filters.path import Path
from ucde.marginals import Array


class Process(Protocol):
    """A Gaussian process about the mean, over `times`, which are the variable times `direction`."""

    times: Array
    direction: float

    def std(self, points: Array, shift: int) -> Array: ...

    def deviations(self, points: Array, shift: int, count: int, seed: list[int]) -> Array: ...


@dataclass
class Spread:
    """Processes that follow each other from a start outwards. Each inherits the error in which the last one ended."""

    pieces: list[Process]
    shifts: Array

    def _each(self, points: Array) -> list[tuple[int, Array, Array, int]]:
        """For each piece and shift: the points that it adds to, and where it is read for them."""
        parts = []
        for index, piece in enumerate(self.pieces):
            along = points * piece.direction
            if (reached := np.flatnonzero(along >= piece.times[0])).size:
                clipped = np.minimum(along[reached], piece.times[-1]) * piece.direction
                parts += [(index, reached, clipped, shift) for shift in np.unique(self.shifts).tolist()]
        return parts

    def std(self, points: Array) -> Array:
        variances = np.zeros((len(points), len(self.shifts)))
        for index, reached, clipped, shift in self._each(points):
            places, copies = np.unique(clipped, return_inverse=True)
            std = self.pieces[index].std(places, shift)[copies, : len(self.shifts)]
            variances[reached] += std**2 * (self.shifts == shift)
        return np.sqrt(variances)

    def deviations(self, points: Array, count: int, seed: int, derivative: int = 0) -> Array:
        """What a piece hands on is level, so it adds nothing to a derivative."""
        total = np.zeros((count, len(points), len(self.shifts)))
        for index, reached, clipped, shift in self._each(points):
            part = self.pieces[index].deviations(clipped, shift + derivative, count, [seed, index])
            if derivative:
                part *= (clipped == points[reached])[:, None]
            total[:, reached] += part[..., : len(self.shifts)] * (self.shifts == shift)
        return total


@dataclass
class Attempt:
    path: Path
    spread: Spread | None  # None if it is left to `Method.repeat`
    recipe: dict  # plain data from which the method repeats this attempt on the path's mesh
    tolerance: float = np.inf  # of the steps
    quiet: Array | bool = False  # unknowns that showed no size of their own at the start
    is_finest: bool = False  # whether rounding leaves nothing to gain from shorter steps


class Method(Protocol):
    evaluations: int  # of the equations, so far

    def first(self, tolerance: float) -> Attempt: ...

    def finer(self, attempt: Attempt, gain: float) -> Attempt:
        """Another attempt with shorter steps everywhere, and about `gain` times the error."""

    def repeat(self, path: Path, recipe: dict) -> Spread: ...
