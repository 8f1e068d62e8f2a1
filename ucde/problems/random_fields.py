"""Unknown functions: Gaussian processes, written as sums of sines with standard normal coefficients.

The sines vanish at the ends of a box somewhat larger than the problem's, and each has the variance that the spectral
density gives its frequency (Solin and Särkkä, 2020). The coefficients join the uncertain parameters.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import sympy
from sympy.core.cache import cacheit

Array = np.ndarray
# By the number of variables: the error of the covariance. It sets both the margin and the highest frequency.
OMITTED = {1: 1e-9, 2: 1e-5, 3: 1e-3}
_FUNCTIONS: WeakValueDictionary[str, type[Realisation]] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class SineSeries:
    """Of unit variance, or one of the derivatives of such a series."""

    name: str
    ranges: tuple[tuple[float, float], ...]  # on which it has the right covariance
    lengths: tuple[float, ...]
    orders: tuple[int, ...]

    @cached_property
    def reach(self) -> float:
        """In lengths, at which the covariance is negligible. The same number bounds frequency times length."""
        return float(np.sqrt(-2 * np.log(OMITTED[len(self.ranges)])))

    @cached_property
    def boxes(self) -> Array:
        """The start and the width along each variable. An end's mirror image lies a whole reach away."""
        lows, highs = np.transpose(self.ranges)
        margins = self.reach / 2 * np.array(self.lengths)
        return np.column_stack([lows - margins, highs - lows + 2 * margins])

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(int(self.reach * width / (np.pi * length)) for (_, width), length in zip(self.boxes, self.lengths))

    @cached_property
    def frequencies(self) -> list[Array]:
        return [np.pi * np.arange(1, count + 1) / width for count, (_, width) in zip(self.counts, self.boxes)]

    @cached_property
    def modes(self) -> Array:
        """Which sine each coefficient takes along each variable, as (variables, coefficients), the smoothest first."""
        squares = reduce(np.add.outer, [(each * length) ** 2 for each, length in zip(self.frequencies, self.lengths)])
        order = np.argsort(squares, axis=None, kind="stable")[: np.count_nonzero(squares <= self.reach**2)]
        return np.array(np.unravel_index(order, squares.shape))

    @cached_property
    def amplitudes(self) -> Array:
        total = np.ones(self.modes.shape[1])
        for axis, (length, (_, width)) in enumerate(zip(self.lengths, self.boxes)):
            frequencies = self.frequencies[axis][self.modes[axis]]
            density = np.sqrt(2 * np.pi) * length * np.exp(-((frequencies * length) ** 2) / 2)
            total *= np.sqrt(2 / width * density) * frequencies ** self.orders[axis]
        return total

    def _sines(self, axis: int, positions: Array) -> Array:
        phases = np.multiply.outer(positions - self.boxes[axis, 0], self.frequencies[axis])
        return np.sin(phases + self.orders[axis] * np.pi / 2)

    def at(self, *arguments: Any) -> Array:
        """The variables and then the coefficients, all of which broadcast."""
        count = len(self.ranges)
        sines = [self._sines(axis, np.asarray(each, float)) for axis, each in enumerate(arguments[:count])]
        weights = np.stack(np.broadcast_arrays(*arguments[count:]), axis=-1) * self.amplitudes
        if weights.ndim == 1 and count == 2:  # one product of matrices, in place of a table of every mode
            grid = np.zeros(self.counts)
            grid[tuple(self.modes)] = weights
            return (sines[0] @ grid * sines[1]).sum(axis=-1)
        table = reduce(np.multiply, (own[..., modes] for own, modes in zip(sines, self.modes)))
        return np.einsum("...m,...m->...", table, weights, optimize=weights.ndim > 1)

    def at_tensors(self, *arguments: Any) -> Any:
        """Nothing is differentiated through it, since it holds no unknown."""
        like = next(value for value in arguments if hasattr(value, "new_tensor"))
        arrays = (value.cpu().numpy() if hasattr(value, "new_tensor") else value for value in arguments)
        return like.new_tensor(self.at(*arrays))

    @cached_property
    def function(self) -> type[Realisation]:
        """Its name is generated, like a symbol's. Equal series share it."""
        digest = hashlib.sha256(repr((self.name, self.ranges, self.lengths, self.orders)).encode())
        name = f"field{digest.hexdigest()[:16]}"
        return _FUNCTIONS.setdefault(name, type(name, (Realisation,), {"series": self}))


class Realisation(sympy.Function):
    """Each series has a subclass. The arguments are its variables and then its coefficients."""

    series: ClassVar[SineSeries]

    @property
    def positions(self) -> Sequence[sympy.Expr]:
        return self.args[: len(self.series.ranges)]

    @classmethod
    def eval(cls, *arguments: sympy.Expr) -> sympy.Expr | None:
        is_known = all(argument.is_Number for argument in arguments)
        return sympy.Float(float(cls.series.at(*map(float, arguments)))) if is_known else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        series, count = self.series, len(self.positions)
        if argindex > count:
            return self.func(*self.positions, *(int(n == argindex) for n in range(count + 1, len(self.args) + 1)))
        orders = tuple(order + (axis == argindex - 1) for axis, order in enumerate(series.orders))
        return replace(series, orders=orders).function(*self.args)

    @property
    @cacheit
    def written_out(self) -> sympy.Expr:
        series = self.series
        sines = [
            [sympy.sin(frequency * (position - start) + order * np.pi / 2) for frequency in frequencies]
            for position, (start, _), order, frequencies in zip(
                self.positions, series.boxes, series.orders, series.frequencies
            )
        ]
        parts = zip(self.args[len(sines) :], series.amplitudes, series.modes.T)
        return sympy.Add(*(sympy.Mul(c, size, *(own[n] for own, n in zip(sines, mode))) for c, size, mode in parts))


def is_gentle(expression: sympy.Expr) -> bool:
    """A series, or the exponential of one, varies over its own length everywhere and so hides no narrow feature."""
    if isinstance(expression, sympy.exp):
        expression = expression.args[0].as_coeff_Add()[1].as_coeff_Mul()[1]
    return isinstance(expression, Realisation)
