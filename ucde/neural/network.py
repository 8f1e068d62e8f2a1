"""A tanh network as a function of one flat vector of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ucde.neural.jets import Streams, tanh_jet, tanh_pullback

Layer = tuple[Tensor, Tensor]  # a matrix (..., inputs, outputs) and a bias (..., 1, outputs)
Tape = list[tuple[Tensor, list[Tensor]]]  # each layer's input, and the slope of the tanh that made it


def affine(jet: Tensor, layer: Layer) -> Tensor:
    """Leading axes of the layer are a batch of networks. A constant bias reaches the value's stream only."""
    matrix, bias = layer
    result = (jet.flatten(-3, -2) @ matrix).unflatten(-2, jet.shape[-3:-1])
    result.select(-3, 0).add_(bias)
    return result


@dataclass(frozen=True)
class Network:
    sizes: tuple[int, ...]  # inputs, hidden widths, outputs

    @cached_property
    def counts(self) -> list[int]:
        """The number of weights in each layer, its biases included."""
        return [(inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes)]

    @property
    def size(self) -> int:
        return sum(self.counts)

    def layers(self, weights: Tensor) -> list[Layer]:
        """Views of weights (..., size)."""
        blocks = (part.unflatten(-1, (-1, n)) for part, n in zip(weights.split(self.counts, -1), self.sizes[1:]))
        return [(block[..., :-1, :], block[..., -1:, :]) for block in blocks]

    def features(
        self,
        layers: list[Layer],
        inputs: Tensor,
        streams: Streams,
        linear: Callable[[Tensor, Layer], Tensor] = affine,
        tape: Tape | None = None,
    ) -> Tensor:
        """The jet of the last hidden layer."""
        jet: Tensor = inputs
        if tape is not None:
            tape.append((jet, []))
        for layer in layers[:-1]:
            jet, slope = tanh_jet(linear(jet, layer), streams, for_pullback=tape is not None)
            if tape is not None:
                tape.append((jet, slope))
        return jet

    def forward(self, layers: list[Layer], inputs: Tensor, streams: Streams, tape: Tape | None = None) -> Tensor:
        return affine(self.features(layers, inputs, streams, tape=tape), layers[-1])

    def add_jacobian(self, layers: list[Layer], tape: Tape, streams: Streams, seeds: Tensor, rows: Tensor) -> None:
        """Add each row's gradient to `rows` (relations, points, size).

        `seeds` (relations, streams, points, outputs) are the rows' sensitivities to the output. A row depends on
        its own point only, so one backward pass that does not sum over points gives them all.
        """
        for index, (matrix_rows, bias_rows) in reversed(list(enumerate(self.layers(rows)))):
            jet, slope = tape[index]
            matrix_rows.add_(jet.permute(1, 2, 0) @ seeds.transpose(1, 2))
            bias_rows.squeeze(-2).add_(seeds[:, 0])
            if index:
                seeds = tanh_pullback(seeds @ layers[index][0].T, slope, streams)

    def initial_weights(self, centres: np.ndarray, slopes: np.ndarray, rng: np.random.Generator) -> Tensor:
        """First-layer unit i turns at `centres[i]` with gradient `slopes[i]`. The output starts at zero."""
        blocks = [np.vstack([slopes.T, -(centres * slopes).sum(axis=1)])]
        for inputs, outputs in pairwise(self.sizes[1:-1]):
            blocks.append(rng.standard_normal((inputs + 1, outputs)) / np.sqrt(inputs + 1))
        blocks.append(np.zeros((self.sizes[-2] + 1, self.sizes[-1])))
        return torch.from_numpy(np.concatenate([block.ravel() for block in blocks]))

    def embed(self, weights: Tensor, narrower: "Network", narrower_weights: Tensor) -> Tensor:
        """These weights, changed to compute what the narrower network does: its units ignore the new ones."""
        weights = weights.to(narrower_weights.device, copy=True)
        for (matrix, bias), (old_matrix, old_bias) in zip(self.layers(weights), narrower.layers(narrower_weights)):
            inputs, outputs = old_matrix.shape
            matrix[:, :outputs] = 0
            matrix[:inputs, :outputs] = old_matrix
            bias[:, :outputs] = old_bias
        return weights
