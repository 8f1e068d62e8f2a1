"""The measurements beside the fit, with their residuals below: one panel for each experiment and measured name."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.evaluation.survey import curve_points
from ucde.inputs.experiments import Experiments
from ucde.inputs.posterior import InputPosterior

PANELS_PER_FIGURE, MOST_DOTS = 12, 5000
RESIDUAL_SHARE = 0.26  # of a panel's height
MARKERS = {"": (".", "measured"), "below": ("v", "below this"), "above": ("^", "above this")}


def fit_figures(posterior: InputPosterior | Experiments) -> dict[str, Figure]:
    parts = (
        {"": posterior}
        if isinstance(posterior, InputPosterior)
        else {f"{posterior.by} {label}": part for label, part in posterior.parts.items()}
    )
    entries = []
    for title, part in parts.items():
        curves = part.predict_measurements(curve_points(part)) if part.problem.is_ode else None
        for name, rows in part.fit().groupby("unknown", sort=False):
            own = None if curves is None else curves[curves["unknown"] == name]
            entries.append((title, str(name), rows.iloc[:: len(rows) // MOST_DOTS + 1], own))
    figures = {}
    for page, start in enumerate(range(0, len(entries), PANELS_PER_FIGURE), 1):
        shown = entries[start : start + PANELS_PER_FIGURE]
        columns = min(len(shown), 2 if len(shown) == 4 else 3)
        figure, grid = style.panels(-(-len(shown) // columns), columns, (5.4, 3.3, 2.6)[columns - 1], 2.8)
        for axes, entry in zip(grid.flat, shown):
            _panel(figure, axes, *entry)
        for axes in grid.flat[len(shown) :]:
            axes.remove()
        style.legend_above(figure)
        figures["fit" if page == 1 else f"fit_{page}"] = figure
    return figures


def _panel(figure: Figure, axes: Axes, title: str, name: str, rows: pd.DataFrame, curves: pd.DataFrame | None) -> None:
    """An ODE's runs along its variable, and a PDE's along the fitted value."""
    left, bottom, width, height = axes.get_position().bounds
    below = figure.add_axes((left, bottom, width, 0.85 * RESIDUAL_SHARE * height), sharex=axes)
    axes.set_position((left, bottom + RESIDUAL_SHARE * height, width, (1 - RESIDUAL_SHARE) * height))
    across = "mean" if curves is None else rows.columns[0]
    curves = rows.sort_values("mean") if curves is None else curves
    for low, high, alpha, label in (
        ("new_lower", "new_upper", 0.12, "new measurement"),
        ("lower", "upper", 0.3, "true value"),
    ):
        axes.fill_between(
            curves[across],
            curves[low],
            curves[high],
            color=style.BLUE,
            alpha=alpha,
            linewidth=0,
            label=f"95%: {label}",
        )
    axes.plot(curves[across], curves["mean"], color=style.BLUE)
    for side, own in rows.groupby("censored"):
        marker, label = MARKERS[str(side)]
        axes.plot(own[across], own["measured"], marker, color=style.ORANGE, markersize=4, label=label, clip_on=False)
    axes.set(ylabel=name, title=style.plain(title)[:60])
    axes.tick_params(labelbottom=False)
    reach = max(3.0, 1.1 * np.nanmax(np.abs(rows["residual"].to_numpy()), initial=0))
    below.axhspan(-2, 2, color=style.SHADE, linewidth=0)
    below.axhline(0, color=style.BLACK, linewidth=0.5)
    below.plot(rows[across], rows["residual"], ".", color=style.ORANGE, markersize=4, clip_on=False)
    below.set(xlabel=f"fitted {name}" if across == "mean" else across, ylabel="residual", ylim=(-reach, reach))
    below.set_yticks(np.array([-1, 0, 1]) * np.floor(reach / 1.2))
