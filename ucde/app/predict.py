"""`ucde predict`: a saved run at the user's points."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

import pandas as pd

from ucde.errors import InputError
from ucde.posterior import Posterior
from ucde.problems.tables import Wanted, blamed_on_file, read_cells, read_text
from ucde.storage import load

if TYPE_CHECKING:
    from ucde.inputs.posterior import InputPosterior


def predict(run: str, points: Path | None, quantities: list[str] | None = None, measurements: bool = False) -> None:
    if Path(run).is_dir():
        posterior = load(run)
    else:
        from ucde.app.tracking import fetch

        with TemporaryDirectory() as scratch:
            posterior = load(fetch(run, Path(scratch)))
    if measurements and (points is None or quantities or not posterior.problem.data):
        raise InputError("--measurements takes a run with `data` and POINTS.csv, and no --quantity")
    if points is None:
        if not quantities and not posterior.estimates.numbers:
            raise InputError("the run lists no quantity that is a single number; give POINTS.csv or --quantity")
        posterior.quantities(quantities).to_csv(sys.stdout, index=False)
        return
    table = _read_points(points, posterior)
    answer = (
        cast("InputPosterior", posterior).predict_measurements(table)
        if measurements
        else posterior.predict(table, quantities)
    )
    answer.to_csv(sys.stdout, index=False)


def _read_points(path: Path, posterior: Posterior) -> pd.DataFrame:
    """With the column that names each point's experiment, if there is one."""
    problem, required = posterior.problem, list(posterior.columns)
    by = [problem.data.by] if problem.data and problem.data.by else []
    with blamed_on_file(path):
        cells = read_cells(read_text(path), Wanted(required, [*problem.priors, *by], True, list(problem.unknowns)))
        labels = {name: cells.table.pop(name) for name in by if name in cells.table}
        return cells.numbers(required).assign(**labels)
