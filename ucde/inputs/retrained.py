"""The family of `train` where bundles would not do: for an unknown function, and for several experiments."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import torch

from ucde.errors import SolveError
from ucde.functions import Functions, value_terms
from ucde.inputs.family import FEW_SOLVES, FEWEST_MEMBERS, MANY_SOLVES, Family, Solutions, by_values
from ucde.inputs.surface import Surface
from ucde.marginals import Array, Normal
from ucde.neural.focus import Focus, from_standard
from ucde.neural.optimizers.descent import finish
from ucde.neural.patches.fixed import FixedPatches
from ucde.neural.training import FirstStage, default_budget, train_first_stage
from ucde.posterior import Posterior, State
from ucde.problems.linearity import is_affine, is_linear, keeps_operator
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.report import Report
from ucde.settings.solve import SolveSettings
from ucde.settings.train import FirstStageSettings
from ucde.storage import pack, unpack
from ucde.uncertainty.band import ResidualBand
from ucde.uncertainty.residual import ResidualPosterior

PDE_SOLVES = 6000  # of tens of milliseconds each
CHECK_SHARE = 0.1  # of the tolerance, for the networks that members are measured against
MOST_MEMBERS = 1024
KEPT_VALUES = 2**24  # coefficients of all the members that predictions use


class Retrained(Family):
    """Each member is the same patches, with their output layers trained on its own residual.

    A few are trained again from nothing, on patches or windows of their own, and the difference is the error.
    """

    kind = "retrained"
    most_anchors = 4
    failure = "the training did not converge"

    def __init__(self, problem: Problem, settings: FirstStageSettings, focus: Focus, patches: FixedPatches) -> None:
        self.problem, self.settings, self.focus, self.fixed = problem, settings, focus, patches
        self._members: dict[bytes, Array] = {}
        self._checks: dict[bytes, Posterior] = {}
        self.is_affine, self._keeps_operator = is_affine(problem), keeps_operator(problem)
        self._recent = lru_cache(self.most_members)(self._train)

    @classmethod
    def around(cls, problem: Problem, settings: FirstStageSettings, focus: Focus) -> Self:
        assert settings.tolerance is not None
        budget = settings.budget or default_budget(problem, settings)
        patches = FixedPatches.laid_out(
            _drawn(problem, focus, settings.seed), settings.tolerance, budget, settings.seed
        )
        family = cls(problem, settings, focus, patches)
        family.report = Report({"stage1/windows": len(patches.own), "stage1/weights": patches.own[0].size})
        return family

    @property
    def most_members(self) -> int:
        is_quick = self.is_affine or (self.problem.is_ode and is_linear(self.problem.equations))
        return int(np.clip(KEPT_VALUES // self.fixed.own.size, FEWEST_MEMBERS, MOST_MEMBERS // (1 if is_quick else 2)))

    @cached_property
    def _stand_in(self) -> Solutions | None:
        """For sampling an ODE, where it is quicker."""
        is_wanted = self.problem.start is not None and not self.is_affine
        solutions = Solutions(self.problem, SolveSettings()) if is_wanted else None
        return solutions if solutions and solutions.batches else None

    @property
    def most_solves(self) -> int:
        return MANY_SOLVES if self.is_affine or self._stand_in else FEW_SOLVES if self.problem.is_ode else PDE_SOLVES

    def _train(self, key: bytes) -> Array:
        parameters = self.problem.parameter_values(np.frombuffer(key))
        with np.errstate(all="ignore"):
            return self.fixed.retrained(parameters, self._keeps_operator)

    def _member(self, values: Array) -> Array:
        """One that is kept, and saved."""
        if (key := values.tobytes()) not in self._members:
            self._members[key] = self._recent(key)
        return self._members[key]

    def derivatives(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        def solved(rows: Array) -> Array:
            return self.fixed.evaluate(np.array(list(map(self._member, rows))), points, terms)

        if self.is_affine:
            return self.superposed(solved, values)
        if self._surface is None:
            return solved(values)
        standard = np.column_stack(
            [prior.to_standard(each) for prior, each in zip(self.problem.priors.values(), values.T)]
        )
        whitened, parts = (
            self.focus.whitened(standard),
            self.fixed.evaluate(self._surface.coefficients, points, terms),
        )
        result = np.tensordot(self._surface.weights(whitened), parts, axes=1)
        if (is_far := ~(np.linalg.norm(whitened, axis=1) <= self.focus.reach)).any():
            result[is_far] = solved(values[is_far])
        return result

    @cached_property
    def _surface(self) -> Surface | None:
        if self.problem.functions:
            return None
        return Surface.through(lambda row: self._member(from_standard(self.problem, row[None])[0]), self.focus)

    def quick(self, points: Array, values: Array, terms: Sequence[Term]) -> Array:
        if self.is_affine:
            return self.derivatives(points, values, terms)
        if self._stand_in:
            return self._stand_in.quick(points, values, terms)
        return self.fixed.evaluate(np.array([self._recent(row.tobytes()) for row in values]), points, terms)

    def means(self, points: Array, values: Array) -> Array:
        return self.derivatives(points, values, value_terms(self.problem))

    def _check(self, values: Array) -> Posterior:
        if (key := values.tobytes()) not in self._checks:
            assert self.settings.tolerance is not None
            settings = self.settings.model_copy(update={"tolerance": CHECK_SHARE * self.settings.tolerance})
            first: FirstStage = finish(train_first_stage(self.problem.given(values), settings, torch.device("cpu")))
            if first.failure:
                raise SolveError(first.failure)
            self._checks[key] = ResidualPosterior(ResidualBand(first))
        return self._checks[key]

    def deviations(self, points: Array, values: Array) -> Array:
        beliefs = [self._check(row).marginals(points) for row in values]
        return np.array([np.hypot(own.std, own.mean - mean) for own, mean in zip(beliefs, self.means(points, values))])

    def marginals(self, points: Array) -> Normal:
        axes = len(self.problem.variables)
        mean, std = np.empty((2, len(points), len(self.problem.unknowns)))
        for values, rows in by_values(points, axes):
            belief = self._check(values).marginals(points[rows, :axes])
            mean[rows], std[rows] = belief.mean, belief.std
        return Normal(mean, std)

    def functions(self, count: int, seed: int) -> Functions:
        """A draw is a member, plus a normal multiple of its difference from its check, plus the check's own error."""
        axes, scores = len(self.problem.variables), np.random.default_rng([seed, 8]).standard_normal((count, 1, 1))

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            result = np.empty((1 + count, len(points), len(terms)))
            for values, rows in by_values(points, axes):
                result[:, rows] = mean = self.derivatives(points[rows, :axes], values[None], terms)
                if count:
                    draws = self._check(values).functions(count, seed).derivatives(points[rows, :axes], terms)
                    result[1:, rows] += scores * (draws[0] - mean) + draws[1:] - draws[0]
            return result

        return Functions(derivatives, self.fixed.solution.edges(), self.problem.parameter_values()[None])

    def state(self) -> State:
        return {
            "settings": self.settings.model_dump(),
            "patches": self.fixed.solution.state(),
            "focus": [self.focus.centre, self.focus.factor],
            "members": [np.array(list(map(np.frombuffer, self._members))), np.array(list(self._members.values()))],
            "checks": [[np.frombuffer(key), pack(check)] for key, check in self._checks.items()],
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        settings, focus = FirstStageSettings.of(state["settings"]), Focus(*state["focus"])
        patches = FixedPatches.from_state(_drawn(problem, focus, settings.seed), state["patches"])
        family = cls(problem, settings, focus, patches)
        family._members = {values.tobytes(): member for values, member in zip(*state["members"])}
        family._checks = {values.tobytes(): unpack(problem.given(values), own) for values, own in state["checks"]}
        return family


def _drawn(problem: Problem, focus: Focus, seed: int) -> Problem:
    """The one that the patches are laid out for. The mean of a function would have none of its detail."""
    scores = np.random.default_rng([seed, 7]).standard_normal(len(focus.centre))
    return problem.given(from_standard(problem, (focus.centre + focus.factor @ scores)[None])[0])
