"""Kernels on one axis with their closed-form integrals. On several axes the kernel is their product."""

from abc import ABC, abstractmethod
from math import factorial

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy import special

from ucde.quadrature.measure import Array, Axis, Interval


class Kernel(ABC):
    """Coordinates and lengths are standard ones, and integrals are against the axis's probability density."""

    name: str

    @abstractmethod
    def value(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        """k(x, y), broadcast."""

    @abstractmethod
    def slope(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        """d log k / d log length."""

    @abstractmethod
    def integral(self, axis: Axis, x: Array, length: float) -> Array:
        """∫ k(x, y) p(y) dy."""

    @abstractmethod
    def double_integral(self, axis: Axis, length: float) -> float:
        """∫∫ k(x, y) p(x) p(y) dx dy."""

    def matrix(self, axes: tuple[Axis, ...], x: Array, y: Array, lengths: Array) -> Array:
        """The product kernel between points whose last dimension runs over the axes."""
        product = self.value(axes[0], x[..., 0], y[..., 0], lengths[0])
        for a in range(1, len(axes)):
            product *= self.value(axes[a], x[..., a], y[..., a], lengths[a])
        return product


# Smaller factors change no sum, and their products would be subnormal numbers, which are slow.
LARGEST_DECAY = 60.0


class SquaredExponential(Kernel):
    """exp(-(x - y)² / 2ℓ²)."""

    name = "se"

    def value(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return np.exp(-np.minimum(self.slope(axis, x, y, length) / 2, LARGEST_DECAY))

    def slope(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return ((x - y) / length) ** 2

    def integral(self, axis: Axis, x: Array, length: float) -> Array:
        if isinstance(axis, Interval):
            width = np.sqrt(2) * length
            return np.sqrt(np.pi) / 2 * width * (special.erf(x / width) + special.erf((1 - x) / width))
        return length / np.sqrt(1 + length**2) * np.exp(-(x**2) / (2 * (1 + length**2)))

    def double_integral(self, axis: Axis, length: float) -> float:
        if isinstance(axis, Interval):
            width = np.sqrt(2) * length
            return np.sqrt(np.pi) * width * special.erf(1 / width) + width**2 * np.expm1(-1 / width**2)
        return length / np.sqrt(2 + length**2)


class Matern(Kernel):
    """Smoothness p + 1/2: k = Σ cⱼ rʲ exp(-r) with r = √(2p + 1) |x - y| / ℓ. Ornstein-Uhlenbeck is p = 0."""

    def __init__(self, order: int) -> None:
        self.name = f"matern{2 * order + 1}2" if order else "ou"
        self.rate = np.sqrt(2 * order + 1)
        self.powers = np.arange(order + 1)
        self.coefficients = np.array(
            [
                2**j * factorial(order) * factorial(2 * order - j)
                / (factorial(2 * order) * factorial(j) * factorial(order - j))
                for j in range(order + 1)
            ]
        )  # fmt: skip
        self.falls = self.coefficients - np.append(self.coefficients[1:] * self.powers[1:], 0)  # of -k' exp(r)
        self.areas = self.coefficients * special.factorial(self.powers)  # ∫₀^∞ cⱼ rʲ exp(-r) dr

    def value(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        r = np.minimum(np.abs(x - y) * (self.rate / length), LARGEST_DECAY)
        return np.exp(-r) * _horner(self.coefficients, r)

    def slope(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        r = np.abs(x - y) * (self.rate / length)
        return r * _horner(self.falls, r) / _horner(self.coefficients, r)

    def integral(self, axis: Axis, x: Array, length: float) -> Array:
        decay = length / self.rate
        if isinstance(axis, Interval):
            reach = np.maximum(np.stack([x, 1 - x]), 0) / decay
            return decay * special.gammainc(self.powers + 1, reach[..., None]).sum(axis=0) @ self.areas
        moments = _damped_normal_moments(np.stack([x, -x]), 1 / decay, len(self.powers)).sum(axis=1)
        return (self.coefficients / decay**self.powers) @ moments

    def double_integral(self, axis: Axis, length: float) -> float:
        if not isinstance(axis, Interval):  # x - y is normal with variance 2
            return float(self.integral(axis, np.zeros(1), length / np.sqrt(2))[0])
        # 2 ∫₀¹ (1 - t) k(t) dt
        decay, shape = length / self.rate, self.powers + 1
        terms = special.gammainc(shape, 1 / decay) - decay * shape * special.gammainc(shape + 1, 1 / decay)
        return float(2 * decay * terms @ self.areas)


def _horner(coefficients: Array, r: Array) -> Array:
    total = np.full_like(r, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total *= r
        total += coefficient
    return total


def _damped_normal_moments(x: Array, rate: float, count: int) -> Array:
    """Iⱼ = ∫₀^∞ tʲ exp(-rate t) φ(x + t) dt for j < count, stacked in front.

    With a = x + rate, parts give Iⱼ₊₁ = j Iⱼ₋₁ - a Iⱼ. That cancels for large a, where the ratios
    Iⱼ / Iⱼ₋₁ = j / (a + Iⱼ₊₁ / Iⱼ) are run downwards instead.
    """
    a = x + rate
    density = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    below = np.exp(np.minimum(rate * (x + rate / 2), 0)) * special.ndtr(-a)
    moments = [np.where(a > 0, density * np.sqrt(np.pi / 2) * special.erfcx(np.abs(a) / np.sqrt(2)), below)]
    for j in range(count - 1):
        moments.append((j * moments[j - 1] if j else density) - a * moments[j])
    stacked, large = np.array(moments), a > 2
    if count > 1 and large.any():
        a, depth = a[large], 12 + int(360 / a[large].min() ** 1.7)
        ratios = [(np.sqrt(a**2 + 4 * depth) - a) / 2]
        for j in range(depth - 1, 0, -1):
            ratios.append(j / (a + ratios[-1]))
        stacked[1:, large] = stacked[0, large] * np.cumprod(ratios[:-count:-1], axis=0)
    return stacked


class Wiener(Kernel):
    """Brownian motion both ways from a random value at 0: 1 + (|x| + |y| - |x - y|) / 2ℓ."""

    name = "wiener"

    def value(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return 1 + (np.abs(x) + np.abs(y) - np.abs(x - y)) / (2 * length)

    def slope(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return 1 / self.value(axis, x, y, length) - 1

    def integral(self, axis: Axis, x: Array, length: float) -> Array:
        if isinstance(axis, Interval):
            return 1 + x * (1 - x / 2) / length
        return 1 + (np.abs(x) * special.ndtr(-np.abs(x)) - np.expm1(-(x**2) / 2) / np.sqrt(2 * np.pi)) / length

    def double_integral(self, axis: Axis, length: float) -> float:
        return 1 + (1 / 3 if isinstance(axis, Interval) else (np.sqrt(2) - 1) / np.sqrt(np.pi)) / length


class Polynomial(Kernel):
    """Σ 2⁻ʲ Pⱼ(x) Pⱼ(y) up to a degree, with the axis's orthonormal polynomials. It has no length."""

    name = "polynomial"

    def __init__(self, degree: int) -> None:
        self.degree = degree

    def value(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return np.einsum("...j,...j->...", self._features(axis, x), self._features(axis, y))

    def slope(self, axis: Axis, x: Array, y: Array, length: float) -> Array:
        return np.zeros(np.broadcast_shapes(x.shape, y.shape))

    def integral(self, axis: Axis, x: Array, length: float) -> Array:
        return np.ones_like(x)

    def double_integral(self, axis: Axis, length: float) -> float:
        return 1.0

    def _features(self, axis: Axis, x: Array) -> Array:
        j = np.arange(self.degree + 1)
        if isinstance(axis, Interval):
            return legendre.legvander(2 * x - 1, self.degree) * np.sqrt((2 * j + 1) / 2.0**j)
        return hermite_e.hermevander(x, self.degree) / np.sqrt(special.factorial(j) * 2.0**j)


LADDER = (Matern(0), Matern(1), Matern(2), Matern(4), SquaredExponential())  # from rough to smooth


def kernels_named(name: str, degree: int) -> tuple[Kernel, ...]:
    """The kernels among which the data choose."""
    if name == "auto":
        return LADDER
    return tuple(kernel for kernel in (*LADDER, Wiener(), Polynomial(degree)) if kernel.name == name)
