"""The figures of a run with uncertain parameters."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special
from scipy.ndimage import gaussian_filter1d

from ucde.evaluation import style
from ucde.inputs.ensemble import Ensemble, quantiles
from ucde.inputs.parameters import WithParameters
from ucde.inputs.posterior import InputPosterior
from ucde.marginals import Array
from ucde.problems.priors import Prior

MAX_PARAMETERS, BINS, DOTS = 7, 40, 500


def corner_figures(posterior: WithParameters) -> dict[str, Figure]:
    return {"corner": corner_plot(posterior)} if posterior.reported else {}


def corner_plot(posterior: WithParameters) -> Figure:
    """Each parameter's posterior beside its prior on the diagonal, and the pairs below it."""
    samples, weights = posterior.parameter_samples()
    names = sorted(samples, key=lambda name: "[" in name)[:MAX_PARAMETERS]  # the shared ones first
    values, count = samples[names].to_numpy(), len(names)
    lows, highs = quantiles(values, weights, np.array([0.001, 0.999]))
    limits = np.c_[lows - 0.1 * (highs - lows), highs + 0.1 * (highs - lows)]
    dots = Ensemble(values, weights).thinned(DOTS).standard
    size = max(3.2 / count, 1.3)
    figure, grid = style.panels(count, count, size, size, gap=0.6)
    for row, column in product(range(count), repeat=2):
        axes = grid[row, column]
        if column > row:
            axes.remove()
            continue
        if column == row:
            _marginal(axes, values[:, row], weights, limits[row], posterior.priors[names[row]])
        else:
            axes.plot(dots[:, column], dots[:, row], ".", color=style.BLUE, markersize=2.5, alpha=0.35)
            axes.set(ylim=limits[row], ylabel=style.plain(names[row]) if column == 0 else "")
            axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.set(xlim=limits[column], xlabel=style.plain(names[column]))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize=7)
    style.legend_above(figure)
    return figure


def _marginal(axes: Axes, values: Array, weights: Array, limits: Array, prior: Prior) -> None:
    edges = np.linspace(limits[0], limits[1], BINS + 1)
    middles, shares = (
        (edges[1:] + edges[:-1]) / 2,
        gaussian_filter1d(np.histogram(values, edges, weights=weights)[0], 1),
    )
    axes.fill_between(middles, shares, color=style.BLUE, alpha=0.35, linewidth=0, label="posterior")
    axes.plot(middles, np.diff(_cdf(prior, edges)), color=style.BLACK, linestyle=":", linewidth=1, label="prior")
    axes.set(ylim=(0, None), yticks=[])
    axes.spines["left"].set_visible(False)


def _cdf(prior: Prior, values: Array) -> Array:
    with np.errstate(all="ignore"):
        levels = special.ndtr(prior.to_standard(values))
    return np.where(np.isnan(levels), values > prior.from_standard(0.0), levels)


def with_measurements(figures: dict[str, Figure], posterior: InputPosterior) -> dict[str, Figure]:
    """The figures of a solution, with any measurements of an ODE's unknowns marked."""
    found, unknowns = posterior.measurements, posterior.problem.unknowns
    if found is None or not posterior.problem.is_ode:
        return figures
    for axes in figures["solution"].axes:
        chosen = (found.unknowns == unknowns.index(axes.get_ylabel())) & (found.sides == 0)
        axes.plot(found.points[found.rows[chosen], 0], found.values[chosen], ".", color=style.ORANGE, markersize=4)
        if chosen.any():
            low, high = axes.get_ylim()
            margin = 0.03 * (high - low)
            axes.set_ylim(min(low, found.values[chosen].min() - margin), max(high, found.values[chosen].max() + margin))
    return figures
