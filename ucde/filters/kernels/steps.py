"""One step of the ODE filter, from the predicted mean to the corrected one and its local error."""

import math
from typing import Any, NamedTuple

import numpy as np

from ucde.filters.kernels.banded import Band, decompose, substitute
from ucde.filters.kernels.gaussian import Record, correct, factorise, triangularise, whiten
from ucde.filters.kernels.interpreter import INPUTS, TIME, Tape, differentiate, execute
from ucde.filters.kernels.jit import inner
from ucde.marginals import Array

# The rows of `scales`, with a column per unknown: what errors are relative to, its floor, the unknown's sign so far,
# the rounding of its equation, and its size under a constant diffusion.
LEVEL, LEAST, SIGN, ROUNDING, UNIT = range(5)
SURPRISE = 1e3  # times the expected residual
MEMORY = 1e4  # times one step's noise; bounds near a hundred already disturb a filter of order 8

# One record of this type is the loop's settings and its memory between calls.
WALK = np.dtype(
    [
        ("top", np.int64),  # the order of the equations
        ("first_order", np.int64),
        ("forgets", np.int64),
        ("restarts", np.int64),  # whether to stop after crossing a switch
        ("tolerance", float),  # the local error to aim for
        ("limit", float),  # times the tolerance, for a step to be rejected
        ("direction", float),
        ("early", float),  # the clock stays between these
        ("late", float),
        ("length", float),  # the unit of a constant diffusion, or 0 to fit it at each step
        ("rise", float),  # the most that the noise may grow by in a step
        ("shrink", float),
        ("longest", float),
        ("step", float),
        ("error", float),  # of recent steps, over the tolerance
        ("diffusion", float),
        ("proposed", float),  # the diffusion of a step that is not yet accepted
        ("sides", float),  # a digest of the switches' positions
        ("stop", np.int64),
        ("guide", np.int64),
        ("steps", np.int64),
        ("wary", np.int64),  # counts down from the last rejection
        ("strained", np.int64),  # steps that showed stiffness
        ("evaluations", np.int64),
    ]
)


class Work(NamedTuple):
    """The prior, and scratch space."""

    binomials: Array
    noise: Array
    spreads: Array  # the deviation that unit noise gives each derivative
    transition: Array
    raw: Array  # j! / unit^j, from a held derivative to the true one
    residuals: Array
    spare: Array
    weights: Array
    amplitudes: Array
    slopes: Array
    rows: Array
    local: Array
    local_reflectors: Array
    tangents: Array


@inner
def _evaluate(tape: Tape, means: Array, node: int, raw: Array, jitter: float, count: int, residuals: Array) -> None:
    size = len(residuals)
    for j in range(len(raw)):
        for i in range(size):
            tape.registers[np.uintp(INPUTS + j * size + i)] = means[node, np.uintp(j * size + i)] * raw[j]
    for slot in range(len(raw) * size if jitter else 0):
        tape.registers[INPUTS + slot] *= 1 + jitter * ((slot + node) ** 2 * 7919 % 1009 / 504.5 - 1)
    execute(tape.code, tape.registers, tape.data, count)
    for i in range(size):
        residuals[i] = tape.registers[tape.outputs[i]]


@inner
def _local_error(work: Work, walk: Any) -> tuple[float, float]:
    """The largest entry and the mean square of the residual, whitened by the noise of one step."""
    size = len(work.residuals)
    for i in range(size):
        work.spare[i] = work.residuals[i] * (1.0 if walk.first_order else work.weights[i])
    if walk.first_order:
        whiten(work.local, size, work.spare)
    largest = total = 0.0
    for i in range(size):
        largest = max(largest, abs(work.spare[i]))
        total += work.spare[i] ** 2
    return (largest if total < np.inf else np.inf), total / size


