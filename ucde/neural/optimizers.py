"""Optimisers of a least-squares objective. Each yields (weights, loss) until it can do no better."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ucde.neural.effort import Effort
from ucde.neural.objective import Objective
from ucde.neural.output_layer import OutputLayer
from ucde.settings.train import Optimizer

Descent = Iterator[tuple[Tensor, float]]
MIN_DAMPING, MAX_DAMPING = 1e-30, 1e4
FIRST_ORDER_STEPS = 25  # between yields
GRAM_BLOCK = 192


@dataclass
class Damping:
    """Relative to the largest curvature. It outlives a descent, since the next one starts from the same weights."""

    value: float = 1e-3
    floor: float = 0.0  # absolute. It keeps the weights moderate, and so the network tame outside its window
    output_only: bool = False  # hold the hidden layers, which makes a step nearly Newton's


def descend(objective: Objective, weights: Tensor, settings: Optimizer, effort: Effort, damping: Damping) -> Descent:
    if settings.name != "gauss_newton":
        return _first_order(objective, weights, settings, effort)
    if not damping.output_only:
        return _levenberg_marquardt(objective, weights, effort, damping)
    layer = OutputLayer(objective, weights, damping.floor)
    effort.spend_on(objective.cost, 3)
    effort.spend(flops=layer.setup_flops)
    return (
        (layer.weights_at(change), loss) for change, loss in _levenberg_marquardt(layer, layer.start, effort, damping)
    )


def _lower_gram(matrix: Tensor, is_sparse: bool, effort: Effort) -> Tensor:
    """The lower triangle of MᵀM, at little more than half the cost of all of it."""
    size = matrix.shape[1]
    if size < 2 * GRAM_BLOCK or (matrix.is_cuda and not is_sparse):
        effort.spend(flops=1.2 * matrix.numel() * size)
        return matrix.T @ matrix
    gram = matrix.new_zeros(size, size)
    for start, stop in pairwise([*range(0, size, GRAM_BLOCK), size]):
        rest = matrix[:, start:]
        if is_sparse:  # in a large system, few equations hold any one unknown
            rest = rest[matrix[:, start:stop].any(dim=1)]
        torch.mm(rest.T, rest[:, : stop - start], out=gram[start:, start:stop])
        effort.spend(flops=2 * rest.numel() * (stop - start))
    return gram


class _DampedSystem:
    """Minimises |J δ + r|² + λ|δ|², in the smaller of J's two dimensions."""

    def __init__(self, jacobian: Tensor, is_sparse: bool, effort: Effort) -> None:
        self.jacobian, self.effort, self.is_wide = jacobian, effort, len(jacobian) < jacobian.shape[1]
        self.gram = _lower_gram(jacobian.T if self.is_wide else jacobian, is_sparse, effort)
        self.curvature = float(self.gram.diagonal().max())

    def solver(self, damping: float) -> Callable[[Tensor], Tensor] | None:
        shifted = self.gram.clone()
        shifted.diagonal().add_(damping * self.curvature)
        lower, failed = torch.linalg.cholesky_ex(shifted)
        self.effort.spend(flops=len(lower) ** 3 / 2)

        def inverse(vector: Tensor) -> Tensor:
            half = torch.linalg.solve_triangular(lower, vector[:, None], upper=False)
            return torch.linalg.solve_triangular(lower.T, half, upper=True)[:, 0]

        if failed:
            return None
        return lambda r: -(inverse(r) @ self.jacobian if self.is_wide else inverse(r @ self.jacobian))


def _levenberg_marquardt(
    objective: Objective | OutputLayer, point: Tensor, effort: Effort, damping: Damping
) -> Descent:
    """With geodesic acceleration: what the linear model missed at the trial point is solved for once more."""
    relief = 0.01 if damping.output_only else 0.1
    while True:
        residuals, jacobian = objective.linearise(point)
        effort.spend_on(objective.cost, 3)
        effort.spend(values=5 * jacobian.numel())
        system, loss = _DampedSystem(jacobian, damping.output_only, effort), float(residuals @ residuals)
        if not (0 < loss < math.inf and 0 < system.curvature < math.inf):
            return
        while damping.value <= MAX_DAMPING:
            if solve := system.solver(damping.value):
                step = solve(residuals)
                predicted = torch.addmv(residuals, jacobian, step)
                reached = objective.residuals(point + step)
                bent = step + solve(reached - predicted)
                corrected = objective.residuals(point + bent)
                effort.spend_on(objective.cost, 2)
                losses = torch.stack([predicted, reached, corrected]).square().sum(dim=1).nan_to_num(math.inf)
                hoped, plain, accelerated = losses.tolist()
                if (best := min(plain, accelerated)) < loss:
                    break
            damping.value *= 10 if damping.output_only else 4
        else:
            damping.value = Damping.value
            return
        gain = (loss - best) / max(loss - hoped, 1e-300)
        factor = relief if gain > 0.9 else 0.33 if gain > 0.6 else 1.0 if gain > 0.25 else 2.0
        damping.value = max(damping.value * factor, damping.floor / system.curvature, MIN_DAMPING)
        point = point + (bent if accelerated < plain else step)
        yield point, best


def _first_order(objective: Objective, weights: Tensor, settings: Optimizer, effort: Effort) -> Descent:
    weights = weights.clone().requires_grad_()
    is_adam = settings.name == "adam"
    optimizer = (
        torch.optim.Adam([weights], lr=settings.learning_rate, fused=True)
        if is_adam
        else torch.optim.LBFGS(
            [weights], max_iter=FIRST_ORDER_STEPS, tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
        )
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        with torch.enable_grad():
            # The logarithm keeps gradients above the optimisers' fixed thresholds as the loss falls.
            loss = objective.residuals(weights).square().sum().add(1e-300).log()
            loss.backward()
        effort.spend_on(objective.cost, 5 if is_adam else 8)
        return loss.detach()

    while True:
        for _ in range(FIRST_ORDER_STEPS if is_adam else 1):
            optimizer.param_groups[0]["lr"] = (
                settings.learning_rate * 1e-3 ** (effort.spent / effort.budget) if is_adam else 1
            )
            optimizer.step(closure)  # type: ignore[arg-type]
        reached = weights.detach().clone()
        if not math.isfinite(loss := float(objective.residuals(reached).square().sum())):
            return
        yield reached, loss
