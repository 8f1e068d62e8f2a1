"""The default method: the first stage's network, with its residual carried through the linearised equation."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ucde.functions import Functions
from ucde.marginals import Array, Normal
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.settings.train import TrainSettings
from ucde.signed_error import error_scores
from ucde.uncertainty.band import ResidualBand
from ucde.uncertainty.method import Method


class ResidualPosterior(Posterior):
    kind = "residual"

    def __init__(self, band: ResidualBand) -> None:
        self.band, self.problem = band, band.problem

    def first_stage(self, points: Array) -> Array:
        return self.band.first.solution.values(points)

    @property
    def patches(self) -> tuple[Array, Array] | None:
        return self.band.first.patches

    def marginals(self, points: Array) -> Normal:
        return Normal(self.first_stage(points), self.band.deviation(points))

    def functions(self, count: int, seed: int) -> Functions:
        scores = error_scores(count, len(self.problem.unknowns), seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            mean = self.band.first.solution.evaluate(points, terms).T[None]
            return np.concatenate([mean, mean + self.band.errors(points, terms, scores)]) if count else mean

        return Functions(derivatives, self.band.joins, self.problem.parameter_values()[None])

    def state(self) -> State:
        return {"first": self.band.first.state(), "band": self.band.state()}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        return cls(ResidualBand(FirstStage.from_state(problem, state["first"]), state["band"]))


class ResidualMethod(Method):
    posterior = ResidualPosterior

    def fit(self, first: FirstStage, settings: TrainSettings) -> Posterior:
        band = ResidualBand(first)
        band.prepare()
        return ResidualPosterior(band)
