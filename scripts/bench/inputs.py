"""Parameter intervals on simulated Lotka-Volterra data, and the metric evaluations of the Karcher mean.

Run with `.venv/bin/python scripts/bench/inputs.py [coverage] [karcher]`. Times are processor seconds.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import ucde
from ucde.problems.fields import read_prior

DATA_SETS, NOISE, TIMES = 100, 0.05, np.linspace(0.4, 8, 20)
PRIOR = {"mean": 1, "std": 0.2, "distribution": "lognormal"}
LOTKA_VOLTERRA = {
    "unknowns": ["u", "v"],
    "domain": {"t": [0, 8]},
    "parameters": dict.fromkeys("abcd", PRIOR),
    "equations": ["u' = a*u - b*u*v", "v' = -c*v + d*u*v"],
    "conditions": ["u(0) = 2", "v(0) = 0.6"],
}
POINT_SETS, POINTS = 3, 30


def simulated(a, b, c, d):
    def slope(_, y):
        return [a * y[0] - b * y[0] * y[1], -c * y[1] + d * y[0] * y[1]]

    return solve_ivp(slope, (0, 8), [2, 0.6], "DOP853", TIMES, rtol=1e-10, atol=1e-12).y


def coverage():
    """The truth is drawn from the prior, so a right posterior's 95% interval holds it 95% of the time."""
    rng, hits, warned, began = np.random.default_rng(0), [], 0, time.process_time()
    with TemporaryDirectory() as folder:
        data = {"file": str(Path(folder) / "observed.csv"), "noise": NOISE}
        for _ in range(DATA_SETS):
            truth = read_prior(PRIOR, "").from_standard(rng.standard_normal(4))
            u, v = simulated(*truth) + NOISE * rng.standard_normal((2, len(TIMES)))
            pd.DataFrame({"t": TIMES, "u": u, "v": v}).to_csv(data["file"], index=False)
            posterior = ucde.solve({**LOTKA_VOLTERRA, "data": data})
            table = posterior.parameters()
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
            warned += bool(posterior.report.warnings)
    counts = ", ".join(f"{name} {count}" for name, count in zip("abcd", np.sum(hits, axis=0)))
    print(f"95% intervals that hold the truth, of {DATA_SETS}: {counts}; runs with a warning: {warned}")
    print(f"{(time.process_time() - began) / DATA_SETS:.2f} s for each data set\n")


def manifolds(rng):
    sphere = {"coordinates": ["theta", "phi"], "metric": [[1, 0], [0, "sin(theta)^2"]], "periodic": {"phi": "2*pi"}}
    yield "sphere", sphere, np.c_[rng.uniform(0.5, 1.9, POINTS), rng.uniform(-1, 1, POINTS)]
    plane = {"coordinates": ["x", "y"], "metric": [["1/y^2", 0], [0, "1/y^2"]]}
    yield "hyperbolic plane", plane, np.c_[rng.normal(0, 1.5, POINTS), rng.lognormal(0, 0.8, POINTS)]
    angles = rng.uniform(0, 4.2, 200)
    arc = np.c_[np.cos(angles), np.sin(angles)] + 0.06 * rng.standard_normal((200, 2))
    yield (
        "learned from an arc",
        {"coordinates": ["x", "y"], "metric": "learned", "points": arc, "mean": False},
        arc[:POINTS],
    )


def karcher():
    print("| Manifold | Adaptive | Fixed | Ratio | Largest difference |\n|---|---|---|---|---|")
    rows = {}
    for seed in range(POINT_SETS):
        for name, source, points in manifolds(np.random.default_rng(100 + seed)):
            loose, tight = (ucde.geodesic(source, adaptive=flag).karcher_mean(points) for flag in (True, False))
            difference = np.abs(loose.point.mean - tight.point.mean).max()
            rows.setdefault(name, []).append((loose.evaluations, tight.evaluations, difference))
    for name, found in rows.items():
        loose, tight, difference = np.transpose(found)
        ratios = f"{loose.sum() / tight.sum():.2f} ({min(loose / tight):.2f} to {max(loose / tight):.2f})"
        print(f"| {name} | {loose.mean():,.0f} | {tight.mean():,.0f} | {ratios} | {difference.max():.0e} |")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("coverage", "karcher"):
        {"coverage": coverage, "karcher": karcher}[part]()
