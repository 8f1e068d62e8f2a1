"""Flipout: each point sees the step's perturbation with signs of its own, which lowers the gradient's variance."""

from typing import Any

import numpy as np
from torch import Tensor

from ucde.errors import InputError
from ucde.neural.models.network import Network
from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Flipout
from ucde.settings.train import TrainSettings
from ucde.uncertainty.method import Method
from ucde.uncertainty.variational import Estimator, VariationalPosterior, fit_mean_field


class FlippedDraws(Estimator):
    def refresh(self, rng: np.random.Generator) -> None:
        """The perturbation is symmetric and new at each step, so signs kept for a few steps leave no bias."""
        self.misfit.draw_signs(rng)

    def __call__(self, mean: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        self.misfit.weights.copy_(mean)
        self.misfit.perturbation.copy_(perturbation)
        residuals = self.misfit.residuals()
        return residuals, self.misfit.backward(residuals)


class FlipoutMethod(Method):
    posterior = VariationalPosterior

    def __init__(self, **options: Any) -> None:
        self.options = Flipout.of(options)

    def check(self, network: Network) -> None:
        if not any(block.is_linear for block in network.blocks):
            raise InputError("method: flipout needs a network with torch.nn.Linear layers; use method=bbb")

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        return fit_mean_field(first, self.options, settings.seed, FlippedDraws)
