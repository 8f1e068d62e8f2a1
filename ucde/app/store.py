"""The MLflow store: a SQLite file under outputs/, or whatever MLFLOW_TRACKING_URI names."""

import logging
import os
import re
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from ucde.app.folders import OUTPUTS
from ucde.errors import InputError
from ucde.locks import held

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE, ARTIFACTS, EXPERIMENT = "mlflow.db", "mlflow_artifacts", "ucde"
PATIENT_TIMEOUT = "30"  # seconds, for a command that has nothing to do but talk to the server

# MLflow reads these when it is imported. Its own defaults call home, and retry a dead server for minutes.
# A request is never repeated, since one that makes a run would make two.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "4",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def remote_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def be_patient() -> None:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", PATIENT_TIMEOUT)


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
    with held(outputs / ".store.lease"):
        if not (outputs / DATABASE).exists():
            _create(outputs)
        tracker = _opened(outputs)
        _follow_move(tracker, outputs)
        return tracker


def _fresh_partial(outputs: Path) -> Path:
    """A store is made or migrated under another name, so that an interruption leaves no broken one."""
    for leftover in outputs.glob(f".{DATABASE}.partial*"):
        leftover.unlink()
    return outputs / f".{DATABASE}.partial"


def _create(outputs: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    partial = _fresh_partial(outputs)
    store = SqlAlchemyStore(sqlite_uri(partial), (outputs / ARTIFACTS).as_uri())
    store.rename_experiment(store.DEFAULT_EXPERIMENT_ID, EXPERIMENT)
    store.engine.dispose()
    partial.replace(outputs / DATABASE)


def _opened(outputs: Path) -> "MlflowClient":
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    uri = sqlite_uri(outputs / DATABASE)
    try:
        return MlflowClient(uri)
    except MlflowException as error:
        if "out-of-date database schema" not in str(error):
            raise
    _migrate(outputs)
    return MlflowClient(uri)


def _migrate(outputs: Path) -> None:
    """What `mlflow db upgrade` does, but to a copy."""
    from mlflow.db import upgrade

    partial = _fresh_partial(outputs)
    try:
        _copy(outputs / DATABASE, partial)
        upgrade.main([sqlite_uri(partial)], standalone_mode=False)
        _copy(partial, outputs / DATABASE)
    except Exception as error:
        raise InputError(
            f"{outputs / DATABASE} has a schema that this MLflow could not migrate ({error!s:.100}); "
            "upgrade MLflow, or move the file away and run `ucde sync`"
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def _copy(source: Path, target: Path) -> None:
    """In one transaction, and into the same file, which another process may have open."""
    with closing(sqlite3.connect(source)) as read, closing(sqlite3.connect(target)) as written:
        read.backup(written)


def _follow_move(tracker: "MlflowClient", outputs: Path) -> None:
    """MLflow keeps absolute paths to its files and has no interface to change them, so this one step is SQL."""
    from mlflow.entities import ViewType

    here = (outputs / ARTIFACTS).as_uri()
    locations = (experiment.artifact_location for experiment in tracker.search_experiments(ViewType.ALL))
    roots = {match[1] for location in locations if (match := re.fullmatch(rf"(file:.*/{ARTIFACTS})/\w+", location))}
    for old in roots - {here}:
        with closing(sqlite3.connect(outputs / DATABASE, timeout=30)) as database, database:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                    f" WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{old}/", "new": f"{here}/"},
                )


def experiment_id(tracker: "MlflowClient", wanted: str | None = None) -> str:
    """A deleted experiment blocks its name, so a number is added to it."""
    from mlflow.exceptions import MlflowException

    wanted = wanted or os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    name, number = wanted, 1
    while (experiment := tracker.get_experiment_by_name(name)) and experiment.lifecycle_stage != "active":
        number += 1
        name = f"{wanted}-{number}"
    if experiment:
        return experiment.experiment_id
    try:
        return tracker.create_experiment(name, None if remote_uri() else _beside_database(tracker))
    except MlflowException:
        if experiment := tracker.get_experiment_by_name(name):  # another job was quicker
            return experiment.experiment_id
        raise


def _beside_database(tracker: "MlflowClient") -> str:
    database = Path(unquote(tracker.tracking_uri.removeprefix("sqlite:///")))
    return (database.parent / ARTIFACTS / "named").as_uri()
