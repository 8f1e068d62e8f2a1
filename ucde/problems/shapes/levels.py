"""Level sets, whose zeros hold every boundary and interface. Points are (..., axes), and boxes (boxes, axes)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from ucde.problems.compiled import compile_expressions, evaluate
from ucde.problems.intervals import Array
from ucde.problems.narrow import Formula

Function = Callable[[Array], Array]
TOUCHING = 1e-11  # of a level's range on a box: a sign change this shallow is rounding
MAX_SECANTS = 60


@dataclass(frozen=True)
class Survey:
    """A level on some boxes. Its derivative times half a box's width lies within `slope` ± `slack`."""

    crosses: Array  # (boxes,)
    slope: Array  # (boxes, axes)
    slack: Array


class Level(ABC):
    @abstractmethod
    def at(self, points: Array) -> Array: ...

    @abstractmethod
    def gradient(self, points: Array) -> Array: ...

    @abstractmethod
    def over(self, low: Array, high: Array) -> Survey: ...

    def offsets(self, points: Array) -> tuple[Array, Array]:
        """The signed distance from the zeros, to first order, and the unit normal."""
        with np.errstate(all="ignore"):
            gradient = self.gradient(points)
            steepness = np.linalg.norm(gradient, axis=-1)
            return self.at(points) / steepness, gradient / steepness[..., None]


class Curve(Level):
    def __init__(self, expression: sympy.Expr, variables: Sequence[sympy.Symbol]) -> None:
        self.formula, self.function = Formula(expression, variables), compile_expressions([expression], variables)
        self.slopes = [expression.diff(variable) for variable in variables]

    def at(self, points: Array) -> Array:
        return self.function(*(points[..., axis] for axis in range(points.shape[-1])))[0]

    def gradient(self, points: Array) -> Array:
        return evaluate(self.slopes, self.formula.variables, list(np.moveaxis(points, -1, 0)))

    def over(self, low: Array, high: Array) -> Survey:
        margin = TOUCHING * (high - low)  # a kink on the box's own face does not count
        bound = self.formula.over((low + margin).T, (high - margin).T)
        depth = TOUCHING * np.nan_to_num(bound.width, posinf=0)
        return Survey((bound.low < -depth) & (bound.high > depth), bound.slope.T, bound.slack.T)


class Edge(Level):
    """The line through a polygon's edge, in the first two axes. It counts only in boxes that the edge comes near."""

    def __init__(self, ends: Array, axes: int) -> None:
        self.start, self.low, self.high = np.pad(ends[0], (0, axes - 2)), ends.min(axis=0), ends.max(axis=0)
        run, rise = ends[1] - ends[0]
        self.normal = np.pad([rise, -run], (0, axes - 2)) / np.hypot(run, rise)

    def at(self, points: Array) -> Array:
        return (points - self.start) @ self.normal

    def gradient(self, points: Array) -> Array:
        return np.broadcast_to(self.normal, points.shape)

    def over(self, low: Array, high: Array) -> Survey:
        slope, margin = self.normal * (high - low) / 2, TOUCHING * (self.high - self.low).max()
        is_near = ((low[:, :2] <= self.high + margin) & (self.low - margin <= high[:, :2])).all(axis=1)
        crosses = np.abs(self.at((low + high) / 2)) < (1 - TOUCHING) * np.abs(slope).sum(axis=1)
        return Survey(is_near & crosses, slope, np.zeros_like(slope))


def moved(points: Array, axis: int, position: Array | float) -> Array:
    points = points.copy()
    points[..., axis] = position
    return points


def root_along(function: Function, points: Array, axis: int, low: Array | float, high: Array | float) -> Array:
    """The zero on the line through each point, by the method of Anderson and Björck, or the end that is nearer one."""
    a, b = (np.full(points.shape[:-1], end) for end in (low, high))
    at_a, at_b = function(moved(points, axis, a)), function(moved(points, axis, b))
    roots, is_bracketed = np.where(np.abs(at_a) < np.abs(at_b), a, b), at_a * at_b < 0
    points, a, b, at_a, at_b = (array[is_bracketed] for array in (points, a, b, at_a, at_b))
    rounding = 2 * np.spacing(np.maximum(np.abs(a), np.abs(b)))
    for _ in range(MAX_SECANTS if len(a) else 0):
        step = np.where(at_b == at_a, 0, at_b * (b - a) / (at_b - at_a))
        if not (np.abs(step) > rounding).any():
            break
        points[:, axis] = b - step
        at_new = function(points)
        stays, shrink = at_new * at_b > 0, 1 - at_new / at_b
        a, at_a = np.where(stays, a, b), np.where(stays, at_a * np.where(shrink > 0, shrink, 0.5), at_b)
        b, at_b = b - step, at_new
    roots[is_bracketed] = b
    return roots
