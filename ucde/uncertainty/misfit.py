"""A regression's residuals and their gradient. On networks this small autograd's bookkeeping would cost the most."""

import numpy as np
import torch
from torch import Tensor

from ucde.neural.models.network import Flip, Tape
from ucde.uncertainty.regression import Regression


class Misfit:
    """Write into `weights`, call `residuals`, then `backward`.

    Once signs are drawn, each point sees its own flip of `perturbation`. It keeps its signs in every reading and
    stream: they are all one network, or the conditions would not hold.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression, self.network = regression, regression.network
        self.weights, self.perturbation = regression.start.clone(), torch.zeros_like(regression.start)
        self.gradients = regression.start.new_zeros(2, *regression.start.shape)  # by those two
        self.flip: Flip | None = None
        self._layers, self._by_layers = map(self.network.layers, (self.weights, self.gradients[0]))
        self._tapes: list[Tape] = []

    def draw_signs(self, rng: np.random.Generator) -> None:
        (windows, _, points), network = self.regression.targets.shape, self.network

        def signs(units: int) -> Tensor:
            bits = torch.from_numpy(rng.integers(2, size=(windows, 1, points, units), dtype=bool))
            return bits.to(self.weights).mul_(2).sub_(1)

        pairs = [(signs(block.inputs if block.is_linear else 1), signs(block.outputs)) for block in network.blocks]
        self.flip = Flip(network.layers(self.perturbation), pairs, network.layers(self.gradients[1]))

    def residuals(self) -> Tensor:
        self._tapes = []
        part = self.regression.stencil.network_part(self.network, self._layers, self._tapes, self.flip)
        return part.sub_(self.regression.targets)

    def backward(self, sensitivities: Tensor) -> Tensor:
        """The gradients of Σ sensitivities · residuals. Given the residuals, that is of half their squared norm."""
        self.gradients.zero_()
        stencil = self.regression.stencil
        stencil.add_gradient(self.network, self._layers, self._tapes, sensitivities, self._by_layers, self.flip)
        return self.gradients
