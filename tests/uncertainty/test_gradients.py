import numpy as np
import pytest
import torch

from ucde.settings.methods import Bbb
from ucde.uncertainty.bbb import SharedDraw
from ucde.uncertainty.flipout import FlippedDraws
from ucde.uncertainty.regression import network_part, regressions
from ucde.uncertainty.variational import MeanField


def test_windows_that_read_the_network_alike_are_one_batch(first_stage):
    (regression,) = regressions(first_stage("windows"), Bbb(), np.random.default_rng(0))
    assert regression.windows == list(range(len(first_stage("windows").solution.windows)))


@pytest.mark.parametrize("kind", ["windows", "tied", "robin", "periodic", "heat"])
@pytest.mark.parametrize("method", [SharedDraw, FlippedDraws])
def test_gradients_are_those_of_one_whole_network_per_point(first_stage, method, kind):
    rng = np.random.default_rng(0)
    regression = next(regressions(first_stage(kind), Bbb(points=4), rng))
    network, estimator = regression.network, method(regression)
    estimator.refresh(rng)
    mean = regression.start.clone().requires_grad_()
    perturbation = torch.tensor(0.01 * rng.standard_normal(mean.shape), requires_grad=True)
    columns = []
    for point in range(4):
        signs = torch.ones_like(regression.start)
        for (matrix, bias), (before, after) in zip(
            network.layers(signs), estimator.misfit.flip.signs if estimator.misfit.flip else []
        ):
            matrix.copy_(before[:, :, point].mT * after[:, :, point])
            bias.copy_(after[:, :, point])
        layers = network.layers(mean + signs * perturbation)
        values = regression.stencil.linear_part(lambda tap, at=layers: network.forward(at, tap.inputs, tap.streams))
        columns.append(values[..., point])
    expected = torch.stack(columns, dim=-1) - regression.targets
    by_both = torch.stack(torch.autograd.grad(expected.square().sum() / 2, [mean, perturbation]))
    residuals, gradients = estimator(mean.detach(), perturbation.detach())
    torch.testing.assert_close(residuals, expected.detach())
    torch.testing.assert_close(gradients, by_both)


@pytest.mark.parametrize("kind", ["decay", "robin", "heat"])
def test_the_quick_pass_for_drawing_is_the_first_stages_network(first_stage, kind):
    (window,) = first_stage(kind).solution.windows
    points = np.random.default_rng(0).uniform(-3, 3, (20, len(window.origin)))
    stencil = window.stencil(points, window.value_terms)
    values = stencil.offset + network_part(stencil, window.network, window.weights)
    np.testing.assert_allclose(values, window.evaluate(points, window.value_terms), rtol=1e-9, atol=1e-10)


def test_flipout_has_the_same_mean_gradient_as_bbb_and_far_less_variance(first_stage):
    def gradients(method):
        rng = np.random.default_rng(0)
        (regression,) = regressions(first_stage("decay"), Bbb(), rng)
        family = MeanField(method(regression), Bbb(), rng)
        family.mu += 0.5
        for _ in range(400):
            family.estimator.refresh(rng)
            yield family.gradient(torch.tensor(rng.standard_normal(family.mu.shape)))[1][:, 0].numpy()

    shared, flipped = (np.array(list(gradients(method))) for method in (SharedDraw, FlippedDraws))
    assert (flipped.var(axis=0).sum(axis=-1) < shared.var(axis=0).sum(axis=-1) / 2).all()
    assert (np.abs(shared.mean(axis=0) - flipped.mean(axis=0)) < 5 * (shared - flipped).std(axis=0) / 20).all()
