"""`ucde sync`: log to MLflow what it missed, because it was down or a run was killed."""

from pathlib import Path

from ucde.app import terminal, tracking
from ucde.app.folders import OUTPUTS
from ucde.errors import InputError, UcdeError


def sync(folder: Path | None) -> None:
    root = folder or OUTPUTS
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give one that holds runs")
    tracking.settle_abandoned(root)
    if tracking.has_failed():
        raise UcdeError("some runs are still not logged; check MLFLOW_TRACKING_URI and try again")
    terminal.say(f"MLflow has every run under {root}")
