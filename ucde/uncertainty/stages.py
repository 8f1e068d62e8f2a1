"""The two stages in sequence, as one stream of steps."""

import time
from collections import defaultdict
from collections.abc import Generator
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from ucde.errors import SolveError
from ucde.neural.cache import shared_first_stage
from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.neural.focus import Focus
from ucde.neural.sampling import box_points
from ucde.neural.scaling import rms
from ucde.neural.window import whole_domain
from ucde.posterior import Posterior
from ucde.problems.problem import Problem
from ucde.report import Report, Step
from ucde.settings.train import TrainSettings

Result = TypeVar("Result")
NARROWEST = 0.1  # of a band inside the domain, as a share of the first stage's estimated error


def run_stages(
    problem: Problem,
    settings: TrainSettings,
    device: torch.device,
    cache: Path | None = None,
    focus: Focus | None = None,
) -> Generator[Step, None, Posterior]:
    report = Report(curves=defaultdict(list))
    first = yield from _recorded(
        "stage1", shared_first_stage(problem, settings.first_stage(), device, cache, focus), report
    )
    # A method is a module of this package, named as in the settings, with a function `fit`.
    method = import_module(f"ucde.uncertainty.{settings.method.name}")
    began = time.perf_counter()
    posterior = yield from _recorded("stage2", method.fit(first, settings), report)
    error, windows = first.estimate.relative, first.solution.windows
    report.metrics |= {
        "time/stage1": first.seconds,  # of its training, even if another run did it
        "time/stage2": time.perf_counter() - began,
        "stage1/estimated_error": error,
        "stage1/windows": len(windows),
        "stage1/weights": windows[0].network.size,
    }
    if error > first.tolerance:
        report.warnings.append(
            f"stage 1 missed the tolerance of {first.tolerance:g}: its estimated error is {error:.1e}; "
            "a larger `budget` may bring it down"
        )
    if settings.method.name != "residual" and not problem.priors:
        _check_band(first, posterior, settings.method.name)
    own = posterior.report
    posterior.report = Report(
        report.metrics | own.metrics, {**report.curves, **own.curves}, report.warnings + own.warnings
    )
    return posterior


def _recorded(stage: str, training: Training[Result], report: Report) -> Generator[Step, None, Result]:
    index = 0
    while True:
        try:
            with np.errstate(all="ignore"):  # a trial step may overflow, and is then rejected
                values = next(training)
        except StopIteration as finished:
            return finished.value
        for name, value in values.items():
            report.curves[f"{stage}/{name}"].append(value)
        yield Step(stage, index, values)
        index += 1


def _check_band(first: FirstStage, posterior: Posterior, method: str) -> None:
    points = box_points(whole_domain(first.solution.windows[0].plan), 256, np.random.default_rng(0))
    belief, estimated = posterior.marginals(points), first.estimate.error_at(points)
    if not (np.isfinite(belief.mean).all() and np.isfinite(belief.std).all()):
        raise SolveError(f"the second stage of {method} diverged; lower its learning rate, or use method=residual")
    band, error = rms(belief.std.T), rms(estimated.T)
    narrow = band < NARROWEST * error - 1e-14 * first.estimate.sizes
    if narrow.any():
        worst = int(np.argmax(narrow))
        raise SolveError(
            f"the band of {method} is too narrow to trust: {band[worst]:.1e} for {posterior.problem.unknowns[worst]}, "
            f"whose estimated error after stage 1 is {error[worst]:.1e}; tighten `tolerance`, or use method=residual"
        )
