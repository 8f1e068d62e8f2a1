"""Whole commands by the wall clock, each in a new process, and single jobs at two sizes.

python scripts/bench/commands.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import ucde
from ucde.problems.files import find_source

UCDE = str(Path(sys.executable).with_name("ucde"))
IMPORTS = "import hydra, matplotlib.figure, mlflow, pandas, pytorch_lightning, rich, scipy.integrate, sympy, torch"
SWEEP = "train -m method=bbb,flipout,nlm,der ode=exp_decay,duffing,lotka_volterra seed=0,1,2"


def clock(job: Callable[[], Any], repeats: int = 1) -> float:
    def once() -> float:
        began = time.perf_counter()
        job()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def chain(count: int) -> dict[str, Any]:
    """Heat along a ring of cells."""
    return {
        "unknowns": [f"y{i}" for i in range(count)],
        "domain": {"t": [0, 5]},
        "equations": [f"y{i}' = y{(i - 1) % count} - 2*y{i} + y{(i + 1) % count} - y{i}^3" for i in range(count)],
        "conditions": [f"y{i}(0) = 1 + sin({i})/2" for i in range(count)],
    }


def duffing(end: int) -> dict[str, Any]:
    return {**find_source("duffing"), "domain": {"t": [0, end]}, "extrapolate": {}}


def commands(folder: str) -> None:
    def run(*words: str, repeats: int = 5) -> float:
        return clock(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True), repeats)

    imports = run(sys.executable, "-c", IMPORTS)
    print(f"| Command | Seconds | Over the imports |\n|---|--:|--:|\n| importing the libraries | {imports:.2f} | |")
    for line in (
        "--help",
        "train method=flipout ode=exp_decay",
        "train ode=lotka_volterra",
        "solve ode=lotka_volterra",
        SWEEP,
    ):
        seconds = run(UCDE, *line.split(), repeats=1 if line == SWEEP else 5)
        print(f"| `ucde {line}` | {seconds:.2f} | {seconds / imports:.2f} |", flush=True)


def growth() -> None:
    network, path, drawn = ucde.train("heat"), ucde.solve("duffing"), ucde.train("duffing", method="flipout")
    rng = np.random.default_rng(0)
    jobs: dict[str, tuple[int, Callable[[int], Any]]] = {
        "`train`, Duffing's horizon": (60, lambda n: ucde.train(duffing(n))),
        "`train` with flipout, Duffing's horizon": (60, lambda n: ucde.train(duffing(n), method="flipout")),
        "`solve`, Duffing's horizon": (600, lambda n: ucde.solve(duffing(n))),
        "`train`, unknowns": (5, lambda n: ucde.train(chain(n))),
        "`solve`, unknowns": (100, lambda n: ucde.solve(chain(n))),
        "`predict` on a PDE, points": (100_000, lambda n: network.predict(rng.random((n, 2)))),
        "`predict` on a filter, points": (100_000, lambda n: path.predict(6 * rng.random(n))),
        "`sample` of flipout at 200 points, draws": (1000, lambda n: drawn.sample(np.linspace(0, 9, 200), n)),
        "`integrate`, nodes": (50, lambda n: ucde.integrate("rough", budget=n)),
    }
    print("\n| Job, and what grows | Size | Seconds | At ten times the size |\n|---|--:|--:|--:|")
    for name, (size, job) in jobs.items():
        small, large = (clock(lambda: job(n)) for n in (size, 10 * size))  # noqa: B023
        print(f"| {name} | {size:,} | {small:.2g} | {large:.2g} |", flush=True)


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        commands(scratch)
    growth()
