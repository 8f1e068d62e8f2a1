"""A room and a wall under hourly weather. Run with `.venv/bin/python scripts/bench/tables.py`."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import time

import numpy as np
from scipy import signal

import ucde

LAG, START = 8.0, 20.0
QUANTITIES = ["integral(T - T_out)", "minimum(T)", "first(T < 0)"]


def room(days):
    """The problem, its hours, and the exact temperature at each."""
    hours = np.arange(24.0 * days + 1)
    weather = 5 + 6 * np.sin(2 * np.pi * hours / 24) + np.random.default_rng(3).normal(0, 1.5, len(hours))
    problem = {
        "unknowns": ["T"],
        "domain": {"t": [0, hours[-1]]},
        "tables": {"T_out": {"of": ["t"], "values": {"t": hours, "T_out": weather}}},
        "equations": [f"T' = (T_out - T)/{LAG}"],
        "conditions": [f"T(0) = {START}"],
    }
    return problem, hours, signal.lsim((-1 / LAG, 1 / LAG, 1, 0), weather, hours, X0=START)[1]


def wall(days):
    """The problem, a point at each hour, and the temperature there by a series of sines."""
    problem, hours, _ = room(days)
    weather, places = problem["tables"]["T_out"]["values"]["T_out"], np.random.default_rng(0).random(len(hours))
    problem |= {
        "domain": {"t": [0, hours[-1]], "x": [0, 1]},
        "equations": ["T_t = T_xx/20"],
        "conditions": ["T(x=0) = T_out(t)", f"T(x=1) = {START}", f"T(t=0) = T_out(0)*(1 - x) + {START}*x"],
    }
    truth = weather * (1 - places) + START * places
    for wave in np.pi * np.arange(1, 1000):
        rate, slopes = wave**2 / 20, np.diff(weather, prepend=weather[0])
        lag = signal.lfilter([-np.expm1(-rate) / rate], [1, -np.exp(-rate)], slopes)
        truth -= 2 / wave * np.sin(wave * places) * lag
    return problem, np.column_stack([hours, places]), truth


def main():
    print("| Solver | Days | Seconds | Error | Three quantities, seconds |\n|---|---|---|---|---|")
    for solver, days in ((ucde.solve, 365), (ucde.train, 30), (ucde.train, 365)):
        solver(room(1)[0])  # loads the libraries
        (problem, hours, truth), began = room(days), time.process_time()
        try:
            posterior = solver(problem)
        except ucde.SolveError as error:
            print(f"| `{solver.__name__}` | {days} | {time.process_time() - began:.1f} | {error} | |")
            continue
        solved = time.process_time()
        posterior.quantities(QUANTITIES)
        asked = time.process_time() - solved
        error = np.linalg.norm(posterior.predict(hours)["mean"] - truth) / np.linalg.norm(truth)
        print(f"| `{solver.__name__}` | {days} | {solved - began:.1f} | {error:.0e} | {asked:.1f} |", flush=True)
    (problem, points, truth), began = wall(365), time.process_time()
    posterior = ucde.train(problem, tolerance=1e-4)
    seconds, found = time.process_time() - began, posterior.predict(points)
    error = np.linalg.norm(found["mean"] - truth) / np.linalg.norm(truth)
    coverage = np.mean((found["lower"] <= truth) & (truth <= found["upper"]))
    print(f"\nThe wall, for a year: {seconds:.0f} s, error {error:.0e}, coverage {coverage:.3f}")


if __name__ == "__main__":
    main()
