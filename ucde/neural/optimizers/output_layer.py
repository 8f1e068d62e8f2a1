"""The loss as a function of the output layer alone, in which the solution is linear."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ucde.neural.optimizers.budget import Cost
from ucde.neural.optimizers.objective import Objective, Rows


@dataclass(frozen=True)
class _Blocks:
    """Block b adds `features[b]` (points, features) times the change of output `output[b]` to the term `target[b]`."""

    start: Tensor  # the terms before any change
    target: Tensor
    output: Tensor
    features: Tensor
    pair: Tensor  # with `block`: each slope of the relations, beside each block of its term
    block: Tensor


class OutputLayer:
    """The hidden layers are evaluated once. Its variables are changes of the output weights, as (outputs, directions).

    The features are nearly dependent. Along the singular directions of the Jacobian its Gram matrix is graded, and
    Cholesky's method then resolves directions that would otherwise take a QR factorisation at every step.
    """

    def __init__(self, objective: Objective, weights: Tensor, floor: float) -> None:
        self.objective, self.weights = objective, weights
        self.outputs = objective.network.outputs
        self.blocks = [self._blocks(group) for group in objective.groups]
        stacked = torch.cat(
            [self._parts(g, b, b.start)[1].flatten(0, 1) for g, b in zip(objective.groups, self.blocks)]
        )
        _, values, directions = torch.linalg.svd(
            torch.linalg.qr(stacked.nan_to_num(0, 0, 0), mode="r").R, full_matrices=False
        )
        # The damping would never let the weakest directions move.
        self.directions = directions[: max(1, int((values > 0.03 * floor**0.5).sum()))].T
        self.blocks = [
            _Blocks(b.start, b.target, b.output, b.features @ self.directions, b.pair, b.block) for b in self.blocks
        ]
        self.start = weights.new_zeros(self.outputs * self.directions.shape[1])
        self.cost = Cost(8e-5 * len(self.blocks), stacked.numel())
        self.setup_flops = 6 * stacked.numel() * stacked.shape[1] + 25 * stacked.shape[1] ** 3

    def _blocks(self, group: Rows) -> _Blocks:
        network, parts = self.objective.network, []
        layers = network.layers(self.weights)
        for reading in group.stencil.readings:
            jet = network.design(layers, reading.inputs, reading.streams)
            parts.append(
                (reading.target * self.outputs + reading.output, jet[reading.stream] * reading.weights[..., None])
            )
        keys, entries = (torch.cat(part) for part in zip(*parts))
        distinct, index = keys.unique(return_inverse=True)
        features = entries.new_zeros(len(distinct), *entries.shape[1:]).index_add_(0, index, entries)
        target = distinct // self.outputs
        pair, block = torch.nonzero(group.columns[:, None] == target, as_tuple=True)
        return _Blocks(group.terms, target, distinct % self.outputs, features, pair, block)

    def _terms(self, blocks: _Blocks, change: Tensor) -> Tensor:
        moves = blocks.features @ change.view(self.outputs, -1, 1)[blocks.output]
        return blocks.start.index_add(0, blocks.target, moves[..., 0])

    def _parts(self, group: Rows, blocks: _Blocks, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The Jacobian's nonzero blocks (count, points, features), and each one's relation * outputs + output."""
        entries = group.slopes(terms)[blocks.pair, :, None] * blocks.features[blocks.block]
        keys, index = (group.rows[blocks.pair] * self.outputs + blocks.output[blocks.block]).unique(return_inverse=True)
        return keys, entries.new_zeros(len(keys), *entries.shape[1:]).index_add_(0, index, entries)

    def residuals(self, change: Tensor) -> Tensor:
        return torch.cat([g.residuals(self._terms(b, change)) for g, b in zip(self.objective.groups, self.blocks)])

    def linearise(self, change: Tensor) -> tuple[Tensor, Tensor]:
        jacobian, residuals = change.new_zeros(self.objective.count, len(change)), []
        for group, blocks, rows in zip(self.objective.groups, self.blocks, self.objective.split(jacobian)):
            terms = self._terms(blocks, change)
            residuals.append(group.residuals(terms))
            keys, parts = self._parts(group, blocks, terms)
            rows.unflatten(2, (self.outputs, -1))[keys // self.outputs, :, keys % self.outputs] = parts
        return torch.cat(residuals), jacobian

    def weights_at(self, change: Tensor) -> Tensor:
        moved = (self.directions @ change.view(self.outputs, -1).T).flatten()
        return self.weights + torch.nn.functional.pad(moved, (len(self.weights) - len(moved), 0))
