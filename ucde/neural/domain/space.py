"""The axes along which a PDE's patches lie: its variables, then its uncertain parameters in standard units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.cut_cover import CutCover, fitted_to
from ucde.neural.domain.mesh import Mesh
from ucde.neural.focus import Focus, from_standard
from ucde.problems.breaks import jumps
from ucde.problems.problem import Box, Problem

TAIL = 0.4  # a parameter's z counts as exp(-TAIL z²): a little more in the tails than its density, as moments need


def time_axis(problem: Problem) -> int | None:
    """An axis with all its conditions at one end. Of several, the one that is extrapolated."""
    one_sided = [axis for axis in range(len(problem.variables)) if problem.origin(axis) is not None]
    return min(one_sided, key=lambda axis: problem.extent[axis] == problem.domain[axis], default=None)


def reachable(problem: Problem, box: Box) -> Box:
    """The part of a box in which the conditions determine the solution: a PDE's only grows forwards in time."""
    if problem.is_ode:
        return box
    ends, time = list(problem.domain), time_axis(problem)
    if time is not None:
        low, high = problem.domain[time]
        ends[time] = (low, box[time][1]) if problem.origin(time) == low else (box[time][0], high)
    return tuple(ends)


@dataclass(frozen=True, eq=False)
class Space:
    problem: Problem
    focus: Focus
    cuts_time: bool = False  # within a slab

    @property
    def variables(self) -> int:
        return len(self.problem.variables)

    @cached_property
    def box(self) -> np.ndarray:
        """As (axes, 2)."""
        return np.array([*self.problem.domain, *((-self.focus.reach, self.focus.reach) for _ in self.problem.priors)])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.ptp(self.box, axis=1)

    @cached_property
    def time(self) -> int | None:
        return time_axis(self.problem)

    @cached_property
    def duration(self) -> tuple[float, float]:
        """Where time starts and where it ends, which may be lower."""
        assert self.time is not None
        low, high = self.problem.domain[self.time]
        return (low, high) if self.problem.origin(self.time) == low else (high, low)

    @property
    def direction(self) -> int:
        return 1 if self.duration[0] < self.duration[1] else -1

    @cached_property
    def is_spatial(self) -> np.ndarray:
        """For each axis, whether it is another than time."""
        return np.arange(len(self.box)) != self.time

    @cached_property
    def is_split(self) -> np.ndarray:
        """For each axis, whether patches are split along it. If not, the whole slab is."""
        return self.is_spatial | self.cuts_time

    def inputs(self, positions: np.ndarray) -> np.ndarray:
        """Rows of positions as the problem's inputs."""
        if not self.problem.priors:
            return positions
        standard = self.focus.centre + positions[:, self.variables :] @ self.focus.factor.T
        return np.hstack([positions[:, : self.variables], from_standard(self.problem, standard)])

    def positions(self, inputs: np.ndarray) -> np.ndarray:
        if not self.problem.priors:
            return inputs
        values = zip(self.problem.priors.values(), inputs[:, self.variables :].T)
        standard = np.column_stack([prior.to_standard(column) for prior, column in values])
        return np.hstack([inputs[:, : self.variables], np.nan_to_num(self.focus.whitened(standard), nan=np.inf)])

    def importance(self, positions: np.ndarray) -> np.ndarray:
        return np.exp(-TAIL * np.square(positions[..., self.variables :]).sum(axis=-1))

    def first_mesh(self, rng: np.random.Generator | None = None) -> Mesh:
        """Cut where the problem has a step or a kink, and so that no patch meets itself across a periodic end.

        With `rng` each axis is cut at random too, so that the members of an ensemble differ.
        """
        problem, edges = self.problem, list(self.box)
        for axis in (axis for axis in range(self.variables) if axis != self.time):
            edges[axis] = np.union1d(edges[axis], jumps(problem, axis, *problem.domain[axis]))
            if problem.geometry:
                edges[axis] = problem.geometry.planes[problem.space.index(axis)]
            if rng:
                edges[axis] = np.union1d(edges[axis], self.box[axis, 0] + self.lengths[axis] * rng.uniform(0.2, 0.8))
            if len(edges[axis]) == 2 and any(len(c.places) > 1 for c in problem.conditions_on(axis)):
                edges[axis] = np.insert(edges[axis], 1, edges[axis].mean())
        return fitted_to(Mesh.through(edges), problem.geometry) if problem.geometry else Mesh.through(edges)

    def cover(self, mesh: Mesh) -> Cover:
        return CutCover(mesh, self.problem.geometry) if self.problem.geometry else Cover(mesh)
