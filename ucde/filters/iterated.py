"""The iterated smoother: Gauss-Newton for the most probable path that meets the equations at every node."""

from dataclasses import dataclass, replace

import numpy as np

from ucde.errors import SolveError
from ucde.filters.chain import Chain, Layout, nodes_of, squared_innovations
from ucde.filters.conditions import Conditions
from ucde.filters.kernels.gaussian import filter_linear
from ucde.filters.kernels.interpreter import Tape
from ucde.filters.kernels.stepping import SMALLEST
from ucde.filters.path import Path
from ucde.filters.prior import binomials, factorials, noise_factor
from ucde.filters.tape import evaluate
from ucde.marginals import Array
from ucde.problems.breaks import inside

DIFFUSE = 1e13  # the deviation of what is unknown beforehand, relative to one step's noise
DRAWS = 4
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

    def __init__(
        self, conditions: Conditions, tapes: tuple[Tape, Tape], mesh: Array, order: int, inertia: float = 1.0
    ) -> None:
        """The equations see their highest derivatives times `inertia`."""
        self.conditions, self.equations, self.tapes = conditions, conditions.equations, tapes
        self.mesh, self.order = mesh, order
        self.units, top, levels = units_of(mesh), self.equations.top, np.arange(order + 1)
        jumps = np.flatnonzero(np.diff(mesh) == 0) + 1
        self.ends = np.concatenate([[0], jumps - 1, jumps, [len(mesh) - 1]])
        lows, highs = inside(mesh[np.append(0, jumps)], mesh[np.append(jumps - 1, -1)])
        pieces = jumps.searchsorted(np.arange(len(mesh)), "right")
        self.clocks = np.clip(mesh, lows[pieces], highs[pieces])
        self.raw = factorials(top + 1) / self.units[:, None] ** levels[: top + 1]
        self.raw[:, top] *= inertia
        # Entry 0 of a record is no node, so these are one longer than the mesh.
        self.transitions = np.zeros((len(mesh) + 1, order + 1, order + 1))
        self.transitions[1:] = binomials(order)
        self.transitions[jumps + 1] = np.eye(order + 1)
        self.transitions[2:] *= ((self.units[1:] / self.units[:-1])[:, None] ** levels)[:, None]
        self.noises = np.empty_like(self.transitions)
        self.noises[:] = noise_factor(order)
        self.noises[1] = DIFFUSE * np.eye(order + 1)
        self.noises[jumps + 1] = DIFFUSE * np.diag(levels >= top)
        self.evaluations, self.sizes = 0, np.ones(self.equations.size)
        self.last: Chain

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
        for node in (np.flatnonzero(counts[1:] < size) + 1).tolist():
            for array in (slopes, residuals):
                array[node, : counts[node]], array[node, counts[node] :] = array[node, :size][usable[node - 1]], 0
        for node, row, residual in extra:
            slopes[node + 1, counts[node + 1]], residuals[node + 1, counts[node + 1]] = row, residual
            counts[node + 1] += 1
        is_finite = bool(np.isfinite(residuals).all() and np.isfinite(slopes).all())
        return Linearised(slopes.reshape(nodes + 1, most, -1), residuals, counts, is_finite)

    def chain(self, states: Array, model: Linearised) -> Chain:
        """The posterior of the correction to `states`. Each unknown's noise is in proportion to its size."""
        block, size, nodes = self.conditions.block, self.equations.size, len(self.mesh)
        layout = Layout(self.order, block, block, model.residuals.shape[1], model.slopes.shape[2])
        if nodes * layout.node_bytes > RECORD_BYTES:
            raise TooFine(f"{nodes:,} nodes for {size} unknowns are past the memory budget; loosen `tolerance`")
        record = layout.record(nodes + 1)
        record.times[1:], record.units[1:], record.observed[:] = self.mesh, self.units, model.counts
        record.amplitudes[:] = 0
        record.amplitudes[1:, :size] = self.sizes * self.units[:, None] ** self.equations.shifts
        if block > size:
            slopes = model.slopes.reshape(nodes + 1, layout.observed, -1, block)
            shares = (np.abs(slopes) * record.amplitudes[:, None, None]).max(axis=(2, 3))
            largest = np.where(slopes[:, :, 0, size:] != 0, shares[..., None], 0).max(axis=(0, 1))
            record.factors[0, size:block, size:block] = np.diag(DIFFUSE * largest)
        drifts = np.zeros((nodes + 1, self.order + 1, block))
        drifts[2:, :, :size] = self.transitions[2:] @ states[:-1] - states[1:]
        matrices = self.transitions, self.noises, drifts.reshape(nodes + 1, -1), model.slopes, model.residuals.copy()
        filter_linear(record, *matrices, layout.rows(layout.observed + layout.state))
        scales = np.sqrt(squared_innovations(record, 1) / model.counts.sum())
        return Chain(layout, [nodes_of(record, slice(1, None))], self.mesh, self.units, scales=scales)

    def _peaks(self, states: Array) -> Array:
        values = Path(self.mesh, self.units, states).lowered(self.equations.shifts).states[:, 0]
        return self.equations.problem.pooled(np.abs(values).max(axis=0))

    def _first_sizes(self, states: Array, model: Linearised) -> Array:
        """An unknown that is still zero is given the size at which it would balance the rest of an equation."""
        sizes, size, top = self._peaks(states), self.equations.size, self.equations.top
        sizes[sizes < SMALLEST] = 0
        if sizes.all():
            return sizes
        levels = np.arange(top + 1)[:, None] - self.equations.shifts
        slopes = model.slopes[2:-1, :size].reshape(-1, size, self.conditions.reach, self.conditions.block)
        slopes = np.abs(slopes[:, :, : top + 1, :size]) / self.raw[1:-1, None, :, None]
        effects = (slopes.mean(axis=0) / np.ptp(self.mesh) ** levels).sum(axis=1)
        forces = np.abs(model.residuals[2:-1, :size]).mean(axis=0)
        for _ in range(size):
            with np.errstate(all="ignore"):
                balances = (effects @ sizes + forces)[:, None] / effects
            found = balances.min(axis=0, initial=np.inf, where=balances > 0)
            sizes = np.where((sizes == 0) & (found < np.inf), found, sizes)
        return np.where(sizes > 0, sizes, sizes.max() or 1.0)

    def _next_sizes(self, states: Array) -> Array:
        """An unknown that has shrunk to the rounding of its former size is zero, and keeps its proportion."""
        growth = self._peaks(states) / self.sizes
        return self.sizes * np.where(growth > 1e-11 * growth.max(), growth, growth.max() or 1.0)

    def _correction(self, states: Array, model: Linearised) -> tuple[Array, float, Chain]:
        chain = self.chain(states, model)
        correction = chain.mean().states[..., : self.equations.size]
        values = Path(self.mesh, self.units, correction).lowered(self.equations.shifts).states[:, 0]
        with np.errstate(all="ignore"):
            return correction, float(np.sqrt(np.mean((values / self.sizes) ** 2))), chain

    def solve(self, states: Array, sizes: Array | None, accuracy: float) -> Array | None:
        """Damped Gauss-Newton from `states`, or None if it does not converge.

        A damped step is accepted if the correction that the old slopes would make next is shorter than its own.
        """
        model, damping, previous = self.linearise(states), 1.0, np.inf
        if not model.is_finite:
            return None
        self.sizes = self._first_sizes(states, model) if sizes is None else sizes
        for _ in range(ITERATIONS):
            correction, length, self.last = self._correction(states, model)
            if not np.isfinite(length):
                return None
            growth = self._next_sizes(states + correction) / self.sizes
            is_converged = length < accuracy * growth.min() or previous / 2 < length < 1e-8
            # A linear problem takes one step, and a second only to clear the rounding of the first.
            is_exact = self.conditions.is_linear and (previous < np.inf or (growth.min() > 1e-2 and accuracy > 1e-5))
            if growth.max() < 30 * growth.min() and (is_converged or is_exact):
                self.sizes = self.sizes * growth
                return states + correction
            damping, previous = min(1.0, 4 * damping), length
            while True:
                trial = states + damping * correction
                moved = self.linearise(trial)
                if moved.is_finite and self._is_progress(trial, moved, model, length, damping):
                    break
                damping /= 2
                if damping < LEAST_DAMPING:
                    return None
            states, model, self.sizes = trial, moved, self._next_sizes(trial)
        return None

    def _is_progress(self, trial: Array, moved: Linearised, model: Linearised, length: float, damping: float) -> bool:
        if length < 1e-4 or self.conditions.is_linear or not np.array_equal(moved.counts, model.counts):
            return True
        return self._correction(trial, replace(moved, slopes=model.slopes))[1] <= (1 - damping / 4) * length


def magnification(chain: Chain, conditions: Conditions) -> float:
    """How much the posterior magnifies the prior's noise between the conditions, beyond summing it over the steps.

    If the linearised problem has one solution, this settles as the mesh is refined. If the homogeneous problem has a
    solution, only the discretisation's own error restrains that, and this grows as the error falls.
    """
    equations, (record,) = conditions.equations, chain.parts
    assert not callable(record)
    low, high = conditions.positions.min(), conditions.positions.max()
    between = (low <= chain.times) & (chain.times <= high)
    draws = chain.node_deviations(DRAWS, np.random.default_rng(0))[between]
    unknowns = np.arange(equations.size)
    values = draws[:, equations.shifts, unknowns] / record.amplitudes[between][:, unknowns, None]
    return float(np.abs(values).max() / np.linalg.norm(((high - low) / chain.units[between]) ** (equations.top - 1)))


def units_of(mesh: Array) -> Array:
    """The step before each node, or the one after it where there is none."""
    steps = np.diff(mesh)
    before = np.append(0, steps)
    return np.where(before > 0, before, np.append(steps, 0))
