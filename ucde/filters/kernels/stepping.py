"""The step loop of the ODE filter. It always runs towards larger `times`, which are the variable times `direction`."""

import math
from typing import Any

import numpy as np

from ucde.filters.kernels.banded import Band
from ucde.filters.kernels.gaussian import Record, predict
from ucde.filters.kernels.interpreter import CLOCK, TIME, Tape
from ucde.filters.kernels.jit import inner, kernel
from ucde.filters.kernels.steps import (
    LEAST,
    LEVEL,
    SIGN,
    Work,
    banded_step,
    filter_step,
    measure_rounding,
    switch_digest,
)
from ucde.marginals import Array

FULL, DONE, SWITCHED, STUCK, NOT_FINITE, OVERFLOW = range(6)
UNSEEN, CHANGING = 0.0, 2.0  # besides the two signs
LARGEST, SMALLEST = 1e140, 1e-100  # their squares must be numbers
CRAWLING = 1e-10  # of the position: only a switch or a singular point asks for a shorter step
DEPTH = 1e-6  # below this share of its peak, the error of an unknown that changes sign is held in absolute terms


@inner
def _follow_levels(record: Record, node: int, work: Work, scales: Array, top: int) -> bool:
    """Errors are relative to an unknown's size over the next few steps. Returns whether all sizes can be held.

    One that keeps its sign, as a population does, is followed however low it falls, since it may grow again.
    """
    size, is_crawling = len(work.residuals), abs(record.units[node]) < CRAWLING * abs(record.times[node])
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
        # Slope squared over curvature is the value itself in a decay, but stays large where a zero is being crossed.
        bend = (
            abs(record.means[node, (top + 1) * size + i] * work.raw[top - 1]) if len(work.noise) > top + 1 else np.inf
        )
        passing = min(scales[LEVEL, i], 0.25 * change * (change / (bend + 1e-300)))
        scales[LEVEL, i] = max(abs(value), 4 * change, passing, fading * scales[LEVEL, i], least)
    return True


@inner
def _prepare(tape: Tape, record: Record, node: int, work: Work, walk: Any, reached: float) -> None:
    """Open a node, at the predicted mean."""
    unit = (reached - record.times[node - 1]) * walk.direction
    record.times[node], record.units[node], record.observed[node] = reached, unit, record.amplitudes.shape[1]
    ratio, power = unit / record.units[node - 1], 1.0
    for k in range(len(work.noise)):
        for j in range(k + 1):
            work.transition[j, k] = work.binomials[j, k] * power
        power *= ratio
    for j in range(1, walk.top + 1):
        work.raw[j] = work.raw[j - 1] * j / unit
    predict(record, node, work.transition)
    tape.registers[TIME] = reached * walk.direction
    tape.registers[CLOCK] = min(max(reached, walk.early), walk.late) * walk.direction


@kernel
def advance(
    tape: Tape, record: Record, work: Work, scales: Array, walks: Any, stops: Array, guide: Array, band: Band | None
) -> tuple[int, int]:
    """Fill the record from entry 1 on. Returns the last node and why the loop ended.

    Steps land on every one of `stops`, and on those only if the error has no `limit`. No step is longer than `shrink`
    times the step of the mesh `guide` at that place.
    """
    node: Any = np.intp(1)  # with a literal, Numba would compile every function that takes it twice
    walk, failure, growth = walks[0], STUCK, 2.0
    exponent = 1 / (len(work.noise) - walk.top + 1)
    while node < len(record.times):
        time, stop = record.times[node - 1], stops[walk.stop]
        while walk.guide + 2 < len(guide) and guide[walk.guide + 1] <= time:
            walk.guide += 1
        step = min(walk.step, walk.longest, walk.shrink * (guide[walk.guide + 1] - guide[walk.guide]))
        least = 1e-15 * abs(time) + 1e-40 * (stop - time)
        if walk.step < least:
            return node - 1, failure
        reached = stop if step * 1.01 >= stop - time else time + max(min(step, (stop - time) / 2), least)
        reached = min(reached, stop)
        step = reached - time
        _prepare(tape, record, node, work, walk, reached)
        if band is None:
            error = filter_step(tape, record, node, work, scales, walk) / walk.tolerance
        else:
            error = banded_step(tape, record, node, work, scales, walk, band) / walk.tolerance
        sides = switch_digest(tape)
        has_switched = walk.restarts and sides != walk.sides
        limit = walk.limit / 10 if has_switched else walk.limit
        if not error < limit:
            if limit == np.inf:
                return node - 1, NOT_FINITE
            failure, growth, walk.wary = STUCK if error < np.inf else NOT_FINITE, 1.0, 5
            measure_rounding(tape, record, node, work, scales, walk)
            walk.step = min(step, walk.step) * (
                max(0.1, 0.8 * (error / limit) ** -exponent) if error < np.inf else 0.25
            )
            continue
        if not _follow_levels(record, node, work, scales, walk.top):
            return node - 1, OVERFLOW
        if walk.steps % 8 == 0:
            measure_rounding(tape, record, node, work, scales, walk)
        # The error of the step before guards against one that is small by chance.
        walk.error = max(error, 0.5 * walk.error, 1e-10)
        if limit < np.inf:
            walk.step = step * min(growth, walk.error ** (-0.7 * exponent))
        walk.steps, walk.wary, walk.sides, walk.diffusion = walk.steps + 1, walk.wary - 1, sides, walk.proposed
        walk.stop += reached == stop
        if walk.stop == len(stops):
            return node, DONE
        # A switch that forced the steps down has spoiled the higher derivatives too. One that is crossed slowly has two
        # halves, since its argument rounds to zero for a while, and the steps are still down at the second.
        if has_switched and (walk.wary > 0 or step < CRAWLING * abs(time)):
            return node, SWITCHED
        node, growth = node + 1, 2.0
    return node - 1, FULL
