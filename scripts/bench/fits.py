"""Fits: coverage under log-normal and count noise, a study of twelve subjects, and lynx and hares.

Run with `.venv/bin/python scripts/bench/fits.py [coverage] [subjects] [lynx]`. Times are processor seconds.
`fits_pymc.py` fits the same lynx and hares with PyMC.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import sys
import time
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from lynx_hare import HARES, LYNX, NOISE, PRIORS
from scipy.integrate import solve_ivp

import ucde
from ucde.inputs.family import Solutions
from ucde.problems.fields import read_prior

DATA_SETS, SUBJECTS = 100, 12
HOURS, DAYS = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 18, 24]), np.arange(1, 15)


def lognormal(mean, std):
    return {"mean": mean, "std": std, "distribution": "lognormal"}


ORAL_DOSE = {
    "unknowns": ["G", "A"],
    "domain": {"t": [0, 25]},
    "parameters": {"Dose": 4, "ka": lognormal(1.5, 1), "ke": lognormal(0.08, 0.05), "V": lognormal(0.5, 0.25)},
    "definitions": {"C": "A/V"},
    "equations": ["G' = -ka*G", "A' = ka*G - ke*A"],
    "conditions": ["G(0) = Dose", "A(0) = 0"],
}
EPIDEMIC = {
    "unknowns": ["S", "I"],
    "domain": {"t": [0, 14]},
    "parameters": {"beta": lognormal(2, 0.5), "gamma": lognormal(0.4, 0.15)},
    "equations": ["S' = -beta*S*I/763", "I' = beta*S*I/763 - gamma*I"],
    "conditions": ["S(0) = 762", "I(0) = 1"],
}


def level(dose, ka, ke, volume):
    return dose * ka / (volume * (ka - ke)) * (np.exp(-ke * HOURS) - np.exp(-ka * HOURS))


def infected(beta, gamma):
    def slope(_, y):
        return [-beta * y[0] * y[1] / 763, (beta * y[0] / 763 - gamma) * y[1]]

    return solve_ivp(slope, (0, 14), [762, 1], "DOP853", DAYS, rtol=1e-10, atol=1e-12).y[1]


def drawn(problem, rng):
    priors = [read_prior(entry, "") for entry in problem["parameters"].values() if isinstance(entry, dict)]
    return [float(prior.from_standard(rng.standard_normal())) for prior in priors]


def coverage():
    """The truth is drawn from the prior, so a right posterior's 95% interval holds it 95% of the time."""
    rng = np.random.default_rng(0)
    studies = {
        "lognormal": (ORAL_DOSE, lambda p: {"t": HOURS, "C": level(4, *p) * rng.lognormal(0, 0.12, len(HOURS))}),
        "poisson": (EPIDEMIC, lambda p: {"t": DAYS, "I": rng.poisson(infected(*p))}),
        "negative_binomial": (
            EPIDEMIC,
            lambda p: {"t": DAYS, "I": rng.negative_binomial(10, 10 / (10 + infected(*p)))},
        ),
    }
    levels = {"lognormal": {"std": 0.12}, "poisson": {}, "negative_binomial": {"dispersion": 10}}
    for name, (problem, measure) in studies.items():
        hits, warned = [], 0
        for _ in range(DATA_SETS):
            truth = drawn(problem, rng)
            data = {"file": pd.DataFrame(measure(truth)), "noise": {"distribution": name, **levels[name]}}
            with patch.object(Solutions, "most_members", 16):  # only predictions use the members
                posterior = ucde.solve({**problem, "data": data})
            table = posterior.parameters().set_index("name")
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
            warned += bool(posterior.report.warnings)
        print(f"{name}: of {DATA_SETS}, {sum(hits).to_dict()} hold; {warned} warn", flush=True)


def subjects():
    rng, tables = np.random.default_rng(0), []
    for subject in range(1, SUBJECTS + 1):
        dose, truth = rng.uniform(3, 6), [1.5, 0.085, 0.46] * rng.lognormal(0, [0.6, 0.15, 0.15])
        levels = level(dose, *truth) + rng.normal(0, 0.7, len(HOURS))
        tables.append(pd.DataFrame({"Subject": subject, "Dose": dose, "t": HOURS, "C": levels}))
    for job in (ucde.solve, ucde.train):
        for each in (["ka"], ["ka", "ke", "V"]):
            began = time.process_time()
            posterior = job({**ORAL_DOSE, "data": {"file": pd.concat(tables), "by": "Subject", "each": each}})
            draws = posterior.report.metrics["inference/effective_draws"]
            print(f"{job.__name__}, each {each}: {time.process_time() - began:.0f} s, {draws:.0f} draws", flush=True)


def lynx():
    priors = {
        name: lognormal(mean := median * np.exp(width**2 / 2), mean * np.sqrt(np.expm1(width**2)))
        for name, (median, width) in PRIORS.items()
    }
    problem = {
        "unknowns": ["H", "L"],
        "domain": {"t": [0, 20]},
        "parameters": priors,
        "equations": ["H' = (a - b*L)*H", "L' = (d*H - c)*L"],
        "conditions": ["H(0) = H0", "L(0) = L0"],
        "data": {
            "file": pd.DataFrame({"t": range(len(HARES)), "H": HARES, "L": LYNX}),
            "noise": {"distribution": "lognormal", "std": NOISE},
        },
    }
    for seed in range(4):  # the first also loads the compiled code
        began = time.process_time()
        posterior = ucde.solve(problem, seed=seed)
        seconds, draws = time.process_time() - began, posterior.report.metrics["inference/effective_draws"]
        print(f"{draws:.0f} effective draws in {seconds:.2f} s: {draws / seconds:.0f} a second")
    print(posterior.parameters())


if __name__ == "__main__":
    warnings.simplefilter("ignore", ucde.UcdeWarning)
    for part in sys.argv[1:] or ("coverage", "subjects", "lynx"):
        {"coverage": coverage, "subjects": subjects, "lynx": lynx}[part]()
