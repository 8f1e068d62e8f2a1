"""`ucde resume`: a sweep's command again, in the same folder, where finished jobs are skipped."""

import shlex
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from ucde.app.folders import SWEEP, Folder, latest_sweep
from ucde.app.launch import launch
from ucde.errors import InputError


def resume(sweep: Path | None) -> None:
    path = sweep or latest_sweep()
    if (record := Folder(path, SWEEP).read()) is None:
        raise InputError(f"{path} holds no {SWEEP}; give the folder of a sweep")
    _, job, *words = shlex.split(record.command)
    words = [word for word in words if not word.startswith("hydra.sweep.dir=")]
    launch(job, [*words, f"hydra.sweep.dir={QuotedString(str(path), Quote.double).with_quotes()}"])
