"""`ucde ui`: the MLflow UI on the project's store, on loopback, with one worker."""

import os
import socket
import sys
from pathlib import Path

from ucde.app import store, terminal
from ucde.app.folders import OUTPUTS, folders_under
from ucde.app.sync import log_missed, settle_abandoned
from ucde.app.ui_view import save_view
from ucde.errors import InputError

HOST, USUAL_PORT = "127.0.0.1", 5000
# No background workers, no gateway to language models, and no line for every request.
SERVER_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "PYTHONWARNINGS": "ignore",
    "UVICORN_LOG_LEVEL": "warning",
}


def ui(outputs: Path | None, port: int) -> None:
    if outputs is None and (uri := store.remote_uri()):
        if uri.startswith("http"):
            terminal.say("Runs go to the server that MLFLOW_TRACKING_URI names; open that address in a browser.")
            return
        store.client()
    else:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        outputs = outputs or OUTPUTS
        if not (outputs / store.DATABASE).exists():
            raise InputError(
                f"there is no {outputs / store.DATABASE}; run a job first, or name the folder that holds it"
            )
        store.client(outputs)
        folders = list(folders_under(outputs))
        settle_abandoned(folders)
        log_missed(folders, outputs)
        uri = store.sqlite_uri(outputs.absolute() / store.DATABASE)
    port = _free_port(port) if port else _free_port(USUAL_PORT, 0)
    terminal.say(f"Starting the UI at http://{HOST}:{port}/{save_view(outputs or OUTPUTS)}\nCtrl-C stops it.")
    options = [
        "--backend-store-uri",
        uri,
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
        "--no-serve-artifacts",
    ]
    environment = os.environ | SERVER_ENVIRONMENT
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)


def _free_port(*candidates: int) -> int:
    for port in candidates:
        try:
            with socket.create_server((HOST, port)) as probe:
                return probe.getsockname()[1]
        except (OSError, OverflowError):
            continue
    raise InputError(f"port {candidates[0]} is not free; choose another with --port")
