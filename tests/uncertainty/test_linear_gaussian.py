"""A network with no hidden layer is a linear-Gaussian model, whose posterior is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ucde.neural.models.jets import streams_for
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.transforms.stencil import Reading, Stencil
from ucde.settings.methods import Bbb, Nlm
from ucde.uncertainty.bbb import SharedDraw
from ucde.uncertainty.flipout import FlippedDraws
from ucde.uncertainty.gaussian import linear_posterior
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.nlm import regress
from ucde.uncertainty.regression import Regression
from ucde.uncertainty.variational import MeanField

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((30, 3)) @ (np.eye(3) + 0.2)
DESIGN = np.column_stack([INPUTS, np.ones(30)])
OBSERVED = DESIGN @ [0.3, -0.2, 0.1, 0.4] + 0.3 * RNG.standard_normal(30)
NOISE_AND_PRIOR = [(0.5, 1.0), (2.0, 1.0), (0.5, 0.05)]


def model(noise):
    first, start = torch.zeros(1, dtype=torch.long), torch.full((1, 4), 0.1, dtype=torch.float64)
    weights = start.new_full((1, 1, 30), 1 / noise)
    reading = Reading(torch.tensor(INPUTS)[None, None], streams_for([(0,)]), first, first, first, weights)
    targets = torch.tensor(OBSERVED / noise)[None, None]
    return Regression(
        [0], TanhNetwork((3, 1)), Stencil(torch.zeros(1, 30), (reading,)), targets, start, torch.ones_like(start)
    )


def exact(noise, prior_std, prior_mean=0.0):
    precision = DESIGN.T @ DESIGN / noise**2 + np.eye(4) / prior_std**2
    return np.linalg.solve(precision, DESIGN.T @ OBSERVED / noise**2 + prior_mean / prior_std**2), precision


@pytest.mark.parametrize(("noise", "prior_std"), NOISE_AND_PRIOR)
@pytest.mark.parametrize(("centre", "prior_mean"), [("zero", 0.0), ("first_stage", 0.1)])
def test_nlm_is_the_exact_posterior(noise, prior_std, centre, prior_mean):
    regression, (mean, precision) = model(noise), exact(noise, prior_std, prior_mean)
    settings = Nlm(prior_std=prior_std, prior_mean=centre)
    moments = regress(regression, LastLayer(regression.network, False), settings)[0, 0].numpy()
    np.testing.assert_allclose(0.1 + moments[:, 0], mean, rtol=1e-11)
    np.testing.assert_allclose(moments[:, 1:] @ moments[:, 1:].T, np.linalg.inv(precision), rtol=1e-10)


@pytest.mark.parametrize(("noise", "prior_std"), NOISE_AND_PRIOR)
@pytest.mark.parametrize("estimator", [SharedDraw, FlippedDraws])
def test_variational_methods_reach_the_best_factorised_posterior(estimator, noise, prior_std):
    """That has the exact mean, and variances 1 / Λ_ii. A KL that was averaged would miss both."""
    settings = Bbb(prior_std=prior_std, prior_mean="zero", steps=1500, learning_rate=0.03)
    family = MeanField(estimator(model(noise).take([0] * 8)), settings, np.random.default_rng(0))
    family.rho -= 1.5  # the usual start is already close
    reports = [family.advance(family.optimizer, 20) for _ in range(75)]
    (means, stds), (mean, precision) = family.moments().numpy().transpose(1, 0, 2), exact(noise, prior_std)
    std = np.diag(precision) ** -0.5
    assert np.abs((means - mean) / std).max() < 0.2
    np.testing.assert_allclose(stds.mean(axis=0), std, rtol=0.04)
    divergence = np.sum(np.log(prior_std / std) + (std**2 + mean**2) / (2 * prior_std**2) - 0.5)
    assert reports[-1]["kl"] == pytest.approx(divergence, rel=0.05)


@pytest.mark.parametrize("name", ["bbb", "flipout", "nlm"])
def test_the_spread_follows_the_noise_and_the_prior(second_stage, name):
    def spread(**options):
        return second_stage("decay", name, **options).marginals(np.linspace(0.2, 2, 10)[:, None]).std.mean()

    assert spread(noise=1e-2) / spread(noise=1e-3) == pytest.approx(10, rel=0.2)
    narrow = {"prior_mean": "first_stage", "noise": 1.0}
    assert spread(prior_std=1e-3, **narrow) / spread(prior_std=1e-4, **narrow) == pytest.approx(10, rel=0.05)


@given(st.integers(1, 8), st.integers(1, 8), st.integers(0, 2**32))
def test_the_linear_posterior_solves_the_normal_equations(count, size, seed):
    rng = np.random.default_rng(seed)
    rows, targets, prior = rng.normal(size=(count, size)), rng.normal(size=(count, 2)), rng.uniform(0.1, 9, size)
    mean, factor = linear_posterior(*map(torch.tensor, (rows, targets, prior)))
    covariance = np.linalg.inv(rows.T @ rows + np.diag(prior**-2))
    np.testing.assert_allclose(factor @ factor.T, covariance, atol=1e-9)
    np.testing.assert_allclose(mean, covariance @ rows.T @ targets, atol=1e-9)
