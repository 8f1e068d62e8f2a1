"""A table of one or two arguments as a piecewise polynomial, and as a function inside an expression."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import sympy

from ucde.problems.functions import Switch

Array = np.ndarray
SMOOTHNESS = {"step": -1, "linear": 0, "smooth": 2}  # the highest derivative that is continuous
RANGE_SLACK = 1e-6  # of a table's range: an end such as 2*pi is rounded in a file
_FUNCTIONS: WeakValueDictionary[str, type[Lookup]] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Table:
    """Beyond its range the outermost pieces go on, so that an iteration may stray there. A result may not."""

    name: str
    arguments: tuple[str, ...]
    ranges: tuple[tuple[float, float], ...]
    starts: tuple[Array, ...]  # of the pieces along each axis
    coefficients: Array  # of the powers of the offset from a piece's start, as (*powers, *pieces)
    smoothness: tuple[int, ...]
    has_kinks: bool = True
    subscript: str = ""  # of a derivative

    @classmethod
    def through(cls, name: str, knots: dict[str, Array], values: Array, between: str) -> Table:
        """`values` lie on the grid of the ascending `knots`."""
        coefficients = values
        for axis, positions in enumerate(knots.values()):
            pieces = _pieces(positions, np.moveaxis(coefficients, 2 * axis, 0), between)
            coefficients = np.moveaxis(pieces, (0, 1), (axis, 2 * axis + 1))
        ranges = tuple((float(positions[0]), float(positions[-1])) for positions in knots.values())
        starts = tuple(positions if between == "step" else positions[:-1] for positions in knots.values())
        return cls(name, tuple(knots), ranges, starts, coefficients, (SMOOTHNESS[between],) * len(knots))

    @property
    def label(self) -> str:
        return f"{self.name}_{self.subscript}" if self.subscript else self.name

    @property
    def powers(self) -> tuple[int, ...]:
        return self.coefficients.shape[: len(self.starts)]

    def at(self, *arguments: Any) -> Array:
        return _polynomial(self.starts, self.coefficients, self._pieces_at(arguments), arguments)

    def _pieces_at(self, arguments: Sequence[Any]) -> list[Array]:
        return [starts[1:].searchsorted(value, "right") for starts, value in zip(self.starts, arguments)]

    def at_tensors(self, *arguments: Any) -> Any:
        import torch

        like = next(value for value in arguments if torch.is_tensor(value))
        values = [value if torch.is_tensor(value) else like.new_tensor(value) for value in arguments]
        starts = [like.new_tensor(positions) for positions in self.starts]
        pieces = [torch.bucketize(value.contiguous(), edges[1:], right=True) for edges, value in zip(starts, values)]
        return _polynomial(starts, like.new_tensor(self.coefficients), pieces, values)

    @cached_property
    def slopes(self) -> tuple[Table | None, ...]:
        """The derivative by each argument, or None where the pieces are level."""
        return tuple(
            replace(
                self,
                coefficients=np.polynomial.polynomial.polyder(self.coefficients, axis=axis),
                subscript=self.subscript + self.arguments[axis],
                smoothness=tuple(order - (each == axis) for each, order in enumerate(self.smoothness)),
            )
            if powers > 1
            else None
            for axis, powers in enumerate(self.powers)
        )

    @cached_property
    def integral(self) -> Table:
        """Of a table of one argument, from its first row. It keeps the name, by which its range is checked."""
        (starts,), pieces = self.starts, np.polynomial.polynomial.polyint(self.coefficients)
        pieces[0, 1:] = np.cumsum(np.polynomial.polynomial.polyval(np.diff(starts), pieces[:, :-1], tensor=False))
        return replace(self, coefficients=pieces, smoothness=(self.smoothness[0] + 1,))

    @cached_property
    def counters(self) -> tuple[Table, ...]:
        """For each argument, a rising function that passes a whole number wherever two pieces meet."""
        counters = []
        for argument, starts, (low, high) in zip(self.arguments, self.starts, self.ranges):
            knots = np.append(starts, 2 * high - low)
            counts = np.r_[0.5, 1 : len(starts), len(starts) - 0.5]
            counters.append(replace(Table.through(self.name, {argument: knots}, counts, "linear"), has_kinks=False))
        return tuple(counters)

    def bounds(self, lows: Sequence[Array], highs: Sequence[Array]) -> tuple[Array, Array]:
        """On each of the boxes with these corners."""
        corners = np.array([self.at(*corner) for corner in product(*zip(lows, highs))])
        firsts, lasts = self._pieces_at(lows), self._pieces_at(highs)
        least, most = self._extremes
        least, most = -_greatest(-least, firsts, lasts), _greatest(most, firsts, lasts)
        if max(self.powers) <= 2:  # a straight piece has its extremes at the corners
            is_one_piece = np.equal(firsts, lasts).all(axis=0)
            least, most = np.where(is_one_piece, np.inf, least), np.where(is_one_piece, -np.inf, most)
        return np.minimum(least, corners.min(axis=0)), np.maximum(most, corners.max(axis=0))

    @cached_property
    def _extremes(self) -> tuple[Array, Array]:
        """Bounds on each piece: the least and the greatest of its Bernstein coefficients."""
        from scipy.special import comb

        count, control = len(self.starts), self.coefficients
        for axis, (starts, (_, high), powers) in enumerate(zip(self.starts, self.ranges, self.powers)):
            orders, widths = np.arange(powers), np.diff(starts, append=high)
            scaled = np.moveaxis(control, (axis, count + axis), (-2, -1)) * widths ** orders[:, None]
            to_bernstein = comb(orders[:, None], orders) / comb(powers - 1, orders)
            control = np.moveaxis(to_bernstein @ scaled, (-2, -1), (axis, count + axis))
        return control.min(axis=tuple(range(count))), control.max(axis=tuple(range(count)))

    @cached_property
    def function(self) -> type[Lookup]:
        """Its name is generated, like a symbol's. Equal tables share it, so their expressions are equal too."""
        digest = hashlib.sha256(b"".join(array.tobytes() for array in (*self.starts, self.coefficients)))
        digest.update(repr((self.label, self.arguments, self.ranges, self.smoothness, self.has_kinks)).encode())
        name, base = f"table{digest.hexdigest()[:16]}", KinkedLookup if self.has_kinks else Lookup
        return _FUNCTIONS.setdefault(name, type(name, (base,), {"table": self}))

    def excess(self, axis: int, value: Any) -> Any:
        """Positive where an argument is out of range."""
        low, high = self.ranges[axis]
        return abs(value - (low + high) / 2) - (0.5 + RANGE_SLACK) * (high - low)

    def out_of_range(self, axis: int, value: float) -> str:
        argument, (low, high) = self.arguments[axis], self.ranges[axis]
        return (
            f"the table {self.name} is needed at {argument} = {value:.8g}, outside its range [{low:.8g}, {high:.8g}]; "
            "add rows that reach that far"
        )


