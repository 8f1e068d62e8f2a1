"""The scores and figures of one integral."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ucde.errors import SolveError
from ucde.evaluation import style
from ucde.marginals import Array
from ucde.problems.integral import build_integral, exact_integral
from ucde.quadrature.driver import run
from ucde.quadrature.evaluations import Evaluations
from ucde.quadrature.result import IntegralResult
from ucde.settings.integrate import IntegrateSettings

PILOT_DRAWS = 20_000  # for Monte Carlo's standard error


def integral_scores(result: IntegralResult, source: Mapping[str, Any]) -> dict[str, float]:
    """Against `exact`, where the problem has one."""
    exact = exact_integral(source)
    if exact is None:
        return {}
    error = abs(result.mean - exact)
    scores = {"integral/error": error, "integral/error_over_std": error / result.std}
    return scores | ({"integral/relative_error": error / abs(exact)} if exact else {})


def integral_figures(result: IntegralResult, source: Mapping[str, Any]) -> dict[str, Figure]:
    figures = {"convergence": _convergence(result, source)}
    if result.kernel:
        one_variable = result.evaluations.measure.dimension == 1
        figures["integrand"] = _along_a_line(result, source) if one_variable else _on_a_plane(result)
    return figures


def _unit(log_size: float, name: str) -> tuple[float, str]:
    """The logarithm of a unit in which numbers of this size can be drawn, and the label that says so."""
    decade = round(log_size / np.log(10)) if abs(log_size) > 25 else 0
    return decade * np.log(10), f"{name} / 1e{decade}" if decade else name


def _convergence(result: IntegralResult, source: Mapping[str, Any]) -> Figure:
    figure, grid = style.panels(1, 1, width=4.6, height=2.8)
    axes, (log_unit, label) = grid[0, 0], _unit(result.estimate.log_unit, "error of the integral")
    counts = np.array([count for count, _ in result.history])
    means, stds = np.array([estimate.in_unit(log_unit) for _, estimate in result.history]).T
    curves = {"deviation": (stds, style.BLUE, "-")}
    if (exact := exact_integral(source)) is not None and log_unit > -700:
        curves["error"] = (np.abs(means - exact * np.exp(-log_unit)), style.BLACK, ":")
    if result.kernel and (spread := _monte_carlo_spread(source, log_unit)) is not None:
        curves["Monte Carlo's standard error"] = (spread / np.sqrt(counts), style.ORANGE, "--")
    style.log_y(axes, np.concatenate([curve for curve, _, _ in curves.values()]), most=17)
    for name, (curve, colour, dashes) in curves.items():
        axes.plot(counts, curve, color=colour, linestyle=dashes, marker=".", markersize=4, label=name)
    axes.set(xlabel="evaluations", ylabel=label, xlim=(0, 1.03 * counts[-1]))
    style.legend_above(figure)
    return figure


def _monte_carlo_spread(source: Mapping[str, Any], log_unit: float) -> float | None:
    """The deviation of one draw. The pilot evaluates the problem's expression, outside the run's budget."""
    try:
        pilot = run(Evaluations.of(build_integral(source)), IntegrateSettings.of({"rule": "mc", "budget": PILOT_DRAWS}))
    except SolveError:  # it met a point where the expression is not finite, which the run itself did not
        return None
    return pilot.estimate.in_unit(log_unit)[1] * np.sqrt(PILOT_DRAWS)


def _grid(result: IntegralResult, axis: int, count: int) -> Array:
    measure, x = result.evaluations.measure, result.evaluations.values().nodes[:, axis]
    ends = (0, 1) if measure.bounded[axis] else (max(min(x.min(), -3), -6), min(max(x.max(), 3), 6))
    return measure.origin[axis] + measure.scale[axis] * np.linspace(*ends, count)


def _along_a_line(result: IntegralResult, source: Mapping[str, Any]) -> Figure:
    figure, grid = style.panels(1, 1, width=4.6, height=2.8)
    evaluations, axes, even = result.evaluations, grid[0, 0], _grid(result, 0, 600)
    scaled, log_size = evaluations.values().scaled()
    log_unit, label = _unit(log_size, "integrand")
    nodes = evaluations.points[:, 0]
    x = np.union1d(even, nodes.clip(even[0], even[-1]))
    mean, std = result.integrand(x, log_unit)
    integral = build_integral(source)
    with np.errstate(all="ignore"):
        raw = integral(x[:, None])
        truth = np.exp(raw - log_unit) if integral.logarithmic else raw * np.exp(-log_unit)
    curves = (mean, mean - 1.96 * std, mean + 1.96 * std, np.where(np.isfinite(truth), truth, np.nan))
    style.draw_band(axes, x, curves, style.band_limits(*curves, np.full(len(x), True)))
    axes.plot(nodes, scaled * np.exp(log_size - log_unit), ".", color=style.ORANGE, markersize=4, label="nodes")
    axes.set(xlabel=evaluations.names[0], ylabel=label, xlim=(x[0], x[-1]))
    style.legend_above(figure)
    return figure


def _on_a_plane(result: IntegralResult) -> Figure:
    """Over the first two variables, with any others held at the node where the weighted integrand is largest."""
    figure, grid = style.panels(1, 2, width=3.2, height=2.6, gap=1.2, right=0.6)
    evaluations, values = result.evaluations, result.evaluations.values()
    scaled, log_size = values.scaled()
    log_unit, label = _unit(log_size, "integrand")
    largest = (np.abs(scaled) * np.exp(evaluations.measure.log_density(values.nodes))).argmax()
    x, y = np.meshgrid(_grid(result, 0, 64), _grid(result, 1, 64))
    points = np.tile(evaluations.points[largest], (x.size, 1))
    points[:, 0], points[:, 1] = x.ravel(), y.ravel()
    through = ", through the largest node" if len(evaluations.names) > 2 else ""
    titles = (f"mean of the {label}{through}", "its deviation")
    for axes, field, title in zip(grid[0], result.integrand(points, log_unit), titles):
        figure.colorbar(axes.pcolormesh(x, y, field.reshape(x.shape), cmap="Blues", rasterized=True), ax=axes)
        axes.plot(*evaluations.points[:, :2].T, ".", color=style.ORANGE, markersize=3, label="nodes")
        axes.set(title=title, xlabel=evaluations.names[0], ylabel=evaluations.names[1])
        axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    style.legend_above(figure)
    return figure
