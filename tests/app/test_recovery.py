"""Sweeps and their reports after damaged files, dead nodes and lost workers."""

import errno
import fcntl
import os
import signal
import socket
import threading

import pandas as pd
import pytest

import ucde
from ucde import locks

QUICK = ("integrate", "-m", "rule=mc", "figures=[]", "hydra.sweep.dir=sweep")
SHORT_LEASE = 1.0


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_damaged_files_are_reported_and_their_jobs_run_again(project, proxy, stored):
    ucde.solve("exp_decay")  # loaded once for all copies
    project.fork("solve", "-m", "ode=exp_decay", "ode.parameters.k=1,2,3,4,5", "figures=[]", "hydra.sweep.dir=sweep")
    damaged = ["0/posterior.npz", "1/metrics.json", "2/predictions.csv", "3/run.json"]
    for name in damaged:
        truncate(project.path / "sweep" / name)

    complaints = project.fork("report").stderr
    assert "sweep/1/metrics.json is damaged" in complaints and "sweep/3/run.json is damaged" in complaints
    assert pd.read_csv(project.path / "sweep/report/summary.csv")["runs"].sum() == 3
    assert "4 of 6 runs" in project.fork("sync", "sweep", status=1).stderr
    assert ucde.load(stored("server")["k=1"].files["posterior.npz"].parent).problem.parameters == {"k": 1}

    (project.path / "sweep/4/predictions.csv").unlink()
    assert project.fork("resume").stdout.count("finished earlier") == 1
    assert ucde.load(project.path / "sweep/0").problem.parameters == {"k": 1}
    runs = pd.read_csv(project.path / "sweep/report/runs.csv")
    assert list(runs["folder"]) == [f"sweep/{name}" for name in (0, 1, 2, 3.2, 4)]
    assert runs["train/rel_l2"].max() < 1e-5


def on_a_cluster(host):
    """A node whose file system has no flock."""

    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fcntl.flock, socket.gethostname = no_flock, lambda: host
    locks.LEASE, locks.HEARTBEAT = SHORT_LEASE, SHORT_LEASE / 10


def test_resume_takes_over_from_a_dead_node_without_flock(project, proxy, stored):
    def die_in_training():
        on_a_cluster("first")
        ucde.neural.cache.write_state = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    ucde.train  # noqa: B018 (loaded once for both copies)
    project.fork("train", "-m", "seed=0", "figures=[]", "hydra.sweep.dir=sweep", before=die_in_training, status=-9)
    leases = list(project.path.rglob("*.lease"))
    assert len(leases) == 3 and all("first" in path.read_text() for path in leases)
    project.fork("resume", before=lambda: on_a_cluster("second"))
    assert [run.status for run in stored("server").values()] == ["FINISHED"] * 2


def test_a_live_holder_keeps_its_lease_past_its_length(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE", 2 * SHORT_LEASE)
    events = []

    def contend():
        with pytest.raises(locks.InUse), locks.held(tmp_path / "lease", wait=False):
            pass
        events.append("refused")
        with locks.held(tmp_path / "lease"):
            events.append("taken")

    with locks.held(tmp_path / "lease"):
        (contender := threading.Thread(target=contend)).start()
        contender.join(2 * locks.LEASE)
        events.append("released")
    contender.join()
    assert events == ["refused", "released", "taken"]


def test_a_lease_that_names_no_holder_is_not_waited_on_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE", 0.1)
    monkeypatch.setattr(locks, "HEARTBEAT", 0.01)
    (tmp_path / "lease").touch()
    with pytest.raises(locks.InUse, match="remove it"), locks.held(tmp_path / "lease"):
        pass


# Run by each of submitit's workers. The job with the seed 0 is lost, and the one with the seed 1 is pre-empted once.
CLUSTER = """
import os, pathlib, signal, sys

if "submitit.core._submit" in sys.orig_argv:
    from ucde.app.jobs.integrate import Integrate

    def compute(self, source, settings, *rest, compute=Integrate.compute):
        if settings["seed"] == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        if not pathlib.Path("pre-empted").exists():
            pathlib.Path("pre-empted").touch()
            for number in (signal.SIGTERM, signal.SIGUSR2):
                signal.raise_signal(number)
        return compute(self, source, settings, *rest)

    Integrate.compute = compute
"""


def test_under_submitit_a_pre_empted_job_is_requeued_and_a_lost_one_fails_alone(project, proxy, stored):
    def impatient():
        import submitit

        submitit.Job._results_timeout_s = 0

    project.write("cluster/sitecustomize.py", CLUSTER)
    words = (*QUICK, "seed=0,1", "hydra/launcher=submitit_local")
    done = project.fork(*words, status=1, before=impatient, PYTHONPATH=str(project.path / "cluster"))
    assert "ended without a result" in done.stderr and "1 of 2 jobs failed" in done.stderr
    assert project.read("sweep/1/run.json")["attempt"] == 2
    assert list(pd.read_csv(project.path / "sweep/report/runs.csv")["status"]) == ["killed", "finished"]
    statuses = {name: run.status for name, run in stored("server").items()}
    assert statuses == {"seed=0": "KILLED", "seed=1": "FINISHED", "sweep over seed": "FAILED"}


def test_a_search_is_kept_by_its_folder_and_a_database_for_it_is_refused(project, proxy):
    search = (*QUICK, "sweeper=optuna", "budget=range(20,200)")
    (line,) = project.fork(*search, "hydra.sweeper.storage=sqlite:///study.db", status=1).stderr.splitlines()
    assert "hydra.sweeper.storage" in line and "hydra.sweep.dir" in line and not list(project.path.iterdir())
    project.fork(*search, "hydra.sweeper.n_trials=2")
    assert project.fork(*search, "hydra.sweeper.n_trials=3").stdout.count("finished earlier") == 2
    assert len(pd.read_csv(project.path / "sweep/report/runs.csv")) == 3