def _pieces(positions: Array, values: Array, between: str) -> Array:
    """Along the first axis, as (powers, pieces, ...)."""
    if between == "step":
        return values[None]
    if between == "linear":
        return np.stack([values[:-1], (np.diff(values, axis=0).T / np.diff(positions)).T])
    from scipy.interpolate import CubicSpline

    return CubicSpline(positions, values).c[::-1].copy()


def _greatest(values: Array, firsts: Sequence[Array], lasts: Sequence[Array]) -> Array:
    """A bound on each block of pieces: that of the strips through it, along one axis or the other."""
    strips = []
    for axis, (first, last) in enumerate(zip(firsts, lasts)):
        across = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).max(axis=1)
        strips.append(np.maximum.reduceat(np.append(across, -np.inf), np.c_[first, last + 1].ravel())[::2])
    return np.where(np.equal(firsts, lasts).all(axis=0), values[tuple(firsts)], np.min(strips, axis=0))


def _polynomial(starts: Sequence[Any], coefficients: Any, pieces: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """In NumPy or torch."""
    offsets = [value - edges[piece] for value, edges, piece in zip(arguments, starts, pieces)]
    total = 0 * sum(offsets)  # NaN stays NaN
    for powers in product(*map(range, coefficients.shape[: len(starts)])):
        term = coefficients[powers][tuple(pieces)]
        for offset, power in zip(offsets, powers):
            term = term * offset**power if power else term
        total = total + term
    return total


class Lookup(sympy.Function):
    """Each table has a subclass."""

    table: ClassVar[Table]

    @classmethod
    def eval(cls, *arguments: sympy.Expr) -> sympy.Expr | None:
        """A number out of range stays in the expression, where the check of ranges finds it."""
        if not all(argument.is_comparable for argument in arguments):
            return None
        values = list(map(float, arguments))
        is_outside = any(cls.table.excess(axis, value) > 0 for axis, value in enumerate(values))
        return None if is_outside else sympy.Float(float(cls.table.at(*values)))

    @classmethod
    def _should_evalf(cls, argument: sympy.Expr) -> int:
        return -1

    def _eval_evalf(self, precision: int) -> sympy.Expr | None:
        return sympy.Float(float(self.table.at(*map(float, self.args)))) if self.is_number else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        slope = self.table.slopes[argindex - 1]
        return sympy.S.Zero if slope is None else slope.function(*self.args)


class KinkedLookup(Lookup, Switch):
    @property
    def triggers(self) -> tuple[sympy.Expr, ...]:
        counts = (counter.function(argument) for counter, argument in zip(self.table.counters, self.args))
        return tuple(sympy.sin(sympy.pi * count) for count in counts)

    @property
    def jump_triggers(self) -> tuple[sympy.Expr, ...]:
        return tuple(trigger for trigger, order in zip(self.triggers, self.table.smoothness) if order < 0)
