"""The figures of a shape: its boundaries and patches, and the streamlines of a flow."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.problem import Problem
from ucde.problems.shapes.geometry import INNER, Facets
from ucde.problems.symbols import NAMED, Place, term_of

PANEL = 4.4  # inches along the longer side
FLATTEST = 5.0  # a panel's aspect, beyond which the axes take different scales
CURVE_POINTS, SECTION_POINTS, POINTS_PER_INCH = 17, 301, 60
GREY = "#9A9A9A"


def panel_for(problem: Problem, across: int, along: int, longer: float) -> tuple[float, float]:
    """A width and a height that keep the shape's proportions."""
    aspect = np.clip(np.ptp(problem.domain[across]) / np.ptp(problem.domain[along]), 1 / FLATTEST, FLATTEST)
    longer *= max(aspect, 1 / aspect) ** 0.4
    return longer * min(aspect, 1), longer / max(aspect, 1)


def shape_figures(problem: Problem, patches: tuple[Array, Array] | None = None) -> dict[str, Figure]:
    """Over the first two variables of space. `patches` are their low and high corners."""
    if not (geometry := problem.geometry):
        return {}
    across, along, *others = problem.space
    figure, ((axes,),) = style.panels(1, 1, *panel_for(problem, across, along, PANEL))
    solids, boundary, interfaces = geometry.whole
    middle = solids.pieces.centres[solids.pieces.measures.argmax(), 2:]
    x, y = np.meshgrid(*(np.linspace(low, high, SECTION_POINTS) for low, high in geometry.box[:2]))
    labels = geometry.labels(np.stack([x, y, *(np.full(x.shape, value) for value in middle)], axis=-1))
    axes.contourf(x, y, labels >= 0, levels=[0.5, 1.5], colors=[style.SHADE])
    if patches:
        low, high = (corners[:, problem.space] for corners in patches)
        is_met = ((low[:, 2:] <= middle) & (middle < high[:, 2:])).all(axis=1)
        corners = np.stack([low[is_met], high[is_met]], axis=1)
        outlines = np.stack([corners[:, [0, 1, 1, 0, 0], 0], corners[:, [0, 0, 1, 1, 0], 1]], axis=-1)
        axes.add_collection(LineCollection(list(outlines), colors=GREY, linewidths=0.4, label="patches"))
    named = [boundary[geometry.lies_on(boundary, Place(NAMED, number))] for number in range(len(problem.boundaries))]
    for number, (name, facets, colour) in enumerate(zip(problem.boundaries, named, cycle(style.COLOURS[:-1]))):
        if others and (labels == ~number).any():
            axes.contour(
                x, y, np.ma.masked_where((labels < 0) & (labels != ~number), labels >= 0), [0.5], colors=colour
            )
            axes.plot([], [], color=colour, label=style.plain(name))
        elif not others:
            _draw(axes, facets, colour, style.plain(name))
    if not others:
        _draw(axes, boundary[boundary.sides != INNER], style.BLACK, "sides of the box")
        _draw(axes, interfaces, style.BLACK, "interfaces", "--")
    section = ", ".join(f"{problem.variables[axis]} = {value:.3g}" for axis, value in zip(others, middle))
    axes.set(
        xlim=geometry.box[0],
        ylim=geometry.box[1],
        xlabel=problem.variables[across],
        ylabel=problem.variables[along],
        title=section,
    )
    axes.spines[:].set_visible(False)
    style.legend_above(figure)
    return {"shape": figure}


def _draw(axes: Axes, facets: Facets, colour: str, label: str, dashes: str = "-") -> None:
    if len(facets):
        curves = list(facets.pieces.at(np.linspace(-1, 1, CURVE_POINTS)))
        axes.add_collection(
            LineCollection(curves, colors=colour, label=label, linestyles=dashes, clip_on=False, zorder=3)
        )


def _velocities(problem: Problem) -> Iterator[list[int]]:
    """The unknowns of each equation that says that a divergence is zero, in the order of the axes."""
    for equation in problem.equations:
        parts = equation.residual.as_coefficients_dict()
        terms = [term for part in parts if part.is_Symbol and (term := term_of(part)) and sum(term.orders) == 1]
        by_axis = {term.orders.index(1): term.unknown for term in terms}
        is_divergence = len(terms) == len(parts) == len(set(by_axis.values())) and len(set(parts.values())) == 1
        if is_divergence and sorted(by_axis) == list(problem.space):
            yield [by_axis[axis] for axis in problem.space]


def flow_figures(posterior: Posterior) -> dict[str, Figure]:
    """Of an incompressible flow in a plane, at the end of its time."""
    problem = posterior.problem
    if len(problem.space) != 2 or not (components := next(_velocities(problem), None)):
        return {}
    across, along = problem.space
    width, height = panel_for(problem, across, along, PANEL)
    x = np.linspace(*problem.domain[across], int(POINTS_PER_INCH * width))
    y = np.linspace(*problem.domain[along], int(POINTS_PER_INCH * height))
    points = np.tile(np.array(problem.domain)[:, 1], (len(x) * len(y), 1))
    points[:, problem.space] = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    mean = posterior.first_stage(points)
    mean = posterior.marginals(points).mean if mean is None else mean
    u, v = np.where(problem.contains(points), mean[:, components].T, np.nan).reshape(2, len(y), len(x))
    figure, ((axes,),) = style.panels(1, 1, width, height, right=1.0)
    image = axes.pcolormesh(x, y, np.hypot(u, v), cmap="viridis", rasterized=True)
    figure.colorbar(image, cax=axes.inset_axes((1 + 0.1 / width, 0, 0.12 / width, 1)), label="speed")
    axes.streamplot(
        x,
        y,
        np.ma.masked_invalid(u),
        np.ma.masked_invalid(v),
        color="white",
        linewidth=0.6,
        arrowsize=0.6,
        density=(0.3 * width, 0.5 * height),
    )
    moment = "" if problem.time is None else f", {problem.variables[problem.time]} = {points[0, problem.time]:.3g}"
    axes.set(
        xlim=problem.domain[across],
        ylim=problem.domain[along],
        xlabel=problem.variables[across],
        ylabel=problem.variables[along],
        title=f"streamlines{moment}",
    )
    return {"streamlines": figure}
