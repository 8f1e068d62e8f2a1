"""A window's loss as a least-squares problem in its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ucde.neural.models.network import Layer, Network, Tape
from ucde.neural.optimizers.budget import Cost
from ucde.neural.relations import Relations, compiled, coordinates
from ucde.neural.transforms.stencil import Stencil
from ucde.neural.window import Window


@dataclass(frozen=True)
class Rows:
    """Relations at points. `factors` (relations, points) make their residuals dimensionless, and weigh them."""

    relations: Relations
    stencil: Stencil
    arguments: list[Tensor]
    factors: Tensor
    rows: Tensor  # those of `relations`, on the device
    columns: Tensor
    terms: Tensor  # at the window's own weights
    initial: np.ndarray  # the scaled residuals at the window's own weights
    activity: np.ndarray  # at each point, how large the terms are that must cancel there

    @classmethod
    def at(
        cls,
        window: Window,
        relations: Relations,
        points: np.ndarray,
        sizes: np.ndarray,
        shares: np.ndarray,
        stiffening: float = 1.0,
    ) -> "Rows":
        """A residual of 1 is what errors as large as `sizes` would leave, so the user's units drop out."""
        stencil, device = window.stencil(points, relations.terms), window.weights.device
        if stiffening != 1:
            orders = window.problem.orders[:, 0]
            weights = [stiffening if 0 < term.orders[0] == orders[term.unknown] else 1.0 for term in relations.terms]
            stencil = stencil.scaled(window.weights.new_tensor(weights))
        current = stencil.terms(window.network, window.network.layers(window.weights))
        terms = current.cpu().numpy()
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
        if not window.plan.scaling:
            magnitudes = np.ones_like(magnitudes)
        arguments = [torch.as_tensor(np.array(value), device=device) for value in coordinates(window.problem, points)]
        factors = np.sqrt(shares * window.importance(points)) / magnitudes
        activity = np.nan_to_num(np.abs(slopes * terms[relations.columns] * factors[relations.rows])).sum(axis=0)
        on_device = (torch.as_tensor(array, device=device) for array in (factors, relations.rows, relations.columns))
        factors_there, rows, columns = on_device
        return cls(relations, stencil, arguments, factors_there, rows, columns, current, residuals * factors, activity)

    def residuals(self, terms: Tensor) -> Tensor:
        return (self.relations.torch_residuals(self.arguments, terms) * self.factors).flatten(-2)

    def slopes(self, terms: Tensor) -> Tensor:
        return self.relations.torch_slopes(self.arguments, terms) * self.factors[self.rows]


class Objective:
    """The loss is the sum of the squared residuals: a weighted mean over the equations, plus the penalties."""

    def __init__(self, network: Network, groups: Sequence[Rows]) -> None:
        self.network, self.groups = network, groups
        self.count = sum(group.factors.numel() for group in groups)
        overhead = sum(network.overhead(reading.streams) for group in groups for reading in group.stencil.readings)
        values = sum(group.stencil.jet_points for group in groups) * sum(network.widths[1:])
        self.cost = Cost(overhead, 3 * values)  # of one evaluation
        self.initial = float(np.sqrt(sum(np.square(group.initial).sum() for group in groups)))  # the residuals' norm

    def split(self, jacobian: Tensor) -> list[Tensor]:
        """Each group's rows, as views (relations, points, columns)."""
        blocks = jacobian.split([group.factors.numel() for group in self.groups])
        return [block.unflatten(0, group.factors.shape) for group, block in zip(self.groups, blocks)]

    def residuals(self, weights: Tensor) -> Tensor:
        """Differentiable, and batched over any leading axes of the weights."""
        layers = self.network.layers(weights)
        return torch.cat([group.residuals(group.stencil.terms(self.network, layers)) for group in self.groups], dim=-1)

    def half_gradient_at(self, weights: Tensor, gradient: Tensor) -> Callable[[], Tensor]:
        """A function that adds Jᵀr at whatever `weights` then holds, and returns the loss."""
        return partial(self._add_half_gradient, *map(self.network.layers, (weights, gradient)))

    def _add_half_gradient(self, layers: list[Layer], by_layers: list[Layer]) -> Tensor:
        losses = []
        for group in self.groups:
            tapes: list[Tape] = []
            terms = group.stencil.terms(self.network, layers, tapes)
            residuals = group.residuals(terms)
            by_pairs = group.slopes(terms).mul_(residuals.view_as(group.factors)[group.rows])
            by_terms = torch.zeros_like(terms).index_add_(0, group.columns, by_pairs)
            group.stencil.add_gradient(self.network, layers, tapes, by_terms, by_layers)
            losses.append(residuals @ residuals)
        return sum(losses[1:], losses[0])

    def linearise(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals and their Jacobian."""
        layers, parts = self.network.layers(weights), []
        jacobian = weights.new_zeros(self.count, len(weights))
        for group, block in zip(self.groups, self.split(jacobian)):
            tapes: list[Tape] = []
            terms = group.stencil.terms(self.network, layers, tapes)
            parts.append(group.residuals(terms))
            slopes = terms.new_zeros(group.relations.count, *terms.shape)
            slopes[group.rows, group.columns] = group.slopes(terms)
            group.stencil.add_jacobian(self.network, layers, tapes, slopes, block)
        return torch.cat(parts), jacobian


@dataclass(frozen=True)
class Collocation:
    """Points, and each one's share of the loss. `sides` has the same for each condition that a penalty enforces."""

    points: np.ndarray
    shares: np.ndarray
    sides: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    stiffening: float = 1.0  # multiplies an ODE's highest derivatives: the larger, the simpler the solution


def objective_for(window: Window, collocation: Collocation, sizes: np.ndarray) -> Objective:
    problem = window.problem
    equations = compiled(problem, problem.equations)
    groups = [
        Rows.at(
            window, equations, collocation.points, sizes, collocation.shares / equations.count, collocation.stiffening
        )
    ]
    for condition, (points, shares) in zip(window.soft_conditions, collocation.sides):
        groups.append(Rows.at(window, compiled(problem, (condition,)), points, sizes, shares))
    return Objective(window.network, groups)
