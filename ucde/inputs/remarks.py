"""What the measurements leave undetermined, and where they contradict a prior."""

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from ucde.inputs.ensemble import Ensemble, moments
from ucde.inputs.parameters import UNDETERMINED, WithParameters
from ucde.marginals import Array

SURPRISING, PRESSED = 4.0, 2.5  # deviations of its prior by which a parameter has moved; the same for a uniform one
FREE, FIXED = 1 - 2 * UNDETERMINED, 0.1  # the shares of the priors' variance that such a direction keeps
RELATED = 0.5  # the correlation at which two parameters are looked at together
INVOLVED = 0.2  # a parameter's part in a free direction
MOST_REMARKS = 6


def remarks(posterior: WithParameters) -> list[str]:
    table, ensemble, found = posterior.parameters().set_index("name"), posterior.sampled, []
    names = {name: place for name, place in posterior.reported.items() if "." not in name.partition("[")[0]}
    for name, place in names.items():
        shift, is_uniform = abs(ensemble.mean[place]), posterior.priors[name].family == "uniform"
        if not table.at[name, "determined"]:
            found.append(f"the measurements do not determine {name}: it keeps its prior")
        elif shift > SURPRISING:
            where = "at the edge of" if is_uniform else f"{shift:.0f} deviations from"
            found.append(f"the measurements put {name} {where} its prior; check the prior and the units")
        elif is_uniform and shift > PRESSED:
            found.append(f"the measurements press {name} against an end of its range; check `low` and `high`")
    found += _ties(posterior, [name for name in names if table.at[name, "determined"]])
    if len(found) > MOST_REMARKS:
        found[MOST_REMARKS - 1 :] = [f"there are {len(found) - MOST_REMARKS + 1} more such remarks on the parameters"]
    return found


def _ties(posterior: WithParameters, names: list[str]) -> list[str]:
    if len(names) < 2:
        return []
    (samples, weights), places, found = posterior.parameter_samples(), [posterior.reported[name] for name in names], []
    covariance = posterior.sampled.covariance[np.ix_(places, places)]
    groups = connected_components(covariance**2 > RELATED**2 * np.outer(*[np.diag(covariance)] * 2))[1]
    for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        variances, directions = np.linalg.eigh(covariance[np.ix_(members, members)])
        free = directions[:, variances > FREE]
        tied = [names[member] for member in members[(np.abs(free) > INVOLVED).any(axis=1)]]
        if len(tied) > free.shape[1] and variances[0] < FIXED:
            known = _combinations(tied, Ensemble(samples[tied].to_numpy(), weights), len(tied) - free.shape[1])
            found.append(
                f"the measurements determine only a combination of {', '.join(tied):.120}: {known:.200}; "
                "a change that keeps this is undetermined, and held only by their priors"
            )
    return found


def _combinations(names: list[str], draws: Ensemble, count: int) -> str:
    """The `count` products of powers, or sums, that vary least."""
    forms = {False: draws}
    if (draws.standard[draws.weights > 1e-6] > 0).all():
        forms[True] = Ensemble(np.log(np.maximum(draws.standard, 1e-300)), draws.weights)
    spectra = {key: linalg.eigh(form.covariance, np.diag(np.diag(form.covariance))) for key, form in forms.items()}
    is_product = min(forms, key=lambda key: spectra[key][0][:count].sum())
    form, rows = forms[is_product], spectra[is_product][1][:, :count].T
    pivots = linalg.qr(rows * np.sqrt(np.diag(form.covariance)), pivoting=True)[2][:count]
    texts = []
    for row in np.linalg.solve(rows[:, pivots], rows):
        effects = np.abs(row) * np.sqrt(np.diag(form.covariance))
        row = np.where(effects > 0.1 * effects.max(), row, 0)
        row = np.array(list(map(_rounded, row / row[np.flatnonzero(row)[0]])))
        values = form.standard @ row
        mean, variance = moments(np.exp(np.minimum(values, 700)) if is_product else values, form.weights)
        texts.append(f"{_formula(names, row, is_product)} = {mean:.4g} ± {np.sqrt(variance):.2g}")
    return " and ".join(texts)


def _rounded(value: float) -> float:
    half = round(2 * value) / 2
    return half if abs(value - half) < 0.07 * abs(half) else float(f"{value:.2g}")


def _formula(names: list[str], row: Array, is_product: bool) -> str:
    signs, parts = ("*", "/") if is_product else (" + ", " - "), []
    for name, size in ((name, size) for name, size in zip(names, row) if size):
        scaled = f"{name}^{abs(size):g}" if is_product else f"{abs(size):g}*{name}"
        parts += [signs[int(size < 0)], name if abs(size) == 1 else scaled]
    return "".join(parts[1:])
