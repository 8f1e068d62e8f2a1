"""The fast path: layers of tanh, with derivatives and gradients written out."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ucde.neural.models.jets import Streams, tanh_jet, tanh_pullback
from ucde.neural.models.network import Block, Flip, Layer, Network, Tape
from ucde.posterior import State

SECONDS_PER_LAYER = 4e-5


def affine(jet: Tensor, layer: Layer) -> Tensor:
    """Leading axes of the layer are a batch of networks. A constant bias reaches the value's stream only."""
    matrix, bias = layer
    result = (jet.flatten(-3, -2) @ matrix).unflatten(-2, jet.shape[-3:-1])
    result.select(-3, 0).add_(bias)
    return result


def _linear(jet: Tensor, layers: list[Layer], index: int, flip: Flip | None) -> Tensor:
    result = affine(jet, layers[index])
    if flip:
        before, after = flip.signs[index]
        result.addcmul_(affine(jet * before, flip.changes[index]), after)
    return result


def _add_layer_gradient(jet: Tensor, seeds: Tensor, by_layer: Layer) -> None:
    by_matrix, by_bias = by_layer
    by_matrix.add_(jet.flatten(-3, -2).mT @ seeds.flatten(-3, -2))
    by_bias.add_(seeds[..., :1, :, :].sum(dim=-2))


def _back_through(seeds: Tensor, layer: Layer) -> Tensor:
    return (seeds.flatten(-3, -2) @ layer[0].mT).unflatten(-2, seeds.shape[-3:-1])


class TanhNetwork(Network):
    """Its tape holds each layer's input, and the slope of the tanh that made it."""

    has_linear_output = is_smooth = True

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.sizes, self.inputs, self.outputs = sizes, sizes[0], sizes[-1]
        self.blocks = [Block(*pair) for pair in pairwise(sizes)]

    def features(
        self, layers: list[Layer], inputs: Tensor, streams: Streams, tape: Tape | None = None, flip: Flip | None = None
    ) -> Tensor:
        jet = inputs
        if tape is not None:
            tape.append((jet, []))
        for index in range(len(layers) - 1):
            jet, slope = tanh_jet(_linear(jet, layers, index, flip), streams, for_pullback=tape is not None)
            if tape is not None:
                tape.append((jet, slope))
        return jet

    def forward(
        self, layers: list[Layer], inputs: Tensor, streams: Streams, tape: Tape | None = None, flip: Flip | None = None
    ) -> Tensor:
        return _linear(self.features(layers, inputs, streams, tape, flip), layers, -1, flip)

    def forward_many(self, layers: list[Layer], inputs: Tensor, streams: Streams) -> Tensor:
        if len(streams.orders) > 1:
            return self.forward(layers, inputs, streams)
        # Points run along the last axis, and tanh z = 2 sigmoid(2z) - 1 is much faster.
        values = inputs[..., 0, :, :].mT
        for matrix, bias in layers[:-1]:
            values = ((2 * matrix.mT) @ values).add_(2 * bias.mT).sigmoid_().mul_(2).sub_(1)
        matrix, bias = layers[-1]
        return (matrix.mT @ values).add_(bias.mT).mT.unsqueeze(-3)

    def add_gradient(
        self,
        layers: list[Layer],
        tape: Tape,
        streams: Streams,
        seeds: Tensor,
        by_layers: list[Layer],
        flip: Flip | None = None,
    ) -> None:
        for index, (jet, slope) in reversed(list(enumerate(tape))):
            _add_layer_gradient(jet, seeds, by_layers[index])
            if flip:
                before, after = flip.signs[index]
                flipped = seeds * after
                _add_layer_gradient(jet * before, flipped, flip.by_changes[index])
            if index:
                inner = _back_through(seeds, layers[index])
                if flip:
                    inner.addcmul_(_back_through(flipped, flip.changes[index]), before)
                seeds = tanh_pullback(inner, slope, streams)

    def add_jacobian(self, layers: list[Layer], tape: Tape, streams: Streams, seeds: Tensor, rows: Tensor) -> None:
        """A row depends on its own point only, so one backward pass that does not sum over points gives them all."""
        for index, (matrix_rows, bias_rows) in reversed(list(enumerate(self.layers(rows)))):
            jet, slope = tape[index]
            matrix_rows.add_(jet.permute(1, 2, 0) @ seeds.transpose(1, 2))
            bias_rows.squeeze(-2).add_(seeds[:, 0])
            if index:
                seeds = tanh_pullback(seeds @ layers[index][0].T, slope, streams)

    def overhead(self, streams: Streams) -> float:
        return SECONDS_PER_LAYER * len(self.blocks)

    def state(self, weights: Tensor) -> State:
        return {"sizes": self.sizes}

    def turns(self, weights: Tensor) -> np.ndarray:
        """The values of the first input at which the first layer's units turn, in order."""
        matrix, bias = (part[0].cpu().numpy() for part in self.layers(weights)[0])
        return np.sort(-bias / matrix)

    def initial_weights(self, centres: np.ndarray, slopes: np.ndarray, rng: np.random.Generator) -> Tensor:
        """First-layer unit i turns at `centres[i]` with gradient `slopes[i]`. The output starts at zero."""
        blocks = [np.vstack([slopes.T, -(centres * slopes).sum(axis=1)])]
        for inputs, outputs in pairwise(self.sizes[1:-1]):
            blocks.append(rng.standard_normal((inputs + 1, outputs)) / np.sqrt(inputs + 1))
        blocks.append(np.zeros((self.sizes[-2] + 1, self.sizes[-1])))
        return torch.from_numpy(np.concatenate([block.ravel() for block in blocks]))

    def embed(self, weights: Tensor, narrower: Network, narrower_weights: Tensor) -> Tensor:
        """These weights, changed to compute what the narrower network does: its units ignore the new ones."""
        weights = weights.to(narrower_weights.device, copy=True)
        for (matrix, bias), (old_matrix, old_bias) in zip(self.layers(weights), narrower.layers(narrower_weights)):
            inputs, outputs = old_matrix.shape
            matrix[:, :outputs] = 0
            matrix[:inputs, :outputs] = old_matrix
            bias[:, :outputs] = old_bias
        return weights
