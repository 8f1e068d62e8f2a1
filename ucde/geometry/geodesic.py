"""The posterior over one path and its length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ucde.errors import SolveError
from ucde.filters.posterior import FilterPosterior
from ucde.geometry.polygons import Route, relaxed
from ucde.geometry.solving import GeodesicSolver
from ucde.inputs.ensemble import error_scores, moments, quantiles
from ucde.inputs.family import Solutions
from ucde.inputs.posterior import MOST_LOST, InputPosterior
from ucde.inputs.rounds import Plan, Rounds
from ucde.marginals import Array
from ucde.neural.focus import Focus
from ucde.posterior import Posterior
from ucde.settings.geodesic import GeodesicSettings

LEVELS = np.array([0.025, 0.975])
MEMBER_TOLERANCE = 1e-5  # at first; it is tightened where the metric is so well known that this would show


@dataclass(frozen=True)
class Belief:
    """A number or a vector, with its deviation and central 95%."""

    mean: Any
    std: Any
    lower: Any
    upper: Any

    @classmethod
    def normal(cls, mean: Any, std: Any) -> "Belief":
        return cls(mean, std, *(mean + score * std for score in special.ndtri(LEVELS)))

    @classmethod
    def mixed(cls, means: Array, deviations: Array, weights: Array) -> "Belief":
        mean, variance = moments(means, weights)
        draws = means + (deviations.T * error_scores(len(weights))).T
        return cls(mean, np.sqrt(variance + moments(deviations**2, weights)[0]), *quantiles(draws, weights, LEVELS))


@dataclass(frozen=True)
class Geodesic:
    """A path at constant speed, from s = 0 to s = 1."""

    length: Belief
    velocity: Belief  # at the start: the logarithm map of the end
    _posterior: Posterior

    @property
    def warnings(self) -> list[str]:
        return self._posterior.report.warnings

    @property
    def end(self) -> Belief:
        """The exponential map of the velocity."""
        belief = self._posterior.marginals(np.ones((1, 1)))
        return Belief(belief.mean[0], belief.std[0], *(belief.quantile(level)[0] for level in LEVELS))

    def predict(self, s: Any) -> pd.DataFrame:
        """One row per coordinate and value of s, with the mean, the deviation and the central 95%."""
        return self._posterior.predict(s).rename(columns={"unknown": "coordinate"})

    def sample(self, s: Any, count: int = 1, seed: int = 0) -> Array:
        """Whole paths, as (count, values of s, coordinates)."""
        return self._posterior.sample(s, count, seed)


class _Members(Solutions):
    """The path under each of many metrics. Which of the routes leads to the shortest may differ between them."""

    def __init__(
        self, solver: GeodesicSolver, median: FilterPosterior, routes: list[Route], settings: GeodesicSettings
    ) -> None:
        super().__init__(median.problem, median.settings)
        self._solver, self._median, self._routes, self._settings = solver, median, routes, settings

    @property
    def most_members(self) -> int:
        return self._settings.members

    def solve(self, values: Array) -> FilterPosterior:
        count, tolerance = len(self._solver.metric.values), self._settings.tolerance
        solver = self._solver.given(self.problem.parameter_values(values)[:count])
        if not self._routes:
            start, velocity = self._median.parameters[count:].reshape(2, -1)
            return solver.shoot(start, velocity, tolerance)
        routes = [relaxed(solver.metric, route.nodes) for route in self._routes]
        if not any(np.isfinite(route.length) for route in routes):
            raise SolveError("the metric is not positive definite along the path")
        return solver.shortest(sorted(routes, key=lambda route: route.length), tolerance)


def geodesic_of(
    solver: GeodesicSolver, solved: FilterPosterior, routes: list[Route], settings: GeodesicSettings
) -> Geodesic:
    """From the path under the median metric, and the routes that were tried for it if it joins two ends."""
    problem = solved.problem
    if not problem.priors:
        return Geodesic(Belief.normal(*solver.length(solved)), Belief.normal(*velocity_of(solved)), solved)

    def build(_: Focus, tolerance: float) -> Solutions:
        return _Members(solver, solved, routes, settings.model_copy(update={"tolerance": tolerance}))

    plan = Plan(Focus.of_priors(problem), max(settings.tolerance, MEMBER_TOLERANCE), settings.tolerance)
    posterior, _ = Rounds([build], None, settings.seed).run([plan])
    assert isinstance(posterior, InputPosterior) and isinstance(posterior.family, Solutions)
    weights = posterior.ensemble.weights
    lengths, velocities = np.full((2, len(weights)), np.nan), np.full((2, len(weights), len(problem.unknowns)), np.nan)
    for index, values in enumerate(posterior.values):
        if member := posterior.family.member(values):
            lengths[:, index], velocities[:, index] = solver.length(member), velocity_of(member)
    if (share := weights @ np.isnan(lengths[0])) > MOST_LOST:
        raise SolveError(
            f"the metric is not positive definite along the path with probability {share:.1%}; "
            "lower its `std`, or make a positive parameter log-normal"
        )
    length, velocity = (Belief.mixed(means, deviations, weights) for means, deviations in (lengths, velocities))
    return Geodesic(length, velocity, posterior)


def velocity_of(solved: FilterPosterior) -> tuple[Array, Array]:
    """The error is zero at the start, so the band a little way along bounds that of the slope."""
    velocity, near = solved.mean(np.zeros(1), 1)[0], solved.path.mesh[1:3, None] / 2
    if solved.problem.start is not None:
        return velocity, np.zeros_like(velocity)
    return velocity, (solved.marginals(near).std / near).max(axis=0)
