"""The lynx and hares of `fits.py`, by two of PyMC's routes to an ODE. It needs PyMC, and not ucde.

Run with `python scripts/bench/fits_pymc.py [ROUTE...]`. The chains run one after another, and start at the best fit.
Times are processor seconds of tuning and sampling, without compilation. Draws are ArviZ's least bulk figure.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import sys
import time

import arviz as az
import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from lynx_hare import HARES, LYNX, NOISE, PRIORS
from pytensor.compile.ops import as_op
from scipy.integrate import odeint

YEARS, CHAINS = np.arange(len(HARES), dtype=float), 2
START = dict(zip(PRIORS, [0.55, 0.028, 0.8, 0.024, 34.0, 5.9]))
STEPS_PER_YEAR = 4  # of the classical Runge-Kutta method, which then errs by about 1e-4


def slope(y, t, p):
    return (p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]


def by_odeint(p):
    compiled = numba.njit(slope)

    @as_op(itypes=[pt.dvector], otypes=[pt.dmatrix])
    def solved(values):
        return odeint(compiled, values[4:], YEARS, (values,), rtol=1e-6, atol=1e-8)

    compiled(np.ones(2), 0.0, np.ones(6))
    return solved(pt.stack(p))


def by_scan(p):
    def step(hares, lynx, *rates):
        h, y, stages = 1 / STEPS_PER_YEAR, (hares, lynx), [(0, 0)]
        for share in (0, h / 2, h / 2, h):
            stages.append(slope([value + share * last for value, last in zip(y, stages[-1])], 0, rates))
        return [value + h / 6 * (k[1] + 2 * k[2] + 2 * k[3] + k[4]) for value, k in zip(y, zip(*stages))]

    paths, _ = pytensor.scan(step, outputs_info=p[4:], non_sequences=p[:4], n_steps=20 * STEPS_PER_YEAR)
    return pt.concatenate([pt.stack(p[4:])[None], pt.stack(paths, axis=1)[STEPS_PER_YEAR - 1 :: STEPS_PER_YEAR]])


def with_pymc(step, draws, tune):
    method = step()
    began = time.process_time()
    return pm.sample(draws, tune=tune, step=method, chains=CHAINS, cores=1, progressbar=False, random_seed=0), began


def with_nutpie():
    import nutpie

    compiled = nutpie.compile_pymc_model(pm.modelcontext(None), jitter_rvs=set())
    began = time.process_time()
    return nutpie.sample(compiled, draws=1000, tune=400, chains=CHAINS, cores=1, seed=0, progress_bar=False), began


ROUTES = {
    "odeint": (by_odeint, lambda: with_pymc(lambda: pm.DEMetropolisZ(scaling=0.01), 15_000, 3000)),
    "scan": (by_scan, with_nutpie),
}

if __name__ == "__main__":
    for route in sys.argv[1:] or ROUTES:
        solver, sampler = ROUTES[route]
        with pm.Model():
            parameters = [pm.LogNormal(name, np.log(m), s, initval=START[name]) for name, (m, s) in PRIORS.items()]
            pm.LogNormal("pelts", pt.log(solver(parameters)), NOISE, observed=np.c_[HARES, LYNX])
            result, began = sampler()
            seconds = time.process_time() - began
        table = az.summary(result, var_names=list(PRIORS), round_to=4)
        draws = table["ess_bulk"].min()
        print(
            table[["mean", "sd", "r_hat"]], f"\n{route}: {draws:.0f} in {seconds:.1f} s: {draws / seconds:.1f} a second"
        )
