"""Run every method on a GPU and on the CPU, compare the results and time both.

    python scripts/check_gpu.py [DEVICE]

It needs neither Hydra nor MLflow. The exit status is 1 if any pair disagrees.
"""

import sys
import tempfile
import time
from typing import Any

import numpy as np

import ucde
from ucde.posterior import Posterior
from ucde.problems.exact import exact_solution
from ucde.problems.files import find_source
from ucde.settings.methods import METHODS

RUNS = [
    *(("duffing", {"method": method}) for method in METHODS),
    ("boundary_layer", {}),
    ("heat", {}),
    ("heat", {"method": "flipout"}),
    ("burgers", {"tolerance": 1e-4}),
]


def timed(name: str, **settings: Any) -> tuple[Posterior, float]:
    began = time.perf_counter()
    posterior = ucde.train(name, **settings)
    return posterior, time.perf_counter() - began


def points_of(posterior: Posterior) -> np.ndarray:
    low, high = np.transpose(posterior.problem.domain)
    return np.random.default_rng(0).uniform(low, high, (2000, len(low)))


def main(device: str) -> int:
    timed("exp_decay", device=device)  # loads the libraries and starts the device
    failures = 0
    print(f"| Problem | Settings | CPU (s) | {device} (s) | Means within both bands | Reloaded on the CPU |")
    print("|---" * 6 + "|")
    for name, settings in RUNS:
        (on_cpu, cpu_seconds), (there, seconds) = (timed(name, device=d, **settings) for d in ("cpu", device))
        points = points_of(on_cpu)
        with tempfile.TemporaryDirectory() as folder:
            there.save(folder)
            ours, theirs, reloaded = (p.marginals(points) for p in (on_cpu, there, ucde.load(folder)))
        rounding = 1e-9 * np.abs(ours.mean).max()
        agreement = np.mean(np.abs(ours.mean - theirs.mean) <= 3 * (ours.std + theirs.std) + rounding)
        is_same = np.allclose(reloaded.mean, theirs.mean, rtol=0, atol=rounding)
        failures += agreement < 0.95 or not is_same
        print(f"| {name} | {settings} | {cpu_seconds:.2f} | {seconds:.2f} | {agreement:.0%} | {is_same} |", flush=True)
    if device != "cpu":
        posterior, seconds = timed("burgers", device=device, tolerance=1e-7, budget=30)
        points = points_of(posterior)
        truth = exact_solution(find_source("burgers"), posterior.problem)[0](points)
        error = np.linalg.norm(posterior.marginals(points).mean[:, 0] - truth) / np.linalg.norm(truth)
        print(f"\nBurgers on {device}: a relative error of {error:.1e} in {seconds:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else "cuda"))
