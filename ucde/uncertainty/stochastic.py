"""Adam on a cosine schedule, for a loss that is noisy on purpose."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from ucde.neural.optimizers.descent import Descent, Weights
from ucde.neural.optimizers.gradient import SCHEDULES

BETAS = (0.9, 0.99)  # the gradient's size changes within a few hundred steps


class StochasticDescent(Descent):
    """A step's noise follows from its number, so a resumed descent draws what the first would have."""

    def __init__(
        self, start: Tensor, learning_rate: float, steps: int, noise_shape: Sequence[int], rng: np.random.Generator
    ) -> None:
        model = Weights(start)
        optimizer = torch.optim.Adam(model.parameters(), learning_rate, BETAS, fused=True)
        super().__init__(model, None, optimizer, steps, LambdaLR(optimizer, lambda n: SCHEDULES["cosine"](n / steps)))
        self.weights, self.noise_shape, self.seed = model.weights, noise_shape, int(rng.integers(2**63))
        self._block, self._noise = -1, start

    def refresh(self, rng: np.random.Generator) -> None:
        """Called before each block of steps."""

    def noise(self) -> Tensor:
        block, place = divmod(self.taken, self.stride)
        if block != self._block:
            rng = np.random.default_rng([self.seed, block])
            self.refresh(rng)
            drawn = rng.standard_normal((self.stride, *self.noise_shape))
            self._block, self._noise = block, torch.as_tensor(drawn, device=self.weights.device)
        return self._noise[place]
