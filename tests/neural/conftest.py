from dataclasses import replace

import numpy as np
import pytest
import torch

from ucde.neural.enforcement import plan_enforcement
from ucde.neural.first_stage import train_first_stage
from ucde.neural.network import Network
from ucde.neural.window import whole_domain
from ucde.problems.build import build_problem
from ucde.settings.train import FirstStageSettings


def _problem(equations, conditions, domain, unknowns="u", **more):
    return build_problem(
        {"unknowns": unknowns, "domain": domain, "equations": equations, "conditions": conditions, **more}
    )


@pytest.fixture(scope="session")
def problem():
    return _problem


@pytest.fixture(scope="session")
def untrained():
    """A window with random weights."""

    def make(problem, transform="exp", seed=0):
        window = whole_domain(plan_enforcement(problem, transform))
        network = Network((len(problem.inputs) + len(window.ramps), 5, 4, len(problem.unknowns)))
        weights = torch.from_numpy(np.random.default_rng(seed).standard_normal(network.size))
        return replace(window, network=network, weights=weights)

    return make


@pytest.fixture(scope="session")
def trained():
    def train(problem, **settings):
        training = train_first_stage(problem, FirstStageSettings.of(settings), torch.device("cpu"))
        try:
            while True:
                next(training)
        except StopIteration as finished:
            return finished.value

    return train
