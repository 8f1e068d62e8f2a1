"""Values, derivatives and Taylor coefficients of expressions, from a tape of instructions."""

import math
from typing import NamedTuple

import numpy as np

from ucde.filters.kernels.jit import add_scaled, clear, inner, kernel
from ucde.marginals import Array

ADD, SUB, MUL, DIV, SQRT, POW, EXP, LOG, SIN, COS, TAN, SINH, COSH, TANH = range(14)
ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH, ERF, ERFC, GATE, ENTRY = range(14, 24)
STEP, POSITIVE, FLOOR, PIECE = range(24, 28)  # the switches
# The first registers: the variable, the variable as fixed switches see it, and then the inputs.
TIME, CLOCK, INPUTS = range(3)


class Tape(NamedTuple):
    """Instruction i writes the register `len(registers) - len(code) + i`."""

    code: Array  # rows of (operation, first operand, second operand, the register that holds a function's slope)
    needed: int  # the outputs take this many instructions; the rest compute slopes
    outputs: Array
    switches: Array  # the registers of those steps that depend on the inputs
    registers: Array
    data: Array  # of tables. ENTRY reads data[a + b], and PIECE counts the knots up to a in the list at data[b]


@inner
def _piece(data: Array, first: int, value: float) -> float:
    """The list begins with its length."""
    low, high = 0, int(data[first])
    while low < high:
        middle = (low + high) // 2
        if data[first + 1 + middle] <= value:
            low = middle + 1
        else:
            high = middle
    return float(low)


@inner
def _function(operation: int, a: float, b: float, data: Array) -> float:
    if operation == POW:
        return a**b
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(a)
    if operation == SIN:
        return math.sin(a)
    if operation == COS:
        return math.cos(a)
    if operation == TAN:
        return math.tan(a)
    if operation == SINH:
        return math.sinh(a)
    if operation == COSH:
        return math.cosh(a)
    if operation == TANH:
        return math.tanh(a)
    if operation == ASIN:
        return math.asin(a)
    if operation == ACOS:
        return math.acos(a)
    if operation == ATAN:
        return math.atan(a)
    if operation == ASINH:
        return math.asinh(a)
    if operation == ACOSH:
        return math.acosh(a)
    if operation == ATANH:
        return math.atanh(a)
    if operation == ERF:
        return math.erf(a)
    if operation == ERFC:
        return math.erfc(a)
    if operation == GATE:
        return 0.0 if a == 0 else a * b
    if operation == ENTRY:
        return data[int(a + b)]
    if operation == PIECE:
        return _piece(data, int(b), a)
    if operation == POSITIVE:
        return 1.0 if a > 0 else 0.0 if a <= 0 else a
    if operation == STEP:
        return 1.0 if a > 0 else 0.0 if a < 0 else 0.5 + a  # NaN stays NaN
    return np.floor(a)


@inner
def execute(code: Array, registers: Array, data: Array, count: int) -> None:
    first = len(registers) - len(code)
    for i in range(count):
        operation, a, b = code[i, 0], registers[code[i, 1]], registers[code[i, 2]]
        if operation == MUL:
            value = a * b
        elif operation == ADD:
            value = a + b
        elif operation == SUB:
            value = a - b
        elif operation == DIV:
            value = a / b
        elif operation == SQRT:
            value = math.sqrt(a)
        else:
            value = _function(operation, a, b, data)
        registers[np.uintp(first + i)] = value


