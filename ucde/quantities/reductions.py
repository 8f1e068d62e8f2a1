"""The integral, the maximum and the first crossing of every drawn function, and its value at a place of its own.

Cells are split until their error is small beside the spread of the draws. What error is left joins the draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.polynomial import chebyshev

from ucde.marginals import Array
from ucde.quantities.panels import GAUSS, LOBATTO, NODES, Panels, values_of

CENTRAL_SHARE = 0.02  # of the spread, that the cells may add to the error of the central function
ROUNDING = 2e-14  # of a series' tail, relative to the function's size
DIVERGENT = 1e-3  # of an integral is in doubt within the shortest cells: far more than x^(-1/2) leaves there
POLE = 1e4  # times a function's usual size, in a cell that is still unresolved at the shortest width
ON_LEVEL, PINNED = 1e-8, 1e-3  # relative to its size: a start that is on the level, and a spread that is no prior's
SAMPLES, BISECTIONS = 17, 45  # within a cell


@dataclass
class Reducer(ABC):
    """It works on [0, 1], where each row and batch has its own range from `low` to `high`."""

    nodes: ClassVar[Array] = LOBATTO
    low: Array
    high: Array
    breaks: Array  # edges at which the functions may jump
    shortest: float
    draws_share: float  # of the spread, that the cells may add to the error of a draw
    scores: Array  # standard normals, as (rows, 2), and 0 in the first row
    poles: list[float] = field(default_factory=list)  # where a result was lost to growth without bound

    def excess(self, panels: Panels) -> Array:
        """Each cell's error over what it is allowed."""
        spread = _rms(np.abs(panels.series - panels.series[0]).sum(axis=-1))
        floor = ROUNDING * np.abs(panels.series[0]).sum(axis=-1) + np.finfo(float).tiny
        central = panels.tails[0] / (CENTRAL_SHARE * spread + floor)
        drawn = _rms(panels.tails) / (self.draws_share * spread + floor)
        return np.fmax.reduce(np.where(self.matters(panels).any(axis=0), np.fmax(central, drawn), 0))

    def matters(self, panels: Panels) -> Array:
        """The cells that the result may come from, as (rows, batch, cells)."""
        return (panels.edges[1:] >= self.low[..., None]) & (panels.edges[:-1] <= self.high[..., None])

    @abstractmethod
    def __call__(self, panels: Panels) -> Array: ...

    def with_doubt(self, panels: Panels) -> Panels:
        """The shapes T8 - T6 and T7 - T5 vanish at the edges. A cell that still holds a jump is made level."""
        is_jump = (panels.widths <= self.shortest) & (panels.tails > 0)
        if is_jump.any():
            level = panels.on_cells(self.nodes).max(axis=-1, keepdims=True) * (np.arange(NODES) == 0)
            panels = Panels(panels.edges, np.where(is_jump[..., None], level, panels.series))
        shapes = np.zeros((len(self.scores), NODES))
        shapes[:, -2:], shapes[:, -4:-2] = self.scores, -self.scores
        return panels.perturbed(panels.tails[0], shapes)

    def _whole_cells(self, panels: Panels) -> Array:
        return (panels.edges[:-1] >= self.low[..., None]) & (panels.edges[1:] <= self.high[..., None])

    def _search(self, panels: Panels, chosen: Array) -> "_Search":
        rows, batch, cells = np.nonzero(chosen)
        ends = (np.broadcast_to(end, chosen.shape[:2])[rows, batch] for end in (self.low, self.high))
        low, high = (np.clip(2 * (end - panels.edges[cells]) / panels.widths[cells] - 1, -1, 1) for end in ends)
        return _Search(panels, (rows, batch, cells), np.linspace(low, high, SAMPLES))

    def _is_lost(self, panels: Panels) -> Array:
        is_undefined = ~np.isfinite(panels.series).all(axis=-1) & Reducer.matters(self, panels)
        return is_undefined.any(axis=-1) | np.isnan(self.low + self.high)


