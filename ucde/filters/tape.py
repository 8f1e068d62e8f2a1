"""Expressions as a tape of instructions, so that a new equation needs no compilation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy

from ucde.filters.kernels import interpreter as ops
from ucde.filters.kernels.interpreter import ADD, CLOCK, DIV, INPUTS, MUL, SUB, TIME, Tape, tabulate
from ucde.filters.kernels.jit import aligned
from ucde.marginals import Array
from ucde.problems.functions import atan2, gate
from ucde.problems.interpolation import Lookup
from ucde.problems.random_fields import Realisation
from ucde.problems.symbols import variable_symbol

FIXED, TIMED, MOVING = range(3)  # what a register depends on: constants, the variable too, or an input


class Program:
    """Functions of the variable, of `size` inputs placed by `slots`, and of parameters given at run time."""

    def __init__(
        self,
        expressions: Sequence[sympy.Expr],
        slots: Mapping[sympy.Symbol, int],
        size: int,
        parameters: Sequence[sympy.Symbol],
    ) -> None:
        self.size = size
        symbols = {symbol: INPUTS + slot for symbol, slot in slots.items()}
        symbols |= {symbol: INPUTS + size + i for i, symbol in enumerate(parameters)}
        builder = _Builder(symbols, [TIMED] * INPUTS + [MOVING] * size + [FIXED] * len(parameters))
        self._tape = builder.finish([builder.convert(expression, TIME) for expression in expressions])
        self.is_timed, self.is_linear = builder.is_timed, builder.is_linear

    def bind(self, parameters: Array) -> Tape:
        """A tape with registers of its own."""
        registers = self._tape.registers.copy()
        registers[INPUTS + self.size : INPUTS + self.size + len(parameters)] = parameters
        return self._tape._replace(registers=registers)


def seeded(tape: Tape, slots: range) -> Array:
    """Tangents for the derivatives with respect to these inputs."""
    tangents = aligned(len(tape.registers) if slots else 0, len(slots))
    tangents[np.arange(slots.start, slots.stop) + INPUTS, np.arange(len(slots))] = 1
    return tangents


def evaluate(tape: Tape, times: Array, clocks: Array, inputs: Array, slots: range = range(0)) -> tuple[Array, Array]:
    """Values as (points, outputs), and their derivatives with respect to the inputs `slots` along one more axis."""
    values, slopes = (np.empty((len(times), len(tape.outputs), *last)) for last in ((), (len(slots),)))
    first = np.empty((len(times), INPUTS + inputs.shape[-1]))
    first[:, TIME], first[:, CLOCK], first[:, INPUTS:] = times, clocks, inputs
    tabulate(tape, first, seeded(tape, slots), values, slopes)
    return values, slopes


class _Builder:
    """Equal subexpressions share a register."""

    def __init__(self, symbols: dict[sympy.Symbol, int], kinds: list[int]) -> None:
        self.symbols, self.kinds = symbols, kinds
        self.constants: dict[float, int] = {}
        self.results: dict[tuple[int, int, int], int] = {}
        self.converted: dict[tuple[sympy.Expr, int], int] = {}
        self.is_timed, self.is_linear = False, True
        self.data: list[Array] = []

    def number(self, value: float) -> int:
        if value not in self.constants:
            self.constants[value] = len(self.kinds)
            self.kinds.append(FIXED)
        return self.constants[value]

    def emit(self, operation: int, a: int, b: int | None = None) -> int:
        b = a if b is None else b
        key = (operation, b, a) if operation in (ADD, MUL) and b < a else (operation, a, b)
        if key not in self.results:
            self.results[key] = len(self.kinds)
            self.kinds.append(max(self.kinds[a], self.kinds[b]))
            first, second = self.kinds[a] == MOVING, self.kinds[b] == MOVING
            is_product = operation in (MUL, ops.GATE)
            self.is_linear &= not (first and second if is_product else second and operation not in (ADD, SUB))
            self.is_linear &= not (first and operation in (ops.POW, ops.PIECE))
        return self.results[key]

    def convert(self, expression: sympy.Expr, time: int) -> int:
        if (expression, time) not in self.converted:
            self.converted[expression, time] = self._convert(expression, time)
        return self.converted[expression, time]

    def _convert(self, expression: sympy.Expr, time: int) -> int:
        if expression in self.symbols:
            return self.symbols[expression]
        if expression.is_Symbol:
            assert expression == variable_symbol(0)
            self.is_timed = True
            return time
        if not expression.args:
            return self.number(float(expression) if expression.is_extended_real else math.nan)
        if expression.is_Add:
            return self._sum(expression.args, time)
        if expression.is_Mul or expression.is_Pow:
            return self._product(sympy.Mul.make_args(expression), time)
        if isinstance(expression, atan2):
            return self.convert(expression.by_half_angle, time)
        if isinstance(expression, Realisation):
            return self.convert(expression.written_out, time)
        if isinstance(expression, Lookup):
            return self._looked_up(expression, time)
        name, first = type(expression).__name__, self.convert(expression.args[0], time)
        if isinstance(expression, gate):
            return self.emit(ops.GATE, first, self.convert(expression.args[1], time))
        if name in ("floor", "positive"):
            return self.emit(getattr(ops, name.upper()), self._trigger(expression.args[0], time))
        if name not in ("heaviside", "absolute", "maximum"):
            return self.emit(getattr(ops, name.upper()), first)
        on = self.emit(ops.STEP, self._trigger(expression.trigger, time))
        if name == "heaviside":
            return on
        off = self.emit(SUB, self.number(1), on)
        if name == "absolute":
            return self.emit(MUL, first, self.emit(SUB, on, off))
        return self.emit(ADD, self.emit(MUL, on, first), self.emit(MUL, off, self.convert(expression.args[1], time)))

    def _trigger(self, expression: sympy.Expr, time: int) -> int:
        """A switch at a fixed position reads the clock, which a solver holds on the side that it is working on."""
        register = self.convert(expression, time)
        return self.convert(expression, CLOCK) if self.kinds[register] == TIMED else register

    def _stored(self, values: Array) -> int:
        """A register with the place of these values in the tape's data."""
        self.data.append(values.ravel())
        return self.number(sum(map(len, self.data[:-1])))

    def _looked_up(self, lookup: Lookup, time: int) -> int:
        """A switch chooses the piece, and the rest is a polynomial."""
        table, piece, offsets = lookup.table, self.number(0), []
        for starts, argument in zip(table.starts, lookup.args):
            knots = self._stored(np.append(len(starts) - 1, starts[1:]))
            own = self.emit(ops.PIECE, self._trigger(argument, time), knots)
            start = self.emit(ops.ENTRY, own, self._stored(starts))
            offsets.append(self.emit(SUB, self.convert(argument, time), start))
            piece = self.emit(ADD, self.emit(MUL, piece, self.number(len(starts))), own)
        return self._horner(table.coefficients, piece, offsets)

    def _horner(self, coefficients: Array, piece: int, offsets: Sequence[int]) -> int:
        if not offsets:
            return self.emit(ops.ENTRY, piece, self._stored(coefficients))
        total, *lower = (self._horner(part, piece, offsets[1:]) for part in coefficients[::-1])
        for coefficient in lower:
            total = self.emit(ADD, self.emit(MUL, total, offsets[0]), coefficient)
        return total

    def _sum(self, terms: Sequence[sympy.Expr], time: int) -> int:
        signed = []
        for term in terms:
            negated = term.is_Mul and term.args[0] is sympy.S.NegativeOne
            signed.append((negated, self._product(term.args[1:], time) if negated else self.convert(term, time)))
        signed.sort(key=lambda item: item[0])
        total = self.number(0) if signed[0][0] else signed.pop(0)[1]
        for negated, register in signed:
            total = self.emit(SUB if negated else ADD, total, register)
        return total

    def _product(self, factors: Sequence[sympy.Expr], time: int) -> int:
        above: list[int] = []
        below: list[int] = []
        for factor in factors:
            if not factor.is_Pow:
                above.append(self.convert(factor, time))
                continue
            base, exponent = self.convert(factor.base, time), factor.exp
            if exponent.is_Number and (halves := 2 * float(exponent)).is_integer() and 0 < abs(halves) <= 64:
                (above if halves > 0 else below).append(self._power(base, int(abs(halves))))
            elif self.kinds[power := self.convert(exponent, time)] == FIXED:
                above.append(self.emit(ops.POW, base, power))
            else:
                above.append(self.emit(ops.EXP, self.emit(MUL, power, self.emit(ops.LOG, base))))
        total = above.pop() if above else self.number(1)
        for operation, registers in ((MUL, above), (DIV, below)):
            for register in registers:
                total = self.emit(operation, total, register)
        return total

    def _power(self, base: int, halves: int) -> int:
        if halves <= 2:
            return base if halves == 2 else self.emit(ops.SQRT, base)
        part = 1 if halves % 2 else 2 if halves % 4 else halves // 2
        return self.emit(MUL, self._power(base, part), self._power(base, halves - part))

    def _slope(self, operation: int, a: int, b: int, value: int) -> int:
        """The derivative of a function, by instructions whose own derivatives lead to no new functions in the end."""
        emit, number, one = self.emit, self.number, self.number(1)
        match operation:
            case ops.SQRT:
                return emit(DIV, number(0.5), value)
            case ops.POW:
                return emit(DIV, emit(MUL, b, value), a)
            case ops.EXP:
                return value
            case ops.LOG:
                return emit(DIV, one, a)
            case ops.SIN | ops.SINH | ops.COSH:
                return emit({ops.SIN: ops.COS, ops.SINH: ops.COSH, ops.COSH: ops.SINH}[operation], a)
            case ops.COS:
                return emit(SUB, number(0), emit(ops.SIN, a))
            case ops.TAN | ops.TANH:
                return emit(ADD if operation == ops.TAN else SUB, one, emit(MUL, value, value))
            case ops.ATAN | ops.ATANH:
                return emit(DIV, one, emit(ADD if operation == ops.ATAN else SUB, one, emit(MUL, a, a)))
            case ops.ASIN | ops.ACOS | ops.ASINH:
                root = emit(ops.SQRT, emit(ADD if operation == ops.ASINH else SUB, one, emit(MUL, a, a)))
                return emit(DIV, number(-1 if operation == ops.ACOS else 1), root)
            case ops.ACOSH:
                return emit(DIV, one, emit(ops.SQRT, emit(SUB, emit(MUL, a, a), one)))
            case ops.ERF | ops.ERFC:
                height = number((2 if operation == ops.ERF else -2) / math.sqrt(math.pi))
                return emit(MUL, height, emit(ops.EXP, emit(SUB, number(0), emit(MUL, a, a))))
        return number(0)

    def finish(self, outputs: list[int]) -> Tape:
        needed = len(self.results)
        rows: list[tuple[int, int, int, int]] = []
        while len(rows) < len(self.results):
            for (operation, a, b), value in list(self.results.items())[len(rows) :]:
                varies = operation > DIV and self.kinds[value] != FIXED
                rows.append((operation, a, b, self._slope(operation, a, b, value) if varies else self.number(0)))
        # Constants were numbered as they came; move them in front of the results.
        is_result = np.zeros(len(self.kinds), bool)
        is_result[list(self.results.values())] = True
        renumbered = np.argsort(np.argsort(is_result, kind="stable")).astype(np.uint32)
        code = np.array(rows, dtype=np.uint32).reshape(-1, 4)
        code[:, 1:] = renumbered[code[:, 1:]]
        registers = np.zeros(len(self.kinds))
        registers[renumbered[list(self.constants.values())]] = list(self.constants)
        steps = [value for key, value in self.results.items() if key[0] >= ops.STEP and self.kinds[value] == MOVING]
        data = np.concatenate([np.empty(0), *self.data])
        return Tape(code, needed, renumbered[outputs], renumbered[np.array(steps, int)], registers, data)
