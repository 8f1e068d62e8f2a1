import json
import os
import signal
import socket
from urllib.request import urlopen

import pytest

QUICK = ("integrate", "rule=mc", "budget=500", "figures=[]")


def test_eight_jobs_at_once_on_a_new_store_keep_their_own_folders_and_runs(project):
    for process in [project.start(*QUICK, f"seed={seed}") for seed in range(8)]:
        done = project.finish(process)
        assert (done.returncode, done.stderr) == (0, "")
    results = [json.loads(path.read_text()) for path in project.path.glob("outputs/2*/*/metrics.json")]
    assert len({result["integral/mean"] for result in results}) == 8
    assert project.statuses() == [("mc wiggle", "FINISHED")] * 8


def test_sigterm_during_training_marks_the_run_killed(project):
    process = project.start("train", "method=flipout", "method.steps=1000000", "hydra.run.dir=run")
    project.wait_for(lambda: list(project.path.glob("outputs/.first_stages/**/*.npz")))
    process.terminate()
    done = project.finish(process)
    assert (done.returncode, done.stderr) == (143, "interrupted\n")
    assert project.statuses() == [("flipout exp_decay", "KILLED")]
    assert not (project.path / "run/metrics.json").exists()


@pytest.mark.parametrize(
    ("stop", "launcher"),
    [
        (lambda pid: os.killpg(pid, signal.SIGINT), ()),
        (lambda pid: os.kill(pid, signal.SIGKILL), ()),
        (lambda pid: os.kill(pid, signal.SIGTERM), ("launcher=joblib", "hydra.launcher.n_jobs=2")),
    ],
    ids=["ctrl-c", "sigkill", "sigterm-joblib"],
)
def test_a_stopped_sweep_resumes_with_only_what_is_missing(project, stop, launcher):
    os.mkfifo(project.path / "held.csv")  # the second job waits on this for as long as it takes
    process = project.start(*QUICK, "-m", "resume=null,held.csv", "hydra.sweep.dir=sweep", *launcher)
    project.wait_for(lambda: project.read("sweep/0/run.json")["logged"])
    project.wait_for(lambda: project.read("sweep/1/run.json")["mlflow_run_id"])
    stop(process.pid)
    done = project.finish(process)
    assert done.returncode != 0 and not (project.path / "sweep/1/metrics.json").exists()
    if done.returncode == -signal.SIGKILL:
        project.run("sync", "sweep")
    else:
        assert "ucde resume sweep" in done.stderr
    assert [status for _, status in project.statuses()] == ["KILLED", "FINISHED", "KILLED"]

    (project.path / "sweep/0/evaluations.csv").replace(project.path / "held.csv")
    assert "resume=null: finished earlier" in project.run("resume").stdout
    assert not (project.path / "sweep/0/evaluations.csv").exists()
    assert [status for _, status in project.statuses()] == ["FINISHED"] * 3


def test_a_kill_while_the_store_is_made_leaves_it_usable(project):
    process = project.start(*QUICK)
    project.wait_for(lambda: list(project.path.glob("outputs/*mlflow.db*")))
    process.kill()
    project.finish(process)
    assert project.run(*QUICK).stderr == ""
    assert ("mc wiggle", "FINISHED") in project.statuses()


def test_a_dead_tracking_server_costs_a_warning_and_the_run_is_logged_later(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://name:secret@127.0.0.1:{closed.getsockname()[1]}"
        (warning,) = project.run(*QUICK, MLFLOW_TRACKING_URI=server).stderr.splitlines()
    assert "does not answer" in warning and "secret" not in warning
    project.run("sync")
    assert project.query("SELECT value FROM latest_metrics WHERE key = 'integral/evaluations'") == [(500,)]


def test_the_ui_serves_figures_after_a_move_between_odd_paths(project, port):
    root = project.path
    project.path = root / "a b?c%20"
    project.path.mkdir()
    project.run("solve")
    ((run,),) = project.query("SELECT run_uuid FROM runs")
    project.path = project.path.rename(root / "данные 数据?#")
    project.start("ui", "--port", str(port))
    address = f"http://127.0.0.1:{port}/get-artifact?run_uuid={run}&path=figures/solution.png"
    project.wait_for(lambda: urlopen(f"http://127.0.0.1:{port}/health").read())
    assert urlopen(address).read().startswith(b"\x89PNG")
    assert "train/rel_l2" in project.query("SELECT value FROM experiment_tags WHERE key LIKE '%ViewState%'")[0][0]
    assert [*root.iterdir(), *project.path.iterdir()] == [project.path, project.path / "outputs"]
