"""Terms of the solution at fixed points, as an affine function of the network's jets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ucde.neural.models.jets import Streams
from ucde.neural.models.network import Flip, Layer, Network, Tape


@dataclass(frozen=True)
class Reading:
    """One evaluation of the network for each point: at the point itself, or at its projection onto a side.

    Entry e adds `weights[e]` times stream `stream[e]` of output `output[e]` to the term `target[e]`.
    """

    inputs: Tensor  # (streams, points, network inputs)
    streams: Streams
    target: Tensor
    stream: Tensor
    output: Tensor
    weights: Tensor  # (entries, points)

    def seeds(self, by_terms: Tensor, outputs: int) -> Tensor:
        """From sensitivities to the terms (..., terms, points), those to the jet (..., streams, points, outputs)."""
        entries = by_terms.index_select(-2, self.target).mul_(self.weights)
        seeds = entries.new_zeros(*entries.shape[:-2], len(self.streams.orders) * outputs, entries.shape[-1])
        return seeds.index_add_(-2, self.stream * outputs + self.output, entries).unflatten(-2, (-1, outputs)).mT


@dataclass(frozen=True)
class Stencil:
    offset: Tensor  # (terms, points): what a network of zeros gives
    readings: tuple[Reading, ...]

    @property
    def jet_points(self) -> int:
        """How many vectors pass through the network in one evaluation."""
        return sum(reading.inputs[..., 0].numel() for reading in self.readings)

    def scaled(self, factors: Tensor) -> "Stencil":
        """With each term multiplied by its factor."""
        readings = (
            replace(reading, weights=reading.weights * factors[reading.target, None]) for reading in self.readings
        )
        return Stencil(self.offset * factors[:, None], tuple(readings))

    def linear_part(self, jet_at: Callable[[Reading], Tensor]) -> Tensor:
        """Terms (..., terms, points) less their offset, from jets (..., streams, points, outputs)."""
        total = None
        for reading in self.readings:
            entries = jet_at(reading).transpose(-1, -2)[..., reading.stream, reading.output, :] * reading.weights
            if total is None:
                total = entries.new_zeros(*entries.shape[:-2], *self.offset.shape)
            total.index_add_(-2, reading.target, entries)
        assert total is not None
        return total

    def network_part(
        self, network: Network, layers: list[Layer], tapes: list[Tape] | None = None, flip: Flip | None = None
    ) -> Tensor:
        def jet_at(reading: Reading) -> Tensor:
            if tapes is None:
                return network.forward(layers, reading.inputs, reading.streams)
            tapes.append([])
            return network.forward(layers, reading.inputs, reading.streams, tapes[-1], flip)

        return self.linear_part(jet_at)

    def terms(self, network: Network, layers: list[Layer], tapes: list[Tape] | None = None) -> Tensor:
        return self.network_part(network, layers, tapes) + self.offset

    def add_jacobian(
        self, network: Network, layers: list[Layer], tapes: list[Tape], slopes: Tensor, rows: Tensor
    ) -> None:
        """Add to `rows` (relations, points, weights), given their `slopes` (relations, terms, points) by the terms."""
        for reading, tape in zip(self.readings, tapes):
            network.add_jacobian(layers, tape, reading.streams, reading.seeds(slopes, network.outputs), rows)

    def add_gradient(
        self,
        network: Network,
        layers: list[Layer],
        tapes: list[Tape],
        by_terms: Tensor,
        by_layers: list[Layer],
        flip: Flip | None = None,
    ) -> None:
        """Add the gradient of Σ by_terms ∘ terms."""
        for reading, tape in zip(self.readings, tapes):
            seeds = reading.seeds(by_terms, network.outputs)
            network.add_gradient(layers, tape, reading.streams, seeds, by_layers, flip)

    def jacobian(self, network: Network, weights: Tensor) -> Tensor:
        """The terms' gradients by the weights, as (terms, points, weights)."""
        layers, (count, points) = network.layers(weights), self.offset.shape
        tapes: list[Tape] = []
        self.terms(network, layers, tapes)
        rows = weights.new_zeros(count, points, network.size)
        identity = torch.eye(count, dtype=weights.dtype, device=weights.device)
        self.add_jacobian(network, layers, tapes, identity[:, :, None].expand(-1, -1, points), rows)
        return rows
