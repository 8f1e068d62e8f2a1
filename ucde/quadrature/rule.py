"""What every rule receives and returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ucde.quadrature.measure import Array
from ucde.quadrature.process import EPSILON


@dataclass(frozen=True)
class Values:
    """The integrand, or its logarithm, at standard nodes in the order of evaluation."""

    nodes: Array
    raw: Array
    logarithmic: bool = False

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: Array | slice) -> "Values":
        return replace(self, nodes=self.nodes[rows], raw=self.raw[rows])

    def scaled(self) -> tuple[Array, float]:
        """The integrand over its largest size, and the logarithm of that size."""
        if self.logarithmic:
            top = self.raw.max() if np.isfinite(self.raw.max()) else 0.0
            return np.exp(self.raw - top), float(top)
        top = np.abs(self.raw).max() or 1.0
        return self.raw / top, float(np.log(top))

    @property
    def flat(self) -> bool:
        return bool(np.ptp(self.scaled()[0]) <= 16 * EPSILON)


@dataclass(frozen=True)
class Estimate:
    """The integral is (mean ± std) · exp(log_unit), so that no size underflows."""

    mean: float
    std: float
    log_unit: float = 0.0
    doubt: str = ""  # why the deviation is infinite, if it is

    @classmethod
    def sum_of(cls, parts: Sequence["Estimate"], log_unit: float) -> "Estimate":
        """Of independent parts."""
        means, stds = np.array([part.in_unit(log_unit) for part in parts]).T
        doubt = next(filter(None, (part.doubt for part in parts)), "")
        return cls(float(means.sum()), float(np.hypot.reduce(stds)), log_unit, doubt)

    def in_unit(self, log_unit: float) -> tuple[float, float]:
        shift = self.log_unit - log_unit
        with np.errstate(divide="ignore", over="ignore"):
            mean, std = np.exp(np.log([abs(self.mean), self.std]) + shift)
        return float(np.copysign(mean, self.mean)), float(std)

    def doubted(self, doubt: str) -> "Estimate":
        return replace(self, std=np.inf, doubt=doubt)


FLAT = "the integrand was flat at every node, so nothing bounds it between them"
TOO_FEW = "there are too few evaluations to judge the integrand's amplitude"
HIDDEN_PEAK = "one or two nodes carry the whole integral, so its peak is not resolved"


class Rule(Protocol):
    """Integrates against the standard measure, whose mass is one."""

    @property
    def kernel(self) -> str:
        """The prior that the data favour."""

    @property
    def mismatch(self) -> tuple[float, int] | None:
        """r on the values that the last update brought, and their number."""

    def propose(self, most: int) -> Array:
        """The next nodes: at least one, and at most `most`."""

    def update(self, values: Values) -> Estimate:
        """Take in all values so far."""

    def curve(self, x: Array) -> tuple[Array, Array] | None:
        """The integrand's posterior mean and deviation, in the unit of `Values.scaled`."""


def effective_count(sizes: Array) -> float:
    """How many of these non-negative numbers carry their sum."""
    shares = sizes / (sizes.max() or 1.0)
    return float(shares.sum() ** 2 / (shares @ shares)) if shares.any() else 0.0
