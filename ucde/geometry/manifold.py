"""What can be asked of a manifold."""

from typing import Any

import numpy as np
import pandas as pd

from ucde.errors import InputError, SolveError
from ucde.geometry.geodesic import Belief, Geodesic, geodesic_of
from ucde.geometry.karcher import Descent, KarcherMean
from ucde.geometry.learning import metric_of
from ucde.geometry.routes import Roadmap, images
from ucde.geometry.solving import GeodesicSolver
from ucde.marginals import Array
from ucde.problems.manifold import MAX_AVERAGED, Chart, Learned, read_point
from ucde.report import Observer, Report, Step
from ucde.settings.geodesic import GeodesicSettings

TABLE_POINTS = 101


class Manifold:
    """`paths` and `mean` hold what the problem file asks for. The methods answer further questions."""

    def __init__(self, chart: Chart, settings: GeodesicSettings) -> None:
        self.chart, self.settings, self.metric = chart, settings, metric_of(chart)
        self._solver = GeodesicSolver(self.metric)
        self._data = chart.points if isinstance(chart.metric, Learned) else chart.points[:0]
        self.paths: list[Geodesic] = []
        self.mean: KarcherMean | None = None
        self.report = Report()

    def _point(self, entry: Any, where: str) -> Array:
        point = read_point(entry, where, self.chart.coordinates)
        self.metric.require_valid(point[None], where)
        return point

    def path(self, start: Any, end: Any) -> Geodesic:
        """The shortest path. Along a periodic coordinate it may end whole periods away from `end`."""
        first = self._point(start, "from")
        ends = images(first, self._point(end, "to"), self.chart.periods)
        routes = Roadmap(self.metric, first, [ends], self._data, self.chart.periods).routes(ends)
        return geodesic_of(self._solver, self._solver.shortest(routes, self.settings.tolerance), routes, self.settings)

    def shoot(self, start: Any, velocity: Any) -> Geodesic:
        """The geodesic that leaves with this velocity."""
        vector = read_point(velocity, "velocity", self.chart.coordinates)
        solved = self._solver.shoot(self._point(start, "from"), vector, self.settings.tolerance)
        if not np.isfinite(self._solver.length(solved)[0]):
            raise SolveError("the path leaves the region where the metric is positive definite; shorten `velocity`")
        return geodesic_of(self._solver, solved, [], self.settings)

    def exp(self, start: Any, velocity: Any) -> Belief:
        """The exponential map: where that geodesic is at s = 1."""
        return self.shoot(start, velocity).end

    def log(self, start: Any, end: Any) -> Belief:
        """The logarithm map: the velocity with which the shortest path leaves."""
        return self.path(start, end).velocity

    def karcher_mean(self, points: Any, observer: Observer | None = None) -> KarcherMean:
        if not 0 < len(points) <= MAX_AVERAGED:
            raise InputError(f"points: the mean takes 1 to {MAX_AVERAGED:,} of them, received {len(points):,}")
        rows = points[list(self.chart.coordinates)].to_numpy() if isinstance(points, pd.DataFrame) else points
        checked = np.array([self._point(row, f"point {i + 1}") for i, row in enumerate(rows)])
        return Descent(self._solver, checked, self.chart.periods, self._data, self.settings, observer).run()

    def answer(self, observer: Observer | None = None) -> None:
        """Work out what the problem file asks for."""
        metrics = self.report.metrics
        for number, wanted in enumerate(self.chart.paths, 1):
            try:
                solve, other = (self.shoot, wanted.velocity) if wanted.end is None else (self.path, wanted.end)
                self.paths.append(path := solve(wanted.start, other))
            except (InputError, SolveError) as error:
                raise type(error)(f"path {number}: {error}") from None
            self.report.warnings += [f"path {number}: {warning}" for warning in path.warnings]
            metrics |= {f"length{number}/mean": float(path.length.mean), f"length{number}/std": float(path.length.std)}
            if observer:
                observer(Step("paths", number, {"length": float(path.length.mean)}))
        if self.chart.wants_mean:
            self.mean = self.karcher_mean(self.chart.points, observer)
            self.report.curves["karcher/gradient"] = self.mean.gradients
            metrics |= {
                "karcher/spread": self.mean.spread,
                "karcher/iterations": len(self.mean.gradients),
                "karcher/evaluations": self.mean.evaluations,
            }

    def tables(self) -> dict[str, pd.DataFrame]:
        """The paths, what else is known of each, and the mean."""
        tables, names = {}, list(self.chart.coordinates)
        if self.paths:
            s, parts = np.linspace(0, 1, TABLE_POINTS), []
            curves = {number: path.predict(s) for number, path in enumerate(self.paths, 1)}
            tables["paths"] = pd.concat(curves, names=["path"]).reset_index("path")
            for number, path in enumerate(self.paths, 1):
                beliefs = ("length", [""], path.length), ("velocity", names, path.velocity), ("end", names, path.end)
                parts += [
                    pd.DataFrame({"path": number, "quantity": quantity, "coordinate": rows, **vars(belief)})
                    for quantity, rows, belief in beliefs
                ]
            tables["geodesics"] = pd.concat(parts)
        if self.mean:
            tables["mean"] = pd.DataFrame({"coordinate": names, **vars(self.mean.point)})
        return tables
