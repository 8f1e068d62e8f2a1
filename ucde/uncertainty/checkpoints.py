"""What a checkpoint holds besides Lightning's own states, so that a run goes on as if it had never stopped.

The work between descents follows from the seed. So a resumed run does that work again, and takes the outcome of each
descent's earlier rounds from the journal.
"""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ucde.errors import InputError
from ucde.neural.optimizers.descent import Descent

Checkpoint = dict[str, Any]
KEY = "ucde"
# Settings that may differ in the resumed run.
FREE = ("callbacks", "trainer", "ckpt_path", "device", "optimizer.epochs", "method.steps", "method.epochs")


def identity(problem: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, str]:
    flat = {"the problem": problem}
    for key, value in settings.items():
        if key not in FREE:
            flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, Mapping) else {key: value}
    return {key: json.dumps(value, default=str) for key, value in flat.items() if key not in FREE}


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)[KEY]
    except OSError as error:
        raise InputError(f"ckpt_path: {path}: {error.strerror}") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError):
        raise InputError(f"ckpt_path: {path} is damaged, or is not a checkpoint of `ucde train`") from None


def difference(checkpoint: Checkpoint, wanted: dict[str, str]) -> str | None:
    """The first setting that differs. A first stage serves any method."""
    saved, is_first = checkpoint["identity"], checkpoint["log"]["stage"] == "stage1"
    keys = (key for key in saved | wanted if not (is_first and key.startswith("method")))
    return next((key for key in keys if saved.get(key) != wanted.get(key)), None)


def entry_of(descent: Descent, number: int) -> dict[str, Any]:
    model = {name: value.to("cpu", copy=True) for name, value in descent.model.state_dict().items()}
    return {"descent": number, "model": model, "progress": descent.progress()}


def replay(entry: dict[str, Any], descent: Descent, number: int) -> None:
    shapes = [
        {name: value.shape for name, value in state.items()} for state in (entry["model"], descent.model.state_dict())
    ]
    if entry["descent"] != number or shapes[0] != shapes[1]:
        raise InputError(
            "ckpt_path: this run takes another course than the one that wrote the checkpoint; "
            "resume with the same settings, code and number of threads"
        )
    descent.model.load_state_dict(entry["model"])
    descent.restore(entry["progress"])
