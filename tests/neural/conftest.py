from dataclasses import replace

import numpy as np
import pytest
import torch

from ucde import SolveError
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.optimizers.descent import finish
from ucde.neural.training import train_first_stage
from ucde.neural.transforms.enforcement import plan_enforcement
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
        network = TanhNetwork((len(problem.inputs) + len(window.ramps), 5, 4, len(problem.unknowns)))
        weights = torch.from_numpy(np.random.default_rng(seed).standard_normal(network.size))
        return replace(window, network=network, weights=weights)

    return make


@pytest.fixture(scope="session")
def trained():
    def train(problem, **settings):
        first = finish(train_first_stage(problem, FirstStageSettings.of(settings), torch.device("cpu")))
        if first.failure:
            raise SolveError(first.failure)
        return first

    return train
