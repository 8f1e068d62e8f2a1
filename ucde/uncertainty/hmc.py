"""Pyro's No-U-Turn sampler on all the weights, with the first stage's values as data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pyro.infer import NUTS
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from torch import Tensor
from torch.nn.functional import pad

from ucde.errors import InputError
from ucde.neural.domain.sampling import unit_points
from ucde.neural.models.network import Network
from ucde.neural.optimizers.descent import Training
from ucde.neural.randomness import seeded
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Hmc
from ucde.settings.train import TrainSettings
from ucde.uncertainty.gaussian import linear_posterior
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.method import Method
from ucde.uncertainty.regression import Regression, regressions, second_stream
from ucde.uncertainty.sampled import ChainPosterior
from ucde.uncertainty.second_stage import in_order

MIXED = 1.1  # the largest R-hat of chains that agree
CHECKED_POINTS = 64
MAX_VALUES = 2e8  # in the whitening matrices and the chains' states


class Potential:
    """-log posterior of the hidden weights h, with the last layer v integrated out.

    All weights together lie on a thin, curved sheet that a sampler crawls along. But given h the model is linear, with
    design A(h), so v ~ N(v̂, Σ) exactly, and what remains is smooth:

        U(h) = ½ |A v̂ - y|² - log prior(h, v̂) - ½ log det Σ,    ∂U/∂A = (A v̂ - y) v̂ᵀ + A Σ.

    The sampler moves z, where h = start + F z and F Fᵀ is h's covariance in the network linearised at the start.
    Windows and chains are independent, so they are one state (windows, chains, weights) and cost one batch.
    """

    def __init__(self, regression: Regression, layer: LastLayer, settings: Hmc) -> None:
        rows, self.layer = range(len(regression.windows)), layer
        self.hidden = regression.network.size - regression.network.counts[-1]
        stds = regression.prior(settings)[1]
        self.factors = torch.stack([_whitening(regression, row, stds[row], self.hidden) for row in rows])
        self.regression = regression.take([row for row in rows for _ in range(settings.chains)])
        self.prior_mean, self.prior_std = self.regression.prior(settings)
        self.last_mean, self.last_std = layer.blocks(self.prior_mean)[..., None], layer.blocks(self.prior_std)
        self.targets = layer.rows(self.regression.targets[..., None])

    def _given(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """h, A, v̂ and a factor of Σ."""
        weights = self.regression.start + pad((z @ self.factors.mT).flatten(0, 1), (0, self.layer.network.counts[-1]))
        rows = self.layer.rows(self.layer.design(self.regression.stencil, weights))
        with torch.no_grad():
            shift, factor = linear_posterior(rows, self.targets - rows @ self.last_mean, self.last_std)
        return weights[:, : self.hidden], rows, self.last_mean + shift, factor

    def __call__(self, state: dict[str, Tensor]) -> Tensor:
        hidden, rows, best, factor = self._given(state["z"])
        with torch.no_grad():
            residuals, standard = rows @ best - self.targets, (best - self.last_mean)[..., 0] / self.last_std
            volume = factor.diagonal(dim1=-2, dim2=-1).abs().log().sum()
            value = (residuals.square().sum() + standard.square().sum()) / 2 - volume
            by_rows = residuals * best.mT + rows @ factor @ factor.mT
        prior = ((hidden - self.prior_mean[:, : self.hidden]) / self.prior_std[:, : self.hidden]).square().sum() / 2
        return prior + value + ((rows - rows.detach()) * by_rows).sum()  # the last term is zero, with that gradient

    @torch.no_grad()
    def weights(self, z: Tensor, rng: np.random.Generator) -> Tensor:
        """All of them, with the last layer drawn given the others."""
        hidden, _, best, factor = self._given(z)
        last = best + factor @ best.new_tensor(rng.standard_normal(best.shape))
        return torch.cat([hidden, self.layer.flat(last[..., 0])], dim=-1).unflatten(0, z.shape[:2])


def _whitening(regression: Regression, row: int, prior_std: Tensor, hidden: int) -> Tensor:
    """The factor is upper triangular, so with the hidden weights last its corner is that of their marginal."""
    readings = tuple(
        replace(reading, inputs=reading.inputs[row], weights=reading.weights[row])
        for reading in regression.stencil.readings
    )
    jacobian = (
        replace(regression.stencil, readings=readings).jacobian(regression.network, regression.start[row]).flatten(0, 1)
    )
    factor = linear_posterior(jacobian.roll(-hidden, 1), jacobian[:, :0], prior_std.roll(-hidden))[1]
    return factor[-hidden:, -hidden:]


@contextmanager
def _own_randomness(device: torch.device, rng: np.random.Generator) -> Iterator[None]:
    with seeded(int(rng.integers(2**63)), device), torch.enable_grad():
        yield


def sample(regression: Regression, layer: LastLayer, settings: Hmc, rng: np.random.Generator) -> Training[Tensor]:
    """As (windows, chains, draws, weights)."""
    potential, start = Potential(regression, layer, settings), regression.start
    kernel = NUTS(potential_fn=potential, step_size=0.1, adapt_mass_matrix=False, max_tree_depth=settings.tree_depth)
    state = kernel.initial_params = {"z": start.new_zeros(len(start), settings.chains, potential.hidden)}
    with _own_randomness(start.device, rng):
        kernel.setup(settings.warmup)
    kept = []
    for transition in range(settings.warmup + settings.draws):
        with _own_randomness(start.device, rng):
            state = kernel.sample(state)
        if transition >= settings.warmup:
            kept.append(potential.weights(state["z"], rng))
        yield {"step_size": float(kernel.step_size)}
    return torch.stack(kept, dim=2)


def _diagnose(posterior: ChainPosterior, chains: int, rng: np.random.Generator) -> None:
    """On the solution's values over the whole extent. Many weights give the same function, so theirs say little."""
    problem, report = posterior.problem, posterior.report
    (low, high), unit = np.transpose(problem.extent), unit_points(CHECKED_POINTS, len(problem.inputs), rng)
    points = low + (high - low) * unit[:, : len(low)]
    if problem.priors:
        points = np.hstack([points, posterior.solution.focus.values(problem, unit[:, len(low) :])])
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


class HmcMethod(Method):
    posterior = ChainPosterior

    def __init__(self, **options: Any) -> None:
        self.options = Hmc.of(options)

    def check(self, network: Network) -> None:
        network.require_linear_output("method: hmc")

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        method, rng, states = self.options, second_stream(settings.seed), dict[int, Tensor]()
        windows, size = len(first.solution.windows), first.solution.windows[0].network.size
        if windows * size * (size + method.chains * method.draws) > MAX_VALUES:
            raise InputError(
                f"method: hmc would hold more than {MAX_VALUES:.0e} numbers for {windows} networks of {size} weights; "
                "lower method.draws or method.chains, or use method=laplace"
            )
        for regression in regressions(first, method, rng):
            chains = yield from sample(regression, LastLayer.of(first.solution.windows[0]), method, rng)
            states.update(zip(regression.windows, chains.flatten(1, 2)))
        posterior = ChainPosterior(first.solution, in_order(states))
        _diagnose(posterior, method.chains, rng)
        return posterior
