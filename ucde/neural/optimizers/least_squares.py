"""A descent on a sum of squared residuals, taken in rounds between which the points may change."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Descent, Training, Weights

Stop = Callable[[list[float]], bool]  # of the residuals' norm at the start of a round and at each report since


class LeastSquares(Descent):
    def __init__(self, model: Weights, optimizer: torch.optim.Optimizer, epochs: float, budget: Budget) -> None:
        super().__init__(model, None, optimizer, epochs)
        self.point, self.budget = model.weights.detach(), budget
        self.history, self.is_stuck = list[float](), False
        self.stop: Stop

    def aim_at(self, objective: Any) -> None:
        raise NotImplementedError

    @property
    def is_paused(self) -> bool:
        return self.is_over or self.is_stuck or self.stop(self.history)

    def round(self, objective: Any, start: Tensor, initial: float, stop: Stop) -> Training[tuple[Tensor, list[float]]]:
        self.point.copy_(start)
        self.history, self.stop, self.is_stuck = [initial], stop, False
        self.aim_at(objective)
        if not self.is_paused:
            yield self
        return self.point.clone(), self.history

    def progress(self) -> dict[str, Any]:
        own = {"history": list(self.history), "is_stuck": self.is_stuck, "spent": float(self.budget.spent)}
        return super().progress() | own

    def restore(self, progress: dict[str, Any]) -> None:
        super().restore(progress)
        self.history, self.is_stuck = list(progress["history"]), progress["is_stuck"]
        self.budget.spent = progress["spent"]
