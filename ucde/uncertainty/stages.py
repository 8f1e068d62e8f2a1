"""The two stages in sequence, as one stream of descents."""

import time
from pathlib import Path

import numpy as np
import torch

from ucde.errors import InputError, SolveError
from ucde.neural.cache import shared_first_stage
from ucde.neural.focus import Focus
from ucde.neural.models.building import build_network
from ucde.neural.optimizers.descent import Training
from ucde.neural.scaling import rms
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.problems.problem import Problem
from ucde.report import Log
from ucde.settings.targets import Target
from ucde.settings.train import TrainSettings
from ucde.uncertainty.method import method_of

NARROWEST = 0.1  # of a band inside the domain, as a share of the first stage's estimated error
CHECKED_POINTS = 256


def run_stages(
    problem: Problem,
    settings: TrainSettings,
    device: torch.device,
    log: Log,
    cache: Path | None = None,
    focus: Focus | None = None,
) -> Training[Posterior]:
    method, report = method_of(settings.method), log.report
    if source := settings.network_target:
        method.check(build_network(source, len(problem.inputs), len(problem.unknowns), 0, device)[0])
    log.begin("stage1")
    first = yield from shared_first_stage(problem, settings.first_stage(), device, log, cache, focus)
    if first.failure and not settings.is_experiment:
        error = SolveError(first.failure)
        error.patches = first.patches
        raise error
    log.begin("stage2")
    began = time.perf_counter()
    fitted = method.fit(first, settings)
    posterior = fitted if isinstance(fitted, Posterior) or fitted is None else (yield from fitted)
    if not isinstance(posterior, Posterior):
        raise InputError(f"method: the `fit` of {settings.method.name} must return a {method.posterior.__name__}")
    if isinstance(settings.method, Target) and isinstance(posterior, method.posterior):
        posterior.made_by = settings.method.name
    report.metrics |= {
        "time/stage1": first.seconds,  # of its training, even if another run did it
        "time/stage2": time.perf_counter() - began,
        "stage1/estimated_error": first.estimate.relative,
        "stage1/windows": len(first.solution.windows),
        "stage1/weights": first.solution.windows[0].network.size,
    }
    flags = [first.failure]
    if settings.method.name != "residual" and not problem.priors:
        flags.append(_fault_of_band(first, posterior, settings.method.name))
    if settings.is_experiment:
        report.metrics["flagged"] = int(any(flags))
    report.warnings += filter(None, [*flags, _missed_tolerance(first, settings)])
    posterior.report = report.joined(posterior.report)
    return posterior


def _missed_tolerance(first: FirstStage, settings: TrainSettings) -> str | None:
    """Whoever sets the epochs and no tolerance has asked for none."""
    error, epochs = first.estimate.relative, settings.optimizer.epochs
    if first.failure or error <= first.tolerance or (epochs and not settings.tolerance):
        return None
    remedy = "more `optimizer.epochs`" if epochs else "a larger `budget`"
    return (
        f"stage 1 missed the tolerance of {first.tolerance:g}: its estimated error is {error:.1e}; "
        f"{remedy} may bring it down"
    )


def _fault_of_band(first: FirstStage, posterior: Posterior, method: str) -> str | None:
    points = first.points(CHECKED_POINTS)
    belief, estimated = posterior.marginals(points), first.estimate.error_at(points)
    if not (np.isfinite(belief.mean).all() and np.isfinite(belief.std).all()):
        return f"the band of {method} is not finite inside the domain; if it is trained, lower its learning rate"
    band, error = rms(belief.std.T), rms((estimated + first.solution.values(points) - belief.mean).T)
    narrow = band < NARROWEST * error - 1e-14 * first.estimate.sizes
    if not narrow.any():
        return None
    worst = int(np.argmax(narrow))
    return (
        f"the band of {method} is too narrow to trust: {band[worst]:.1e} for {posterior.problem.unknowns[worst]}, "
        f"whose estimated error is {error[worst]:.1e}; train for longer, or use method=residual"
    )
