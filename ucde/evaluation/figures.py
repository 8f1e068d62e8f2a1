"""The figures of one solved equation."""

import numpy as np
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.complex_figures import complex_figures
from ucde.evaluation.field_figures import field_figures
from ucde.evaluation.reference import Reference
from ucde.evaluation.scores import LEVELS, calibration
from ucde.evaluation.shape_figures import flow_figures, shape_figures
from ucde.evaluation.survey import Survey
from ucde.posterior import Posterior
from ucde.report import Curve

MAX_CURVES = 6


def solution_figures(posterior: Posterior, reference: Reference | None, survey: Survey) -> dict[str, Figure]:
    if survey.problem.is_ode:
        figures = {"solution": _solution(survey), "error": _error(survey)}
    else:
        figures = field_figures(posterior, reference, survey)
        figures |= shape_figures(survey.problem, posterior.patches) | flow_figures(posterior)
    figures |= complex_figures(posterior, survey)
    curves = {region: calibration(survey, rows) for region, rows in survey.regions.items()}
    if known := {region: curve for region, curve in curves.items() if curve is not None}:
        figures["calibration"] = _calibration(known)
    return figures | loss_figures(posterior.report.curves_by_step())


def loss_figures(curves: dict[str, Curve]) -> dict[str, Figure]:
    losses = {name: values for name, values in curves.items() if name.endswith("/loss")}
    return {"losses": _losses(losses)} if losses else {}


def _curve_panels(survey: Survey) -> tuple[Figure, list]:
    """One panel per unknown, or for an even spread of them."""
    problem, total = survey.problem, len(survey.problem.shown)
    chosen = np.unique(np.linspace(0, total - 1, MAX_CURVES).round().astype(int))
    columns = 1 if total == 1 else 3 if total == 3 else 2
    figure, grid = style.panels(-(-len(chosen) // columns), columns, width=(4.6, 3.3, 2.6)[columns - 1])
    for axes in grid.flat[len(chosen) :]:
        axes.remove()
    for axes, unknown in zip(grid.flat, chosen):
        style.shade_domain(axes, survey.axes[0], problem.domain[0])
        axes.set(xlabel=problem.variables[0], ylabel=problem.unknowns[unknown])
    if total > len(chosen):
        grid.flat[0].set_title(f"{len(chosen)} of {total} unknowns", loc="right")
    return figure, list(zip(grid.flat, chosen))


def _solution(survey: Survey) -> Figure:
    figure, pairs = _curve_panels(survey)
    for axes, i in pairs:
        curves = (survey.mean[:, i], survey.lower[:, i], survey.upper[:, i], survey.reference[:, i])
        style.draw_band(axes, survey.axes[0], curves, style.band_limits(*curves, survey.inside))
    style.legend_above(figure)
    return figure


def _error(survey: Survey) -> Figure:
    figure, pairs = _curve_panels(survey)
    for axes, i in pairs:
        with np.errstate(invalid="ignore"):
            half_width, error = (survey.upper[:, i] - survey.lower[:, i]) / 2, survey.error[:, i]
        ceiling = 1e3 * max(np.abs(survey.mean[:, i]).max(), np.nanmax(error, initial=0))
        style.log_y(axes, np.minimum(np.r_[half_width, error], ceiling), most=18, skip=0.02)
        low, high = axes.get_ylim()
        half_width = np.clip(half_width, low / 10, high * 10)
        axes.fill_between(survey.axes[0], low / 10, half_width, color=style.BLUE, alpha=0.25, linewidth=0)
        axes.plot(survey.axes[0], half_width, color=style.BLUE, label="half-width of the 95% band")
        if np.isfinite(error).any():
            axes.plot(survey.axes[0], np.maximum(error, low / 10), color=style.ORANGE, linewidth=1, label="true error")
        axes.set_ylabel(f"error in {survey.problem.unknowns[i]}")
    style.legend_above(figure)
    return figure


def _calibration(curves: dict[str, np.ndarray]) -> Figure:
    figure, ((axes,),) = style.panels(1, 1, 2.6, 2.6)
    axes.plot([0, 1], [0, 1], color=style.BLACK, linestyle=":", linewidth=1, label="ideal")
    for region, observed in curves.items():
        axes.plot(
            LEVELS, observed, color=style.BLUE if region == "train" else style.ORANGE, label=region, clip_on=False
        )
    axes.set(
        xlim=(0, 1), ylim=(0, 1), xlabel="probability of the central interval", ylabel="share of true values in it"
    )
    style.legend_above(figure)
    return figure


def _losses(curves: dict[str, Curve]) -> Figure:
    figure, (row,) = style.panels(1, len(curves))
    for axes, (name, values) in zip(row, curves.items()):
        steps, losses = np.transpose(values)
        axes.plot(steps, losses, color=style.BLUE)
        axes.set(xlabel="step", ylabel=name)
        style.log_y_if_wide(axes, losses)
    return figure
