"""What the jobs that return a Posterior have in common."""

from abc import abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app.folders import replacing
from ucde.app.jobs.job import Job, Source
from ucde.errors import SolveError
from ucde.report import Observer

if TYPE_CHECKING:
    from ucde.app.outcome import Outcome
    from ucde.evaluation.survey import Survey
    from ucde.posterior import Posterior


class EquationJob(Job):
    problem_groups = ("ode", "pde")

    @abstractmethod
    def posterior(self, source: Source, settings: dict[str, Any], observer: Observer, home: Path) -> "Posterior":
        """`home` is the run's folder, for files that must be in place while it works."""

    def describe(self, source: Source) -> list[str]:
        from ucde.problems.build import build_problem
        from ucde.problems.describe import describe
        from ucde.problems.exact import exact_solution

        problem = build_problem(source)
        exact_solution(source, problem)
        if problem.data is None:
            return describe(problem)
        from ucde.app.jobs.fits import describe_study
        from ucde.inputs.study import read_study

        study = read_study(problem)
        assert study is not None
        return [*describe(problem), *describe_study(study)]

    def compute(self, source: Source, settings: dict[str, Any], observer: Observer, folder: Path) -> "Posterior":
        posterior = self.posterior(source, settings, observer, folder.parent)
        posterior.save(folder)
        return posterior

    def sketch(self, source: Source, error: BaseException, outcome: "Outcome") -> None:
        from ucde.evaluation.shape_figures import shape_figures
        from ucde.problems.build import build_problem

        patches = error.patches if isinstance(error, SolveError) else None
        outcome.draw(lambda: shape_figures(build_problem(source), patches))

    def assess(self, result: "Posterior", source: Source, outcome: "Outcome") -> None:
        from ucde.evaluation.figures import solution_figures
        from ucde.evaluation.reference import reference_solution
        from ucde.evaluation.scores import band_warnings, first_stage_scores, scores
        from ucde.evaluation.survey import survey_solution

        if result.problem.data and result.problem.data.by:
            from ucde.app.jobs.fits import report_experiments
            from ucde.inputs.experiments import Experiments

            assert isinstance(result, Experiments)
            report_experiments(result, outcome)
            return
        reference = None
        with outcome.attempt("the reference solution"):
            reference = reference_solution(source, result)
        survey = survey_solution(result, reference)
        outcome.write_table("predictions", survey.table())
        if result.problem.quantities:
            with outcome.attempt("reporting the quantities"):
                _report_quantities(result, survey, outcome)
        if outcome.writes_vtk:
            with outcome.attempt("writing the VTK file"):
                _write_vtk(result, outcome)
        outcome.metrics |= scores(survey) | first_stage_scores(result, survey)
        if _has_default_band(result):
            outcome.warnings += band_warnings(survey)
        if not result.problem.priors:
            outcome.draw(lambda: solution_figures(result, reference, survey))
            return
        from ucde.app.jobs.fits import report_fit
        from ucde.evaluation.parameter_figures import with_measurements
        from ucde.inputs.posterior import InputPosterior

        assert isinstance(result, InputPosterior)
        if result.measurements:
            report_fit(result, outcome)
        outcome.write_table("variance", result.variance_split(survey.points))
        outcome.draw(lambda: with_measurements(solution_figures(result, reference, survey), result))


def _report_quantities(posterior: "Posterior", survey: "Survey", outcome: "Outcome") -> None:
    from ucde.evaluation.quantity_figures import quantity_figures
    from ucde.functions import NoFunctions

    estimates = posterior.estimates
    with suppress(NoFunctions):  # the run has warned of it
        if estimates.numbers:
            outcome.write_table("quantities", posterior.quantities())
        if estimates.fields:
            outcome.write_table("predictions", survey.table(estimates.field_table(estimates.fields, survey.points)))
        outcome.draw(lambda: quantity_figures(estimates, survey))


def _write_vtk(posterior: "Posterior", outcome: "Outcome") -> None:
    from ucde.evaluation.vtk import CELLS, write_vtk

    if len(posterior.problem.space) not in CELLS:
        outcome.warnings.append("vtk: no file is written, since that needs two or three variables of space")
        return
    with replacing(outcome.folder / "solution.vtu") as partial:
        write_vtk(posterior, partial)


def _has_default_band(posterior: "Posterior") -> bool:
    """The other bands are there to be compared, and their scores say how they did."""
    from ucde.filters.posterior import FilterPosterior

    return posterior.band is not None if isinstance(posterior, FilterPosterior) else posterior.kind == "residual"
