"""`ucde.train`"""

from pathlib import Path
from typing import Any

from ucde.filters.other_solutions import warn_of_other_solutions
from ucde.neural.focus import Focus
from ucde.posterior import Posterior
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.problems.layers import boundary_layers
from ucde.problems.problem import Problem
from ucde.problems.uniqueness import require_one_solution
from ucde.problems.uniqueness.passages import refuse_branching_on_the_way
from ucde.report import Observer
from ucde.settings.train import TrainSettings
from ucde.uncertainty.lightning import fit
from ucde.uncertainty.stages import run_stages


def train(
    problem: Any, *, observer: Observer | None = None, cache: str | Path | None = None, **settings: Any
) -> Posterior:
    """Solve a problem file, a built-in or a dict with a network.

    Settings are those of `ucde train`, such as method="flipout" or network={"width": 64}. Runs that are given the same
    `cache` folder share their first stage.
    """
    chosen = TrainSettings.of(settings)
    checked = build_problem(find_source(problem))
    require_one_solution(checked)
    if layers := boundary_layers(checked, checked.parameter_values()):
        checked = layers.problem
    folder = None if cache is None else Path(cache)

    def run(settings: TrainSettings, focus: Focus | None = None, part: Problem = checked) -> Posterior:
        return fit(lambda device: run_stages(part, settings, device, folder, focus), settings.device, observer)

    posterior: Posterior
    if checked.priors or checked.data:
        from ucde.inputs.jobs import train_uncertain

        posterior = train_uncertain(checked, chosen, run)
    else:
        posterior = run(chosen)
    refuse_branching_on_the_way(checked, lambda points: posterior.marginals(points).mean)
    warn_of_other_solutions(posterior)
    posterior.report.announce()
    return posterior
