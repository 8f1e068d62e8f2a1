"""Adam with a cosine schedule on one tensor. The class in torch.optim costs more per step than these networks do."""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

STEPS_PER_YIELD = 20


def blocks(steps: int) -> list[int]:
    """How many steps to take before each report."""
    return [min(STEPS_PER_YIELD, steps - done) for done in range(0, steps, STEPS_PER_YIELD)]


class Adam:
    def __init__(self, parameters: Tensor, learning_rate: float, steps: int) -> None:
        self.parameters, self.learning_rate, self.steps, self.taken = parameters, learning_rate, steps, 0
        self.moments = torch.zeros_like(parameters), torch.zeros_like(parameters)
        self.count = parameters.new_zeros((), dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        rate = self.learning_rate * math.cos(math.pi / 2 * self.taken / self.steps) ** 2
        self.taken += 1
        adam(
            [self.parameters], [gradient], [self.moments[0]], [self.moments[1]], [], [self.count], fused=True,
            amsgrad=False, beta1=0.9, beta2=0.99, lr=rate, weight_decay=0.0, eps=1e-8, maximize=False,
        )  # fmt: skip
