"""Square-root filtering and smoothing, from one orthogonal transformation per step.

A state is x = mean + L e with e standard normal. A step adds the noise N w and observes H x, so

    [H A L   H N]  [e]   =   [S   0    0]  [v ]      where (v, e', r) is a rotation of (e, w).
    [  A L     N]  [w]       [G   L'   0]  [e']
                                           [r ]

The observation fixes v, and the new state is mean + G v + L' e'. Smoothing undoes the rotation: the mean follows from
r = 0, a sample from a random r, and the covariance from all r at once. No covariance is ever inverted.

A state has (derivatives * block) rows. `block` unknowns are coupled in a covariance, and the remaining factor of the
system's size is the `columns` of the mean, which share it.
"""

import math
from typing import NamedTuple

import numpy as np

from ucde.filters.kernels.jit import LANES, add_scaled, clear, copy_scaled, dot, inner, kernel
from ucde.marginals import Array

OUTGROWN = 1e6  # times an unknown's size: rounding at that level is still far below the error of a step


class Record(NamedTuple):
    """Consecutive nodes of a filter. Entry 0 repeats the node before them."""

    times: Array
    units: Array  # derivative j is held as y^(j) unit^j / j!
    means: Array  # (nodes, derivatives * unknowns)
    amplitudes: Array  # (nodes, block), of the noise that led to the node
    observed: Array  # how many rows each node observed
    innovations: Array  # (nodes, rows * columns), the v above
    factors: Array  # (nodes, state, padded state)
    reflectors: Array  # (nodes, rows + state, padded), each from the vector boundary at or before its own row
    reach: int  # the noise columns that an observation can touch


@inner
def triangularise(rows: Array, count: int, leading: int, slope: int, reflectors: Array) -> None:
    """Householder LQ of the first `count` rows, where row r is zero from column max(leading, r + slope) on."""
    stride, room = rows.shape[1], reflectors.shape[1]
    for r in range(count):
        start = r - r % LANES
        width = min(max(leading, r + slope), stride) - start
        home = r * room
        own = r * stride + start
        copy_scaled(reflectors, home, 1.0, rows, own, width)
        for column in range(r - start):
            reflectors[r, column] = 0.0
        head = rows[r, r]
        norm = math.copysign(math.sqrt(dot(reflectors, home, reflectors, home, width)), head)
        reflectors[r, r - start] = head + norm
        scale = 1 / math.sqrt(norm * (norm + head)) if abs(norm) > 1e-150 else 0.0
        copy_scaled(reflectors, home, scale, reflectors, home, width)
        rows[r, r] = -norm
        for column in range(r + 1, start + LANES):
            rows[r, column] = 0.0
        clear(rows, own + LANES, width - LANES)
        for below in range(r + 1, count):
            place = below * stride + start
            add_scaled(rows, place, -dot(rows, place, reflectors, home, width), reflectors, home, width)


@inner
def predict(record: Record, node: int, transition: Array) -> None:
    """Move the mean from the node before."""
    levels = len(transition)
    size = record.means.shape[1] // levels
    for slot in range(levels * size):
        record.means[node, slot] = 0.0
    for j in range(levels):
        for k in range(j, levels):
            for i in range(size):
                record.means[node, np.uintp(j * size + i)] += (
                    transition[j, k] * record.means[node - 1, np.uintp(k * size + i)]
                )


