"""Patches that were laid out for one value of the parameters, with their output layers trained again for others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ucde.errors import InputError
from ucde.neural.domain.sampling import box_points
from ucde.neural.domain.space import Space, reachable
from ucde.neural.error.estimate import fits_patches
from ucde.neural.focus import Focus
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import finish
from ucde.neural.patches.adaptation import DEGREES, Adaptation
from ucde.neural.patches.basis import Units
from ucde.neural.patches.field import Field, padded
from ucde.neural.patches.newton import solve
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.patches.system import System
from ucde.neural.scaling import check_finite
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import whole_domain
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

SETTLED = 1e-9  # of the unknowns' sizes: differences between members give sensitivities, so they must be smooth
POINTS_PER_CHUNK = 4096


def require_patches(problem: Problem) -> None:
    places = {place.position for condition in problem.conditions for place in condition.places}
    if problem.is_ode and not places <= {*problem.domain[0]}:
        raise InputError("with an unknown function, `train` needs the conditions at the ends; use `ucde solve`")
    if not fits_patches(problem):
        raise InputError("an unknown function needs a PDE with at most three variables of space, and time")


@dataclass(frozen=True, eq=False)
class FixedPatches:
    """A member is one flat array: the coefficients of all slabs. `solution` has no uncertain parameters."""

    solution: PatchSolution

    @classmethod
    def laid_out(cls, problem: Problem, tolerance: float, budget: float, seed: int) -> "FixedPatches":
        rng, problem = np.random.default_rng([seed, 1]), _as_far_as_asked(problem)
        space, whole = Space(problem, Focus.of_priors(problem)), whole_domain(plan_enforcement(problem, "exp"))
        check_finite(whole, problem.on_shape(box_points(whole, 64, rng)))
        basis = Units.drawn(len(space.box), DEGREES[len(space.box)][0], rng, torch.device("cpu"))
        adaptation = Adaptation(space, basis, Budget(budget), lambda points: whole.lift(points, whole.value_terms))
        outcome = finish(adaptation.run(tolerance))
        return cls(PatchSolution(whole.plan, space, outcome.fields, outcome.sizes))

    @classmethod
    def from_state(cls, problem: Problem, state: dict) -> "FixedPatches":
        return cls(PatchSolution.from_state(_as_far_as_asked(problem), state))

    @cached_property
    def own(self) -> np.ndarray:
        return torch.cat([field.coefficients for field in self.solution.fields]).numpy()

    @cached_property
    def _systems(self) -> list[System]:
        space, fields = self.solution.space, self.solution.fields
        slabs = zip(fields, [None, *fields])
        return [System(space, field.cover, field.basis, before, Budget(np.inf), 1.0) for field, before in slabs]

    def retrained(self, parameters: np.ndarray, keeps_operator: bool) -> np.ndarray:
        """NaN if it does not settle. With `keeps_operator`, one factorisation serves all values of the parameters."""
        solution, before, parts = self.solution, None, list[np.ndarray]()
        problem = replace(solution.problem, parameters=dict(zip(solution.problem.parameters, parameters)))
        space, sizes = replace(solution.space, problem=problem), np.where(solution.sizes > 0, solution.sizes, 1.0)
        for system, own in zip(self._systems, np.split(self.own, self._firsts[1:])):
            system.pose(space, before)
            system.factorisation = system.factorisation if keeps_operator else None
            coefficients, is_settled, _ = finish(solve(system, torch.tensor(own), sizes, SETTLED))
            if not (is_settled or system.is_exact):
                return np.full(self.own.shape, np.nan)
            before = Field(system.cover, system.basis, coefficients)
            parts.append(coefficients.numpy())
        return np.concatenate(parts)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *(len(field.cover) for field in self.solution.fields[:-1])])

    def evaluate(self, members: np.ndarray, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (members, points, terms). Beyond the patches they are level."""
        solution, result = self.solution, np.empty((len(members), len(points), len(terms)))
        points = np.clip(points, *solution.space.box.T)
        owners, basis = solution.owners(points), solution.fields[0].basis
        orders = np.array([padded(term.orders, basis.axes) for term in terms])
        for owner in np.unique(owners):
            slab = self._firsts.searchsorted(owner, "right") - 1
            cover, patch = solution.fields[slab].cover, owner - self._firsts[slab]
            inside, factors = np.flatnonzero(owners == owner), np.prod(cover.half_widths[patch] ** -orders, axis=1)
            for rows in np.split(inside, range(POINTS_PER_CHUNK, len(inside), POINTS_PER_CHUNK)):
                local = basis.tensor(cover.local(patch, points[rows]))
                for column, (term, own) in enumerate(zip(terms, orders)):
                    table = basis.table(local, [tuple(own.tolist())])[0].numpy()
                    result[:, rows, column] = factors[column] * members[:, owner, term.unknown] @ table.T
        return result


def _as_far_as_asked(problem: Problem) -> Problem:
    """Time goes on into the `extrapolate` range, since measurements may lie there."""
    time = Space(problem, Focus.of_priors(problem)).time
    if time is None:
        return problem
    (low, high), (far_low, far_high) = problem.domain[time], reachable(problem, problem.extent)[time]
    ends = (low, far_high) if problem.origin(time) == low else (far_low, high)
    return replace(problem, domain=(*problem.domain[:time], ends, *problem.domain[time + 1 :]))
