"""`ucde geodesic`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app.folders import write_table
from ucde.app.jobs.job import Job, Source
from ucde.errors import InputError
from ucde.report import Observer
from ucde.settings.geodesic import GeodesicSettings

if TYPE_CHECKING:
    from ucde.app.outcome import Outcome


class Geodesic(Job):
    settings = GeodesicSettings
    problem_groups = ("manifold",)

    def describe(self, source: Source) -> list[str]:
        from ucde.problems.manifold import Learned, build_chart

        chart = build_chart(source)
        if not chart.paths and not chart.wants_mean:
            raise InputError("the manifold asks for nothing; add `paths`, or `points` to have their mean")
        metric = f"metric {source['metric']!s:.300}"
        if isinstance(chart.metric, Learned):
            metric = f"metric learned from {len(chart.points):,} points, in {chart.metric.components} parts"
        lines = [f"coordinates {', '.join(chart.coordinates)}", metric]
        lines += [f"{len(chart.paths)} path(s)"] * bool(chart.paths)
        return lines + [f"the mean of {len(chart.points):,} points"] * chart.wants_mean

    def compute(self, source: Source, settings: dict[str, Any], observer: Observer, folder: Path) -> Any:
        from ucde.api.geodesic import geodesic

        manifold = geodesic(source, observer=observer, **settings)
        for name, table in manifold.tables().items():
            write_table(table, folder / f"{name}.csv")
        return manifold

    def assess(self, result: Any, source: Source, outcome: "Outcome") -> None:
        from ucde.evaluation.geodesic_figures import geodesic_figures

        outcome.draw(lambda: geodesic_figures(result))


JOB = Geodesic()
