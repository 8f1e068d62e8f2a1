"""`ucde.train`"""

from pathlib import Path
from typing import Any

from ucde.errors import InputError
from ucde.filters.other_solutions import warn_of_other_solutions
from ucde.neural.focus import Focus
from ucde.neural.limits import require_support
from ucde.neural.training import TOLERANCE, default_budget, gains_from_gpu
from ucde.posterior import Posterior
from ucde.problems.build import build_problem
from ucde.problems.files import find_source
from ucde.problems.layers import boundary_layers
from ucde.problems.problem import Problem
from ucde.problems.terms.spectrum import aimed
from ucde.problems.uniqueness import require_one_solution
from ucde.problems.uniqueness.passages import refuse_branching_on_the_way
from ucde.quantities.checks import with_quantities_checked
from ucde.report import Log, Observer
from ucde.settings.train import TrainSettings
from ucde.uncertainty.checkpoints import difference, identity, read_checkpoint
from ucde.uncertainty.lightning import TwoStageModule, device_named, fit
from ucde.uncertainty.stages import run_stages


def train(
    problem: Any,
    *,
    observer: Observer | None = None,
    cache: str | Path | None = None,
    folder: str | Path = ".",
    **settings: Any,
) -> Posterior:
    """Solve a problem file, a built-in or a dict with a network.

    Settings are those of `ucde train`, such as method="flipout" or network={"width": 64}. Runs that are given the same
    `cache` folder share their first stage. Checkpoints go under `folder`.
    """
    chosen = TrainSettings.of(settings)
    checked = build_problem(find_source(problem))
    require_one_solution(checked)
    aim = aimed(checked)
    checked = aim.problem
    require_support(checked, chosen)
    if layers := boundary_layers(checked, checked.parameter_values()):
        checked = layers.problem
    device, shared = (
        device_named(chosen.device, gains_from_gpu(checked, chosen)),
        None if cache is None or chosen.is_watched else Path(cache),
    )
    waiting = [read_checkpoint(chosen.ckpt_path)] if chosen.ckpt_path else []

    def run(settings: TrainSettings, focus: Focus | None = None, part: Problem = checked) -> Posterior:
        log = Log(observer)
        module = TwoStageModule(run_stages(part, settings, device, log, shared, focus), log, device, settings)
        if settings.is_watched:
            module.identity = identity(part.source, settings.model_dump() | {"focus": focus and vars(focus)})
        differing = difference(waiting[0], module.identity) if waiting else None
        if differing and not checked.priors:  # a bundle is trained in rounds, and the checkpoint is of one of them
            raise InputError(f"ckpt_path: the checkpoint is of a run that differs in {differing}")
        return fit(module, Path(folder), waiting.pop() if waiting and not differing else None)

    def run_tighter(tolerance: float) -> Posterior:
        """With the budget of the first run: that of a PDE would otherwise grow, as if the user had asked."""
        budget = chosen.budget or default_budget(checked, chosen.first_stage())
        return run(chosen.model_copy(update={"tolerance": tolerance, "budget": budget}))

    posterior: Posterior
    if checked.priors or checked.data:
        from ucde.inputs.jobs import train_uncertain

        posterior = train_uncertain(checked, chosen, run)
        posterior.check_quantities()
    else:
        posterior = run(chosen)
        # Another method's band is as wide as its settings make it, and set epochs or callbacks ask for one run only.
        is_adaptive = chosen.method.name == "residual" and not chosen.is_watched and not chosen.optimizer.epochs
        reached = posterior.report.metrics.get("stage1/estimated_error", 0.0)
        tolerance = (chosen.tolerance or TOLERANCE) if is_adaptive else None
        posterior = with_quantities_checked(posterior, tolerance, run_tighter, reached)
    if waiting:
        posterior.report.warnings.append("ckpt_path was not used: no round of this run is the one that wrote it")
    aim.require_met(lambda points: posterior.marginals(points).mean)
    refuse_branching_on_the_way(checked, lambda points: posterior.marginals(points).mean)
    warn_of_other_solutions(posterior)
    posterior.report.announce()
    return posterior
