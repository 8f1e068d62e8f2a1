"""A Gaussian for each weight, fitted by stochastic gradients of the evidence lower bound."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ucde.marginals import Array, Samples
from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Variational
from ucde.settings.train import TrainSettings
from ucde.uncertainty.adam import Adam, blocks
from ucde.uncertainty.error_aware import with_noise
from ucde.uncertainty.misfit import Misfit
from ucde.uncertainty.regression import Regression, regressions, second_stream
from ucde.uncertainty.sampled import SampledPosterior
from ucde.uncertainty.second_stage import in_order

PROBES = 32  # of the curvature


class Estimator(ABC):
    """Of the expected misfit's gradients, by the mean and by the perturbation. This is what a method chooses."""

    def __init__(self, regression: Regression) -> None:
        self.misfit = Misfit(regression)

    def refresh(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Called before each block of steps."""

    @abstractmethod
    def __call__(self, mean: Tensor, perturbation: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals, and the two gradients of half their squared norm."""


@dataclass(eq=False)
class VariationalPosterior(SampledPosterior):
    kind = "variational"

    weights: list[Tensor]  # means and deviations, as (2, weights)
    count: int
    seed: int

    def sample_weights(self, window: int, count: int, seed: int) -> Tensor:
        mean, std = self.weights[window]
        noise = np.random.default_rng([seed, 3, window]).standard_normal((count, len(mean)))
        return torch.addcmul(mean, std, torch.as_tensor(noise, device=mean.device))

    def marginals(self, points: Array) -> Samples:
        half = self.count // 2

        def mirrored(window: int) -> Tensor:
            """Pairs on either side of the mean cancel the sampling error of the predicted mean, to first order."""
            weights = self.sample_weights(window, half, self.seed)
            return torch.cat([weights, 2 * self.weights[window][0] - weights])

        return Samples(self.functions(points, 2 * half, mirrored))


class MeanField:
    """w = start + unit ∘ (μ + softplus(ρ) ∘ noise), and the loss is E[misfit] + Σ KL(q ‖ prior) over all weights.

    `unit` is the best deviation for the network linearised at the start. It puts weights whose effects differ by a
    factor of thousands on one scale, so that one learning rate serves every problem and noise level.
    """

    def __init__(self, estimator: Estimator, settings: Variational, rng: np.random.Generator) -> None:
        self.estimator, self.rng, regression = estimator, rng, estimator.misfit.regression
        self.start, (prior_mean, prior_std) = regression.start, regression.prior(settings)
        self.unit = (_curvature(regression, rng) + prior_std**-2).rsqrt()
        self.prior_mean, self.prior_precision = (prior_mean - self.start) / self.unit, (self.unit / prior_std) ** 2
        self.parameters = torch.stack([torch.zeros_like(self.start), torch.full_like(self.start, math.log(math.e - 1))])
        self.mu, self.rho = self.parameters
        self.optimizer = Adam(self.parameters, settings.learning_rate, settings.steps)

    def gradient(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals, and the loss's gradient by (μ, ρ)."""
        sigma, mean = softplus(self.rho), torch.addcmul(self.start, self.unit, self.mu)
        residuals, by_weights = self.estimator(mean, (sigma * noise).mul_(self.unit))
        gradient = by_weights * self.unit
        by_mu, by_sigma = gradient.unbind()
        by_mu.addcmul_(self.mu - self.prior_mean, self.prior_precision)
        by_sigma.mul_(noise).addcmul_(sigma, self.prior_precision).sub_(sigma.reciprocal()).mul_(self.rho.sigmoid())
        return residuals, gradient

    def divergence(self) -> Tensor:
        ratio = softplus(self.rho).square() * self.prior_precision
        return (ratio + (self.mu - self.prior_mean).square() * self.prior_precision - 1 - ratio.log()).sum() / 2

    @torch.inference_mode()
    def advance(self, steps: int) -> dict[str, float]:
        self.estimator.refresh(self.rng)
        for noise in torch.as_tensor(self.rng.standard_normal((steps, *self.mu.shape)), device=self.mu.device):
            residuals, gradient = self.gradient(noise)
            self.optimizer.step(gradient)
        misfit, divergence = (torch.stack([residuals.square().sum() / 2, self.divergence()]) / len(self.mu)).tolist()
        return {"loss": misfit + divergence, "kl": divergence}

    def moments(self) -> Tensor:
        """As (windows, 2, weights)."""
        return torch.stack([self.start + self.unit * self.mu, self.unit * softplus(self.rho)], dim=1)


@torch.inference_mode()
def _curvature(regression: Regression, rng: np.random.Generator) -> Tensor:
    """The diagonal of JᵀJ, as the mean of (Jᵀv)² over random v."""
    misfit = Misfit(regression)
    residuals = misfit.residuals()
    probes = (residuals.new_tensor(rng.standard_normal(residuals.shape)) for _ in range(PROBES))
    return torch.stack([misfit.backward(probe)[0].square() for probe in probes]).mean(dim=0)


def fit_mean_field(
    first: FirstStage, settings: TrainSettings, estimator: Callable[[Regression], Estimator]
) -> Training[Posterior]:
    method, rng, moments = settings.method, second_stream(settings.seed), dict[int, Tensor]()
    assert isinstance(method, Variational)
    for regression in regressions(first, method, rng):
        family = MeanField(estimator(regression), method, rng)
        yield from map(family.advance, blocks(method.steps))
        moments.update(zip(regression.windows, family.moments()))
    posterior = VariationalPosterior(first.solution, in_order(moments), method.draws, settings.seed)
    return with_noise(posterior, first, method)
