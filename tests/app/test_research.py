"""A researcher's own code, callbacks and the textbook procedure, through the command."""

import json
import re
from pathlib import Path

import pandas as pd
import yaml

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()


def test_the_manuals_network_and_method_sweep_and_predict(project):
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL):
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text(text)
    (project.path / "points.csv").write_text("t\n0\n1\n")
    words = "-m network=waves method=dropout method.rate=0.02,0.2 +method.epochs=200 figures=none hydra.sweep.dir=s"
    project.fork("train", *words.split())
    runs = pd.read_csv(project.path / "s/report/runs.csv").set_index("method.rate")
    assert runs.loc[0.02, "train/crps"] < runs.loc[0.2, "train/crps"]
    parameters = json.loads((project.path / "s/0/run.json").read_text())["parameters"]
    assert (parameters["method"], parameters["network"]) == ("dropout", "waves")
    assert project.fork("predict", "s/0", "points.csv").stdout.count("\n") == 3
    (project.path / "conf/method/dropout.yaml").unlink()
    assert "needs the method my_methods.Dropout" in project.fork("predict", "s/0", "points.csv", status=1).stderr


def test_a_run_resumes_from_the_checkpoint_in_its_folder(project):
    words = ["train", "network=mlp", "optimizer=adam", "figures=none"]
    project.fork(*words, "optimizer.epochs=100", "callbacks=[early_stopping,checkpoint]", "hydra.run.dir=a")
    project.fork(*words, "optimizer.epochs=130", "ckpt_path=a/checkpoints/last.ckpt", "hydra.run.dir=b")
    first, second = (json.loads((project.path / run / "curves.json").read_text())["stage1/loss"] for run in "ab")
    assert second[:100] == first and second[-1][0] == 129


def test_the_textbook_grid_sets_each_method_and_draws_methods_by_equations(project):
    words = "experiment=textbook_grid ode=exp_decay,duffing method=bbb,der seed=0 optimizer.epochs=20 method.steps=10"
    project.fork("train", *words.split(), "hydra.sweep.dir=s")
    configs = [yaml.safe_load(path.read_text()) for path in project.path.glob("s/*/config.yaml")]
    assert {(c["method"]["name"], c["method"]["start"], c["method"]["noise"]) for c in configs} == {
        ("bbb", "fresh", 0.01),
        ("der", "fresh", 0),
    }
    assert json.loads((project.path / "s/3/metrics.json").read_text())["flagged"] == 1
    assert (project.path / "s/report/methods_by_equations.png").exists()
