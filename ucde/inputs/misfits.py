"""What the residuals of the best fit say of the model and of its noise."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ucde.inputs.likelihood import Likelihood, Series
from ucde.inputs.modes import Mode
from ucde.marginals import Array

SUSPECT, REFUTED = 1e-3, 1e-7  # probabilities of a misfit as large as the one found
GROSS = 2.0  # residuals over the stated noise, at which the intervals are far too narrow
PLAINLY = 3.5  # the logarithm of how much likelier growing noise must make the residuals than constant noise does
FLOORS = np.array([[0.01], [0.1], [0.3]])  # of growing noise where the value is zero, as shares of the largest


@dataclass(frozen=True)
class Misfit:
    """How one measured name departs from the best fit."""

    chance: float
    is_gross: bool
    text: str


def misfits(likelihood: Likelihood, mode: Mode) -> list[Misfit]:
    """Residuals that are too large for a stated noise, or too smooth to be the noise that was inferred."""
    measurements, scores, found = likelihood.measurements, likelihood.scores(mode.standard, mode.predictions), []
    surprises = likelihood.log_densities(mode.standard[None], mode.predictions[None])[0]
    for series in likelihood.series:
        rows = series.rows[np.lexsort((measurements.rows[series.rows], measurements.experiments[series.rows]))]
        ordered = scores[rows[measurements.sides[rows] == 0]]
        beyond = np.minimum(special.ndtri_exp(np.minimum(surprises[rows[measurements.sides[rows] != 0]], 0)), 0)
        count, squares = len(ordered) + int(np.count_nonzero(beyond)), float(ordered @ ordered + beyond @ beyond)
        size, start = np.sqrt(squares / max(count, 1)), f"the residuals of {series.name}"
        if count and not series.prior:
            chance = float(special.chdtrc(count, squares))
            text = f"{start} are {size:.3g} times the stated noise"
            found.append(Misfit(chance, chance < REFUTED and size > GROSS, text))
        elif size > 0.5:  # otherwise they are the solver's own error
            correlation = ordered[1:] @ ordered[:-1] / squares
            text = f"{start} follow a pattern, unlike noise (neighbours correlate by {correlation:.2f})"
            found.append(Misfit(float(special.ndtr(-correlation * np.sqrt(count + 2))), False, text))
    return [misfit for misfit in found if misfit.chance < SUSPECT]


def is_poor(likelihood: Likelihood, mode: Mode) -> bool:
    """A false peak misfits, or passes the signal off as noise."""
    values, exact = likelihood.measurements.values, (_exact(likelihood, series) for series in likelihood.series)
    residuals = values - mode.predictions
    explains_little = any(len(rows) and residuals[rows].std() > 0.5 * values[rows].std() > 0 for rows in exact)
    return explains_little or bool(misfits(likelihood, mode))


def _exact(likelihood: Likelihood, series: Series) -> Array:
    return series.rows[likelihood.measurements.sides[series.rows] == 0]


def impossible(likelihood: Likelihood, mode: Mode) -> str | None:
    """A positive measurement where the model has nothing, under a noise that then makes nothing."""
    measurements = likelihood.measurements
    is_nothing = (mode.predictions <= 0) & (measurements.values > 0) & (measurements.sides >= 0)
    for series in (series for series in likelihood.series if series.distribution.is_positive):
        for row in series.rows[is_nothing[series.rows] & ~mode.slopes[:, series.rows].any(axis=0)][:1]:
            return (
                f"line {measurements.lines[row]} has {series.name} = {measurements.values[row]:g} where the model "
                f"gives {mode.predictions[row] + 0:.3g} whatever its parameters, which this noise cannot explain; "
                "leave the cell empty, or add a background level to the model"
            )
    return None


def noise_advice(likelihood: Likelihood, mode: Mode) -> list[str]:
    """Where the residuals plainly grow with the value under additive noise, or counts scatter more than Poisson's."""
    data, measurements, advice = likelihood.problem.data, likelihood.measurements, []
    assert data is not None
    scores = likelihood.scores(mode.standard, mode.predictions)
    # A fit follows some measurements more closely than others, which shrinks their residuals.
    spreads = ((mode.slopes.T @ mode.factor()[: likelihood.size]) ** 2).sum(axis=1)
    leverages = likelihood.influences(mode.standard, mode.predictions)[1] * spreads
    studentised = scores / np.sqrt(np.maximum(1 - leverages, 1e-3))
    for series in likelihood.series:
        noise, rows = data.noise[data.names.index(series.name)], _exact(likelihood, series)
        values, sizes = measurements.values[rows], np.abs(mode.predictions[rows])
        if noise.distribution == "poisson" and special.chdtrc(len(rows), scores[rows] @ scores[rows]) < SUSPECT:
            finding, other = f"{series.name} scatters more than Poisson counts do", "negative_binomial"
        elif noise.distribution == "normal" and not noise.column and _grows(studentised[rows], sizes, values):
            finding = f"the residuals of {series.name} grow with its value, unlike the additive noise that was assumed"
            other = "lognormal" if (values % 1).any() else "negative_binomial"
        else:
            continue
        advice.append(f"{finding}; try `noise: {{{series.name}: {{distribution: {other}}}}}`")
    return advice


def _grows(scores: Array, sizes: Array, values: Array) -> bool:
    """Scores far below one are no noise, but the solver's error on exact values. A zero is often just typed in."""
    scores, sizes = scores[values != 0], sizes[values != 0]
    if not sizes.any() or (values < 0).any() or not np.mean(scores**2) > 0.01:
        return False
    scales = sizes / sizes.max() + FLOORS
    gains = np.log(np.mean(scores**2) / np.mean((scores / scales) ** 2, axis=1)) / 2 - np.log(scales).mean(axis=1)
    return bool(len(scores) * gains.max() > PLAINLY)
