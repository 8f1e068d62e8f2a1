"""The MLflow store: a SQLite file under outputs/, or whatever MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from ucde.app.folders import OUTPUTS

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, ARTIFACTS, EXPERIMENT = "mlflow.db", "mlflow_artifacts", "ucde"

# MLflow reads these when it is imported. Its own defaults call home, and retry a dead server for minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "4",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def remote_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def client(outputs: Path = OUTPUTS) -> "MlflowClient":
    return _client(remote_uri(), outputs.absolute())


@cache
def _client(uri: str | None, outputs: Path) -> "MlflowClient":
    os.environ.update(ENVIRONMENT | {key: os.environ[key] for key in ENVIRONMENT if key in os.environ})
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    if uri:
        return MlflowClient(uri)
    outputs.mkdir(exist_ok=True)
    with FileLock(outputs / ".store.lock"):
        if not (outputs / DATABASE).exists():
            _create(outputs)
        _follow_move(outputs)
        return MlflowClient(sqlite_uri(outputs / DATABASE))


def _create(outputs: Path) -> None:
    """Under another name, so that an interrupted creation leaves no broken store."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in outputs.glob(f".{DATABASE}.partial*"):
        leftover.unlink()
    partial = outputs / f".{DATABASE}.partial"
    store = SqlAlchemyStore(sqlite_uri(partial), (outputs / ARTIFACTS).as_uri())
    store.rename_experiment(store.DEFAULT_EXPERIMENT_ID, EXPERIMENT)
    store.engine.dispose()
    partial.replace(outputs / DATABASE)


def _follow_move(outputs: Path) -> None:
    """MLflow keeps absolute paths to its files and cannot change them, so after a move they are rewritten here."""
    with closing(sqlite3.connect(outputs / DATABASE, timeout=30)) as database, database:
        (location,) = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        roots = {"old": location.removesuffix("/0"), "new": (outputs / ARTIFACTS).as_uri()}
        if roots["old"] == roots["new"] or not roots["old"].endswith(ARTIFACTS):
            return
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                f" WHERE substr({column}, 1, length(:old)) = :old",
                roots,
            )


def experiment_id(outputs: Path = OUTPUTS) -> str:
    """A deleted experiment blocks its name, so a number is added to it."""
    from mlflow.exceptions import MlflowException

    tracker, wanted = client(outputs), os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    name, number = wanted, 1
    while (experiment := tracker.get_experiment_by_name(name)) and experiment.lifecycle_stage != "active":
        number += 1
        name = f"{wanted}-{number}"
    if experiment:
        return experiment.experiment_id
    try:
        location = None if remote_uri() else (outputs.absolute() / ARTIFACTS / "named").as_uri()
        return tracker.create_experiment(name, location)
    except MlflowException:
        if experiment := tracker.get_experiment_by_name(name):  # another job was quicker
            return experiment.experiment_id
        raise
