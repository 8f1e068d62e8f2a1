"""A researcher's own network and method, as the manual shows them."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ucde
from ucde.neural.models.builtin import mlp

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
T = np.linspace(0, 2, 41)
ROBIN = {
    "unknowns": "u",
    "domain": {"t": [0, 2]},
    "equations": ["u'' = u"],
    "conditions": ["u(0) = 1", "u'(2) + u(2) = 0"],
}
QUICK = {"tolerance": 1e-4}


@pytest.fixture
def manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    yield tmp_path
    for name in ("my_models", "my_methods"):
        sys.modules.pop(name, None)


class Random(nn.Module):
    def __init__(self, inputs, outputs, width=10):
        super().__init__()
        self.frequencies = torch.tensor(np.random.default_rng().normal(size=(inputs, width)), dtype=torch.float32)
        self.last = nn.Linear(width, outputs)

    def forward(self, points):
        return self.last(torch.sin(points @ self.frequencies + 1))


class Series(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(6, outputs))

    def forward(self, points):
        return torch.cat([points**n for n in range(1, 7)], dim=1) @ self.coefficients + self.coefficients[0]


def holds(posterior, truth, points=T):
    belief = posterior.marginals(posterior.as_points(points))
    error = np.abs(belief.mean[:, 0] - truth)
    assert (error <= 1.96 * belief.std[:, 0] + 1e-13).all()
    assert np.linalg.norm(belief.std) < 10 * np.linalg.norm(error)
    return error.max()


@pytest.mark.parametrize("network", ["mlp", "siren", "fourier", {"name": "mlp", "activation": "gelu"}], ids=str)
def test_a_built_in_network_meets_the_tolerance_and_reloads(network, tmp_path):
    posterior = ucde.train(ROBIN, network=network, **QUICK)
    assert holds(posterior, np.exp(-T)) < 3e-4
    posterior.save(tmp_path)
    assert ucde.load(tmp_path).predict(T).equals(posterior.predict(T))


@pytest.mark.parametrize("transform", ["exp", "polynomial", "penalty"])
@pytest.mark.parametrize("optimizer", [{"name": "adam", "epochs": 150}, {"name": "lbfgs", "epochs": 30}, {"epochs": 5}])
@pytest.mark.parametrize("network", [Series, "patches"])
def test_any_network_transform_and_optimiser_combine(network, transform, optimizer):
    posterior = ucde.train(ROBIN, network=network, transform=transform, optimizer=optimizer)
    assert holds(posterior, np.exp(-T)) < 0.3
    assert posterior.report.steps["stage1/loss"][-1] == optimizer["epochs"] - 1


def test_an_odes_band_takes_in_the_kinks_of_relu():
    posterior = ucde.train(ROBIN, network={"name": "mlp", "activation": "relu"}, optimizer={"epochs": 20})
    assert holds(posterior, np.exp(-T)) > 1e-3


@pytest.mark.parametrize(
    ("network", "optimizer"), [("relu", "gauss_newton"), ("sin", "adam"), (None, "adam"), (None, "lbfgs")]
)
def test_a_pdes_band_serves_any_network_and_optimiser(network, optimizer):
    network = {"name": "mlp", "activation": network, "width": 8} if network else "patches"
    posterior = ucde.train("heat", network=network, optimizer={"name": optimizer, "epochs": 10})
    t, x = np.random.default_rng(0).uniform(0, [1.5, 1], (300, 2)).T
    assert holds(posterior, np.exp(-0.4 * np.pi**2 * t) * np.sin(np.pi * x), np.c_[t, x]) > 1e-4


@pytest.mark.parametrize("method", ["bbb", "flipout", "nlm", "der", "laplace", "ensemble", "hmc"])
def test_every_method_serves_a_module(method, tmp_path):
    options = {"ensemble": {"members": 2}, "hmc": {"warmup": 4, "draws": 4, "tree_depth": 1}, "nlm": {}, "laplace": {}}
    network = {"name": "mlp", "activation": "silu", "width": 6, "depth": 1}
    posterior = ucde.train(
        ROBIN, network=network, method={"name": method, **options.get(method, {"steps": 30})}, **QUICK
    )
    posterior.save(tmp_path)
    table = ucde.load(tmp_path).predict(T)
    assert table.equals(posterior.predict(T))
    assert table["std"][0] == 0 and (table["std"][1:] > 0).all()
    assert np.abs(table["mean"] - np.exp(-T)).max() < 0.02


@pytest.mark.parametrize(
    ("method", "need"), [("nlm", "output is that of a torch.nn.Linear"), ("flipout", "Linear layers")]
)
def test_a_method_says_what_it_needs_before_any_training(method, need):
    with pytest.raises(ucde.InputError, match=need):
        ucde.train(ROBIN, network=Series, method=method, observer=pytest.fail)


def test_a_bad_fit_is_kept_and_flagged_with_a_band_that_holds():
    posterior = ucde.train("duffing", network=lambda inputs, outputs: nn.Linear(inputs, outputs), budget=2)
    assert posterior.report.metrics["flagged"] == 1
    assert "did not converge" in posterior.report.warnings[0]
    table, truth = posterior.predict(3 * T), ucde.solve("duffing").predict(3 * T)["mean"]
    assert truth.between(table["lower"], table["upper"]).all()


def test_a_saved_network_is_rebuilt_only_if_the_user_offers_it(tmp_path):
    posterior = ucde.train("exp_decay", network=partial(Random, width=12), **QUICK)
    posterior.save(tmp_path)
    with pytest.raises(ucde.InputError, match="needs the network .*Random.*never causes an import"):
        ucde.load(tmp_path)
    assert ucde.load(tmp_path, using=[Random]).predict(T).equals(posterior.predict(T))


def test_a_saved_run_imports_nothing_that_the_user_does_not_name(manual):
    network = {"_target_": "my_models.Waves", "width": 8}
    ucde.train("exp_decay", network=network, method={"_target_": "my_methods.Dropout", "epochs": 5}, **QUICK).save(
        "run"
    )
    for name, module in (("network/waves", "my_models"), ("method/dropout", "my_methods")):
        path = manual / "conf" / f"{name}.yaml"
        (manual / "conf" / "ode").mkdir(exist_ok=True)
        aside = path.rename(manual / "conf" / "ode" / "shared.yaml")
        del sys.modules[module]
        with pytest.raises(ucde.InputError, match=f"needs the {name.split('/')[0]} {module}"):
            ucde.load("run")
        assert module not in sys.modules
        aside.rename(path)
        assert ucde.load("run").predict(T)["std"].max() > 0


def test_a_network_that_was_edited_since_is_refused(manual, monkeypatch):
    ucde.train("exp_decay", network={"_target_": "my_models.Waves"}, **QUICK).save("run")
    monkeypatch.setattr(sys.modules["my_models"].Waves, "forward", lambda self, x: self.last(self.first(x).cos()))
    with pytest.raises(ucde.InputError, match="no longer computes"):
        ucde.load("run")


@pytest.mark.parametrize("problem", [ROBIN, "exp_decay"], ids=["robin", "initial"])
def test_the_manuals_dropout_trains_and_reloads(manual, problem):
    method = {"_target_": "my_methods.Dropout", "rate": 0.02, "epochs": 400}
    posterior = ucde.train(problem, method=method)
    table = posterior.predict(T)
    assert table["std"][0] == 0 and 0 < table["std"][1:].max() < 0.1
    assert np.abs(table["mean"] - np.exp(-T)).max() < 0.03
    posterior.save("run")
    assert ucde.load("run").predict(T).equals(table)
    assert ucde.train(problem, method=method).predict(T).equals(table)


def test_the_textbook_transform_is_in_the_users_own_time():
    def constant(inputs, outputs):
        module = mlp(inputs, outputs, 2, 1, "tanh")
        nn.init.zeros_(module[-1].weight), nn.init.constant_(module[-1].bias, 0.5)
        return module

    problem = {"unknowns": "u", "domain": {"t": [3, 9]}, "equations": ["u' = -u"], "conditions": ["u(3) = 7"]}
    optimizer = {"name": "adam", "epochs": 1, "learning_rate": 1e-300}
    posterior = ucde.train(problem, network=constant, scaling=False, optimizer=optimizer)
    assert posterior.predict(3 + T)["mean"].to_numpy() == pytest.approx(7 + 0.5 * (1 - np.exp(-T)), abs=1e-13)


@pytest.mark.parametrize("name", ["bbb", "flipout", "der"])
def test_a_fresh_start_is_far_from_the_answer_and_trains_towards_it(name):
    def error(steps):
        options = {"noise": 0} if name == "der" else {"prior_mean": "zero"}
        method = {"name": name, "start": "fresh", "steps": steps, "learning_rate": 0.02, **options}
        posterior = ucde.train("exp_decay", network={"name": "mlp", "width": 8}, scaling=False, method=method, **QUICK)
        return np.abs(posterior.predict(T)["mean"] - np.exp(-T)).max()

    assert error(600) < 0.02 < 0.2 < error(1)
