"""The step loop of the ODE filter. It always runs towards larger `times`, which are the variable times `direction`."""

import math
from typing import Any, NamedTuple

import numpy as np

from ucde.filters.kernels.banded import Band, decompose, substitute
from ucde.filters.kernels.gaussian import Record, correct, factorise, predict, triangularise, whiten
from ucde.filters.kernels.interpreter import CLOCK, INPUTS, TIME, Tape, differentiate, execute
from ucde.filters.kernels.jit import inner, kernel
from ucde.marginals import Array

FULL, DONE, STUCK, NOT_FINITE, OVERFLOW = range(5)
# The rows of `scales`: what errors are relative to, its floor, the unknown's sign, and so on.
LEVEL, LEAST, SIGN, ROUNDING, UNIT = range(5)
UNSEEN, CHANGING = 0.0, 2.0  # besides the two signs
LARGEST = 1e140  # its square must be a number
SMALLEST = 1e-100
SURPRISE = 1e3  # times the expected residual
MEMORY = 1e4  # times one step's noise; a steady filter of order 8 stays below a few hundred
DEPTH = 1e-6  # below this share of its peak, the error of an unknown that changes sign is held in absolute terms

# One record of this type is the loop's settings and its memory between calls.
WALK = np.dtype(
    [(name, float) for name in ("tolerance", "limit", "direction", "early", "late", "length", "shrink", "longest")]
    + [(name, float) for name in ("step", "diffusion", "error")]
    + [
        (name, np.int64)
        for name in ("top", "first_order", "forgets", "stop", "guide", "steps", "strained", "evaluations")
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
            slot = np.uintp(j * size + i)
            tape.registers[np.uintp(INPUTS + j * size + i)] = means[node, slot] * raw[j]
    for slot in range(len(raw) * size if jitter else 0):
        tape.registers[INPUTS + slot] *= 1 + jitter * ((slot + node) ** 2 * 7919 % 1009 / 504.5 - 1)
    execute(tape.code, tape.registers, count)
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
    diffusion = max(min(fitted, 4 * steady), 0.3 * steady) if steady else fitted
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
def _filter_step(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any) -> float:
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
    walk.diffusion = diffusion
    if walk.first_order and walk.forgets:
        _forget(record, node, top * size)
    # Stiffness: the correction moves the field much, although the solution hardly changes within the step.
    change = 0.0
    for i in range(0 if walk.first_order else size):
        change = max(change, abs(record.means[node, top * size + i] * work.raw[top]) * work.weights[i])
    walk.strained += left > 0.02 * largest and change < 0.005 + 100 * walk.tolerance
    return largest * spread


@inner
def _banded_step(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any, band: Band) -> float:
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
def _measure_rounding(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any) -> None:
    """How much of each residual rounding may explain, from its response to a small jitter of its inputs."""
    _evaluate(tape, record.means, node, work.raw, 0.0, tape.needed, work.residuals)
    tape.registers[TIME] *= 1 + 1e-13
    _evaluate(tape, record.means, node, work.raw, 1e-11, tape.needed, work.spare)
    walk.evaluations += 2
    # The prediction magnifies rounding by up to a thousand. A tight tolerance pays for short steps instead.
    share = min(max(1e10 * walk.tolerance, 0.05), 1.0)
    for i in range(len(work.spare)):
        response = abs(work.spare[i] - work.residuals[i]) * share
        scales[ROUNDING, i] = max(response, 0.5 * scales[ROUNDING, i]) if response < np.inf else 0.0


@inner
def _follow_levels(record: Record, node: int, work: Work, scales: Array, top: int) -> bool:
    """Errors are relative to an unknown's size over the next few steps. Returns whether all sizes can be held.

    One that keeps its sign, as a population does, is followed however low it falls, since it may grow again.
    """
    size, is_crawling = len(work.residuals), abs(record.units[node]) < 1e-10 * abs(record.times[node])
    for i in range(size):
        value = record.means[node, (top - 1) * size + i] * work.raw[top - 1]
        if not abs(value) < LARGEST:
            return False
        if scales[SIGN, i] == UNSEEN:
            scales[SIGN, i] = math.copysign(1.0, value) if abs(value) > scales[LEAST, i] else UNSEEN
        elif scales[SIGN, i] * value <= 0 or is_crawling:
            scales[SIGN, i] = CHANGING
        scales[LEAST, i] = max(scales[LEAST, i], DEPTH * abs(value))
        least = SMALLEST if abs(scales[SIGN, i]) == 1 else scales[LEAST, i]
        change = abs(record.means[node, top * size + i] * work.raw[top - 1])
        fading = 0.5 if abs(scales[SIGN, i]) == 1 else 0.9
        scales[LEVEL, i] = max(abs(value), 4 * change, fading * scales[LEVEL, i], least)
    return True


@kernel
def advance(
    tape: Tape, record: Record, work: Work, scales: Array, walks: Any, stops: Array, guide: Array, band: Band | None
) -> tuple[int, int]:
    """Fill the record from entry 1 on. Returns the last node and why the loop ended.

    Steps land on every one of `stops`, and on those only if the error has no `limit`. No step is longer than `shrink`
    times the step of the mesh `guide` at that place.
    """
    walk, levels = walks[0], len(work.noise)
    top, node, failure, growth = walk.top, 1, STUCK, 2.0
    exponent = 1 / (levels - top + 1)
    while node < len(record.times):
        time, stop = record.times[node - 1], stops[walk.stop]
        while walk.guide + 2 < len(guide) and guide[walk.guide + 1] <= time:
            walk.guide += 1
        step = min(walk.step, walk.longest, walk.shrink * (guide[walk.guide + 1] - guide[walk.guide]))
        reached = stop if step * 1.01 >= stop - time else time + min(step, (stop - time) / 2)
        step = reached - time
        if reached != stop and step < 2e-15 * abs(time) + 1e-40 * (stop - time):
            return node - 1, failure
        unit = step * walk.direction
        record.times[node], record.units[node] = reached, unit
        record.observed[node] = record.amplitudes.shape[1]
        ratio, power = unit / record.units[node - 1], 1.0
        for k in range(levels):
            for j in range(k + 1):
                work.transition[j, k] = work.binomials[j, k] * power
            power *= ratio
        for j in range(1, top + 1):
            work.raw[j] = work.raw[j - 1] * j / unit
        predict(record, node, work.transition)
        tape.registers[TIME] = reached * walk.direction
        tape.registers[CLOCK] = min(max(reached, walk.early), walk.late) * walk.direction
        if band is None:
            error = _filter_step(tape, record, node, work, scales, walk) / walk.tolerance
        else:
            error = _banded_step(tape, record, node, work, scales, walk, band) / walk.tolerance
        if not error < walk.limit:
            failure, growth = STUCK if error < np.inf else NOT_FINITE, 1.0
            if walk.limit == np.inf:
                return node - 1, NOT_FINITE
            _measure_rounding(tape, record, node, work, scales, walk)
            walk.step = step * (max(0.1, 0.8 * (error / walk.limit) ** -exponent) if error < np.inf else 0.25)
            continue
        if not _follow_levels(record, node, work, scales, top):
            return node - 1, OVERFLOW
        if walk.steps % 8 == 0:
            _measure_rounding(tape, record, node, work, scales, walk)
        # The error of the step before guards against one that is small by chance.
        walk.error = max(error, 0.5 * walk.error, 1e-10)
        if walk.limit < np.inf:
            walk.step = step * min(growth, walk.error ** (-0.7 * exponent))
        walk.steps, growth = walk.steps + 1, 2.0
        if reached == stop:
            walk.stop += 1
            if walk.stop == len(stops):
                return node, DONE
        node += 1
    return node - 1, FULL
