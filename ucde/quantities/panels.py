"""Many functions on [0, 1] as Chebyshev series on common cells, which are split until the series settle.

Arrays begin with (rows, batch). Row 0 is the central function and the others are draws; the batch runs over the values
of any variables that stay free.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev, legendre

from ucde.marginals import Array

NODES = 9
GAUSS = legendre.leggauss(NODES)[0]  # they keep away from a singular end, as an integral needs
LOBATTO = -np.cos(np.linspace(0, np.pi, NODES)) * (1 - 1e-9)  # they join up, but stay on their own side of a step
MAX_ROUNDS = 40
MARGIN = 0.004  # of the shortest cell: a few floating-point numbers, by which a node stays off an edge
PIECES = 4  # into which a cell is split


@dataclass(frozen=True)
class Panels:
    edges: Array
    series: Array  # (rows, batch, cells, NODES)

    @cached_property
    def widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def tails(self) -> Array:
        """About what each series leaves out."""
        return np.abs(self.series[..., -2:]).sum(axis=-1)

    @cached_property
    def upper_bounds(self) -> Array:
        return self.series[..., 0] + np.abs(self.series[..., 1:]).sum(axis=-1) + self.tails

    def on_cells(self, local: Array) -> Array:
        """At the same positions in [-1, 1] of every cell, along a last axis."""
        return self.series @ chebyshev.chebvander(local, self.series.shape[-1] - 1).T

    def cells_at(self, positions: Array) -> Array:
        return self.edges[1:-1].searchsorted(positions, "right")

    def at(self, positions: Array) -> Array:
        """At one position for each row and batch. Either may have length 1, in the series or in the positions."""
        cells, (rows, batch) = self.cells_at(positions), self.series.shape[:2]
        series = self.series[np.arange(rows)[:, None], np.arange(batch), cells]
        return values_of(series, 2 * (positions - self.edges[cells]) / self.widths[cells] - 1)

    def antiderivative(self) -> "Panels":
        series = chebyshev.chebint(self.series, lbnd=-1, axis=-1) * (self.widths[:, None] / 2)
        totals = series.sum(axis=-1)
        series[..., 1:, 0] += np.cumsum(totals, axis=-1)[..., :-1]
        return Panels(self.edges, series)

    def perturbed(self, sizes: Array, shapes: Array) -> "Panels":
        """Each row with its own series `shapes` (rows, NODES) added, times the `sizes` (batch, cells)."""
        return replace(self, series=self.series + sizes[..., None] * shapes[:, None, None])


def values_of(series: Array, local: Array) -> Array:
    """Each series (..., coefficients) at its own position."""
    return chebyshev.chebval(local, np.moveaxis(series, -1, 0), tensor=False)


def resolved(
    function: Callable[[Array], Array],
    edges: Array,
    nodes: Array,
    excess: Callable[[Panels], Array],
    most_cells: int,
    shortest: float,
) -> Panels:
    """Cells whose `excess` is over 1 are split, the worst first. `function` gives (rows, batch, positions)."""
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1)).T

    def series_on(starts: Array, widths: Array) -> Array:
        margins = np.minimum(MARGIN * shortest, widths / 4)[:, None]
        offsets = np.clip(np.outer(widths, (nodes + 1) / 2), margins, widths[:, None] - margins)
        values = function((starts[:, None] + offsets).ravel())
        return values.reshape(*values.shape[:2], len(starts), NODES) @ to_series

    panels = Panels(edges, series_on(edges[:-1], np.diff(edges)))
    for _ in range(MAX_ROUNDS):
        badness = np.where(panels.widths > shortest, np.nan_to_num(excess(panels)), 0)
        affordable = max(most_cells - len(badness), 0) // (PIECES - 1)
        chosen = np.argsort(-badness)[: min(np.count_nonzero(badness > 1), (affordable + 1) // 2)]
        if not len(chosen):
            break
        widths = np.repeat(panels.widths[chosen] / PIECES, PIECES)
        starts = np.repeat(panels.edges[chosen], PIECES) + widths * np.tile(np.arange(PIECES), len(chosen))
        series = np.concatenate([np.delete(panels.series, chosen, axis=2), series_on(starts, widths)], axis=2)
        starts = np.append(np.delete(panels.edges[:-1], chosen), starts)
        order = np.argsort(starts)
        panels = Panels(np.append(starts[order], 1.0), series[:, :, order])
    return panels
