"""The Laplace posterior of a PDE's output layers, by its random directions.

Each direction solves the linearised least-squares problem for noise as large as the residuals. A slab starts from
where the same direction ended in the last one.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ucde.marginals import Array, Normal
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.field import Field
from ucde.neural.patches.newton import squared_norm
from ucde.neural.patches.patch import taper
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.patches.system import System, state_along
from ucde.posterior import Posterior
from ucde.problems.symbols import Term
from ucde.uncertainty.joins import norm
from ucde.uncertainty.second_stage import SecondStage

MAX_NUMBERS, MIN_RANK = 4_000_000, 16  # in all the directions; fewer leave a deviation off by over a fifth


@dataclass(eq=False)
class PatchLaplacePosterior(SecondStage):
    kind = "patch_laplace"

    directions: list[Tensor]  # for each slab, as (patches, rank × unknowns, modes)

    @cached_property
    def _changes(self) -> PatchSolution:
        assert isinstance(self.solution, PatchSolution)
        fields = [replace(field, coefficients=own) for field, own in zip(self.solution.fields, self.directions)]
        return replace(self.solution, fields=fields, enforcement=replace(self.solution.plan, linear=()))

    def _factor(self, points: Array) -> Array:
        """As (rank, points, unknowns)."""
        terms = [Term(index, (0,) * len(self.problem.variables)) for index in range(self.directions[0].shape[1])]
        changes = self._changes.evaluate(points, terms).reshape(-1, len(self.problem.unknowns), len(points)).mT
        return changes * taper(self.solution.plan, points) / np.sqrt(len(changes))

    def marginals(self, points: Array) -> Normal:
        return Normal(self.first_stage(points), norm(self._factor(points)))

    def draws(self, points: Array, count: int, seed: int) -> Array:
        factor = self._factor(points)
        noise = np.random.default_rng([seed, 3]).standard_normal((count, len(factor)))
        return self.first_stage(points) + np.tensordot(noise, factor, axes=1)


def fit_on_patches(solution: PatchSolution, rank: int, rng: np.random.Generator) -> Training[Posterior]:
    space, sizes, directions = solution.space, solution.sizes + (solution.sizes == 0), list[Tensor]()
    rank = min(rank, max(MAX_NUMBERS // sum(field.coefficients.numel() for field in solution.fields), MIN_RANK))
    for before, field in zip([None, *solution.fields], solution.fields):
        system = System(space, field.cover, field.basis, before, Budget(np.inf), 1.0)
        system.weigh(field.coefficients, sizes)
        system.factorise()
        residuals = system.residuals(field.coefficients)
        level = (squared_norm(residuals) / sum(part.numel() for part in residuals)) ** 0.5
        noises = [level * part.new_tensor(rng.standard_normal((rank, *part.shape))) for part in residuals]
        if before:
            _add_carried(system, replace(before, coefficients=directions[-1]), noises)
        directions.append(torch.cat([system.solve(system.gradient(list(own))) for own in zip(*noises)], dim=1))
        yield {"noise": level}
    return PatchLaplacePosterior(solution, directions)


def _add_carried(system: System, changes: Field, noises: list[Tensor]) -> None:
    assert system.space.time is not None
    state, count = state_along(system.space.problem, system.space.time), system.unknowns
    terms = [Term(term.unknown + count * k, term.orders) for k in range(len(noises[0])) for term in state]
    for rows, scales, noise in zip(system.groups, system.scales, noises):
        if rows in system.carried:
            ended = system.basis.tensor(changes.evaluate(rows.positions, terms)).view(-1, *scales.shape)
            noise += torch.stack([rows.tested(own * scales) for own in ended])
