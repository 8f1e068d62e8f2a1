"""Bayesian quadrature. An interval whose integrand changes character is cut into pieces with priors of their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ucde.quadrature.measure import Array
from ucde.quadrature.nodes import first_nodes
from ucde.quadrature.region import Region
from ucde.quadrature.rule import FLAT, Estimate, Values

SURVEY = 200  # nodes that cover the whole interval before any piece is favoured, or half the budget if fewer
NARROWEST = 1e-11  # a piece whose nodes would soon run out of digits


@dataclass
class Piece:
    """[low, high] of the standard interval. Neighbours share the node between them."""

    region: Region
    low: float = 0.0
    high: float = 1.0
    estimate: Estimate = Estimate(0.0, np.inf)

    @property
    def width(self) -> float:
        return self.high - self.low

    def holds(self, x: Array) -> Array:
        return np.full(len(x), True) if self.width == 1 else (x[:, 0] >= self.low) & (x[:, 0] <= self.high)

    def update(self, values: Values) -> bool:
        """Refit if the piece has new values, and say whether it had."""
        mine = values[self.holds(values.nodes)]
        if len(mine) == len(self.region.values):
            return False
        estimate = self.region.update(replace(mine, nodes=(mine.nodes - self.low) / self.width))
        if estimate.doubt == FLAT and self.width < 1:  # the other pieces keep the sum from certainty
            estimate = Estimate(estimate.mean, 0.0, estimate.log_unit)
        self.estimate = replace(estimate, log_unit=estimate.log_unit + np.log(self.width))
        return True


class Bayes:
    def __init__(self, new_region: Callable[[], Region], budget: int, may_cut: bool) -> None:
        self.new_region, self.budget = new_region, budget
        whole = new_region()
        self.pieces = [Piece(whole)]
        on_interval = whole.measure.dimension == 1 and whole.measure.bounded[0]
        self.may_cut = may_cut and on_interval and whole.adaptive
        from_ends = on_interval and whole.fitter.kernels[0].name == "wiener"
        self.first = np.array([[0.0], [1.0]]) if from_ends else first_nodes(whole.measure, budget, whole.rng)
        self.values = whole.values
        self.log_unit = 0.0
        self.mismatch: tuple[float, int] | None = None

    @property
    def kernel(self) -> str:
        """The roughest among the pieces."""
        used = [piece.region.process.kernel for piece in self.pieces if piece.region.process]
        return next((kernel.name for kernel in self.pieces[0].region.fitter.kernels if kernel in used), "")

    def propose(self, most: int) -> Array:
        if len(self.values) < len(self.first):
            return self.first[len(self.values) :][:most]
        piece = self._neediest()
        return piece.low + piece.width * piece.region.propose(most)

    def update(self, values: Values) -> Estimate:
        self.values, self.log_unit = values, values.scaled()[1]
        checks = [piece.region.mismatch for piece in self.pieces if piece.update(values)]
        self.mismatch = next(filter(None, checks), None)
        while self.may_cut and min(self.budget // 2, SURVEY) <= len(values) < self.budget and self._cut():
            pass
        means, stds = np.array([piece.estimate.in_unit(self.log_unit) for piece in self.pieces]).T
        doubt = next(filter(None, (piece.estimate.doubt for piece in self.pieces)), "")
        return Estimate(float(means.sum()), float(np.hypot.reduce(stds)), self.log_unit, doubt)

    def curve(self, x: Array) -> tuple[Array, Array]:
        curve = np.zeros((2, len(x)))
        for piece in self.pieces:
            if (mine := piece.holds(x)).any():
                unit = np.exp(min(piece.region.log_unit - self.log_unit, 0))
                curve[:, mine] = unit * np.array(piece.region.curve((x[mine] - piece.low) / piece.width))
        return curve[0], curve[1]

    def _neediest(self) -> Piece:
        return max(self.pieces, key=lambda piece: (piece.width > NARROWEST, piece.estimate.in_unit(self.log_unit)[1]))

    def _cut(self) -> bool:
        piece = self._neediest()
        process = piece.region.process
        smooth = process is not None and process.kernel.name == "se" and piece.estimate.std < 1e-4
        if smooth or (place := piece.region.change_point()) is None:
            return False
        x = self.values.nodes[:, 0]
        node = x[np.abs(x - (piece.low + piece.width * place)).argmin()]
        halves = [Piece(self.new_region(), piece.low, node), Piece(self.new_region(), node, piece.high)]
        for half in halves:
            half.update(self.values)
        self.pieces = [other for other in self.pieces if other is not piece] + halves
        return True