@inner
def _linearise(tape: Tape, work: Work, top: int) -> None:
    """H in `slopes`, and in `local` the factor of [H N, diag(weights)], the residual's covariance within one step."""
    size, reach = work.slopes.shape
    differentiate(tape, work.tangents)
    for row in range(size):
        for column in range(work.local.shape[1]):
            work.local[row, column] = 0.0
        work.local[row, reach + row] = work.weights[row]
        for j in range(top + 1):
            for i in range(size):
                slope = work.slopes[row, j * size + i] = work.tangents[tape.outputs[row], j * size + i] * work.raw[j]
                for k in range(j + 1 if slope != 0 else 0):
                    work.local[row, k * size + i] += slope * work.noise[j, k] * work.amplitudes[i]
    triangularise(work.local, size, reach, reach + 1, work.local_reflectors)


@inner
def _diffuse(record: Record, node: int, work: Work, scales: Array, walk: Any, fitted: float) -> float:
    """Set the step's noise and factorise. Returns the noise's size, relative to the unknowns' levels.

    Noise that is much larger than in the step before swamps the covariance, and the gain of such a step is unstable:
    it spoils the higher derivatives, which raises the next residual. So the `fitted` noise is approached gradually,
    unless the residual is far beyond what the covariance explains, as at a discontinuity.
    """
    ratio, levels, amplitudes = work.transition[1, 1], len(work.noise), record.amplitudes[node]
    steady = walk.diffusion * (work.transition[-1, -1] if ratio < 1 else ratio * ratio)
    diffusion = max(min(fitted, walk.rise * steady), 0.3 * steady) if steady else fitted
    while True:
        for i in range(len(amplitudes)):
            if walk.length:
                amplitudes[i] = scales[UNIT, i] if walk.first_order else 1.0
                amplitudes[i] *= (abs(record.units[node]) / walk.length) ** (levels - 0.5)
            else:
                amplitudes[i] = diffusion * work.amplitudes[i]
        factorise(record, node, work.transition, work.noise, work.slopes, work.rows)
        expected = 0.0
        for i in range(len(amplitudes)):
            expected += (work.rows[i, i] / work.local[i, i]) ** 2 / len(amplitudes)
        if walk.length or diffusion >= fitted or not fitted > SURPRISE * math.sqrt(expected):
            return diffusion
        diffusion = fitted


@inner
def _forget(record: Record, node: int, columns: int) -> None:
    """Bound the accumulated variance of the values, as an observation that agrees with the mean would.

    The equation says nothing about a shift along its own solutions, but successive linearisations disagree a little
    about that direction. Against a large variance this passes for information, and throws the mean far off.
    """
    factors, block = record.factors, record.amplitudes.shape[1]
    for column in range(columns):
        largest = 0.0
        for i in range(block):
            largest = max(largest, abs(factors[node, column - column % block + i, column]) / record.amplitudes[node, i])
        for row in range(column, factors.shape[1] if largest > MEMORY else 0):
            factors[node, row, column] *= MEMORY / largest


@inner
def filter_step(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any) -> float:
    """Condition on the equation at the predicted mean, then again at the corrected one. Returns the local error.

    The second pass reuses the gain. For the zeroth order it widens the stable steps 20 to 90 times at orders 5 to 8.
    """
    top, size = walk.top, len(work.residuals)
    _evaluate(
        tape, record.means, node, work.raw, 0.0, len(tape.code) if walk.first_order else tape.needed, work.residuals
    )
    walk.evaluations += 1
    spread, held = work.spreads[top - 1], 1 / abs(work.raw[top - 1])
    # A residual of the size of its own rounding counts as an error of just the tolerance.
    rounding = spread / walk.tolerance
    if walk.first_order:
        for i in range(size):
            work.amplitudes[i], work.weights[i] = scales[LEVEL, i] * held, scales[ROUNDING, i] * rounding
        _linearise(tape, work, top)
    else:
        work.amplitudes[0], work.slopes[0, top] = held, work.raw[top]
        work.local[0, 0] = abs(work.raw[top]) * held * work.spreads[top]
        for i in range(size):
            work.weights[i] = 1 / (scales[LEVEL, i] * work.local[0, 0] + scales[ROUNDING, i] * rounding)
    largest, mean_square = _local_error(work, walk)
    if not largest * spread < walk.limit * walk.tolerance:
        return largest * spread
    diffusion = _diffuse(record, node, work, scales, walk, max(math.sqrt(mean_square), 1e-20))
    correct(record, node, work.rows, work.residuals)
    _evaluate(tape, record.means, node, work.raw, 0.0, tape.needed, work.residuals)
    walk.evaluations += 1
    left, _ = _local_error(work, walk)
    if not left * spread < walk.limit * walk.tolerance:
        return left * spread
    correct(record, node, work.rows, work.residuals)
    walk.proposed = diffusion
    if walk.first_order and walk.forgets:
        _forget(record, node, top * size)
    # The solution hardly changes within the step. With the zeroth order, that is stiffness if the field does change.
    change = 0.0
    for i in range(size):
        weight = 1 / work.amplitudes[i] if walk.first_order else work.raw[top] * work.weights[i]
        change = max(change, abs(record.means[node, top * size + i] * weight))
    walk.strained += (
        change < 1e-3 if walk.first_order else left > 0.02 * largest and change < 0.005 + 100 * walk.tolerance
    )
    return largest * spread


