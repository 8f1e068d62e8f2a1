"""The solution as a function of the uncertain parameters: all that propagation and inference ask of a solver."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from ucde.errors import SolveError, UcdeError
from ucde.functions import Functions
from ucde.marginals import Array, Marginals, Normal
from ucde.neural.focus import from_standard
from ucde.posterior import Posterior, State
from ucde.problems.linearity import is_affine
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.settings.solve import SolveSettings
from ucde.storage import pack, unpack

if TYPE_CHECKING:
    from ucde.filters.batches import Batches
    from ucde.filters.posterior import FilterPosterior
    from ucde.filters.solver import Solver

KEPT_BYTES = 400 * 2**20  # of solutions that are remembered
FEWEST_MEMBERS = 128
USUAL_STEPS, FEWEST_SOLVES = 1000, 4000  # beyond the first, fewer solves can be afforded, down to the second
MOST_STOPS = 20_000  # with more points, the filter interpolates faster than steps can stop at each
ROUGH_STEP = 1e-5  # the tolerance of a step in a search
CHECKED_MEMBERS = 16  # that are remembered with their finer solve
MANY_SOLVES, FEW_SOLVES = 400_000, 40_000  # of tens of microseconds each, and of milliseconds


class Family(Posterior):
    """A conditional posterior. `values` hold one row of uncertain parameters for each member of the family."""

    failure = "the solution is not finite"  # why the last member that failed did so

    @abstractmethod
    def means(self, points: Array, values: Array) -> Array:
        """As (members, points, unknowns), and NaN where there is no solution."""

    @abstractmethod
    def deviations(self, points: Array, values: Array) -> Array:
        """The solver's own error, in the same shape."""

    @abstractmethod
    def derivatives(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        """Of the means, as (members, points, terms)."""

    def quick(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        """`derivatives` by the fastest way. The likelihood counts any difference between the two as error."""
        return self.derivatives(points, values, terms)

    def superposed(self, solved: Callable[[Array], Array], values: Array) -> Array:
        """For an affine problem: from the members at the priors' medians, and one deviation away along each."""
        corners = self._corners
        found, weights = solved(corners), (values - corners[0]) / np.diag(corners[1:] - corners[0])
        return found[0] + np.tensordot(weights, found[1:] - found[0], axes=1)

    @cached_property
    def _corners(self) -> Array:
        return from_standard(self.problem, np.eye(len(self.problem.priors) + 1)[:, 1:])

    @cached_property
    def rough(self) -> Self:
        """One whose `quick` need only be good enough to search with."""
        return self

    @cached_property
    def joins(self) -> Sequence[Array]:
        return self.functions(0, 0).joins

    @property
    @abstractmethod
    def most_solves(self) -> int:
        """How many members inference can afford to ask of `quick`."""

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
    most_solves = MANY_SOLVES // 2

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

    def functions(self, count: int, seed: int) -> Functions:
        return self.network.functions(count, seed)

    def derivatives(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        if not any(any(term.orders) for term in terms):
            return self.means(points, values)[..., [term.unknown for term in terms]]
        means = self.network.functions(0, 0).derivatives(pairs(points, values), terms)
        return means.reshape(len(values), len(points), -1)

    def means(self, points: Array, values: Array) -> Array:
        means = self.network.first_stage(pairs(points, values))
        assert means is not None
        return means.reshape(len(values), len(points), -1)

    def deviations(self, points: Array, values: Array) -> Array:
        """A second stage's mean may stray from the first stage, and that counts as error."""
        belief, means = self.marginals(pairs(points, values)), self.means(points, values)
        return np.hypot(belief.std.reshape(means.shape), belief.mean.reshape(means.shape) - means)

    def state(self) -> State:
        return pack(self.network)

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls(unpack(problem, state))


def pairs(points: Array, values: Array) -> Array:
    return np.hstack([np.tile(points, (len(values), 1)), np.repeat(values, len(points), axis=0)])


def by_values(points: Array, axes: int) -> Iterator[tuple[Array, Array]]:
    """Each distinct row of parameters among the points, and which points have it."""
    distinct, index = np.unique(points[:, axes:], axis=0, return_inverse=True)
    return ((values, index.ravel() == number) for number, values in enumerate(distinct))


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
        size = max(self.central.path.states.nbytes if self.central else 1, self._bytes // max(len(self._kept), 1))
        return min(
            max(int(2 ** np.floor(np.log2(KEPT_BYTES / 4 / size))), FEWEST_MEMBERS),
            1024 if self.problem.functions else 2048,
        )

    @cached_property
    def batches(self) -> "Batches | None":
        from ucde.filters.batches import Batches

        return Batches.like(self.solver, self.central) if self.central else None

    @cached_property
    def _superposes(self) -> bool:
        return bool(self.problem.functions) and is_affine(self.problem)

    @property
    def most_solves(self) -> int:
        if self._superposes:
            return MANY_SOLVES
        steps = len(self.central.path.mesh) if self.central else 1
        return max(
            (MANY_SOLVES if self.batches else FEW_SOLVES) * USUAL_STEPS // max(steps, USUAL_STEPS), FEWEST_SOLVES
        )

    @cached_property
    def rough(self) -> Self:
        rough = copy(self)
        if self.batches:
            rough.batches = replace(self.batches, tolerance=max(self.batches.tolerance, ROUGH_STEP))
        return rough

    def quick(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        if self._superposes:
            return self.superposed(lambda corners: self.derivatives(points, corners, terms), values)
        if self.batches is None or len(points) > MOST_STOPS:
            return self.derivatives(points, values, terms)
        found = self.batches(points[:, 0], self.problem.parameter_values(values), terms)
        if (is_lost := np.isnan(found).any(axis=(1, 2))).any():
            found[is_lost] = self.derivatives(points, values[is_lost], terms)
        return found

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
                solved.check = None  # thousands would take too much room, and few are drawn from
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

    def _groups(self, points: Array) -> "list[tuple[FilterPosterior, Array, Array]]":
        groups = []
        for values, rows in by_values(points, 1):
            if (member := self.member(values)) is None:
                raise SolveError(f"at {named(self.problem, values)}: {self.failure}")
            groups.append((member, values, rows))
        return groups

    def marginals(self, points: Array) -> Normal:
        mean, std = np.empty((2, len(points), len(self.problem.unknowns)))
        for member, _, rows in self._groups(points):
            belief = member.marginals(points[rows, :1])
            mean[rows], std[rows] = belief.mean, belief.std
        return Normal(mean, std)

    def derivatives(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        lost = np.full((len(points), len(terms)), np.nan)
        return np.array([member.known(points, terms) if member else lost for member in map(self.member, values)])

    def functions(self, count: int, seed: int) -> Functions:
        @lru_cache(CHECKED_MEMBERS)
        def checked(*values: float) -> Functions:
            return self.solve(np.array(values)).functions(count, seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            result = np.empty((1 + count, len(points), len(terms)))
            for _, values, rows in self._groups(points):
                result[:, rows] = checked(*values).derivatives(points[rows, :1], terms)
            return result

        joins = self.central.path.mesh if self.central else np.array(self.problem.domain[0])
        return Functions(derivatives, [joins], self.problem.parameter_values()[None])

    def state(self) -> State:
        return {"settings": self.settings.model_dump()}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls(problem, SolveSettings.of(state["settings"]))


def named(problem: Problem, values: Array) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in zip(problem.priors, values))