@inner
def differentiate(tape: Tape, tangents: Array) -> None:
    """Carry the inputs' rows of `tangents` forward. The whole tape must have been executed."""
    code, registers, width = tape.code, tape.registers, tangents.shape[1]
    first = len(registers) - len(code)
    for i in range(tape.needed):
        operation, a, b = code[i, 0], code[i, 1], code[i, 2]
        if operation == MUL:
            by_a, by_b = registers[b], registers[a]
        elif operation == ADD:
            by_a, by_b = 1.0, 1.0
        elif operation == SUB:
            by_a, by_b = 1.0, -1.0
        elif operation == DIV:
            by_a = 1 / registers[b]
            by_b = -registers[first + i] * by_a
        elif operation == GATE:
            by_a, by_b = 0.0, registers[a]
        else:
            by_a, by_b = registers[code[i, 3]], 0.0
        clear(tangents, (first + i) * width, width)
        # An infinite slope, as of sqrt at zero, would turn the whole row into NaN.
        if abs(by_a) < np.inf:
            add_scaled(tangents, (first + i) * width, by_a, tangents, a * width, width)
        if 0 < abs(by_b) < np.inf:
            add_scaled(tangents, (first + i) * width, by_b, tangents, b * width, width)


@kernel
def tabulate(tape: Tape, inputs: Array, tangents: Array, values: Array, slopes: Array) -> None:
    """The outputs for each row of the first registers, and their tangents unless `slopes` has no columns."""
    for point in range(len(inputs)):
        for i in range(inputs.shape[1]):
            tape.registers[i] = inputs[point, i]
        execute(tape.code, tape.registers, tape.data, len(tape.code) if slopes.shape[2] else tape.needed)
        if slopes.shape[2]:
            differentiate(tape, tangents)
        for row in range(len(tape.outputs)):
            values[point, row] = tape.registers[tape.outputs[row]]
            for column in range(slopes.shape[2]):
                slopes[point, row, column] = tangents[tape.outputs[row], column]


@inner
def _extend_series(code: Array, series: Array, m: int) -> None:
    """Coefficient m > 0 of every result. For v = g(a) with slope w, v' = w a' gives m v[m] = sum j a[j] w[m - j]."""
    first = len(series) - len(code)
    for i in range(len(code)):
        operation, a, b, total = code[i, 0], code[i, 1], code[i, 2], 0.0
        if operation == ADD:
            total = series[a, m] + series[b, m]
        elif operation == SUB:
            total = series[a, m] - series[b, m]
        elif operation == MUL:
            for j in range(m + 1):
                total += series[a, j] * series[b, m - j]
        elif operation == DIV:
            for j in range(m):
                total += series[first + i, j] * series[b, m - j]
            total = (series[a, m] - total) / series[b, 0]
        elif operation == GATE:
            total = 0.0 if series[a, 0] == 0 else series[b, m]
        else:
            for j in range(1, m + 1):
                if series[a, j] != 0:
                    total += j * series[a, j] * series[code[i, 3], m - j] / m
        series[first + i, m] = total


@kernel
def expand(tape: Tape, unit: float, inverse: Array, series: Array, derivatives: Array) -> None:
    """Exact Taylor initialisation: complete the rows of `derivatives`, y^(k + m) unit^m, for m > 0.

    The registers hold a point where the residual F(t, y, ..., y^(k)) vanishes. Coefficient m of F along the solution
    vanishes too, and is linear in y^(k + m) with the matrix dF/dy^(k). Its `inverse` is empty for the identity.
    """
    size, terms = derivatives.shape[1], series.shape[1]
    top = len(derivatives) - terms
    execute(tape.code, tape.registers, tape.data, len(tape.code))
    for register in range(len(series)):
        series[register, 0] = tape.registers[register]
    factorial = 1.0
    for m in range(1, terms):
        factorial *= m
        series[TIME, m] = series[CLOCK, m] = unit if m == 1 else 0.0
        for slot in range(top * size):
            series[INPUTS + slot, m] = series[INPUTS + slot + size, m - 1] * unit / m
        _extend_series(tape.code, series, m)
        for i in range(size):
            total = 0.0 if len(inverse) else series[tape.outputs[i], m]
            for row in range(len(inverse)):
                total += inverse[i, row] * series[tape.outputs[row], m]
            derivatives[top + m, i] = -total * factorial
        for i in range(size):
            series[INPUTS + top * size + i, m] = derivatives[top + m, i] / factorial
        _extend_series(tape.code, series, m)
