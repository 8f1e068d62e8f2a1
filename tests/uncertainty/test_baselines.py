from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import ucde
from ucde.errors import SolveError
from ucde.neural.domain.sampling import box_points
from ucde.settings.methods import Hmc
from ucde.uncertainty import ensemble
from ucde.uncertainty.hmc import Potential
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.regression import network_part, regressions, weight_sizes

POINTS = np.linspace(0.1, 4, 14)[:, None]


def test_laplace_matches_a_dense_oracle(first_stage, second_stage):
    (window,) = first_stage("decay").solution.windows
    value = window.value_terms[0]

    def terms(weights, points):
        return window.stencil(points, [value, value.derivative(0)]).terms(
            window.network, window.network.layers(weights)
        )

    def jacobian(function):
        return torch.autograd.functional.jacobian(function, window.weights).numpy()

    points = box_points(window, 40, np.random.default_rng(0))
    residuals, prior = terms(window.weights, points).sum(dim=0).numpy(), weight_sizes(window.network, window.weights)
    noise = np.sqrt(np.mean(residuals**2))
    left, singular, right = np.linalg.svd(jacobian(lambda w: terms(w, points).sum(dim=0)) * prior.numpy() / noise)
    values = jacobian(lambda w: terms(w, POINTS)[0]) * prior.numpy() @ right.T
    variance = (values**2 / (1 + np.pad(singular, (0, len(right) - 40)) ** 2)).sum(axis=1)
    step = values[:, :40] @ (singular / (1 + singular**2) * (left.T @ residuals) / noise)
    std = second_stage("decay", "laplace", points=40).marginals(POINTS).std[:, 0]
    np.testing.assert_allclose(std, np.sqrt(variance + step**2), rtol=1e-4)


def test_laplace_carries_an_early_error_through_later_windows(first_stage, second_stage):
    first = first_stage("windows")
    windows = []
    for window in first.solution.windows:
        weights = window.weights.clone()
        weights[-1] += 0 if windows else 1e-3
        windows.append(replace(window, weights=weights, previous=windows[-1] if windows else None))
    spoilt = replace(first, solution=replace(first.solution, windows=tuple(windows)))
    late = np.linspace(1.3, 2, 20)[:, None]
    belief = second_stage("windows", "laplace", first=spoilt).marginals(late)
    error = belief.mean - first.solution.values(late)
    assert np.abs(error).max() > 1e-5
    assert (np.abs(error) < 1.05 * belief.std).all()
    assert np.linalg.norm(belief.std) < 2 * np.linalg.norm(error)


def test_an_ensemble_has_its_members_moments(second_stage):
    posterior = second_stage("decay", "ensemble")
    values = np.array([member.values(POINTS) for member in posterior.members])
    assert len(np.unique(values[:, -1])) == 5
    np.testing.assert_allclose(posterior.marginals(POINTS).mean, values.mean(axis=0), rtol=1e-13)
    np.testing.assert_allclose(posterior.marginals(POINTS).std, values.std(axis=0, ddof=1), rtol=1e-6)


def test_an_ensemble_says_when_members_fail(second_stage, monkeypatch):
    train, calls = ensemble.train_first_stage, []

    def fail_twice(*arguments):
        calls.append(arguments)
        if len(calls) <= 2:
            raise SolveError("no luck")
        return train(*arguments)

    monkeypatch.setattr(ensemble, "train_first_stage", fail_twice)
    with pytest.raises(SolveError, match="only one member.*no luck"):
        second_stage("decay", "ensemble", members=2)
    report = second_stage("decay", "ensemble", members=3).report
    assert report.metrics["ensemble/members"] == 2
    assert "no luck" in report.warnings[0]


@pytest.mark.parametrize("kind", ["decay", "tied", "robin"])
def test_the_potential_of_hmc_is_the_marginal_posterior_of_the_hidden_weights(first_stage, kind):
    first, settings, rng = first_stage(kind), Hmc(points=6, noise=0.3), np.random.default_rng(0)
    regression = next(regressions(first, settings, rng)).take([0])
    potential = Potential(regression, LastLayer.of(first.solution.windows[0]), settings)
    hidden, (mean, std) = potential.hidden, (part[0] for part in regression.prior(settings))

    def dense(z):
        weights = torch.cat([regression.start[0, :hidden] + potential.factors[0] @ z, mean[hidden:]])

        def values(w):
            return regression.stencil.linear_part(
                lambda reading: regression.network.forward(
                    regression.network.layers(w[None]), reading.inputs, reading.streams
                )
            ).flatten()

        design = (torch.autograd.functional.jacobian(values, weights) * std)[:, hidden:]
        evidence = stats.multivariate_normal(values(weights), design @ design.T + torch.eye(len(design)))
        return -evidence.logpdf(regression.targets.flatten()) - stats.norm(mean, std).logpdf(weights)[:hidden].sum()

    z, direction = torch.tensor(0.5 * rng.standard_normal((2, 1, 2, hidden)))
    value = potential({"z": z.requires_grad_()})
    slope = (torch.autograd.grad(value, z)[0] * direction).sum()
    z = z.detach()
    change = float(value.detach() - potential({"z": 0 * z}))
    assert change == pytest.approx(sum(dense(chain) - dense(0 * chain) for chain in z[0]), rel=1e-6)
    ahead, behind = (potential({"z": z + step * direction}) for step in (1e-5, -1e-5))
    assert float(slope) == pytest.approx(float(ahead - behind) / 2e-5, rel=1e-5)
    fitted = network_part(potential.regression.stencil, regression.network, potential.weights(z, rng)[0])
    assert (fitted - regression.targets).abs().max() < 5


def test_hmc_mixes_and_matches_the_linearised_posterior_under_a_narrow_prior(first_stage, second_stage):
    posterior = second_stage("decay", "hmc", prior_std=1e-3, warmup=20, draws=100, tree_depth=3)
    (window,) = first_stage("decay").solution.windows
    (regression,) = regressions(first_stage("decay"), Hmc(), np.random.default_rng(0))
    prior = 1e-3 * regression.sizes[0]
    data, wanted = (
        window.stencil(points, window.value_terms).jacobian(window.network, window.weights)[0] * prior
        for points in (box_points(window, regression.targets.shape[-1], np.random.default_rng(0)), POINTS)
    )
    precision = data.T @ data / (0.01 * first_stage("decay").estimate.sizes[0]) ** 2 + torch.eye(len(prior))
    variance = (wanted @ precision.inverse() @ wanted.T).diagonal()
    np.testing.assert_allclose(posterior.marginals(POINTS).std[:, 0], variance.sqrt(), rtol=0.2)
    assert posterior.report.metrics["hmc/r_hat"] < 1.1
    assert posterior.report.metrics["hmc/effective_samples"] > 40
    assert not posterior.report.warnings


def test_hmc_says_when_its_chains_have_not_mixed(second_stage):
    assert "R-hat" in second_stage("windows", "hmc", warmup=1, draws=4, tree_depth=1).report.warnings[0]


def test_hmc_refuses_more_states_than_it_can_hold(first_stage, second_stage):
    first = first_stage("decay")
    many = replace(first, solution=replace(first.solution, windows=first.solution.windows * 1000))
    with pytest.raises(ucde.InputError, match="lower method.draws"):
        second_stage("decay", "hmc", first=many, draws=10_000)
