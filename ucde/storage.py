"""Saved posteriors: one NumPy archive of plain arrays and a JSON description, never a pickle."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ucde.errors import InputError
from ucde.posterior import Posterior, State
from ucde.problems.build import build_problem
from ucde.report import Report
from ucde.settings.targets import KEY, blamed_on, offering, trusted

FORMAT_VERSION = 1
FILE_NAME = "posterior.npz"

# A saved file names a kind, never a module, so it cannot choose what is imported.
KINDS = {
    "inputs": "ucde.inputs.posterior:InputPosterior",
    "experiments": "ucde.inputs.experiments:Experiments",
    "bundle": "ucde.inputs.family:Bundle",
    "outputs": "ucde.inputs.outputs:WithOutputs",
    "retrained": "ucde.inputs.retrained:Retrained",
    "solutions": "ucde.inputs.family:Solutions",
    "filter": "ucde.filters.posterior:FilterPosterior",
    "residual": "ucde.uncertainty.residual:ResidualPosterior",
    "variational": "ucde.uncertainty.variational:VariationalPosterior",
    "nlm": "ucde.uncertainty.nlm:LinearPosterior",
    "der": "ucde.uncertainty.der:EvidentialPosterior",
    "laplace": "ucde.uncertainty.laplace:LaplacePosterior",
    "patch_laplace": "ucde.uncertainty.laplace_patches:PatchLaplacePosterior",
    "ensemble": "ucde.uncertainty.ensemble:EnsemblePosterior",
    "chain": "ucde.uncertainty.sampled:ChainPosterior",
    "error_aware": "ucde.uncertainty.error_aware:ErrorAwarePosterior",
}


def write_state(state: State, path: Path) -> None:
    """Replace the file in one step, so that a reader never sees half of it."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        key = f"a{len(arrays)}"
        arrays[key] = array
        return {"__array__": key}

    description = json.dumps({"format": FORMAT_VERSION, **state}, default=set_aside)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        np.savez(file, allow_pickle=False, description=np.frombuffer(description.encode(), np.uint8), **arrays)
    partial.replace(path)


def read_state(path: Path) -> State:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            state = json.loads(
                arrays["description"].tobytes(),
                object_hook=lambda item: arrays[item["__array__"]] if "__array__" in item else item,
            )
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or is not a saved run ({error}); run the job again") from None
    if state.get("format") != FORMAT_VERSION:
        raise InputError(f"{path} has format {state.get('format')} and this ucde reads {FORMAT_VERSION}; upgrade ucde")
    return state


def pack(posterior: Posterior) -> State:
    if posterior.made_by:
        return {"kind": "outside", "method": {KEY: posterior.made_by}, "state": posterior.state()}
    return {"kind": posterior.kind, "state": posterior.state()}


def unpack(problem: Any, packed: State) -> Posterior:
    if packed["kind"] == "outside":
        method = trusted("method", packed["method"])
        with blamed_on(f"{method.name} cannot read this run"):
            posterior = method.resolve("method").posterior.from_state(problem, packed["state"])
        posterior.made_by = method.name
        return posterior
    if packed["kind"] not in KINDS:
        raise InputError(f"the saved posterior is of an unknown kind, {packed['kind']!r}; upgrade ucde")
    module, name = KINDS[packed["kind"]].split(":")
    return getattr(import_module(module), name).from_state(problem, packed["state"])


def save(posterior: Posterior, folder: str | Path) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    state = {"problem": dict(posterior.problem.source), "report": asdict(posterior.report), **pack(posterior)}
    write_state(state, Path(folder) / FILE_NAME)


def load(folder: str | Path, using: Iterable[Any] = ()) -> Posterior:
    """The posterior saved in a run's folder, on the CPU. `using` lists your own network or method, if it has one."""
    path = Path(folder) / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no {FILE_NAME}; give the folder of a finished `train` or `solve` run")
    state = read_state(path)
    with offering(using):
        posterior = unpack(build_problem(state["problem"]), state)
    posterior.report = Report(**state["report"])
    return posterior
