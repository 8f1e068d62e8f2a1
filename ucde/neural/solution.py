"""The first stage's result: windows that tile the domain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.sampling import box_points
from ucde.neural.focus import Focus
from ucde.neural.models.building import saved_network
from ucde.neural.models.jets import jet_of
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.scaling import rms
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import Window, whole_domain
from ucde.posterior import State
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

FRAME_POINTS = 256


@dataclass(frozen=True, eq=False)
class Solution:
    """Each window comes after its `previous`. All have the same network, and the outermost ones extrapolate."""

    windows: tuple[Window, ...]

    @property
    def problem(self) -> Problem:
        return self.windows[0].problem

    @cached_property
    def _by_position(self) -> tuple[np.ndarray, np.ndarray]:
        lows = np.array([min(w.origin[0], w.origin[0] + w.length[0]) for w in self.windows])
        order = np.argsort(lows)
        return order, lows[order][1:]

    @property
    def joins(self) -> np.ndarray:
        """Where windows meet along the first axis, in order."""
        return self._by_position[1]

    def split(self, points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The index of each window that holds any of the points, and those points' rows."""
        order, joins = self._by_position
        owners = order[np.searchsorted(joins, points[:, 0], side="right")]
        rows = np.argsort(owners, kind="stable")
        for group in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1):
            yield int(owners[group[0]]), group

    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (terms, points)."""
        result = np.empty((len(terms), len(points)))
        for index, rows in self.split(points):
            result[:, rows] = self.windows[index].evaluate(points[rows], terms)
        return result

    def values(self, points: np.ndarray) -> np.ndarray:
        """As (points, unknowns)."""
        return self.evaluate(points, self.windows[0].value_terms).T

    @cached_property
    def _frame(self) -> Window:
        """The whole domain, with outputs scaled by how far this solution is from the starting curve."""
        first = self.windows[0]
        network = TanhNetwork((len(self.problem.inputs), len(first.scales)))
        whole = replace(whole_domain(first.plan, first.focus), network=network, weights=first.weights)
        points = box_points(whole, FRAME_POINTS, np.random.default_rng(0))
        departure = rms(self.values(points).T - whole.lift(points, whole.value_terms))
        return replace(whole, scales=departure) if first.plan.scaling else whole

    def enforced(self, points: np.ndarray) -> Callable[[Callable[[Tensor], Tensor]], Tensor]:
        """Turns any network on the whole domain into values (points, unknowns) that meet the conditions."""
        stencil = self._frame.stencil(points, self._frame.value_terms)

        def values(network: Callable[[Tensor], Tensor]) -> Tensor:
            part = stencil.linear_part(lambda reading: jet_of(network, reading.inputs, reading.streams))
            return (stencil.offset + part).T

        return values

    def crossings(self, edges: np.ndarray, uncertain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where an ODE's solution meets steps and pulses that depend on the unknowns."""

        def curve(x: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
            return self.evaluate(np.column_stack([x, np.tile(uncertain, (len(x), 1))]), terms)

        if not has_crossings(self.problem):
            return np.empty(0), np.empty(0)
        grid = np.interp(np.arange(0, len(edges) - 0.9, 0.25), np.arange(len(edges)), edges)
        found = Crossings(self.problem, curve, grid, self.problem.parameter_values(uncertain))
        return found.switches(), found.pulses()

    def state(self) -> State:
        first, index_of = self.windows[0], {window: index for index, window in enumerate(self.windows)}
        return {
            "transform": first.plan.transform,
            "scaling": first.plan.scaling,
            **first.network.state(first.weights),
            "focus": [first.focus.centre, first.focus.factor],
            "previous": [index_of[window.previous] if window.previous else None for window in self.windows],
            "weights": torch.stack([window.weights for window in self.windows]).cpu().numpy(),
            **{key: np.array([getattr(w, key) for w in self.windows]) for key in ("origin", "length", "scales")},
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State, device: torch.device | str = "cpu") -> "Solution":
        plan, focus = plan_enforcement(problem, state["transform"], state.get("scaling", True)), Focus(*state["focus"])
        network, windows = saved_network(state, torch.tensor(state["weights"][0], device=device)), list[Window]()
        for origin, length, scales, index, weights in zip(
            *(state[key] for key in ("origin", "length", "scales", "previous", "weights"))
        ):
            previous = None if index is None else windows[index]
            if previous and not problem.priors:  # now, in order: later it would recurse through every window
                previous.final_state(np.empty((1, 0)))
            windows.append(
                Window(plan, origin, length, focus, scales, previous, network, torch.tensor(weights, device=device))
            )
        return cls(tuple(windows))
