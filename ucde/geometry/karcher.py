"""The point with the least summed squared distance to the others, by gradient descent."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ucde.errors import SolveError
from ucde.filters.posterior import FilterPosterior
from ucde.geometry.geodesic import Belief, velocity_of
from ucde.geometry.metric import norms
from ucde.geometry.polygons import Route
from ucde.geometry.routes import Roadmap, images
from ucde.geometry.solving import EVEN, ROUNDING, SLACK, GeodesicSolver
from ucde.marginals import Array
from ucde.report import Observer, Step
from ucde.settings.geodesic import GeodesicSettings

LOOSEST, TIGHTEST = 1e-4, 1e-13
SHORTENINGS, SHORT = 5, 1e-2
FORCING = 1e-2  # an inner solve's tolerance over a power of the last gradient; the next one will be far smaller
MOST_CANDIDATES = 300
NUDGE = 0.1  # of a parameter, in deviations


@dataclass(frozen=True)
class KarcherMean:
    point: Belief
    spread: float  # the root-mean-square distance to the points
    gradients: list[float]  # relative to the spread, at each iteration
    evaluations: int  # of the metric
    paths: Array  # from the mean, as (points, values of s, coordinates)


@dataclass(frozen=True)
class _Iterate:
    """The gradient of half the mean squared distance is minus the mean of the logarithms, the `pull`."""

    point: Array
    matrix: Array
    paths: list[FilterPosterior]
    tolerance: float
    checked: bool  # whether the paths' errors were measured, which only the answer needs

    @cached_property
    def logarithms(self) -> Array:
        return np.array([path.path.states[0, 1] / path.path.units[0] for path in self.paths])

    @property
    def pull(self) -> Array:
        return self.logarithms.mean(axis=0)

    @property
    def distances(self) -> Array:
        return norms(self.matrix, self.logarithms)

    @property
    def spread(self) -> float:
        return float(np.sqrt(np.mean(self.distances**2)))

    @property
    def gradient(self) -> float:
        pull, size = norms(self.matrix, np.array([self.pull, self.point]))
        return float(pull / self.spread) if pull > ROUNDING * size else 0.0


@dataclass
class Descent:
    solver: GeodesicSolver
    points: Array
    periods: Array
    data: Array  # from which the metric was learned, and along which short paths are likely to run
    settings: GeodesicSettings
    observer: Observer | None = None

    def run(self) -> KarcherMean:
        metric, goal, before = self.solver.metric, self.settings.tolerance, self.solver.metric.evaluations
        tolerance = max(LOOSEST * self._caution, self._tight) if self.settings.adaptive else self._tight
        current, rate, gradients = self._first(tolerance, not self.settings.adaptive), 1.0, list[float]()
        while len(gradients) < self.settings.max_iterations:
            gradients.append(current.gradient)
            if self.observer:
                self.observer(Step("mean", len(gradients), {"gradient": current.gradient, "spread": current.spread}))
            if current.gradient > goal:
                # The next gradient, if it falls as it has on average. One lucky step says little.
                expected = gradients[-1] * (gradients[-1] / gradients[0]) ** (1 / max(len(gradients) - 1, 1))
                current, rate = self._step(current, rate, current.checked or expected < goal)
            elif not current.checked:
                current = self._followed(current, current.point, self._tight, True)
            elif (rerouted := self._routed(current.point, current.tolerance, True, current)).gradient > goal:
                current = rerouted
            else:
                point = Belief.normal(current.point, self._deviation(current, rate))
                paths = np.array([path.mean(EVEN) for path in current.paths])
                return KarcherMean(point, current.spread, gradients, metric.evaluations - before, paths)
        raise SolveError(
            f"the mean did not converge in {len(gradients)} steps (relative gradient {gradients[-1]:.0e}); "
            "the points may have no single mean: raise `max_iterations` or `tolerance`"
        )

    @property
    def _tight(self) -> float:
        """A logarithm is a path's slope at its very end, and up to a hundred times less accurate than the path."""
        return max(self.settings.tolerance / 100, TIGHTEST)

    @property
    def _caution(self) -> float:
        """A learned metric turns within the width of a cluster, which a loose solve steps over."""
        return 0.1 if len(self.data) else 1.0

    def _first(self, tolerance: float, checked: bool) -> _Iterate:
        """Straight lines will do as first guesses, since every path is put to the test before the descent ends."""
        point = self._first_point()
        lines = [
            Route.evenly(np.linspace(point, images(point, end, self.periods)[0], 4), np.inf) for end in self.points
        ]
        if not len(self.data) and not self._roadmap(point)[0].is_narrow:
            with suppress(SolveError):
                paths = [self.solver.shortest([line], tolerance, checked) for line in lines]
                return self._at(point, paths, tolerance, checked)
        return self._routed(point, tolerance, checked)

    def _first_point(self) -> Array:
        """Next to the point that is most central when each distance is taken with the metric at both its ends.

        On it, a symmetric set could hold the descent at a saddle.
        """
        metric, points = self.solver.metric, self.points[:: len(self.points) // MOST_CANDIDATES + 1]
        matrices, offsets = metric(points), points[:, None] - points
        offsets -= self.periods * np.round(offsets / np.where(self.periods > 0, self.periods, 1))
        squares = (norms(matrices, offsets) * norms(matrices[:, None], offsets)).mean(axis=1)
        best = squares.argmin()
        aside = 1e-4 * np.sqrt(squares[best] / np.diag(matrices[best])) * np.cos(np.arange(metric.size))
        return points[best] + aside

    def _at(self, point: Array, paths: list[FilterPosterior], tolerance: float, checked: bool) -> _Iterate:
        return _Iterate(point, self.solver.metric(point[None])[0], paths, tolerance, checked)

    def _roadmap(self, point: Array) -> tuple[Roadmap, list[list[Array]]]:
        ends = [images(point, end, self.periods) for end in self.points]
        return Roadmap(self.solver.metric, point, ends, self.data, self.periods), ends

    def _routed(self, point: Array, tolerance: float, checked: bool, known: _Iterate | None = None) -> _Iterate:
        """With the shortest path to each point. A path that was followed from afar may no longer be that."""
        (roadmap, ends), paths = self._roadmap(point), []
        rivals = (
            [Route.evenly(path.mean(EVEN), length) for path, length in zip(known.paths, known.distances)]
            if known
            else []
        )
        for index, copies in enumerate(ends):
            routes = roadmap.routes(copies, rivals[index] if known else None)
            if known and not (routes and SLACK * routes[0].length < rivals[index].length):
                paths.append(known.paths[index])
                continue
            try:
                paths.append(self.solver.shortest(routes, tolerance, checked))
            except SolveError as error:
                raise SolveError(f"mean, on the way to point {index + 1}: {error}") from None
        return self._at(point, paths, tolerance, checked)

    def _followed(self, current: _Iterate, point: Array, tolerance: float, checked: bool = False) -> _Iterate:
        paths = [self.solver.moved(path, point, tolerance, checked) for path in current.paths]
        return self._at(point, paths, tolerance, checked)

    def _step(self, current: _Iterate, rate: float, checked: bool) -> tuple[_Iterate, float]:
        """Along the geodesic of the pull. The next rate is Barzilai and Borwein's, the inverse of the curvature met."""
        tolerance = self._tight if checked else max(FORCING * self._caution * current.gradient**1.25, TIGHTEST)
        tolerance = min(tolerance, current.tolerance) if checked == current.checked else tolerance
        for _ in range(SHORTENINGS):
            try:
                shot = self.solver.shoot(current.point, rate * current.pull, tolerance, checked)
                moved = self._followed(current, shot.mean(np.ones(1))[0], tolerance, checked)
            except SolveError:
                rate /= 3
                continue
            # Near the end, the fall in the spread is below the solves' precision, and only the gradient shows progress.
            is_lower = rate * current.gradient**2 > 100 * self._tight and moved.spread < current.spread
            if is_lower or (moved.gradient < 0.9 * current.gradient and moved.spread < 1.01 * current.spread):
                carried = shot.mean(np.ones(1), 1)[0] / rate  # the pull, transported along its own geodesic
                change = carried - moved.pull
                curvature, size = carried @ moved.matrix @ change, change @ moved.matrix @ change
                return moved, float(np.clip(rate * curvature / size, 0.02, 20)) if curvature > 0 else min(2 * rate, 20)
            if (tolerance, checked) != (current.tolerance, current.checked):
                # The looser solves that gave the direction may be at fault, and then a short step does no harm.
                is_short = rate * current.gradient < SHORT
                return moved if is_short else self._followed(current, current.point, tolerance, checked), rate
            rate /= 3
        return self._routed(current.point, max(tolerance / 30, TIGHTEST), current.checked), 1.0

    def _deviation(self, final: _Iterate, rate: float) -> Array:
        """What the descent has left undone, and the metric's uncertainty to first order, by central differences."""
        metric, errors = self.solver.metric, np.mean([velocity_of(path)[1] for path in final.paths], axis=0)
        units = final.spread * np.sqrt(np.diag(np.linalg.inv(final.matrix)))
        variance = (max(rate, 1.0) * (units * final.gradient + errors)) ** 2
        if not metric.priors or not final.spread:
            return np.sqrt(variance)
        steps = np.diag(1e-2 * units)
        hessian = np.array([final.pull - self._followed(final, final.point + step, 1e-8).pull for step in steps])
        for name, prior in metric.priors.items():
            pulls = []
            for score in (-NUDGE, NUDGE):
                values = np.array(list({**metric.parameters, name: prior.from_standard(score)}.values()))
                pulls.append(replace(self, solver=self.solver.given(values))._followed(final, final.point, 1e-8).pull)
            variance += (steps @ np.linalg.solve(hessian.T, (pulls[1] - pulls[0]) / (2 * NUDGE))) ** 2
        return np.sqrt(variance)
