"""`ucde predict`: a saved run at the user's points."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ucde.errors import InputError
from ucde.problems.tables import read_table
from ucde.storage import load


def predict(run: str, points: Path | None, quantities: list[str] | None = None) -> None:
    if Path(run).is_dir():
        posterior = load(run)
    else:
        from ucde.app.tracking import fetch

        with TemporaryDirectory() as scratch:
            posterior = load(fetch(run, Path(scratch)))
    problem = posterior.problem
    if points is None:
        if not quantities and not posterior.estimates.numbers:
            raise InputError("the run lists no quantity that is a single number; give POINTS.csv or --quantity")
        posterior.quantities(quantities).to_csv(sys.stdout, index=False)
        return
    table = read_table(points, posterior.columns, list(problem.priors), ignore_others=True, unread=problem.unknowns)
    posterior.predict(table, quantities).to_csv(sys.stdout, index=False)
