"""A training step and 1,000 draws of bbb and flipout, beside bayesian-torch. Run it with .venv-bench/bin/python.

Both have the same network, enforced output, points, summed KL and fused Adam, in float64 on one thread. The peer draws
through its reparameterised layers for both methods: they are its faster ones, and a Flipout pass is not one function.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from bayesian_torch.layers import LinearFlipout, LinearReparameterization
from torch import Tensor

from ucde.neural.optimizers.descent import finish
from ucde.neural.training import FirstStage, train_first_stage
from ucde.neural.window import Window
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.settings.methods import Bbb
from ucde.settings.train import FirstStageSettings
from ucde.uncertainty.bbb import SharedDraw
from ucde.uncertainty.flipout import FlippedDraws
from ucde.uncertainty.regression import Regression, regressions
from ucde.uncertainty.variational import MeanField, VariationalPosterior

CASES = {"exp_decay": {}, "lotka_volterra": {}, "heat": {"network": {"width": 16, "depth": 2}, "tolerance": 1e-3}}
METHODS = {"bbb": (SharedDraw, LinearReparameterization), "flipout": (FlippedDraws, LinearFlipout)}
DRAWS, POINTS, REPEATS = 1000, 200, 7


class Peer(torch.nn.Module):
    def __init__(self, kind: type, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(kind(*pair) for pair in pairwise(sizes)).double()

    def forward(self, values: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            values = torch.tanh(layer(values, return_kl=False))
        return self.layers[-1](values, return_kl=False)

    def divergence(self) -> Tensor:
        """Its layers average over their weights."""
        return sum(layer.kl_loss() * layer.mu_weight.numel() for layer in self.layers)


def peer_steps(kind: type, regression: Regression) -> Callable[[], None]:
    (reading,), model = regression.stencil.readings, Peer(kind, regression.network.sizes)
    inputs, multiplier, targets = reading.inputs[0, 0], reading.weights[0].T, regression.targets[0].T
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def steps() -> None:
        for _ in range(MeanField.stride):
            optimizer.zero_grad()
            ((multiplier * model(inputs) - targets).square().sum() / 2 + model.divergence()).backward()
            optimizer.step()

    return steps


def peer_draws(window: Window, points: np.ndarray) -> Callable[[], object]:
    model, stencil = Peer(LinearReparameterization, window.network.sizes), window.stencil(points, window.value_terms)
    inputs, multiplier = stencil.readings[0].inputs[0], stencil.readings[0].weights.T
    return torch.inference_mode()(
        lambda: stencil.offset.T + multiplier * torch.stack([model(inputs) for _ in range(DRAWS)])
    )


def first_stage(name: str, settings: dict) -> FirstStage:
    chosen = FirstStageSettings.of(settings)
    first = finish(train_first_stage(build_problem(find_source(name)), chosen, torch.device("cpu")))
    return replace(first, solution=replace(first.solution, windows=first.solution.windows[:1]))


def least_seconds(*jobs: Callable[[], object]) -> np.ndarray:
    """The jobs take turns, so that a busy spell slows them alike."""
    seconds = np.empty((REPEATS, len(jobs)))
    for repeat, column in np.ndindex(seconds.shape):
        began = time.process_time()
        jobs[column]()
        seconds[repeat, column] = time.process_time() - began
    return seconds.min(axis=0)


def compare(name: str, first: FirstStage, method: str) -> None:
    (estimator, kind), (window,), rng = METHODS[method], first.solution.windows, np.random.default_rng(0)
    (regression,) = regressions(first, Bbb(), rng)
    family = MeanField(estimator(regression), Bbb(), rng)
    step = (
        least_seconds(lambda: family.advance(family.optimizer, family.stride), peer_steps(kind, regression))
        / MeanField.stride
    )
    posterior = VariationalPosterior(first.solution, list(family.moments()), DRAWS, 0)
    points = rng.uniform(*np.transpose(window.problem.extent), (POINTS, len(window.origin)))
    draws = least_seconds(lambda: posterior.draws(points, DRAWS, 0), peer_draws(window, points))
    network = "-".join(map(str, window.network.sizes))
    for work, (ours, theirs) in {
        f"a step on {regression.targets.shape[-1]} points": step,
        f"{DRAWS:,} draws at {POINTS} points": draws,
    }.items():
        print(
            f"| {name}, {network} | {method} | {work} | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {theirs / ours:.1f} |"
        )


def main() -> None:
    print("| Network | Method | Work | ucde (ms) | bayesian-torch (ms) | Times faster |\n|---|---|---|---|---|---|")
    for name, settings in CASES.items():
        first = first_stage(name, settings)
        for method in METHODS:
            compare(name, first, method)


if __name__ == "__main__":
    main()
