"""The jobs that are Hydra applications. Each is a module here that defines JOB, and a conf/NAME.yaml."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ucde.app.jobs.job import Job

JOBS = {
    "train": "a neural solution of an ODE or a PDE, with its error band",
    "solve": "a Gauss-Markov solution of an ODE",
    "integrate": "an integral by Bayesian quadrature",
    "geodesic": "shortest paths and Karcher means on a manifold",
}


def job_named(name: str) -> "Job":
    return import_module(f"{__name__}.{name}").JOB
