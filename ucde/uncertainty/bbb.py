"""Bayes by Backprop: all points of a step share one draw of the weights."""

from typing import Any

import torch
from torch import Tensor

from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Bbb
from ucde.settings.train import TrainSettings
from ucde.uncertainty.method import Method
from ucde.uncertainty.variational import Estimator, VariationalPosterior, fit_mean_field


class SharedDraw(Estimator):
    def __call__(self, mean: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        torch.add(mean, perturbation, out=self.misfit.weights)
        residuals = self.misfit.residuals()
        return residuals, self.misfit.backward(residuals)[:1].expand(2, -1, -1)


class BbbMethod(Method):
    posterior = VariationalPosterior

    def __init__(self, **options: Any) -> None:
        self.options = Bbb.of(options)

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        return fit_mean_field(first, self.options, settings.seed, SharedDraw)
