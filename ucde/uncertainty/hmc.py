"""Pyro's No-U-Turn sampler on all the weights, with the first stage's values as data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from pyro.infer import NUTS
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from torch import Tensor

from ucde.errors import InputError
from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.neural.sampling import unit_points
from ucde.posterior import Posterior
from ucde.settings.methods import Hmc
from ucde.settings.train import TrainSettings
from ucde.uncertainty.gaussian import linear_posterior
from ucde.uncertainty.misfit import Misfit
from ucde.uncertainty.regression import Regression, regressions, second_stream
from ucde.uncertainty.sampled import ChainPosterior
from ucde.uncertainty.second_stage import in_order

MIXED = 1.1  # the largest R-hat of chains that agree
CHECKED_POINTS = 64
MAX_VALUES = 2e8  # in the whitening matrices and the chains' states


class Potential:
    """-log posterior of z (windows, chains, weights), where w = start + F z and F Fᵀ is the linearised covariance.

    Windows and chains are independent, so the sampler moves them all as one state, at the cost of one batch.
    """

    def __init__(self, regression: Regression, settings: Hmc) -> None:
        rows = range(len(regression.windows))
        prior_mean, prior_std = regression.prior(settings)
        self.factors = torch.stack([_whitening(regression, row, prior_std[row]) for row in rows])
        self.start, self.prior_mean, self.prior_std = (t[:, None] for t in (regression.start, prior_mean, prior_std))
        self.misfit = Misfit(regression.take([row for row in rows for _ in range(settings.chains)]))

    def weights(self, z: Tensor) -> Tensor:
        return torch.baddbmm(self.start, z, self.factors.mT)

    def __call__(self, state: dict[str, Tensor]) -> Tensor:
        z = state["z"]
        with torch.no_grad():
            weights = self.weights(z)
            self.misfit.weights.copy_(weights.flatten(0, 1))
            residuals, standard = self.misfit.residuals(), (weights - self.prior_mean) / self.prior_std
            gradient = (self.misfit.backward(residuals)[0].view_as(z) + standard / self.prior_std) @ self.factors
            value = (residuals.square().sum() + standard.square().sum()) / 2
        return value + ((z - z.detach()) * gradient).sum()  # which hands that gradient to autograd


def _whitening(regression: Regression, row: int, prior_std: Tensor) -> Tensor:
    taps = tuple(replace(tap, inputs=tap.inputs[row], weights=tap.weights[row]) for tap in regression.stencil.taps)
    jacobian = replace(regression.stencil, taps=taps).jacobian(regression.network, regression.start[row]).flatten(0, 1)
    return linear_posterior(jacobian, jacobian[:, :0], prior_std)[1]


@contextmanager
def _own_randomness(device: torch.device, rng: np.random.Generator) -> Iterator[None]:
    """Pyro draws from torch's global generators, which are left as they were found."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.enable_grad():
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in gpus)):
            generator.manual_seed(int(rng.integers(2**63)))
        yield


def sample(regression: Regression, settings: Hmc, rng: np.random.Generator) -> Training[Tensor]:
    """As (windows, chains, draws, weights)."""
    potential, start = Potential(regression, settings), regression.start
    kernel = NUTS(potential_fn=potential, step_size=0.1, adapt_mass_matrix=False, max_tree_depth=settings.tree_depth)
    state = kernel.initial_params = {"z": start.new_zeros(len(start), settings.chains, start.shape[1])}
    with _own_randomness(start.device, rng):
        kernel.setup(settings.warmup)
    kept = []
    for transition in range(settings.warmup + settings.draws):
        with _own_randomness(start.device, rng):
            state = kernel.sample(state)
        if transition >= settings.warmup:
            kept.append(potential.weights(state["z"].detach()))
        yield {"step_size": float(kernel.step_size)}
    return torch.stack(kept, dim=2)


def _diagnose(posterior: ChainPosterior, chains: int, rng: np.random.Generator) -> None:
    """On the solution's values over the whole extent. Many weights give the same function, so theirs say little."""
    problem, report = posterior.problem, posterior.report
    (low, high), unit = np.transpose(problem.extent), unit_points(CHECKED_POINTS, len(problem.inputs), rng)
    points = low + (high - low) * unit[:, : len(low)]
    if problem.priors:
        points = np.hstack([points, posterior.solution.windows[0].focus.values(problem, unit[:, len(low) :])])
    values = posterior.every_function(points).reshape(chains, -1, len(points) * len(problem.unknowns))
    ranges = np.ptp(values, axis=(0, 1))
    moving = torch.from_numpy((values - values[0, 0])[..., ranges > 0] / ranges[ranges > 0])
    if not moving.numel():
        return
    r_hat = float(split_gelman_rubin(moving).max())
    report.metrics |= {"hmc/r_hat": r_hat, "hmc/effective_samples": float(effective_sample_size(moving).abs().min())}
    if not r_hat <= MIXED:
        report.warnings.append(
            f"the chains of hmc have not mixed (R-hat {r_hat:.2f}), so its band may be too narrow; "
            "raise method.draws or method.tree_depth, or lower method.prior_std"
        )


def fit(first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
    method, rng, states = settings.method, second_stream(settings.seed), dict[int, Tensor]()
    assert isinstance(method, Hmc)
    windows, size = len(first.solution.windows), first.solution.windows[0].network.size
    if windows * size * (size + method.chains * method.draws) > MAX_VALUES:
        raise InputError(
            f"method: hmc would hold more than {MAX_VALUES:.0e} numbers for {windows} networks of {size} weights; "
            "lower method.draws or method.chains, or use method=laplace"
        )
    for regression in regressions(first, method, rng):
        chains = yield from sample(regression, method, rng)
        states.update(zip(regression.windows, chains.flatten(1, 2)))
    posterior = ChainPosterior(first.solution, in_order(states))
    _diagnose(posterior, method.chains, rng)
    return posterior
