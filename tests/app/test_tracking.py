"""MLflow ends up with what the folders hold, and nothing else, whatever happens to the store."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import ucde

QUICK = ("integrate", "rule=mc", "budget=20", "figures=[]")
SWEEP = (*QUICK, "-m", "seed=0,1", "hydra.sweep.dir=outputs/sweep")
FILES = {"config.yaml", "evaluations.csv", "metrics.json", "run.json"}
PARENT = "mlflow.parentRunId"


@pytest.fixture
def released(project):
    """A store and run folders as ucde 0.1.0 wrote them, in another place. The store lacks the run in `missed`."""
    with tarfile.open(Path(__file__).with_name("released.tar.xz")) as archive:
        archive.extractall(project.path, filter="data")
    return project.path / "outputs"


def assert_whole_sweep(project, runs):
    parent = runs["sweep over seed"]
    assert set(parent.files) == {"summary.md", "summary.csv", "runs.csv"} and parent.status == "FINISHED"
    for seed in (0, 1):
        run = runs[f"seed={seed}"]
        assert (run.status, run.params["seed"], run.tags[PARENT]) == ("FINISHED", str(seed), parent.id)
        assert run.latest_metrics.items() >= project.read(f"outputs/sweep/{seed}/metrics.json").items()
        assert set(run.files) == FILES
        assert project.read(f"outputs/sweep/{seed}/run.json")["mlflow_run_id"] == run.id


def mlflow_client():
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")


def test_a_run_in_the_working_folder_logs_and_touches_only_its_own_files(project, released, stored):
    mine = {"secret.txt": "key", "data/patients.csv": "name", "evaluations.csv": "x,value\n"}
    for name, text in mine.items():
        project.write(name, text)
    project.write("conf/integral/mine.yaml", "domain: {x: [0, 1]}\nparameters: {a: -1}\nintegrand: sqrt(a + x)\n")
    project.fork(*QUICK, "integral=mine", "hydra.run.dir=.", status=1)
    project.write("figures/mine.png", "drawn since")
    project.fork(*QUICK[:-1], "hydra.run.dir=.")
    project.write("mean.csv", "added later")
    (released / "mlflow.db").unlink()
    shutil.rmtree(released / "missed")
    project.fork("sync", ".")

    assert set(stored()["mc wiggle"].files) == {*FILES, "figures/convergence.png"}
    mine["evaluations.csv.old"] = mine.pop("evaluations.csv")
    assert {name: (project.path / name).read_text() for name in mine} == mine
    assert (project.path / "figures/mine.png").read_text() == "drawn since"


def test_a_record_cannot_name_a_file_outside_its_folder(project, released, stored):
    project.write("secret.txt", "key")
    record = project.read("outputs/missed/run.json") | {"files": {"../../secret.txt": 3}}
    project.write("outputs/missed/run.json", json.dumps(record))
    assert "missed/run.json is damaged" in project.fork("sync", status=1).stderr
    assert "mc wiggle" not in stored()


def test_what_the_first_release_stored_opens_and_syncs(project, released, stored):
    before = project.query("SELECT * FROM metrics")
    project.write("outputs/missed/notes.txt", "mine")
    assert "every run under outputs (5 compared)" in project.fork("sync").stdout
    runs = stored()
    assert_whole_sweep(project, runs)
    assert set(runs["mc wiggle"].files) == FILES
    assert project.query(f"SELECT * FROM metrics WHERE run_uuid != '{runs['mc wiggle'].id}'") == before

    solved = runs["solve exp_decay"]
    assert solved.files["figures/solution.pdf"].is_relative_to(released)
    assert ucde.load(solved.files["posterior.npz"].parent).predict([1])["mean"][0] == pytest.approx(0.36787944)
    assert project.fork("resume").stdout.count("finished earlier") == 2

    project.fork("sync", MLFLOW_TRACKING_URI="sqlite:///other.db")
    assert set(stored("other.db")["solve exp_decay"].files) == set(solved.files)
    project.fork("sync")
    assert {name: run.id for name, run in stored().items()} == {name: run.id for name, run in runs.items()}


def test_sync_fills_another_store_and_then_changes_nothing(project, released, proxy, stored):
    project.fork("sync", "outputs/sweep/1")
    assert set(stored("server")) == {"sweep over seed", "seed=1"}
    project.fork("sync")
    assert_whole_sweep(project, stored("server"))

    stored("server")["seed=0"].files["evaluations.csv"].write_text("cut")
    for expected in (["evaluations.csv"], []):
        proxy.requests.clear()
        project.fork("sync")
        writes = [path for method, path in proxy.requests if method != "GET" and not path.endswith("search")]
        assert [Path(path).name for path in writes] == expected


@pytest.mark.parametrize(
    ("path", "times", "arrives"),
    [("runs/create", 2, 0), ("runs/create", 1, 1), ("log-batch", 2, 0), ("runs/get", 1, 0)],
    ids=["no parent", "lost answer", "no parameters", "run seems absent"],
)
def test_a_brief_503_leaves_nothing_missing_and_nothing_twice(project, proxy, stored, path, times, arrives):
    fault = proxy.inject(path, 503, times, arrives)
    project.fork(*SWEEP)
    assert fault.struck == times
    assert_whole_sweep(project, stored("server"))


def test_sync_mends_what_a_long_503_left_and_admits_when_it_cannot(project, proxy, stored):
    proxy.inject("log-batch", 503)
    warnings = project.fork(*SWEEP).stderr
    assert "status 503" in warnings and "does not answer" not in warnings
    assert not stored("server")["seed=0"].params

    def without_pauses():
        ucde.app.tracking.PATIENTLY = (0, 0)

    assert "every run" not in project.fork("sync", status=1, before=without_pauses).stdout
    proxy.faults.clear()
    project.fork("sync")
    assert_whole_sweep(project, stored("server"))


def test_a_refused_file_costs_only_that_file(project, proxy, stored):
    proxy.inject("evaluations.csv", 413)
    (warning,) = project.fork(*SWEEP).stderr.splitlines()
    assert "evaluations.csv" in warning and "413" in warning
    for seed in (0, 1):
        run = stored("server")[f"seed={seed}"]
        assert (run.status, set(run.files)) == ("FINISHED", FILES - {"evaluations.csv"})
    assert "2 of 3 runs" in project.fork("sync", status=1).stderr
    proxy.faults.clear()
    project.fork("sync")
    assert_whole_sweep(project, stored("server"))


def test_a_server_that_answers_too_late_gets_one_run(project, proxy, stored):
    fault = proxy.inject("runs/create", None, arrives=1)
    assert "does not answer in time" in project.fork(*QUICK, MLFLOW_HTTP_REQUEST_TIMEOUT="4").stderr
    proxy.faults.clear()
    project.fork("sync")
    assert fault.struck == 1 and set(stored("server")["mc wiggle"].files) == FILES


def test_sync_removes_a_duplicate_that_a_repeated_request_made(project, proxy, stored):
    proxy.inject("runs/create", 200, 1, arrives=2)
    project.fork(*QUICK)
    with pytest.raises(AssertionError, match="twice"):
        stored("server")
    project.fork("sync")
    assert stored("server")["mc wiggle"].status == "FINISHED"


def test_deleted_runs_stay_deleted_and_the_store_outlives_gc(project, released, stored):
    def collect_garbage():
        from mlflow.cli import gc

        uri = f"sqlite:///{released}/mlflow.db"
        gc.main(["--backend-store-uri", uri, "--tracking-uri", uri, "--experiment-ids", "0"], standalone_mode=False)

    project.fork("sync")
    done = project.fork("sync", before=lambda: mlflow_client().delete_experiment("0"))
    assert "except 5 deleted in MLflow" in done.stdout and not stored()

    project.fork("--help", before=collect_garbage)
    assert not project.query("SELECT * FROM runs")
    assert project.fork(*QUICK).stderr == ""
    project.path = project.path.rename(project.path.with_name(f"{project.path.name}-moved"))
    project.fork("sync", "outputs/sweep")
    assert stored()["mc wiggle"].files["metrics.json"].is_relative_to(project.path / "outputs")


LATER_MIGRATION = """
import sqlalchemy
from alembic import op
revision, down_revision = "later", {head!r}
def upgrade():
    op.add_column("runs", sqlalchemy.Column("later", sqlalchemy.Integer))
    {then}
