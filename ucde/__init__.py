"""Differential equations and integrals, solved with error bars that hold."""

from importlib import import_module
from typing import Any

from ucde.errors import InputError, SolveError, UcdeError, UcdeWarning

# Imported on first use, so that `ucde --help` and each job load only the libraries they need.
_HOMES = {
    "train": "ucde.api.train",
    "solve": "ucde.api.solve",
    "integrate": "ucde.api.integrate",
    "geodesic": "ucde.api.geodesic",
    "load": "ucde.storage",
    "Method": "ucde.uncertainty.method",
    "SecondStage": "ucde.uncertainty.second_stage",
    "Descent": "ucde.neural.optimizers.descent",
}

__all__ = ["InputError", "SolveError", "UcdeError", "UcdeWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ucde' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
