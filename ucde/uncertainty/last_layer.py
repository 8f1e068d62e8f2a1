"""The enforced solution as a linear function of the last layer's weights."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ucde.neural.models.network import Network
from ucde.neural.transforms.stencil import Stencil
from ucde.neural.window import Window


@dataclass(frozen=True)
class LastLayer:
    """Its weights fall into blocks that no value reads together: one for each unknown, or a single one if `coupled`."""

    network: Network
    coupled: bool

    @classmethod
    def of(cls, window: Window) -> Self:
        """A condition that ties unknowns together makes one's value read another's output."""
        unknowns = ({term.unknown for term, _ in condition.coefficients} for condition in window.plan.linear)
        return cls(window.network, any(len(tied) > 1 for tied in unknowns))

    def blocks(self, weights: Tensor) -> Tensor:
        """From all the network's weights, (..., blocks, block size)."""
        by_output = weights[..., -self.network.counts[-1] :].unflatten(-1, (-1, self.network.outputs)).mT
        return by_output.flatten(-2).unsqueeze(-2) if self.coupled else by_output

    def flat(self, blocks: Tensor) -> Tensor:
        """Back in the network's order."""
        return blocks.flatten(-2).unflatten(-1, (self.network.outputs, -1)).mT.flatten(-2)

    def design(self, stencil: Stencil, weights: Tensor) -> Tensor:
        """Each value's gradient by the weights of its block, as (..., unknowns, points, block size)."""
        layers, (unknowns, points) = self.network.layers(weights), stencil.offset.shape
        read = unknowns if self.coupled else 1
        design = weights.new_zeros(
            *weights.shape[:-1], unknowns * read, points, self.network.counts[-1] // self.network.outputs
        )
        for reading in stencil.readings:
            features = self.network.design(layers, reading.inputs, reading.streams)
            places = reading.target * read + reading.output if self.coupled else reading.target
            design.index_add_(-3, places, features[..., reading.stream, :, :] * reading.weights[..., None])
        return design.unflatten(-3, (unknowns, read)).transpose(-3, -2).flatten(-2)

    def rows(self, design: Tensor) -> Tensor:
        """A design's rows by block, as (..., blocks, rows, block size)."""
        return design.flatten(-3, -2).unsqueeze(-3) if self.coupled else design
