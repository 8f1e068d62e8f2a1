"""A PDE's patches under an optimiser of the user's choice. They keep their places, and are trained from zero."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ucde.neural.optimizers.budget import Budget, Cost
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gradient import GradientDescent
from ucde.neural.optimizers.least_squares import LeastSquares
from ucde.neural.patches.field import Field
from ucde.neural.patches.newton import PatchDescent, squared_norm
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.patches.system import System
from ucde.settings.train import FirstStageSettings


class _Objective:
    """The mean over the patches of their squared residuals, by coefficients in units of the unknowns' sizes."""

    cost = Cost(0.0, 0.0)  # the system counts its own

    def __init__(self, system: System) -> None:
        self.system, self.units = system, system.basis.tensor(system.sizes)[:, None]

    def half_gradient_at(self, point: Tensor, gradient: Tensor) -> Callable[[], Tensor]:
        def loss() -> Tensor:
            if not self.system.is_exact:
                self.system.linearise(point * self.units)
            residuals = self.system.residuals(point * self.units)
            gradient.add_(self.system.gradient(residuals) * self.units / len(point))
            return point.new_tensor(squared_norm(residuals) / len(point))

        return loss


def retrain_patches(
    laid_out: PatchSolution, settings: FirstStageSettings, budget: Budget, tolerance: float
) -> Training[PatchSolution]:
    optimizer, sizes, fields = settings.optimizer, laid_out.sizes + (laid_out.sizes == 0), list[Field]()
    for old in laid_out.fields:
        share = replace(budget, total=budget.total / len(laid_out.fields), spent=0.0)
        system = System(
            laid_out.space, old.cover, old.basis, fields[-1] if fields else None, share, settings.transform.weight
        )
        system.weigh(old.coefficients, sizes)
        objective, zeros = _Objective(system), torch.zeros_like(old.coefficients)
        is_newton = optimizer.name == "gauss_newton"
        descent: LeastSquares = (
            PatchDescent(system, zeros, sizes, 0.0, optimizer.epochs or 1)
            if is_newton
            else GradientDescent(zeros, optimizer, share, True)
        )

        def stop(history: list[float], share: Budget = share) -> bool:
            return not optimizer.epochs and (history[-1] < tolerance or share.left <= 0)

        trained, _ = yield from descent.round(objective, zeros, float("inf"), stop)
        fields.append(
            Field(old.cover, old.basis, (trained if is_newton else trained * objective.units).nan_to_num(0, 0, 0))
        )
        budget.spent += share.spent
    return replace(laid_out, fields=fields)
