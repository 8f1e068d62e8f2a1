"""The default method: the first stage's network, with its residual carried through the linearised equation."""

from typing import Self

import numpy as np

from ucde.marginals import Array, Normal
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.settings.train import TrainSettings
from ucde.uncertainty.band import ResidualBand
from ucde.uncertainty.method import Method


class ResidualPosterior(Posterior):
    kind = "residual"

    def __init__(self, band: ResidualBand) -> None:
        self.band, self.problem = band, band.problem

    def first_stage(self, points: Array) -> Array:
        return self.band.first.solution.values(points)

    def marginals(self, points: Array) -> Normal:
        return Normal(self.first_stage(points), self.band.deviation(points))

    def draws(self, points: Array, count: int, seed: int) -> Array:
        belief = self.marginals(points)
        return belief.mean + belief.std * self.band.waves(points, count, np.random.default_rng(seed))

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
