"""`ucde integrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app.folders import write_table
from ucde.app.jobs.job import Job, Source
from ucde.report import Observer
from ucde.settings.integrate import IntegrateSettings

if TYPE_CHECKING:
    from ucde.app.outcome import Outcome


class Integrate(Job):
    settings = IntegrateSettings
    problem_groups = ("integral",)

    def describe(self, source: Source) -> list[str]:
        from ucde.problems.integral import INTEGRAND_KEYS, build_integral, exact_integral

        domain = build_integral(source).domain
        exact_integral(source)
        ranges = [
            f"{name} in [{axis.location:g}, {axis.location + axis.scale:g}]"
            if axis.family == "uniform"
            else f"{name} ~ normal with mean {axis.location:g} and deviation {axis.scale:g}"
            for name, axis in domain.items()
        ]
        return [", ".join(ranges), *(f"{key} {source[key]!s:.500}" for key in INTEGRAND_KEYS if key in source)]

    def compute(self, source: Source, settings: dict[str, Any], observer: Observer, folder: Path) -> Any:
        from ucde.api.integrate import integrate

        try:
            result = integrate(source, observer=observer, **settings)
        except BaseException as error:
            if (partial := getattr(error, "partial", None)) is not None:
                write_table(partial, folder / "evaluations.csv")
            raise
        write_table(result.evaluations_table(), folder / "evaluations.csv")
        return result

    def assess(self, result: Any, source: Source, outcome: "Outcome") -> None:
        from ucde.evaluation.integral_figures import integral_figures, integral_scores

        outcome.metrics |= integral_scores(result, source)
        outcome.draw(lambda: integral_figures(result, source))


JOB = Integrate()
