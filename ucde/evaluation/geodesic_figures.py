"""Paths with draws from their posteriors, over the points."""

from itertools import combinations, cycle

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ucde.evaluation import style
from ucde.geometry.manifold import Manifold
from ucde.marginals import Array

MAX_COORDINATES, MAX_PATHS, MAX_POINTS, MAX_SPOKES, DRAWS = 4, 24, 5_000, 100, 20


def geodesic_figures(manifold: Manifold) -> dict[str, Figure]:
    """One panel for each pair of the first coordinates. A single coordinate is drawn against s."""
    names, s = [*manifold.chart.coordinates[:MAX_COORDINATES], "s"], np.linspace(0, 1, 101)
    pairs = list(combinations(range(len(names) - 1), 2)) or [(1, 0)]
    size = 4.2 if len(pairs) == 1 else 2.6
    figure, grid = style.panels(-(-len(pairs) // 3), min(len(pairs), 3), size, 0.85 * size)

    def with_s(curves: Array) -> Array:
        along = np.broadcast_to(np.linspace(0, 1, curves.shape[-2])[:, None], (*curves.shape[:-1], 1))
        return np.concatenate([curves[..., :MAX_COORDINATES], along], axis=-1)

    paths = manifold.paths[:MAX_PATHS]
    means = [with_s(path.predict(s)["mean"].to_numpy().reshape(-1, len(s)).T) for path in paths]
    draws = [with_s(path.sample(s, DRAWS, manifold.settings.seed)) for path in paths]
    points = manifold.chart.points[:: len(manifold.chart.points) // MAX_POINTS + 1, :MAX_COORDINATES]
    for axes, pair in zip(grid.flat, map(list, pairs)):
        if len(points):
            axes.plot(*np.c_[points, np.ones(len(points))].T[pair], ".", color="#888888", markersize=4, label="points")
        if manifold.mean:
            spokes = with_s(manifold.mean.paths[:MAX_SPOKES])[..., pair]
            axes.add_collection(LineCollection(list(spokes), colors="#BBBBBB", linewidths=0.6, zorder=1))
            axes.plot(*spokes[0, 0], "*", color=style.BLACK, markersize=10, label="Karcher mean", zorder=4)
        for number, (mean, drawn, colour) in enumerate(zip(means, draws, cycle(style.COLOURS))):
            axes.add_collection(LineCollection(list(drawn[..., pair]), colors=colour, linewidths=0.6, alpha=0.3))
            label = "path, with posterior draws" if number == 0 else None
            axes.plot(*mean.T[pair], color=colour, marker="o", markevery=[0, -1], markersize=4, label=label)
        axes.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
        axes.margins(0.06)
    style.legend_above(figure)
    return {"geodesics": figure}
