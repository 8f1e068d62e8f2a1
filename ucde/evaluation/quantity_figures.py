"""The figures of a problem's quantities: curves or maps of the fields, and the intervals of the numbers."""

from itertools import islice

import numpy as np
import sympy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.survey import Survey
from ucde.quantities.estimates import Quantities
from ucde.report import digits_for

MAX_FIELDS, MAX_NUMBERS = 6, 8


def quantity_figures(quantities: Quantities, survey: Survey) -> dict[str, Figure]:
    figures = {}
    if fields := dict(islice(quantities.fields.items(), MAX_FIELDS)):
        columns = min(len(fields), 2)
        figure, grid = style.panels(-(-len(fields) // columns), columns, gap=1.4, right=0.8)
        for axes, (name, expression) in zip(grid.flat, fields.items()):
            draw_field(axes, quantities, survey, name, expression)
        for axes in grid.flat[len(fields) :]:
            axes.remove()
        style.legend_above(figure)
        figures["quantity_fields"] = figure
    numbers = quantities.number_table(quantities.numbers)
    if len(numbers := numbers[np.isfinite(numbers["std"].astype(float))][:MAX_NUMBERS]):
        figures["quantities"], grid = style.panels(len(numbers), 1, width=4.6, height=0.2)
        for axes, row in zip(grid.flat, numbers.itertuples()):
            _interval(axes, row.name, row.mean, row.lower, row.upper)
    return figures


def draw_field(axes: Axes, quantities: Quantities, survey: Survey, name: str, expression: sympy.Expr) -> None:
    (_curve if len(quantities.axes(expression)) == 1 else _map)(axes, quantities, survey, name, expression)


def _curve(axes: Axes, quantities: Quantities, survey: Survey, name: str, expression: sympy.Expr) -> None:
    problem, (axis,) = survey.problem, quantities.axes(expression)
    x, (low, high) = survey.axes[axis], problem.domain[axis]
    found = quantities.at(expression, np.tile(x[:, None], len(survey.axes)))
    style.shade_domain(axes, x, problem.domain[axis])
    axes.set(xlabel=problem.variables[axis], ylabel=name)
    if (inside := (low <= x) & (x <= high) & np.isfinite(found.mean)).any():
        curves = (found.mean, found.lower, found.upper, np.full(len(x), np.nan))
        style.draw_band(axes, x, curves, style.band_limits(*curves, inside))


def _map(axes: Axes, quantities: Quantities, survey: Survey, name: str, expression: sympy.Expr) -> None:
    """Across its first two variables, with any others at the middle of the domain."""
    problem, (across, along, *others) = survey.problem, quantities.axes(expression)
    x, y = np.meshgrid(survey.axes[across], survey.axes[along])
    points = np.tile(np.mean(problem.domain, axis=1), (x.size, 1))
    points[:, across], points[:, along] = x.ravel(), y.ravel()
    found = quantities.at(expression, points)
    image = axes.pcolormesh(x, y, found.mean.reshape(x.shape), cmap="viridis", rasterized=True)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
    section = "".join(f", {problem.variables[axis]} = {points[0, axis]:.3g}" for axis in others)
    title = f"{name}{section} (median deviation {np.median(found.std[np.isfinite(found.mean)]):.0e})"
    axes.set(xlabel=problem.variables[across], ylabel=problem.variables[along], title=title)


def _interval(axes: Axes, name: str, mean: float, lower: float, upper: float) -> None:
    """On a scale of its own, since an interval may be a billionth of its value."""
    width = upper - lower
    marks = np.unique([lower, mean, upper])
    places = (marks - lower) / width if width else np.array([0.5])
    axes.plot(places, 0 * places, color=style.BLUE, marker="|")
    axes.plot((mean - lower) / width if width else 0.5, 0, "o", color=style.BLUE)
    axes.set_xticks(places, [f"{mark:.{digits_for(mean, width / 4)}g}" for mark in marks])
    axes.set(xlim=(-0.15, 1.15), yticks=[], title=f"{name}, with its 95% interval")
    axes.spines["left"].set_visible(False)
