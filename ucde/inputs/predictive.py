"""What was measured, with an interval for its true value and a wider one for a new measurement of it."""

import numpy as np
import pandas as pd

from ucde.inputs.ensemble import Ensemble
from ucde.inputs.likelihood import Likelihood, Series
from ucde.inputs.observables import observed, solver_errors
from ucde.marginals import Array
from ucde.neural.focus import from_standard

VALUES = 5_000_000  # draws times points, which is what the time depends on
FEWEST_DRAWS, MOST_DRAWS = 200, 8000
POINTS_PER_CHUNK = 4096
COLUMNS = ("mean", "lower", "upper", "new_lower", "new_upper")


def predictive(
    likelihood: Likelihood, ensemble: Ensemble, series: Series, points: Array, deviations: Array | None = None
) -> pd.DataFrame:
    """Where each row has its own deviation, a new measurement takes these `deviations`, or else their median."""
    (family,), data, rng = likelihood.families, likelihood.problem.data, np.random.default_rng(0)
    assert data is not None
    count, name = int(np.clip(VALUES // len(points), FEWEST_DRAWS, MOST_DRAWS)), [data.names.index(series.name)]
    chosen = ensemble.resampled(count, np.ones(len(ensemble.weights)), rng)
    members, copies = np.unique(chosen, return_inverse=True)
    values, centre = (from_standard(family.problem, rows) for rows in (ensemble.standard[members], ensemble.mean[None]))
    levels = series.levels(ensemble.standard[chosen]) if series.prior else np.median(series.level)
    levels = np.broadcast_to(levels if deviations is None else deviations, (count, len(points)))
    parts = []
    for rows in (slice(start, start + POINTS_PER_CHUNK) for start in range(0, len(points), POINTS_PER_CHUNK)):
        means = observed(family, family.quick, name, points[rows], values)[copies, :, 0]
        with np.errstate(all="ignore"):
            true = means + solver_errors(family, name, points[rows], centre[0]).T * rng.standard_normal((count, 1))
            new = series.distribution.draw(true, levels[:, rows], rng)
            ends = (np.quantile(each, [0.025, 0.975], axis=0, method="nearest") for each in (true, new))
            parts.append(np.vstack([means.mean(axis=0), *ends]))
    table = pd.DataFrame(points, columns=list(family.problem.variables)).assign(unknown=series.name)
    return table.assign(**dict(zip(COLUMNS, np.hstack(parts))))


def fit_table(likelihood: Likelihood, ensemble: Ensemble) -> pd.DataFrame:
    """One row for each measurement. Its residual is in deviations of the noise, and empty if it is censored."""
    found, tables = likelihood.measurements, []
    for series in (series for series in likelihood.series if len(series.rows)):
        own = found.deviations[series.rows]
        points = found.points[found.rows[series.rows]]
        table = predictive(likelihood, ensemble, series, points, own if np.isfinite(own).all() else None)
        tables.append(table.set_axis(series.rows))
    table = pd.concat(tables).sort_index()
    return table.assign(
        measured=found.values,
        censored=np.array(["below", "", "above"], dtype=object)[found.sides + 1],
        residual=likelihood.scores(ensemble.mean, table["mean"].to_numpy()),
    )
