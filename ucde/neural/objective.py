"""A window's loss as a least-squares problem in its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ucde.neural.effort import VALUES_PER_SECOND
from ucde.neural.network import Network, Tape
from ucde.neural.relations import Relations, compiled, coordinates
from ucde.neural.stencil import Stencil
from ucde.neural.window import Window


@dataclass(frozen=True)
class Rows:
    """Relations at points. `factors` (relations, points) make their residuals dimensionless, and weigh them."""

    relations: Relations
    stencil: Stencil
    arguments: list[Tensor]
    factors: Tensor
    initial: np.ndarray  # the scaled residuals at the window's own weights
    activity: np.ndarray  # at each point, how large the terms are that must cancel there

    @classmethod
    def at(
        cls, window: Window, relations: Relations, points: np.ndarray, sizes: np.ndarray, shares: np.ndarray
    ) -> "Rows":
        """A residual of 1 is what errors as large as `sizes` would leave, so the user's units drop out."""
        stencil, device = window.stencil(points, relations.terms), window.weights.device
        terms = stencil.terms(window.network, window.network.layers(window.weights)).cpu().numpy()
        residuals, slopes = relations.linearise(points, terms)
        magnitudes = relations.magnitudes(slopes, sizes, window.length)
        typical = np.median(magnitudes, axis=1, keepdims=True)
        if window.problem.is_ode:
            magnitudes = np.maximum(magnitudes, 1e-2 * typical)
        else:
            magnitudes = np.broadcast_to(typical, magnitudes.shape)
        if not magnitudes.all():  # no slope at all, as in u'^2 = 1 at u = 0: probe with the unknowns at full size
            probe = terms + relations.term_sizes(sizes, window.length)[:, None]
            probed = relations.magnitudes(relations.linearise(points, probe)[1], sizes, window.length)
            magnitudes = np.where(magnitudes > 0, magnitudes, np.where(probed > 0, probed, 1.0))
        arguments = [torch.as_tensor(np.array(value), device=device) for value in coordinates(window.problem, points)]
        factors = np.sqrt(shares * window.importance(points)) / magnitudes
        activity = np.nan_to_num(np.abs(slopes * terms[relations.columns] * factors[relations.rows])).sum(axis=0)
        return cls(
            relations, stencil, arguments, torch.as_tensor(factors, device=device), residuals * factors, activity
        )


class Objective:
    """The loss is the sum of the squared residuals: a weighted mean over the equations, plus the penalties."""

    def __init__(self, network: Network, groups: Sequence[Rows]) -> None:
        self.network, self.groups = network, groups
        self.count = sum(group.factors.numel() for group in groups)
        taps = [tap for group in groups for tap in group.stencil.taps]
        values = sum(group.stencil.jet_points for group in groups) * sum(network.sizes[1:])
        self.cost = 4e-5 * len(taps) * len(network.counts) + 3 * values / VALUES_PER_SECOND  # of one evaluation
        self.initial = float(np.sqrt(sum(np.square(group.initial).sum() for group in groups)))  # the residuals' norm
        device = groups[0].factors.device
        self._pairs = [
            (
                torch.as_tensor(group.relations.rows, device=device),
                torch.as_tensor(group.relations.columns, device=device),
            )
            for group in groups
        ]

    def residuals(self, weights: Tensor) -> Tensor:
        """Differentiable, and batched over any leading axes of the weights."""
        layers = self.network.layers(weights)
        parts = [
            group.relations.torch_residuals(group.arguments, group.stencil.terms(self.network, layers)) * group.factors
            for group in self.groups
        ]
        return torch.cat([part.flatten(-2) for part in parts], dim=-1)

    def linearise(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals and their Jacobian."""
        layers, parts = self.network.layers(weights), []
        jacobian = weights.new_zeros(self.count, len(weights))
        blocks = jacobian.split([group.factors.numel() for group in self.groups])
        for group, block, (rows, columns) in zip(self.groups, blocks, self._pairs):
            tapes: list[Tape] = []
            terms = group.stencil.terms(self.network, layers, tapes)
            parts.append((group.relations.torch_residuals(group.arguments, terms) * group.factors).flatten())
            slopes = terms.new_zeros(group.relations.count, *terms.shape)
            slopes[rows, columns] = group.relations.torch_slopes(group.arguments, terms) * group.factors[rows]
            group.stencil.add_jacobian(self.network, layers, tapes, slopes, block.unflatten(0, group.factors.shape))
        return torch.cat(parts), jacobian


@dataclass(frozen=True)
class Collocation:
    """Points, and each one's share of the loss. `sides` has the same for each condition that a penalty enforces."""

    points: np.ndarray
    shares: np.ndarray
    sides: tuple[tuple[np.ndarray, np.ndarray], ...] = ()


def objective_for(window: Window, collocation: Collocation, sizes: np.ndarray) -> Objective:
    problem = window.problem
    equations = compiled(problem, problem.equations)
    groups = [Rows.at(window, equations, collocation.points, sizes, collocation.shares / equations.count)]
    for condition, (points, shares) in zip(window.soft_conditions, collocation.sides):
        groups.append(Rows.at(window, compiled(problem, (condition,)), points, sizes, shares))
    return Objective(window.network, groups)
