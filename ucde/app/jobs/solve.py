"""`ucde solve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ucde.app.jobs.equation import EquationJob
from ucde.app.jobs.job import Source
from ucde.report import Observer
from ucde.settings.solve import SolveSettings

if TYPE_CHECKING:
    from ucde.posterior import Posterior


class Solve(EquationJob):
    settings = SolveSettings

    def posterior(self, source: Source, settings: dict[str, Any], observer: Observer, home: Path) -> "Posterior":
        from ucde.api.solve import solve

        return solve(source, observer=observer, **settings)


JOB = Solve()