"""


@pytest.mark.parametrize("then", ["pass", "raise OSError('disk full')"])
def test_a_store_with_an_older_schema_is_migrated_whole_or_not_at_all(project, released, stored, then):
    from mlflow.store.db import utils

    project.write("migrations/later.py", LATER_MIGRATION.format(head=utils._get_latest_schema_revision(), then=then))

    def upgrade_mlflow(configure=utils._get_alembic_config):
        def with_later_migration(*arguments, **options):
            config = configure(*arguments, **options)
            config.set_main_option(
                "version_locations", f"{config.get_main_option('script_location')}/versions:migrations"
            )
            config.set_main_option("path_separator", ":")
            return config

        utils._get_alembic_config = with_later_migration

    done = project.fork("sync", before=upgrade_mlflow, status=int(then != "pass"))
    columns = {row[1] for row in project.query("PRAGMA table_info(runs)")}
    if then == "pass":
        assert "later" in columns and len(stored()) == 5
    else:
        assert "later" not in columns and len(stored()) == 4 and "disk full" in done.stderr


def test_a_failed_run_keeps_its_losses_until_a_later_attempt_replaces_it(project, released, stored):
    project.write(
        "conf/ode/wild.yaml", "unknowns: [u]\ndomain: {t: [0, 2]}\nequations: [u' = u^2]\nconditions: [u(0) = 1]"
    )
    ucde.train  # noqa: B018 (loaded once for both copies)
    words = ("train", "ode=wild", "budget=0.05", "hydra.run.dir=run")
    for _ in range(2):
        project.fork(*words, status=1)
        curve, run = project.read("run/curves.json")["stage1/loss"], stored()["residual wild"]
        logged = project.query(f"SELECT step, value FROM metrics WHERE run_uuid = '{run.id}' AND key = 'stage1/loss'")
        assert len(curve) > 3 and sorted(map(list, logged)) == curve
        assert run.status == "FAILED" and "figures/losses.png" in run.files
