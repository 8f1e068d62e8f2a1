"""Distributions of uncertain parameters, each written as a map from a standard normal."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

COEFFICIENT = "#"  # no declared name can hold it


@dataclass(frozen=True)
class Prior:
    """`location` and `scale` are the mean and deviation (of the logarithm, if log-normal), or the low end and width."""

    family: Literal["normal", "lognormal", "uniform"]
    location: float
    scale: float

    def from_standard(self, z: Any) -> np.ndarray:
        value = self.location + self.scale * (special.ndtr(z) if self.family == "uniform" else np.asarray(z))
        return np.exp(value) if self.family == "lognormal" else value

    def to_standard(self, value: Any) -> np.ndarray:
        z = ((np.log(value) if self.family == "lognormal" else np.asarray(value)) - self.location) / self.scale
        return special.ndtri(z) if self.family == "uniform" else z


def declared_name(name: str) -> str:
    """The function f of its coefficient f#3. Any other parameter is its own."""
    return name.partition(COEFFICIENT)[0]


def is_coefficient(name: str) -> bool:
    """An experiment's label may follow, in square brackets."""
    return COEFFICIENT in name.partition("[")[0]
