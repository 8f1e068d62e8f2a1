"""Gauss-Newton on a system of patches. A factorisation is kept for as long as the steps shrink fast."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ucde.neural.optimizers.descent import Training, Values, Weights
from ucde.neural.optimizers.least_squares import LeastSquares
from ucde.neural.patches.dissection import NotPositive
from ucde.neural.patches.field import Field
from ucde.neural.patches.system import System

MAX_STEPS = 14
CONTRACTION = 0.25  # of the steps, above which a new factorisation pays
SAME_SLOPES = 1e-5  # of the sizes: after a smaller move it would be the same factorisation
SETTLED = 0.02  # of the residual: a step this small changes the error by little
STALLED, NO_GAIN = 0.2, 1e-3  # the same once a step gains less than this share: a cut patch's last modes only creep
ROUNDING = 1e-13  # of a step, relative to the unknowns' sizes
ENOUGH = 0.01  # of the residual's target: a smaller change is not worth a step
NEAR = 1e-4  # of the sizes: steps that are no longer have found their solution, even if they go on
HALVINGS = 5


def squared_norm(residuals: list[Tensor]) -> float:
    total = float(sum(part.square().sum() for part in residuals))
    return total if math.isfinite(total) else math.inf


class BlockGaussNewton(torch.optim.Optimizer):
    def __init__(self, weights: torch.nn.Parameter, system: System, sizes: np.ndarray) -> None:
        super().__init__([weights], {"lr": 1.0})
        self.point, self.system, self.sizes = weights.detach(), system, sizes
        self.residuals = list[Tensor]()
        self.direction: Tensor | None = None
        self.descent, self.moved = 0.0, 0.0  # the second since the last factorisation
        self.loss = self.change = self.remaining = math.inf  # the last two relative to the unknowns' sizes
        self.is_stale, self.has_failed = system.factorisation is None or not system.is_exact, False

    def _size_of(self, step: Tensor) -> float:
        step = Field(self.system.cover, self.system.basis, step).orthonormal
        return float((step / self.system.local_sizes[..., None]).square().sum() / len(step)) ** 0.5

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        system, is_fresh = self.system, self.is_stale
        if is_fresh:
            system.weigh(self.point, self.sizes)
            try:
                system.factorise()
            except NotPositive:
                self.has_failed = True
                return
        if is_fresh or not self.residuals:
            self.residuals, self.direction = system.residuals(self.point), None
            self.loss = squared_norm(self.residuals)
        gradient, before = system.gradient(self.residuals), self.change
        newton = system.solve(gradient)
        step = (
            self._conjugate(gradient, newton) if system.is_exact else self._damped(newton, HALVINGS if is_fresh else 1)
        )
        if step is None:
            self.has_failed, self.is_stale = is_fresh, True
            return
        self.point.sub_(step)
        self.change = max(self._size_of(step), self._size_of(newton))
        ratio = self.change / before if 0 < before < math.inf else None
        self.remaining = self.change * (1.0 if ratio is None else min(3 * ratio, 1))
        self.moved = self.change + (0 if is_fresh else self.moved)
        is_slow = step is not newton or (ratio or 0) > CONTRACTION
        self.is_stale = not system.is_exact and is_slow and self.moved > SAME_SLOPES

    def _damped(self, newton: Tensor, tries: int) -> Tensor | None:
        is_slight = self._size_of(newton) <= max(SETTLED * self.level, ROUNDING)
        for halvings in range(tries):
            step = newton / 2**halvings if halvings else newton
            residuals = self.system.residuals(self.point - step)
            if (loss := squared_norm(residuals)) < self.loss or (is_slight and math.isfinite(loss)):
                self.residuals, self.loss = residuals, loss
                return step
        return None

    def _conjugate(self, gradient: Tensor, newton: Tensor) -> Tensor | None:
        """With an exact Jacobian, conjugate gradients make up for what rounding did to its factorisation."""
        descent = float((gradient * newton).sum())
        if not math.isfinite(descent):
            return None
        direction = newton + descent / self.descent * self.direction if self.direction is not None else newton
        curvature = squared_norm(self.system.product(direction))
        step = direction * (descent / curvature if curvature else 0)
        self.direction, self.descent = direction if descent else None, descent
        self.residuals = self.system.residuals(self.point - step)
        self.loss = squared_norm(self.residuals)
        return step

    @property
    def level(self) -> float:
        """The residual of a typical patch."""
        return math.sqrt(self.loss / len(self.point))


class PatchDescent(LeastSquares):
    """Its history holds how far each step leaves the coefficients from their limit, against what would be enough."""

    stride = 1
    optimizer: BlockGaussNewton

    def __init__(
        self, system: System, start: Tensor, sizes: np.ndarray, target: float, epochs: int = MAX_STEPS
    ) -> None:
        model = Weights(start)
        super().__init__(model, BlockGaussNewton(model.weights, system, sizes), epochs, system.budget)
        self.target = target

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"remaining": self.optimizer.remaining}

    def restore(self, progress: dict[str, Any]) -> None:
        super().restore(progress)
        self.optimizer.remaining = progress["remaining"]

    def aim_at(self, objective: Any) -> None:
        """The system is fixed."""

    def advance(self, optimizer: Any, most: int) -> Values:
        before = self.optimizer.loss
        optimizer.step()
        self.taken += 1
        state = self.optimizer
        is_creeping = state.loss > (1 - NO_GAIN) * before
        # Rounding may keep a weakly held unknown moving, such as a pressure in a short slab.
        self.is_stuck = state.has_failed or (is_creeping and state.remaining < NEAR and not state.system.is_exact)
        share = STALLED if is_creeping and state.system.cover.is_cut.any() else SETTLED
        self.history.append(state.remaining / max(share * state.level, ENOUGH * self.target, ROUNDING))
        return self.values()

    def values(self) -> Values:
        return {"loss": self.optimizer.level**2}


def solve(system: System, start: Tensor, sizes: np.ndarray, target: float) -> Training[tuple[Tensor, bool, float]]:
    """The coefficients, and whether they settled, and how far they may still be from their limit."""
    descent = PatchDescent(system, start, sizes, target)
    coefficients, history = yield from descent.round(system, start, math.inf, lambda history: history[-1] <= 1)
    return coefficients, history[-1] <= 1, descent.optimizer.remaining
