"""How good a mean is and how honest its band, in the training domain and beyond it."""

import numpy as np

from ucde.evaluation.survey import Survey
from ucde.marginals import Array
from ucde.posterior import Posterior

LEVELS = np.linspace(0, 1, 101)
MIN_COVERAGE = 0.9  # a band of 95% may miss a few points
FAR_OUTSIDE = 3  # deviations beyond the band, five in all, which chance does not explain at any point
REFERENCE_SLACK = 1e-11  # of its largest value: a reference misses even a prescribed one by more than it claims
MIN_KNOWN = 0.95  # the share of a region on which an unknown needs a reference to be scored there


def scores(survey: Survey) -> dict[str, float]:
    with np.errstate(all="ignore"):
        by_region = {region: _region_scores(survey, rows) for region, rows in survey.regions.items()}
    return {f"{region}/{name}": float(value) for region, found in by_region.items() for name, value in found.items()}


def first_stage_scores(posterior: Posterior, survey: Survey) -> dict[str, float]:
    known = _known(survey, survey.inside)
    values = posterior.first_stage(survey.points[survey.inside]) if known.any() else None
    if values is None:
        return {}
    estimate = np.full_like(survey.mean, np.nan)
    estimate[survey.inside] = values[:, : estimate.shape[1]]
    return {"stage1/rel_l2": _relative_error(estimate, survey, known)}


def band_warnings(survey: Survey) -> list[str]:
    """For each region in which the reference leaves the band: over a wide part, or anywhere by far."""
    warnings = []
    for region, rows in survey.regions.items():
        with np.errstate(all="ignore"):
            coverages = _coverages(survey, rows)
            known = _known(survey, rows)
            slack = REFERENCE_SLACK * np.where(known, np.abs(survey.reference), 0).max(axis=0)
            strays = np.where(known, _overshoots(survey) / (survey.std + slack), 0)
        strays = np.where(strays > 0, strays, 0)
        is_missed = (coverages < MIN_COVERAGE) | (strays.max(axis=0) > FAR_OUTSIDE)
        if not is_missed.any():
            continue
        point, unknown = np.unravel_index(np.where(is_missed, strays, 0).argmax(), strays.shape)
        place = ", ".join(f"{name}={value:.6g}" for name, value in zip(survey.problem.variables, survey.points[point]))
        percent = 100 * (1 - coverages[unknown])
        warnings.append(
            f"the reference lies outside the band of {survey.problem.unknowns[unknown]} at "
            f"{percent:.3g}% of the points {'in' if region == 'train' else 'beyond'} the domain: at "
            f"{place} they differ by {survey.error[point, unknown]:.1e}, where the deviation is "
            f"{survey.std[point, unknown]:.1e}; do not rely on the band, unless an `exact` is mistaken"
        )
    return warnings


def calibration(survey: Survey, rows: Array) -> Array | None:
    """For each of LEVELS, the share of true values inside the central interval of that probability."""
    judged = _judged(survey, rows)
    if not judged.any():
        return None
    needed = np.sort(np.abs(2 * survey.cdf[judged] - 1))  # the smallest level whose interval holds the truth
    return np.searchsorted(needed, LEVELS, side="right") / len(needed)


def _known(survey: Survey, rows: Array) -> Array:
    known = np.isfinite(survey.reference) & rows[:, None]
    return known & (known.sum(axis=0) >= MIN_KNOWN * rows.sum())


def _judged(survey: Survey, rows: Array) -> Array:
    """Values say nothing about a band where it and the error are both below the reference's accuracy.

    That leaves out prescribed values, which have no spread and no error. No spread beside a real error stays in.
    """
    return _known(survey, rows) & ~((survey.std <= survey.accuracy) & (survey.error <= survey.accuracy))


def _coverages(survey: Survey, rows: Array) -> Array:
    """For each unknown, the share of the reference that lies in the central 95%. NaN where there is none."""
    known, judged = _known(survey, rows), _judged(survey, rows)
    counted = np.where(judged.any(axis=0), judged, known)
    return ((_overshoots(survey) <= 0) & counted).sum(axis=0) / counted.sum(axis=0)


def _overshoots(survey: Survey) -> Array:
    """How far the reference lies outside the central 95%, beyond its own accuracy."""
    return np.maximum(survey.lower - survey.reference, survey.reference - survey.upper) - survey.accuracy


def _region_scores(survey: Survey, rows: Array) -> dict[str, float]:
    known, judged = _known(survey, rows), _judged(survey, rows)
    found = {}
    if known.any():
        found["rel_l2"] = _relative_error(survey.mean, survey, known)
        found["coverage"] = np.nanmin(_coverages(survey, rows))
    found["mean_std"] = survey.std[rows].mean()
    if (observed := calibration(survey, rows)) is not None:
        size = _sizes(survey, known)
        found["width_ratio"] = _norm((survey.std / size)[judged]) / _norm((survey.error / size)[judged])
        found["nll"] = -np.where(survey.std > 0, survey.log_density, -np.inf)[judged].mean()
        found["miscalibration_area"] = np.trapezoid(np.abs(observed - LEVELS), LEVELS)
    if known.any():
        found["crps"] = survey.crps[known].mean()
    return found


def _relative_error(estimate: Array, survey: Survey, known: Array) -> float:
    """Of the worst unknown."""
    errors = _norm(np.where(known, estimate - survey.reference, 0)) / _sizes(survey, known)
    return float(errors[known.any(axis=0)].max())


def _sizes(survey: Survey, known: Array) -> Array:
    """The reference's norm. An unknown that vanishes is measured against the largest."""
    sizes = _norm(np.where(known, survey.reference, 0))
    vanishes = sizes <= np.maximum(_norm(np.where(known, survey.accuracy, 0)), 1e-15 * sizes.max())
    return np.where(vanishes, np.nanmax(np.abs(survey.reference)) * np.sqrt(known.sum(axis=0).max()) or 1.0, sizes)


def _norm(values: Array) -> Array:
    """Down the first axis, without overflow."""
    return np.hypot.reduce(values, axis=0, initial=0.0)
