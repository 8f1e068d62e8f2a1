"""WSABI: a process g on the square root of a non-negative integrand, f = g²."""

from collections.abc import Sequence

import numpy as np

from ucde.quadrature import nodes
from ucde.quadrature.calibration import student_scale
from ucde.quadrature.kernels import Kernel
from ucde.quadrature.measure import Array, Axis, Measure
from ucde.quadrature.process import EPSILON, Process, Sample
from ucde.quadrature.region import Region

# The moments are quadratic in K⁻¹f, so they need a better conditioned K than plain quadrature does.
NUGGET = 5e-11  # for each node and axis
PANELS = 40
ABSCISSAE, WEIGHTS = np.polynomial.legendre.leggauss(6)


def axis_rule(axis: Axis, centres: Array, length: float) -> tuple[Array, Array]:
    """Gauss-Legendre points and weights for an axis's density, on dyadic panels that narrow towards the centres."""
    low, high = max(axis.limits[0], min(centres.min(), 0) - 7), min(axis.limits[1], max(centres.max(), 0) + 7)
    width = axis.span / 4
    edges = np.unique(np.clip(np.arange(np.floor(low), high + 1, width), low, high))
    while width > length / 16:
        width /= 2
        near = (np.unique(np.round(centres / width))[:, None] + np.arange(-2, 3)) * width
        finer = np.union1d(edges, np.clip(near, low, high))
        if len(finer) > (PANELS if width < length / 2 else 4 * PANELS):
            break
        edges = finer
    half = np.diff(edges)[:, None] / 2
    x = (edges[:-1, None] + half * (1 + ABSCISSAE)).ravel()
    return x, (half * WEIGHTS).ravel() * np.exp(axis.log_density(x))


def squared_moments(process: Process, matched: bool) -> tuple[float, float]:
    """The mean and variance of ∫g², where g has posterior mean m = kᵀα and covariance σ²C.

    Linearised, g² ≈ 2mg - m²: the mean is ∫m² and the variance 4σ² ∫∫ m C m. Matching moments adds σ² ∫C(x, x) to
    the mean and 2σ⁴ ∫∫C² to the variance. With Q = ∫k kᵀ and R = ∫∫k(x) k(x, y) k(y)ᵀ, each a product over the axes,

        ∫m² = αᵀQα,  ∫∫mCm = αᵀRα - αᵀQK⁻¹Qα,  ∫C = ∫k(x, x) - tr K⁻¹Q,  ∫∫C² = ∫∫k² - 2 tr K⁻¹R + tr (K⁻¹Q)².
    """
    mass = process.sample.values**2 * np.exp(process.sample.measure.log_density(process.nodes))
    centres = process.nodes[mass >= 1e-6 * mass.max()]
    q, r = np.ones((2, len(mass), len(mass)))
    diagonal = squared = 1.0
    for a, (axis, length) in enumerate(zip(process.axes, process.lengths)):
        x, weights = axis_rule(axis, centres[:, a], length)
        among = process.kernel.value(axis, x[:, None], x, length)
        between = process.kernel.value(axis, process.nodes[:, [a]], x, length)
        weighted = between * weights
        q *= weighted @ between.T
        r *= weighted @ among @ weighted.T
        if matched:
            diagonal, squared = diagonal * (weights @ among.diagonal()), squared * (weights @ among**2 @ weights)
    alpha, scale = process.coefficients, student_scale(process)
    explained, rounding = process.whiten(q @ alpha), 4 * EPSILON * alpha**2
    mean = alpha @ q @ alpha
    variance = 4 * scale * (abs(alpha @ r @ alpha - explained @ explained) + rounding @ r.diagonal())
    if matched:
        white_q, white_r = (process.whiten(process.whiten(each).T) for each in (q, r))
        unexplored = scale * abs(diagonal - np.trace(white_q))
        # Where nothing is known the added mean is the prior's guess alone, so it is doubted in full.
        variance += 2 * scale**2 * abs(squared - 2 * np.trace(white_r) + np.vdot(white_q, white_q)) + unexplored**2
        mean += unexplored
    return float(mean), float(variance + (rounding @ q.diagonal()) ** 2)


class Wsabi(Region):
    peak_share = 0.1

    def __init__(
        self, measure: Measure, kernels: Sequence[Kernel], length: float | None, rng: np.random.Generator, matched: bool
    ) -> None:
        super().__init__(measure, kernels, length, rng)
        self.matched = matched

    def _sample(self, scaled: Array) -> Sample:
        return Sample(
            self.measure, self.values.nodes, self._warped(scaled), centred=True, nugget=NUGGET * self.values.nodes.size
        )

    def _warped(self, scaled: Array) -> Array:
        return np.sqrt(scaled)

    def _unwarped(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean**2 + self.matched * variance, np.sqrt(4 * mean**2 * variance + 2 * self.matched * variance**2)

    def _moments(self, process: Process) -> tuple[float, float]:
        return squared_moments(process, self.matched)

    def _choose(self, process: Process, pool: Array, count: int) -> Array:
        """Where the weighted integrand is most uncertain. Every fourth node looks for another peak instead."""
        measure, rng = self.measure, self.rng
        root_mass = process.sample.values * np.exp(measure.log_density(process.nodes) / 2) + 1e-300
        parents = process.nodes[rng.choice(len(root_mass), len(pool), p=root_mass / root_mass.sum())]
        steps = np.minimum(process.lengths, measure.span / 2) * rng.uniform(0.1, 1.5, (len(pool), 1))
        near = parents + steps * rng.standard_normal(parents.shape) / measure.dimension**0.25
        prediction = process.at(np.vstack([pool, measure.inside(near)]))
        density, chosen = np.exp(measure.log_density(prediction.x)), list[int]()
        scouts = (len(root_mass) + count) // 4 - len(root_mass) // 4
        for _ in range(count - scouts):
            doubt = density * self._unwarped(prediction.mean, prediction.variance * process.scale)[1]
            doubt[chosen] = -1
            chosen.append(int(doubt.argmax()))
            prediction.observe(chosen[-1])
        taken = np.vstack([process.nodes, prediction.x[chosen]])
        typical = measure.quantile(rng.random((20 * scouts + 1, measure.dimension)))
        return np.vstack([prediction.x[chosen], nodes.spread_out(measure, taken, typical, scouts)])
