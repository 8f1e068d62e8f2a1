"""Adam and L-BFGS on a least-squares objective."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Values, Weights
from ucde.neural.optimizers.least_squares import LeastSquares
from ucde.settings.train import Optimizer

LAST_RATE = 1e-3  # of the first, under the exponential schedule
SCHEDULES: dict[str, Callable[[float], float]] = {  # of the share of training that is done
    "exponential": lambda done: LAST_RATE**done,
    "cosine": lambda done: math.cos(math.pi / 2 * done) ** 2,
    "constant": lambda done: 1.0,
}
LINE_SEARCH = 25  # evaluations in one step of L-BFGS, at most
PASSES = {"adam": 3, "lbfgs": 6}  # the cost of a gradient and its use, in evaluations of the objective


class GradientDescent(LeastSquares):
    """With `logarithmic`, gradients are those of log(loss), which stay above the optimisers' fixed thresholds."""

    stride = 25

    def __init__(self, start: Tensor, settings: Optimizer, budget: Budget, logarithmic: bool) -> None:
        model, self.name, self.logarithmic = Weights(start), settings.name, logarithmic
        optimizer = (
            torch.optim.Adam(model.parameters(), lr=settings.learning_rate, fused=True)
            if settings.name == "adam"
            else torch.optim.LBFGS(model.parameters(), 1, 1, LINE_SEARCH, 0, 0, line_search_fn="strong_wolfe")
        )
        super().__init__(model, optimizer, settings.epochs or math.inf, budget)
        self.weights, self.gradient = model.weights, torch.zeros_like(start)
        self.evaluated_at: Tensor | None = None
        if settings.name == "adam":
            shape = SCHEDULES[settings.schedule]
            self.schedule = LambdaLR(optimizer, lambda _: shape(min(self._done(), 1)))

    def _done(self) -> float:
        return self.taken / self.epochs if math.isfinite(self.epochs) else self.budget.spent / self.budget.total

    def aim_at(self, objective: Any) -> None:
        self.objective, self.evaluated_at = objective, None
        self.add_half_gradient = objective.half_gradient_at(self.point, self.gradient)

    @torch.no_grad()
    def closure(self) -> Tensor:
        # L-BFGS begins each step by asking again for the point at which its line search ended.
        if self.evaluated_at is None or not torch.equal(self.evaluated_at, self.point):
            self.gradient.zero_()
            self.last_loss = self.add_half_gradient().add_(1e-300)
            self.gradient.mul_(2 / self.last_loss if self.logarithmic else 2)
            self.evaluated_at = self.point.clone() if self.name == "lbfgs" else None
        self.weights.grad = self.gradient
        return self.last_loss.log() if self.logarithmic else self.last_loss

    def advance(self, optimizer: Any, most: int) -> Values:
        values = super().advance(optimizer, most)
        self.is_stuck = not math.isfinite(values["loss"])
        if self.taken % self.stride == 0 or self.is_over or self.is_stuck:
            self.history.append(math.sqrt(values["loss"]))
            self.budget.spend_on(self.objective.cost, self.stride * PASSES[self.name])
        return values
