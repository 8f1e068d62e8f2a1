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
LEVEL, LEAST, ROUNDING = range(3)  # the rows of `scales`
LARGEST = 1e140  # its square must be a number
FADING = 0.9  # of an unknown's level with each step, so that a zero crossing does not shrink the steps
DEPTH = 1e-4  # below this share of its peak, an unknown's error is held in absolute terms

# One record of this type is the loop's settings and its memory between calls.
WALK = np.dtype(
    [(name, float) for name in ("tolerance", "direction", "early", "late", "length", "shrink")]
    + [(name, float) for name in ("step", "diffusion", "error")]
    + [(name, np.int64) for name in ("top", "first_order", "stop", "guide", "steps", "strained", "evaluations")]
)


class Work(NamedTuple):
    """The prior, and scratch space."""

    binomials: Array
    noise: Array
    transition: Array
    raw: Array  # j! / unit^j, from a held derivative to the true one
    residuals: Array
    spare: Array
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
        tape.registers[INPUTS + slot] *= 1 + jitter * ((slot * slot * 7919 + slot * 613 + 29) % 1009 / 504.5 - 1)
    execute(tape.code, tape.registers, count)
    for i in range(size):
        residuals[i] = tape.registers[tape.outputs[i]]


@inner
def _local_error(work: Work, scales: Array, coupled: int, top: int) -> tuple[float, float]:
    """The largest and the mean square of the residual, whitened by one step's noise, with its rounding taken off."""
    size = len(work.residuals)
    for i in range(size):
        excess = abs(work.residuals[i]) - scales[ROUNDING, i]
        work.spare[i] = 0.0 if excess < 0 else math.copysign(excess, work.residuals[i])
    if coupled:
        whiten(work.local, size, work.spare)
    else:
        noise = abs(work.raw[top] / work.raw[top - 1]) * _row_norm(work.noise, top)
        for i in range(size):
            work.spare[i] /= noise * scales[LEVEL, i]
    largest = total = 0.0
    for i in range(size):
        largest = max(largest, abs(work.spare[i]))
        total += work.spare[i] ** 2
    return (largest if total < np.inf else np.inf), total / size


@inner
def _row_norm(matrix: Array, row: int) -> float:
    total = 0.0
    for k in range(row + 1):
        total += matrix[row, k] ** 2
    return math.sqrt(total)


@inner
def _linearise(tape: Tape, work: Work, amplitudes: Array, top: int) -> None:
    """H in `slopes`, and in `local` the factor of H N, the residual's covariance from this step's noise alone."""
    size = len(work.residuals)
    differentiate(tape, work.tangents)
    for row in range(size):
        for column in range(work.local.shape[1]):
            work.local[row, column] = 0.0
        for j in range(top + 1):
            for i in range(size):
                slope = work.slopes[row, j * size + i] = work.tangents[tape.outputs[row], j * size + i] * work.raw[j]
                for k in range(j + 1 if slope != 0 else 0):
                    work.local[row, k * size + i] += slope * work.noise[j, k] * amplitudes[i]
    triangularise(work.local, size, (top + 1) * size, size, work.local_reflectors)


