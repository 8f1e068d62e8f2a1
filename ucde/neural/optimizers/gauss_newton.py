"""Levenberg-Marquardt with geodesic acceleration, as a torch optimiser."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ucde.errors import InputError
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Values, Weights
from ucde.neural.optimizers.least_squares import LeastSquares
from ucde.neural.optimizers.objective import Objective
from ucde.neural.optimizers.output_layer import OutputLayer

MIN_DAMPING, MAX_DAMPING = 1e-30, 1e4
GRAM_BLOCK = 192
MAX_JACOBIAN = 500_000_000  # entries: 4 GB


@dataclass
class Damping:
    """Relative to the largest curvature. It outlives a descent, since the next one starts from the same weights."""

    value: float = 1e-3
    floor: float = 0.0  # absolute. It keeps the weights moderate, and so the network tame outside its window
    output_only: bool = False  # hold the hidden layers, which makes a step nearly Newton's


def _lower_gram(matrix: Tensor, is_sparse: bool, budget: Budget) -> Tensor:
    """The lower triangle of MᵀM, at little more than half the cost of all of it."""
    size = matrix.shape[1]
    if size < 2 * GRAM_BLOCK or (matrix.is_cuda and not is_sparse):
        budget.spend(flops=1.2 * matrix.numel() * size)
        return matrix.T @ matrix
    gram = matrix.new_zeros(size, size)
    for start, stop in pairwise([*range(0, size, GRAM_BLOCK), size]):
        rest = matrix[:, start:]
        if is_sparse:  # in a large system, few equations hold any one unknown
            rest = rest[matrix[:, start:stop].any(dim=1)]
        torch.mm(rest.T, rest[:, : stop - start], out=gram[start:, start:stop])
        budget.spend(flops=2 * rest.numel() * (stop - start))
    return gram


class _DampedSystem:
    """Minimises |J δ + r|² + λ|δ|², in the smaller of J's two dimensions."""

    def __init__(self, jacobian: Tensor, is_sparse: bool, budget: Budget) -> None:
        self.jacobian, self.budget, self.is_wide = jacobian, budget, len(jacobian) < jacobian.shape[1]
        self.gram = _lower_gram(jacobian.T if self.is_wide else jacobian, is_sparse, budget)
        self.curvature = float(self.gram.diagonal().max())

    def solver(self, damping: float) -> Callable[[Tensor], Tensor] | None:
        shifted = self.gram.clone()
        shifted.diagonal().add_(damping * self.curvature)
        lower, failed = torch.linalg.cholesky_ex(shifted)
        self.budget.spend(flops=len(lower) ** 3 / 2)

        def inverse(vector: Tensor) -> Tensor:
            half = torch.linalg.solve_triangular(lower, vector[:, None], upper=False)
            return torch.linalg.solve_triangular(lower.T, half, upper=True)[:, 0]

        if failed:
            return None
        return lambda r: -(inverse(r) @ self.jacobian if self.is_wide else inverse(r @ self.jacobian))


class GaussNewton(torch.optim.Optimizer):
    """It needs residuals and their Jacobian, so it reads `objective` and calls no closure."""

    def __init__(self, weights: torch.nn.Parameter, budget: Budget, damping: Damping) -> None:
        super().__init__([weights], {"lr": 1.0})
        self.point, self.budget, self.damping = weights.detach(), budget, damping
        self.objective: Objective | OutputLayer
        self.loss: float | None = None  # after the last step, if it found a lower one

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Geodesic acceleration: what the linear model missed at the trial point is solved for once more."""
        objective, point, budget, damping = self.objective, self.point, self.budget, self.damping
        self.loss = None
        residuals, jacobian = objective.linearise(point)
        budget.spend_on(objective.cost, 3)
        budget.spend(values=5 * jacobian.numel())
        system, loss = _DampedSystem(jacobian, damping.output_only, budget), float(residuals @ residuals)
        if not (0 < loss < math.inf and 0 < system.curvature < math.inf):
            return
        while damping.value <= MAX_DAMPING:
            if solve := system.solver(damping.value):
                step = solve(residuals)
                predicted = torch.addmv(residuals, jacobian, step)
                reached = objective.residuals(point + step)
                bent = step + solve(reached - predicted)
                corrected = objective.residuals(point + bent)
                budget.spend_on(objective.cost, 2)
                losses = torch.stack([predicted, reached, corrected]).square().sum(dim=1).nan_to_num(math.inf)
                hoped, plain, accelerated = losses.tolist()
                if (best := min(plain, accelerated)) < loss:
                    break
            damping.value *= 10 if damping.output_only else 4
        else:
            damping.value = Damping.value
            return
        gain = (loss - best) / max(loss - hoped, 1e-300)
        relief = 0.01 if damping.output_only else 0.1
        factor = relief if gain > 0.9 else 0.33 if gain > 0.6 else 1.0 if gain > 0.25 else 2.0
        damping.value = max(damping.value * factor, damping.floor / system.curvature, MIN_DAMPING)
        point.add_(bent if accelerated < plain else step)
        self.loss = best


class GaussNewtonDescent(LeastSquares):
    stride = 1
    optimizer: GaussNewton

    def __init__(self, start: Tensor, budget: Budget, damping: Damping, epochs: int | None = None) -> None:
        model = Weights(start)
        super().__init__(model, GaussNewton(model.weights, budget, damping), epochs or math.inf, budget)

    def aim_at(self, objective: Objective | OutputLayer) -> None:
        if isinstance(objective, Objective) and objective.count * len(self.point) > MAX_JACOBIAN:
            raise InputError(
                f"optimizer: gauss_newton would need a Jacobian of {objective.count:,} residuals by "
                f"{len(self.point):,} weights; use optimizer=adam, a smaller network or fewer `collocation.points`"
            )
        self.optimizer.objective = objective

    def advance(self, optimizer: Any, most: int) -> Values:
        optimizer.step()
        self.taken += 1
        self.is_stuck = self.optimizer.loss is None
        if self.optimizer.loss is not None:
            self.history.append(self.optimizer.loss**0.5)
        return self.values()

    def values(self) -> Values:
        return {"loss": self.history[-1] * self.history[-1]}

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"damping": float(self.optimizer.damping.value)}

    def restore(self, progress: dict[str, Any]) -> None:
        super().restore(progress)
        self.optimizer.damping.value = progress["damping"]
