"""`method.noise=residual`: a second stage's band, widened by the first stage's estimated error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from ucde.functions import Functions
from ucde.marginals import Array, Normal
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.settings.methods import Observed
from ucde.signed_error import error_scores
from ucde.storage import pack, unpack
from ucde.uncertainty.band import ResidualBand


class ErrorAwarePosterior(Posterior):
    """The two spreads are independent. Their sum is taken to be normal."""

    kind = "error_aware"

    def __init__(self, inner: Posterior, band: ResidualBand) -> None:
        self.inner, self.band, self.problem, self.report = inner, band, inner.problem, inner.report

    def first_stage(self, points: Array) -> Array | None:
        return self.inner.first_stage(points)

    def _error_of(self, mean: Array, points: Array) -> Array:
        """The estimate is of the first stage's error, and this mean may have strayed from the first stage."""
        return self.band.deviation(points) + np.abs(mean - self.band.first.solution.values(points))

    def marginals(self, points: Array) -> Normal:
        belief = self.inner.marginals(points)
        return Normal(belief.mean, np.hypot(belief.std, self._error_of(belief.mean, points)))

    def functions(self, count: int, seed: int) -> Functions:
        inner, scores = self.inner.functions(count, seed), error_scores(count, len(self.problem.unknowns), seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            result = inner.derivatives(points, terms)
            if not count:
                return result
            errors = self.band.errors(points, terms, scores)
            if values := [column for column, term in enumerate(terms) if not any(term.orders)]:
                own, widened = self.band.deviation(points), self._error_of(self.inner.marginals(points).mean, points)
                widening = np.divide(widened, own, out=np.ones_like(own), where=np.isfinite(own) & (own > 0))
                errors[..., values] *= widening[:, [terms[column].unknown for column in values]]
            return np.concatenate([result[:1], result[1:] + errors])

        return replace(inner, derivatives=derivatives, joins=self.band.joins)

    def state(self) -> State:
        return {"inner": pack(self.inner), "first": self.band.first.state(), "band": self.band.state()}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        band = ResidualBand(FirstStage.from_state(problem, state["first"]), state["band"])
        return cls(unpack(problem, state["inner"]), band)


def with_noise(posterior: Posterior, first: FirstStage, settings: Observed) -> Posterior:
    """A preset noise is no part of the belief about the solution. An estimated error is."""
    if settings.noise != "residual":
        return posterior
    band = ResidualBand(first)
    band.prepare()
    return ErrorAwarePosterior(posterior, band)
