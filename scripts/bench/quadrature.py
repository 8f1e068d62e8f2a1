"""Bayesian quadrature measured: coverage on Genz's families, time beside emukit, and WSABI beside Monte Carlo.

Run with `.venv-bench/bin/python scripts/bench/quadrature.py [coverage] [emukit] [wsabi]`. Times are processor seconds.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import itertools
import math
import sys
import time
import warnings

import numpy as np
from scipy import special

import ucde
from ucde.problems.files import find_source
from ucde.problems.integral import build_integral, exact_integral

# The sum of a member's difficulty parameters.
FAMILIES = {
    "oscillatory": 9.0,
    "product peak": 7.25,
    "corner peak": 1.85,
    "Gaussian": 7.03,
    "continuous": 20.4,
    "discontinuous": 4.3,
}
SIZES = ((1, 30), (2, 60), (3, 100), (5, 100), (10, 150))  # dimension and budget
MEMBERS = 10
EMUKIT_SECONDS = 4
SEEDS = range(3)


def genz(family, dimension, rng):
    """A random member on the unit cube, and its integral."""
    u, a = rng.random(dimension), rng.random(dimension)
    a *= FAMILIES[family] / a.sum()
    if family == "oscillatory":
        truth = (np.exp(2j * np.pi * u[0]) * np.prod(np.expm1(1j * a) / (1j * a))).real
        return lambda x: np.cos(2 * np.pi * u[0] + a @ x), truth
    if family == "product peak":
        truth = np.prod(a * (np.arctan(a * u) + np.arctan(a * (1 - u))))
        return lambda x: np.prod(1 / (a**-2 + (x - u) ** 2)), truth
    if family == "corner peak":  # (1 + s)⁻ᵈ⁻¹ = ∫ tᵈ exp(-t - ts) dt / d!, which separates the axes
        t, weights = special.roots_laguerre(80)
        truth = weights @ np.prod(-np.expm1(-np.outer(t, a)) / a, axis=1) / math.factorial(dimension)
        return lambda x: (1 + a @ x) ** -(dimension + 1), truth
    if family == "Gaussian":
        truth = np.prod(np.sqrt(np.pi) / (2 * a) * (special.erf(a * u) + special.erf(a * (1 - u))))
        return lambda x: np.exp(-np.sum((a * (x - u)) ** 2)), truth
    if family == "continuous":
        return lambda x: np.exp(-a @ np.abs(x - u)), np.prod((2 - np.exp(-a * u) - np.exp(-a * (1 - u))) / a)
    u[2:] = 1
    return lambda x: np.exp(a @ x) * (x <= u).all(), np.prod(np.expm1(a * u) / a)


def table(title, header, rows):
    print(f"\n### {title}\n\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def coverage():
    rng, rows, everything = np.random.default_rng(0), [], []

    def row(name, scores):
        error, std = np.array(scores).T
        bounded = np.isfinite(std)
        inside = np.mean(error[bounded] <= 1.96 * std[bounded])
        medians = (f"{np.median(each):.0e}" for each in (error, std))
        return [name, str(len(scores)), str((~bounded).sum()), f"{inside:.1%}", *medians]

    for family in FAMILIES:
        scores = []
        for (dimension, budget), seed in itertools.product(SIZES, range(MEMBERS)):
            function, truth = genz(family, dimension, rng)
            result = ucde.integrate(function, domain=[[0, 1]] * dimension, budget=budget, seed=seed)
            scores.append((abs(result.mean / truth - 1), result.std / abs(truth)))
        rows.append(row(family, scores))
        everything += scores
    header = ["Family", "Members", "Unbounded", "Others inside 95%", "Median relative error", "Median deviation"]
    table(f"Genz's families at (dimension, budget) = {SIZES}", header, [*rows, row("all", everything)])


def emukit_trace(function, bounds, truth, seed):
    """(seconds, evaluations, error) after each step of emukit's default loop, scoring not timed."""
    import GPy
    from emukit.model_wrappers.gpy_quadrature_wrappers import create_emukit_model_from_gpy_model
    from emukit.quadrature.loop import VanillaBayesianQuadratureLoop
    from emukit.quadrature.methods import VanillaBayesianQuadrature

    def batch(points):
        return np.array([[function(point)] for point in points])

    np.random.seed(seed)
    began, (low, high) = time.process_time(), np.transpose(bounds)
    x = np.random.uniform(low, high, (2 + 2 * len(bounds), len(bounds)))
    model = GPy.models.GPRegression(x, batch(x), GPy.kern.RBF(len(bounds), lengthscale=0.2 * (high - low).mean()))
    model.Gaussian_noise.constrain_fixed(1e-10)
    base = create_emukit_model_from_gpy_model(model, integral_bounds=bounds)
    method = VanillaBayesianQuadrature(base_gp=base, X=x, Y=batch(x))
    loop, spent, trace = VanillaBayesianQuadratureLoop(method), time.process_time() - began, []
    while spent < EMUKIT_SECONDS:
        began = time.process_time()
        loop.run_loop(batch, 1)
        spent += time.process_time() - began
        trace.append((spent, len(method.X), abs(method.integrate()[0] / truth - 1)))
    return trace


