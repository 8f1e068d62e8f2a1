"""What is integrated against: a product of intervals and normal densities.

The rules work in standard coordinates, where each axis is uniform on [0, 1] or a standard normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from ucde.problems.integral import Domain

Array = np.ndarray
THIN = 1e-6  # deviations, within which a normal density is as good as level


@dataclass(frozen=True)
class Interval:
    """[origin, origin + scale], with the ordinary length as its measure."""

    origin: float = 0.0
    scale: float = 1.0
    span: ClassVar[float] = 1.0  # the width that holds most of the measure
    limits: ClassVar[tuple[float, float]] = (0.0, 1.0)

    @property
    def log_mass(self) -> float:
        return float(np.log(self.scale))

    def quantile(self, level: Array) -> Array:
        return level

    def cdf(self, x: Array) -> Array:
        return np.clip(x, 0, 1)

    def log_density(self, x: Array) -> Array:
        return np.where((x >= 0) & (x <= 1), 0.0, -np.inf)

    def log_between(self, low: Array, high: Array) -> Array:
        return np.log(high - low)


@dataclass(frozen=True)
class Normal:
    """The normal density with mean `origin` and deviation `scale`."""

    origin: float = 0.0
    scale: float = 1.0
    span: ClassVar[float] = 4.0
    limits: ClassVar[tuple[float, float]] = (-38.0, 38.0)  # beyond them the density underflows
    log_mass: ClassVar[float] = 0.0

    def quantile(self, level: Array) -> Array:
        return special.ndtri(level)

    def cdf(self, x: Array) -> Array:
        return special.ndtr(x)

    def log_density(self, x: Array) -> Array:
        return -(x**2 + np.log(2 * np.pi)) / 2

    def log_between(self, low: Array, high: Array) -> Array:
        """From the nearer tail, or by the midpoint rule where that difference would lose its digits."""
        middle, half = -np.abs(low + high) / 2, (high - low) / 2
        inner, outer = special.log_ndtr(middle + half), special.log_ndtr(middle - half)
        with np.errstate(all="ignore"):
            exact = inner + np.log(-np.expm1(outer - inner))
        return np.where(half > THIN, exact, self.log_density(middle) + np.log(2 * half))


Axis = Interval | Normal


class Measure:
    """Points are arrays of shape (count, axes)."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = tuple(axes)
        self.dimension = len(self.axes)
        self.log_mass = sum(axis.log_mass for axis in self.axes)
        self.origin = np.array([axis.origin for axis in self.axes])
        self.scale = np.array([axis.scale for axis in self.axes])
        self.span = np.array([axis.span for axis in self.axes])
        self.low, self.high = np.array([axis.limits for axis in self.axes]).T
        self.bounded = np.array([isinstance(axis, Interval) for axis in self.axes])
        self.is_interval = self.dimension == 1 and bool(self.bounded[0])

    @classmethod
    def of(cls, domain: Domain) -> "Measure":
        kinds: dict[str, type[Axis]] = {"uniform": Interval, "normal": Normal}
        return cls([kinds[axis.family](axis.location, axis.scale) for axis in domain.values()])

    def from_standard(self, x: Array) -> Array:
        return self.origin + self.scale * x

    def to_standard(self, points: Array) -> Array:
        return (points - self.origin) / self.scale

    def quantile(self, levels: Array) -> Array:
        return self._by_axis(lambda axis, level: axis.quantile(level), np.clip(levels, 1e-16, 1 - 1e-16))

    def cdf(self, x: Array) -> Array:
        return self._by_axis(lambda axis, column: axis.cdf(column), x)

    def log_density(self, x: Array) -> Array:
        return self._by_axis(lambda axis, column: axis.log_density(column), x).sum(axis=1)

    def log_volume(self, low: Array, high: Array) -> Array:
        """Of the boxes between these corners."""
        return np.sum([axis.log_between(*ends) for axis, *ends in zip(self.axes, low.T, high.T)], axis=0)

    def between(self, low: Array, high: Array, levels: Array) -> Array:
        """The quantiles within the boxes between these corners. A normal's are taken from its nearer tail."""
        signs = np.where(self.bounded | (low + high < 0), 1, -1)
        first, last = self.cdf(signs * low), self.cdf(signs * high)
        exact = signs * self._by_axis(lambda axis, level: axis.quantile(level), first + levels * (last - first))
        return np.where((high - low > 2 * THIN) & (exact > low) & (exact < high), exact, low + levels * (high - low))

    def inside(self, x: Array) -> Array:
        """The points that lie strictly within the limits, since an integrand may be singular on them."""
        return x[((x > self.low) & (x < self.high)).all(axis=1)]

    def _by_axis(self, apply: Callable[[Axis, Array], Array], x: Array) -> Array:
        return np.column_stack([apply(axis, column) for axis, column in zip(self.axes, x.T)])
