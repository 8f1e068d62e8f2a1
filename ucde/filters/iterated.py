"""The iterated smoother: Gauss-Newton for the most probable path that meets the equations at every node."""

from dataclasses import dataclass

import numpy as np

from ucde.errors import SolveError
from ucde.filters.chain import Chain, Layout, nodes_of
from ucde.filters.conditions import Conditions
from ucde.filters.equations import inside
from ucde.filters.kernels.gaussian import filter_linear
from ucde.filters.kernels.interpreter import Tape
from ucde.filters.path import Path
from ucde.filters.prior import binomials, factorials, noise_factor
from ucde.filters.tape import evaluate
from ucde.marginals import Array

DIFFUSE = 1e13  # the deviation of what is unknown beforehand, relative to one step's noise
ITERATIONS = 50
LEAST_DAMPING = 1e-4
RECORD_BYTES = 1500 * 2**20


class TooFine(SolveError):
    """The mesh is past the budget."""


@dataclass
class Linearised:
    """The observations of a correction d: slopes d + residuals = 0, in the first `counts` rows of each node."""

    slopes: Array
    residuals: Array
    counts: Array
    is_finite: bool


class Smoother:
    """On one mesh. Every step has the same noise, since an adapted mesh spreads the local error evenly."""

    def __init__(self, conditions: Conditions, tapes: tuple[Tape, Tape], mesh: Array, order: int) -> None:
        self.conditions, self.equations, self.tapes, self.mesh, self.order = (
            conditions,
            conditions.equations,
            tapes,
            mesh,
            order,
        )
        self.units, top, levels = units_of(mesh), self.equations.top, np.arange(order + 1)
        jumps = np.flatnonzero(np.diff(mesh) == 0) + 1
        self.ends = np.concatenate([[0], jumps - 1, jumps, [len(mesh) - 1]])
        lows, highs = inside(mesh[np.append(0, jumps)], mesh[np.append(jumps - 1, -1)])
        pieces = jumps.searchsorted(np.arange(len(mesh)), "right")
        self.clocks = np.clip(mesh, lows[pieces], highs[pieces])
        self.raw = factorials(top + 1) / self.units[:, None] ** levels[: top + 1]
        # Entry 0 of a record is no node, so these are one longer than the mesh.
        self.transitions = np.zeros((len(mesh) + 1, order + 1, order + 1))
        self.transitions[2:] = binomials(order)
        self.transitions[jumps + 1] = np.eye(order + 1)
        self.transitions[2:] *= ((self.units[1:] / self.units[:-1])[:, None] ** levels)[:, None]
        self.noises = np.empty_like(self.transitions)
        self.noises[:] = noise_factor(order)
        self.noises[1] = DIFFUSE * np.eye(order + 1)
        self.noises[jumps + 1] = DIFFUSE * np.diag(levels >= top)
        self.evaluations = 0

    def linearise(self, states: Array) -> Linearised:
        conditions, size, top = self.conditions, self.equations.size, self.equations.top
        nodes, inputs = len(self.mesh), states[:, : top + 1] * self.raw[..., None]
        values, jacobian = evaluate(
            self.tapes[0], self.mesh, self.clocks, inputs.reshape(nodes, -1), self.equations.inputs
        )
        self.evaluations += nodes
        jacobian = jacobian.reshape(nodes, size, top + 1, size) * self.raw[:, None, :, None]
        # An equation that is singular at an end, such as u'' + 2u'/x = 0, says nothing there but the condition.
        edge = np.abs(jacobian[self.ends])
        usable = np.ones((nodes, size), bool)
        usable[self.ends] = np.isfinite(values[self.ends]) & (
            edge[:, :, top].max(axis=2) > 1e-12 * edge.max(axis=(2, 3))
        )
        usable &= jacobian.any(axis=(2, 3)) | ~np.isfinite(values)
        extra = conditions.observations(self.tapes[1], self.mesh, self.units, states)
        for level, unknown in conditions.integrals:
            row = np.zeros((conditions.reach, conditions.block))
            row[level, unknown] = 1
            extra.append((0, row, 0.0))
        most = size + np.bincount([node for node, _, _ in extra]).max()
        slopes, residuals = np.zeros((nodes + 1, most, conditions.reach, conditions.block)), np.zeros((nodes + 1, most))
        slopes[1:, :size, : top + 1, :size], residuals[1:, :size] = jacobian, values
        counts = np.append(0, usable.sum(axis=1))
        for node in np.flatnonzero(counts[1:] < size) + 1:
            for array in (slopes, residuals):
                array[node, : counts[node]], array[node, counts[node] :] = array[node, :size][usable[node - 1]], 0
        for node, row, residual in extra:
            slopes[node + 1, counts[node + 1]], residuals[node + 1, counts[node + 1]] = row, residual
            counts[node + 1] += 1
        is_finite = bool(np.isfinite(residuals).all() and np.isfinite(slopes).all())
        return Linearised(slopes.reshape(nodes + 1, most, -1), residuals, counts, is_finite)

    def chain(self, states: Array, model: Linearised, sizes: Array) -> Chain:
        """The posterior of the correction to `states`. Each unknown's noise is in proportion to its size."""
        block, size, nodes = self.conditions.block, self.equations.size, len(self.mesh)
        layout = Layout(self.order, block, block, model.residuals.shape[1], model.slopes.shape[2])
        if nodes * layout.node_bytes > RECORD_BYTES:
            raise TooFine(f"{nodes:,} nodes for {size} unknowns are past the memory budget; loosen `tolerance`")
        record = layout.record(nodes + 1)
        record.times[1:], record.units[1:], record.observed[:] = self.mesh, self.units, model.counts
        record.amplitudes[:] = 0
        record.amplitudes[1:, :size] = sizes * self.units[:, None] ** self.equations.shifts
        if block > size:
            reach = model.slopes.reshape(nodes + 1, layout.observed, -1, block)
            shares = (np.abs(reach) * record.amplitudes[:, None, None]).max(axis=(2, 3))
            record.amplitudes[1, size:] = 1e3 * np.where(reach[:, :, 0, size:] < 0, shares[..., None], 0).max(
                axis=(0, 1)
            )
        drifts = np.zeros((nodes + 1, self.order + 1, block))
        drifts[2:, :, :size] = self.transitions[2:] @ states[:-1] - states[1:]
        matrices = self.transitions, self.noises, drifts.reshape(nodes + 1, -1), model.slopes, model.residuals.copy()
        filter_linear(record, *matrices, layout.rows(layout.observed + layout.state))
        return Chain(layout, [nodes_of(record, slice(1, None))], self.mesh, self.units)

    def sizes(self, states: Array) -> Array:
        """Of the unknowns. One that is still zero everywhere is taken to be like the others."""
        sizes = np.abs(Path(self.mesh, self.units, states).lowered(self.equations.shifts).states[:, 0]).max(axis=0)
        return np.where(sizes > 1e-13 * sizes.max(), sizes, sizes.max() or 1.0)

    def _correction(self, states: Array, model: Linearised, sizes: Array) -> tuple[Array, float, Chain]:
        chain = self.chain(states, model, sizes)
        correction = chain.mean().states[..., : self.equations.size]
        values = Path(self.mesh, self.units, correction).lowered(self.equations.shifts).states[:, 0]
        return correction, float(np.sqrt(np.mean((values / sizes) ** 2))), chain

    def solve(self, states: Array, accuracy: float) -> tuple[Array, Chain] | None:
        """Damped Gauss-Newton from `states`, or None if it does not converge.

        A damped step is accepted if the correction that the old slopes would make next is shorter than its own.
        """
        model, damping, previous = self.linearise(states), 1.0, np.inf
        for _ in range(ITERATIONS if model.is_finite else 0):
            sizes = self.sizes(states)
            correction, length, chain = self._correction(states, model, sizes)
            if not np.isfinite(length):
                return None
            growth = self.sizes(states + correction) / sizes
            is_scaled = growth.max() < 30 * growth.min()
            if is_scaled and (length < accuracy * growth.min() or previous / 2 < length < 1e-9):
                return states + correction, chain
            if self.conditions.is_linear and is_scaled and growth.min() > 1e-2 and accuracy > 1e-9:
                return states + correction, chain
            damping, previous = min(1.0, 4 * damping), length
            while True:
                trial = states + damping * correction
                moved = self.linearise(trial)
                if moved.is_finite and (length < 1e-4 or self.conditions.is_linear):
                    break
                if moved.is_finite and np.array_equal(moved.counts, model.counts):
                    frozen = Linearised(model.slopes, moved.residuals, model.counts, True)
                    if self._correction(trial, frozen, sizes)[1] <= (1 - damping / 4) * length:
                        break
                elif moved.is_finite:
                    break
                damping /= 2
                if damping < LEAST_DAMPING:
                    return None
            states, model = trial, moved
        return None


def units_of(mesh: Array) -> Array:
    """The step before each node, or the one after it where there is none."""
    steps = np.diff(mesh)
    before = np.append(0, steps)
    return np.where(before > 0, before, np.append(steps, 0))
