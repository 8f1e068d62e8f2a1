"""`ucde predict`: a saved run at the user's points."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

from ucde.errors import InputError
from ucde.problems.tables import read_table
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
    problem = posterior.problem
    by = [problem.data.by] if problem.data and problem.data.by else []
    table = read_table(
        points, posterior.columns, list(problem.priors), ignore_others=True, unread=problem.unknowns, labels=by
    )
    answer = (
        cast("InputPosterior", posterior).predict_measurements(table)
        if measurements
        else posterior.predict(table, quantities)
    )
    answer.to_csv(sys.stdout, index=False)
