"""The first stage's result: windows that tile the domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ucde.neural.focus import Focus
from ucde.neural.model import Model
from ucde.neural.models.building import saved_network
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import Enforcement, Window
from ucde.posterior import State
from ucde.problems.crossings import Crossings, has_crossings
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term


@dataclass(frozen=True, eq=False)
class Solution(Model):
    """Each window comes after its `previous`. All have the same network, and the outermost ones extrapolate."""

    windows: tuple[Window, ...]

    @property
    def plan(self) -> Enforcement:
        return self.windows[0].plan

    @property
    def focus(self) -> Focus:
        return self.windows[0].focus

    @property
    def device(self) -> torch.device:
        return self.windows[0].weights.device

    @cached_property
    def _by_position(self) -> tuple[np.ndarray, np.ndarray]:
        lows = np.array([min(w.origin[0], w.origin[0] + w.length[0]) for w in self.windows])
        order = np.argsort(lows)
        return order, lows[order][1:]

    @property
    def joins(self) -> np.ndarray:
        """Where windows meet along the first axis, in order."""
        return self._by_position[1]

    def owners(self, points: np.ndarray) -> np.ndarray:
        order, joins = self._by_position
        return order[np.searchsorted(joins, points[:, 0], side="right")]

    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (terms, points)."""
        result = np.empty((len(terms), len(points)))
        for index, rows in self.split(points):
            result[:, rows] = self.windows[index].evaluate(points[rows], terms)
        return result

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
            "shares_ramps": first.shares_ramps,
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
            window = Window(
                plan, origin, length, focus, scales, previous, network, torch.tensor(weights, device=device)
            )
            windows.append(replace(window, shares_ramps=state.get("shares_ramps", True)))
        return cls(tuple(windows))
