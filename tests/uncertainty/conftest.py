from functools import cache

import pytest
import torch

from ucde.neural.optimizers.descent import finish
from ucde.neural.training import train_first_stage
from ucde.posterior import Posterior
from ucde.problems.build import build_problem
from ucde.settings.train import FirstStageSettings, TrainSettings
from ucde.uncertainty.method import method_of

TIME, SQUARE = {"t": [0, 2]}, {"t": [0, 1], "x": [0, 1]}
LOOSE = {"tolerance": 1e-3}
SMALL = {"tolerance": 1e-2, "network": {"width": 8}}


def _kind(unknowns, domain, equations, conditions, settings=None, **more):
    source = {"unknowns": unknowns.split(), "domain": domain, "equations": equations, "conditions": conditions}
    return source | more, settings or {}


# Steps in the forcing, even of no consequence, end a window: joins then do not depend on how training goes.
JOINS = "1e-3*(heaviside(t - 0.5) - heaviside(t - 1.2))"
KINDS = {
    "decay": _kind("u", TIME, ["u' = -u"], ["u(0) = 1"], extrapolate={"t": [0, 4]}),
    "windows": _kind("u", TIME, [f"u'' + 4*u = {JOINS}"], ["u(0) = 1", "u'(0) = 0"]),
    "both_ways": _kind("u", {"t": [-1, 2]}, [f"u' = -u + {JOINS}"], ["u(0) = 1"], {"transform": "penalty"}),
    "tied": _kind("u v", TIME, [f"u' = v + {JOINS}", "v' = -u"], ["u(0) + v(0) = 1", "u(0) - v(0) = 3"]),
    "at_rest": _kind("u v", TIME, ["u' = -u", "v' = -v"], ["u(0) = 1e-9", "v(0) = 0"]),
    "robin": _kind("u", TIME, ["u'' = u - t"], ["u(0) = 1", "u'(2) + 2*u(2) = 1"]),
    "periodic": _kind("u", TIME, ["u'' = u + cos(pi*t)"], ["u(0) = u(2)", "u'(0) = u'(2)"]),
    "heat": _kind("u", SQUARE, ["u_t = u_xx/9"], ["u(t=0) = cos(pi*x/2)", "u_x(x=0) = 0", "u(x=1) = 0"], SMALL),
    "patches": _kind("u", SQUARE, ["u_t = u_xx/99"], ["u(t=0) = cos(7.5*pi*x)", "u_x(x=0) = 0", "u(x=1) = 0"], LOOSE),
    "bundle": _kind(
        "u", TIME, [f"u' = -k*u + {JOINS}"], ["u(0) = 1"], SMALL, parameters={"k": {"mean": 1, "std": 0.1}}
    ),
}


@pytest.fixture(scope="session")
def first_stage():
    @cache
    def train(kind):
        source, settings = KINDS[kind]
        return finish(train_first_stage(build_problem(source), FirstStageSettings.of(settings), torch.device("cpu")))

    return train


@pytest.fixture(scope="session")
def second_stage(first_stage):
    def fit(kind, name, seed=0, first=None, **options):
        settings = TrainSettings.of({**KINDS[kind][1], "seed": seed, "method": {"name": name, **options}})
        fitted = method_of(settings.method).fit(first or first_stage(kind), settings)
        return fitted if isinstance(fitted, Posterior) else finish(fitted)

    return fit
