"""Flipout: each point sees the step's perturbation with signs of its own, which lowers the gradient's variance."""

import numpy as np
from torch import Tensor

from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.posterior import Posterior
from ucde.settings.train import TrainSettings
from ucde.uncertainty.variational import Estimator, fit_mean_field


class FlippedDraws(Estimator):
    def refresh(self, rng: np.random.Generator) -> None:
        """The perturbation is symmetric and new at each step, so signs kept for a few steps leave no bias."""
        self.misfit.draw_signs(rng)

    def __call__(self, mean: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        self.misfit.weights.copy_(mean)
        self.misfit.perturbation.copy_(perturbation)
        residuals = self.misfit.residuals()
        return residuals, self.misfit.backward(residuals)


def fit(first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
    return fit_mean_field(first, settings, FlippedDraws)
