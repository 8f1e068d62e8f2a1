"""The look that all figures share. Margins are fixed, since automatic layout would double the time to draw."""

import math
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from ucde.errors import printable
from ucde.marginals import Array

BLUE, ORANGE, GREEN, BLACK, SHADE = "#0072B2", "#D55E00", "#009E73", "#111111", "#ECECEC"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#777777", BLACK)  # safe for colour blindness
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.xmargin": 0,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,
}


def paper_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)


def plain(text: str) -> str:
    """A user's text, kept from being read as mathematics."""
    return printable(text).replace("$", r"\$")


def panels(
    rows: int, columns: int, width: float = 3.3, height: float = 2.2, gap: float = 0.8, right: float = 0.25
) -> tuple[Figure, Any]:
    """A grid of panels of this size in inches, with room above for a legend."""
    left, top, bottom, between = 0.8, 0.6, 0.5, 0.75
    size = (left + columns * (width + gap) - gap + right, bottom + rows * (height + between) - between + top)
    figure = Figure(figsize=size)
    margins = {
        "left": left / size[0],
        "right": 1 - right / size[0],
        "bottom": bottom / size[1],
        "top": 1 - top / size[1],
    }
    grid = figure.subplots(
        rows, columns, squeeze=False, gridspec_kw={**margins, "wspace": gap / width, "hspace": between / height}
    )
    for axes in grid.flat:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return figure, grid


def legend_above(figure: Figure) -> None:
    entries = {label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels())}
    if entries:
        figure.legend(entries.values(), entries, loc="upper center", ncols=6, columnspacing=1.2, handlelength=1.5)


def decades(values: Array, most: int, skip: float = 0) -> tuple[int, int]:
    """Powers of ten around the positive, finite values, less the smallest share `skip` of them."""
    usable = values[np.isfinite(values) & (values > 0)]
    if not usable.size:
        return -1, 0
    high = min(math.floor(math.log10(usable.max())) + 1, 300)
    return max(math.floor(math.log10(np.quantile(usable, skip))), high - most, -300), high


def label_decades(axis: Axis, low: int, high: int) -> None:
    """Plain text, which is many times quicker than Matplotlib's typeset powers."""
    axis.set_major_locator(FixedLocator(list(10.0 ** np.arange(high, low - 1, -math.ceil((high - low) / 5)))))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"10{str(round(math.log10(x))).translate(SUPERSCRIPTS)}"))


def log_y(axes: Axes, values: Array, most: int, skip: float = 0) -> None:
    low, high = decades(values, most, skip)
    axes.set_ylim(10.0**low, 10.0**high)
    axes.set_yscale("log")
    label_decades(axes.yaxis, low, high)


def log_y_if_wide(axes: Axes, values: Array) -> None:
    finite = values[np.isfinite(values)]
    if finite.size and finite.max() > 10 * finite.min() > 0:
        log_y(axes, finite, most=40)


def shade_domain(axes: Axes, x: Array, domain: tuple[float, float]) -> None:
    if x.min() < domain[0] or x.max() > domain[1]:
        axes.axvspan(*domain, color=SHADE, linewidth=0, zorder=0, label="training domain")


def band_limits(mean: Array, lower: Array, upper: Array, reference: Array, inside: Array) -> tuple[float, float]:
    """Room for the solution and for as much of the band as will not flatten it."""
    core = np.r_[mean[inside], reference[np.isfinite(reference)] if np.isfinite(reference).any() else mean[inside]]
    low, high = np.nanmin(core), np.nanmax(core)
    span = high - low or abs(high) or 1.0
    low, high = np.clip([np.nanmin(np.r_[lower, low]), np.nanmax(np.r_[upper, high])], low - span, high + span)
    margin = 0.05 * (high - low or span)
    return low - margin, high + margin


def draw_band(axes: Axes, x: Array, curves: tuple[Array, Array, Array, Array], limits: tuple[float, float]) -> None:
    """The mean, lower, upper and reference curves. An unbounded band fills the panel."""
    reach = limits[1] - limits[0]
    mean, lower, upper, reference = (np.clip(curve, limits[0] - reach, limits[1] + reach) for curve in curves)
    axes.fill_between(x, lower, upper, color=BLUE, alpha=0.25, linewidth=0, label="95% band")
    axes.plot(x, mean, color=BLUE, label="mean")
    if np.isfinite(reference).any():
        axes.plot(x, reference, color=BLACK, linestyle=(0, (4, 3)), linewidth=1, label="truth")
    axes.set_ylim(*limits)