@inner
def factorise(record: Record, node: int, transition: Array, noise: Array, slopes: Array, rows: Array) -> None:
    """Leave S and G in `rows`, and L' and the rotation in the record. `slopes` is H."""
    state, block, count = record.factors.shape[1], record.amplitudes.shape[1], record.observed[node]
    stride, factor_stride = rows.shape[1], record.factors.shape[2]
    clear(rows, 0, (count + state) * stride)
    for j in range(len(transition)):
        for i in range(block):
            r = count + j * block + i
            for k in range(j, len(transition)):
                source = ((node - 1) * state + k * block + i) * factor_stride
                add_scaled(rows, r * stride, transition[j, k], record.factors, source, k * block + i + 1)
            for k in range(j + 1):
                rows[r, state + k * block + i] = noise[j, k] * record.amplitudes[node, i]
    leading = state + record.reach
    for r in range(count):
        for slot in range(record.reach):
            if slopes[r, slot] != 0:
                add_scaled(rows, r * stride, slopes[r, slot], rows, (count + slot) * stride, leading)
    triangularise(rows, count + state, leading, state + 1 - count, record.reflectors[node])
    for r in range(state):
        copy_scaled(record.factors, (node * state + r) * factor_stride, 1.0, rows, (count + r) * stride + count, state)
    for slot in range(record.innovations.shape[1]):
        record.innovations[node, slot] = 0.0


@inner
def whiten(rows: Array, count: int, residuals: Array) -> None:
    """Solve S v = residuals in place."""
    columns = len(residuals) // count if count == 1 else 1
    for r in range(count):
        for k in range(r):
            residuals[r] -= rows[r, k] * residuals[k]
        inverse = 1 / rows[r, r]
        for column in range(columns):
            residuals[r + column] *= inverse


@inner
def correct(record: Record, node: int, rows: Array, residuals: Array) -> None:
    """Move the mean so that the observed rows fall by `residuals`, which are overwritten."""
    state, count = record.factors.shape[1], record.observed[node]
    columns = record.means.shape[1] // state
    whiten(rows, count, residuals)
    for slot in range(count * columns):
        record.innovations[node, slot] -= residuals[slot]
    for r in range(state):
        if columns == 1:
            total = 0.0
            for k in range(count):
                total += rows[count + r, k] * residuals[k]
            record.means[node, r] -= total
        else:
            for column in range(columns):
                record.means[node, np.uintp(r * columns + column)] -= rows[count + r, 0] * residuals[column]


@kernel
def filter_linear(
    record: Record, transitions: Array, noises: Array, drifts: Array, slopes: Array, residuals: Array, rows: Array
) -> None:
    """The Kalman filter for x' = A x + drift + N w, observed by H x + residual = 0, from entry 1 on."""
    for node in range(1, len(record.times)):
        predict(record, node, transitions[node])
        for slot in range(drifts.shape[1]):
            record.means[node, slot] += drifts[node, slot]
        for r in range(record.observed[node]):
            for slot in range(record.reach):
                residuals[node, r] += slopes[node, r, slot] * record.means[node, slot]
        factorise(record, node, transitions[node], noises[node], slopes[node], rows)
        correct(record, node, rows, residuals[node])


@inner
def _undo(record: Record, node: int, vectors: Array, count: int) -> None:
    """Turn the first `count` rows from (v, e', r) into (e, w)."""
    state, observed = record.factors.shape[1], record.observed[node]
    stride, room = vectors.shape[1], record.reflectors.shape[2]
    for r in range(observed + state - 1, -1, -1):
        start = r - r % LANES
        width = min(state + max(record.reach, r + 1 - observed), stride) - start
        home = (node * record.reflectors.shape[1] + r) * room
        for vector in range(count):
            place = vector * stride + start
            add_scaled(
                vectors, place, -dot(vectors, place, record.reflectors, home, width), record.reflectors, home, width
            )


@inner
def _make_room(vectors: Array, count: int, state: int, observed: int) -> None:
    """Turn rows that begin with e' into (0, e', 0)."""
    for vector in range(count):
        for column in range(state + observed, vectors.shape[1]):
            vectors[vector, np.uintp(column)] = 0.0
        for column in range(state - 1, -1, -1):
            vectors[vector, np.uintp(observed + column)] = vectors[vector, np.uintp(column)]
        for column in range(observed):
            vectors[vector, column] = 0.0


