"""Bayesian quadrature, with the domain rearranged wherever one stationary process fits it badly."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ucde.quadrature.calibration import past_overconfidence
from ucde.quadrature.measure import Array, Interval, Measure
from ucde.quadrature.nodes import candidates, first_nodes, spread_out
from ucde.quadrature.peaks import principal_axes
from ucde.quadrature.process import EPSILON
from ucde.quadrature.region import Region
from ucde.quadrature.rule import FLAT, Estimate, Values

SURVEY = 200  # nodes that cover the whole interval before any piece is favoured, or half the budget if fewer
LARGEST_PIECE = 250  # nodes, which keeps the cost of one axis linear in the budget
FARTHEST = 7.0  # deviations, beyond which a normal's distribution function runs out of digits
CLEAR_GAIN = 2.0  # the log-evidence for each axis that justifies turning them


@dataclass
class Piece:
    """A region's place: [low, high] of an axis's distribution function, or the whole domain along other `axes`."""

    region: Region
    low: float = 0.0
    high: float = 1.0
    cut_from: Measure | None = None
    axes: Array | None = None
    estimate: Estimate = Estimate(0.0, np.inf)
    spent: bool = False  # its nodes have run out of digits

    @property
    def width(self) -> float:
        return self.high - self.low

    def holds(self, x: Array) -> Array:
        """Neighbours share the node between them, so nothing can hide at a cut."""
        if self.cut_from is None:
            return np.full(len(x), True)
        levels = self.cut_from.cdf(x)[:, 0]
        return (levels >= self.low) & (levels <= self.high) & (np.abs(x[:, 0]) <= FARTHEST)

    def inward(self, x: Array) -> Array:
        if self.cut_from is not None:
            return (self.cut_from.cdf(x) - self.low) / self.width
        return x if self.axes is None else x @ self.axes

    def outward(self, x: Array) -> Array:
        if self.cut_from is not None:
            return self.cut_from.quantile(self.low + self.width * x).clip(-FARTHEST, FARTHEST)
        return x if self.axes is None else x @ self.axes.T

    def update(self, values: Values) -> bool:
        """Refit if the piece has new values, and say whether it had."""
        mine = values[self.holds(values.nodes)]
        if len(mine) == len(self.region.values):
            return False
        estimate = self.region.update(replace(mine, nodes=self.inward(mine.nodes)))
        if estimate.doubt == FLAT and self.width < 1:  # the other pieces keep the sum from certainty
            estimate = Estimate(estimate.mean, 0.0, estimate.log_unit)
        self.estimate = replace(estimate, log_unit=estimate.log_unit + np.log(self.width))
        return True


class Bayes:
    """One region over the whole domain."""

    def __init__(self, new_region: Callable[[Measure], Region], measure: Measure, budget: int) -> None:
        self.new_region, self.budget = new_region, budget
        whole = new_region(measure)
        self.pieces = [Piece(whole)]
        self.measure, self.rng, self.values = whole.measure, whole.rng, whole.values
        from_ends = self.measure.is_interval and whole.fitter.kernels[0].name == "wiener"
        self.first = np.array([[0.0], [1.0]]) if from_ends else first_nodes(self.measure, budget, self.rng)
        # Rounding in the user's units must neither merge two nodes nor put one on a limit.
        self.resolution = 16 * EPSILON * (1 + np.abs(self.measure.origin / self.measure.scale))
        self.limits = self.measure.low + self.resolution, self.measure.high - self.resolution
        self.log_unit = 0.0
        self.history: list[tuple[int, Estimate]] = []
        self.mismatch: tuple[float, int] | None = None

    @property
    def kernel(self) -> str:
        """The roughest among the pieces."""
        used = [piece.region.process.kernel for piece in self.pieces if piece.region.process]
        return next((kernel.name for kernel in self.pieces[0].region.fitter.kernels if kernel in used), "")

    def propose(self, most: int) -> Array:
        if len(self.values) < len(self.first):
            return self._distinct(self.first)[: min(most, len(self.first) - len(self.values))]
        while not (piece := self._neediest()).spent:
            nodes = self._distinct(np.clip(piece.outward(piece.region.propose(most)), *self.limits))
            if len(nodes):
                return nodes
            piece.spent = True
        count = min(most, len(self.values))
        pool = candidates(self.measure, self.values.nodes, self.rng, count)
        return self._distinct(np.clip(spread_out(self.measure, self.values.nodes, pool, count), *self.limits))

    def update(self, values: Values) -> Estimate:
        self.values, self.log_unit = values, values.scaled()[1]
        checks = [piece.region.mismatch for piece in self.pieces if piece.update(values)]
        self.mismatch = next(filter(None, checks), None)
        self._rearrange()
        total = Estimate.sum_of([piece.estimate for piece in self.pieces], self.log_unit)
        self.history.append((len(values), total))
        return replace(total, std=total.std * past_overconfidence(self.history))

    def curve(self, x: Array) -> tuple[Array, Array]:
        curve = np.zeros((2, len(x)))
        for piece in self.pieces:
            if (mine := piece.holds(x)).any():
                unit = np.exp(min(piece.region.log_unit - self.log_unit, 0))
                curve[:, mine] = unit * np.array(piece.region.curve(piece.inward(x[mine])))
        return curve[0], curve[1]

    def _rearrange(self) -> None:
        """Replace pieces by others that suit the values better."""

    def _neediest(self) -> Piece:
        """A batch costs a share of a piece's nodes, so the deviation is weighed against their number."""

        def need(piece: Piece) -> tuple[bool, float]:
            return not piece.spent, piece.estimate.in_unit(self.log_unit)[1] / len(piece.region.values)

        return max(self.pieces, key=need)

    def _distinct(self, nodes: Array) -> Array:
        return nodes[(np.abs(nodes[:, None] - self.values.nodes) > self.resolution).any(axis=2).all(axis=1)]


