"""One Gaussian process on the integrand, over the whole domain or over a piece of an interval."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ucde.quadrature import nodes, peaks
from ucde.quadrature.calibration import inflation, left_out_surprises, student_scale
from ucde.quadrature.fitting import Fitter, average
from ucde.quadrature.kernels import LADDER, Kernel
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.process import Process, Sample, mismatch
from ucde.quadrature.rule import FLAT, HIDDEN_PEAK, TOO_FEW, Estimate, Values

SINGULAR = "the integrand grows towards an end so fast that the integral may diverge"
FEW_CARRIERS = 3  # nodes
SMALLEST_PIECE = 7  # nodes


class Region:
    """Nodes are standard ones of the region itself. Subclasses change what the process is put on."""

    peak_share = 0.0  # a peak is also pursued while less than this share of the nodes carries the integral

    def __init__(
        self, measure: Measure, kernels: Sequence[Kernel], length: float | None, rng: np.random.Generator
    ) -> None:
        self.measure, self.rng = measure, rng
        self.fitter = Fitter(kernels, length)
        self.adaptive = len(kernels) > 1  # a kernel that the user names is left to place its own nodes
        self.values = Values(np.empty((0, measure.dimension)), np.empty(0))
        self.process: Process | None = None
        self.mismatch: tuple[float, int] | None = None
        self.urgent = self.values.nodes  # nodes that come before any that the process would choose
        self._vain_climbs = 0

    def update(self, values: Values) -> Estimate:
        seen, self.values = len(self.values), values
        scaled, log_unit = values.scaled()
        self.mismatch = self._mismatch(values[seen:]) if len(values) > seen else None
        self.log_unit = log_unit
        if values.flat:
            self.process = None
            return Estimate(float(scaled[0]), np.inf, log_unit, FLAT)
        surprised = self.mismatch is not None and self.mismatch[0] > 20 * self.mismatch[1]
        # Beside a step, a level stretch lends a smooth kernel more evidence than the step takes from it.
        stepped = self.measure.dimension == 1 and peaks.has_step(values.nodes[:, 0], scaled)
        modes = self.fitter.fit(self._sample(scaled), surprised, roughest=stepped)
        self.process = modes[0].process
        self.inflation = inflation(self.process)
        mean, variance = average(modes, self._moments, self.rng)
        estimate = self._guarded(Estimate(mean, float(np.sqrt(variance * self.inflation)), log_unit), scaled, seen)
        return estimate if self.process.freedom > 2 else estimate.doubted(TOO_FEW)

    def propose(self, most: int) -> Array:
        if len(self.urgent) and self.adaptive:
            return self.urgent[:most]
        count = min(most, max(len(self.values) // 4, 2))
        pool = nodes.candidates(self.measure, self.values.nodes, self.rng, count)
        pool = pool[(np.abs(pool) <= self._reach()).all(axis=1)]
        if self.process is None:
            return nodes.spread_out(self.measure, self.values.nodes, pool, count)
        return self._choose(self.process, pool, count)

    def curve(self, x: Array) -> tuple[Array, Array]:
        if self.process is None:
            return np.full(len(x), self.values.scaled()[0][0]), np.zeros(len(x))
        prediction = self.process.at(x)
        return self._unwarped(prediction.mean, prediction.variance * student_scale(self.process) * self.inflation)

    def change_point(self) -> Array | None:
        """The node of a single axis on whose two sides the surprises differ most in size, if they clearly differ."""
        count = len(self.values)
        if self.process is None or count < 2 * SMALLEST_PIECE:
            return None
        order = np.argsort(self.values.nodes[:, 0])
        surprises = left_out_surprises(self.process)[order]
        surprises = surprises / surprises.mean() + 1e-4
        cuts = np.arange(SMALLEST_PIECE - 1, count - SMALLEST_PIECE + 1)
        left, right = np.cumsum(surprises)[cuts], np.cumsum(surprises[::-1])[::-1][cuts]
        gains = -((cuts + 1) * np.log(left / (cuts + 1)) + (count - cuts) * np.log(right / (count - cuts))) / 2
        return self.values.nodes[order[[cuts[gains.argmax()]]]] if gains.max() > 6 else None

    def _reach(self) -> Array:
        """How far out nodes may go. A model may be undefined in a normal's far tails, so they must matter first."""
        mass = np.abs(self.values.scaled()[0]) * np.exp(self.measure.log_density(self.values.nodes))
        return np.abs(self.values.nodes[mass > 1e-5 * mass.max()]).max(axis=0, initial=5) + 1

    def _mismatch(self, new: Values) -> tuple[float, int] | None:
        if self.process is None:
            return None
        scaled, log_unit = new.scaled()
        known = scaled * np.exp(min(log_unit - self.log_unit, 200))  # in the last fit's unit, short of overflow
        return mismatch(self.process, new.nodes, self._warped(known)), len(new)

    def _guarded(self, estimate: Estimate, scaled: Array, seen: int) -> Estimate:
        """Allow for the mass that the process cannot foresee, and send the next node after it."""
        if len(self.urgent):
            heights = peaks.log_heights(self.values) + self.measure.log_density(self.values.nodes)
            self._vain_climbs += int(heights.argmax() < seen)
        carriers = peaks.carriers(self.measure, self.values)
        self.urgent, rising = self.urgent[:0], False
        if carriers < max(FEW_CARRIERS, self.peak_share * len(self.values)):
            self.urgent, rising = peaks.peak_nodes(self.measure, self.values, self.rng)
        if self._vain_climbs >= 6 + 2 * self.measure.dimension:  # the logarithm is no guide to this integrand
            self.urgent, rising = self.urgent[:0], rising and carriers < FEW_CARRIERS / 2
        if rising and carriers < FEW_CARRIERS:
            return estimate.doubted(HIDDEN_PEAK)
        if not self.measure.is_interval:
            return estimate
        x = self.values.nodes[:, 0]
        left, right = peaks.singular_mass(x, scaled), peaks.singular_mass(1 - x, scaled)
        if np.isinf(left + right):
            self.urgent = np.array([[x.min() / 4 if left > right else 1 - (1 - x.max()) / 4]])
            return estimate.doubted(SINGULAR)
        return replace(estimate, std=float(np.hypot(estimate.std, left + right)))

    def _sample(self, scaled: Array) -> Sample:
        self._level, self._range = float(np.median(scaled)), float(np.ptp(scaled))
        return Sample(self.measure, self.values.nodes, self._warped(scaled))

    def _warped(self, scaled: Array) -> Array:
        """The values that the process is put on."""
        return (scaled - self._level) / self._range

    def _unwarped(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return self._level + self._range * mean, self._range * np.sqrt(variance)

    def _moments(self, process: Process) -> tuple[float, float]:
        variance = process.integral_variance * student_scale(process)
        return self._level + self._range * process.integral_mean, self._range**2 * variance

    def _choose(self, process: Process, pool: Array, count: int) -> Array:
        doubted = self.adaptive and self.measure.dimension == 1 and process.kernel is not LADDER[0]
        probes = nodes.most_disputed(process, pool, (count + 2) // 3) if doubted else pool[:0]
        return nodes.most_informative(process, pool, count, probes)
