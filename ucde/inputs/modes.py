"""The peaks of the parameters' posterior, by Levenberg-Marquardt from many starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.inputs.ensemble import even_points
from ucde.inputs.likelihood import Likelihood
from ucde.marginals import Array
from ucde.neural.focus import Focus

ITERATIONS = 60
NEGLIGIBLE = 12.0  # in the logarithm of a peak's mass, below the highest
MOST_MODES = 24


@dataclass(frozen=True)
class Mode:
    standard: Array
    predictions: Array
    height: float  # the log joint density
    information: Array
    steps: Array  # that suit finite differences here
    slopes: Array  # of the predictions

    def factor(self, radius: float = 1.0) -> Array:
        """Of the local covariance, under a prior of this deviation."""
        curvatures, directions = np.linalg.eigh(self.information)
        return directions / np.sqrt(np.maximum(curvatures, 0) + radius**-2)

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.factor())[1])

    def holds(self, standard: Array) -> bool:
        offset = np.r_[standard, self.standard[len(standard) :]] - self.standard
        return bool(offset @ self.information @ offset + offset @ offset < 4)


def climb(likelihood: Likelihood, start: Array, known: list[Mode], iterations: int = ITERATIONS) -> Mode | None:
    """The peak above `start`, or None if there is no solution there or the way leads to a known peak."""
    size = likelihood.size

    def at(parameters: Array) -> tuple[Array, Array, float]:
        predictions = likelihood.predictions(parameters[None])
        standard = likelihood.with_best_noise(parameters[None], predictions)
        return standard[0], predictions[0], float(likelihood.log_joint(standard, predictions)[0])

    (standard, predictions, height), steps, damping = at(start[:size]), np.full(size, 1e-3), 1e-3
    if not np.isfinite(height):
        return None
    for remaining in range(iterations, -1, -1):
        if any(mode.holds(standard[:size]) for mode in known):
            return None
        slopes, steps = likelihood.slopes(standard, predictions, steps)
        gradient, information = likelihood.linearised(standard, predictions, slopes)
        mode = Mode(standard, predictions, height, information, steps, slopes)
        if not (np.isfinite(mode.information).all() and np.isfinite(gradient).all()):
            return None
        curvatures, directions = np.linalg.eigh(mode.information[:size, :size])
        curvatures, pull = np.maximum(curvatures, 0) + 1, directions.T @ gradient
        if not remaining or pull @ (pull / curvatures) < 1e-2:
            break
        for _ in range(12):
            step = directions @ (pull / (curvatures + damping * np.sqrt(curvatures * curvatures[-1])))
            longest = max(2.0, np.sqrt(size), np.abs(standard[:size]).max())
            trial = at(standard[:size] - step / max(1.0, np.linalg.norm(step) / longest))
            if trial[2] > height:
                break
            damping = max(6 * damping, 1e-4)
        else:
            break
        (standard, predictions, height), damping = trial, damping / 8
    return mode


def search(likelihood: Likelihood, focus: Focus, effort: int, rng: np.random.Generator) -> list[Mode]:
    """Distinct peaks. The work grows in proportion to `effort`."""
    size = likelihood.size
    scores = special.ndtri(even_points(128 * effort, size, rng))
    # Some stay near the centre, since nearly all of a vague prior may be absurd.
    scores *= np.resize([1.3] * 13 + [0.2, 0.03, 0.003], len(scores))[:, None]
    candidates = focus.centre + np.vstack([np.zeros(size), scores]) @ focus.factor.T
    starts = [*_starts(likelihood, candidates, 4 * effort), *_by_growing_horizon(likelihood, candidates, effort)]
    return climbed(likelihood, starts)


def climbed(
    likelihood: Likelihood, starts: Iterable[Array], known: Sequence[Mode] = (), iterations: int = ITERATIONS
) -> list[Mode]:
    """The known peaks, and the others that these starts lead to."""
    modes = list(known)
    for start in starts:
        if mode := climb(likelihood, start, modes, iterations):
            modes.append(mode)
    return modes


def heights(likelihood: Likelihood, candidates: Array) -> Array:
    """Each with the noise that suits it."""
    chunks = likelihood.chunks(candidates)
    return np.concatenate([likelihood.log_joint(likelihood.with_best_noise(*chunk), chunk[1]) for chunk in chunks])


def heaviest(modes: list[Mode]) -> list[Mode]:
    """Those that matter, the heaviest first."""
    ordered = sorted(modes, key=lambda mode: -mode.log_mass)
    return [mode for mode in ordered if mode.log_mass > ordered[0].log_mass - NEGLIGIBLE][:MOST_MODES]


def _starts(likelihood: Likelihood, candidates: Array, count: int) -> Array:
    """The best of the candidates that beat their neighbours, so that one broad hill does not supply them all."""
    height = heights(likelihood, candidates)
    squares = (candidates**2).sum(axis=1)
    neighbours = np.argsort(squares[:, None] + squares - 2 * candidates @ candidates.T, axis=1)[:, :4]
    summits = np.flatnonzero(np.isfinite(height) & (height >= height[neighbours].max(axis=1)))
    # A line has few summits, and each is a peak of its own, such as an alias of a frequency.
    return candidates[summits[np.argsort(-height[summits])][: count * (3 if likelihood.size == 1 else 1)]]


def _by_growing_horizon(likelihood: Likelihood, candidates: Array, count: int) -> list[Array]:
    """An oscillation's early part has few false peaks, so a fit to it is followed as later measurements join."""
    measurements, origin = likelihood.measurements, likelihood.problem.origin(0)
    if origin is None:
        return []
    order = np.argsort(np.abs(measurements.points[measurements.rows, 0] - origin), kind="stable")
    lengths = [length for part in (16, 8, 4, 2) if (length := len(order) // part) >= likelihood.size + 4]
    starts = list(_starts(likelihood.subset(order[: lengths[0]]), candidates, count)) if lengths else []
    for length in lengths:
        starts = [mode.standard for mode in climbed(likelihood.subset(order[:length]), starts, iterations=8)]
    return starts
