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
from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage, train_first_stage
from ucde.neural.focus import Focus
from ucde.problems.problem import Problem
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
    problem: Problem, settings: FirstStageSettings, device: torch.device, folder: Path | None, focus: Focus | None
) -> Training[FirstStage]:
    training = train_first_stage(problem, settings, device, focus)
    if folder is None:
        return (yield from training)
    region = focus and [focus.centre.tolist(), focus.factor.tolist()]
    key = json.dumps([problem.source, settings.model_dump(), device.type, region, _code_version()])
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
    folder.mkdir(parents=True, exist_ok=True)
    with held(path.with_suffix(".lease")):  # a second run waits for the first's result
        with suppress(InputError):  # missing or damaged: train it
            state = read_state(path)
            yield from state["steps"]
            return FirstStage.from_state(problem, state, device)
        steps = []
        try:
            while True:
                steps.append(next(training))
                yield steps[-1]
        except StopIteration as finished:
            write_state({**finished.value.state(), "steps": steps}, path)
            return finished.value