class Value(Reducer):
    """At `low`, which is also `high`."""

    def __call__(self, panels: Panels) -> Array:
        return self.with_doubt(panels).at(self.low)


class Integral(Reducer):
    nodes = GAUSS

    def _errors(self, panels: Panels) -> Array:
        """A step between a cell's last node and its edge shows only as a gap to the next cell."""
        ends = panels.on_cells(np.array([-1.0, 1.0]))
        gaps = np.abs(ends[..., 1:, 0] - ends[..., :-1, 1]) * ~np.isin(panels.edges[1:-1], self.breaks)
        gaps = np.pad(gaps, [(0, 0), (0, 0), (1, 1)])
        return panels.widths * (panels.tails + (1 - GAUSS[-1]) / 2 * (gaps[..., 1:] + gaps[..., :-1]))

    def excess(self, panels: Panels) -> Array:
        errors, totals = self._errors(panels), panels.antiderivative().series[:, :, -1].sum(axis=-1)
        spread, floor = _rms(totals - totals[0])[:, None], ROUNDING * _sizes(panels)[:, None] + np.finfo(float).tiny
        central = errors[0] / (CENTRAL_SHARE * spread + floor)
        drawn = (_rms(errors) / (self.draws_share * spread + floor)) ** 2  # they differ in sign, so add as squares
        shares = [np.where(part.sum(axis=1, keepdims=True) > 1, part * part.shape[1], 0) for part in (central, drawn)]
        return np.fmax.reduce(np.concatenate(shares))

    def __call__(self, panels: Panels) -> Array:
        errors = self._errors(panels)[0]
        shapes = self.scores[:, :1] * (np.arange(NODES) == 0)
        running = panels.perturbed(errors / panels.widths, shapes).antiderivative()
        stuck = errors * (panels.widths <= self.shortest)
        diverges = stuck.sum(axis=1) > DIVERGENT * _sizes(panels)
        self.poles += panels.edges[stuck.argmax(axis=1)[diverges]].tolist()
        return np.where(diverges, np.nan, running.at(self.high) - running.at(self.low))


class Maximum(Reducer):
    def matters(self, panels: Panels) -> Array:
        seen = np.where(self._whole_cells(panels), panels.on_cells(self.nodes).max(axis=-1), -np.inf).max(axis=-1)
        bounds = panels.upper_bounds + ROUNDING * np.abs(panels.upper_bounds)
        return super().matters(panels) & (bounds >= seen[..., None])

    def peaks(self, panels: Panels) -> tuple[Array, Array]:
        """Heights and positions."""
        panels = self.with_doubt(panels)
        search = self._search(panels, self.matters(panels))
        local, heights = search.peaks()
        heights, positions = search.by_cell(heights, -np.inf), search.by_cell(search.positions(local), np.nan)
        best = heights.argmax(axis=-1)[..., None]
        height, position = (np.take_along_axis(part, best, axis=-1)[..., 0] for part in (heights, positions))
        usual = np.abs(panels.series[0][:, panels.cells_at(np.linspace(0, 1, 10, endpoint=False) + 0.04), 0])
        is_pole = (panels.widths[best[0, :, 0]] <= self.shortest) & (height[0] > POLE * usual.max(axis=1))
        self.poles += position[0, is_pole].tolist()
        is_lost = self._is_lost(panels)
        return np.where(is_lost, np.nan, np.where(is_pole, np.inf, height)), np.where(is_lost, np.nan, position)

    def __call__(self, panels: Panels) -> Array:
        return self.peaks(panels)[0]


class Argmax(Maximum):
    def __call__(self, panels: Panels) -> Array:
        return self.peaks(panels)[1]


