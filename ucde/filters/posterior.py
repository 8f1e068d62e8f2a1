"""What the Gauss-Markov solver returns. With the default calibration, its marginals need no compiled code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ucde.errors import InputError
from ucde.filters.path import Path, locate, terms_on
from ucde.functions import Functions
from ucde.marginals import Array, Normal
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.settings.solve import SolveSettings
from ucde.signed_error import SignedError, error_scores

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
    check: Path | None = None  # the finer solve that the band was measured against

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

    def functions(self, count: int, seed: int) -> Functions:
        """The default band's draws follow the difference from the finer solve. Any other's are the smoother's own."""
        scores = error_scores(count, len(self.problem.unknowns), seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            if not count:
                return self.known(points, terms)[None]
            mean = self.derivatives(points, terms)
            if self.band is not None:
                errors = self._signed_error.draws(points, terms, scores)
            else:
                errors = self._smoother_draws(points[:, 0], terms, count, seed)
            errors[:, self._is_outside(points[:, 0])] = np.nan
            return np.concatenate([[mean], mean + errors])

        return Functions(derivatives, [self.path.mesh], self.parameters[None])

    def known(self, points: Array, terms: Sequence[Term]) -> Array:
        """`derivatives`, and NaN where the solution does not reach."""
        return np.where(self._is_outside(points), np.nan, self.derivatives(points, terms))

    def derivatives(self, points: Array, terms: Sequence[Term]) -> Array:
        """Of the mean, as (points, terms)."""
        orders = self.problem.orders[:, 0]
        for term in terms:  # the filter holds an unknown of a lower order as a derivative of another
            shift = orders.max() - orders[term.unknown] if self.settings.scheme == "filter" else 0
            if term.orders[0] + shift >= self.path.states.shape[1]:
                name = self.problem.describe_term(term)
                raise InputError(f"the solution holds no {name}; raise `order`, or write it with lower derivatives")
        return terms_on(self.path, points[:, 0], terms).T

    @cached_property
    def _signed_error(self) -> SignedError:
        check = self.check
        if check is None:  # a run from before the check was saved
            from ucde.filters.solver import Solver

            check = Solver(self.problem, self.settings)(self.parameters).check
        assert check is not None

        def difference(points: Array, terms: Sequence[Term]) -> Array:
            return (terms_on(check, points[:, 0], terms) - terms_on(self.path, points[:, 0], terms)).T

        mesh = np.unique(check.mesh)

        def deviation(points: Array) -> Array:
            """It falls to zero over the step beside a prescribed value, so that no draw jumps there."""
            std = self.marginals(points).std
            for position, unknowns in prescribed_values(self.problem).items():
                std[:, unknowns] *= np.minimum(
                    np.abs(points - position) / np.interp(position, mesh, np.gradient(mesh)), 1
                )
            return std

        return SignedError(difference, deviation, [mesh])

    def _smoother_draws(self, positions: Array, terms: Sequence[Term], count: int, seed: int) -> Array:
        by_order = {n: self.spread.deviations(positions, count, seed, n) for n in {term.orders[0] for term in terms}}
        if 0 in by_order:
            by_order[0][:, self._is_prescribed(positions)] = 0
        return np.stack([by_order[term.orders[0]][..., term.unknown] for term in terms], axis=-1)

    def sample(self, points: Any, count: int = 1, seed: int = 0) -> Array:
        if self._is_outside(self.as_points(points)).any():
            low, high = self.path.mesh[[0, -1]]
            raise InputError(f"points: the solution is known on [{low:g}, {high:g}] only; widen it with `extrapolate`")
        return super().sample(points, count, seed)

    def state(self) -> State:
        return {
            "parameters": self.parameters,
            "settings": self.settings.model_dump(),
            "path": [self.path.mesh, self.path.units, self.path.states],
            "recipe": self.recipe,
            "band": self.band,
            "check": self.check and [self.check.mesh, self.check.units, self.check.states],
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        settings, band = SolveSettings.of(state["settings"]), state["band"] and tuple(state["band"])
        check = Path(*state["check"]) if state.get("check") else None
        return cls(problem, state["parameters"], settings, Path(*state["path"]), state["recipe"], band, check=check)


@lru_cache(maxsize=16)
def prescribed_values(problem: Problem) -> dict[float, list[int]]:
    """The unknowns whose value a condition gives outright, by position."""
    found: dict[float, list[int]] = {}
    for condition in problem.conditions:
        term = condition.terms[0]
        if len(condition.terms) == 1 and term.orders == (0,) and term.at is not None:
            found.setdefault(term.at.position, []).append(term.unknown)
    return found
