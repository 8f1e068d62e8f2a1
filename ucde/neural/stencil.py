"""Terms of the solution at fixed points, as an affine function of the network's jets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ucde.neural.jets import Streams
from ucde.neural.network import Layer, Network, Tape


@dataclass(frozen=True)
class Tap:
    """One evaluation of the network for each point: at the point itself, or at its projection onto a side.

    Entry e adds `weights[e]` times stream `stream[e]` of output `output[e]` to the term `target[e]`.
    """

    inputs: Tensor  # (streams, points, network inputs)
    streams: Streams
    target: Tensor
    stream: Tensor
    output: Tensor
    weights: Tensor  # (entries, points)


@dataclass(frozen=True)
class Stencil:
    offset: Tensor  # (terms, points): what a network of zeros gives
    taps: tuple[Tap, ...]

    @property
    def jet_points(self) -> int:
        """How many vectors pass through the network in one evaluation."""
        return sum(tap.inputs[..., 0].numel() for tap in self.taps)

    def scaled(self, factors: Tensor) -> "Stencil":
        """With each term multiplied by its factor."""
        taps = (replace(tap, weights=tap.weights * factors[tap.target, None]) for tap in self.taps)
        return Stencil(self.offset * factors[:, None], tuple(taps))

    def linear_part(self, jet_at: Callable[[Tap], Tensor]) -> Tensor:
        """Terms (..., terms, points) less their offset, from jets (..., streams, points, outputs)."""
        total = None
        for tap in self.taps:
            entries = jet_at(tap).transpose(-1, -2)[..., tap.stream, tap.output, :] * tap.weights
            if total is None:
                total = entries.new_zeros(*entries.shape[:-2], *self.offset.shape)
            total.index_add_(-2, tap.target, entries)
        assert total is not None
        return total

    def terms(self, network: Network, layers: list[Layer], tapes: list[Tape] | None = None) -> Tensor:
        def jet_at(tap: Tap) -> Tensor:
            if tapes is None:
                return network.forward(layers, tap.inputs, tap.streams)
            tapes.append([])
            return network.forward(layers, tap.inputs, tap.streams, tapes[-1])

        return self.linear_part(jet_at) + self.offset

    def add_jacobian(
        self, network: Network, layers: list[Layer], tapes: list[Tape], slopes: Tensor, rows: Tensor
    ) -> None:
        """Add to `rows` (relations, points, weights), given their `slopes` (relations, terms, points) by the terms."""
        outputs = network.sizes[-1]
        for tap, tape in zip(self.taps, tapes):
            seeds = slopes.new_zeros(len(slopes), len(tap.inputs) * outputs, slopes.shape[-1])
            seeds.index_add_(1, tap.stream * outputs + tap.output, slopes[:, tap.target] * tap.weights)
            network.add_jacobian(layers, tape, tap.streams, seeds.unflatten(1, (-1, outputs)).transpose(-1, -2), rows)

    def jacobian(self, network: Network, weights: Tensor) -> Tensor:
        """The terms' gradients by the weights, as (terms, points, weights)."""
        layers, (count, points) = network.layers(weights), self.offset.shape
        tapes: list[Tape] = []
        self.terms(network, layers, tapes)
        rows = weights.new_zeros(count, points, network.size)
        identity = torch.eye(count, dtype=weights.dtype, device=weights.device)
        self.add_jacobian(network, layers, tapes, identity[:, :, None].expand(-1, -1, points), rows)
        return rows