class First(Reducer):
    """Infinite where the function never becomes positive."""

    def matters(self, panels: Panels) -> Array:
        is_reached = self._whole_cells(panels) & (panels.on_cells(self.nodes)[..., 1:].max(axis=-1) > 0)
        is_past = np.cumsum(is_reached, axis=-1) > is_reached
        return super().matters(panels) & (panels.upper_bounds > 0) & ~is_past

    def __call__(self, panels: Panels) -> Array:
        holds_at_once = self._leave_level(panels)
        panels = self.with_doubt(panels)
        search = self._search(panels, self.matters(panels))
        first = search.by_cell(search.positions(search.first_positive()), np.inf).min(axis=-1)
        is_undefined = ~np.isfinite(panels.series).all(axis=-1) & (panels.edges[:-1] <= first[..., None])
        is_lost = is_undefined.any(axis=-1) | np.isnan(self.low + self.high)
        return np.where(is_lost, np.nan, np.where(holds_at_once, 0.0, first))

    def _leave_level(self, panels: Panels) -> Array:
        """A function that starts on the level, as a thrown ball does, is judged from where all draws have left it.

        Moves `low` there, and returns whether they leave it upwards.
        """
        early = Panels(panels.edges[:3], panels.series[:, :, :2])
        values = early.on_cells(self.nodes).reshape(*early.series.shape[:2], -1)
        positions = (early.edges[:-1, None] + early.widths[:, None] * (self.nodes + 1) / 2).ravel()
        size = np.nanmax(np.abs(panels.series[0]).sum(axis=-1), axis=-1, initial=0)
        starts_on_level = (np.abs(values[0, :, 0]) <= ON_LEVEL * size) & (_rms(values[..., 0]) <= PINNED * size)
        is_above, is_below = ((sign * values[..., 1:] > ROUNDING * size[:, None]).all(axis=0) for sign in (1, -1))
        node = (is_above | is_below).argmax(axis=1)
        leaves = starts_on_level & (is_above | is_below).any(axis=1) & (self.low == 0).all(axis=0)
        self.low = np.where(leaves, positions[1:][node], self.low)
        return leaves & is_above[np.arange(len(node)), node]


class _Search:
    """Within chosen cells of chosen functions, which run along the last axis of the `samples`."""

    def __init__(self, panels: Panels, chosen: tuple[Array, Array, Array], samples: Array) -> None:
        self.panels, self.chosen, self.samples = panels, chosen, samples
        self.series, self.each = panels.series[chosen], np.arange(samples.shape[1])
        self.values = values_of(self.series, samples)

    def peaks(self) -> tuple[Array, Array]:
        best, slopes = self.values.argmax(axis=0), chebyshev.chebder(self.series, axis=-1)
        low, high = (self.samples[np.clip(best + step, 0, SAMPLES - 1), self.each] for step in (-1, 1))
        local = _bisected(lambda x: values_of(slopes, x) <= 0, low, high)
        local = np.where(values_of(self.series, local) >= self.values.max(axis=0), local, self.samples[best, self.each])
        return local, values_of(self.series, local)

    def first_positive(self) -> Array:
        """Infinite where there is none."""
        peak, height = self.peaks()
        high = np.minimum(np.where(self.values > 0, self.samples, np.inf).min(axis=0), peak)
        first = _bisected(lambda x: values_of(self.series, x) > 0, self.samples[0], high)
        return np.where(height > 0, np.where(self.values[0] > 0, self.samples[0], first), np.inf)

    def positions(self, local: Array) -> Array:
        cells = self.chosen[-1]
        return self.panels.edges[cells] + self.panels.widths[cells] * (local + 1) / 2

    def by_cell(self, values: Array, elsewhere: float) -> Array:
        result = np.full(self.panels.series.shape[:-1], elsewhere)
        result[self.chosen] = values
        return result


def _bisected(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        past = is_past(middle)
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return (low + high) / 2


def _sizes(panels: Panels) -> Array:
    """About the integral of the central function's absolute value."""
    return np.abs(panels.series[0]).sum(axis=-1) @ panels.widths


def _rms(values: Array) -> Array:
    """Over the rows, of which those that are not finite count as 0."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    peak = sizes.max(axis=0)
    return peak * np.sqrt(np.mean(np.square(sizes / np.where(peak > 0, peak, 1)), axis=0))
