"""Kernels and lengths from the marginal likelihood, kept as a weighted set so that doubt about them counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.quadrature.kernels import Kernel
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.process import Process, Sample

SHARED_SPREAD, OWN_SPREAD = 1.5, 0.8  # of the log-lengths' prior: common to all axes, and of each axis
SHORTEST, LONGEST = 1e-7, 1e3
FEW_NODES = 48  # up to here the likelihood may have several peaks, and trying every kernel is cheap
DRAWN_UP_TO = 300  # beyond this many nodes the lengths are as good as known
NEGLIGIBLE = 25.0  # a kernel this far behind in log-evidence gets no weight


class LengthPrior:
    """Normal on the log-lengths. The shared part keeps few nodes from giving each axis a wild length of its own."""

    def __init__(self, measure: Measure) -> None:
        self.centre = np.log(0.3 * np.sqrt(measure.dimension) * measure.span)
        self.precision = np.linalg.inv(SHARED_SPREAD**2 + OWN_SPREAD**2 * np.eye(measure.dimension))

    def log_posterior(self, process: Process) -> float:
        offset = np.log(process.lengths) - self.centre
        return float(process.log_evidence - offset @ self.precision @ offset / 2)


@dataclass(frozen=True)
class Mode:
    """The likeliest lengths of one kernel, and the curvature of their log-posterior."""

    process: Process
    curvature: Array
    log_evidence: float


def _with_log_lengths(sample: Sample, kernel: Kernel, log_lengths: Array) -> Process:
    return Process(sample, kernel, np.exp(np.clip(log_lengths, np.log(SHORTEST), np.log(LONGEST))))


def gradient_and_information(process: Process) -> tuple[Array, Array]:
    """Of the log-evidence in the log-lengths, with the amplitude profiled out.

    With P the precision, α = P f and Dⱼ = ∂K/∂log ℓⱼ, the gradient is (αᵀDⱼα / σ² - tr P Dⱼ) / 2, and the
    average of the observed and the expected information is (Dⱼα)ᵀ P (Dₖα) / 2σ², less the amplitude's share.
    """
    mask, first, second = process.sample.pairs
    alpha, precision = process.coefficients, process.precision
    lower, traces, pulls = np.zeros_like(precision), [], []
    for a, (axis, length) in enumerate(zip(process.axes, process.lengths)):
        lower[mask] = process.triangle * process.kernel.slope(axis, first[:, a], second[:, a], length)
        traces.append(2 * np.vdot(precision, lower) - precision.diagonal() @ lower.diagonal())
        pulls.append(lower @ alpha + alpha @ lower - lower.diagonal() * alpha)
    white = process.whiten(np.transpose(pulls)) / np.sqrt(process.scale)
    white -= np.outer(process.ones, process.constant_variance * (process.ones @ white))
    along = process.residuals @ white / np.sqrt(process.scale)
    information = (white.T @ white - np.outer(along, along) / max(process.freedom, 1)) / 2
    return (along - np.array(traces)) / 2, information


def _ascend(process: Process, prior: LengthPrior, steps: int) -> Mode:
    """Fisher scoring, with the step shortened until it gains."""
    for _ in range(steps):
        gradient, information = gradient_and_information(process)
        here, height = np.log(process.lengths), prior.log_posterior(process)
        gradient -= prior.precision @ (here - prior.centre)
        curvature = information + prior.precision
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 0.1:
            break
        step /= max(np.abs(step).max(), 1)
        trials = (_with_log_lengths(process.sample, process.kernel, here + share * step) for share in (1, 0.3, 0.1))
        better = next((trial for trial in trials if prior.log_posterior(trial) > height), process)
        process = better
        if prior.log_posterior(better) < height + 0.05:
            break
    return Mode(process, curvature, prior.log_posterior(process) - np.linalg.slogdet(curvature)[1] / 2)


class Fitter:
    """Fits a growing sample again and again, each time from where it stood."""

    def __init__(self, kernels: Sequence[Kernel], length: float | None = None) -> None:
        self.kernels, self.length = kernels, length
        self._lengths: dict[int, Array] = {}
        self._leader = len(kernels) - 1

    def fit(self, sample: Sample, surprised: bool = False, roughest: bool = False) -> list[Mode]:
        """The kernels that the data leave in play, best first. `surprised` distrusts the last fit."""
        if roughest:
            return [self._mode(sample, 0, afresh=True)]
        afresh = surprised or not self._lengths or len(sample.nodes) <= FEW_NODES
        modes: dict[int, Mode] = {}
        waiting = set(range(len(self.kernels))) if afresh else {self._leader}
        while waiting:  # walk up or down the ladder of smoothness until both neighbours are worse
            modes |= {index: self._mode(sample, index, afresh) for index in sorted(waiting)}
            self._leader = max(modes, key=lambda index: modes[index].log_evidence)
            waiting = {self._leader - 1, self._leader + 1} & set(range(len(self.kernels))) - set(modes)
        ranked = sorted(modes.values(), key=lambda mode: -mode.log_evidence)
        return [mode for mode in ranked if mode.log_evidence > ranked[0].log_evidence - NEGLIGIBLE]

    def _mode(self, sample: Sample, index: int, afresh: bool) -> Mode:
        kernel, count, dimension = self.kernels[index], len(sample.nodes), sample.measure.dimension
        if self.length is not None:
            process = Process(sample, kernel, np.full(dimension, self.length))
            return Mode(process, np.empty((0, 0)), process.log_evidence)
        prior = LengthPrior(sample.measure)
        starts = [np.log(self._lengths[index])] if index in self._lengths else []
        if afresh or not starts:
            spacing = np.log(0.5 * sample.measure.span) - np.log(count) / dimension
            starts += [spacing, (spacing + prior.centre) / 2 + 0.5] if starts else [spacing, prior.centre, spacing + 1]
        start = max((_with_log_lengths(sample, kernel, each) for each in starts), key=prior.log_posterior)
        mode = _ascend(start, prior, steps=12 if afresh or count <= DRAWN_UP_TO else 3)
        self._lengths[index] = mode.process.lengths
        return mode


def weighted_processes(modes: Sequence[Mode], rng: np.random.Generator) -> tuple[list[Process], Array]:
    """Each mode and lengths drawn around it, weighted as an importance sample of the posterior over both."""
    processes, log_weights = [], []
    for mode in modes:
        best, dimension = mode.process, len(mode.curvature)
        members, logs = [best], np.zeros(1)
        if dimension and len(best.nodes) <= DRAWN_UP_TO:
            half = np.array([[0.9], [2.0]]) if dimension == 1 else rng.standard_normal((3, dimension))
            draws = np.vstack([half, -half])
            shifts = np.linalg.solve(np.linalg.cholesky(mode.curvature).T, draws.T).T
            members += [_with_log_lengths(best.sample, best.kernel, np.log(best.lengths) + shift) for shift in shifts]
            logs = np.array([LengthPrior(best.sample.measure).log_posterior(member) for member in members])
            if dimension > 1:  # on one axis the draws are a nearly even grid, which needs no correction
                logs[1:] += (draws**2).sum(axis=1) / 2
        processes += members
        log_weights.append(mode.log_evidence + special.log_softmax(logs))
    return processes, special.softmax(np.concatenate(log_weights))


def average(
    modes: Sequence[Mode], moments: Callable[[Process], tuple[float, float]], rng: np.random.Generator
) -> tuple[float, float]:
    """The mean and variance of the integral over kernels and lengths, from those under each."""
    processes, weights = weighted_processes(modes, rng)
    kept = weights > np.exp(-NEGLIGIBLE)
    means, variances = np.array([moments(process) for process, keep in zip(processes, kept) if keep]).T
    mean = np.average(means, weights=weights[kept])
    return float(mean), float(np.average(variances + (means - mean) ** 2, weights=weights[kept]))
