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
from ucde.neural.optimizers.descent import Training, Values
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Variational
from ucde.uncertainty.error_aware import with_noise
from ucde.uncertainty.misfit import Misfit
from ucde.uncertainty.regression import Regression, fresh_weights, regressions, second_stream
from ucde.uncertainty.sampled import SampledPosterior
from ucde.uncertainty.second_stage import in_order
from ucde.uncertainty.stochastic import StochasticDescent

PROBES = 32  # of the curvature
FRESH_STD = 0.003  # of each weight at a fresh start: small, so that the mean is fitted before the noise grows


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

        return Samples(self.with_weights(points, 2 * half, mirrored))


class MeanField(StochasticDescent):
    """w = start + unit ∘ (μ + softplus(ρ) ∘ noise), and the loss is E[misfit] + Σ KL(q ‖ prior) over all weights.

    `unit` is the best deviation for the network linearised at the start. It puts weights whose effects differ by a
    factor of thousands on one scale, so that one learning rate serves every problem and noise level. At a fresh
    start it is the prior's own unit.
    """

    def __init__(self, estimator: Estimator, settings: Variational, rng: np.random.Generator) -> None:
        self.estimator, regression = estimator, estimator.misfit.regression
        prior_mean, prior_std = regression.prior(settings)
        if settings.start == "fresh":
            self.start, self.unit, std = (
                fresh_weights(regression.network, regression.start, rng),
                regression.sizes,
                FRESH_STD,
            )
        else:
            self.start, self.unit, std = regression.start, (_curvature(regression, rng) + prior_std**-2).rsqrt(), 1.0
        self.prior_mean, self.prior_precision = (prior_mean - self.start) / self.unit, (self.unit / prior_std) ** 2
        first = torch.stack([torch.zeros_like(self.start), torch.full_like(self.start, math.log(math.expm1(std)))])
        super().__init__(first, settings.learning_rate, settings.steps, self.start.shape, rng)
        self.mu, self.rho = self.weights.detach()

    def refresh(self, rng: np.random.Generator) -> None:
        self.estimator.refresh(rng)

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

    @torch.no_grad()
    def closure(self) -> Tensor:
        self.last_residuals, self.weights.grad = self.gradient(self.noise())
        return self.last_residuals

    def values(self) -> Values:
        totals = torch.stack([self.last_residuals.square().sum() / 2, self.divergence()])
        misfit, divergence = (totals / len(self.mu)).tolist()
        return {"loss": misfit + divergence, "kl": divergence}

    def moments(self) -> Tensor:
        """As (windows, 2, weights)."""
        return torch.stack([self.start + self.unit * self.mu, self.unit * softplus(self.rho)], dim=1)


@torch.no_grad()
def _curvature(regression: Regression, rng: np.random.Generator) -> Tensor:
    """The diagonal of JᵀJ, as the mean of (Jᵀv)² over random v."""
    misfit = Misfit(regression)
    residuals = misfit.residuals()
    probes = (residuals.new_tensor(rng.standard_normal(residuals.shape)) for _ in range(PROBES))
    return torch.stack([misfit.backward(probe)[0].square() for probe in probes]).mean(dim=0)


def fit_mean_field(
    first: FirstStage, options: Variational, seed: int, estimator: Callable[[Regression], Estimator]
) -> Training[Posterior]:
    rng, moments = second_stream(seed), dict[int, Tensor]()
    for regression in regressions(first, options, rng):
        family = MeanField(estimator(regression), options, rng)
        yield family
        moments.update(zip(regression.windows, family.moments()))
    return with_noise(VariationalPosterior(first.solution, in_order(moments), options.draws, seed), first, options)
