"""Where a two-point problem's units and points go: evenly, in distance counted in the solution's local lengths."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ucde.neural.context import Context
from ucde.neural.domain.sampling import towards_ends
from ucde.neural.error.cells import gauss
from ucde.neural.error.grid import GridEstimate
from ucde.neural.optimizers.objective import Collocation
from ucde.neural.relations import at_points
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.problems.breaks import jumps, pulses
from ucde.problems.problem import Problem
from ucde.problems.terms.sketch import graded

BROAD_UNITS = 12  # span the whole domain, for the smooth part of the solution
UNITS_PER_TURN = 5.0  # how many neighbours a unit's turn spans
POINTS_PER_UNIT = 2


@dataclass(frozen=True)
class Layout:
    positions: np.ndarray
    lengths: np.ndarray  # over which the solution turns, at each position
    breaks: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Layout":
        """Before anything is solved, only the forcing and the guess show short lengths."""
        low, high = problem.domain[0]
        breaks = np.union1d(jumps(problem, 0, low, high), pulses(problem, 0, low, high))
        positions, gaps = np.union1d(np.linspace(low, high, 65), breaks), np.diff(np.r_[low, breaks, high])
        lengths = np.where(np.isin(positions, breaks), np.interp(positions, np.r_[low, breaks], gaps), gaps.max())
        for guess in problem.guess.values():
            values, bends = at_points(problem, [guess, guess.diff(*problem.variable_symbols, 2)], positions[:, None])
            with np.errstate(all="ignore"):
                turns = np.sqrt(np.ptp(values) / np.abs(bends))
            lengths = np.where((turns > 0) & (turns < lengths), turns, lengths)
        return cls(positions, graded(positions, lengths), breaks)

    @cached_property
    def distance(self) -> np.ndarray:
        return np.r_[0, np.cumsum(np.diff(self.positions) * 2 / (self.lengths[1:] + self.lengths[:-1]))]

    def following(self, solution: Solution, estimate: GridEstimate) -> "Layout":
        """The solution's error shows the layers that it has missed. A length at most doubles from round to round."""
        (low, high), (nodes,) = self.positions[[0, -1]], estimate.grid
        inner = (low < nodes) & (nodes < high)
        nodes = nodes[inner]
        curves = np.nan_to_num(solution.values(nodes[:, None]).T + estimate.error[:, inner], posinf=0, neginf=0)
        curves /= np.maximum(np.ptp(curves, axis=1, keepdims=True), 1e-300)
        slopes = np.gradient(curves, nodes, axis=1)
        bends = np.abs(np.gradient(slopes, nodes, axis=1))
        # A kink is sharp although the curve hardly moves: there the slope changes by much of itself.
        kinks = bends / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300) / 2
        positions, rates = np.r_[low, nodes, high], np.maximum(np.sqrt(bends), kinks).max(axis=0)
        needed = 1 / np.maximum(np.interp(positions, nodes, rates), 1 / (high - low))
        lengths = np.minimum(needed, 2 * np.interp(positions, self.positions, self.lengths))
        return Layout(positions, graded(positions, lengths), self.breaks)

    def collocation(self, context: Context, window: Window) -> Collocation:
        scheme, count = gauss(3), context.settings.collocation.points or POINTS_PER_UNIT * window.network.widths[1]
        even = np.linspace(0, 1, count // len(scheme.nodes) + 1)
        spread = np.interp(self.distance[-1] * (even + towards_ends(even)) / 2, self.distance, self.positions)
        edges = np.union1d(spread, self.breaks)
        points, shares = scheme.points(edges)[:, None], (np.diff(edges)[:, None] * scheme.weights).ravel()
        side = points[:1], np.full(1, context.settings.transform.weight)
        return Collocation(points, shares / shares.sum(), (side,) * len(window.soft_conditions))

    def with_units(self, context: Context, window: Window, width: int) -> Window:
        rng, distance = context.rng, self.distance
        inputs = 2 * (self.positions - window.origin[0]) / window.length[0] - 1
        broad = min(BROAD_UNITS, width // 2)
        reach = distance[-1] / (width - broad)
        places = reach * (np.arange(width - broad) + rng.random(width - broad))
        ahead, behind = np.minimum(places + reach, distance[-1]), np.maximum(places - reach, 0)
        spans = np.abs(np.interp(ahead, distance, inputs) - np.interp(behind, distance, inputs))
        centres = np.r_[np.interp(places, distance, inputs), np.linspace(-1.2, 1.2, broad)]
        slopes = np.r_[(ahead - behind) / (UNITS_PER_TURN * spans * reach), np.ones(broad)]
        slopes *= rng.choice([-1, 1], width) * rng.uniform(0.6, 1.4, width)
        return context.with_network(window, [width], centres[:, None], slopes[:, None])
