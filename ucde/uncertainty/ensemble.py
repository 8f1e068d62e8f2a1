"""The spread of first stages trained from different random starts."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ucde.errors import SolveError
from ucde.functions import Functions, value_terms
from ucde.marginals import Array, Normal
from ucde.neural.model import Model
from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage, saved_model, train_first_stage
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.settings.methods import Ensemble
from ucde.settings.train import TrainSettings
from ucde.uncertainty.joins import norm
from ucde.uncertainty.method import Method
from ucde.uncertainty.regression import second_stream
from ucde.uncertainty.second_stage import joins_of


class EnsemblePosterior(Posterior):
    """The Gaussian process with the members' mean and covariance: so few members have no tails of their own."""

    kind = "ensemble"

    def __init__(self, members: list[Model]) -> None:
        self.members, self.problem = members, members[0].problem

    def first_stage(self, points: Array) -> Array:
        return self.members[0].values(points)

    def _moments(self, points: Array, terms: Sequence[Term]) -> tuple[Array, Array]:
        """The mean, and a factor of the covariance. Members that agree give exactly their value and no spread."""
        values = np.stack([member.evaluate(points, terms).T for member in self.members])
        offsets = values - values[0]
        centre = offsets.mean(axis=0)
        return values[0] + centre, (offsets - centre) / np.sqrt(len(values) - 1)

    def marginals(self, points: Array) -> Normal:
        mean, factor = self._moments(points, value_terms(self.problem))
        return Normal(mean, norm(factor))

    def functions(self, count: int, seed: int) -> Functions:
        scores = np.zeros((1 + count, len(self.members)))
        scores[1:] = np.random.default_rng([seed, 3]).standard_normal((count, len(self.members)))

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            mean, factor = self._moments(points, terms)
            return mean + np.tensordot(scores, factor, 1)

        return Functions(derivatives, joins_of(self.members[0]), self.problem.parameter_values()[None])

    def state(self) -> State:
        return {"members": [member.state() for member in self.members]}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls([saved_model(problem, member) for member in state["members"]])


class EnsembleMethod(Method):
    posterior = EnsemblePosterior

    def __init__(self, **options: Any) -> None:
        self.options = Ensemble.of(options)

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        """Each member adapts its own windows, points and width, so they have no common shape to train as a batch."""
        method, members, failures = self.options, [first.solution], list[str]()
        for seed in second_stream(settings.seed).integers(2**63, size=method.members - 1).tolist():
            own = settings.first_stage().model_copy(update={"seed": seed})
            try:
                member = yield from train_first_stage(
                    first.solution.problem, own, first.device, first.solution.focus, True
                )
            except SolveError as failure:
                failures.append(str(failure))
                continue
            if member.failure and not first.failure:
                failures.append(member.failure)
            else:
                members.append(member.solution)
        if len(members) == 1:
            raise SolveError(f"only one member of the ensemble could be trained: {failures[0]}")
        posterior = EnsemblePosterior(members)
        posterior.report.metrics["ensemble/members"] = len(members)
        if failures:
            posterior.report.warnings.append(f"{len(failures)} of the ensemble's members were left out: {failures[0]}")
        return posterior
