"""What a run with measurements says beforehand, and writes afterwards."""

from contextlib import suppress
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from ucde.app.outcome import Outcome
from ucde.evaluation.fit_figures import PANELS_PER_FIGURE, fit_figures
from ucde.evaluation.parameter_figures import corner_figures
from ucde.evaluation.quantity_figures import quantity_figures
from ucde.evaluation.style import plain
from ucde.evaluation.survey import Survey, survey_solution
from ucde.functions import NoFunctions
from ucde.inputs.experiments import Experiments
from ucde.inputs.posterior import InputPosterior
from ucde.inputs.study import Study


def describe_study(study: Study) -> list[str]:
    data, found = study.problem.data, study.measurements
    assert data is not None
    names = ", ".join(
        f"{data.names[name]} ({data.noise[name].distribution.replace('_', ' ')} noise)" for name in found.by_name
    )
    censored = f", {count:,} of them censored" if (count := np.count_nonzero(found.sides)) else ""
    lines = [f"{len(found.values):,} measurements of {names:.200} from {data.file}{censored}"]
    if data.by:
        own = f", each with its own {', '.join(data.each)}" if data.each else ""
        lines.append(f"{len(study.experiments)} experiments by {data.by}{own}")
    written = study.problem.parameters
    for name in data.settable:
        if (values := {each.parameters[name] for each in study.experiments.values()}) != {written[name]}:
            span = " to ".join(f"{value:g}" for value in sorted({min(values), max(values)}))
            lines.append(f"{name} = {span}, from the measurements' columns")
    return lines


def report_fit(posterior: InputPosterior | Experiments, outcome: Outcome) -> None:
    outcome.write_table("parameters", posterior.parameters())
    if posterior.reported:
        outcome.write_table("draws", posterior.draws().reset_index(allow_duplicates=True))
    with outcome.attempt("comparing the fit with the measurements"):
        outcome.write_table("fit", posterior.fit())
    outcome.draw(lambda: fit_figures(posterior) | corner_figures(posterior))


def report_experiments(posterior: Experiments, outcome: Outcome) -> None:
    predictions, variances = {}, {}
    for number, (label, part) in enumerate(posterior.parts.items(), 1):
        survey, estimates = survey_solution(part, None), part.estimates
        predictions[label], variances[label] = survey.table(), part.variance_split(survey.points)
        if estimates.fields:
            with outcome.attempt("reporting the quantities"), suppress(NoFunctions):
                predictions[label] = survey.table(estimates.field_table(estimates.fields, survey.points))
                if number <= PANELS_PER_FIGURE:
                    outcome.draw(partial(_field_figure, part, survey, number, f"{posterior.by} {label}"))
    outcome.write_table("predictions", posterior.joined(predictions))
    outcome.write_table("variance", posterior.joined(variances))
    if posterior.estimates.numbers:
        with outcome.attempt("reporting the quantities"), suppress(NoFunctions):
            outcome.write_table("quantities", posterior.quantities())
    if outcome.writes_vtk:
        outcome.warnings.append("vtk: no file is written, since each experiment has a solution of its own")
    report_fit(posterior, outcome)


def _field_figure(part: InputPosterior, survey: Survey, number: int, title: str) -> dict[str, Figure]:
    """A label may not be fit for a file's name, so its place in the file's order stands for it."""
    figure = quantity_figures(part.estimates, survey)["quantity_fields"]
    figure.suptitle(plain(title)[:40], x=0.01, ha="left", fontsize=9)
    return {f"quantity_fields_{number}": figure}
