"""What the Gauss-Markov solver returns. With the default calibration, its marginals need no compiled code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ucde.errors import InputError
from ucde.filters.path import Path, locate
from ucde.marginals import Array, Normal
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.settings.solve import SolveSettings

if TYPE_CHECKING:
    from ucde.filters.attempt import Spread

ROUNDING = 4 * np.finfo(float).eps


@dataclass(eq=False)
class FilterPosterior(Posterior):
    """The solution at one value of the parameters."""

    kind: ClassVar[str] = "filter"
    problem: Problem
    parameters: Array
    settings: SolveSettings
    path: Path
    recipe: dict[str, Any]
    band: tuple[Array, Array] | None  # a mesh and the measured deviation on it; None for the smoother's own
    make_spread: Callable[[], "Spread"] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.problem.variables

    @cached_property
    def spread(self) -> "Spread":
        """The smoother's process. Its covariances are too large to keep, so the filter runs again on the same mesh."""
        if self.make_spread is not None:
            return self.make_spread()
        from ucde.filters.solver import Solver

        return Solver(self.problem, self.settings).repeat(self.parameters, self.path, self.recipe)

    def mean(self, points: Array, derivative: int = 0) -> Array:
        """The mean or one of its derivatives at values of the variable, as (points, unknowns)."""
        return self.path(np.ravel(points), derivative)

    def marginals(self, points: Array) -> Normal:
        positions = points[:, 0]
        mean = self.path(positions)
        if self.band is None:
            std = self.spread.std(positions)
        else:
            mesh, levels = self.band
            steps, fractions = locate(mesh, positions)
            std = levels[steps] * (1 - fractions[:, None]) + levels[steps + 1] * fractions[:, None]
        std = np.where(self._is_prescribed(positions), 0.0, std + ROUNDING * np.abs(mean))
        std[self._is_outside(positions)] = np.inf
        return Normal(mean, std)

    def _is_outside(self, positions: Array) -> Array:
        low, high = self.path.mesh[[0, -1]]
        slack = ROUNDING * max(abs(low), abs(high))
        return (positions < low - slack) | (positions > high + slack)

    def _is_prescribed(self, positions: Array) -> Array:
        mask = np.zeros((len(positions), len(self.problem.unknowns)), bool)
        for position, unknowns in prescribed_values(self.problem).items():
            mask[np.ix_(positions == position, unknowns)] = True
        return mask

    def draws(self, points: Array, count: int, seed: int) -> Array:
        """The smoother's sample paths, scaled at each point to the calibrated deviation."""
        positions, marginals = points[:, 0], self.marginals(points)
        if self._is_outside(positions).any():
            low, high = self.path.mesh[[0, -1]]
            raise InputError(f"points: the solution is known on [{low:g}, {high:g}] only; widen it with `extrapolate`")
        own = self.spread.std(positions)
        with np.errstate(invalid="ignore", divide="ignore"):
            shapes = np.where(own > 0, self.spread.deviations(positions, count, seed) / own, 0.0)
            return marginals.mean + shapes * marginals.std

    def state(self) -> State:
        return {
            "parameters": self.parameters,
            "settings": self.settings.model_dump(),
            "path": [self.path.mesh, self.path.units, self.path.states],
            "recipe": self.recipe,
            "band": self.band,
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        settings, band = SolveSettings.of(state["settings"]), state["band"] and tuple(state["band"])
        return cls(problem, state["parameters"], settings, Path(*state["path"]), state["recipe"], band)


@lru_cache(maxsize=16)
def prescribed_values(problem: Problem) -> dict[float, list[int]]:
    """The unknowns whose value a condition gives outright, by position."""
    found: dict[float, list[int]] = {}
    for condition in problem.conditions:
        term = condition.terms[0]
        if len(condition.terms) == 1 and term.orders == (0,) and term.at is not None:
            found.setdefault(term.at.position, []).append(term.unknown)
    return found
