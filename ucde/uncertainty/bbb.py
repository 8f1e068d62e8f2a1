"""Bayes by Backprop: all points of a step share one draw of the weights."""

import torch
from torch import Tensor

from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.posterior import Posterior
from ucde.settings.train import TrainSettings
from ucde.uncertainty.variational import Estimator, fit_mean_field


class SharedDraw(Estimator):
    def __call__(self, mean: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        torch.add(mean, perturbation, out=self.misfit.weights)
        residuals = self.misfit.residuals()
        return residuals, self.misfit.backward(residuals)[:1].expand(2, -1, -1)


def fit(first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
    return fit_mean_field(first, settings, SharedDraw)
