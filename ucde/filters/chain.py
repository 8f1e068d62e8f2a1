"""A finished forward pass, and what the smoother makes of it: the mean, the deviation and whole samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ucde.filters.kernels.gaussian import Record, smooth, smooth_variances
from ucde.filters.kernels.jit import LANES, aligned, padded
from ucde.filters.path import Path, differentiated, interpolate, locate, step_weights
from ucde.filters.prior import BRIDGE_TERMS, bridge_basis, bridge_variance, factorials
from ucde.marginals import Array

NUMBERS_PER_BATCH = 4_000_000


@dataclass(frozen=True)
class Layout:
    """`block` is `size` where the unknowns have a joint covariance, and 1 where they share one."""

    order: int
    size: int
    block: int
    observed: int  # rows at a node, at most
    reach: int

    @property
    def state(self) -> int:
        return (self.order + 1) * self.block

    @property
    def columns(self) -> int:
        return self.size // self.block

    @property
    def node_bytes(self) -> int:
        return 8 * (self.state + self.observed) * (2 * self.state + self.reach + 2 * LANES + self.columns)

    def rows(self, count: int) -> Array:
        return aligned(count, max(2 * self.state, self.observed + padded(self.state)))

    def record(self, nodes: int) -> Record:
        """Entry 0 is a certain state of zero."""
        state = self.state
        record = Record(
            times=np.empty(nodes),
            units=np.empty(nodes),
            means=np.empty((nodes, state * self.columns)),
            amplitudes=np.empty((nodes, self.block)),
            observed=np.empty(nodes, np.int64),
            innovations=np.empty((nodes, self.observed * self.columns)),
            factors=aligned(nodes, state, state, make=np.empty),
            reflectors=aligned(nodes, self.observed + state, state + max(self.reach, LANES), make=np.empty),
            reach=self.reach,
        )
        record.means[0] = record.factors[0] = 0
        return record


def nodes_of(record: Record, nodes: slice) -> Record:
    return Record._make([*(array[nodes] for array in record[:-1]), record.reach])


def squared_innovations(record: Record, columns: int) -> Array:
    """Their mean is the maximum-likelihood factor on the covariance."""
    innovations = record.innovations[1:].reshape(-1, columns)
    return np.einsum("ij,ij->j", innovations, innovations)


@dataclass
class Chain:
    """Records in order, each beginning with the last node of the one before.

    To bound memory, a record may be replaced by a function that computes it again.
    """

    layout: Layout
    parts: list[Record | Callable[[], Record]]
    times: Array
    units: Array
    direction: float = 1.0  # the variable is `times` times this
    scales: Array | float = 1.0  # on each unknown's deviation
    drops_outgrown: bool = False  # whether an unknown's mean ignores the steps in which it has grown far larger

    def _backwards(self) -> Iterator[tuple[int, Record]]:
        """Each record from the last, with the index of its first node."""
        first = len(self.times) - 1
        for part in reversed(self.parts):
            record = part() if callable(part) else part
            first -= len(record.times) - 1
            yield first, record

    def mean(self) -> Path:
        layout = self.layout
        states = np.empty((len(self.times), layout.state * layout.columns))
        vectors, peaks = layout.rows(layout.columns), np.zeros(layout.columns if self.drops_outgrown else 0)
        for first, record in self._backwards():
            part = states[first : first + len(record.times)]
            part[:] = record.means
            smooth(record, vectors, np.empty((0, 0, 0)), part, peaks)
        ascending = slice(None, None, int(self.direction))
        states = np.ascontiguousarray(states.reshape(len(states), layout.order + 1, layout.size)[ascending])
        return Path((self.times * self.direction)[ascending], self.units[ascending], states)

    def _weights(self, points: Array, shift: int) -> tuple[Array, Array, Array]:
        steps, fractions = locate(self.times, points * self.direction)
        units = self.units * self.direction
        return steps, fractions, step_weights(self.times, units, self.layout.order - shift, steps, fractions)

    def _bridge_amplitudes(self, record: Record, steps: Array, shift: int) -> Array:
        """A derivative of the prior is the same kind of process, of a lower order."""
        sizes = factorials(self.layout.order + 1)
        return record.amplitudes[steps + 1] * (sizes[-1] / sizes[-1 - shift] / record.units[steps + 1, None] ** shift)

    def std(self, points: Array, shift: int) -> Array:
        """The deviation of derivative `shift`, as (points, size)."""
        layout, state, order = self.layout, self.layout.state, self.layout.order
        ranks = np.argsort(points * self.direction)
        steps, fractions, lowered = self._weights(points[ranks], shift)
        weights, sizes = np.zeros((len(points), 2, order + 1)), factorials(order + 1)
        units = self.units[steps[:, None] + np.arange(2), None]
        weights[..., shift:] = lowered * (sizes[shift:] / sizes[: order + 1 - shift]) / units**shift
        firsts = np.searchsorted(steps, np.arange(len(self.times)))
        bridges = bridge_variance(order - shift, fractions)[:, None]
        variances, vectors = np.zeros((len(points), layout.block)), layout.rows(2 * state)
        vectors[:state, :state] = np.eye(state)
        scratch = np.empty((np.diff(firsts).max(), layout.block, 2 * state)), layout.rows(state), layout.rows(state)
        for first, record in self._backwards():
            bounds = firsts[first : first + len(record.times)]
            smooth_variances(record, vectors, bounds, weights, variances, *scratch)
            held = slice(bounds[0], bounds[-1])
            variances[held] += self._bridge_amplitudes(record, steps[held] - first, shift) ** 2 * bridges[held]
            if first <= steps[0]:
                break
        result = np.empty((len(points), layout.size))
        result[ranks] = np.sqrt(variances) * self.scales
        return result

    def deviations(self, points: Array, shift: int, count: int, seed: list[int]) -> Array:
        """Samples of derivative `shift` about its mean, as (count, points, size). They are functions of the seed."""
        per_draw = max(len(self.times) * (self.layout.order + BRIDGE_TERMS), 1) * self.layout.size
        batch = max(NUMBERS_PER_BATCH // per_draw, 1)
        rng = np.random.default_rng(seed)
        counts = [min(batch, count - done) for done in range(0, count, batch)]
        return np.concatenate([self._deviations(points, shift, part, rng) for part in counts])

    def _sampled(self, count: int, rng: np.random.Generator) -> Iterator[tuple[int, Record, Array]]:
        """Like `_backwards`, with deviations of the states as (nodes, derivatives, size * count)."""
        state, vectors = self.layout.state, self.layout.rows(self.layout.columns * count)
        vectors[:, :state] = rng.standard_normal((len(vectors), state))
        for first, record in self._backwards():
            nodes = len(record.times)
            states = np.zeros((nodes, state * len(vectors)))
            smooth(record, vectors, rng.standard_normal((nodes, len(vectors), state)), states, np.empty(0))
            yield first, record, states.reshape(nodes, self.layout.order + 1, -1)

    def node_deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Uncalibrated samples about the mean, as (nodes, derivatives, size, count)."""
        result = np.empty((len(self.times), self.layout.order + 1, self.layout.size * count))
        for first, _, states in self._sampled(count, rng):
            result[first : first + len(states)] = states
        return result.reshape(*result.shape[:2], -1, count)

    def _deviations(self, points: Array, shift: int, count: int, rng: np.random.Generator) -> Array:
        layout = self.layout
        steps, fractions, weights = self._weights(points, shift)
        basis = bridge_basis(layout.order - shift, fractions)
        result = np.empty((len(points), layout.size, count))
        for first, record, states in self._sampled(count, rng):
            nodes, states = len(states), differentiated(states, record.units, shift)
            held = np.flatnonzero((first <= steps) & (steps < first + nodes - 1))
            local = steps[held] - first
            bridges = np.zeros((len(held), layout.size, count))
            for term in basis[held].T:
                bridges += term[:, None, None] * rng.standard_normal((nodes - 1, layout.size, count))[local]
            bridges *= self._bridge_amplitudes(record, local, shift)[..., None]
            result[held] = interpolate(local, weights[held], states).reshape(bridges.shape) + bridges
        return result.transpose(2, 0, 1) * self.scales
