"""A first stage shared between runs and processes, under a key of everything that it depends on."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import scipy
import torch

import ucde
from ucde.errors import InputError
from ucde.locks import held
from ucde.neural.focus import Focus
from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage, train_first_stage
from ucde.problems.problem import Problem
from ucde.report import Log
from ucde.settings.targets import Target
from ucde.settings.train import FirstStageSettings
from ucde.storage import read_state, write_state


@cache
def _code_version() -> str:
    """Of the source itself, since a version number does not change with an edit."""
    digest = hashlib.sha256(f"{torch.__version__} {np.__version__} {scipy.__version__}".encode())
    for path in sorted(Path(ucde.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def shared_first_stage(
    problem: Problem,
    settings: FirstStageSettings,
    device: torch.device,
    log: Log,
    folder: Path | None,
    focus: Focus | None,
) -> Training[FirstStage]:
    training = train_first_stage(problem, settings, device, focus)
    if folder is None or isinstance(settings.network, Target):  # a user's code may change under the same name
        return (yield from training)
    region = focus and [focus.centre.tolist(), focus.factor.tolist()]
    key = json.dumps([problem.source, settings.model_dump(), device.type, region, _code_version()])
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
    folder.mkdir(parents=True, exist_ok=True)
    with held(path.with_suffix(".lease")):  # a second run waits for the first's result
        with suppress(InputError):  # missing or damaged: train it
            state = read_state(path)
            for step, loss in state["losses"]:
                log.add({"loss": loss}, step + 1 - log.taken)
            return FirstStage.from_state(problem, state, device)
        first = yield from training
        write_state({**first.state(), "losses": log.report.curves_by_step().get("stage1/loss", [])}, path)
        return first