@inner
def _filter_step(tape: Tape, record: Record, node: int, work: Work, scales: Array, walk: Any) -> float:
    """Condition on the equation at the predicted mean, then again at the corrected one. Returns the local error."""
    top, size, amplitudes = walk.top, len(work.residuals), record.amplitudes[node]
    count = len(tape.code) if walk.first_order else tape.needed
    _evaluate(tape, record.means, node, work.raw, 0.0, count, work.residuals)
    if walk.first_order:
        for i in range(size):
            amplitudes[i] = scales[LEVEL, i] / abs(work.raw[top - 1])
        _linearise(tape, work, amplitudes, top)
    else:
        amplitudes[0] = 1 / abs(work.raw[top - 1])
        work.slopes[0, top] = work.raw[top]
    walk.evaluations += 1
    largest, mean_square = _local_error(work, scales, walk.first_order, top)
    spread = _row_norm(work.noise, top - 1)
    if not largest * spread <= walk.tolerance:
        return largest * spread
    # A residual that happens to pass through zero says little about the diffusion.
    diffusion = max(math.sqrt(mean_square), 0.5 * walk.diffusion, 1e-20)
    for i in range(len(amplitudes)):
        if walk.length:
            amplitudes[i] = scales[LEAST, i] if walk.first_order else 1.0
            amplitudes[i] *= (abs(record.units[node]) / walk.length) ** (len(work.noise) - 0.5)
        else:
            amplitudes[i] *= diffusion
    factorise(record, node, work.transition, work.noise, work.slopes, work.rows)
    correct(record, node, work.rows, work.residuals)
    _evaluate(tape, record.means, node, work.raw, 0.0, tape.needed, work.residuals)
    walk.evaluations += 1
    left, _ = _local_error(work, scales, walk.first_order, top)
    if not left * spread <= walk.tolerance:
        return left * spread
    correct(record, node, work.rows, work.residuals)
    walk.diffusion = diffusion
    # Stiffness: the correction moves the field much, although the solution hardly bends within the step.
    bend = 0.0
    for i in range(size if len(work.noise) > top + 1 else 0):
        bend = max(bend, abs(record.means[node, (top + 1) * size + i] * work.raw[top - 1]) / scales[LEVEL, i])
    walk.strained += left > 0.02 * largest and bend < 1e-2 * (left / largest) ** 2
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
            excess = abs(work.residuals[i]) - 4 * abs(work.spare[i])
            change += 0.0 if excess < 0 else (excess * work.raw[top - 1] / scales[LEVEL, i]) ** 2
        change = math.sqrt(change / size)
        correct(record, node, work.rows, work.residuals)
        error = max(error, change) if change < np.inf else np.inf
        if change <= 1e-3 * error:
            break
    return max(error / 4, 10 * change)


@inner
def _measure_rounding(tape: Tape, record: Record, node: int, work: Work, scales: Array) -> None:
    """How much of each residual rounding may explain, from its response to a small jitter of its inputs."""
    _evaluate(tape, record.means, node, work.raw, 0.0, tape.needed, work.residuals)
    tape.registers[TIME] *= 1 + 1e-13
    _evaluate(tape, record.means, node, work.raw, 1e-11, tape.needed, work.spare)
    for i in range(len(work.spare)):
        response = abs(work.spare[i] - work.residuals[i]) * 1e-3
        scales[ROUNDING, i] = max(response, 0.5 * scales[ROUNDING, i]) if response < np.inf else 0.0


@kernel
def advance(
    tape: Tape, record: Record, work: Work, scales: Array, walks: Any, stops: Array, guide: Array, band: Band | None
) -> tuple[int, int]:
    """Fill the record from entry 1 on. Returns the last node and why the loop ended.

    Steps land on every one of `stops`, and with an infinite tolerance on those only. No step is longer than `shrink`
    times the step of the mesh `guide` at that place.
    """
    walk, levels, size = walks[0], len(work.noise), len(work.residuals)
    top, node, failure, growth = walk.top, 1, STUCK, 2.0
    exponent = 1 / (levels - top + 1)
    while node < len(record.times):
        time, stop = record.times[node - 1], stops[walk.stop]
        while walk.guide + 2 < len(guide) and guide[walk.guide + 1] <= time:
            walk.guide += 1
        step = min(walk.step, walk.shrink * (guide[walk.guide + 1] - guide[walk.guide]))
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
        if not error <= 1:
            failure, growth = STUCK if error < np.inf else NOT_FINITE, 1.0
            if walk.tolerance == np.inf:
                return node - 1, NOT_FINITE
            walk.step = step * (max(0.1, 0.8 * error**-exponent) if error < np.inf else 0.25)
            continue
        for i in range(size):
            value = abs(record.means[node, (top - 1) * size + i] * work.raw[top - 1])
            if not value < LARGEST:
                return node - 1, OVERFLOW
            if not walk.length:
                scales[LEAST, i] = max(scales[LEAST, i], DEPTH * value)
            scales[LEVEL, i] = max(value, FADING * scales[LEVEL, i], scales[LEAST, i])
        if walk.steps % 16 == 0:
            _measure_rounding(tape, record, node, work, scales)
            walk.evaluations += 2
        # The error of the step before guards against one that is small by chance.
        walk.error = max(error, 0.5 * walk.error, 1e-10)
        if walk.tolerance < np.inf:
            walk.step = step * min(growth, 0.85 * walk.error**-exponent)
        walk.steps, growth = walk.steps + 1, 2.0
        if reached == stop:
            walk.stop += 1
            if walk.stop == len(stops):
                return node, DONE
        node += 1
    return node - 1, FULL
