"""Optimisers of a least-squares objective. Each yields (weights, loss) until it can do no better."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ucde.neural.effort import Effort
from ucde.neural.objective import Objective
from ucde.settings.train import Optimizer

Descent = Iterator[tuple[Tensor, float]]
CHOLESKY_LIMIT = 1e-14  # of damping over the largest curvature; below it JᵀJ has lost the small directions
MIN_DAMPING, MAX_DAMPING = 1e-30, 1e4
FIRST_ORDER_STEPS = 25  # between yields
GRAM_BLOCK = 192


@dataclass
class Damping:
    """Relative to the largest curvature. It outlives a descent, since the next one starts from the same weights."""

    value: float = 1e-3
    floor: float = 0.0  # absolute. It keeps the weights moderate, and so the network tame outside its window
    relief: float = 0.1  # the factor after a step that went as predicted
    hidden_mobility: float = 1.0  # below 1 the output layer, in which the network is linear, takes most of each step


def descend(objective: Objective, weights: Tensor, settings: Optimizer, effort: Effort, damping: Damping) -> Descent:
    if settings.name == "gauss_newton":
        return _levenberg_marquardt(objective, weights, effort, damping)
    return _first_order(objective, weights, settings, effort)


def _lower_gram(matrix: Tensor) -> Tensor:
    """The lower triangle of MᵀM, at little more than half the cost of all of it."""
    size = matrix.shape[1]
    if size < 2 * GRAM_BLOCK:
        return matrix.T @ matrix
    gram = matrix.new_zeros(size, size)
    for start, stop in pairwise([*range(0, size, GRAM_BLOCK), size]):
        torch.mm(matrix[:, start:].T, matrix[:, start:stop], out=gram[start:, start:stop])
    return gram


class _DampedSystem:
    """Minimises |J δ + r|² + λ|δ|², in the smaller of J's two dimensions."""

    def __init__(self, jacobian: Tensor, effort: Effort) -> None:
        self.jacobian, self.effort, self.is_wide = jacobian, effort, len(jacobian) < jacobian.shape[1]
        self.tall = jacobian.T if self.is_wide else jacobian
        self.gram = _lower_gram(self.tall)
        self.curvature = float(self.gram.diagonal().max())
        effort.spend(flops=1.2 * self.tall.numel() * len(self.gram))

    def solver(self, damping: float) -> Callable[[Tensor], Tensor] | None:
        """Either way RᵀR is the damped Gram matrix, and `tall` is Q R."""
        shift, size = damping * self.curvature, len(self.gram)
        if damping < CHOLESKY_LIMIT:
            ridge = math.sqrt(shift) * torch.eye(size, dtype=self.gram.dtype, device=self.gram.device)
            full, upper = torch.linalg.qr(torch.cat([self.tall, ridge]))
            self.effort.spend(flops=6 * len(full) * size**2)
            q = full[: len(self.tall)]
            return lambda r: -(q @ _divide(upper.T, r, False) if self.is_wide else _divide(upper, r @ q, True))
        shifted = self.gram.clone()
        shifted.diagonal().add_(shift)
        lower, failed = torch.linalg.cholesky_ex(shifted)
        self.effort.spend(flops=size**3 / 2)

        def inverse(vector: Tensor) -> Tensor:
            return _divide(lower.T, _divide(lower, vector, False), True)

        return (
            None if failed else lambda r: -(inverse(r) @ self.jacobian if self.is_wide else inverse(r @ self.jacobian))
        )


def _divide(triangle: Tensor, vector: Tensor, upper: bool) -> Tensor:
    return torch.linalg.solve_triangular(triangle, vector[:, None], upper=upper)[:, 0]


def _levenberg_marquardt(objective: Objective, weights: Tensor, effort: Effort, damping: Damping) -> Descent:
    """With geodesic acceleration: what the linear model missed at the trial point is solved for once more."""
    hidden = len(weights) - objective.network.counts[-1]
    held = 0 if damping.hidden_mobility else hidden
    mobility = torch.ones_like(weights)
    mobility[:hidden] = damping.hidden_mobility

    def moved(step: Tensor) -> Tensor:
        return torch.addcmul(weights, mobility, torch.nn.functional.pad(step, (held, 0)))

    while True:
        residuals, jacobian = objective.linearise(weights)
        jacobian = jacobian[:, held:] if damping.hidden_mobility in (0, 1) else jacobian.mul_(mobility)
        effort.spend(3 * objective.cost, values=4 * jacobian.numel())
        system, loss = _DampedSystem(jacobian, effort), float(residuals @ residuals)
        if not (0 < loss < math.inf and 0 < system.curvature < math.inf):
            return
        while damping.value <= MAX_DAMPING:
            if solve := system.solver(damping.value):
                step = solve(residuals)
                predicted = torch.addmv(residuals, jacobian, step)
                reached = objective.residuals(moved(step))
                bent = step + solve(reached - predicted)
                corrected = objective.residuals(moved(bent))
                effort.spend(2 * objective.cost, values=jacobian.numel())
                losses = torch.stack([predicted, reached, corrected]).square().sum(dim=1).nan_to_num(math.inf)
                hoped, plain, accelerated = losses.tolist()
                if (best := min(plain, accelerated)) < loss:
                    break
            damping.value *= 4
        else:
            damping.value = Damping.value
            return
        gain = (loss - best) / max(loss - hoped, 1e-300)
        factor = damping.relief if gain > 0.9 else 0.33 if gain > 0.6 else 1.0 if gain > 0.25 else 2.0
        damping.value = max(damping.value * factor, damping.floor / system.curvature, MIN_DAMPING)
        weights = moved(bent if accelerated < plain else step)
        yield weights, best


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
        effort.spend((5 if is_adam else 8) * objective.cost)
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
