import io
import re

import numpy as np
import pandas as pd
import pytest
import yaml

import ucde
from ucde.app.folders import Folder
from ucde.app.outcome import Outcome

DECAY = "unknowns: [u]\ndomain: {t: [0, 2]}\nparameters: {k: 1}\nequations: [u' = -k*u]\nconditions: [u(0) = 3]\n"


def test_a_run_is_saved_scored_logged_and_predicted_from(project):
    done = project.run("train", "method=nlm", "ode=exp_decay", "ode.parameters.k=2", "hydra.run.dir=run")
    assert "u' = -k*u" in done.stdout and "k = 2" in done.stdout and "Saved in run" in done.stdout
    assert done.stderr == ""

    metrics, table = project.read("run/metrics.json"), pd.read_csv(project.path / "run/predictions.csv")
    assert list(table) == ["t", "unknown", "mean", "std", "lower", "upper", "region", "reference"]
    np.testing.assert_allclose(table["reference"], np.exp(-2 * table["t"]), rtol=1e-12)
    inside = table[table["region"] == "train"]
    assert inside["t"].max() == 2 < table["t"].max()
    error = np.linalg.norm(inside["mean"] - inside["reference"]) / np.linalg.norm(inside["reference"])
    assert metrics["train/rel_l2"] == pytest.approx(error)
    assert metrics["stage1/rel_l2"] < 1e-5 and {"time/stage1", "time/stage2", "extrapolation/nll"} <= set(metrics)

    assert project.statuses() == [("nlm exp_decay", "FINISHED")]
    assert dict(project.query("SELECT key, value FROM latest_metrics")).items() >= metrics.items()
    assert project.query("SELECT max(step) FROM metrics")[0][0] > 1
    parameters = dict(project.query("SELECT key, value FROM params"))
    assert parameters.items() >= {"method": "nlm", "problem": "exp_decay", "ode.parameters.k": "2"}.items()
    for root in ("run", "outputs/mlflow_artifacts/*/*/artifacts"):
        assert {path.stem for path in project.path.glob(f"{root}/figures/*")} == {
            "solution",
            "error",
            "calibration",
            "losses",
        }

    project.write("points.csv", "\ufeffnote;t\r\na;1,75\r\nb;0,1\r\n")
    printed = project.run("predict", project.read("run/run.json")["mlflow_run_id"], "points.csv").stdout
    expected = ucde.load(project.path / "run").predict([1.75, 0.1])
    read_back = pd.read_csv(io.StringIO(printed))
    pd.testing.assert_frame_equal(read_back, expected, check_exact=True, check_dtype=False)


def test_a_users_file_wins_over_a_built_in_and_a_finished_run_is_kept(project):
    project.write("conf/ode/duffing.yml", DECAY)
    project.write("conf/ode/broken.yaml", "{{{")
    project.run("solve", "ode=duffing", "hydra.run.dir=run", "figures=pdf")
    table = pd.read_csv(project.path / "run/predictions.csv")
    np.testing.assert_allclose(table["reference"], 3 * np.exp(-table["t"]), rtol=1e-11)
    assert (project.path / "run/figures/solution.pdf").exists()

    before = project.read("run/metrics.json")
    assert "already holds results" in project.refused("solve", "hydra.run.dir=run")
    assert project.read("run/metrics.json") == before
    project.write("points.csv", "x\n1\n")
    assert "no header line names t" in project.refused("predict", "run", "points.csv")


def test_exact_is_dropped_when_an_override_outdates_it(project):
    project.write("conf/ode/mine.yaml", DECAY + "exact: {u: 3*exp(-t)}\n")
    done = project.run("solve", "ode=mine", "ode.parameters.k=2", "hydra.run.dir=run", "figures=[]")
    assert "`exact` is not used" in done.stderr
    assert project.read("run/metrics.json")["train/rel_l2"] < 1e-5


def test_a_failed_integrand_keeps_its_evaluations(project):
    project.write("conf/integral/mine.yaml", "domain: {x: [0, 1]}\nintegrand: sqrt(0.9 - x)\n")
    assert len(project.refused("integrate", "integral=mine", "hydra.run.dir=run").splitlines()) == 1
    assert len(pd.read_csv(project.path / "run/evaluations.csv")) > 0
    assert not (project.path / "run/metrics.json").exists()
    assert project.statuses() == [("bq mine", "FAILED")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sed=1", "did you mean 'seed'"),
        ("+typo=1", "unknown setting 'typo'"),
        ("seed=abc", "seed: .*integer"),
        ("seed=1,2", "add -m"),
        ("method=flipot", "did you mean 'flipout'"),
        ("ode=duffing pde=heat", "one problem"),
        ("ode.parameters.q=1", "no 'ode.parameters.q'"),
        ("ode.conditions=[u(0)=2]", "cannot read"),
        ("-m seed=1,2 +typo=1", "unknown setting 'typo'"),
        ("-m method=bbb,residual method.steps=5 seed=a", "'method.steps' for method=residual"),
        ("seed=1,2 -m --cfg job", "leave out -m"),
    ],
)
def test_bad_settings_get_one_line_and_leave_nothing(project, words, message):
    (line,) = project.refused("train", *words.split()).splitlines()
    assert re.search(message, line)
    assert not [path for path in project.path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "text",
    [
        "# @package _global_\nhydra: {callbacks: {a: {_target_: pathlib.Path.touch, _args_: [executed]}}}\n",
        "defaults: [/experiment: compare_methods]\n",
        "guess: {u: '${oc.env:HOME}'}\n",
    ],
)
def test_hydra_obeys_nothing_in_a_problem_file(project, text):
    project.write("conf/ode/mine.yaml", text + DECAY)
    (line,) = project.refused("solve", "ode=mine").splitlines()
    assert any(word in line for word in ("'hydra'", "'defaults'", "${"))
    assert not (project.path / "executed").exists()


def test_the_config_shows_defaults_and_loads_no_numerical_library(project):
    done = project.run("train", "method=bbb", "pde=heat", "--cfg", "job", PYTHONPROFILEIMPORTTIME="1")
    config = yaml.safe_load(done.stdout)
    assert config["method"]["noise"] == 0.01 and config["ode"] is None and list(config["pde"]["domain"]) == ["t", "x"]
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "omegaconf" in imported and not imported & {"numpy", "torch", "mlflow"}


def test_completion_knows_a_jobs_groups(project):
    assert project.run("-sc", "query=bash", COMP_LINE="ucde train method=fl").stdout.strip() == "method=flipout"


def test_infinite_metrics_stay_valid_json(project):
    Folder(project.path).write_metrics({"nll": np.inf, "undefined": np.nan, "count": 3})
    assert set(project.read("metrics.json")) == {"nll", "count"}
    assert Folder(project.path).metrics() == {"nll": np.inf, "count": 3}


def test_a_failed_figure_is_only_a_warning(tmp_path):
    outcome = Outcome(tmp_path, ["png"], {}, [])
    outcome.draw(lambda: 1 / 0)
    assert "ZeroDivisionError" in outcome.warnings[0]


def test_a_run_says_so_if_its_reference_leaves_the_band(project):
    project.write("conf/ode/decay.yaml", DECAY + "exact: 3*exp(-1.01*t)\n")
    done = project.run("solve", "ode=decay", "figures=[]", "hydra.run.dir=run")
    (warning,) = project.read("run/run.json")["warnings"]
    assert "the reference lies outside the band of u" in warning
    assert warning in done.stderr
