"""The solution as a function of the uncertain parameters: all that propagation and inference ask of a solver."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ucde.errors import SolveError, UcdeError
from ucde.marginals import Array, Marginals, Normal
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.settings.solve import SolveSettings
from ucde.storage import pack, unpack

if TYPE_CHECKING:
    from ucde.filters.posterior import FilterPosterior
    from ucde.filters.solver import Solver

KEPT_BYTES = 400 * 2**20  # of solutions that are remembered
FEWEST_MEMBERS = 128


class Family(Posterior):
    """A conditional posterior. `values` hold one row of uncertain parameters for each member of the family."""

    failure = "the solution is not finite"  # why the last member that failed did so

    @abstractmethod
    def means(self, points: Array, values: Array) -> Array:
        """As (members, points, unknowns), and NaN where there is no solution."""

    @abstractmethod
    def deviations(self, points: Array, values: Array) -> Array:
        """The solver's own error, in the same shape."""

    @property
    @abstractmethod
    def most_members(self) -> int:
        """How many means a prediction can afford."""

    @property
    @abstractmethod
    def most_anchors(self) -> int | None:
        """How many deviations a prediction can afford, if they cost more than means."""


class Bundle(Family):
    """One network that takes the parameters as inputs."""

    kind = "bundle"

    def __init__(self, network: Posterior) -> None:
        self.network, self.problem, self.report = network, network.problem, network.report

    @property
    def most_members(self) -> int:
        return 2048 if self.problem.is_ode else 512

    @property
    def most_anchors(self) -> int:
        return 24 if self.problem.is_ode else 5

    def marginals(self, points: Array) -> Marginals:
        return self.network.marginals(points)

    def draws(self, points: Array, count: int, seed: int) -> Array:
        return self.network.draws(points, count, seed)

    def means(self, points: Array, values: Array) -> Array:
        means = self.network.first_stage(_pairs(points, values))
        assert means is not None
        return means.reshape(len(values), len(points), -1)

    def deviations(self, points: Array, values: Array) -> Array:
        """A second stage's mean may stray from the first stage, and that counts as error."""
        belief, means = self.marginals(_pairs(points, values)), self.means(points, values)
        return np.hypot(belief.std.reshape(means.shape), belief.mean.reshape(means.shape) - means)

    def state(self) -> State:
        return pack(self.network)

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls(unpack(problem, state))


def _pairs(points: Array, values: Array) -> Array:
    return np.hstack([np.tile(points, (len(values), 1)), np.repeat(values, len(points), axis=0)])


class Solutions(Family):
    """The Gauss-Markov solver, run once for each member."""

    kind = "solutions"
    most_anchors = None

    def __init__(self, problem: Problem, settings: SolveSettings) -> None:
        self.problem, self.settings = problem, settings
        self._kept: dict[bytes, FilterPosterior | None] = {}
        self._bytes = 0

    @cached_property
    def solver(self) -> "Solver":
        from ucde.filters.solver import Solver

        return Solver(self.problem, self.settings)

    @cached_property
    def central(self) -> "FilterPosterior | None":
        try:
            central = self.solver()
        except SolveError as error:
            self.failure = str(error)
            return None
        # An absurd value far out in a prior must not take the time of a thousand others.
        limit = min(self.settings.max_steps, max(20_000, 100 * len(central.path.mesh)))
        self.solver.settings = self.settings.model_copy(update={"max_steps": limit})
        return central

    @property
    def most_members(self) -> int:
        size = self.central.path.states.nbytes if self.central else 1
        return min(max(int(2 ** np.floor(np.log2(KEPT_BYTES / 4 / size))), FEWEST_MEMBERS), 2048)

    def solve(self, values: Array) -> "FilterPosterior":
        """A two-point problem starts from the solution at the priors' medians, so as to stay on its branch."""
        return self.solver(self.problem.parameter_values(values), start=self.central)

    def member(self, values: Array) -> "FilterPosterior | None":
        if (key := values.tobytes()) not in self._kept:
            if self._bytes > KEPT_BYTES:
                self._kept, self._bytes = {}, 0
            try:
                with np.errstate(all="ignore"):
                    solved = self._kept[key] = self.solve(values)
                self._bytes += solved.path.states.nbytes
            except UcdeError as error:
                self._kept[key], self.failure = None, str(error)
        return self._kept[key]

    def means(self, points: Array, values: Array) -> Array:
        result = np.full((len(values), len(points), len(self.problem.unknowns)), np.nan)
        low, high = self.problem.extent[0]
        positions, slack = np.clip(points[:, 0], low, high), 1e-12 * (high - low)
        for row, member in zip(result, map(self.member, values)):
            if member:  # beyond the domain, a solution may end early
                reached = (member.path.mesh[0] - slack <= positions) & (positions <= member.path.mesh[-1] + slack)
                row[reached] = member.mean(positions)[reached]
        return result

    def deviations(self, points: Array, values: Array) -> Array:
        lost = np.full((len(points), len(self.problem.unknowns)), np.inf)
        return np.array([member.marginals(points).std if member else lost for member in map(self.member, values)])

    def _groups(self, points: Array) -> "list[tuple[FilterPosterior, Array]]":
        distinct, index = np.unique(points[:, 1:], axis=0, return_inverse=True)
        groups = []
        for number, values in enumerate(distinct):
            if (member := self.member(values)) is None:
                raise SolveError(f"at {named(self.problem, values)}: {self.failure}")
            groups.append((member, index == number))
        return groups

    def marginals(self, points: Array) -> Normal:
        mean, std = np.empty((2, len(points), len(self.problem.unknowns)))
        for member, rows in self._groups(points):
            belief = member.marginals(points[rows, :1])
            mean[rows], std[rows] = belief.mean, belief.std
        return Normal(mean, std)

    def draws(self, points: Array, count: int, seed: int) -> Array:
        result = np.empty((count, len(points), len(self.problem.unknowns)))
        for member, rows in self._groups(points):
            result[:, rows] = member.draws(points[rows, :1], count, seed)
        return result

    def state(self) -> State:
        return {"settings": self.settings.model_dump()}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls(problem, SolveSettings.of(state["settings"]))


def named(problem: Problem, values: Array) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in zip(problem.priors, values))