class Cutting(Bayes):
    """One axis is cut where the integrand changes character, and each piece has its own kernel and amplitude."""

    def _rearrange(self) -> None:
        levels = self.measure.cdf(self.values.nodes)[:, 0]
        while min(self.budget // 2, SURVEY) <= len(levels) < self.budget:
            piece = self._neediest()
            if (place := self._where_to_cut(piece.region, piece.estimate)) is None:
                return
            level = levels[np.abs(self.values.nodes - piece.outward(place)).argmin()]
            if not piece.low < level < piece.high:
                return
            ends = (piece.low, level), (level, piece.high)
            halves = [Piece(self.new_region(Measure([Interval()])), low, high, self.measure) for low, high in ends]
            for half in halves:
                half.update(self.values)
            self.pieces = [other for other in self.pieces if other is not piece] + halves

    @staticmethod
    def _where_to_cut(region: Region, estimate: Estimate) -> Array | None:
        nodes, kernel = region.values.nodes, region.process.kernel.name if region.process else None
        if not region.measure.is_interval:  # seen through its distribution function, a smooth tail turns singular
            return region.change_point() if kernel == "ou" else None
        if len(nodes) > LARGEST_PIECE:
            return np.median(nodes, keepdims=True)
        return region.change_point() if kernel != "se" or estimate.std > 1e-4 else None


class Turning(Bayes):
    """A standard normal looks the same from every side, so its axes may be turned to follow a correlated peak."""

    _tried_at = 0

    def _rearrange(self) -> None:
        process = self.pieces[0].region.process
        if process is None or len(self.values) < 1.4 * self._tried_at:
            return
        if (axes := principal_axes(self.measure, self.values)) is None:
            return
        self._tried_at, rival = len(self.values), Piece(self.new_region(self.measure), axes=axes)
        rival.update(self.values)
        turned = rival.region.process
        if turned and turned.log_evidence > process.log_evidence + CLEAR_GAIN * self.measure.dimension:
            self.pieces = [rival]
