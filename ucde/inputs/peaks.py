"""Every peak of the posterior that matters. The search is repeated more thoroughly while the best fit is poor."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ucde.inputs.likelihood import Likelihood
from ucde.inputs.misfits import is_poor
from ucde.inputs.modes import Mode, climbed, heaviest, search
from ucde.inputs.scan import summits, winding_line
from ucde.marginals import Array
from ucde.neural.focus import Focus
from ucde.problems.priors import is_coefficient

EFFORTS = (1, 4, 16)
SEARCHED = 2000  # measurements of each name, times the effort: enough to place a peak, which all of them then climb
BLUR = (
    0.03  # of the values' spread: the error at a start may be that of an absurd solution, and must not count for more
)
SCANS = 3  # each starts from the best of the last, and may find one more frequency
ROUGH_ITERATIONS = 12  # from a summit of a scan
SHARED_STARTS, RIVALS = 4, 3  # experiments whose own best shared values are tried; other peaks of each that are


@dataclass(frozen=True)
class Peaks:
    likelihood: Likelihood  # with the solver's error as it is at the best
    modes: list[Mode]  # the heaviest first
    winding: dict[str, bool] = field(default_factory=dict)  # parameters with many peaks: whether a scan saw them all

    @property
    def unresolved(self) -> list[str]:
        return [name for name, is_resolved in self.winding.items() if not is_resolved]

    @property
    def is_poor(self) -> bool:
        return not self.modes or is_poor(self.likelihood, self.modes[0])

    def under(self, likelihood: Likelihood) -> "Peaks":
        """The same peaks, as another solver places them."""
        return replace(_peaks_from(likelihood, _places(self.modes)), winding=self.winding)

    def with_modes(self, others: list[Mode]) -> "Peaks":
        if not (modes := heaviest(others)):
            return self
        likelihood = self.likelihood.near(modes[0].standard)
        return replace(self, likelihood=likelihood, modes=heaviest(climbed(likelihood, _places(modes))))


def _peaks_from(likelihood: Likelihood, starts: Sequence[Array]) -> Peaks:
    likelihood = _sharpened(likelihood, starts[0])
    return Peaks(likelihood, []).with_modes(climbed(likelihood, starts))


def find_peaks(likelihood: Likelihood, focuses: Sequence[Focus], scans: bool, rng: np.random.Generator) -> Peaks:
    """The search starts within each experiment's focus. Only a solver that serves all of the priors `scans` them."""
    if len(focuses) > 1:
        peaks = _of_experiments(likelihood, focuses, scans, rng)
        return _scanned(peaks, peaks.modes[0].standard, rng) if scans and peaks.modes else peaks
    (focus,) = focuses
    if likelihood.problem.functions:  # many starts would cost too much, and the priors' mean is the natural one
        peaks = _peaks_from(likelihood, [focus.centre])
        return _scanned(peaks, focus.centre, rng) if scans and peaks.modes and peaks.is_poor else peaks
    peaks = Peaks(_sharpened(likelihood, focus.centre), [])
    for effort in EFFORTS:
        found = _searched(peaks.likelihood, focus, effort, rng)
        peaks = peaks.with_modes(peaks.modes + found)
        if scans and peaks.modes and (effort == 1 or not peaks.is_poor):
            peaks = _scanned(peaks, focus.centre, rng)
        is_one_hill = effort > 1 and len(found) == 1
        is_scanned = peaks.winding and (
            effort > 1 or likelihood.size == 1 or peaks.unresolved
        )  # more starts add little
        if peaks.modes and (is_one_hill or is_scanned or not peaks.is_poor):
            break
    return peaks


def _sharpened(likelihood: Likelihood, start: Array) -> Likelihood:
    numerics = likelihood.near(start).numerics
    return replace(likelihood, numerics=np.minimum(numerics, (BLUR * likelihood.measurements.values.std()) ** 2))


def _places(modes: list[Mode]) -> list[Array]:
    return [mode.standard for mode in modes]


def _searched(likelihood: Likelihood, focus: Focus, effort: int, rng: np.random.Generator) -> list[Mode]:
    chosen = likelihood.measurements.sampled(SEARCHED * effort, rng)
    if len(chosen) == len(likelihood.numerics):
        return search(likelihood, focus, effort, rng)
    return climbed(likelihood, _places(search(likelihood.subset(chosen), focus, effort, rng)))


def _scanned(peaks: Peaks, centre: Array, rng: np.random.Generator) -> Peaks:
    """Along each shared parameter, through the best peak. A false one may have damped the signal away."""
    likelihood = peaks.likelihood
    shared = zip(likelihood.problem.priors, likelihood.columns[0], likelihood.is_shared)
    names = {int(place): name for name, place, is_shared in shared if is_shared and not is_coefficient(name)}
    for scan in range(SCANS):
        best, refits, starts = peaks.modes[0], peaks.is_poor, list[Array]()
        chosen = likelihood.measurements.sampled(SEARCHED, rng)
        few = replace(peaks.likelihood.subset(chosen), families=[family.rough for family in likelihood.families])
        seen = replace(best, predictions=best.predictions[chosen])
        for base in [best.standard, centre] if refits and not scan else [best.standard]:
            for line in filter(None, (winding_line(few, base, place, rng) for place in names)):
                starts += list(summits(few, line, seen, refits))
                peaks = replace(peaks, winding=peaks.winding | {names[line.coordinate]: line.is_resolved})
        starts = _places(heaviest(climbed(few, starts, iterations=ROUGH_ITERATIONS)))
        if len(modes := climbed(peaks.likelihood, starts, peaks.modes)) > len(peaks.modes):
            peaks = peaks.with_modes(modes)
        if not peaks.modes or best.holds(peaks.modes[0].standard):
            break
    return peaks


def _of_experiments(likelihood: Likelihood, focuses: Sequence[Focus], scans: bool, rng: np.random.Generator) -> Peaks:
    """Each experiment is searched alone, and all of them together climb from what that found."""
    alone = [find_peaks(likelihood.alone(number), [focus], scans, rng) for number, focus in enumerate(focuses)]
    if not all(peaks.modes for peaks in alone):
        return Peaks(likelihood, [])
    columns, is_shared = likelihood.columns, likelihood.is_shared
    bests = np.array([peaks.modes[0].standard[: len(is_shared)] for peaks in alone])
    starts = np.empty((1 + len(bests[:SHARED_STARTS]), likelihood.size))
    starts[:, columns] = bests
    starts[:, columns[0, is_shared]] = np.vstack([np.median(bests, axis=0), bests[:SHARED_STARTS]])[:, is_shared]
    peaks = _peaks_from(likelihood, list(starts))
    for places, own in zip(columns[:, ~is_shared], alone) if peaks.modes else ():
        starts = np.tile(peaks.modes[0].standard, (len(own.modes[:RIVALS]), 1))
        starts[:, places] = [mode.standard[: len(is_shared)][~is_shared] for mode in own.modes[:RIVALS]]
        if len(starts) > 1:
            peaks = replace(peaks, modes=heaviest(climbed(peaks.likelihood, starts, peaks.modes)))
    return replace(peaks, winding={name: False for own in alone for name in own.unresolved})
