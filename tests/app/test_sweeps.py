import pandas as pd
import pytest
import yaml

GROWTH = "unknowns: [u]\ndomain: {t: [0, 2]}\nparameters: {k: 0.1}\nequations: [u' = k*u^2]\nconditions: [u(0) = 1]\n"
QUICK = ("integrate", "-m", "rule=mc", "figures=[]", "hydra.sweep.dir=sweep")


def test_a_sweep_is_one_parent_with_a_report_and_shares_its_first_stage(project):
    project.run("train", "method=nlm,residual", "-m", "ode.parameters.k=1,2", "hydra.sweep.dir=sweep")
    names = ["nlm k=1", "nlm k=2", "residual k=1", "residual k=2", "sweep over method, k"]
    assert project.statuses() == [(name, "FINISHED") for name in names]
    parent = project.read("sweep/sweep.json")["mlflow_run_id"]
    assert project.query("SELECT value FROM tags WHERE key = 'mlflow.parentRunId'") == [(parent,)] * 4
    files = {"summary.csv", "summary.md", "runs.csv", "bands_exp_decay.png", "against_ode.parameters.k.png"}
    for root in ("sweep/report", f"outputs/mlflow_artifacts/0/{parent}/artifacts"):
        assert {path.name for path in (project.path / root).iterdir()} == files
    assert pd.read_csv(project.path / "sweep/report/summary.csv")["extrapolation/crps"].is_monotonic_increasing
    errors = [project.read(f"sweep/{job}/metrics.json")["stage1/rel_l2"] for job in range(4)]
    assert errors[:2] == errors[2:] and errors[0] != errors[1]
    assert len(list(project.path.glob("outputs/.first_stages/**/*.npz"))) == 2

    shown = project.run("report", "--where", "ode.parameters.k=2.0", "--sort", "train/rel_l2", "--figures").stdout
    assert shown.index("residual") < shown.index("nlm")
    assert list(pd.read_csv(project.path / "outputs/report/runs.csv")["name"]) == ["nlm k=2", "residual k=2"]


def test_a_job_that_diverges_fails_alone_and_an_edited_problem_is_run_anew(project):
    project.write("conf/ode/growth.yaml", GROWTH)
    words = ("solve", "-m", "ode=growth", "ode.parameters.k=1,0.1", "figures=[]", "hydra.sweep.dir=sweep")
    lines = project.refused(*words).splitlines()
    cause = project.read("sweep/0/run.json")["error"]
    assert lines[0] == f"[1/2] k=1: failed: {cause}" and "1 of 2 jobs failed" in lines[-1]
    assert project.statuses() == [("k=0.1", "FINISHED"), ("k=1", "FAILED"), ("sweep over k", "FAILED")]
    assert (cause,) in project.query("SELECT value FROM tags WHERE key = 'error'")

    first = project.read("sweep/1/metrics.json")
    project.write("conf/ode/growth.yaml", GROWTH.replace("u(0) = 1", "u(0) = -1"))
    project.run("resume")
    assert project.read("sweep/1/metrics.json") == first
    assert list(pd.read_csv(project.path / "sweep/report/runs.csv")["folder"]) == ["sweep/0", "sweep/1.2"]
    assert "another sweep" in project.refused(*words, "seed=1,2")


def test_joblib_divides_the_cores_among_its_workers(project):
    hook = "import os, pathlib\npathlib.Path(f'{os.getpid()}.threads').write_text(os.getenv('OMP_NUM_THREADS', ''))\n"
    project.write("sitecustomize.py", hook)
    environment = {"OMP_NUM_THREADS": None, "LOKY_MAX_CPU_COUNT": "2", "PYTHONPATH": str(project.path)}
    project.run(*QUICK, "seed=0,1,2", "launcher=joblib", "hydra.launcher.n_jobs=2", **environment)
    assert [path.read_text() for path in project.path.glob("*.threads")].count("1") == 2
    assert [status for _, status in project.statuses()] == ["FINISHED"] * 4
    assert pd.read_csv(project.path / "sweep/report/summary.csv")["runs"].tolist() == [3]


def test_submitit_jobs_log_to_a_tracking_server(project, proxy, stored):
    project.write("conf/integral/2024.yaml", "domain: {x: [0, 1]}\nparameters: {ω: 1}\nintegrand: sin(ω*x)\n")
    project.run(*QUICK, "integral=2024", "integral.parameters.ω=1,2", "hydra/launcher=submitit_local")
    runs = stored("server")
    assert [run.status for run in runs.values()] == ["FINISHED"] * 3
    assert "metrics.json" in runs["ω=1"].files and runs["ω=2"].params["integral.parameters.ω"] == "2"
    assert not (project.path / "outputs/mlflow.db").exists()


def test_optuna_minimises_the_chosen_metric(project):
    search = ("sweeper=optuna", "budget=range(200,2000)", "objective=integral/std", "hydra.sweeper.n_trials=4")
    project.run(*QUICK, *search)
    best = yaml.safe_load((project.path / "sweep/optimization_results.yaml").read_text())
    summary = pd.read_csv(project.path / "sweep/report/summary.csv")
    assert best["best_value"] == pytest.approx(summary["integral/std"].min())
    assert best["best_params"] == {"budget": summary["budget"][0]}


def test_the_slurm_launcher_gives_each_job_its_cores(project):
    words = ("launcher=slurm", "hydra.launcher.cpus_per_task=3", "--cfg", "hydra", "-p", "hydra.job.env_set")
    assert yaml.safe_load(project.run("train", *words, "--resolve").stdout) == {"OMP_NUM_THREADS": "3"}
