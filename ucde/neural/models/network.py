"""What the transforms, the optimisers and the methods need of a network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from ucde.errors import InputError
from ucde.neural.models.jets import Streams
from ucde.posterior import State

Layer = tuple[Tensor, Tensor]  # a matrix (..., inputs, outputs) and a bias (..., 1 or 0, outputs)
Tape = list[Any]  # what a forward pass keeps for the pass back


@dataclass(frozen=True)
class Block:
    """A linear layer's weights, or any other parameter as a column."""

    inputs: int
    outputs: int
    biases: int = 1
    is_linear: bool = True


@dataclass(frozen=True)
class Flip:
    """Flipout: point n sees in each linear layer the matrix W + ΔW ∘ r_n s_nᵀ, and elsewhere w + Δw."""

    changes: list[Layer]
    signs: list[tuple[Tensor, Tensor]]  # r and s for each block, as (..., 1, points, units)
    by_changes: list[Layer]  # where the gradients by the changes are added


class Network(ABC):
    """A function of one flat vector of weights. A linear last layer's come last.

    Inputs and results are jets (..., streams, points, units). Leading axes of the layers are a batch of networks.
    """

    inputs: int
    outputs: int
    blocks: list[Block]
    has_linear_output: bool
    is_smooth: bool  # known to have every derivative

    @cached_property
    def counts(self) -> list[int]:
        return [(block.inputs + block.biases) * block.outputs for block in self.blocks]

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @cached_property
    def widths(self) -> list[int]:
        return [self.inputs, *(block.outputs for block in self.blocks)]

    def layers(self, weights: Tensor) -> list[Layer]:
        """Views of weights (..., size)."""
        parts = zip(weights.split(self.counts, -1), self.blocks)
        shaped = ((part.unflatten(-1, (-1, block.outputs)), block.inputs) for part, block in parts)
        return [(part[..., :inputs, :], part[..., inputs:, :]) for part, inputs in shaped]

    def design(self, layers: list[Layer], inputs: Tensor, streams: Streams) -> Tensor:
        """The jet of what the last layer's weights multiply. Its bias reaches the value's stream only."""
        jet = self.features(layers, inputs, streams)
        if self.blocks[-1].biases:
            jet = pad(jet, (0, 1))
            jet[..., 0, :, -1] = 1
        return jet

    def require_linear_output(self, user: str) -> None:
        if not self.has_linear_output:
            raise InputError(
                f"{user} needs a network whose output is that of a torch.nn.Linear layer; "
                "end the network with one, or use method=residual, bbb, laplace or ensemble"
            )

    def forward_many(self, layers: list[Layer], inputs: Tensor, streams: Streams) -> Tensor:
        """`forward` for a large batch of networks."""
        return self.forward(layers, inputs, streams)

    @abstractmethod
    def forward(
        self, layers: list[Layer], inputs: Tensor, streams: Streams, tape: Tape | None = None, flip: Flip | None = None
    ) -> Tensor: ...

    @abstractmethod
    def features(self, layers: list[Layer], inputs: Tensor, streams: Streams) -> Tensor:
        """The jet that enters the linear last layer."""

    @abstractmethod
    def add_jacobian(self, layers: list[Layer], tape: Tape, streams: Streams, seeds: Tensor, rows: Tensor) -> None:
        """Add each row's gradient to `rows` (relations, points, size).

        `seeds` (relations, streams, points, outputs) are the rows' sensitivities to the output at their own point.
        """

    @abstractmethod
    def add_gradient(
        self,
        layers: list[Layer],
        tape: Tape,
        streams: Streams,
        seeds: Tensor,
        by_layers: list[Layer],
        flip: Flip | None = None,
    ) -> None:
        """Add the gradient of Σ seeds ∘ output."""

    @abstractmethod
    def overhead(self, streams: Streams) -> float:
        """The nominal seconds of one forward pass over few points."""

    @abstractmethod
    def state(self, weights: Tensor) -> State: ...
