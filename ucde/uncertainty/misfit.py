"""A regression's residuals and their gradient. On networks this small autograd's bookkeeping would cost the most."""

import numpy as np
import torch
from torch import Tensor

from ucde.neural.jets import tanh_pullback
from ucde.neural.network import Layer, Tape, affine
from ucde.neural.stencil import Tap
from ucde.uncertainty.regression import Regression


class Misfit:
    """Write into `weights`, call `residuals`, then `backward`.

    With `signs`, point n sees in each layer the matrix W + ΔW ∘ r_n s_nᵀ, where ΔW is `perturbation`. A point keeps its
    signs in every tap and stream: they are all one network, or the conditions would not hold.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression, self.network = regression, regression.network
        self.weights, self.perturbation = regression.start.clone(), torch.zeros_like(regression.start)
        self.gradients = regression.start.new_zeros(2, *regression.start.shape)  # by those two
        self.signs: list[tuple[Tensor, Tensor]] = []
        self._layers, self._changes = map(self.network.layers, (self.weights, self.perturbation))
        self._by_layers, self._by_changes = map(self.network.layers, self.gradients)
        self._tapes: list[Tape] = []
        self._places = [tap.stream * self.network.sizes[-1] + tap.output for tap in regression.stencil.taps]

    def draw_signs(self, rng: np.random.Generator) -> None:
        (windows, _, points), sizes = self.regression.targets.shape, self.network.sizes

        def signs(units: int) -> Tensor:
            bits = torch.from_numpy(rng.integers(2, size=(windows, 1, points, units), dtype=bool))
            return bits.to(self.weights).mul_(2).sub_(1)

        self.signs = [(signs(inputs), signs(outputs)) for inputs, outputs in zip(sizes, sizes[1:])]

    def residuals(self) -> Tensor:
        self._tapes = []
        return self.regression.stencil.linear_part(self._forward).sub_(self.regression.targets)

    def _forward(self, tap: Tap) -> Tensor:
        flips = zip(self._changes, self.signs)

        def flipped(jet: Tensor, layer: Layer) -> Tensor:
            change, (before, after) = next(flips)
            return affine(jet, layer).addcmul_(affine(jet * before, change), after)

        linear = flipped if self.signs else affine
        self._tapes.append([])
        features = self.network.features(self._layers, tap.inputs, tap.streams, linear, self._tapes[-1])
        return linear(features, self._layers[-1])

    def backward(self, sensitivities: Tensor) -> Tensor:
        """The gradients of Σ sensitivities · residuals. Given the residuals, that is of half their squared norm."""
        self.gradients.zero_()
        (windows, _, points), outputs = sensitivities.shape, self.network.sizes[-1]
        for tap, tape, places in zip(self.regression.stencil.taps, self._tapes, self._places):
            seeds = sensitivities.new_zeros(windows, len(tap.streams.orders) * outputs, points)
            seeds.index_add_(1, places, sensitivities.index_select(1, tap.target).mul_(tap.weights))
            seeds = seeds.view(windows, -1, outputs, points).mT
            for index, (jet, slope) in reversed(list(enumerate(tape))):
                inner = self._through(jet, seeds, self._layers[index][0] if index else None, *self._by_layers[index])
                if self.signs:
                    before, after = self.signs[index]
                    change = self._changes[index][0] if index else None
                    flipped = self._through(jet * before, seeds * after, change, *self._by_changes[index])
                    inner = inner.addcmul_(flipped, before) if index else inner
                if index:
                    seeds = tanh_pullback(inner, [slope[0][:, None], *slope[1:]], tap.streams)
        return self.gradients

    @staticmethod
    def _through(jet: Tensor, seeds: Tensor, matrix: Tensor | None, by_matrix: Tensor, by_bias: Tensor) -> Tensor:
        """Add one affine map's gradients, and carry the seeds back through its matrix if that is given."""
        rows = seeds.flatten(1, 2)
        by_matrix.baddbmm_(jet.flatten(1, 2).mT, rows)
        by_bias.add_(seeds[:, :1].sum(dim=2))
        return seeds if matrix is None else torch.bmm(rows, matrix.mT).view(jet.shape)
