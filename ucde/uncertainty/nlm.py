"""The neural linear model: Bayesian linear regression on the last hidden layer's features, in closed form."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ucde.marginals import Array, Normal
from ucde.neural.models.network import Network
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Nlm
from ucde.settings.train import TrainSettings
from ucde.uncertainty.error_aware import with_noise
from ucde.uncertainty.gaussian import linear_posterior
from ucde.uncertainty.joins import joined_draws, joined_moments
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.method import Method
from ucde.uncertainty.regression import Regression, network_part, regressions, second_stream
from ucde.uncertainty.second_stage import SecondStage, in_order


@dataclass(eq=False)
class LinearPosterior(SecondStage):
    kind = "nlm"

    moments: list[Tensor]  # for each block, the mean's shift from the first stage, then the covariance's factor

    def _departure(self, index: int, points: Array, columns: Tensor) -> Array:
        window = self.solution.windows[index]
        design = LastLayer.of(window).design(window.stencil(points, window.value_terms), window.weights)
        return (design @ columns).permute(2, 1, 0).cpu().numpy()

    def marginals(self, points: Array) -> Normal:
        return Normal(*joined_moments(self.solution, points, lambda k, x: self._departure(k, x, self.moments[k])))

    def draws(self, points: Array, count: int, seed: int) -> Array:
        @lru_cache(2)
        def shifts(window: int) -> Tensor:
            mean, factor = self.moments[window].tensor_split([1], dim=-1)
            noise = np.random.default_rng([seed, 3, window]).standard_normal((count, *factor.shape[:2]))
            return mean + factor @ factor.new_tensor(noise).permute(1, 2, 0)

        return joined_draws(self.solution, points, count, lambda k, x: self._departure(k, x, shifts(k)))


def regress(regression: Regression, layer: LastLayer, settings: Nlm) -> Tensor:
    """As (windows, blocks, block size, 1 + block size)."""
    prior_mean, prior_std = map(layer.blocks, regression.prior(settings))
    rows = layer.rows(layer.design(regression.stencil, regression.start))
    to_prior = (prior_mean - layer.blocks(regression.start))[..., None]
    misfit = regression.targets - network_part(regression.stencil, regression.network, regression.start)
    mean, factor = linear_posterior(rows, layer.rows(misfit[..., None]) - rows @ to_prior, prior_std)
    return torch.cat([to_prior + mean, factor], dim=-1)


class NlmMethod(Method):
    posterior = LinearPosterior

    def __init__(self, **options: Any) -> None:
        self.options = Nlm.of(options)

    def check(self, network: Network) -> None:
        network.require_linear_output("method: nlm")

    def fit(self, first: FirstStage, settings: TrainSettings) -> Posterior:
        method, layer, moments = self.options, LastLayer.of(first.solution.windows[0]), dict[int, Tensor]()
        for regression in regressions(first, method, second_stream(settings.seed)):
            moments.update(zip(regression.windows, regress(regression, layer, method)))
        return with_noise(LinearPosterior(first.solution, in_order(moments)), first, method)