def our_trace(function, bounds, truth, seed):
    """The same, from a separate run at each budget."""
    trace = []
    for budget in (8, 12, 16, 24, 32, 48, 64, 96, 128, 192):
        began = time.process_time()
        result = ucde.integrate(function, domain=bounds, budget=budget, seed=seed)
        trace.append((time.process_time() - began, budget, abs(result.mean / truth - 1)))
    return trace


def settles(trace, error):
    """The step from which the error stays at or under this, so that a lucky crossing does not count."""
    last_above = max((index for index, step in enumerate(trace) if step[2] > error), default=-1)
    return trace[last_above + 1] if last_above + 1 < len(trace) else (np.inf,) * 3


def emukit():
    warnings.simplefilter("ignore")
    source, rng = find_source("wiggle", ("integral",)), np.random.default_rng(1)
    wiggle = build_integral(source)
    problems = {"wiggle": (lambda x: wiggle(x[None])[0], exact_integral(source), [(-3, 3)])}
    for family, dimension in (("oscillatory", 2), ("continuous", 2), ("Gaussian", 3)):
        problems[f"Genz {family}, {dimension} variables"] = (*genz(family, dimension, rng), [(0, 1)] * dimension)
    rows = []
    for name, (function, truth, bounds) in problems.items():
        figures = []
        for seed in SEEDS:
            theirs = emukit_trace(function, bounds, truth, seed)
            held = [max(step[2] for step in theirs[first : first + 5]) for first in range(len(theirs) - 4)]
            error, their = min(held), theirs[np.argmin(held)]
            our = settles(our_trace(function, bounds, truth, seed), error)
            figures.append((error, *their[:2], *our[:2], their[0] / our[0]))
        formats = ("{:.0e}", "{:.2f} s", "{:.0f}", "{:.3f} s", "{:.0f}", "{:.0f}")
        rows.append([name, *(form.format(value) for form, value in zip(formats, np.median(figures, axis=0)))])
    header = ["Integral", "Relative error", "emukit", "its evaluations", "ucde", "its evaluations", "Times faster"]
    title = f"Time to the least error that emukit holds for five steps within {EMUKIT_SECONDS} s"
    table(f"{title}, median of {len(SEEDS)} seeds", header, rows)


def wsabi():
    truth = exact_integral(find_source("mixture", ("integral",)))
    pilot = ucde.integrate("mixture", rule="mc", budget=10**6)
    draws = 10**6 * (pilot.std / truth / 0.01) ** 2
    rows = [["Monte Carlo", f"{draws:.0f}", "1.0%", "1"]]
    for form in ("linearised", "moment_matched"):
        for budget in (30, 40, 50, 60, 80, 100, 150, 200):
            runs = [ucde.integrate("mixture", rule="wsabi", form=form, budget=budget, seed=seed) for seed in range(5)]
            if (error := np.sqrt(np.mean([(run.mean / truth - 1) ** 2 for run in runs]))) <= 0.01:
                break
        rows.append([f"WSABI, {form}", str(budget), f"{error:.1%}", f"{draws / budget:.0f}"])
    header = ["Rule", "Evaluations", "Root-mean-square error", "Times fewer evaluations"]
    table("Evaluations for an error of 1% on the mixture", header, rows)


if __name__ == "__main__":
    parts = {"coverage": coverage, "emukit": emukit, "wsabi": wsabi}
    for part in sys.argv[1:] or parts:
        parts[part]()