@inner
def banded_step(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any, band: Band) -> float:
    """First-order linearisation for a large system.

    As stiffness grows, observing the equation becomes observing the derivative below the highest. All unknowns share
    the covariance of that limit, and Newton's method finds the observed values at which the equations hold.
    """
    top, size = walk.top, len(work.residuals)
    record.amplitudes[node, 0] = work.slopes[0, top - 1] = 1.0
    factorise(record, node, work.transition, work.noise, work.slopes, work.rows)
    for j in range(top + 1):
        for c in range(size):
            seed = work.raw[j] * work.rows[1 + j, 0] / work.rows[0, 0]
            work.tangents[INPUTS + j * size + band.unknowns[c], c % (2 * band.width + 1)] = seed
    change = error = 0.0
    for iteration in range(4):
        _evaluate(tape, record.means, node, work.raw, 0.0, len(tape.code), work.residuals)
        walk.evaluations += 1
        if iteration == 0:
            differentiate(tape, work.tangents)
            decompose(band, tape.outputs, work.tangents)
            for i in range(size):
                work.spare[i] = scales[ROUNDING, i]
            substitute(band, work.spare)
        substitute(band, work.residuals)
        change = 0.0
        for i in range(size):
            level = scales[LEVEL, i] / abs(work.raw[top - 1]) + abs(work.spare[i]) / walk.tolerance
            change += (work.residuals[i] / level) ** 2
        change = math.sqrt(change / size)
        correct(record, node, work.rows, work.residuals)
        error = max(error, change) if change < np.inf else np.inf
        if change <= 0.1 * walk.tolerance:
            break
    return max(error / 4, 3 * change)


@inner
def switch_digest(tape: Tape) -> float:
    sides = 0.0
    for k in range(len(tape.switches)):
        sides += (k + 1) * tape.registers[tape.switches[k]]
    return sides


@inner
def measure_rounding(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any) -> None:
    """How much of each residual rounding may explain, from its response to a small jitter of its inputs."""
    _evaluate(tape, record.means, node, work.raw, 0.0, tape.needed, work.residuals)
    sides = switch_digest(tape)
    tape.registers[TIME] *= 1 + 1e-13
    _evaluate(tape, record.means, node, work.raw, 1e-11, tape.needed, work.spare)
    walk.evaluations += 2
    if switch_digest(tape) != sides:  # a jump is no rounding, and would excuse any error
        return
    # The prediction magnifies rounding by up to a thousand. A tight tolerance pays for short steps instead.
    share = min(max(1e10 * walk.tolerance, 0.05), 1.0)
    for i in range(len(work.spare)):
        response = abs(work.spare[i] - work.residuals[i]) * share
        scales[ROUNDING, i] = max(response, 0.5 * scales[ROUNDING, i]) if response < np.inf else 0.0