@inner
def _drop_outgrown(means: Array, node: int, vectors: Array, peaks: Array) -> None:
    """Drop what later steps say about an unknown that has grown far larger there.

    A shared covariance knows no unknown's size. It would carry their errors, and their rounding, back undiminished.
    """
    for vector in range(len(peaks)):
        size = 0.0
        for slot in range(vector, means.shape[1], len(peaks)):
            size = max(size, abs(means[node, slot]))
        if peaks[vector] > OUTGROWN * size:
            clear(vectors, vector * vectors.shape[1], vectors.shape[1])
            peaks[vector] = 0.0
        peaks[vector] = max(peaks[vector], size)


@kernel
def smooth(record: Record, vectors: Array, shocks: Array, states: Array, peaks: Array) -> None:
    """Add L e to `states`, (nodes, state * vectors), from the last node back, starting at the e in `vectors`.

    With no `shocks` this gives the mean. With them, as (nodes, vectors, state), it gives deviations from the mean.
    `peaks` holds each vector's largest mean so far, or nothing if all later steps are to count.
    """
    state, count, stride = record.factors.shape[1], len(vectors), vectors.shape[1]
    for node in range(len(states) - 1, -1, -1):
        _drop_outgrown(record.means, node, vectors, peaks)
        for r in range(state):
            place = (node * state + r) * record.factors.shape[2]
            for vector in range(count):
                states[node, r * count + vector] += dot(record.factors, place, vectors, vector * stride, r + 1)
        if node == 0:
            return
        observed = record.observed[node]
        _make_room(vectors, count, state, observed)
        for vector in range(count):
            if len(shocks):
                for k in range(state - observed):
                    vectors[vector, observed + state + k] = shocks[node, vector, k]
            else:
                for k in range(observed):
                    vectors[vector, k] = record.innovations[node, k * count + vector]
        _undo(record, node, vectors, count)


@inner
def _project(record: Record, node: int, weights: Array, vectors: Array, count: int, row: Array, sums: Array) -> None:
    """Add to sums[unknown, vector] the weighted derivatives of L e."""
    state, block = record.factors.shape[1], record.amplitudes.shape[1]
    for i in range(block):
        clear(row, 0, state)
        for j in range(len(weights)):
            source = (node * state + j * block + i) * record.factors.shape[2]
            add_scaled(row, 0, weights[j], record.factors, source, state)
        for vector in range(count):
            sums[i, vector] += dot(row, 0, vectors, vector * vectors.shape[1], state)


@kernel
def smooth_variances(
    record: Record,
    vectors: Array,
    firsts: Array,
    weights: Array,
    variances: Array,
    sums: Array,
    rows: Array,
    spare: Array,
) -> None:
    """Variances of weights[p, 0] x[n] + weights[p, 1] x[n + 1], for the points firsts[n] <= p < firsts[n + 1].

    The first rows of `vectors` are a square root of the covariance of e, at the last node and in the end at the first.
    """
    state, block = record.factors.shape[1], record.amplitudes.shape[1]
    for node in range(len(firsts) - 1, 0, -1):
        observed, first = record.observed[node], firsts[node - 1]
        if firsts[node] == 0:
            return
        count = 2 * state - observed
        for p in range(first, firsts[node]):
            for i in range(block):
                for vector in range(count):
                    sums[p - first, i, vector] = 0.0
            _project(record, node, weights[p, 1], vectors, state, spare[0], sums[p - first])
        _make_room(vectors, state, state, observed)
        clear(vectors, state * vectors.shape[1], (count - state) * vectors.shape[1])
        for vector in range(state, count):
            vectors[vector, observed + vector] = 1.0
        _undo(record, node, vectors, count)
        for p in range(first, firsts[node]):
            _project(record, node - 1, weights[p, 0], vectors, count, spare[0], sums[p - first])
            for i in range(block):
                for vector in range(count):
                    variances[p, i] += sums[p - first, i, vector] ** 2
        for r in range(state):
            for vector in range(rows.shape[1]):
                rows[r, vector] = vectors[vector, r] if vector < count else 0.0
        triangularise(rows, state, count, state - count, spare)
        for vector in range(state):
            for r in range(state):
                vectors[vector, r] = rows[r, vector]
