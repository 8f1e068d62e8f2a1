"""What only the patches can do, refused by name for the other ways to train."""

from ucde.errors import InputError
from ucde.neural.domain.space import time_axis
from ucde.neural.error.estimate import fits_patches
from ucde.problems.problem import Problem
from ucde.settings.networks import Patches
from ucde.settings.train import TrainSettings


def require_support(problem: Problem, settings: TrainSettings) -> None:
    features = {
        "an unknown function": bool(problem.functions),
        "a shape": bool(problem.boundaries),
        "a condition on part of a side": any(condition.part is not None for condition in problem.conditions),
        "a curved interface": bool(problem.geometry and problem.geometry.interfaces),
        "a coefficient that jumps inside a derivative, or dirac(...) in space": problem.has_materials,
        "an unknown number or an integral": bool(problem.numbers) and not problem.is_ode,
        "a kernel of both variables": bool(problem.kernels),
        "a condition at a point or on an integral": bool(problem.anchors),
    }
    is_one_layer = not (problem.priors or settings.network_target or (settings.patches.depth or 1) > 1)
    if problem.sketch and not is_one_layer and not problem.source.get("guess"):
        raise InputError(
            "solve_for: with another network, or with uncertain parameters, `train` needs a `guess` of the "
            "eigenfunction; give one, or use `ucde solve`"
        )
    if not (feature := next((name for name, is_present in features.items() if is_present), None)):
        return
    if not fits_patches(problem, 0 if problem.functions else len(problem.priors)):
        raise InputError(
            f"a PDE with {feature} may have four variables and uncertain parameters in all, three of them in space"
        )
    if not problem.is_ode and time_axis(problem) != problem.time:
        raise InputError(
            f"a PDE with {feature} needs all its conditions in time at one end, and no second such variable"
        )
    methods = ("residual",) if problem.functions else ("residual", "ensemble")
    others = {
        "network": settings.network != Patches(),
        "optimizer": settings.optimizer.name != "gauss_newton" or bool(settings.optimizer.epochs),
        "method": settings.method.name not in methods,
    }
    for key in (key for key, is_other in others.items() if is_other):
        choice = " or ".join(f"method={name}" for name in methods) if key == "method" else f"the default {key}"
        raise InputError(
            f"{key}: {'an ODE' if problem.is_ode else 'a PDE'} with {feature} is supported only with {choice}"
        )
