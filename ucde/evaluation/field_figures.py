"""The figures of a PDE: maps over its first two variables, and slices on both sides of the training boundary."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.reference import Reference
from ucde.evaluation.shape_figures import panel_for
from ucde.evaluation.survey import POINTS_PER_AXIS, Survey, axis_points, survey_on
from ucde.marginals import Array
from ucde.posterior import Posterior

MAX_FIELDS = 4
SLICE_POINTS = 201
SHAPE_POINTS, PATCH_POINTS, PIXELS = 201, 4, 600  # along an axis of a shape's map: evenly, in each patch, and at most


def field_figures(posterior: Posterior, reference: Reference | None, survey: Survey) -> dict[str, Figure]:
    problem = survey.problem
    unknowns = np.unique(np.linspace(0, len(problem.shown) - 1, MAX_FIELDS).round().astype(int))
    # Slices are cut across the first axis that extrapolates, which is usually time.
    across = next((axis for axis, box in enumerate(problem.extent) if box != problem.domain[axis]), 0)
    along = int(across == 0)
    if problem.geometry:  # a shape is seen in space
        across, along = problem.space[:2]
    section = _liveliest_section(survey, (across, along))
    note = "".join(f", {problem.variables[axis]} = {value[0]:.3g}" for axis, value in section.items())

    def plane(positions: Array, others: Array) -> Survey:
        axes = section | {across: positions, along: others}
        return survey_on(posterior, reference, [axes[axis] for axis in sorted(axes)])

    if problem.geometry:
        whole = plane(_resolving(posterior, across), _resolving(posterior, along))
    else:
        whole = (
            plane(*(axis_points(problem, axis, POINTS_PER_AXIS[2]) for axis in (across, along))) if section else survey
        )
    cuts = plane(_cuts(problem.domain[across], problem.extent[across]), axis_points(problem, along, SLICE_POINTS))
    return {"maps": _maps(whole, unknowns, across, along, note), "slices": _slices(cuts, unknowns, across, along, note)}


def _resolving(posterior: Posterior, axis: int) -> Array:
    """Even positions, and more where the patches are narrow."""
    even = np.linspace(*posterior.problem.domain[axis], SHAPE_POINTS)
    if not posterior.patches:
        return even
    edges = np.union1d(*(corners[:, axis] for corners in posterior.patches))
    within = np.linspace(edges[:-1], edges[1:], PATCH_POINTS, endpoint=False)[
        :, np.diff(edges) < PATCH_POINTS * (even[1] - even[0])
    ]
    pixel = np.ptp(even) / PIXELS
    return even[0] + pixel * np.unique(np.round((np.r_[even, within.ravel()] - even[0]) / pixel))


def _liveliest_section(survey: Survey, kept: tuple[int, int]) -> dict[int, Array]:
    """Values for the other variables. The middle would not do: many solutions vanish there."""
    others = [axis for axis in range(len(survey.axes)) if axis not in kept]
    mean = np.where(survey.inside, survey.mean[:, 0], 0).reshape([len(axis) for axis in survey.axes])
    variation = mean.std(axis=kept)
    best = np.unravel_index(np.argmax(variation), np.shape(variation))
    return {axis: survey.axes[axis][[index]] for axis, index in zip(others, best)}


def _cuts(domain: tuple[float, float], extent: tuple[float, float]) -> Array:
    (low, high), (far_low, far_high) = domain, extent
    if far_high > high:
        return np.array([low + (high - low) / 4 if far_low == low else far_low, high, (high + far_high) / 2, far_high])
    if far_low < low:
        return np.array([far_low, (far_low + low) / 2, low, high - (high - low) / 4])
    return low + (high - low) * np.array([0.1, 0.35, 0.6, 0.85])


def _sheet(survey: Survey, values: Array, across: int, along: int) -> Array:
    """As (across, along)."""
    grid = np.moveaxis(values.reshape([len(axis) for axis in survey.axes]), (across, along), (0, 1))
    return grid.reshape(grid.shape[:2])


def _maps(survey: Survey, unknowns: Array, across: int, along: int, note: str) -> Figure:
    problem = survey.problem
    size = panel_for(problem, across, along, 2.7) if problem.geometry else (2.7, 2.2)
    figure, grid = style.panels(len(unknowns), 2 + survey.has_reference, *size, gap=1.4, right=0.8)
    for row, i in zip(grid, unknowns):
        name, mean = problem.unknowns[i], survey.mean[:, i]
        ceiling = 10 * np.abs(mean[survey.inside]).max()
        low, high = style.decades(np.minimum(np.r_[survey.std[:, i], survey.error[:, i]], ceiling), most=11, skip=0.02)
        shared = LogNorm(10.0**low, 10.0**high)  # one scale, so that the deviation can be held against the error
        layers = [(f"mean of {name}", mean, Normalize(mean[survey.inside].min(), mean[survey.inside].max()))]
        layers += [("deviation", survey.std[:, i], shared), ("true error", survey.error[:, i], shared)]
        for axes, (title, values, norm) in zip(row, layers):
            sheet = _sheet(survey, np.clip(values, norm.vmin, norm.vmax), across, along)
            colours = "magma" if norm is shared else "viridis"
            x, y = survey.axes[across], survey.axes[along]
            image = axes.pcolormesh(x, y, sheet.T, norm=norm, cmap=colours, rasterized=True)
            bar = figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
            if norm is shared:
                style.label_decades(bar.ax.yaxis, low, high)
            axes.set(xlabel=problem.variables[across], ylabel=problem.variables[along], title=title + note)
            axes.set(xlim=problem.extent[across], ylim=problem.extent[along])
            _outline_domain(axes, survey, across, along)
    style.legend_above(figure)
    return figure


def _outline_domain(axes: Axes, survey: Survey, across: int, along: int) -> None:
    problem = survey.problem
    for axis, line in ((across, axes.axvline), (along, axes.axhline)):
        for end in set(problem.domain[axis]) - set(problem.extent[axis]):
            line(end, color="#9A9A9A", linestyle="--", linewidth=1.2, label="edge of the training domain")


def _slices(survey: Survey, unknowns: Array, across: int, along: int, note: str) -> Figure:
    problem, x = survey.problem, survey.axes[along]
    low, high = problem.domain[across]
    figure, grid = style.panels(len(unknowns), len(survey.axes[across]), width=2.2, height=1.9, gap=0.7)
    for row, i in zip(grid, unknowns):
        curves = (survey.mean[:, i], survey.lower[:, i], survey.upper[:, i], survey.reference[:, i])
        sheets = zip(*(_sheet(survey, values, across, along) for values in curves))
        for axes, position, (mean, lower, upper, truth) in zip(row, survey.axes[across], sheets):
            if low <= position <= high and len(survey.regions) > 1:
                axes.axvspan(*problem.domain[along], color=style.SHADE, linewidth=0, zorder=0, label="training domain")
            if not np.isfinite(mean).any():  # the slice misses the shape
                axes.set_visible(False)
                continue
            limits = style.band_limits(mean, lower, upper, truth, np.isfinite(mean))
            style.draw_band(axes, x, (mean, lower, upper, truth), limits)
            axes.set(
                xlim=(x[0], x[-1]),
                xlabel=problem.variables[along],
                title=f"{problem.variables[across]} = {position:.4g}{note}",
            )
        row[0].set_ylabel(problem.unknowns[i])
    style.legend_above(figure)
    return figure
