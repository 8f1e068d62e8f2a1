"""One network on the whole domain, whose output layer is trained on residuals that include the integrals."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ucde.neural.context import Context
from ucde.neural.kernels.integrals import SCHEME, Integrals
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gauss_newton import Damping
from ucde.neural.optimizers.least_squares import Stop
from ucde.neural.optimizers.objective import Collocation, Objective, Rows, objective_for
from ucde.neural.optimizers.output_layer import OutputLayer
from ucde.neural.relations import compiled
from ucde.neural.scaling import rms
from ucde.neural.window import Window
from ucde.neural.windows.two_point import TwoPoint
from ucde.problems.breaks import jumps
from ucde.problems.problem import Relation

ROUGH_CELLS = 8  # on which an integral's size is guessed
POINTS_PER_CELL = 6  # of the collocation: about three units, whose sum a cell's seven nodes resolve


class KernelLayer(OutputLayer):
    def __init__(self, objective: Objective, window: Window, points: np.ndarray, floor: float) -> None:
        super().__init__(objective, window.weights, floor)
        problem, (low, high) = window.problem, window.problem.domain[0]
        edges = np.unique([low, *points[POINTS_PER_CELL:-1:POINTS_PER_CELL, 0], *jumps(problem, 0, low, high), high])
        nodes, factors = SCHEME.points(edges)[:, None], objective.groups[0].factors.cpu().numpy()
        self.parts = []
        for kernel in problem.kernels:
            terms = compiled(problem, tuple(Relation("", term.symbol) for term in kernel.terms))
            blocks = self._blocks(Rows.at(window, terms, nodes, np.ones(self.outputs), np.ones(len(nodes))))
            blocks = replace(blocks, features=blocks.features @ self.directions)
            row = kernel.row(problem)
            rows = slice(row * len(points), (row + 1) * len(points))
            self.parts.append((Integrals(problem, kernel, points[:, 0], edges), blocks, rows, factors[row]))
        self.cost = replace(self.cost, values=self.cost.values + sum(20 * p[0].weights.size for p in self.parts))

    def residuals(self, change: Tensor) -> Tensor:
        residuals = super().residuals(change)
        for integrals, blocks, rows, factors in self.parts:
            residuals[rows] -= change.new_tensor(factors * integrals.values(self._terms(blocks, change).cpu().numpy()))
        return residuals

    def linearise(self, change: Tensor) -> tuple[Tensor, Tensor]:
        jacobian = super().linearise(change)[1]
        for integrals, blocks, rows, factors in self.parts:
            slopes = integrals.slopes(self._terms(blocks, change).cpu().numpy())
            by_output = jacobian[rows].unflatten(1, (self.outputs, -1))
            for target, output, features in zip(blocks.target.tolist(), blocks.output.tolist(), blocks.features):
                by_output[:, output] -= torch.as_tensor(factors[:, None] * slopes[target]).to(features) @ features
        return self.residuals(change), jacobian


@dataclass(frozen=True)
class KernelContext(Context):
    def fit(
        self, window: Window, collocation: Collocation, sizes: np.ndarray, damping: Damping, stop: Stop
    ) -> Training[tuple[Window, list[float]]]:
        objective = objective_for(window, collocation, sizes)
        layer = KernelLayer(objective, window, collocation.points, damping.floor)
        self.budget.spend_on(objective.cost, 15)
        return (yield from self.fit_layer(layer, window, float(layer.residuals(layer.start).norm()), damping, stop))


class KernelTwoPoint(TwoPoint):
    def __init__(self, context: Context, whole: Window) -> None:
        super().__init__(KernelContext(**vars(context)), whole)
        problem, scales, edges = (
            whole.problem,
            self.start.scales.copy(),
            np.linspace(*whole.problem.domain[0], ROUGH_CELLS + 1),
        )
        for kernel in problem.kernels:
            terms = whole.lift(SCHEME.points(edges)[:, None], kernel.terms)
            moved = terms + np.array([scales[t.unknown] / np.ptp(edges) ** t.orders[0] for t in kernel.terms])[:, None]
            values = np.nan_to_num(Integrals(problem, kernel, edges, edges).values(moved))
            scales[kernel.unknown] = np.ptp(edges) * rms(values) or scales[kernel.unknown]
        self.start = replace(self.start, scales=scales)
        self.sizes = self.first_sizes = np.maximum(self.sizes, scales)
        self.is_linear &= all(kernel.is_linear for kernel in problem.kernels)
